"""Take a pipeline through its stages, and let each stage's rules speak."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.collating import Collating
from grader.diagnosis.findings import Report, count, root_first
from grader.diagnosis.pipeline import Pipeline
from grader.diagnosis.rules import (
    alignment,
    batches,
    container,
    endings,
    fixes,
    forward,
    labels,
    packing,
    padding,
    shared,
    targets,
    tokens,
)
from grader.diagnosis.source import Source
from grader.diagnosis.untouched import preserved, quiet_and_seeded
from grader.diagnosis.values import IDS, depth, is_sequence


def examine_data(pipeline: Pipeline) -> Report:
    case, read = Case(pipeline), "No rows could be read"
    if finding := container.wrong_container(pipeline.data):
        return Report([finding], f"{read}.")
    with quiet_and_seeded(), preserved(*pipeline.parts):
        with _reporting(case, "Reading the dataset"):
            source = Source(pipeline)
            _collate(case, source)
            read = source.coverage()
        _judge(case)
        case.findings.extend(container.column_alone(case))
    rows = len({number for trial in case.trials for number in trial.numbers})
    done = f"; collated {count(rows, 'row')} in {count(len(case.trials), 'batch')}"
    return _report(case, read + done * bool(rows))


def examine_batch(batch: Any, pipeline: Pipeline) -> Report:
    trial = Trial([], [], batch)
    first: Any = next(
        filter(is_sequence, [trial.batch.get(IDS, 0), *trial.batch.values(), batch]), ()
    )
    trial.numbers = list(range(1 if IDS in trial.batch and depth(first) < 2 else len(first)))
    case = Case(pipeline, trials=[trial], example=dict(trial.batch))
    with quiet_and_seeded():
        _judge(case)
    return _report(case, f"Examined one batch of {count(len(trial.numbers), 'row')}")


def _collate(case: Case, source: Source) -> None:
    if source.stream_error is not None:
        case.report(shared.unexplained("Reading the stream", [source.size], source.stream_error))
    elif not source.size:
        case.report(container.no_rows())
    if source.size:
        source.scan()
        case.columns = source.stored | source.columns
        collating = Collating(case, source)
        typical, suspect = source.plan()
        collating.try_batches(typical, typical=True)
        collating.try_batches(suspect, typical=False)


def _judge(case: Case) -> None:
    for trial in case.trials:
        with _reporting(case, "Reading the collator's output", trial.numbers):
            case.findings.extend(batches.check(case, trial))
    if case.found("not-tokenized"):
        return
    for stage in (tokens, padding, labels, targets, alignment, endings, forward, packing):
        with _reporting(case, "Examining the batches"):
            case.findings.extend(stage.check(case))


@contextmanager
def _reporting(case: Case, stage: str, rows: list[int] | None = None) -> Iterator[None]:
    """Data strange enough to trip a rule is reported, never passed as healthy."""
    try:
        yield
    except Exception as error:
        case.report(shared.unexplained(stage, rows or [], error))


def _report(case: Case, coverage: str) -> Report:
    pipeline = case.pipeline
    if case.model is None:
        pipeline.note("No model was given, so its limits and its task weren't checked.")
    if case.tokenizer is None:
        pipeline.note("No tokenizer was given or found, so special tokens were guessed.")
    for finding in case.findings:
        fixes.suit_the_container(case, finding)
    ran = f"; ran the model {count(case.passes, 'time')}" if case.passes else ""
    ran = ran.replace("1 time", "once") if case.passes == 1 else ran
    return Report(root_first(case.findings), f"{coverage}{ran}.", pipeline.notes, case.tokenizer)
