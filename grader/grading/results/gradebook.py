"""nbgrader's gradebook, with tables of our own beside its tables.

Rows are written in plain SQL, a hand-in to a transaction: nbgrader's own API commits each row.
Manual scores, extra credit and comments are a person's: only `write_manual` changes them.
"""

import json
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from grader.errors import UserError
from grader.grading.blueprint import Blueprint
from grader.grading.execution.job import Outcome
from grader.grading.repair.rebuild import digest
from grader.grading.results.folder import COURSE_ID
from grader.grading.results.outdated import carry_over
from grader.grading.results.record import Record
from grader.lesson import Exercise, Lesson

_OUR_TABLES = """
CREATE TABLE IF NOT EXISTS clinic_student (
    student TEXT PRIMARY KEY, key TEXT NOT NULL, name TEXT NOT NULL DEFAULT '',
    files TEXT NOT NULL DEFAULT '', lessons TEXT NOT NULL DEFAULT '[]',
    unplaced TEXT NOT NULL DEFAULT '');
CREATE TABLE IF NOT EXISTS clinic_result (
    student TEXT NOT NULL, lesson TEXT NOT NULL, notebook_id TEXT NOT NULL, run TEXT NOT NULL,
    late INTEGER NOT NULL, record TEXT NOT NULL, page TEXT NOT NULL DEFAULT '',
    detail BLOB NOT NULL, PRIMARY KEY (student, lesson));
CREATE TABLE IF NOT EXISTS clinic_void (exercise TEXT PRIMARY KEY, reason TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS clinic_grades ON grade (notebook_id);
CREATE INDEX IF NOT EXISTS clinic_comments ON comment (notebook_id);
"""
_CELL = "notebook_id = :notebook AND cell_id IN (SELECT id FROM base_cell WHERE name = :cell)"
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@dataclass
class Student:
    """`key` is the id in a form that is safe as a folder's name, and in the formgrader."""

    student: str
    key: str
    name: str = ""
    # The last hand-in: a digest of its files, the lessons in them, and what was unreadable.
    files: str = ""
    lessons: Sequence[str] = ()
    unplaced: str = ""

    @property
    def label(self) -> str:
        has_a_name = self.name not in ("", self.student)
        return f"{self.student} ({self.name})" if has_a_name else self.student


@dataclass(frozen=True)
class Stored:
    """`run` is a digest of all that decided the outcome.

    `page` is a digest of what the feedback shows, a space, and a digest of the page's file.
    """

    record: Record
    notebook_id: str
    run: str
    late: bool
    page: str


@dataclass(frozen=True)
class Manual:
    """What a person entered for one cell. `outdated` means that the work has changed since."""

    score: float | None = None
    extra_credit: float | None = None
    outdated: bool = False

    @property
    def entered(self) -> bool:
        return self.score is not None or self.extra_credit is not None


