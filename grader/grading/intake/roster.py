"""The list of who is in the class."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from grader.errors import UserError
from grader.grading.intake.tables import heading, plain_id, read_table, tidy

# Best first: it names the students who handed nothing in, unless the hand-ins suggest another.
_ID_COLUMNS = (
    *("id", "identifier", "studentid", "sid", "userid", "studentnumber", "studentno", "idnumber"),
    *("username", "login", "loginid", "netid", "sisuserid", "sisloginid", "orgdefinedid"),
    *("matrikelnummer", "identifiant", "identificador", "email", "emailaddress", "mail"),
)
_NAME_COLUMNS = ("name", "fullname", "studentname", "student", "vollständigername", "nomcomplet")
_FIRST_NAMES = ("firstname", "givenname", "first", "forename", "vorname", "prénom", "nombre")
_LAST_NAMES = ("lastname", "surname", "familyname", "last", "nachname", "nom", "apellidos")
_NOT_STUDENTS = {"pointspossible", "studentstest", "studenttest", "teststudent", "total"}
# Moodle's "Participant 123", in any language.
PARTICIPANT = re.compile(r"[^\d@]+ (\d+)|(?:Teilnehmer|Participant)\D*(\d+)")


@dataclass(frozen=True)
class Person:
    """A student on the roster, with a value for each id column."""

    ids: tuple[str, ...]
    name: str


def read_roster(path: Path) -> list[Person]:
    rows = read_table(path).rows
    known = {*_ID_COLUMNS, *_NAME_COLUMNS}
    scores = [len(known.intersection(map(heading, row))) for row in rows[:20]]
    if any(scores):
        top = scores.index(max(scores))
        header, rows = [heading(cell) for cell in rows[top]], rows[top + 1 :]
    elif len(rows[0]) == 1:
        header = ["id"]
    else:
        header = []
    id_columns = [name for name in _ID_COLUMNS if name in header]
    # `student` holds ids in grades.csv, and names in Canvas's gradebook, which has `ID` too.
    if "student" in header and "id" not in id_columns:
        id_columns.insert(len(id_columns) if "name" not in header else 0, "student")
    if not id_columns:
        raise UserError(
            f"{path} has no column of student ids. "
            "Name that column id, student id, username or email."
        )
    people: list[Person] = []
    for row in rows:
        cells = dict(zip(header, map(tidy, row), strict=True))
        if [heading(cell) for cell in row] == header or heading(row[0]) in _NOT_STUDENTS:
            continue
        ids = tuple(_id(path, cells[column], column) for column in id_columns)
        if any(map(heading, ids)):
            people.append(Person(ids, _name(cells, ids[0])))
    people = list(dict.fromkeys(people))
    if not people:
        raise UserError(f"{path} lists no students.")
    for student, count in Counter(person.ids[0] for person in people).items():
        if student and count > 1:
            raise UserError(f"{path} gives the id {student} to {count} different rows.")
    return people


def match(roster: list[Person], students: Collection[str], by_name: bool = True) -> dict[str, str]:
    """The name of everyone on the roster, under the id of their hand-in if they have one."""
    spellings = {_comparable(student): student for student in students}

    def handin_of(value: str) -> str | None:
        if value in students:
            return value
        return spellings.get(_comparable(value)) or spellings.get(_comparable(value.split("@")[0]))

    columns = range(len(roster[0].ids)) if roster else range(0)
    hits = [sum(handin_of(person.ids[index]) is not None for person in roster) for index in columns]
    order = sorted(columns, key=lambda index: -hits[index])
    names: dict[str, str] = {}
    for person in roster:
        ids = [person.ids[index] for index in order if person.ids[index]]
        # One student's login can equal another's id: the main column has the first claim.
        found = (handin_of(value) for value in [*ids, person.name * by_name] if value)
        student = next((student for student in found if student and student not in names), ids[0])
        names[student] = person.name
    return names


def _comparable(value: str) -> str:
    """Spreadsheets drop leading zeros, and people vary case."""
    return value.casefold().lstrip("0") or value


def _id(path: Path, value: str, column: str) -> str:
    if re.fullmatch(r"\d[.,]\d+E\+\d+", value, re.IGNORECASE):
        raise UserError(
            f"{path}: a spreadsheet rounded the id {value}. Format that column as text."
        )
    if column in ("id", "identifier", "identifiant", "identificador") and (
        participant := PARTICIPANT.fullmatch(value)
    ):
        return participant[1] or participant[2]
    return plain_id(value)


def _name(cells: dict[str, str], student: str) -> str:
    def first(columns: tuple[str, ...]) -> str:
        return next((cells[name] for name in columns if cells.get(name, student) != student), "")

    if given := first(_FIRST_NAMES):
        return f"{given} {first(_LAST_NAMES) or first(('name',))}".strip()
    return first(_NAME_COLUMNS) or first(_LAST_NAMES)
