"""One grading run: finds what has changed, has it run, and stores each result as it comes."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from grader.errors import UserError
from grader.grading.blueprint import blueprints
from grader.grading.execution.fingerprint import course_fingerprint
from grader.grading.execution.job import Job, Outcome, Settings
from grader.grading.execution.runner import open_runner
from grader.grading.intake.contents import Choice, read_contents
from grader.grading.intake.files import MB, File, Unreadable
from grader.grading.intake.layout import Handin, find_handins
from grader.grading.intake.roster import Person, match
from grader.grading.repair.rebuild import digest
from grader.grading.results.folder import Folder, open_folder, write_text
from grader.grading.results.formgrader import autograded_notebook
from grader.grading.results.gradebook import Gradebook, open_gradebook
from grader.grading.results.record import judge
from grader.grading.results.report import write_reports


@dataclass(frozen=True)
class Summary:
    """`counts` has the rows of grades.csv by status; `ran` is how many notebooks were run."""

    counts: Counter[str]
    ran: int
    seed: int
    isolation: str


def grade_class(
    source: Path,
    out: Path,
    settings_for: Callable[[int], Settings],
    *,
    lessons: Sequence[str] = (),
    roster: list[Person] | None = None,
    seed: int | None = None,
) -> Summary:
    """Grade the hand-ins in `source` into the folder `out`. `lessons` are notebook stems."""
    if source.resolve().is_relative_to(out.resolve()) and not _is_own_subfolder(source, out):
        raise UserError("--out must be a folder of its own, apart from the hand-ins.")
    with ExitStack() as stack:
        known_ids = {value for person in roster or () for value in person.ids}
        handins = find_handins(source, stack, out.resolve(), known_ids)
        folder = stack.enter_context(open_folder(out))
        settings = settings_for(folder.seed(seed))
        folder.record(seed=settings.seed, finished=False)
        book = stack.enter_context(open_gradebook(out))
        enrolled = _enrol(book, handins, roster, folder.facts.get("roster", []))
        runner = stack.enter_context(open_runner(settings, hide=[source, out]))
        with tqdm(total=len(handins), unit=" students", desc="Grading", disable=None) as bar:
            run = _Run(folder, book, settings, lessons, bar.update)
            for outcome in runner.run(run.jobs(handins)):
                run.take(outcome)
        run.review_unplaced(handins)
        isolation = folder.facts.get("isolation", "No student code was run.")
        folder.record(
            finished=True,
            device=settings.device,
            isolation=runner.isolation() if run.ran else isolation,
            course=run.course,
            lessons=sorted(lessons or book.lessons()),
            roster=enrolled,
            handed_in=[handin.student for handin in handins],
        )
        counts = write_reports(folder, book)
        return Summary(counts, run.ran, settings.seed, folder.facts["isolation"])


def _is_own_subfolder(source: Path, out: Path) -> bool:
    """Hand-ins may be kept inside the results folder, but not where results are written."""
    parts = source.resolve().relative_to(out.resolve()).parts
    return bool(parts) and parts[0] not in ("source", "autograded", "feedback")


def _enrol(
    book: Gradebook, handins: list[Handin], roster: list[Person] | None, earlier: list[str]
) -> list[str]:
    """Store everyone's name. Returns who is on the roster, which is remembered between runs."""
    known = [key for key, student in book.students.items() if student.files]
    names = match(roster, {*known, *(handin.student for handin in handins)}) if roster else {}
    from_lms = {handin.student: handin.name for handin in handins}
    changed = []
    for key in sorted({*from_lms, *names}):
        is_new = key not in book.students
        student = book.student(key)
        name = names.get(key) or student.name or from_lms.get(key, "")
        if is_new or name != student.name:
            student.name = name
            changed.append(student)
    book.save_students(*changed)
    return sorted(names) if roster else earlier


@dataclass
class _Waiting:
    """A notebook whose runs are under way."""

    handin: Handin
    lesson: str
    choice: Choice
    keys: list[str]
    outcomes: dict[str, Outcome] = field(default_factory=dict)


