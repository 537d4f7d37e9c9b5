"""Puts cells in an order that runs: the given one, except that what is needed comes first."""

import builtins
from dataclasses import dataclass, replace

from grader.grading.execution.job import Cell
from grader.names.flow import reached
from grader.names.statements import Statement

_MAX_CHAIN = 100
_ALWAYS_THERE = (*dir(builtins), "get_ipython", "display", "In", "Out")
_PREFERENCE = ["helper", "setup", "answer", "demo"]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cell to run. A `spare` one runs only if a name that it binds is found nowhere else."""

    cell: Cell
    statements: tuple[Statement, ...]
    spare: bool = False


def in_running_order(candidates: list[Candidate]) -> list[Cell]:
    """The cells up to the last test, which is all that can bear on a mark."""
    order = _Order(candidates)
    last_test = max(
        (i for i, candidate in enumerate(candidates) if candidate.cell.role == "test"), default=-1
    )
    for candidate in candidates[: last_test + 1]:
        if not candidate.spare:
            order.add(candidate)
    return order.cells


class _Order:
    def __init__(self, candidates: list[Candidate]) -> None:
        self.cells: list[Cell] = []
        self.taken: set[Candidate] = set()
        self.bound: dict[str, frozenset[str]] = dict.fromkeys(_ALWAYS_THERE, frozenset())
        self.providers: dict[str, list[Candidate]] = {}
        not_tests = [candidate for candidate in candidates if candidate.cell.role != "test"]
        for candidate in sorted(not_tests, key=lambda s: (s.spare, _PREFERENCE.index(s.cell.role))):
            for statement in candidate.statements:
                for name in statement.binds.union(dict(statement.imports)):
                    self.providers.setdefault(name, []).append(candidate)

    def add(self, candidate: Candidate, depth: int = 0) -> None:
        if candidate in self.taken:
            return
        self.taken.add(candidate)
        own: set[str] = set()
        for statement in candidate.statements:
            # The lesson's own cells are in order already, until one of them is moved up.
            if depth or candidate.cell.role not in ("setup", "demo"):
                self._provide(statement.reads - own, depth)
            own |= statement.binds
        for statement in candidate.statements:
            self.bound |= dict.fromkeys(statement.binds, statement.reads_later)
        self.cells.append(candidate.cell)

    def _provide(self, names: frozenset[str], depth: int) -> None:
        """Bring forward whatever binds `names`, or the names that their functions read."""
        for name in reached(names, self.bound):
            if name not in self.bound and depth < _MAX_CHAIN:
                providers = self.providers.get(name) or self.providers.get("*", [])
                if provider := next((one for one in providers if one not in self.taken), None):
                    self.add(self._early(provider), depth + 1)

    def _early(self, candidate: Candidate) -> Candidate:
        """An answer keeps its place before its test, so what goes ahead is a copy."""
        if candidate.cell.role != "answer":
            return candidate
        copy = Candidate(
            replace(candidate.cell, id=f"early-{candidate.cell.id}", role="helper", exercise=""),
            candidate.statements,
        )
        for candidates in self.providers.values():
            candidates[:] = [copy if other is candidate else other for other in candidates]
        return copy
