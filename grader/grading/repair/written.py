"""Finds an answer in words, in whatever kind of cell it was typed. A person will read it."""

import re

from grader.course import Exercise, prose_id
from grader.grading.blueprint import Blueprint, squeeze
from grader.grading.intake.notebook import Cells, SavedCell
from grader.grading.repair.code import reads_as_code
from grader.names.statements import Statement, first_indent, statements

# How many letters make an answer: a few words, a sentence, a paragraph.
_PHRASE, _SENTENCE, _PARAGRAPH = 10, 40, 200
_ELSEWHERE = "*Found elsewhere in the notebook:*"


def find_written(blueprint: Blueprint, cells: Cells, exercise: Exercise) -> str:
    """All that stands between the question and the lesson's next cell, as Markdown, or ""."""
    position = blueprint.cells.index(blueprint.by_id[exercise.answer_cell])
    question = blueprint.cells[position - 1]
    heading = re.compile(rf"(?m)^[\s*#_]*Exercise {re.escape(exercise.id)}\b")
    found, elsewhere, below_question, at_top = [], [], False, True
    for cell in cells:
        is_its_cell = exercise.answer_cell in cell.labels or bool(heading.search(cell.source))
        is_ours = squeeze(cell.source) in blueprint.texts or prose_id(cell.source) in cell.labels
        at_top = at_top and not (cell.is_code and is_ours)
        if is_its_cell or question.id in cell.labels or cell.source == question.source:
            below_question = True
        elif is_ours or (cell.source.strip() and cell.labels & blueprint.by_id.keys()):
            below_question = False
        if is_ours or not _own_letters(blueprint, cell.source):
            continue
        is_text = not (cell.is_code or reads_as_code(cell.source))
        talk, is_all_talk = (cell.source, True) if is_text or is_its_cell else _talk(cell.source)
        letters = _own_letters(blueprint, talk)
        if below_question and (is_text or is_its_cell or letters >= _PHRASE or cell.pictures):
            found.append(_shown(cell, cell.source))
        elif letters >= (_SENTENCE if is_all_talk and not at_top else _PARAGRAPH):
            elsewhere.append(_shown(cell, talk))
    # Something like "see below" may stand in the answer's place.
    if elsewhere and _own_letters(blueprint, "\n".join(found)) < _SENTENCE:
        found += [_ELSEWHERE, *elsewhere]
    return "\n\n".join(dict.fromkeys(found))


def _own_letters(blueprint: Blueprint, text: str) -> int:
    lines = [line for line in text.split("\n") if squeeze(line) not in blueprint.lines]
    return sum(map(str.isalpha, "".join(lines)))


def _talk(source: str) -> tuple[str, bool]:
    """The comments, strings and plain prose in a code cell, and whether it holds nothing else."""
    code = [statement for statement in statements(source) if not _is_talk(statement)]
    if not code:
        return source, True
    return "\n".join(line for line in source.split("\n") if line.startswith("#")), False


def _is_talk(statement: Statement) -> bool:
    if statement.syntax_error or statement.text.lstrip().startswith("%%markdown"):
        return not statement.binds and not first_indent(statement.text)
    is_plain = statement.key.startswith(("Expr", "Assign")) and re.search("[\"']", statement.text)
    return bool(is_plain) and statement.reads <= {"print", "display", "Markdown"}


def _shown(cell: SavedCell, text: str) -> str:
    """In a code cell, a # opens a comment and not a heading."""
    if cell.is_code:
        text = re.sub(r"(?m)^[ \t]*#* ?", "", text)
    return "\n\n".join([text.strip(), *cell.pictures])
