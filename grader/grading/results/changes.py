"""Says whose scores have changed."""

from collections.abc import Iterable

from grader.grading.results.marks import Mark

# By lesson, and then by student. It is kept in run.json while a run is unfinished.
Standings = dict[str, dict[str, str]]


def standings(marks: Iterable[Mark]) -> Standings:
    found: Standings = {}
    for mark in marks:
        if mark.stored:
            found.setdefault(mark.lesson.stem, {})[mark.student.student] = mark.standing
    return found


def between(before: Standings, marks: Iterable[Mark]) -> list[str]:
    """A line for each, with both values. A first result is no change."""
    return [
        f"Changed: {mark.student.label}, {mark.lesson.stem}: was {old}, now {mark.standing}"
        for mark in marks
        if (old := before.get(mark.lesson.stem, {}).get(mark.student.student))
        if old != mark.standing
    ]
