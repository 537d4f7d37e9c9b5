"""A made-up class: right, partly right and wrong notebooks, no two alike.

The answers are the solutions, the starters, and the other ways of answering in the lessons' tests.
"""

import ast
import json
import random
from functools import cache
from pathlib import Path

from grader.authoring import answers
from grader.course import Exercise, Lesson
from grader.grading.execution.job import Cell
from grader.grading.execution.plan import check_call
from tests.support import ROOT, answer_cells

CHANCES_OF_A_RIGHT_ANSWER = (1.0, 0.8, 0.5, 0.8, 0.0)


def write_class(folder: Path, lesson: Lesson, students: range) -> None:
    """Write `folder/student-N/<lesson>/<lesson>.ipynb`, which both graders can read."""
    for number in students:
        path = folder / f"student-{number:04}" / lesson.stem / lesson.path.name
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(notebook(lesson, number)), encoding="utf-8")


def notebook(lesson: Lesson, number: int) -> dict:
    rng = random.Random(number)
    chance = CHANCES_OF_A_RIGHT_ANSWER[number % len(CHANCES_OF_A_RIGHT_ANSWER)]
    document = lesson.notebook()
    cells = {cell["id"]: cell for cell in document["cells"]}
    for exercise in lesson.exercises:
        if exercise.test_cell:
            right, wrong = _choices(lesson, exercise)
            heading = exercise.starter.splitlines()[0]
            code = rng.choice(right if rng.random() < chance else wrong).removeprefix(heading)
            cells[exercise.answer_cell]["source"] = f"{heading}\n{code}\nattempt = {number}"
    return document


@cache
def _choices(lesson: Lesson, exercise: Exercise) -> tuple[list[str], list[str]]:
    sources = {cell["id"]: cell["source"] for cell in lesson.notebook()["cells"]}
    _, name = check_call(Cell("", "test", sources[exercise.test_cell]))
    found = {
        "right": [answers.as_solved(answer_cells(lesson.stem)[exercise.id])],
        "wrong": [exercise.starter],
    }
    path = ROOT / "tests" / "lessons" / "answers" / f"lesson_{lesson.number}.py"
    module = ast.parse(path.read_text(encoding="utf-8")).body
    labelled = []
    for node in module:
        for decorator in list(getattr(node, "decorator_list", ())):
            match decorator:
                case ast.Call(ast.Name("right" | "wrong" as kind), [ast.Constant(label), *_]):
                    node.decorator_list.remove(decorator)
                    if label == exercise.id:
                        labelled.append((kind, node))
    for kind, node in labelled:
        code = "\n".join(map(ast.unparse, _with_dependencies(node, module)))
        found[kind].append(f"{code}\n{name} = {node.name}")
    return found["right"], found["wrong"]


def _with_dependencies(answer: ast.stmt, module: list[ast.stmt]) -> list[ast.stmt]:
    needed = [answer]
    for node in needed:
        used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        needed += [other for other in module if other not in needed and used & _defines(other)]
    return [node for node in module if node in needed]


def _defines(node: ast.stmt) -> set[str]:
    match node:
        case ast.Import() | ast.ImportFrom():
            return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
        case ast.Assign():
            parts = (part for target in node.targets for part in ast.walk(target))
            return {part.id for part in parts if isinstance(part, ast.Name)}
    return {getattr(node, "name", "")}
