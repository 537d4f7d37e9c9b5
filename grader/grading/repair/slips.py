"""Undoes slips: code turned into text, a cell split inside a statement, pasted odd spaces."""

import re
from dataclasses import dataclass, replace

from grader.grading.blueprint import ANSWER_MARKER, Blueprint, squeeze
from grader.grading.intake.notebook import Cells
from grader.grading.repair.code import parses, reads_as_code
from grader.names.statements import first_indent, statements

MAX_FRAGMENTS = 12
_FENCED = re.compile(r"(?ms)^```[ \t]*\w*[ \t]*\n(.*?)^```")
_WIDE_SPACE = re.compile(r"[\u00a0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile(r"[\u200b-\u200f\u2060\ufeff]")


@dataclass(frozen=True)
class CodeCell:
    source: str
    labels: frozenset[str]
    was_text: bool = False
    was_split: bool = False
    role: str = ""


def code_cells(blueprint: Blueprint, cells: Cells) -> list[CodeCell]:
    """Every cell that holds code, whatever its type, with broken statements joined up again."""
    prose = {squeeze(cell.source) for cell in blueprint.with_role("prose", "written")}
    answers = {cell.id for cell in blueprint.with_role("answer")}
    targets = set(blueprint.targets.values())
    found = []
    for cell in cells:
        source = cell.source
        if not source.strip() or squeeze(source) in prose:
            continue
        if cell.is_code:
            found.append(CodeCell(with_plain_spaces(source), cell.labels, role=cell.role))
            continue
        # Fenced code that defines no answer is only being talked about.
        fenced = "\n".join(_FENCED.findall(source))
        if any(statement.binds & targets for statement in statements(fenced)):
            source = fenced
        if reads_as_code(source) or cell.labels & answers:
            found.append(CodeCell(source, cell.labels, was_text=True))
    return _rejoin(found, targets)


def with_plain_spaces(source: str) -> str:
    """Without the unseen characters that web pages and e-mail put in, if only they break it."""
    if source.isascii() or parses(source):
        return source
    plain = _INVISIBLE.sub("", _WIDE_SPACE.sub(" ", source))
    return plain if parses(plain) else source


def _rejoin(cells: list[CodeCell], targets: set[str]) -> list[CodeCell]:
    joined, start = [], 0
    while start < len(cells):
        count, source = _longest_run(cells[start : start + MAX_FRAGMENTS], targets)
        labels = frozenset(label for cell in cells[start : start + count] for label in cell.labels)
        joined.append(replace(cells[start], source=source, labels=labels, was_split=count > 1))
        start += count
    return joined


def _longest_run(cells: list[CodeCell], targets: set[str]) -> tuple[int, str]:
    """How many of the cells only make sense joined to the first, and their joint source."""
    best = 1, cells[0].source
    readings = [cells[0].source]
    for count, cell in enumerate(cells[1:], 2):
        text = cell.source
        complete = best[0] == count - 1 and parses(best[1])
        is_answer = parses(text) and any(s.binds & targets for s in statements(text))
        continues = not is_answer and (first_indent(text) or not parses(text))
        if ANSWER_MARKER.match(text) or (complete and not continues):
            break
        # A split at the end of a line took a line break away; one within a line took nothing.
        # But a stray cell that happens to fit against finished code is no part of it.
        stands_apart = not continues or (complete and "\n" not in text.strip())
        stray = stands_apart and not cell.labels & cells[0].labels
        glues = ["\n"] if stray or "#" in readings[0].rpartition("\n")[2] else ["\n", ""]
        readings = [reading + glue + text for reading in readings[:2] for glue in glues]
        if whole := next(filter(parses, readings), None):
            readings, best = [whole], (count, whole)
    return best
