"""Findings about a column whose rows differ in length."""

from typing import Any

import numpy as np

from grader.diagnosis.case import MAX_TAGS, Case
from grader.diagnosis.findings import Evidence, Finding, brief, count
from grader.diagnosis.rules.fixes import pad_each_batch
from grader.diagnosis.rules.repairs import Rows, lengths, ragged
from grader.diagnosis.values import IDS, MASK, clone, fields, label_name, leaves, sounds_like_labels


def _spread(sizes: dict[int, int], unit: str) -> tuple[str, list[int]]:
    short, long = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
    return f"row {short} has {count(sizes[short], unit)} and row {long} has {sizes[long]}", [
        short,
        long,
    ]


def _drawn(rows: Rows, chosen: list[int]) -> Evidence | None:
    picked = {number: cells for number, cells in rows if number in chosen}
    return Evidence(list(picked.values()), list(picked), "collator") if picked else None


def inputs(case: Case, name: str, sizes: dict[int, int], rows: Rows) -> Finding:
    """Rows that nothing pads now: were they never padded, or padded too early?"""
    spread, pair = _spread(sizes, "token")
    widths, blocks = _padded_widths(case, name), _blocks(case, name)
    cause, fix = "no-padding", pad_each_batch(case)
    if len(widths) == 1 and not blocks:
        message = (
            f"Short rows were padded to {widths[0]} tokens, but longer ones weren't cut to that "
            f"length: {spread}. Rows of different lengths can't be stacked into one tensor."
        )
        fix = f'tokenizer(texts, padding="max_length", max_length={widths[0]}, truncation=True)'
    elif widths or blocks > 3:
        cause = "padded-per-map-batch"
        message = (
            f"The rows are already padded, but in groups, each to its own width: {spread}. "
            "A batch works while its rows come from one group, and fails once it mixes two."
        )
        fix = f"# Leave padding=True out of the map function, and pad each batch:\n{fix}"
    else:
        message = (
            f"The rows differ in length ({spread}), and nothing pads them. "
            "A tensor is a rectangle, so they can't be stacked into one."
        )
    return Finding(cause, message, fix, column=name, rows=pair, evidence=_drawn(rows, pair))


def _padded_widths(case: Case, name: str) -> list[int]:
    """The stored lengths of the rows that hold padding."""
    ids, mask, pad = case.columns.get(name), case.columns.get(MASK), case.special("pad") or 0
    if ids is None or (mask is None and pad in case.ends):
        return []
    unmasked = (ids.low == pad) | (ids.high == pad)
    if mask is None and case.tokenizer is None and unmasked.mean() < 0.5:
        return []
    return np.unique(ids.length[unmasked if mask is None else mask.low == 0]).tolist()


def _blocks(case: Case, name: str) -> int:
    """How many runs of one width there are, if each starts at a multiple of some block size."""
    if name not in case.columns:
        return 0
    changes = np.flatnonzero(np.diff(case.columns[name].length)) + 1
    return len(changes) + 1 if len(changes) and np.gcd.reduce(changes) >= 4 else 0


def labels(case: Case, name: str, sizes: dict[int, int], rows: Rows) -> Finding:
    spread, pair = _spread(sizes, "label")
    task = case.model.task if case.model else None
    values = [value for _, cells in rows for value in leaves(cells.get(name)) if value]
    fix = "collator = DataCollatorForSeq2Seq(tokenizer)  # pads labels with -100"
    copies = bool(rows) and all(leaves(c.get(name)) == leaves(c.get(IDS)) for _, c in rows)
    masked = task == "masked" or getattr(case.pipeline.collate, "mlm", False)
    remove = f'dataset = dataset.remove_columns("{name}")  # the collator makes its own'
    if (masked or copies) and _makes_labels(case, rows):
        fix = remove
    elif masked and copies:
        fix = f"{remove}\ncollator = DataCollatorForLanguageModeling(tokenizer)"
    elif task == "classify":
        fix = (
            "# For several classes a row, give every row one float for each class:\n"
            "labels = [float(number in classes) for number in range(num_labels)]"
        )
    elif task == "tag" or (
        task is None and all(isinstance(v, int) and v < MAX_TAGS for v in values)
    ):
        fix = "collator = DataCollatorForTokenClassification(tokenizer)  # pads labels with -100"
    return Finding(
        "ragged-labels",
        f"`{name}` differs in length from row to row ({spread}). The collator doesn't pad that "
        "column, so it can't become one tensor.",
        fix,
        column=name,
        rows=pair,
        evidence=_drawn(rows, pair),
    )


def _makes_labels(case: Case, rows: Rows) -> bool:
    """Whether the collator returns labels when it is given tokens alone."""
    bare = [{k: v for k, v in cells.items() if k in (IDS, MASK)} for _, cells in rows]
    try:
        return "labels" in fields(case.pipeline.collate(clone(bare)))
    except Exception:
        return False


def needed_column(rows: Rows, name: str) -> Finding:
    spread, pair = _spread(lengths(rows, name), "value")
    return Finding(
        "ragged-extra-column",
        f"`{name}` differs in length from row to row ({spread}). The collator needs that column, "
        "but doesn't pad it.",
        f"# Pad `{name}` in the collator, or give every row one length:\n"
        'tokenizer(texts, padding="max_length", max_length=128, truncation=True)',
        column=name,
        rows=pair,
    )


def extra_column(rows: Rows, name: str, example: Any) -> Finding:
    pair: list[int] = []
    why = f"holds values such as {brief(example)}, which the collator can't put in a tensor"
    if ragged(rows, name):
        spread, pair = _spread(lengths(rows, name), "value")
        why = f"differs in length from row to row ({spread}), and the collator doesn't pad it"
    fix = f'dataset = dataset.remove_columns("{name}")'
    if sounds_like_labels(name) and not label_name(rows[0][1]):
        fix = f'dataset = dataset.rename_column("{name}", "labels")  # if these are the targets'
    message = f"`{name}` {why}. The model has no use for a column of that name."
    return Finding("ragged-extra-column", message, fix, column=name, rows=pair)
