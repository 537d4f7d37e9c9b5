"""The notebook as the student wrote it, with the lesson's set-up and checks.

Each statement is a cell of its own, so one that needs the student's machine stops no other.
"""

from grader.grading.blueprint import Blueprint, checked_exercise
from grader.grading.execution.job import Cell, Role
from grader.grading.intake.notebook import INSTALL_MARKER, Cells
from grader.grading.repair.survey import INSTALLING
from grader.names.statements import Statement, statements


def as_written(blueprint: Blueprint, saved: Cells) -> tuple[Cell, ...]:
    """What counts as a demonstration runs only if a check may rest on it."""
    code = [
        (cell, statement) for cell in saved if cell.is_code for statement in statements(cell.source)
    ]
    keys = {statement.key for _, statement in code}
    cells = [
        Cell(cell.id, "setup", cell.source)
        for cell in blueprint.with_role("setup")
        if not keys.issuperset(cell.keys)
    ]
    needed = {key for cell in blueprint.with_role("setup", "answer") for key in cell.keys}
    ours = {key for cell in blueprint.with_role("demo", "install") for key in cell.keys} - needed
    modules = {name for _, statement in code for name, _ in statement.imports}
    for cell, statement in code:
        name = f"written-{len(cells)}"
        if exercise := checked_exercise(statement):
            if exercise in blueprint.targets:
                cells.append(_test(name, exercise, statement.call[2]))
        elif not INSTALLING.search(statement.text) or statement.binds:
            is_shown = (
                statement.key in ours
                or (INSTALL_MARKER in cell.source and statement.key not in needed)
                or "patient" in statement.binds | statement.reads
                or (cell.role == "demo" and not _reaches_out(statement, modules))
            )
            role: Role = "demo" if is_shown else "helper"
            cells.append(Cell(name, role, statement.text))
    checked = {cell.exercise for cell in cells}
    unchecked = [exercise for exercise in blueprint.targets if exercise not in checked]
    return (*cells, *(_test(f"added-{e}", e, blueprint.targets[e]) for e in unchecked))


def _test(name: str, exercise: str, answer: str) -> Cell:
    return Cell(name, "test", f'grader.check("{exercise}", {answer})', exercise)


def _reaches_out(statement: Statement, modules: set[str]) -> bool:
    """Whether it may change a library or a file, which no name shows."""
    return bool(statement.changes & modules or statement.reads & {"open", "get_ipython"})
