"""Finds what has changed in a class's hand-ins, makes jobs of it, and stores each result."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from grader.errors import UserError
from grader.grading.blueprint import blueprints
from grader.grading.execution.job import Job, Outcome
from grader.grading.intake.choice import Choice
from grader.grading.intake.contents import read_contents
from grader.grading.intake.downloads import Handin
from grader.grading.repair.rebuild import digest
from grader.grading.results.attempts import history_after, is_same_work, standing
from grader.grading.results.folder import Folder, write_text
from grader.grading.results.formgrader import autograded_notebook
from grader.grading.results.gradebook import Gradebook
from grader.grading.results.record import judge


@dataclass(frozen=True)
class Conditions:
    """Besides the work itself, what decides a mark. A result is reused while these hold."""

    seed: int
    # Digests of what can change any mark, and of what can only be the reason for a failure.
    of_any_mark: str
    of_a_failure: str


class ClassRun:
    def __init__(
        self,
        folder: Folder,
        book: Gradebook,
        conditions: Conditions,
        lessons: Sequence[str],
        allow_older: bool,
        student_done: Callable[[], object],
    ) -> None:
        self.folder, self.book, self.conditions = folder, book, conditions
        self.lessons, self.allow_older, self.student_done = set(lessons), allow_older, student_done
        self.ran = 0
        self._keys = map(str, itertools.count())
        self._running: dict[str, tuple[Handin, str, Choice]] = {}
        # For each student being graded: the digest to store at the end, and the lessons left.
        self._unfinished: dict[str, tuple[str, set[str]]] = {}

    def jobs(self, handins: list[Handin]) -> Iterator[Job]:
        """Opens a hand-in only when the runner asks for more work, so few are in memory at once."""
        for handin in handins:
            student = self.book.student(handin.student)
            flags = sorted(self.lessons), self.allow_older, handin.layout
            seen = [(f.name, f.order, f.late, f.encoding, f.digest()) for f in handin.files]
            files = digest(self.conditions, flags, seen)
            notebooks = [self.folder.notebook(student.key, s) for s in self._own(student.lessons)]
            if files == student.files and all(path.exists() for path in notebooks):
                self.student_done()
                continue
            contents = read_contents(handin.files)
            student.files, student.unplaced = "", contents.unplaced
            student.lessons = sorted(contents.lessons)
            self._unfinished[handin.student] = files, {*self._own(student.lessons), ""}
            folder = handin.student if handin.layout in ("folders", "files") else None
            for lesson in self._own(student.lessons):
                yield from self._start(handin, lesson, contents.choose(lesson, folder))
            self._finished(handin, "")

    def take(self, outcome: Outcome) -> None:
        handin, lesson, choice = self._running.pop(outcome.key)
        self.ran += 1
        self._save(handin, lesson, choice, outcome)
        self._finished(handin, lesson, settled=not outcome.error)

    def assigned(self, handins: list[Handin]) -> set[str]:
        """What this run is about. A folder of all the lessons also holds those not yet begun."""
        students = [self.book.student(handin.student) for handin in handins]
        handed_in = {lesson for student in students for lesson in student.lessons}
        begun = handed_in & self.book.lessons_worked_on()
        if (
            assigned := self.lessons
            or begun
            or handed_in
            or set(self.folder.facts.get("lessons", ()))
        ):
            return assigned
        cause = next((f" ({s.student}: {s.unplaced})" for s in students if s.unplaced), "")
        raise UserError(
            f"None of the hand-ins is one of the lessons{cause}. "
            "Say what was assigned with --lesson, to list them for review."
        )

    def review_unplaced(self, handins: list[Handin], assigned: set[str]) -> None:
        """An unreadable file may be any assigned lesson that its student has no file for."""
        for handin in handins:
            student = self.book.student(handin.student)
            for lesson in sorted(assigned.difference(student.lessons)) if student.unplaced else ():
                stored = self.book.stored(student.student, lesson)
                if stored and student.lessons:
                    continue
                unread = read_contents(handin.files).choose(lesson).unread
                was = (stored.record.doubt, stored.record.history.other_files) if stored else None
                if was == (student.unplaced, unread):
                    continue
                last = max(handin.files, key=lambda file: file.order)
                # Without a clock, it is only a guess at the lesson, which a good file withdraws.
                clock = last.clock if len(assigned) == 1 or stored else ""
                choice = Choice(None, (), student.unplaced, clock, last.order, last.late, unread)
                if not self._keeps_earlier(handin, lesson, choice):
                    self._save(handin, lesson, choice, None)

    def handed_in_instead(
        self, handins: list[Handin], assigned: set[str]
    ) -> dict[str, dict[str, list[str]]]:
        """By lesson and student: the other lessons in a hand-in that lacks an assigned one."""
        found = {lesson: dict(own) for lesson, own in self.folder.facts.get("instead", {}).items()}
        for student in (self.book.student(handin.student) for handin in handins):
            for lesson in assigned.difference(student.lessons) if student.lessons else ():
                found.setdefault(lesson, {})[student.student] = list(student.lessons)
        return found

    def _own(self, lessons: Sequence[str]) -> list[str]:
        return [lesson for lesson in lessons if lesson in (self.lessons or lessons)]

    def _start(self, handin: Handin, lesson: str, choice: Choice) -> Iterator[Job]:
        stored, work = self.book.stored(handin.student, lesson), choice.work
        if self._keeps_earlier(handin, lesson, choice):
            pass
        elif work is None:
            self._save(handin, lesson, choice, None)
        elif stored and stored.run in {
            self._run_digest(choice, failed) for failed in (False, True)
        }:
            self._save(handin, lesson, choice, self.book.detail(handin.student, lesson)[1])
        else:
            job = Job(next(self._keys), lesson, work.cells, work.as_written, work.rivals)
            self._running[job.key] = handin, lesson, choice
            yield job
            return
        self._finished(handin, lesson)

    def _keeps_earlier(self, handin: Handin, lesson: str, choice: Choice) -> bool:
        stored = self.book.stored(handin.student, lesson)
        if record := stored and standing(stored.record, choice, self.allow_older):
            self.book.save_record(handin.student, blueprints()[lesson], record)
        return bool(record)

    def _run_digest(self, choice: Choice, has_failures: bool) -> str:
        work, conditions = choice.work, self.conditions
        extras = conditions.of_a_failure if has_failures else ""
        if work is None:
            return ""
        return digest(conditions.of_any_mark, extras, work.cells, work.as_written, work.rivals)

    def _save(self, handin: Handin, lesson: str, choice: Choice, outcome: Outcome | None) -> None:
        student, blueprint = self.book.student(handin.student), blueprints()[lesson]
        work, stored = choice.work, self.book.stored(handin.student, lesson)
        history = history_after(
            stored.record if stored else None, choice, self.conditions.of_any_mark
        )
        record = replace(
            judge(blueprint.lesson, choice, outcome, self.conditions.seed), history=history
        )
        notebook = autograded_notebook(blueprint, record, work, outcome)
        write_text(self.folder.notebook(student.key, lesson), notebook)
        was_on_time = stored and not stored.late and is_same_work(stored.record, record)
        # A failure of the grading itself may not happen again, so it is never reused.
        run = (
            self._run_digest(choice, outcome.has_failures) if outcome and not outcome.error else ""
        )
        self.book.save(
            student,
            blueprint,
            record,
            run=run,
            late=choice.late and not was_on_time,
            answers=work.shown if work else {},
            outcome=outcome,
        )

    def _finished(self, handin: Handin, lesson: str, settled: bool = True) -> None:
        files, left = self._unfinished.pop(handin.student)
        files = files if settled else ""
        if left := left - {lesson}:
            self._unfinished[handin.student] = files, left
            return
        student = self.book.student(handin.student)
        student.files = files
        self.book.save_students(student)
        self.student_done()
