"""Why a collator fails on some rows.

Each rule offers a repair and the finding that it stands for. A finding is reported only if
the collator needs its repair in order to work, so neither its class nor its wording matters.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from grader.diagnosis.case import Case
from grader.diagnosis.findings import Evidence, Finding, brief, name_rows
from grader.diagnosis.rules import shared
from grader.diagnosis.rules.container import bare_rows
from grader.diagnosis.values import (
    IDS,
    IGNORE,
    INPUT_NAMES,
    LABEL_NAMES,
    MASK,
    depth,
    ids_name,
    is_missing,
    is_sequence,
    is_text,
    label_name,
    leaves,
    like,
    plain,
    sounds_like_labels,
)

Cells = dict[str, Any]
Rows = list[tuple[int, Cells]]


@dataclass(frozen=True)
class Repair:
    cause: str
    column: str | None
    apply: Callable[[Rows], Rows]
    finding: Callable[[], Finding]


def _each(change: Callable[[Cells], Cells]) -> Callable[[Rows], Rows]:
    return lambda rows: [(number, change(cells)) for number, cells in rows]


def _each_cell(names: Any, change: Callable[[Any], Any]) -> Callable[[Rows], Rows]:
    return _each(lambda c: {k: change(v) if k in names and v is not None else v for k, v in c.items()})


def _without(name: str) -> Callable[[Rows], Rows]:
    return _each(lambda cells: {k: v for k, v in cells.items() if k != name})


def _lengths(rows: Rows, name: str | None) -> dict[int, int]:
    return {n: len(cells[name]) for n, cells in rows if name and is_sequence(cells.get(name))}


def _ragged(rows: Rows, name: str | None) -> bool:
    return len(set(_lengths(rows, name).values())) > 1


def _spread(lengths: dict[int, int], unit: str) -> tuple[str, list[int]]:
    short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
    return f"row {short} has {lengths[short]} {unit} and row {long} has {lengths[long]}", [short, long]


def _drawn(rows: Rows, chosen: list[int]) -> Evidence:
    picked = {number: cells for number, cells in rows if number in chosen}
    caption = f"{name_rows(list(picked)).capitalize()}, as the collator gets them"
    return Evidence(list(picked.values()), caption)


def _padded(names: list[str], ids: str | None, pad: int, left: bool) -> Callable[[Rows], Rows]:
    def apply(rows: Rows) -> Rows:
        for name in names:
            width = max(_lengths(rows, name).values(), default=0)
            fill = pad if name == ids else IGNORE if name in LABEL_NAMES else 0

            def widen(value: Any, width: int = width, fill: int = fill) -> Any:
                items = plain(value)
                gap = [items[0] if depth(items) > 1 else fill] * (width - len(items))
                return like(value, gap + items if left else items + gap)

            rows = _each_cell([name], widen)(rows)
        return rows

    return apply


def repairs(case: Case, rows: Rows, original: Any, spare: Rows) -> Iterator[Repair]:
    """Every repair that these rows invite, the most specific first."""
    names = list(dict.fromkeys(name for _, cells in rows for name in cells))
    sample = {
        name: next((c[name] for _, c in rows + spare if c.get(name) is not None and leaves(c[name])), None)
        for name in names
    }
    ids, labels = ids_name(sample), label_name(sample)
    named = not all(name == "row" or name.startswith("[") for name in map(str, names))
    extras = [n for n in names if named and n not in (*INPUT_NAMES, *LABEL_NAMES, ids)]
    side = getattr(case.tokenizer, "padding_side", "right") == "left"
    pad = case.special("pad") or 0

    if ids and not named:
        keys = {ids: IDS} | {name: "labels" for name in names[-1:] if name != ids and not depth(sample[name])}
        renamed = _each(lambda cells: {keys[k]: v for k, v in cells.items() if k in keys})
        yield Repair("wrong-container", None, renamed, lambda: bare_rows(case, original))
    yield from _absent(case, rows, names, ids, spare)
    nested = [n for n in names if depth(sample[n]) > 1 and not is_text(sample[n])]
    if ids in nested:
        yield _unnest(rows, ids, [n for n in nested if n in (*INPUT_NAMES, *LABEL_NAMES, ids) or len(sample[n]) == 1])
    elif labels in nested and len(sample[labels]) == 1:
        yield _unnest(rows, labels, [labels])
    if case.tokenizer is not None and case.tokenizer.pad_token_id is None:
        yield Repair("no-pad-token", None, lambda rows: rows, shared.no_pad_token)
    for name in names:
        yield from _text(case, rows, name, name == labels, name in extras)
    for name in extras:
        if not is_text(sample[name]):
            yield _extra(rows, name, sample[name])
    if labels and _ragged(rows, labels):
        mend = _padded([labels], ids, pad, side)
        yield Repair("ragged-labels", labels, mend, lambda: _ragged_labels(case, rows, labels))
    if labels and ids and not nested:
        yield from _overlong_labels(rows, ids, labels)
    if named:
        yield from _misnamed_labels(case, names, labels)
    if ids and _ragged(rows, ids) or any(len(set(map(len, map(leaves, (c.get(n) for _, c in rows))))) > 1 for n in nested if n == ids):
        wide = [n for n in names if is_sequence(sample[n]) and not is_text(sample[n])]
        finding = lambda: shared.uneven_rows(case, ids, {n: len(leaves(c.get(ids))) for n, c in rows}, rows)
        yield Repair("no-padding", ids, _padded(wide, ids, pad, side), finding)
    lists = [n for n in names if isinstance(sample[n], list | int | float) and not is_text(sample[n])]
    if lists:
        yield Repair(
            "lists-not-tensors",
            None,
            _each_cell(lists, torch.tensor),
            lambda: Finding(
                "lists-not-tensors",
                f"The collator works on tensors, but `{ids or lists[0]}` comes out of the dataset "
                f"as a Python {type(sample[ids or lists[0]]).__name__}.",
                'dataset = dataset.with_format("torch")',
                column=ids or lists[0],
            ),
        )
    away = [n for n in names if torch.is_tensor(sample[n]) and sample[n].device.type != "cpu"]
    if away:
        yield Repair(
            "device-mismatch",
            None,
            _each_cell(away, lambda value: value.cpu()),
            lambda: shared.rows_on_device(away[0], sample[away[0]].device, "the collator"),
        )


def _absent(case: Case, rows: Rows, names: list[str], ids: str | None, spare: Rows) -> Iterator[Repair]:
    def replacing(bad: list[int], sound: Callable[[Cells], bool]) -> Callable[[Rows], Rows]:
        def apply(current: Rows) -> Rows:
            good = [row for row in current if row[0] not in bad]
            return good or [row for row in spare if sound(row[1])][:2]

        return apply

    for name in names:
        def whole(cells: Cells, name: str = name) -> bool:
            return not is_missing(cells.get(name))

        bad = [number for number, cells in rows if not whole(cells)]
        if bad and (any(whole(cells) for _, cells in rows + spare)):
            finding = lambda name=name, bad=bad: shared.missing_values(case, name, bad)
            yield Repair("missing-values", name, replacing(bad, whole), finding)
    text = ids or next((n for n in names if isinstance(rows[0][1].get(n), str)), None)

    def filled(cells: Cells) -> bool:
        return cells.get(text or "") is None or leaves(cells[text or ""]) not in ([], [""])

    empty = [number for number, cells in rows if not filled(cells)]
    if empty:
        finding = lambda: shared.empty_rows(case, empty, "error")
        yield Repair("empty-sequence", text, replacing(empty, filled), finding)


def _unnest(rows: Rows, main: str, names: list[str]) -> Repair:
    def first(value: Any) -> Any:
        while depth(value) > 1:
            value = value[0]
        return value

    number, cells = next(row for row in rows if depth(row[1].get(main)) > 1)
    shape = (len(cells[main]), len(cells[main][0]))
    return Repair(
        "extra-dimension",
        main,
        _each_cell(names, first),
        lambda: shared.extra_dimension(main, f"In row {number}, `{main}` has shape {shape}", [number]),
    )


def _text(case: Case, rows: Rows, name: str, labels: bool, extra: bool) -> Iterator[Repair]:
    texts = {number: cells[name] for number, cells in rows if is_text(cells.get(name))}
    if not texts:
        return
    example = next(iter(texts.values()))
    unnamed_target = not label_name(rows[0][1]) and sounds_like_labels(name) and len(str(example)) < 30
    if labels or (unnamed_target and not case.pipeline.model is None and case.pipeline.model.task in ("classify", "tag")):
        def zeros(value: Any) -> Any:
            return ([0] * len(value) if is_sequence(value) else 0) if is_text(value) else value

        finding = lambda: shared.string_labels(name, example, list(texts))
        yield Repair("string-labels", name, _each_cell([name], zeros), finding)
    elif extra:
        yield Repair("string-column", name, _without(name), lambda: shared.string_column(name, example))


def _extra(rows: Rows, name: str, example: Any) -> Repair:
    def finding() -> Finding:
        numbers: list[int] = []
        if _ragged(rows, name):
            spread, numbers = _spread(_lengths(rows, name), "entries")
            why = f"differs in length from row to row ({spread}), and the collator doesn't pad it"
        else:
            why = f"holds values such as {brief(example)}, which the collator can't put in a tensor"
        target = sounds_like_labels(name) and not label_name(rows[0][1])
        return Finding(
            "ragged-extra-column",
            f"`{name}` {why}. Without that column, the same rows make a batch.",
            f'dataset = dataset.rename_column("{name}", "labels")  # if these are the targets'
            if target
            else f'dataset = dataset.remove_columns("{name}")',
            column=name,
            rows=numbers,
        )

    return Repair("ragged-extra-column", name, _without(name), finding)


def _ragged_labels(case: Case, rows: Rows, name: str) -> Finding:
    spread, numbers = _spread(_lengths(rows, name), "labels")
    task = case.model.task if case.model else None
    small = all(value <= 200 for _, c in rows for value in leaves(c.get(name)) if isinstance(value, int))
    fix = "collator = DataCollatorForSeq2Seq(tokenizer)  # pads labels with -100"
    if task == "masked":
        fix = f'dataset = dataset.remove_columns("{name}")  # the masking collator makes its own'
    elif task == "classify":
        fix = "# One float for each class, in every row:\nlabels = [float(c in classes) for c in range(num_labels)]"
    elif task == "tag" or (task is None and small):
        fix = "collator = DataCollatorForTokenClassification(tokenizer)  # pads labels with -100"
    return Finding(
        "ragged-labels",
        f"`{name}` differs in length from row to row ({spread}). The collator doesn't pad that "
        "column, so it can't become one tensor.",
        fix,
        column=name,
        rows=numbers,
        evidence=_drawn(rows, numbers),
    )


def _overlong_labels(rows: Rows, ids: str, labels: str) -> Iterator[Repair]:
    tokens, targets = _lengths(rows, ids), _lengths(rows, labels)
    odd = [number for number in targets if targets[number] != tokens.get(number, targets[number])]

    def fit(cells: Cells) -> Cells:
        width = len(cells[ids])
        return cells | {labels: like(cells[labels], (plain(cells[labels]) + [IGNORE] * width)[:width])}

    if odd:
        finding = lambda: shared.miscounted(labels, odd, targets[odd[0]], tokens[odd[0]], "error")
        yield Repair("labels-misaligned", labels, _each(fit), finding)


def _misnamed_labels(case: Case, names: list[str], labels: str | None) -> Iterator[Repair]:
    source = labels or next((name for name in names if sounds_like_labels(name)), None)
    for wanted in [name for name in ("labels", "label") if name not in names]:
        def rename(cells: Cells, wanted: str = wanted) -> Cells:
            rest = {k: v for k, v in cells.items() if k != source}
            return rest | {wanted: cells[source] if source else 0}

        def finding(wanted: str = wanted) -> Finding:
            return shared.no_labels(f"The collator looks for `{wanted}`", names, source, wanted)

        yield Repair("no-labels", wanted, _each(rename), finding)
