"""Putting a stage's question to the rules, and ranking what they find."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, get_args

from grader.diagnosis.cause import Cause, Finding, NotExamined, Severity, Stage
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.probes.private import Unavailable
from grader.diagnosis.wording import quote


def answers(exam: Exam, stage: Stage, *subject: Any) -> Iterator[tuple[Cause, Any]]:
    """What the rules yield, likeliest root first. A rule runs only once its answer is wanted."""
    for cause in CAUSES.values():
        for rule in (rule for rule in cause.rules if rule.stage is stage):
            try:
                read = [rule.reads.of(exam)] if rule.reads else []
                if read and not read[0].present:
                    continue
                if rule.tasks and not (exam.trains and read[0].task in rule.tasks):
                    continue
                for answer in rule.ask(exam, *subject, *read):
                    if isinstance(answer, NotExamined):
                        exam.unexamined.append(answer)
                    else:
                        yield cause, answer
            except Unavailable as missing:
                exam.unexamined.append(missing.gap)
            except Exception as error:
                rule_failed(exam, cause, error)


def rule_failed(exam: Exam, cause: Cause, error: Exception) -> None:
    """What trips a rule is neither passed as healthy nor blamed on the pipeline."""
    why = f"The search for `{cause.id}` failed with {quote(error)}"
    exam.unexamined.append(NotExamined(f"the cause `{cause.id}`", why))


def ask(exam: Exam, stage: Stage, *subject: Any) -> list[Finding]:
    """Ask every rule, and only then record their findings, so that none sees another's."""
    findings = [finding for _, finding in answers(exam, stage, *subject)]
    exam.findings += findings
    return findings


def explain(exam: Exam, stage: Stage, subject: Any, error: Exception | None) -> bool:
    """Record the likeliest cause of a failure; say whether there was one."""
    for _, finding in answers(exam, stage, subject):
        record(exam, finding, error)
        return True
    return False


def record(exam: Exam, finding: Finding, error: Exception | None) -> None:
    exam.findings.append(replace(finding, error=quote(error)) if error else finding)


def give_up(exam: Exam, failure: Failure) -> None:
    explain(exam, Stage.UNEXPLAINED, failure, failure.error)


@contextmanager
def reporting(exam: Exam, where: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as missing:
        exam.unexamined.append(missing.gap)
    except Exception as error:
        give_up(exam, Failure(where, error))


def halted(exam: Exam) -> bool:
    return any(CAUSES[f.cause].halts and f.severity != "advice" for f in exam.findings)


def root_first(findings: Iterable[Finding]) -> list[Finding]:
    """Order by severity, then by rank; drop repeats and the echoes of other findings."""
    severities = get_args(Severity)
    ordered = sorted(findings, key=lambda f: (severities.index(f.severity), CAUSES[f.cause].rank))
    echoes = {echo for f in ordered if f.severity != "advice" for echo in CAUSES[f.cause].explains}
    kept: dict[tuple[str, str | None, str], Finding] = {}
    for finding in (finding for finding in ordered if finding.cause not in echoes):
        key = finding.cause, finding.column, finding.split
        first = kept.setdefault(key, finding)
        if CAUSES[finding.cause].gathers_rows:
            kept[key] = replace(first, rows=sorted({*first.rows, *finding.rows}))
    return list(kept.values())
