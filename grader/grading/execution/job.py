"""What goes into a run of student code, and what comes out. Plain data only."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["setup", "demo", "helper", "answer", "test"]
Status = Literal["passed", "failed", "untried", "skipped"]
Output = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """A code cell. Setup, demo and test cells are the course's; the rest are the student's."""

    id: str
    role: Role
    source: str
    exercise: str = ""


@dataclass(frozen=True)
class Job:
    """One hand-in of one lesson. Cells are in run order and their ids are unique.

    `cells` is the repaired notebook. The rest run only if it fails an exercise: the notebook as
    it was written, and again with each other version of an answer that the student may have meant.
    """

    key: str
    lesson: str
    cells: tuple[Cell, ...]
    as_written: tuple[Cell, ...] = ()
    rivals: tuple[tuple[Cell, ...], ...] = ()

    @property
    def sources(self) -> list[str]:
        """All the code that may run."""
        versions = (self.cells, self.as_written, *self.rivals)
        return [cell.source for cells in versions for cell in cells]


@dataclass(frozen=True)
class Limits:
    """What one hand-in may use."""

    cell_seconds: float = 30.0
    notebook_seconds: float = 300.0
    memory_mb: int = 2048
    output_bytes: int = 100_000


@dataclass(frozen=True)
class Settings:
    """How to run a class. No student's process is given `seed`, only one derived from it."""

    seed: int = 0
    device: Literal["cpu", "cuda", "mps"] = "cpu"
    limits: Limits = Limits()
    jobs: int | None = None
    warm: bool = True
    isolated: bool = True
    scheduler: str | None = None


@dataclass(frozen=True)
class ExerciseOutcome:
    """The verdict on one exercise. Only "passed" earns its points."""

    exercise: str
    status: Status
    mistake: str = ""
    headline: str = ""
    html: str = ""
    text: str = ""
    # Why a failure may not be the student's. It sends the exercise to review.
    doubt: str = ""

    def output(self) -> Output:
        data = {"text/html": self.html, "text/plain": self.text}
        return {"output_type": "display_data", "data": data, "metadata": {}}


@dataclass(frozen=True)
class Outcome:
    """What came of a job.

    `exercises` has an entry for each test cell, in order, unless `error` is set: that means
    the grading itself failed, and the hand-in needs a review, not a score. `outputs` maps the
    id of each cell that ran to nbformat outputs. All text and HTML here was produced in the
    student's process and is untrusted.
    """

    key: str
    exercises: tuple[ExerciseOutcome, ...] = ()
    outputs: dict[str, list[Output]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    error: str = ""
    isolated: bool = False
    device: str = "cpu"
    seconds: float = 0.0

    @property
    def has_failures(self) -> bool:
        return any(result.status == "failed" or result.doubt for result in self.exercises)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Outcome":
        """Undo `dataclasses.asdict`, after a trip through JSON."""
        exercises = tuple(ExerciseOutcome(**entry) for entry in data["exercises"])
        return cls(**{**data, "exercises": exercises, "notes": tuple(data["notes"])})
