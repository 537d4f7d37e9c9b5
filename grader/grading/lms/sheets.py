"""Finds the students and the column to fill in a sheet from Canvas or Moodle."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grader.course import Lesson
from grader.errors import UserError
from grader.grading.intake.roster import PARTICIPANT
from grader.grading.intake.tables import heading, plain_id, read_table, tidy

_CANVAS_IDS = ("id", "sisuserid", "sisloginid")
_CANVAS_ASSIGNMENT = re.compile(r"(.*) \((\d+)\)")
_MOODLE_IDS = ("emailaddress", "idnumber", "username", "emailadresse")
_DECIMAL = re.compile(r"\d+([.,]\d+)?(E\+\d+)?")


@dataclass(frozen=True)
class Sheet:
    """`students` maps the index of each student's row to their ids, the LMS's own first."""

    lms: str
    rows: list[list[str]]
    delimiter: str
    students: dict[int, tuple[str, ...]]
    grade: int
    # What the assignment is out of, as the sheet writes it; "" if it doesn't say.
    maximum: str
    comments: int | None = None

    @property
    def points(self) -> float | None:
        return float(self.maximum.replace(",", ".")) if self.maximum else None


def read_sheet(path: Path, lessons: Sequence[Lesson], column: str | None) -> Sheet:
    table = read_table(path)
    # The header is the first row that is mostly filled: a title may stand above it.
    top = next((i for i, row in enumerate(table.rows) if 2 * sum(map(bool, row)) > len(row)), 0)
    rows = table.rows[top:]
    if {"student", "id"} <= set(map(heading, rows[0])):
        return _canvas(path, rows, table.delimiter, lessons, column)
    header = [heading(cell) for cell in rows[0]]
    identifier = header.index("identifier") if "identifier" in header else 0
    if any(_participant(row[identifier]) for row in rows[1:]):
        return _moodle(path, rows, table.delimiter, identifier, column)
    raise UserError(
        f"{path} is neither a Canvas gradebook (with columns Student and ID) nor a Moodle "
        "grading worksheet (with identifiers such as 'Participant 123')."
    )


def _canvas(
    path: Path, rows: list[list[str]], delimiter: str, lessons: Sequence[Lesson], column: str | None
) -> Sheet:
    header = [heading(cell) for cell in rows[0]]
    titles = {
        index: match[1]
        for index, cell in enumerate(rows[0])
        if (match := _CANVAS_ASSIGNMENT.fullmatch(tidy(cell)))
    }
    if column:
        wanted = heading(column)
        found = [i for i, title in titles.items() if wanted in (heading(title), header[i])]
    else:
        found = [i for i, title in titles.items() if all(_names(title, one) for one in lessons)]
        found = found or list(titles)
    if len(found) != 1:
        choices = ", ".join(repr(tidy(rows[0][index])) for index in titles)
        raise UserError(
            f"Say which assignment in {path} to fill in, with --column: {choices}."
            if titles
            else f"{path} has no assignment column. Create one in Canvas, then export again."
        )
    ids = [header.index(name) for name in _CANVAS_IDS if name in header]
    students, maximum = {}, ""
    for index, row in enumerate(rows[1:], 1):
        if plain_id(row[ids[0]]).isdigit():
            students[index] = tuple(plain_id(row[i]) for i in ids)
        elif heading(row[header.index("student")]) == "pointspossible" or (
            not students and _DECIMAL.fullmatch(tidy(row[found[0]]))
        ):
            maximum = _maximum(path, row[found[0]])
    return Sheet("canvas", rows, delimiter, students, found[0], maximum)


def _names(title: str, lesson: Lesson) -> bool:
    """Whether an assignment's title is plainly this lesson's. "Quiz 1" is not."""
    numbered = re.search(rf"(?i)\b(lesson|clinic)\W*0?{int(lesson.number)}\b", title)
    return bool(numbered) or any(
        heading(name) in heading(title) for name in (lesson.title, lesson.stem[3:])
    )


def _moodle(
    path: Path, rows: list[list[str]], delimiter: str, identifier: int, column: str | None
) -> Sheet:
    header = [heading(cell) for cell in rows[0]]
    others = [header.index(name) for name in _MOODLE_IDS if name in header]
    students = {
        index: (student, *(plain_id(row[i]) for i in others))
        for index, row in enumerate(rows)
        if index and (student := _participant(row[identifier]))
    }
    if "scale" in header:
        raise UserError(f"{path} is for an assignment graded on a scale. Set it to points.")
    if "maximumgrade" in header:
        limit = header.index("maximumgrade")
    else:
        # Headings are translated, but the grade always precedes the last column of one number.
        values = [{tidy(rows[row][i]) for row in students} for i in range(len(header))]
        numeric = [
            i for i, seen in enumerate(values) if len(seen) == 1 and _DECIMAL.fullmatch(min(seen))
        ]
        if not numeric:
            raise UserError(f"{path} has no column with the maximum grade. Download it again.")
        limit = numeric[-1]
    wanted = heading(column or "grade")
    if column and wanted not in header:
        raise UserError(f"{path} has no column {column!r}.")
    grade = header.index(wanted) if wanted in header else limit - 1
    comments = next(
        (
            i
            for i, name in enumerate(header)
            if i > limit and re.search("feedback|[ck]omm?ent", name)
        ),
        None,
    )
    maximum = _maximum(path, max(tidy(rows[row][limit]) for row in students))
    return Sheet("moodle", rows, delimiter, students, grade, maximum, comments)


def _participant(cell: str) -> str:
    match = PARTICIPANT.fullmatch(tidy(cell))
    return match[1] or match[2] if match else ""


def _maximum(path: Path, cell: str) -> str:
    value = tidy(cell)
    if value and (not _DECIMAL.fullmatch(value) or re.fullmatch(r"\d+,\d{3}", value)):
        raise UserError(f"{path} gives the assignment's points as {value!r}. Write a plain number.")
    return value
