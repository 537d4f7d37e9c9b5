"""The marks as they stand: automatic scores, with whatever a person has entered on top."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from grader.course import Exercise, Lesson
from grader.grading.results.gradebook import Gradebook, Manual, Stored, Student
from grader.grading.results.record import Verdict


@dataclass(frozen=True)
class ExerciseMark:
    exercise: Exercise
    verdict: Verdict
    manual: Manual
    comment: str

    @property
    def score(self) -> float | None:
        score = self.verdict.score if self.manual.score is None else self.manual.score
        return None if score is None else score + (self.manual.extra_credit or 0)

    @property
    def outdated(self) -> bool:
        """Whether a person's mark was given for work that has since been replaced."""
        entered = self.manual.score is not None or self.manual.extra_credit is not None
        return entered and self.manual.outdated and self.score is not None

    @property
    def needs_review(self) -> bool:
        unsettled = self.score is None or self.outdated
        return self.verdict.status == "review" and unsettled and self.exercise.points > 0

    @property
    def unmarked(self) -> bool:
        return self.verdict.status == "written" and self.score is None


@dataclass(frozen=True)
class Mark:
    """One row of grades.csv. Nothing is `stored` for a student who handed nothing in."""

    student: Student
    lesson: Lesson
    stored: Stored | None
    exercises: tuple[ExerciseMark, ...]
    remarks: tuple[str, ...]

    @property
    def status(self) -> str:
        if self.stored is None:
            return "missing"
        return "review" if any(mark.needs_review for mark in self.exercises) else "graded"

    @property
    def score(self) -> float | None:
        return sum(mark.score or 0 for mark in self.exercises) if self.status == "graded" else None

    @property
    def automatic_score(self) -> float | None:
        scores = [mark.verdict.score or 0 for mark in self.exercises]
        return sum(scores) if self.status == "graded" else None

    @property
    def unmarked_points(self) -> int:
        return sum(mark.exercise.points for mark in self.exercises if mark.unmarked)

    @property
    def max_score(self) -> int:
        """A written answer counts, on both sides of the fraction, once it has been marked."""
        return sum(exercise.points for exercise in self.lesson.exercises) - self.unmarked_points

    @property
    def late(self) -> bool:
        return bool(self.stored and self.stored.late)

    @property
    def concerns(self) -> list[str]:
        """What the instructor has yet to do."""
        found = [self.stored.record.doubt] if self.stored and self.status == "review" else []
        for mark in self.exercises:
            name = mark.exercise.id
            if mark.needs_review and mark.verdict.doubt:
                found.append(f"{name}: {mark.verdict.doubt}")
            if mark.outdated:
                found.append(f"{name}: the work has changed since its manual mark was given")
            if mark.unmarked:
                found.append(
                    f"{name}: {mark.exercise.points} points are still to be marked by hand"
                )
        return [text for text in found if text]

    @property
    def repairs(self) -> tuple[str, ...]:
        return self.stored.record.notes if self.stored else ()

    @property
    def note(self) -> str:
        return "; ".join([*self.concerns, *["late"] * self.late, *self.remarks, *self.repairs])


def read_marks(
    book: Gradebook, lessons: Sequence[Lesson], present: Collection[str], enrolled: Collection[str]
) -> Iterator[Mark]:
    """`present` were among the last run's hand-ins. `enrolled` is empty without a roster."""
    graded = {lesson.stem for lesson in lessons}
    for _, student in sorted(book.students.items()):
        results = [book.stored(student.student, lesson.stem) for lesson in lessons]
        if not (any(results) or student.student in present or student.student in enrolled):
            continue
        here = student.student in present
        for lesson, stored in zip(lessons, results, strict=True):
            remarks = ["not on the roster"] if enrolled and student.student not in enrolled else []
            exercises = _exercises(book, lesson, stored) if stored else ()
            if stored and not (here and (lesson.stem in student.lessons or student.unplaced)):
                if here and not stored.record.ran and all(e.score is None for e in exercises):
                    stored, exercises = None, ()  # An unreadable file has been withdrawn.
                else:
                    remarks.append("not among the latest hand-ins, so the earlier result stands")
            if not stored and (others := sorted(set(student.lessons) - graded)):
                remarks.append(f"handed in {', '.join(others)} instead")
            yield Mark(student, lesson, stored, exercises, tuple(remarks))


def _exercises(book: Gradebook, lesson: Lesson, stored: Stored) -> tuple[ExerciseMark, ...]:
    manual, comments = book.manual(stored)
    verdicts = {verdict.exercise: verdict for verdict in stored.record.verdicts}
    return tuple(
        ExerciseMark(
            exercise,
            verdicts.get(exercise.id)
            or Verdict(
                exercise.id, "review", None, doubt="added to the lesson since it was graded"
            ),
            manual.get(exercise.test_cell or exercise.answer_cell, Manual()),
            comments.get(exercise.answer_cell, ""),
        )
        for exercise in lesson.exercises
    )


def number(value: float | None) -> str:
    """A score as people write it: 7, 7.5, or nothing."""
    return "" if value is None else f"{value:.2f}".rstrip("0").rstrip(".")
