"""Finds the students, and the column to fill in, in an LMS's sheet of grades."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grader.course import Lesson
from grader.errors import UserError
from grader.grading.intake.naming import words
from grader.grading.intake.roster import ClassList, NoIds, class_list
from grader.grading.intake.tables import heading, tidy
from grader.grading.text import listed

NUMBER = re.compile(r"-?\d*[.,]?\d+(E\+\d+)?")
# What Canvas, Blackboard and Brightspace put after an assignment's title.
_CANVAS_ID = re.compile(r" \(\d+\)$")
_AFTER_TITLE = re.compile(r"( \(\d+\)| \[Total Pts:.*|( Points Grade)? <.*>| Points Grade)$")
_POINTS_IN_TITLE = re.compile(r"(?:Total Pts: (?:up to )?|MaxPoints:)([\d.,]*\d)")
_COMMENTS = re.compile("feedback|[ck]omm?ent|отзыв|коммент")
_WORDS_FOR_A_LESSON = words("lesson batch clinic notebook")
_UNKNOWN = (
    "{} is neither a Canvas gradebook (with columns Student and ID) nor a Moodle worksheet. "
    "Any other needs a column of ids, such as Username, and --column to name the one to fill in."
)


@dataclass(frozen=True)
class Sheet:
    """`grade` and `comments` are columns. `maximum` is as the sheet writes it, or ""."""

    lms: str
    students: ClassList
    grade: int
    maximum: str
    comments: int | None = None

    @property
    def title(self) -> str:
        return self.students.table.cell(self.students.header, self.grade)

    @property
    def points(self) -> float | None:
        return float(self.maximum.replace(",", ".")) if self.maximum else None


def read_sheet(
    path: Path, lessons: Sequence[Lesson], column: str | None, encoding: str | None = None
) -> Sheet:
    try:
        students = class_list(path, encoding)
    except NoIds:
        raise UserError(_UNKNOWN.format(path)) from None
    titles = [tidy(cell) for cell in students.table.rows[students.header]]
    header = set(map(heading, titles))
    if students.is_worksheet:
        return _moodle(path, students, titles, column)
    if "id" in header and ("student" in header or {"lastname", "firstname", "section"} <= header):
        assignments = {i: title for i, title in enumerate(titles) if _CANVAS_ID.search(title)}
        if assignments or not column:
            return _canvas(path, students, assignments, lessons, column)
    if not column or students.header < 0:
        raise UserError(_UNKNOWN.format(path))
    grade = _named(path, _fillable(students, titles), column)
    points = _POINTS_IN_TITLE.search(titles[grade])
    return Sheet("grades", students, grade, _maximum(path, points[1] if points else ""))


def _canvas(
    path: Path,
    students: ClassList,
    titles: dict[int, str],
    lessons: Sequence[Lesson],
    column: str | None,
) -> Sheet:
    if not titles:
        raise UserError(
            f"{path} has no assignment column. Create one in Canvas, then export again."
        )
    if column:
        grade = _named(path, titles, column)
    else:
        grade = _only(path, titles, [i for i, title in titles.items() if _is_for(title, lessons)])
    return Sheet("canvas", students, grade, _maximum(path, _points_possible(path, students, grade)))


def _points_possible(path: Path, students: ClassList, grade: int) -> str:
    """A sorted sheet has that row anywhere, and in another language it has another name."""
    table = students.table
    rows = [
        row
        for row in range(len(table.rows))
        if row != students.header and re.match(r"\d", table.cell(row, grade))
        if not any(table.cell(row, column) for column in students.id_columns)
    ]
    named = [row for row in rows if heading(students.label(row)) == "pointspossible"]
    rows = named or [row for row in rows if row not in students.summaries]
    if len({table.cell(row, grade) for row in rows}) > 1:
        raise UserError(
            f"{path} has several rows that could be Points Possible: "
            f"{listed(map(students.label, rows), '; ')}. Download the gradebook again."
        )
    return table.cell(rows[0], grade) if rows else ""


def _is_for(title: str, lessons: Sequence[Lesson]) -> bool:
    """Whether a title names these lessons and nothing else. "Quiz 1" and "Lesson 1 quiz" don't."""
    found = {word.lstrip("0") for word in words(_CANVAS_ID.sub("", title))}
    allowed = set(_WORDS_FOR_A_LESSON)
    for lesson in lessons:
        number, names = lesson.number.lstrip("0"), [words(lesson.title), words(lesson.stem[3:])]
        numbered = number in found and found & _WORDS_FOR_A_LESSON
        if not (numbered or any(name <= found for name in names)):
            return False
        allowed = allowed.union([number], *names)
    return found <= allowed


def _moodle(path: Path, students: ClassList, titles: list[str], column: str | None) -> Sheet:
    header = [heading(title) for title in titles]
    if "scale" in header:
        raise UserError(f"{path} is for an assignment graded on a scale. Set it to points.")
    values = [{students.table.cell(row, i) for row in students.people} for i in range(len(header))]
    # Headings are translated, but the grade always precedes the last column of one number.
    numeric = [i for i, seen in enumerate(values) if len(seen) == 1 and NUMBER.fullmatch(min(seen))]
    if "maximumgrade" not in header and not numeric:
        raise UserError(f"{path} has no column with the maximum grade. Download it again.")
    limit = header.index("maximumgrade") if "maximumgrade" in header else numeric[-1]
    if column:
        grade = _named(path, _fillable(students, titles), column)
    else:
        grade = header.index("grade") if "grade" in header else limit - 1
    comments = next((i for i in range(limit, len(header)) if _COMMENTS.search(header[i])), None)
    return Sheet("moodle", students, grade, _maximum(path, max(values[limit])), comments)


def _fillable(students: ClassList, titles: list[str]) -> dict[int, str]:
    taken = {*students.id_columns, *students.name_columns}
    return {index: title for index, title in enumerate(titles) if title and index not in taken}


def _named(path: Path, titles: dict[int, str], column: str) -> int:
    """The column with this heading, with or without what the LMS adds to it."""
    wanted = tidy(column).casefold()
    whole = [index for index, title in titles.items() if title.casefold() == wanted]
    short = [i for i, title in titles.items() if _AFTER_TITLE.sub("", title).casefold() == wanted]
    return _only(path, titles, whole or short)


def _only(path: Path, titles: dict[int, str], found: list[int]) -> int:
    if len(found) != 1:
        choices = ", ".join(map(repr, titles.values())) or "it has none"
        raise UserError(f"Say which column of {path} to fill in, with --column: {choices}.")
    return found[0]


def _maximum(path: Path, value: str) -> str:
    if value and (not NUMBER.fullmatch(value) or re.fullmatch(r"\d+,\d{3}", value)):
        raise UserError(f"{path} gives the assignment's points as {value!r}. Write a plain number.")
    return value
