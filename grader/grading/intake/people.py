"""Tells which listed person a student's id stands for. Rosters and exports both ask here."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from grader.grading.intake.naming import may_be_one_person, personal, words

# A number this long is no date or copy number, whatever else is in a file's name.
_LONG_NUMBER = re.compile(r"\d{5,}")


@dataclass(frozen=True)
class Person:
    """A student on a list, with a value for each id column."""

    ids: tuple[str, ...]
    name: str
    groups: tuple[str, ...] = ()


def owners(
    people: Sequence[Person], students: Mapping[str, str], by_name: bool = True
) -> dict[str, list[int]]:
    """The index of each student in `people`, or of each member if the student is a group.

    `students` has a full name for each id, or "". An id doesn't match someone of another name.
    """
    members = _index(
        (words(name), row)
        for row, person in enumerate(people)
        for group in person.groups
        for name in (group, f"{group}-{person.name}")
    )
    found = {key: members[words(name)] for key, name in students.items() if words(name) in members}
    numbers_taken = False
    for column in _columns_by_use(people, students):
        listed = _index(_spellings(people, column))
        for student in students.keys() - found.keys():
            # Two columns of numbers can share a value by chance. Only the one in use counts.
            if student.isdigit() and numbers_taken:
                continue
            rows = _look_up(student, listed)
            if len(rows) == 1 and may_be_one_person(students[student], people[rows[0]].name):
                found[student] = rows
        numbers_taken = numbers_taken or any(
            student.isdigit() and _look_up(student, listed) for student in found
        )
    named = _index((words(person.name), i) for i, person in enumerate(people) if person.name)
    for student in students.keys() - found.keys() if by_name else ():
        name = students[student] or student
        if len(rows := named.get(words(name)) or named.get(words(personal(name)), [])) == 1:
            found[student] = rows
    return found


def match(people: Sequence[Person], students: Collection[str]) -> dict[str, str]:
    """The name of everyone listed, under the id of their hand-in if they have one."""
    names = students if isinstance(students, Mapping) else dict.fromkeys(students, "")
    found = owners(people, names)
    enrolled = {
        student: ", ".join(people[row].name for row in rows) for student, rows in found.items()
    }
    columns = _columns_by_use(people, found)
    present = {row for rows in found.values() for row in rows}
    for row, person in enumerate(people):
        ids = [person.ids[column] for column in columns if person.ids[column]]
        if row not in present:
            free = (value for value in ids if value not in names and value not in enrolled)
            enrolled[next(free, f"{ids[0]} on the roster")] = person.name
    return enrolled


def _columns_by_use(people: Sequence[Person], students: Collection[str]) -> list[int]:
    def use(column: int) -> int:
        listed = _index(_spellings(people, column))
        return sum(bool(_look_up(student, listed)) for student in students)

    return sorted(range(len(people[0].ids) if people else 0), key=use, reverse=True)


def _spellings(people: Sequence[Person], column: int) -> Iterable[tuple[Hashable, int]]:
    for row, person in enumerate(people):
        if value := person.ids[column]:
            yield ("exactly", value), row
            yield _comparable(value), row
            yield _comparable(value.partition("@")[0]), row


def _look_up(student: str, listed: dict[Hashable, list[int]]) -> list[int]:
    """By the id itself, or by the part of a name such as `ann_final_2026-10-05` that is one."""
    numbers = _LONG_NUMBER.findall(personal(student))
    spellings = [student, personal(student), *(numbers if len(numbers) == 1 else ())]
    keys = [("exactly", student), *map(_comparable, spellings)]
    return next((listed[key] for key in keys if key in listed), [])


def _comparable(value: str) -> str:
    """Spreadsheets drop leading zeros, and people vary case."""
    return value.casefold().lstrip("0") or value


def _index(pairs: Iterable[tuple[Hashable, int]]) -> dict[Hashable, list[int]]:
    found = defaultdict(list)
    for key, row in dict.fromkeys(pairs):
        found[key].append(row)
    return dict(found)
