"""Diagnose an exception: examine what was at work in its frames, and say what explains it."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import IntEnum, auto
from typing import Any

from grader.diagnosis.cause import Finding, Stage
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.engine.asking import answers, ask
from grader.diagnosis.engine.reporting import report_on
from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.retrying import in_this_process
from grader.diagnosis.inputs import KINDS
from grader.diagnosis.probes import search
from grader.diagnosis.probes.crash import Crash
from grader.diagnosis.probes.pipeline import Pipeline, for_names, is_trainer
from grader.diagnosis.probes.private import Unavailable
from grader.diagnosis.probes.restoring import quiet_and_seeded
from grader.diagnosis.probes.search import Objects
from grader.diagnosis.probes.variables import Caller, variables_of
from grader.diagnosis.report import Report
from grader.diagnosis.wording import CUDA_HAS_FAILED, quote
from grader.display.exception import summary
from grader.kit.devices import cuda_has_failed

MAIN_FIELDS = Pipeline(KINDS).main_fields
# Further on, two errors of one kind name their own columns and shapes.
_COMPARED_LETTERS = 80


class _Link(IntEnum):
    """What ties a finding to the crash, the firmest first."""

    SAME_ERROR = auto()
    KNOWN_MESSAGE = auto()
    SAME_PLACE = auto()
    NONE = auto()


def report_on_crash(
    error: BaseException, passed: Mapping[str, Any] | None = None, *, seen_before: str = ""
) -> Report:
    """Never OK. The first finding is the error's cause, or says that none was found.

    `passed` are objects to use in place of those that are found, by their roles.
    `seen_before` is the coverage of an examination that came before the crash.
    """
    with quiet_and_seeded():
        crash, exam = in_this_process(Crash(error)), Exam(Pipeline(KINDS))
    of_the_call = _first_answer(exam, Stage.CRASH, crash)
    notes = [gap.why for gap in exam.unexamined]
    notes += [CUDA_HAS_FAILED] if cuda_has_failed() else []
    reports: list[Report] = []
    for objects in _suspects(crash, or_any=of_the_call is None):
        try:
            caller = _caller(crash, objects)
            reports.append(report_on_found(objects | dict(passed or {}), caller, _use(crash)))
        except Exception as ours:  # after a crash, the objects may be in any state
            notes.append(f"What was at work couldn't be examined: {quote(ours)}")
        if reports and _likeliest(reports[-1], crash)[0] is _Link.SAME_ERROR:
            break
    nothing = Report([], "No dataset or batch was examined.", unexamined=["the data and the model"])
    if seen_before:
        nothing = Report([], seen_before)
    report = min(reports, key=lambda each: _likeliest(each, crash)[0], default=nothing)
    report.notes = list(dict.fromkeys([*report.notes, *notes]))
    return _with_the_cause_first(report, crash, of_the_call, exam)


def only_the_error(error: BaseException) -> Report:
    """A crash as a finding, with nothing examined."""
    found = ask(Exam(Pipeline(KINDS)), Stage.CRASH_UNEXPLAINED, Crash(error))
    return Report(found, f"Your code raised {type(error).__name__}.")


def report_on_found(objects: Objects, caller: Caller, use: str = "loop", size: int = 8) -> Report:
    """The usual report, with a note on which of the user's objects it is about."""
    pipeline = for_names(KINDS, objects, use, size)
    variables = variables_of(pipeline, caller)
    named = [role for role in pipeline.given if role not in variables.unbound]
    if taken := [f"`{variables.by_role[role]}` as the {role}" for role in named]:
        pipeline.note(f"Found {', '.join(taken)}.")
    return report_on(pipeline, caller)


def _suspects(crash: Crash, *, or_any: bool) -> Iterator[Objects]:
    try:
        at_work = list(search.pipelines_of(crash))
    except Unavailable:  # the loader is then looked for among the variables
        at_work = []
    yield from at_work
    # The user's own line may have tripped over a batch. But while a library was loading or
    # mapping, the pipeline wasn't built yet, and would be blamed for what it still lacks.
    call = crash.failed_call
    in_use = call is None or call.entry.package not in ("datasets", "transformers", "trl", "peft")
    if or_any and in_use and not at_work:
        yield from search.pipelines_near(crash, MAIN_FIELDS)


