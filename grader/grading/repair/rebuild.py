"""Builds the notebook that is graded: the lesson's own cells, with the student's work put in."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import cast

from grader.grading.blueprint import Blueprint, LessonCell
from grader.grading.execution.job import Cell, Role
from grader.grading.intake.notebook import Cells
from grader.grading.repair.answers import Answer, answer_code, find_answer
from grader.grading.repair.as_written import as_written
from grader.grading.repair.notes import describe
from grader.grading.repair.ordering import Candidate, in_running_order
from grader.grading.repair.slips import code_cells
from grader.grading.repair.survey import Landmark, Piece, Survey, survey
from grader.grading.repair.written import find_written
from grader.names.flow import definitions_behind


@dataclass(frozen=True)
class Rebuilt:
    """One student's work on one lesson, ready to run."""

    cells: tuple[Cell, ...]
    # The same again, for each further version of an answer that the student may have meant.
    rivals: tuple[tuple[Cell, ...], ...]
    written: dict[str, str]
    # A digest of each answer that differs from its starter.
    attempted: dict[str, str]
    # The exercises of which there is no trace, not even the starter.
    absent: frozenset[str]
    notes: tuple[str, ...]
    # Why a failure of an exercise might not be the student's fault.
    doubts: dict[str, str]
    as_written: tuple[Cell, ...]
    # A digest of the cells as they were saved, which no change to the grader alters.
    source: str

    @property
    def digest(self) -> str:
        return digest(self.cells, self.rivals, self.as_written, self.written)

    def leaves_out(self, answered: Set[str]) -> set[str]:
        """Of the exercises that another notebook answers, those that this one can't stand in for.

        With answers that the other lacks, it is a second part, and not a step back.
        """
        undone = set(answered) - self.attempted.keys()
        return undone if self.attempted.keys() - answered else undone & self.absent

    def other_versions(self, exercise: str) -> list[str]:
        """The answers to an exercise that the notebook holds beside the one that is graded."""
        return [
            cell.source
            for cells in self.rivals
            for cell in cells
            if cell.role == "answer" and cell.exercise == exercise and cell not in self.cells
        ]

    @property
    def shown(self) -> dict[str, str]:
        """Each exercise's answer; "ID helpers", the cells that lead up to it; and "ID others"."""
        shown, helpers = dict(self.written), []
        for cell in self.cells:
            if cell.role == "helper":
                helpers.append(cell.source)
            elif cell.role == "answer":
                shown[cell.exercise] = cell.source
            elif cell.role == "test" and helpers:
                shown[f"{cell.exercise} helpers"], helpers = "\n\n".join(helpers), []
        for exercise in {cell.exercise for cell in self.cells if cell.role == "answer"}:
            if others := self.other_versions(exercise):
                shown[f"{exercise} others"] = "\n\n".join(others)
        return shown


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def rebuild(blueprint: Blueprint, saved: Cells) -> Rebuilt:
    found = survey(blueprint, code_cells(blueprint, saved))
    starters = blueprint.with_role("answer")
    answers = {cell.exercise: find_answer(blueprint, found, cell) for cell in starters}
    cells = _assemble(blueprint, found, answers)
    rivals = tuple(
        _assemble(blueprint, found, {key: answer.swapped(index) for key, answer in answers.items()})
        for index in range(max((len(answer.rivals) for answer in answers.values()), default=0))
    )
    manual = [exercise for exercise in blueprint.lesson.exercises if exercise.manual]
    written = {exercise.id: find_written(blueprint, saved, exercise) for exercise in manual}
    attempted = {key: digest(text.split()) for key, text in written.items() if text}
    doubts = {}
    for starter in starters:
        if work := _work_on(blueprint, starter, answers[starter.exercise], found):
            attempted[starter.exercise] = digest(work)
            if any(starter.exercise in cell.passed for cell in saved):
                doubts[starter.exercise] = "the answer fails here, but its saved verdict is Passed"
    notes = describe(blueprint, saved, found, answers)
    source = digest([cell.source.strip() for cell in saved if cell.source.strip()])
    absent = frozenset(key for key, answer in answers.items() if answer.chosen is None)
    return Rebuilt(
        cells,
        rivals,
        written,
        attempted,
        absent,
        notes,
        doubts,
        as_written(blueprint, saved),
        source,
    )


