"""Tells the student's code from the lesson's, statement by statement.

Cell boundaries, ids and comments are only clues, since any of them may have been lost.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from grader.grading.blueprint import (
    ANSWER_MARKER,
    Blueprint,
    LessonCell,
    blueprints,
    checked_exercise,
    squeeze,
)
from grader.grading.intake.notebook import INSTALL_MARKER
from grader.grading.repair.code import parses
from grader.grading.repair.slips import CodeCell
from grader.names.statements import Statement, statements

_BOUNDARY = re.compile(r"(?im)^(?=#+[ \t]*(?:Exercise|Check)[ \t]+\d\d?\.\d)")
_CHECK_LINE = re.compile(r"(?m)^(grader\.check\(.*\)[ \t]*)$")
INSTALLING = re.compile(r"(?m)^[ \t]*[%!].*\b(pip3?|conda|mamba|apt(-get)?)\b.* install\b")
# The student ran the set-up again after this. Here it runs once.
_RESETTING = re.compile(r"(?m)^%reset\b")
_FOR_THE_LEARNER = {"grader.hint", "grader.progress"}


@dataclass(frozen=True, eq=False)
class Piece:
    """A run of the student's own statements."""

    statements: tuple[Statement, ...]
    # The exercise whose id or marker comment it carries.
    owner: str = ""
    # The lesson's cell that it was typed into, and all of that cell as the student left it.
    host: LessonCell | None = None
    context: tuple[Statement, ...] = ()
    was_text: bool = False
    was_split: bool = False
    # To be run only if something needs a name from it.
    spare: bool = False

    @property
    def source(self) -> str:
        return "\n".join(statement.text for statement in self.statements).strip("\n")

    @property
    def binds(self) -> set[str]:
        return {name for statement in self.statements for name in statement.binds}


@dataclass(frozen=True)
class Landmark:
    """A place where one of the lesson's cells was seen. A test also says what it checked."""

    cell: LessonCell
    checked: str = ""
    edited: bool = False


@dataclass
class Survey:
    """A notebook as a sequence of landmarks and pieces."""

    items: list[Piece | Landmark] = field(default_factory=list)
    installs: bool = False
    uses_colab: bool = False


def survey(blueprint: Blueprint, cells: list[CodeCell]) -> Survey:
    return _Surveyor(blueprint, cells).found


