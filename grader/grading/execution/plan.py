"""Follows names from cell to cell, to tell what can affect a mark.

Most demonstrations can't, and they are slow.
"""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from grader.grading.execution.job import Cell
from grader.names.flow import Effect, Namespace
from grader.names.statements import Names, Statement, statements


@dataclass(frozen=True, eq=False)
class Step:
    """A statement in its place in a notebook."""

    cell: Cell
    position: int
    statement: Statement
    effect: Effect


def check_call(test: Cell) -> tuple[str, str]:
    """The exercise and the answer's expression in a test cell's `grader.check(id, answer)`."""
    for node in ast.walk(ast.parse(test.source)):
        match node:
            case ast.Call(func=ast.Attribute(attr="check"), args=[ast.Constant(str(name)), answer]):
                return name, ast.unparse(answer)
    raise ValueError(f"The test cell {test.id} doesn't call grader.check.")


def cells_to_run(cells: Sequence[Cell], keep: Collection[str] = ()) -> list[Cell]:
    """All up to the last test, but for the demonstrations whose names no student code uses."""
    last_test = max((i for i, cell in enumerate(cells) if cell.role == "test"), default=-1)
    cells = cells[: last_test + 1]
    by_cell: dict[str, list[Step]] = {cell.id: [] for cell in cells}
    for step in flow(cells):
        by_cell[step.cell.id].append(step)
    kept = []
    wanted: set[str] = set()
    for cell in reversed(cells):
        steps = by_cell[cell.id]
        is_idle = all(wanted.isdisjoint(step.effect.gives) for step in steps)
        if cell.role == "demo" and is_idle and cell.id not in keep:
            continue
        kept.append(cell)
        for step in reversed(steps):
            needs = step.effect.needs
            wanted -= step.effect.replaces
            # A demonstration is never run to supply the answer itself.
            wanted |= needs - step.statement.reads if cell.role == "test" else needs
    return kept[::-1]


def steps_behind(steps: Sequence[Step]) -> dict[Step, Names]:
    """All that might affect the check in the last step, with the names that each visibly gives."""
    wanted = set(steps[-1].effect.needs)
    found = {}
    for step in reversed(steps[:-1]):
        effect = step.effect
        if step.statement.may_bind_anything:
            found[step] = frozenset(wanted)
        elif step.cell.role != "test" and not wanted.isdisjoint(effect.gives | effect.handles):
            found[step] = effect.gives & wanted
            wanted -= effect.replaces
            wanted |= effect.needs
    return dict(reversed(found.items()))


def flow(cells: Sequence[Cell]) -> list[Step]:
    namespace = Namespace()
    steps = []
    for cell in cells:
        for position, statement in enumerate(statements(cell.source)):
            effect = namespace.add(statement, may_be_skipped=cell.role == "demo")
            steps.append(Step(cell, position, statement, effect))
    return steps