class _Run:
    def __init__(
        self,
        folder: Folder,
        book: Gradebook,
        settings: Settings,
        lessons: Sequence[str],
        student_done: Callable[[], object],
    ) -> None:
        self.folder, self.book, self.settings, self.lessons = folder, book, settings, set(lessons)
        self.student_done = student_done
        self.course = course_fingerprint()
        self.conditions = digest(self.course, settings.seed, settings.device, settings.limits)
        self.ran = 0
        self._keys = map(str, itertools.count())
        self._waiting: dict[str, _Waiting] = {}
        # For each student being graded: the digest to store at the end, and the lessons left.
        self._unfinished: dict[str, tuple[str, set[str]]] = {}

    def jobs(self, handins: list[Handin]) -> Iterator[Job]:
        """Opens a hand-in only when the runner asks for more work, so few are in memory at once."""
        for handin in handins:
            student = self.book.student(handin.student)
            files = digest(
                self.conditions, sorted(self.lessons), handin.late, *map(_identity, handin.files)
            )
            notebooks = [
                self.folder.notebook(student.key, s) for s in self._assigned(student.lessons)
            ]
            if files == student.files and all(path.exists() for path in notebooks):
                self.student_done()
                continue
            contents = read_contents(handin.files)
            student.files, student.unplaced = "", contents.unplaced
            student.lessons = sorted(contents.lessons)
            assigned = self._assigned(student.lessons)
            self._unfinished[handin.student] = files, {*assigned, ""}
            for lesson in assigned:
                yield from self._start(handin, lesson, contents.choose(lesson))
            self._finished(handin, "")

    def take(self, outcome: Outcome) -> None:
        waiting = self._waiting.pop(outcome.key)
        waiting.outcomes[outcome.key] = outcome
        if len(waiting.outcomes) == len(waiting.keys):
            outcomes = [waiting.outcomes[key] for key in waiting.keys]
            self.ran += 1
            self._save(waiting.handin, waiting.lesson, waiting.choice, outcomes)
            self._finished(waiting.handin, waiting.lesson, settled=not outcomes[0].error)

    def review_unplaced(self, handins: list[Handin]) -> None:
        """An unreadable file may be any assigned lesson that its student has no file for."""
        students = [self.book.student(handin.student) for handin in handins]
        handed_in = {lesson for student in students for lesson in student.lessons}
        assigned = self.lessons or handed_in or self.book.lessons()
        if not assigned:
            cause = next((f" ({s.student}: {s.unplaced})" for s in students if s.unplaced), "")
            raise UserError(
                f"None of the hand-ins is one of the lessons{cause}. "
                "Say what was assigned with --lesson, to list them for review."
            )
        for handin, student in zip(handins, students, strict=True):
            for lesson in sorted(assigned.difference(student.lessons)) if student.unplaced else ():
                stored = self.book.stored(student.student, lesson)
                if not stored or stored.record.doubt != student.unplaced:
                    self._save(handin, lesson, Choice(doubt=student.unplaced), [])

    def _assigned(self, lessons: Sequence[str]) -> list[str]:
        return [lesson for lesson in lessons if lesson in (self.lessons or lessons)]

    def _start(self, handin: Handin, lesson: str, choice: Choice) -> Iterator[Job]:
        stored = self.book.stored(handin.student, lesson)
        if choice.work is None:
            self._save(handin, lesson, choice, [])
        elif stored and stored.run == self._run_digest(choice):
            self._save(handin, lesson, choice, self.book.detail(handin.student, lesson)[1])
        else:
            jobs = [
                Job(next(self._keys), lesson, c) for c in (choice.work.cells, *choice.work.rivals)
            ]
            waiting = _Waiting(handin, lesson, choice, [job.key for job in jobs])
            self._waiting |= dict.fromkeys(waiting.keys, waiting)
            yield from jobs
            return
        self._finished(handin, lesson)

    def _run_digest(self, choice: Choice) -> str:
        return digest(self.conditions, choice.work.cells, choice.work.rivals) if choice.work else ""

    def _save(self, handin: Handin, lesson: str, choice: Choice, outcomes: list[Outcome]) -> None:
        student, blueprint, work = (
            self.book.student(handin.student),
            blueprints()[lesson],
            choice.work,
        )
        record = judge(blueprint.lesson, choice, outcomes, self.settings.seed)
        notebook = autograded_notebook(blueprint, record, work, outcomes[0] if outcomes else None)
        write_text(self.folder.notebook(student.key, lesson), notebook)
        answers = {c.exercise: c.source for c in work.cells if c.role == "answer"} if work else {}
        self.book.save(
            student,
            blueprint,
            record,
            # A failure of the grading itself may not happen again, so it is never reused.
            run="" if any(outcome.error for outcome in outcomes) else self._run_digest(choice),
            late=handin.late,
            answers=answers | (work.written if work else {}),
            outcomes=[outcomes[0], *(replace(o, outputs={}) for o in outcomes[1:])] if work else [],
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


def _identity(file: File) -> tuple[object, ...]:
    """What shows that a file has changed. Large data files are known by size and time alone."""
    try:
        content = file.read() if file.size < 5 * MB or ".ipynb" in file.name else b""
    except Unreadable as problem:
        content = str(problem).encode()
    return file.name, file.size, file.order, hashlib.sha256(content).hexdigest()
