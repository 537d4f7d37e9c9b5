"""Where each exercise's id, title, points, hints and check are stated."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from grader.checks.trial import Trial
from grader.errors import UserError

Judge = Callable[[Trial], None]
Hints = tuple[str, str, str]


@dataclass(frozen=True)
class Exercise:
    id: str
    title: str
    points: int
    hints: Hints  # where to look, the cause, the API
    answer: str = ""  # the name that the answer cell defines
    why: str = ""  # shown after a pass
    judge: Judge | None = None  # None: marked by hand


_EXERCISES: dict[str, Exercise] = {}


def exercise(
    id: str, *, title: str, points: int, answer: str, hints: Hints, why: str
) -> Callable[[Judge], Judge]:
    """Declare the decorated function as the check of an exercise."""

    def register(judge: Judge) -> Judge:
        _EXERCISES[id] = Exercise(id, title, points, hints, answer, why, judge)
        return judge

    return register


def written(id: str, *, title: str, points: int, hints: Hints) -> None:
    """Declare an exercise that is answered in prose and marked by hand."""
    _EXERCISES[id] = Exercise(id, title, points, hints)


def of_lesson(number: str) -> list[Exercise]:
    module = f"grader.checks.lessons.lesson_{number}"
    if find_spec(module) is not None:
        import_module(module)
    return [_EXERCISES[id] for id in sorted(_EXERCISES) if id.startswith(f"{number}.")]


def find(exercise_id: object) -> Exercise:
    match = isinstance(exercise_id, str) and re.fullmatch(r"(\d\d?)\.(\d+)", exercise_id.strip())
    if not match:
        raise UserError(
            f'An exercise id is text in quotes, such as "01.2": lesson, dot, exercise. '
            f"This was {exercise_id!r:.60}."
        )
    number = match[1].zfill(2)
    known = of_lesson(number)
    if not known:
        raise UserError(f"There is no exercise {exercise_id}: the course has no lesson {number}.")
    if (found := _EXERCISES.get(f"{number}.{match[2]}")) is None:
        raise UserError(
            f"There is no exercise {exercise_id}. "
            f"Lesson {number} has {known[0].id} to {known[-1].id}."
        )
    return found
