"""A label is only a position in a list of names. If each split makes its own list, or the model
has another, the same number means two classes, and right answers are scored as wrong.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset

from grader.diagnosis.cause import Cause, Example, Finding, Findings, Stage
from grader.diagnosis.causes.corpus import _rows
from grader.diagnosis.causes.splits import _guessing
from grader.diagnosis.causes.splits._evals import split_code, split_words
from grader.diagnosis.cells import fields
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix

CAUSE = Cause(
    "classes-numbered-apart",
    "The classes are numbered in two ways",
    lesson="12_scores_that_lie",
    cure="Number the classes once, and use that numbering for every split and for the model.",
    rank=295,
    explains=("split-lacks-classes",),
    symptoms=("The training loss falls, and the eval score is below guessing",),
    example=Example(
        """
          from transformers import Trainer, TrainingArguments
          from grader import kit

          tokenizer = kit.bert_tokenizer()
          rows = kit.dataset(80, SEED, ["text", "topic"]).map(lambda row: tokenizer(row["text"]))
          rows = rows.rename_column("topic", "label")
          train = rows.select(range(50)).class_encode_column("label")
          test = rows.select(range(50, 80)).filter(lambda row: row["label"] != "booking")
          test = test.class_encode_column("label")
        + test = test.align_labels_with_mapping({t: n for n, t in enumerate(kit.TOPICS)}, "label")
          model = kit.tiny_bert(num_labels=len(kit.TOPICS))
          args = TrainingArguments(**kit.quiet_settings(use_cpu=True))
          trainer = Trainer(model, args, None, train, test, processing_class=tokenizer)
        """,
        silent=True,
    ),
)

# Where no names are stored, the rows' words are the evidence. A class counts as recognised, and as
# taken for another, from this share of its rows on.
MIN_SHARE = 0.5
# Eval rows are allowed to be harder than training rows: no class is expected to beat this recall.
MAX_RECALL = 0.8
# How unlikely so few right guesses must be, were the numbering the same.
MAX_CHANCE = 1e-4
_MAX_NAMED_ROWS = _MAX_AT_EACH_END = 300
_ONE_LIST = Fix(
    upstream="# Where the labels are made, use one list of names for all the data:\n"
    "label2id = {name: number for number, name in enumerate(sorted(set(train_names)))}"
)

Names = dict[int, str]


@CAUSE.rule(Stage.LAST)
def _between_splits(exam: Exam) -> Findings:
    for name, split in exam.evals.items():
        if not (_rows.has_rows(exam) and _rows.has_rows(split)):
            continue
        named = list(_names_in_both(exam, split))
        if named:
            yield from _by_names(exam, name, split, *named[0])
        if not named or _only_declared_and_equal(named[0]):
            yield from _by_words(exam, name, split)


def _only_declared_and_equal(named: tuple[str, Names, Names]) -> bool:
    """Equal `ClassLabel` names prove nothing: a cast changes them, and leaves the numbers."""
    return named[0] == "features" and named[1] == named[2]


def _names_in_both(exam: Exam, split: Exam) -> Iterator[tuple[str, Names, Names]]:
    """Where each split says what its numbers mean: in a column of names, or else in `features`."""
    ours, theirs = _name_columns(exam), _name_columns(split)
    for column in ours.keys() & theirs.keys():
        if set(ours[column].values()) & set(theirs[column].values()):
            yield column, ours[column], theirs[column]
    if (declared := _declared(exam)) and (other := _declared(split)):
        yield "features", declared, other


def _declared(exam: Exam) -> Names:
    table = _rows.stored_table(exam)[0]
    return _class_names(exam.pipeline.data if table is None else table, _rows.label_column(exam))


def _class_names(data: Any, column: str | None) -> Names:
    features = getattr(data, "features", None)
    feature = features.get(column) if isinstance(features, dict) else None
    return dict(enumerate(getattr(getattr(feature, "feature", feature), "names", ())))


def _name_columns(exam: Exam) -> dict[str, Names]:
    """Columns of text that have one value for each class, and another for each other."""
    labels = _rows.classes(exam)
    columns = [name for name, value in exam.example.items() if isinstance(value, str)]
    if not labels or not columns:
        return {}
    firsts = np.unique(labels.values, return_index=True)[1]
    spread = np.linspace(0, len(labels.rows) - 1, _MAX_NAMED_ROWS).astype(int)
    chosen = np.union1d(firsts[:_MAX_NAMED_ROWS], spread)
    rows = [fields(row) for row in exam.source.attempt(labels.rows[chosen].tolist())]
    found = {}
    for column in columns:
        pairs = set(
            zip(labels.values[chosen].tolist(), (str(r.get(column)) for r in rows), strict=False)
        )
        if len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}):
            found[column] = dict(pairs)
    return found


def _moves(ours: Names, theirs: Names) -> dict[int, int]:
    """From their number to ours, for each class that has two."""
    numbers = {name.casefold(): number for number, name in ours.items()}
    moved = {number: numbers.get(name.casefold(), number) for number, name in theirs.items()}
    return {old: new for old, new in sorted(moved.items()) if old != new}


def _by_names(
    exam: Exam, name: str, split: Exam, where: str, ours: Names, theirs: Names
) -> Iterator[Finding]:
    if moves := _moves(ours, theirs):
        old, new = next(iter(moves.items()))
        yield CAUSE.finding(
            f"By `{where}`, the class `{theirs[old]}` is {new} in the training data, and {old} in "
            f"{split_words(exam, name)}. A right answer is scored as a wrong one.",
            _renumber(split_code(exam, name), split, moves, ours if where == "features" else {}),
            column=_rows.label_column(split),
        )


def _renumber(held: str, split: Exam, moves: dict[int, int], names: Names) -> Fix:
    column = _rows.label_column(split)
    if names and hasattr(split.pipeline.data, "align_labels_with_mapping"):
        numbers = {name: number for number, name in names.items()}
        if {name.lower() for name in _declared(split).values()} <= set(map(str.lower, numbers)):
            align = f"align_labels_with_mapping({numbers!r}, {column!r})"
            if not getattr(split.pipeline.data, "format", {}).get("type"):
                return Fix(setup=f"{held} = {held}.{align}", rebinds=held)
            return Fix(
                setup=f"form = {held}.format  # aligning needs plain labels\n"
                f"{held} = {held}.with_format(None).{align}\n"
                f'{held}.set_format(**form.pop("format_kwargs"), **form)',
                rebinds=held,
            )
    changed = f"{{**row, {column!r}: moves.get(int(row[{column!r}]), int(row[{column!r}]))}}"
    made = f"[{changed} for row in {held}]"
    # `map` would keep a ClassLabel's old names, and refuse a number beyond them.
    if hasattr(split.pipeline.data, "map") and not _declared(split):
        made = f"{held}.map(lambda row: {changed})"
    return Fix(setup=f"moves = {moves!r}\n{held} = {made}", rebinds=held)


def _by_words(exam: Exam, name: str, split: Exam) -> Iterator[Finding]:
    ours, theirs = _rows.classes(exam), _rows.classes(split)
    if not ours or not theirs:
        return
    guesses = _guessing.guess(_guessing.sample(exam, ours), _guessing.sample(split, theirs))
    if guesses is None or not (moves := likely_moves(guesses)):
        return
    rows = {label: guesses.taken_for[label].total() for label in moves}
    old = max(moves, key=rows.__getitem__)
    yield CAUSE.finding(
        f"The rows labelled {old} in {split_words(exam, name)} read like the training rows "
        f"labelled {moves[old]}: {guesses.taken_for[old][moves[old]]} of {rows[old]}, by the "
        f"tokens that they hold. {len(moves)} labels are out of place like that, so each split "
        "has probably numbered its classes for itself.",
        _ONE_LIST,
        "warning",
        column=_rows.label_column(split),
    )


def likely_moves(guesses: _guessing.Guesses) -> dict[int, int]:
    """Eval labels whose rows mostly read like another class, which no other label reads like."""
    best = {label: taken.most_common(1)[0] for label, taken in guesses.taken_for.items()}
    claimed = [new for new, _ in best.values()]
    moves = {
        old: new
        for old, (new, votes) in best.items()
        if new != old
        and claimed.count(new) == 1
        and votes >= MIN_SHARE * guesses.taken_for[old].total()
        and min(guesses.recall[new], guesses.recall.get(old, 0)) >= MIN_SHARE
    }
    # One class taken for another is a hard class. A numbering moves at least two.
    if len(moves) < 2:
        return {}
    rows = {label: guesses.taken_for[label].total() for label in moves}
    right = sum(guesses.taken_for[label][label] for label in moves)
    expected = sum(min(guesses.recall[new], MAX_RECALL) * rows[old] for old, new in moves.items())
    total = sum(rows.values())
    return moves if _chance_of_at_most(right, total, expected / total) < MAX_CHANCE else {}


def _chance_of_at_most(right: int, rows: int, recall: float) -> float:
    """An upper bound on the binomial tail (Chernoff's)."""
    share = right / rows
    if share >= recall:
        return 1.0
    surprise = (1 - share) * math.log((1 - share) / (1 - recall))
    return math.exp(-rows * (surprise + (share and share * math.log(share / recall))))


@CAUSE.rule(Stage.LAST)
def _between_sources(exam: Exam) -> Findings:
    """Files that were numbered apart, and then joined end to end."""
    if exam.split or not _rows.has_rows(exam):
        return
    data, column = exam.pipeline.data, _rows.label_column(exam)
    parts = data.datasets if isinstance(data, ConcatDataset) else []
    for ours, theirs in pairwise(filter(None, (_class_names(part, column) for part in parts))):
        for old, new in _moves(ours, theirs).items():
            seen = f"The class `{theirs[old]}` is {new} in one of the joined datasets, and {old} "
            yield CAUSE.finding(f"{seen}in the next.", _ONE_LIST, column=column)
            return
    if not (labels := _rows.classes(exam)):
        return
    size = min(len(labels.rows) // 3, _MAX_AT_EACH_END)
    first, last = (
        _guessing.sample(exam, _rows.Numbered(labels.rows[end], labels.values[end]))
        for end in (slice(size), slice(len(labels.rows) - size, None))
    )
    if (guesses := _guessing.guess(first, last)) and (moves := likely_moves(guesses)):
        old, new = next(iter(moves.items()))
        yield CAUSE.finding(
            f"Among the last {size:,} rows, those labelled {old} read like those labelled {new} "
            f"among the first {size:,}, by the tokens that they hold. {len(moves)} labels are out "
            "of place like that, so sources with their own numberings have probably been joined.",
            _ONE_LIST,
            "warning",
            column=column,
        )


@CAUSE.rule(Stage.LAST)
def _against_the_model(exam: Exam) -> Findings:
    if exam.split or not exam.model or not _rows.has_rows(exam):
        return
    its: Names = exam.model.setting("id2label") or {}
    known = {name.casefold() for name in its.values()}
    columns = _name_columns(exam) if its and "label_0" not in known else {}
    for names in [*columns.values(), _declared(exam)]:
        if names and {name.casefold() for name in names.values()} <= known:
            for old, new in list(_moves(its, names).items())[:1]:
                yield CAUSE.finding(
                    f"The class `{names[old]}` is {old} in the data, and {new} in the model's "
                    "`config.id2label`. A head that was trained before is scored against the wrong "
                    "classes, and a new one will give its answers the wrong names.",
                    _rename(its, names),
                    "warning",
                    column=_rows.label_column(exam),
                )
            return


def _rename(its: Names, names: Names) -> Fix:
    numbers = {name: number for number, name in its.items()}
    return Fix(
        upstream="# For a trained head, give every split the model's numbers:\n"
        f"label2id = {numbers!r}\n"
        f"# For a new head, give the model the data's names, as id2label={names!r}"
    )
