"""Picks the cells that can affect a mark: most demonstrations can't, and they are slow."""

import ast
from collections.abc import Iterable, Sequence

from grader.grading.execution.job import Cell
from grader.grading.execution.names import Names, Statement, statements


def check_call(test: Cell) -> tuple[str, str]:
    """The exercise and the answer's expression in a test cell's `grader.check(id, answer)`."""
    for node in ast.walk(ast.parse(test.source)):
        match node:
            case ast.Call(func=ast.Attribute(attr="check"), args=[ast.Constant(str(name)), answer]):
                return name, ast.unparse(answer)
    raise ValueError(f"The test cell {test.id} doesn't call grader.check.")


def cells_to_run(cells: Sequence[Cell]) -> list[Cell]:
    """All up to the last test, but for the demonstrations whose names no student code uses."""
    last_test = max((i for i, cell in enumerate(cells) if cell.role == "test"), default=-1)
    cells = cells[: last_test + 1]
    kept = []
    wanted: set[str] = set()
    for cell, steps in reversed(list(zip(cells, _steps(cells), strict=True))):
        if cell.role == "demo" and all(wanted.isdisjoint(step.gives) for step in steps):
            continue
        kept.append(cell)
        for step in reversed(steps):
            wanted -= step.replaces
            wanted |= step.needs
    return kept[::-1]


class _Step:
    """A statement's part in the flow of names, given what earlier cells have defined."""

    def __init__(self, statement: Statement, needs: set[str], imported: set[str]) -> None:
        self.needs = needs
        self.gives = statement.binds | (statement.changes - imported)
        self.replaces = statement.binds if statement.always_binds else frozenset()


def _steps(cells: Sequence[Cell]) -> list[list[_Step]]:
    # A function reads its globals when it is called, which may be many cells after its definition.
    carried: dict[str, Names] = {}
    imported: set[str] = set()
    sure_imports: dict[str, str] = {}
    steps: list[list[_Step]] = []
    for cell in cells:
        steps.append([])
        for statement in statements(cell.source):
            if statement.is_import and _repeats(statement, sure_imports):
                continue
            needs = _with_carried(statement.reads, carried)
            if cell.role == "test":
                needs -= statement.reads
            steps[-1].append(_Step(statement, needs, imported))
            runs_later = statement.holds_code or any(map(carried.get, statement.reads))
            for name in statement.binds:
                carried[name] = statement.reads if runs_later else frozenset()
                sure_imports.pop(name, None)
                (imported.add if statement.is_import else imported.discard)(name)
                if statement.is_import and cell.role != "demo":
                    sure_imports[name] = statement.source
    return steps


def _repeats(statement: Statement, sure_imports: dict[str, str]) -> bool:
    return all(sure_imports.get(name) == statement.source for name in statement.binds)


def _with_carried(names: Iterable[str], carried: dict[str, Names]) -> set[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += carried.get(name, ())
    return found
