"""Undoes two slips of the keyboard: code turned into text, and a cell split inside a statement."""

import re
from dataclasses import dataclass

from grader.grading.blueprint import ANSWER_MARKER, Blueprint, squeeze
from grader.grading.intake.notebook import Cells
from grader.grading.repair.code import parses, starts_indented, statements

MAX_FRAGMENTS = 12
_FENCED = re.compile(r"(?ms)^```[ \t]*\w*[ \t]*\n(.*?)^```")


@dataclass(frozen=True)
class CodeCell:
    source: str
    labels: frozenset[str]
    was_text: bool = False
    was_split: bool = False


def code_cells(blueprint: Blueprint, cells: Cells) -> list[CodeCell]:
    """Every cell that holds code, whatever its type, with broken statements joined up again."""
    prose = {squeeze(cell.source) for cell in blueprint.with_role("prose", "written")}
    answers = {cell.id for cell in blueprint.with_role("answer")}
    found = []
    for cell in cells:
        source = cell.source
        if not source.strip() or squeeze(source) in prose:
            continue
        if cell.is_code:
            found.append(CodeCell(source, cell.labels))
            continue
        # Fenced code counts only in an answer's own cell: anywhere else it is being talked about.
        is_answer = bool(cell.labels & answers or ANSWER_MARKER.search(source))
        if is_answer and (blocks := _FENCED.findall(source)):
            source = "\n".join(blocks)
        acts = parses(source) and any(s.binds or s.changes for s in statements(source))
        if acts or cell.labels & answers:
            found.append(CodeCell(source, cell.labels, was_text=True))
    return _rejoin(found)


def _rejoin(cells: list[CodeCell]) -> list[CodeCell]:
    joined, start = [], 0
    while start < len(cells):
        first = cells[start]
        end, source = _longest_run(cells, start)
        labels = frozenset(label for cell in cells[start:end] for label in cell.labels)
        joined.append(CodeCell(source, labels, first.was_text, was_split=end > start + 1))
        start = end
    return joined


def _longest_run(cells: list[CodeCell], start: int) -> tuple[int, str]:
    """Where the cells end that only make sense joined to `cells[start]`, and their source."""
    best = start + 1, cells[start].source
    readings = [cells[start].source]
    for end in range(start + 1, min(start + MAX_FRAGMENTS, len(cells))):
        following = cells[end].source
        continues = starts_indented(following) or not parses(following)
        if ANSWER_MARKER.match(following) or (best[0] == end and parses(best[1]) and not continues):
            break
        # A split at the end of a line took a line break away; one within a line took nothing.
        readings = [text + glue + following for text in readings[:2] for glue in ("\n", "")]
        whole = [
            text
            for text in readings[: 4 if _may_be_cut(readings[1], following) else 1]
            if parses(text)
        ]
        if whole:
            readings = whole[:1]
            best = end + 1, whole[0]
    return best


def _may_be_cut(glued: str, following: str) -> bool:
    """Whether gluing within the line is worth a try: not if that would hide code in a comment."""
    return "#" not in glued.removesuffix(following).rpartition("\n")[2] or not parses(following)
