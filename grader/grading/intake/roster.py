"""Finds the students in a table: a roster, or an LMS's sheet of grades."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from grader.errors import UserError
from grader.grading.intake.people import Person, match
from grader.grading.intake.tables import Table, heading, plain_id, read_tables
from grader.grading.text import listed, say

__all__ = ["ClassList", "Person", "class_list", "match", "read_roster"]

# Best first: it names the students who handed nothing in, unless the hand-ins suggest another.
_ID_COLUMNS = (
    *("id", "identifier", "studentid", "sid", "userid", "studentnumber", "studentno", "idnumber"),
    *("studentidnumber", "uin", "username", "login", "loginid", "netid", "sisuserid", "sisloginid"),
    *("orgdefinedid", "matrikelnummer", "identifiant", "identificador"),
    *("email", "emailaddress", "mail", "emailadresse"),
)
# Any other column is one of ids if it is called something like this, and no two rows share a value.
_ID_LIKE = re.compile(r"(?i)(\b|_|(?-i:[A-Za-z](?=ID)))(id|number|no|nr|login|e-?mail)\W*$")
_NAME_COLUMNS = ("name", "fullname", "studentname", "student", "vollständigername", "nomcomplet")
_FIRST_NAMES = ("firstname", "givenname", "first", "forename", "vorname", "prénom", "nombre")
_LAST_NAMES = ("lastname", "surname", "familyname", "last", "nachname", "nom", "apellidos")
_TEST_STUDENT = re.compile(r"(?i)students?, test|test student")
_SUMMARY = re.compile(
    r"(?i)(points possible|count|average|mean|median)$"
    r"|((grand )?totals?|number of)\b|[^:]+: |\d+ students\b"
)
# Moodle's "Participant 123", in any language.
_PARTICIPANT = re.compile(r"([^\W\d_][^\d@]+?) ?(\d+)")
_MOODLE_MAXIMUM = re.compile(r"\d+[.,]\d\d+")


@dataclass(frozen=True)
class ClassList:
    """Where the students are in `table`. `people` is by row; the rest are indices too."""

    table: Table
    header: int
    people: dict[int, Person]
    id_columns: list[int]
    name_columns: list[int]
    is_worksheet: bool
    # The rows that were taken for totals, averages and the like.
    summaries: list[int]

    def label(self, row: int) -> str:
        return self.table.cell(row, _first_column(self.table, row))


def read_roster(path: Path, encoding: str | None = None) -> list[Person]:
    found = class_list(path, encoding)
    if found.summaries:
        say(f"{path}: not taken for students: {listed(map(found.label, found.summaries), '; ')}.")
    people = list(dict.fromkeys(found.people.values()))
    for student, count in Counter(person.ids[0] for person in people).items():
        if student and count > 1:
            raise UserError(f"{path} gives the id {student} to {count} different rows.")
    return people


def class_list(path: Path, encoding: str | None = None) -> ClassList:
    """Of a spreadsheet, the first sheet that has headings for ids."""
    tables = read_tables(path, encoding)
    lists = [found for table in tables if (found := _find(path, table))]
    lists.sort(key=lambda found: (not found.people, found.header < 0))
    if not lists:
        raise NoIds(
            f"{path} has no column of student ids. "
            "Name that column id, student id, username or email."
        )
    if not lists[0].people:
        raise UserError(f"{path} lists no students.")
    if others := [table.title for table in tables if table is not lists[0].table]:
        say(f"{path}: read the sheet {lists[0].table.title!r}, and not {listed(others)}.")
    return lists[0]


class NoIds(UserError):
    """A table has no column that tells its students apart."""


def _find(path: Path, table: Table) -> ClassList | None:
    filled = [n for n, row in enumerate(table.rows) if any(map(heading, row))]
    if not filled:
        return None
    known = {*_ID_COLUMNS, *_NAME_COLUMNS, *_FIRST_NAMES, *_LAST_NAMES}

    def likeness(row: int) -> tuple[int, int]:
        cells = list(filter(heading, table.rows[row]))
        return sum(heading(cell) in known for cell in cells), len(cells)

    top = max(filled[:20], key=likeness)
    if likeness(top) == (0, 1):
        top, titles = -1, ["id"]
    else:
        titles = [table.cell(top, column) for column in range(len(table.rows[top]))]
    header = [heading(title) for title in titles]
    below = [n for n in filled if n > top and _may_be_a_student(table, n, header)]
    labelled = [n for n in below if _SUMMARY.match(table.cell(n, _first_column(table, n)))]
    rows = sorted(set(below) - set(labelled))
    columns = [[table.cell(row, column) for row in rows] for column in range(len(header))]
    is_worksheet = _is_worksheet(header, columns)
    ids = _id_columns(titles, columns)
    ids = list(dict.fromkeys([0, *ids])) if is_worksheet else ids
    if not ids:
        return None
    names = _name_columns(header, ids) or ([1] if is_worksheet and 1 not in ids else [])
    # A worksheet's heading for groups is translated, so any other cell may be the group.
    groups = [
        column
        for column, title in enumerate(header)
        if title in ("group", "team") or (is_worksheet and column not in (*ids, *names))
    ]
    rows += [row for row in labelled if _is_like_a_student(table, row, rows, ids, names)]
    people = {}
    for row in sorted(rows):
        values = [_id(path, table.cell(row, column)) for column in ids]
        if is_worksheet:
            values[0] = _PARTICIPANT.sub(r"\2", values[0])
        if any(map(heading, values)):
            name = " ".join(table.cell(row, column) for column in names).strip()
            in_groups = tuple(filter(heading, (table.cell(row, column) for column in groups)))
            people[row] = Person(tuple(values), name, in_groups)
    summaries = [row for row in labelled if row not in people]
    return ClassList(table, top, people, ids, names, is_worksheet, summaries)


def _first_column(table: Table, row: int) -> int:
    return next(column for column, cell in enumerate(table.rows[row]) if heading(cell))


def _may_be_a_student(table: Table, row: int, header: list[str]) -> bool:
    is_heading = [heading(cell) for cell in table.rows[row][: len(header)]] == header
    return not is_heading and not _TEST_STUDENT.fullmatch(
        table.cell(row, _first_column(table, row))
    )


def _is_like_a_student(
    table: Table, row: int, students: list[int], ids: list[int], names: list[int]
) -> bool:
    """A row that opens with Mean is a person's if it also has an id or a name like the others'."""
    for column in {*ids, *names} - {_first_column(table, row)}:
        value, others = table.cell(row, column), [table.cell(other, column) for other in students]
        is_taken = column in ids and value in others
        if heading(value) and not is_taken and (not others or _shape(value) in map(_shape, others)):
            return True
    return False


def _shape(value: str) -> tuple[bool, int]:
    """Whether it has letters, and if not, its length: a count of 25 is no id beside 1001."""
    has_letters = any(map(str.isalpha, value))
    return has_letters, 0 if has_letters else len(value)


def _is_worksheet(header: list[str], columns: list[list[str]]) -> bool:
    """Moodle's first column is one word and a number, and another column is the maximum grade."""
    matches = [_PARTICIPANT.fullmatch(value) for value in columns[0]]
    labels = {match[1] if match else "" for match in matches}
    if len(labels) != 1 or "" in labels:
        return False
    has_maximum = any(len(set(c)) == 1 and _MOODLE_MAXIMUM.fullmatch(c[0]) for c in columns)
    is_other_id = header[0] in _ID_COLUMNS and not header[0].startswith("id")
    return bool(re.match("Parti|Parte|Teilnehm", min(labels))) or (has_maximum and not is_other_id)


def _id_columns(titles: list[str], columns: list[list[str]]) -> list[int]:
    header = [heading(title) for title in titles]
    found = [header.index(name) for name in _ID_COLUMNS if name in header]
    found += [
        column
        for column, values in enumerate(columns)
        if column not in found and _ID_LIKE.search(titles[column])
        if len(set(values)) == len(values) and not any(" " in value for value in values)
    ]
    # `student` holds ids in grades.csv, and names in Canvas's gradebook.
    if "student" in header and ("name" in header or not found):
        found.insert(0 if "id" not in header else len(found), header.index("student"))
    return found


def _name_columns(header: list[str], ids: list[int]) -> list[int]:
    def first(names: tuple[str, ...]) -> list[int]:
        return [header.index(n) for n in names if n in header and header.index(n) not in ids][:1]

    if given := first(_FIRST_NAMES):
        return given + (first(_LAST_NAMES) or first(("name",)))
    return first(_NAME_COLUMNS) or first(_LAST_NAMES)


def _id(path: Path, value: str) -> str:
    if re.fullmatch(r"\d[.,]\d+E\+\d+", value, re.IGNORECASE):
        raise UserError(
            f"{path}: a spreadsheet rounded the id {value}. Format that column as text."
        )
    return plain_id(value)
