"""Turns what happened to a hand-in into a score, or a reason for review, for each exercise."""

from dataclasses import dataclass, field
from typing import Any

from grader.course import Exercise, Lesson
from grader.grading.execution.job import Outcome
from grader.grading.intake.choice import Choice
from grader.grading.repair.rebuild import Rebuilt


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
class History:
    """Which attempt a result is for, and what has been handed in around it. 1.0.0 kept none."""

    source: str = ""
    clock: str = ""
    order: float = 0
    # The `source` of each attempt that it has replaced, or the time of one that was unreadable.
    replaced: list[str] = field(default_factory=list)
    # What the last of those scored.
    replaced_score: float | None = None
    # A digest of the code, libraries, seed, device and limits that marked it.
    conditions: str = ""
    # A file that came afterwards and didn't count; and one that might, so that a person must look.
    passed_over: str = ""
    held: str = ""
    # A digest of the files that a person must open: those that are held, or can't be read.
    other_files: str = ""
    # For each exercise whose answer has changed under a manual mark, the one that was marked.
    marked_for: dict[str, str] = field(default_factory=dict)
    # Each comment that was there when its exercise's answer last changed.
    old_comments: dict[str, str] = field(default_factory=dict)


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
    history: History = field(default_factory=History)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Record":
        verdicts = tuple(Verdict(**verdict) for verdict in data["verdicts"])
        history = History(**data.get("history", {}))
        return cls(
            **{**data, "verdicts": verdicts, "notes": tuple(data["notes"]), "history": history}
        )

    @property
    def score(self) -> float:
        return sum(verdict.score or 0 for verdict in self.verdicts)

    @property
    def answers(self) -> dict[str, str]:
        """A digest of each exercise's answer."""
        return {verdict.exercise: verdict.work for verdict in self.verdicts}

    @property
    def worked_on(self) -> set[str]:
        found = {v.exercise for v in self.verdicts if v.work or v.status == "passed"}
        return found if self.ran else set()


def judge(lesson: Lesson, choice: Choice, outcome: Outcome | None, seed: int) -> Record:
    work = choice.work
    if work is None or outcome is None:
        unread = tuple(Verdict(e.id, "review", None, "unread") for e in lesson.exercises)
        return Record(unread, choice.notes, choice.doubt, ran=False, seed=seed)
    doubt = choice.doubt or outcome.error.rstrip(".")
    verdicts = tuple(_verdict(e, work, outcome, bool(doubt)) for e in lesson.exercises)
    notes = (*choice.notes, *work.notes, *(note.rstrip(".")[:300] for note in outcome.notes[:20]))
    return Record(verdicts, notes, doubt, True, seed, outcome.device, outcome.isolated)


def _verdict(exercise: Exercise, work: Rebuilt, outcome: Outcome, in_doubt: bool) -> Verdict:
    digest = work.attempted.get(exercise.id, "")
    if in_doubt:
        return Verdict(exercise.id, "review", None, digest)
    if exercise.manual and digest:
        return Verdict(exercise.id, "written", None, digest)
    if exercise.manual:
        return Verdict(exercise.id, "untried", 0, headline="No answer was written.")
    result = next(result for result in outcome.exercises if result.exercise == exercise.id)
    passed, headline = result.status == "passed", result.headline[:500]
    doubt = result.doubt or work.doubts.get(exercise.id, "")
    if doubt and exercise.points and not passed:
        return Verdict(exercise.id, "review", None, digest, headline=headline, doubt=doubt[:500])
    # The status comes from the student's process, like the rest.
    status = result.status if result.status in ("passed", "untried", "skipped") else "failed"
    score = exercise.points if passed else 0
    return Verdict(exercise.id, status, score, digest, result.mistake[:60], headline)
