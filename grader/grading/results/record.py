"""Turns what happened to a hand-in into a score, or a reason for review, for each exercise."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grader.course import Exercise, Lesson
from grader.grading.execution.job import Outcome
from grader.grading.intake.contents import Choice
from grader.grading.repair.rebuild import Rebuilt

_MISSING_MODULE = re.compile(r"No module named '(\w+)")


@dataclass(frozen=True)
class Verdict:
    """One exercise. `score` is None if a person must give it. `work` is the answer's digest."""

    exercise: str
    status: str
    score: float | None
    work: str = ""
    mistake: str = ""
    headline: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class Record:
    """One student's automatic result for one lesson. `ran` is false if there was nothing to run."""

    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...]
    doubt: str
    ran: bool
    seed: int
    device: str = ""
    isolated: bool = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Record":
        verdicts = tuple(Verdict(**verdict) for verdict in data["verdicts"])
        return cls(**{**data, "verdicts": verdicts, "notes": tuple(data["notes"])})


def judge(lesson: Lesson, choice: Choice, outcomes: Sequence[Outcome], seed: int) -> Record:
    """`outcomes` has the run of the chosen answers first, then the runs of their rivals."""
    work = choice.work
    if work is None:
        unread = tuple(Verdict(e.id, "review", None, "unread") for e in lesson.exercises)
        return Record(unread, choice.notes, choice.doubt, ran=False, seed=seed)
    main = outcomes[0]
    doubt = choice.doubt or main.error.rstrip(".")
    verdicts = tuple(_verdict(e, work, outcomes, bool(doubt)) for e in lesson.exercises)
    notes = (*choice.notes, *work.notes, *(note.rstrip(".")[:300] for note in main.notes[:20]))
    return Record(verdicts, notes, doubt, True, seed, main.device, main.isolated)


def _verdict(
    exercise: Exercise, work: Rebuilt, outcomes: Sequence[Outcome], in_doubt: bool
) -> Verdict:
    digest = work.attempted.get(exercise.id, "")
    if in_doubt:
        return Verdict(exercise.id, "review", None, digest)
    if exercise.manual and digest:
        return Verdict(exercise.id, "written", None, digest)
    if exercise.manual:
        return Verdict(exercise.id, "untried", 0, headline="No answer was written.")
    main, *rivals = (
        result
        for outcome in outcomes
        for result in outcome.exercises
        if result.exercise == exercise.id
    )
    passed, doubt = main.status == "passed", ""
    if passed or not exercise.points:
        pass
    elif any(rival.status == "passed" for rival in rivals):
        doubt = "the answer fails, but the notebook holds another version that passes"
    elif digest and (module := _own_module(work, outcomes[0], exercise)):
        doubt = f"the answer needs the module {module}, which the student had and the grader hasn't"
    else:
        doubt = work.doubts.get(exercise.id, "")
    if doubt:
        return Verdict(
            exercise.id, "review", None, digest, headline=main.headline[:500], doubt=doubt
        )
    # The status comes from the student's process, like the rest.
    status = main.status if main.status in ("passed", "untried", "skipped") else "failed"
    score = exercise.points if passed else 0
    return Verdict(exercise.id, status, score, digest, main.mistake[:60], main.headline[:500])


def _own_module(work: Rebuilt, outcome: Outcome, exercise: Exercise) -> str:
    """A module that was missing for this exercise, and that the student installed or wrote."""
    bearing = {exercise.answer_cell, exercise.test_cell}
    texts = [
        str(output.get("evalue") or output.get("data", {}).get("text/plain"))
        for cell in work.cells
        if cell.id in bearing or cell.role == "helper"
        for output in outcome.outputs.get(cell.id, [])
    ]
    for module in _MISSING_MODULE.findall("\n".join(texts)):
        if work.own_modules & {module, "*"}:
            return module
    return ""
