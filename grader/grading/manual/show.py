"""What a marker needs to read, as text: what is waiting, and one answer with all about it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from textwrap import indent

from grader.grading.blueprint import blueprints
from grader.grading.results.folder import Folder
from grader.grading.results.formgrader import UNREAD, marking_guide
from grader.grading.results.gradebook import Gradebook
from grader.grading.results.marks import ExerciseMark, Mark, number

_PICTURE = re.compile(r"data:image/\w+;base64,[A-Za-z0-9+/=]+")


def waiting(folder: Folder, marks: Sequence[Mark]) -> Iterator[str]:
    open_ones = [mark for mark in marks if mark.concerns]
    for mark in open_ones:
        yield from _heading(mark)
    if not open_ones:
        yield "Nothing waits for a mark."
        return
    first = open_ones[0]
    exercise = next(one for one in first.exercises if one.needs_review or one.unmarked).exercise
    command = shlex.join(["grader", "mark", str(folder.path), first.student.student, exercise.id])
    yield f"\nTo read an answer: {command}\nTo mark it:        {command} POINTS --comment TEXT"


def lesson_result(mark: Mark) -> Iterator[str]:
    yield from _heading(mark)
    yield from (f"  {_standing(exercise)}" for exercise in mark.exercises)


def answer(folder: Folder, book: Gradebook, mark: Mark, entry: ExerciseMark) -> Iterator[str]:
    exercise, blueprint = entry.exercise, blueprints()[mark.lesson.stem]
    answers, outcome = book.detail(mark.student.student, mark.lesson.stem)
    verdicts = {result.exercise: result.text for result in outcome.exercises} if outcome else {}
    written = blueprint.by_id[exercise.answer_cell]
    sections = {
        "The question": marking_guide(blueprint, written) if exercise.manual else "",
        "Their other cells": answers.get(f"{exercise.id} helpers"),
        "Their answer": (answers.get(exercise.id) or "None was written.") if answers else UNREAD,
        "Other versions in the notebook, not graded": answers.get(f"{exercise.id} others"),
        "What the check said here": verdicts.get(exercise.id),
        "Your comment": entry.comment,
    }
    yield from _heading(mark)
    yield f"\n{_standing(entry)}"
    for title, text in sections.items():
        if text:
            yield f"\n{title}:\n{indent(_PICTURE.sub('see the page', text), '    ')}"
    yield f"\nWith pictures: {folder.feedback(mark.student.key, mark.lesson.stem)}"


def _heading(mark: Mark) -> Iterator[str]:
    yield f"{mark.student.label}, {mark.lesson.stem}: {mark.standing}"
    yield from (f"  - {concern}" for concern in mark.concerns)


def _standing(entry: ExerciseMark) -> str:
    by_hand = ", marked by hand" if entry.manual.entered else ""
    score = f"{number(entry.score) or '-'} of {entry.points}"
    return f"{entry.exercise.id} {entry.exercise.title}: {score} ({entry.status}{by_hand})"