def _use(crash: Crash) -> str:
    if any(is_trainer(frame.owner) for frame in crash.frames):
        return "trainer"
    return "generate" if search.is_generating(crash) else "loop"


def _caller(crash: Crash, objects: Objects) -> Caller:
    """The outermost of the user's frames that has a name for the data: a fix is pasted there."""
    data = next(objects[r] for r in ("trainer", "loader", "dataset", "batch") if r in objects)
    for frame in crash.own_frames:
        if any(value is data for _, value in search.variables_and_items(frame.namespace)):
            return Caller(frame.namespace, re.findall(r"\w+", frame.line))
    return Caller(search.variables_in(crash))


def _first_answer(exam: Exam, stage: Stage, crash: Crash) -> Finding | None:
    with quiet_and_seeded():
        for _, finding in answers(exam, stage, crash):
            return replace(finding, fix=finding.remedy.upstream, error=summary(crash.error))
    return None


def _likeliest(report: Report, crash: Crash) -> tuple[_Link, Finding | None]:
    tests = {
        _Link.SAME_ERROR: _raises_it,
        _Link.KNOWN_MESSAGE: _is_known_to_raise_it,
        _Link.SAME_PLACE: _could_raise_it,
    }
    named = list(filter(_is_named, report.problems))
    ties = ((link, each) for link, test in tests.items() for each in named if test(each, crash))
    return next(ties, (_Link.NONE, None))


def _with_the_cause_first(
    report: Report, crash: Crash, of_the_call: Finding | None, exam: Exam
) -> Report:
    link, first = _likeliest(report, crash)
    # The examination may have met this error too, and passed it on.
    passed_on = [f for f in report.problems if not _is_named(f) and _raises_it(f, crash)]
    rest = [finding for finding in report.findings if finding not in passed_on]
    verdict = f"{crash.last_own_line} The first finding explains it."
    # Of two that explain it, the likelier root. At a tie the examination's, whose fix was tried.
    rank = CAUSES[first.cause].rank if first and link is _Link.SAME_ERROR else math.inf
    if of_the_call and CAUSES[of_the_call.cause].rank < rank:
        first, rest = of_the_call, [each for each in rest if each.cause != of_the_call.cause]
        others = report.fix if any(each.severity != "advice" for each in rest) else ""
        report.fix, report.fix_tried = "\n\n".join(filter(None, [first.fix, others])), False
        report.fix_note = "This belongs in your own code, which wasn't run again."
    elif link is _Link.SAME_PLACE:
        verdict = f"{crash.last_own_line} The first finding is its likeliest cause, but not proved."
    elif link is _Link.NONE:
        verdict = "Its cause wasn't found."
        first = _first_answer(exam, Stage.CRASH_UNEXPLAINED, crash)
        for met in passed_on[:1]:  # it knows the rows
            first = replace(met, message=f"{met.message} {crash.last_own_line}".strip())
    assert first is not None
    rest = [finding for finding in rest if finding is not first]
    report.findings = [replace(first, severity="error", error=summary(crash.error)), *rest]
    raised = f"Your code raised {type(crash.error).__name__}."
    report.coverage = f"{raised} {verdict.strip()} {report.coverage}"
    return report


def _is_named(finding: Finding) -> bool:
    """Whether it has a cause, and doesn't only pass an error on."""
    return CAUSES[finding.cause].example is not None


def _raises_it(finding: Finding, crash: Crash) -> bool:
    """Whether the examination met the same error. Another batch gives it other numbers."""
    met = _without_numbers(finding.error)[:_COMPARED_LETTERS]
    return bool(met) and met in _without_numbers(crash.text)


def _without_numbers(text: str) -> str:
    return re.sub(r"\d+", "0", " ".join(text.split()))


def _is_known_to_raise_it(finding: Finding, crash: Crash) -> bool:
    cause = CAUSES[finding.cause]
    return any(words in crash.text for words in (*cause.messages, *cause.gpu_messages))


def _could_raise_it(finding: Finding, crash: Crash) -> bool:
    """Whether it is a fault that stops a run, found before it could raise, and where this was."""
    example = CAUSES[finding.cause].example
    if finding.severity != "error" or finding.error or example is None or example.silent:
        return False
    return search.is_about_a_batch(crash, finding.column)
