"""Fixes that put labels back on their tokens, where the rows still show which those are."""

from grader.diagnosis.cells import Cells, fields, is_text, leaves
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.tokens import IDS, MASK
from grader.display.columns import IGNORED, is_sequence

_FIRST_PIECES = """\
# A word's tag goes on its first piece.
tags = [tag for tag in row[{labels!r}] if tag != -100]
{find}
pairs = zip([None, *words], words)
aligned = [-100 if word in (None, last) else tags[word] for last, word in pairs]
row[{labels!r}] = (aligned + [-100] * len(row["input_ids"]))[: len(row["input_ids"])]"""
_FROM_WORDS = """\
size = sum(row.get("attention_mask") or [1] * len(row["input_ids"]))
encoded = tokenizer(row[{words!r}], is_split_into_words=True, truncation=True, max_length=size)
words = encoded.word_ids()"""
_FROM_PIECES = """\
words, begun = [], 0
for piece in tokenizer.convert_ids_to_tokens(row["input_ids"]):
    special = piece in tokenizer.all_special_tokens and piece != tokenizer.unk_token
    begun += not special and {starts}
    words.append(None if special else begun - 1)
assert begun == len(tags), "Tokenize this row's words again, and use word_ids().\""""


def _some_rows(exam: Exam) -> list[Cells]:
    if not hasattr(exam, "source") or IDS not in exam.example:
        return []
    rows = map(fields, exam.source.attempt(list(range(min(exam.source.size, 8)))))
    return [row for row in rows if exam.label_column in row]


def _targets(exam: Exam, row: Cells) -> list[int]:
    return [label for label in leaves(row[exam.label_column]) if label != IGNORED]


def _length(row: Cells) -> int:
    return sum(leaves(row[MASK])) if MASK in row else len(leaves(row[IDS]))


def aligned_tags(exam: Exam) -> Fix:
    rows, labels = _some_rows(exam), exam.label_column
    for name, value in rows[0].items() if rows else ():
        listed = is_sequence(value) and is_text(value)
        if listed and all(len(row[name]) == len(_targets(exam, row)) for row in rows):
            return Fix(row=_FIRST_PIECES.format(labels=labels, find=_FROM_WORDS.format(words=name)))
    # Where a class fills a row up, nothing shows which of its tags are the words'.
    filled = all(len(_targets(exam, row)) >= _length(row) for row in rows)
    if rows and exam.tokenizer is not None and not filled:
        model = getattr(getattr(exam.tokenizer, "backend_tokenizer", None), "model", None)
        marks_later_pieces = getattr(model, "continuing_subword_prefix", "") == "##"
        starts = (
            'not piece.startswith("##")'
            if marks_later_pieces
            else '(piece[0] in "Ġ▁" or not begun)'
        )
        return Fix(row=_FIRST_PIECES.format(labels=labels, find=_FROM_PIECES.format(starts=starts)))
    find = _FROM_WORDS.format(words="words")
    return Fix(upstream=_FIRST_PIECES.format(labels=labels, find=find))


def aligned_answers(exam: Exam) -> Fix:
    rows, cell = _some_rows(exam), f"row[{exam.label_column!r}]"
    ends = (
        leaves(row[IDS])[-len(answer) :] == answer
        for row in rows
        if (answer := _targets(exam, row))
    )
    if rows and all(ends):
        return Fix(
            row=f"answer = [label for label in {cell} if label != -100]\n"
            f'{cell} = [-100] * (len(row["input_ids"]) - len(answer)) + answer'
        )
    return Fix(
        upstream="input_ids = prompt_ids + answer_ids\n"
        "labels = [-100] * len(prompt_ids) + answer_ids"
    )
