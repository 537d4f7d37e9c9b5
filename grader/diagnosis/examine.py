"""Take a pipeline through its stages, and let each stage's rules speak."""

from collections.abc import Callable, Iterable
from typing import Any

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.collating import Collating
from grader.diagnosis.findings import Finding, Report, count, root_first
from grader.diagnosis.pipeline import Pipeline
from grader.diagnosis.rules import batches, container, forward, labels, packing, shared, targets, tokens
from grader.diagnosis.source import Source
from grader.diagnosis.untouched import preserved, preserved_tokenizer, quiet_and_seeded
from grader.diagnosis.values import clone


def examine_data(pipeline: Pipeline) -> Report:
    case = Case(pipeline)
    if finding := container.wrong_container(pipeline.data):
        return Report([finding], "No rows could be read.")
    loader = pipeline.loader
    sampling = [getattr(loader, name, None) for name in ("sampler", "batch_sampler")]
    with (
        quiet_and_seeded(),
        preserved_tokenizer(pipeline.tokenizer),
        preserved(pipeline.data, pipeline.collate, pipeline.trainer, *sampling),
    ):
        source = Source(pipeline)
        _guarded(case, "Reading the dataset", lambda: _collate(case, source))
        _judge(case)
    rows = len({number for trial in case.trials for number in trial.numbers})
    done = f"collated {count(rows, 'row')} in {count(len(case.trials), 'batch')}"
    return _report(case, f"{source.coverage()}; {done}")


def examine_batch(batch: Any, pipeline: Pipeline) -> Report:
    trial = Trial([], [], clone(batch) if isinstance(batch, dict) else batch)
    first = next((value for value in trial.batch.values() if getattr(value, "shape", None) or isinstance(value, list)), batch)
    trial.numbers = list(range(len(first)))
    case = Case(pipeline, trials=[trial], example=dict(trial.batch))
    with quiet_and_seeded():
        _judge(case)
    return _report(case, f"Examined one batch of {count(len(trial.numbers), 'row')}")


def _collate(case: Case, source: Source) -> Iterable[Finding]:
    if source.stream_error is not None:
        yield shared.unexplained("Reading the stream", [source.size], source.stream_error)
    if not source.size:
        if source.stream_error is None:
            yield Finding(
                "wrong-container",
                "The data has no rows. A filter may have removed them all, or an iterator was used up.",
                "print(len(dataset))  # after each step, to find the one that loses the rows",
            )
        return
    source.scan()
    case.columns = source.stored | source.columns
    collating = Collating(case, source)
    for plan, typical in zip(source.plan(), (True, False), strict=True):
        for numbers in plan:
            if not collating.hopeless:
                collating.try_batch(numbers, typical)


def _judge(case: Case) -> None:
    for trial in case.trials:
        _guarded(case, "Reading the batch", lambda trial=trial: batches.check(case, trial))
    if case.found("not-tokenized"):
        return
    for stage in (tokens, labels, targets, forward, packing):
        _guarded(case, "Examining the batches", lambda stage=stage: stage.check(case))


def _guarded(case: Case, stage: str, rule: Callable[..., Iterable[Finding]]) -> None:
    """Data strange enough to trip a rule is reported, never passed as healthy."""
    try:
        for finding in rule():
            case.findings.append(finding)
    except Exception as error:
        import os, traceback
        if os.environ.get("DIAG_DEBUG"): traceback.print_exc()
        case.findings.append(shared.unexplained(stage, [], error))


def _report(case: Case, coverage: str) -> Report:
    pipeline = case.pipeline
    if case.model is None:
        pipeline.note("No model was given, so its limits and its task weren't checked.")
    if case.tokenizer is None:
        pipeline.note("No tokenizer was given or found, so special tokens were only guessed at.")
    ran = f"; ran the model on {count(case.passes, 'batch')}" if case.passes else ""
    return Report(root_first(case.findings), f"{coverage}{ran}.", pipeline.notes, case.tokenizer)