class Gradebook:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        db.executescript(_OUR_TABLES)
        self.students = {
            student: Student(student, key, name, files, json.loads(lessons), unplaced)
            for student, key, name, files, lessons, unplaced in db.execute(
                "SELECT student, key, name, files, lessons, unplaced FROM clinic_student"
            )
        }
        self._keys = {student.key.casefold() for student in self.students.values()}
        self._cells: dict[str, dict[tuple[str, str], str]] = {}

    def student(self, student: str) -> Student:
        if student not in self.students:
            key = re.sub(r"[^\w.@ -]", "_", student)[:40].strip(". ")
            if key != student or key.casefold() in self._keys or _WINDOWS_DEVICES.fullmatch(key):
                key = f"{key.replace('.', '_')}_{digest(student)[:6]}"
            self._keys.add(key.casefold())
            self.students[student] = Student(student, key)
        return self.students[student]

    def save_students(self, *students: Student) -> None:
        with self.db:
            for student in students:
                self._save_student(student)

    def lessons(self) -> set[str]:
        return {
            lesson for (lesson,) in self.db.execute("SELECT DISTINCT lesson FROM clinic_result")
        }

    def lessons_worked_on(self) -> set[str]:
        """Those for which someone has handed in more than the untouched notebook."""
        rows = self.db.execute(
            "SELECT DISTINCT lesson FROM clinic_result, json_each(record, '$.verdicts') "
            "WHERE json_extract(value, '$.work') != '' OR json_extract(value, '$.score') IS NOT 0"
        )
        return {lesson for (lesson,) in rows}

    def handed_in(self) -> set[str]:
        """The students who have been among the hand-ins of any run."""
        found = {student for (student,) in self.db.execute("SELECT student FROM clinic_result")}
        return found | {key for key, student in self.students.items() if student.files}

    def stored(self, student: str, lesson: str) -> Stored | None:
        row = self._result("record, notebook_id, run, late, page", student, lesson)
        if row is None:
            return None
        return Stored(Record.from_dict(json.loads(row[0])), row[1], row[2], bool(row[3]), row[4])

    def detail(self, student: str, lesson: str) -> tuple[dict[str, str], Outcome | None]:
        """The answer to each exercise, and what came of running them."""
        answers, outcomes = json.loads(zlib.decompress(self._result("detail", student, lesson)[0]))
        return answers, Outcome.from_dict(outcomes[0]) if outcomes else None

    def manual(self, stored: Stored) -> tuple[dict[str, Manual], dict[str, str]]:
        """The marks and comments from the formgrader, by cell id."""
        join = "JOIN base_cell ON base_cell.id = cell_id WHERE row.notebook_id = ?"
        grades = self.db.execute(
            f"SELECT name, manual_score, extra_credit, needs_manual_grade FROM grade row {join}",
            [stored.notebook_id],
        )
        marks = {name: Manual(score, extra, bool(waits)) for name, score, extra, waits in grades}
        comments = self.db.execute(
            f"SELECT name, manual_comment FROM comment row {join}", [stored.notebook_id]
        )
        return marks, {name: text for name, text in comments if text}

    def has_manual(self, stored: Stored) -> bool:
        marks, comments = self.manual(stored)
        return bool(comments) or any(mark.entered for mark in marks.values())

    def write_manual(
        self, stored: Stored, exercise: Exercise, manual: Manual, comment: str
    ) -> None:
        """As the formgrader does. The caller commits."""
        values = asdict(manual) | {"notebook": stored.notebook_id, "comment": comment or None}
        self.db.execute(
            "UPDATE grade SET manual_score = :score, extra_credit = :extra_credit, "
            f"needs_manual_grade = :outdated OR coalesce(:score, auto_score) IS NULL WHERE {_CELL}",
            values | {"cell": exercise.graded_cell},
        )
        self.db.execute(
            f"UPDATE comment SET manual_comment = :comment WHERE {_CELL}",
            values | {"cell": exercise.answer_cell},
        )

    def void(self, lesson: Lesson) -> dict[str, str]:
        """The reason, which may be "", for each exercise that counts for nobody."""
        reasons = dict(self.db.execute("SELECT exercise, reason FROM clinic_void").fetchall())
        return {e.id: reasons[e.id] for e in lesson.exercises if e.id in reasons}

    def set_void(self, blueprint: Blueprint, exercise: Exercise, reason: str | None) -> None:
        """With None, it counts again. The formgrader shows a void exercise as 0 out of 0."""
        lesson = blueprint.lesson
        with self.db:
            self.db.execute("DELETE FROM clinic_void WHERE exercise = ?", [exercise.id])
            if reason is not None:
                self.db.execute("INSERT INTO clinic_void VALUES (?, ?)", [exercise.id, reason])
            self._cells.pop(lesson.stem, None)
            self._register(blueprint)
            for student in self.students:
                if stored := self.stored(student, lesson.stem):
                    self._write_scores(blueprint, stored.notebook_id, stored.record, stored)

    def save_record(self, student: str, blueprint: Blueprint, record: Record) -> None:
        """For a change that leaves the automatic scores as they are."""
        earlier = self.stored(student, blueprint.lesson.stem)
        assert earlier
        with self.db:
            record = self._write_scores(blueprint, earlier.notebook_id, record, earlier)
            self.db.execute(
                "UPDATE clinic_result SET record = ? WHERE student = ? AND lesson = ?",
                [json.dumps(asdict(record)), student, blueprint.lesson.stem],
            )

    def remove_result(self, student: str, lesson: str) -> None:
        notebook = self._result("notebook_id", student, lesson)
        with self.db:
            for table in ("grade", "comment", "clinic_result"):
                self.db.execute(f"DELETE FROM {table} WHERE notebook_id = ?", notebook)
            self.db.execute(
                "DELETE FROM submitted_assignment "
                "WHERE id = (SELECT assignment_id FROM submitted_notebook WHERE id = ?)",
                notebook,
            )
            self.db.execute("DELETE FROM submitted_notebook WHERE id = ?", notebook)

    def remove_student(self, student: str) -> None:
        with self.db:
            self.db.execute("DELETE FROM student WHERE id = ?", [self.students.pop(student).key])
            self.db.execute("DELETE FROM clinic_student WHERE student = ?", [student])

    def save_page(self, student: str, lesson: str, page: str) -> None:
        """The caller commits, once for the whole class."""
        query = "UPDATE clinic_result SET page = ? WHERE student = ? AND lesson = ?"
        self.db.execute(query, [page, student, lesson])

    def save(
        self,
        student: Student,
        blueprint: Blueprint,
        record: Record,
        *,
        run: str,
        late: bool,
        answers: dict[str, str],
        outcome: Outcome | None,
    ) -> None:
        """Replace the automatic scores. A manual mark on work that has changed is flagged."""
        lesson = blueprint.lesson
        earlier = self.stored(student.student, lesson.stem)
        detail = zlib.compress(
            json.dumps([answers, [asdict(outcome)] if outcome else []]).encode(), 1
        )
        with self.db:
            cells = self._register(blueprint)
            self._save_student(student)
            submission = self._row(
                "submitted_assignment",
                assignment_id=cells["", "assignment"],
                student_id=student.key,
            )
            notebook = self._row(
                "submitted_notebook", assignment_id=submission, notebook_id=cells["", "notebook"]
            )
            self.db.execute(
                "UPDATE submitted_notebook SET flagged = coalesce(flagged, 0) WHERE id = ?",
                [notebook],
            )
            record = self._write_scores(blueprint, notebook, record, earlier)
            self.db.execute(
                "REPLACE INTO clinic_result VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [
                    student.student,
                    lesson.stem,
                    notebook,
                    run,
                    late,
                    json.dumps(asdict(record)),
                    # The page is out of date now, but is still the file that we wrote.
                    f"old {earlier.page.partition(' ')[2]}" if earlier else "",
                    detail,
                ],
            )

    def _write_scores(
        self, blueprint: Blueprint, notebook: str, record: Record, earlier: Stored | None
    ) -> Record:
        """Flags each manual mark on work that has changed. Returns the record to store."""
        lesson, cells = blueprint.lesson, self._register(blueprint)
        marks, comments = self.manual(earlier) if earlier else ({}, {})
        manual = {e.id: marks.get(e.graded_cell, Manual()) for e in lesson.exercises}
        outdated = {name: mark.outdated for name, mark in manual.items() if mark.entered}
        if earlier:
            said = {
                e.id: comments[e.answer_cell] for e in lesson.exercises if e.answer_cell in comments
            }
            record, outdated = carry_over(earlier.record, record, outdated, said)
        scores = {verdict.exercise: verdict.score for verdict in record.verdicts}
        scores |= dict.fromkeys(self.void(lesson), 0)
        for exercise in lesson.exercises:
            score = scores.get(exercise.id)
            is_unmarked = score is None and manual[exercise.id].score is None
            self.db.execute(
                """INSERT INTO grade (id, notebook_id, cell_id, auto_score, needs_manual_grade)
                VALUES (:id, :notebook, :cell, :score, :waits) ON CONFLICT (cell_id, notebook_id)
                DO UPDATE SET auto_score = :score, needs_manual_grade = :waits""",
                {
                    "id": uuid4().hex,
                    "notebook": notebook,
                    "cell": cells[exercise.graded_cell, "GradeCell"],
                    "score": score,
                    "waits": is_unmarked or outdated.get(exercise.id, False),
                },
            )
            solution = cells[exercise.answer_cell, "SolutionCell"]
            self._row("comment", notebook_id=notebook, cell_id=solution)
        return record

    def _result(self, columns: str, student: str, lesson: str) -> Any:
        query = f"SELECT {columns} FROM clinic_result WHERE student = ? AND lesson = ?"
        return self.db.execute(query, [student, lesson]).fetchone()

    def _save_student(self, student: Student) -> None:
        values = asdict(student) | {"lessons": json.dumps(sorted(student.lessons))}
        self.db.execute(
            "REPLACE INTO clinic_student "
            "VALUES (:student, :key, :name, :files, :lessons, :unplaced)",
            values,
        )
        self.db.execute("INSERT OR IGNORE INTO student (id) VALUES (?)", [student.key])
        if student.name:
            # The formgrader puts names into its page unescaped.
            name = student.name.translate(str.maketrans("<>&", "‹›＆"))
            last, comma, first = name.partition(", ")
            if not comma:
                first, _, last = name.rpartition(" ")
            self.db.execute(
                "UPDATE student SET first_name = ?, last_name = ? WHERE id = ?",
                [first, last, student.key],
            )

    def _register(self, blueprint: Blueprint) -> dict[tuple[str, str], str]:
        """The row ids of a lesson's assignment, notebook and cells, by name and kind."""
        lesson = blueprint.lesson
        if lesson.stem in self._cells:
            return self._cells[lesson.stem]
        self.db.execute("INSERT OR IGNORE INTO course (id) VALUES (?)", [COURSE_ID])
        assignment = self._row("assignment", name=lesson.stem, course_id=COURSE_ID)
        notebook = self._row("notebook", name=lesson.stem, assignment_id=assignment)
        ids = {("", "assignment"): assignment, ("", "notebook"): notebook}
        for exercise in lesson.exercises:
            graded = exercise.graded_cell
            for name, kind in ((exercise.answer_cell, "SolutionCell"), (graded, "GradeCell")):
                ids[name, kind] = self._row("base_cell", name=name, notebook_id=notebook, type=kind)
            self.db.execute(
                "INSERT OR IGNORE INTO solution_cells (id) VALUES (?)",
                [ids[exercise.answer_cell, "SolutionCell"]],
            )
            self.db.execute(
                "REPLACE INTO grade_cells (id, max_score, cell_type) VALUES (?, ?, ?)",
                [
                    ids[graded, "GradeCell"],
                    0 if exercise.id in self.void(lesson) else exercise.points,
                    "markdown" if exercise.manual else "code",
                ],
            )
        self._cells[lesson.stem] = ids
        return ids

    def _row(self, table: str, **values: str) -> str:
        """The id of the row with these values, which is added if there is none."""
        where = " AND ".join(f"{column} = :{column}" for column in values)
        if found := self.db.execute(f"SELECT id FROM {table} WHERE {where}", values).fetchone():
            return found[0]
        values["id"] = uuid4().hex
        marks = ", ".join(f":{column}" for column in values)
        self.db.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", values)
        return values["id"]


@contextmanager
def open_gradebook(folder: Path) -> Iterator[Gradebook]:
    path = folder / "gradebook.db"
    try:
        if not path.exists():
            _create(path)
        with closing(sqlite3.connect(path, timeout=60)) as db:
            db.execute("PRAGMA synchronous = NORMAL")
            yield Gradebook(db)
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} can't be used: {error}.") from error


def _create(path: Path) -> None:
    """Under another name at first, so that a killed run leaves no half-made gradebook."""
    draft = path.with_name(f".{path.name}.part")
    draft.unlink(missing_ok=True)
    schema = Path(__file__).with_name("nbgrader.sql").read_text(encoding="utf-8")
    with closing(sqlite3.connect(draft)) as db:
        db.executescript(f"BEGIN; {schema} COMMIT;")
    os.replace(draft, path)