class _Surveyor:
    def __init__(self, blueprint: Blueprint, cells: list[CodeCell]) -> None:
        self.blueprint = blueprint
        self.found = Survey()
        self.fixed = [cell for cell in blueprint.with_role("setup", "demo") if cell.keys]
        self.tests = {cell.exercise: cell for cell in blueprint.with_role("test")}
        intact = {tuple(s.key for s in statements(cell.source)) for cell in cells}
        # Only a cell that is nowhere whole can have been merged, split or edited.
        self.absent = [cell for cell in self.fixed if cell.keys not in intact]
        self.seen: set[str] = set()
        for cell in cells:
            labels = cell.labels
            for source in _segments(cell.source):
                self._add_segment(replace(cell, source=source, labels=labels))
                if statements(source):
                    labels = frozenset()

    def _add_segment(self, cell: CodeCell) -> None:
        found = statements(cell.source)
        labelled = next((c for c in self.blueprint.cells if c.id in cell.labels), None)
        marker = ANSWER_MARKER.search(cell.source)
        owner = marker[1].zfill(4) if marker else ""
        if not owner and labelled and labelled.role == "answer":
            owner = labelled.exercise
        piece = Piece((), owner, None, found, cell.was_text, cell.was_split, spare=cell.was_text)
        if cell.role == "demo" and not (labelled or owner):  # One of an earlier release.
            piece = replace(piece, spare=True)
        if self._is_foreign(cell, owner):
            names = set(self.blueprint.targets.values())
            self._add(
                replace(piece, owner="", spare=True), [s for s in found if not s.binds & names]
            )
            return
        if owner not in self.blueprint.targets:
            piece = replace(piece, owner="")
        if INSTALL_MARKER in cell.source or (labelled and labelled.role == "install"):
            ours = {key for c in self.blueprint.with_role("install") for key in c.keys}
            found = tuple(s for s in found if s.key not in ours)
            piece = replace(piece, spare=not piece.owner)
        run: list[Statement] = []
        index = 0
        while index < len(found):
            landmark, length = self._landmark_at(found, index, bool(piece.owner))
            if landmark:
                self._add_run(piece, run, labelled)
                self.found.items.append(landmark)
                self.seen.add(landmark.cell.id)
                run = []
            else:
                run.append(found[index])
            index += length
        self._add_run(piece, run, labelled)

    def _landmark_at(
        self, found: Sequence[Statement], index: int, in_answer: bool
    ) -> tuple[Landmark | None, int]:
        if test := self.tests.get(checked_exercise(found[index])):
            return Landmark(test, found[index].call[2], found[index].key not in test.keys), 1
        keys = tuple(statement.key for statement in found)
        whole = [cell for cell in self.fixed if cell.keys == keys and index == 0 and not in_answer]
        # A second copy of a demonstration is the student's: they may want what it does.
        for cell in whole:
            if cell.id not in self.seen or cell.role == "setup":
                return Landmark(cell), len(keys)
        for cell in self.absent:
            is_answer = in_answer and cell.binds.intersection(self.blueprint.targets.values())
            fits = keys[index : index + len(cell.keys)] == cell.keys
            if fits and cell.id not in self.seen and not is_answer:
                return Landmark(cell), len(cell.keys)
        return None, 1

    def _add_run(self, piece: Piece, run: list[Statement], labelled: LessonCell | None) -> None:
        host = None if piece.owner or not run else self._host(run, labelled)
        if host is None:
            self._add(piece, run)
            return
        added = [statement for statement in run if statement.key not in host.keys]
        self.found.items.append(Landmark(host, edited=bool(added)))
        self._add(replace(piece, host=host, context=tuple(run)), added)

    def _host(self, run: list[Statement], labelled: LessonCell | None) -> LessonCell | None:
        """The set-up cell or demonstration of which `run` is an edited version, if any."""
        if labelled and labelled.role in ("setup", "demo"):
            return labelled
        keys = {statement.key for statement in run}
        names = {name for statement in run for name in statement.binds}

        def likeness(cell: LessonCell) -> float:
            shared = len(keys.intersection(cell.keys))
            if cell.role == "setup" and shared:
                return max(
                    shared / min(len(keys), len(cell.keys)),
                    len(names & cell.binds) / (len(cell.binds) or 1),
                )
            return shared / len(cell.keys)

        best = max(self.absent, key=likeness, default=None)
        return best if best and likeness(best) >= 0.5 else None

    def _add(self, piece: Piece, run: Sequence[Statement]) -> None:
        if kept := tuple(self._runnable(run)):
            self.found.items.append(replace(piece, statements=kept))

    def _runnable(self, run: Sequence[Statement]) -> Iterator[Statement]:
        """Leaves out what only works, or only makes sense, on the student's own machine."""
        for statement in run:
            if _RESETTING.search(statement.text) and not statement.binds:
                continue
            self.found.uses_colab |= any("google.colab" in name for _, name in statement.imports)
            if INSTALLING.search(statement.text) and not statement.binds:
                self.found.installs = True
            elif not checked_exercise(statement) and not _FOR_THE_LEARNER & set(statement.call[:1]):
                yield statement

    def _is_foreign(self, cell: CodeCell, owner: str) -> bool:
        """Whether this is part of another lesson, pasted into the same notebook."""
        text = squeeze(cell.source)
        if owner in self.blueprint.targets or text in self.blueprint.texts:
            return False
        names = {name for statement in statements(cell.source) for name in statement.binds}
        labels = cell.labels - self.blueprint.by_id.keys()
        return any(
            text in other.texts
            or not labels.isdisjoint(other.by_id)
            or (owner[:2] == other.lesson.number and other.targets.get(owner) in names)
            for other in blueprints().values()
            if other is not self.blueprint
        )


def _segments(source: str) -> list[str]:
    """A cell, cut where it was merged, so that a syntax error stays within its own exercise."""
    if source.lstrip().startswith(("%%writefile", "%%file")):
        return [source]
    starts = sorted({0, len(source), *(match.start() for match in _BOUNDARY.finditer(source))})
    parts = [source[start:end] for start, end in pairwise(starts)]
    if parses(source):
        return parts if all(map(parses, parts)) else [source]
    return [text for part in parts for text in _CHECK_LINE.split(part) if text.strip()]
