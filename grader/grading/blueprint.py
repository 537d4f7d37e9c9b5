"""What a lesson looks like, in enough detail to know it again when it comes back changed."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from grader import course
from grader.grading.intake.notebook import Cells
from grader.names.statements import Statement, statements

ANSWER_MARKER = re.compile(r"(?im)^#+[ \t]*Exercise[ \t]+(\d\d?\.\d+)")
_SIGNS = re.compile(r"""(?m)(?:^#+ *(?:Exercise|Check) +|\bcheck\(\s*["'])(\d\d\.\d+)""")
# Still there after an export to HTML or a script, and in what is left of damaged JSON.
_EXPORTED_SIGNS = re.compile(r"# (?:Exercise|Check) (\d\d\.\d+)|\b(l\d\d-install)\b")


@dataclass(frozen=True)
class LessonCell:
    """A cell of the released notebook. `role` is "prose" for plain Markdown."""

    id: str
    role: str
    source: str
    exercise: str
    metadata: dict[str, Any]

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        return () if self.role in ("prose", "written") else statements(self.source)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(statement.key for statement in self.statements)

    @cached_property
    def binds(self) -> frozenset[str]:
        return frozenset(name for statement in self.statements for name in statement.binds)


class Blueprint:
    """A lesson's cells, indexed."""

    def __init__(self, lesson: course.Lesson) -> None:
        notebook = lesson.notebook()
        exercise_of = {
            cell_id: exercise.id
            for exercise in lesson.exercises
            for cell_id in (exercise.answer_cell, exercise.test_cell)
        }
        self.lesson = lesson
        self.metadata: dict[str, Any] = notebook["metadata"]
        self.cells = [
            LessonCell(
                cell["id"],
                cell["metadata"].get("batch_clinic", {}).get("role", "prose"),
                cell["source"],
                exercise_of.get(cell["id"], ""),
                cell["metadata"],
            )
            for cell in notebook["cells"]
        ]
        self.by_id = {cell.id: cell for cell in self.cells}
        self.texts = {squeeze(cell.source) for cell in self.cells}
        self.lines = {squeeze(line) for cell in self.cells for line in cell.source.split("\n")}

    def with_role(self, *roles: str) -> list[LessonCell]:
        return [cell for cell in self.cells if cell.role in roles]

    def question(self, written: LessonCell) -> str:
        """The prose that asks for a written answer, from its heading on."""
        text = self.cells[self.cells.index(written) - 1].source
        heading = re.search(rf"(?m)^#+ Exercise {re.escape(written.exercise)}\b", text)
        return text[heading.start() :] if heading else text

    @cached_property
    def targets(self) -> dict[str, str]:
        """For each checked exercise, the name that its test hands to the check."""
        return {
            cell.exercise: statement.call[2]
            for cell in self.with_role("test")
            for statement in cell.statements
            if checked_exercise(statement)
        }


def blueprints() -> dict[str, Blueprint]:
    """Those of the current course, by stem."""
    return _blueprints(os.environ.get(course.COURSE_SETTING))


@cache
def _blueprints(_course: str | None) -> dict[str, Blueprint]:
    return {lesson.stem: Blueprint(lesson) for lesson in course.lessons()}


def squeeze(text: str) -> str:
    return " ".join(text.split())


def checked_exercise(statement: Statement) -> str:
    """The exercise's id if this is a call like `grader.check("01.2", name)`."""
    call = statement.call
    is_check = len(call) >= 3 and call[0] in ("grader.check", "check")
    found = is_check and re.fullmatch(r"'(\d\d?)(\.\d+)'", call[1])
    return found[1].zfill(2) + found[2] if found else ""


def lessons_in(cells: Cells) -> list[str]:
    """The lesson that a notebook is, and any other of which it holds half the exercises."""
    code = "\n".join(cell.source for cell in cells if cell.is_code)
    signs = {*_SIGNS.findall(code), *(label for cell in cells for label in cell.labels)}
    defined = set(re.findall(r"(?m)^(?:def|class) +(\w+)", code))
    texts = {squeeze(cell.source) for cell in cells} - _common_texts(*blueprints().values())
    evidence = {}
    for stem, blueprint in blueprints().items():
        exercises = blueprint.lesson.exercises
        marked = sum(bool({e.id, e.answer_cell, e.test_cell} & signs) for e in exercises)
        named = len(defined.intersection(blueprint.targets.values()))
        same = len(texts & blueprint.texts)
        if marked or same >= 3 or named >= 2 or (named and same):
            evidence[stem] = (2 * marked + named + same, 2 * marked >= len(exercises))
    best = max(evidence, key=lambda stem: evidence[stem], default="")
    return [stem for stem, (_, half) in evidence.items() if half or stem == best]


def is_our_solution(blueprint: Blueprint, cells: Cells) -> bool:
    """Whether this is the course's own notebook from solutions/, with its answers marked off."""
    marked = sum("\n### BEGIN SOLUTION\n" in cell.source for cell in cells)
    return 2 * marked > len(blueprint.lesson.exercises)


def lessons_mentioned(text: str) -> set[str]:
    """The lessons whose marks can be seen in a file that is no readable notebook."""
    numbers = {exercise[:2] or install[1:3] for exercise, install in _EXPORTED_SIGNS.findall(text)}
    return {stem for stem, blueprint in blueprints().items() if blueprint.lesson.number in numbers}


@cache
def _common_texts(*lessons: Blueprint) -> set[str]:
    counts = Counter(text for blueprint in lessons for text in blueprint.texts)
    return {text for text, count in counts.items() if count > 1}
