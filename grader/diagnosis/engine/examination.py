"""Take a pipeline through the stages: first each split that is evaluated on, then its data."""

from dataclasses import replace

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import Finding, NotExamined, Stage
from grader.diagnosis.cells import depth
from grader.diagnosis.engine.asking import answers, ask, give_up, halted, reporting, root_first
from grader.diagnosis.engine.collating import Collating
from grader.diagnosis.engine.rehearsing import run_rehearsal
from grader.diagnosis.engine.stepping import run_steps
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.probes.one_shot import would_be_used_up
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.probes.restoring import preserved, quiet_and_seeded
from grader.diagnosis.probes.source import Source
from grader.diagnosis.record.following import followed
from grader.diagnosis.wording import CUDA_HAS_FAILED, count
from grader.display.columns import is_sequence
from grader.kit.devices import is_unreadable
from grader.recording.passes import tensors_in


def examine(pipeline: Pipeline, *, rehearse: bool = True) -> Exam:
    """The finished exam. Its findings are ranked, and include those of the other splits."""
    if not pipeline.split and not _why_not_read(pipeline):
        with quiet_and_seeded(), preserved(*pipeline.parts):
            pipeline = followed(pipeline)
    exam = Exam(pipeline)
    exam.evals = {name: examine(other) for name, other in pipeline.evals().items()}
    with quiet_and_seeded(), preserved(*pipeline.parts):
        if gap := _why_not_read(pipeline):
            exam.unexamined.append(gap)
            exam.coverage = "No rows were read"
        elif not any(finding.severity != "advice" for finding in ask(exam, Stage.DATA)):
            with reporting(exam, "Reading the dataset"):
                exam.coverage = _read_batch(exam) if pipeline.is_one_batch else _read_data(exam)
            _judge(exam)
            if rehearse:
                run_rehearsal(exam)
    exam.findings = root_first([*exam.findings, *_only_in_evals(exam)])
    return exam


def _why_not_read(pipeline: Pipeline) -> NotExamined | None:
    if not pipeline.understood:
        why = "Without knowing what reaches the collator, any verdict on the rows would be a guess."
        return NotExamined("the data", why)
    if pipeline.is_one_batch and any(map(is_unreadable, tensors_in(pipeline.data))):
        return NotExamined("the batch", CUDA_HAS_FAILED)
    return would_be_used_up(pipeline)


def _only_in_evals(exam: Exam) -> list[Finding]:
    known = {(finding.cause, finding.column) for finding in exam.findings}
    return [
        replace(finding, split=name, message=f"In the `{name}` split: {finding.message}")
        for name, other in exam.evals.items()
        for finding in other.findings
        if finding.severity != "advice" and (finding.cause, finding.column) not in known
    ]


def _read_batch(exam: Exam) -> str:
    pipeline = exam.pipeline
    batch = pipeline.read([], [], pipeline.data)
    main = [batch.fields[name] for name in pipeline.main_fields if name in batch.fields]
    first = next(filter(is_sequence, [*main, *batch.fields.values(), pipeline.data]), ())
    rows = 1 if main and depth(first) < 2 else len(first)
    exam.batches = [replace(batch, numbers=list(range(rows)), typical=True)]
    exam.example = dict(batch.fields)
    return f"Examined one batch of {count(rows, 'row')}"


def _read_data(exam: Exam) -> str:
    source = exam.source = Source(exam.pipeline)
    if source.stream_error is not None:
        give_up(exam, Failure("Reading the stream", source.stream_error, [source.size]))
    if source.size:
        source.scan()
        exam.columns = source.stored | source.columns
        collating = Collating(exam)
        typical, suspect = source.plan(
            [row for kind in exam.pipeline.kinds for row in kind(exam).extremes()]
        )
        collating.try_batches(typical, typical=True)
        collating.try_batches(suspect, typical=False)
    exam.inputs.clear()
    ask(exam, Stage.ROWS)
    rows = len({number for batch in exam.batches for number in batch.numbers})
    collated = f"; collated {count(rows, 'row')} in {count(len(exam.batches), 'batch')}"
    return source.coverage() + (collated if rows else "")


def _judge(exam: Exam) -> None:
    with reporting(exam, "Examining the batches"):
        _replace_batches(exam, [_in_form(exam, batch) for batch in exam.batches])
        if not halted(exam):
            for finding in ask(exam, Stage.CONTENT):
                if finding.mend:
                    _replace_batches(exam, [finding.mend(batch) for batch in exam.batches])
            if exam.model:
                run_steps(exam, exam.model)
    ask(exam, Stage.LAST)


def _replace_batches(exam: Exam, batches: list[Batch]) -> None:
    exam.batches = batches
    exam.inputs.clear()


def _in_form(exam: Exam, batch: Batch) -> Batch:
    """Mend the likeliest root of a batch's bad form, and ask again, until nothing new is found."""
    seen: set[tuple[str, str | None, str]] = set()
    while batch.fields or not seen:
        for _, finding in answers(exam, Stage.BATCH, batch):
            if (key := (finding.cause, finding.column, finding.message)) not in seen:
                seen.add(key)
                exam.findings.append(finding)
                if finding.mend:
                    batch = finding.mend(batch)
                    break
        else:
            break
    return batch