def _work_on(blueprint: Blueprint, starter: LessonCell, answer: Answer, found: Survey) -> list[str]:
    """What the student wrote for an exercise, in its cell or in the helpers that it uses."""
    if answer.chosen is None:
        return []
    # One cell may hold several answers.
    others = set().union(*(cell.binds for cell in blueprint.with_role("answer"))) - starter.binds
    used = [s for s in answer.chosen.piece.statements if others.isdisjoint(s.binds)]
    helpers = [
        statement
        for item in reversed(found.items)
        if isinstance(item, Piece) and not item.spare and item is not answer.chosen.piece
        if item.owner in ("", starter.exercise)
        for statement in reversed(item.statements)
    ]
    used += definitions_behind({name for statement in used for name in statement.uses}, helpers)
    # A trial call of the starter is no work on it.
    used = [s for s in used if not starter.binds.intersection(s.call[:1])]
    keys = [s.key for s in used if s.binds or s.changes or s.syntax_error]
    ours = {key for cell in (starter, *blueprint.with_role("install")) for key in cell.keys}
    return [] if set(keys) <= ours else keys


def _assemble(blueprint: Blueprint, found: Survey, answers: dict[str, Answer]) -> tuple[Cell, ...]:
    before, after = _anchored(blueprint, found, answers)
    steps: list[Candidate] = []

    def add_helpers(pieces: list[Piece]) -> None:
        for piece in pieces:
            cell = Cell(f"student-{len(steps)}", "helper", piece.source)
            steps.append(Candidate(cell, piece.statements, piece.spare))

    add_helpers(after[""])
    for ours in blueprint.with_role("setup", "demo", "answer", "test"):
        add_helpers(before[ours.id])
        cell = Cell(ours.id, cast(Role, ours.role), ours.source, ours.exercise)
        if ours.role == "answer" and (chosen := answers[ours.exercise].chosen):
            piece = answer_code(chosen, ours, blueprint.targets[ours.exercise])
            steps.append(Candidate(replace(cell, source=piece.source), piece.statements))
        else:
            steps.append(Candidate(cell, ours.statements))
        add_helpers(after[ours.id])
    return tuple(in_running_order(steps))


def _anchored(
    blueprint: Blueprint, found: Survey, answers: dict[str, Answer]
) -> tuple[dict[str, list[Piece]], dict[str, list[Piece]]]:
    """The helpers that go before, and after, each of the lesson's cells ("" is the top)."""
    before: dict[str, list[Piece]] = defaultdict(list)
    after: dict[str, list[Piece]] = defaultdict(list)
    slots: dict[Piece, str] = {}
    for starter in blueprint.with_role("answer"):
        if chosen := answers[starter.exercise].chosen:
            slots.setdefault(chosen.piece, starter.id)
    own = [item for item in found.items if isinstance(item, Piece) and item.host is None]
    wanted = {name for p in [*own, *slots] for s in p.statements for name in s.uses}
    anchor, loose = "", list[Piece]()
    for item in found.items:
        if isinstance(item, Landmark):
            after[anchor] += loose
            anchor, loose = item.cell.id, []
        elif item in slots:
            # What stands just above an answer goes with it, wherever the answer was.
            anchor = slots[item]
            before[anchor] += loose
            loose = []
        elif item.host:
            after[anchor] += _helpers(_without_answers(item, answers), wanted)
        else:
            loose += _helpers(_without_answers(item, answers), wanted)
    after[anchor] += loose
    return before, after


def _without_answers(piece: Piece, answers: dict[str, Answer]) -> Piece:
    """An unused version may hold imports or helpers, but mustn't replace the chosen one's."""
    for answer in answers.values():
        if answer.chosen and (unused := [v for v in answer.unused if v.piece is piece]):
            taken = answer.chosen.piece.binds | {version.name for version in unused}
            kept = tuple(
                statement
                for statement in piece.statements
                if statement.binds or statement.changes
                if taken.isdisjoint(statement.binds or statement.reads)
            )
            piece = replace(piece, statements=kept, context=kept)
    return piece


def _helpers(piece: Piece, wanted: set[str]) -> Iterator[Piece]:
    """The helper cells to make of a piece that isn't an answer."""
    host = piece.host
    if any(statement.syntax_error for statement in piece.statements):
        return
    if host and host.role == "demo" and not piece.spare:
        # Demonstrations can be slow: an edited one runs only if the edit may matter.
        matters = any((s.binds | s.changes) & wanted or s.imports for s in piece.statements)
        if matters and all(s.imports or s.reads_later for s in piece.statements):
            yield piece
        elif piece.statements:
            yield replace(piece, statements=piece.context, spare=not matters)
    elif host or piece.spare:
        # One by one, so that a line left over from an earlier release can't stop the others.
        for statement in piece.statements:
            if not host or statement.imports or not statement.binds & host.binds:
                yield replace(piece, statements=(statement,))
    elif piece.statements:
        yield piece
