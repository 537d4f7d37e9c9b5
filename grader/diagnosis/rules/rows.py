"""Why a collator fails on some rows.

Each rule offers a repair and the finding that it stands for. The finding is reported only if
the collator needs that repair in order to work, so neither its class nor its wording matters.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from grader.diagnosis.case import Case
from grader.diagnosis.rules import container, devices, shared, uneven
from grader.diagnosis.rules.repairs import (
    Cells,
    Repair,
    Rows,
    each_cell,
    each_row,
    lengths,
    padded,
    ragged,
    unwrapped,
    without_column,
    without_rows,
)
from grader.diagnosis.values import (
    IDS,
    IGNORE,
    INPUT_NAMES,
    LABEL_NAMES,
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


class Offers:
    """The repairs that some rows invite. `spare` rows stand in if all of them are at fault."""

    def __init__(self, case: Case, rows: Rows, original: Any, spare: Rows) -> None:
        self.case, self.rows, self.original, self.spare = case, rows, original, spare
        self.sample: Cells = {}
        for _, cells in rows + spare:
            for name, value in cells.items():
                if leaves(self.sample.get(name)) in ([None], []):
                    self.sample[name] = value
        self.ids, self.labels = ids_name(self.sample), label_name(self.sample)
        self.named = not all(name == "row" or str(name).startswith("[") for name in self.sample)
        self.essential = (*INPUT_NAMES, *LABEL_NAMES, self.ids)
        self.task = case.model.task if case.model else None

    def __iter__(self) -> Iterator[Repair]:
        """The most specific first: where two repairs would each do, the earlier is blamed."""
        yield from self._bare()
        for name in self.sample:
            yield from self._missing(name)
        yield from self._empty()
        yield from self._nested()
        tokenizer = self.case.tokenizer
        if tokenizer is not None and tokenizer.pad_token_id is None:
            # The rows stay as they are; whoever tries this lends the tokenizer a token.
            yield Repair("no-pad-token", None, list, shared.no_pad_token)
        for name in self.sample:
            yield from self._text(name)
            yield from self._extra(name)
        yield from self._miscounted(cut_only=True)
        yield from self._ragged()
        yield from self._miscounted(cut_only=False)
        yield from self._misnamed_labels()
        yield from self._not_cpu_tensors()

    def _bare(self) -> Iterator[Repair]:
        if self.ids and not self.named:
            last = list(self.sample)[-1]
            keys = {last: "labels"} if not depth(self.sample[last]) else {}
            keys[self.ids] = IDS
            name = each_row(lambda cells: {keys[k]: v for k, v in cells.items() if k in keys})
            finding = partial(container.bare_rows, self.case, self.original)
            yield Repair("wrong-container", None, name, finding, drastic=True)

    def _missing(self, name: str) -> Iterator[Repair]:
        bad = [number for number, cells in self.rows if is_missing(cells.get(name))]
        sound = [row for row in self.rows + self.spare if not is_missing(row[1].get(name))]
        # An extra column of text is in the way whether or not it has gaps.
        if bad and (sound or name in self.essential):
            mend = without_rows(bad, sound) if sound else without_column(name)
            yield Repair(
                "missing-values", name, mend, partial(shared.missing_values, self.case, name, bad)
            )

    def _empty(self) -> Iterator[Repair]:
        texts = (name for name, value in self.sample.items() if isinstance(value, str))
        name = self.ids or next(texts, "")
        bad = [number for number, cells in self.rows if leaves(cells.get(name)) in ([], [""])]
        if bad:
            mend = without_rows(bad, [row for row in self.spare if row[0] not in bad])
            yield Repair("empty-sequence", name, mend, partial(shared.empty_rows, self.case, bad))

    def _nested(self) -> Iterator[Repair]:
        shapes = {
            name: (number, (len(value), len(value[0])))
            for number, cells in reversed(self.rows)
            for name, value in cells.items()
            if depth(value) > 1
            and not is_text(value)
            and (name in self.essential or len(value) == 1)
        }
        main = next((name for name in (self.ids, *shapes) if name in shapes), None)
        if main is None or main not in self.essential:
            return
        number, shape = shapes[main]
        choices = {len(cells[main]) for _, cells in self.rows if depth(cells.get(main)) > 1}
        if shape[0] > 1 and len(choices) == 1 and self.task in ("choice", None):
            return
        seen = f"In row {number}, `{main}` has shape {shape}"
        finding = partial(shared.extra_dimension, main, seen, [number])
        yield Repair("extra-dimension", main, each_cell(shapes, unwrapped), finding)

    def _text(self, name: str) -> Iterator[Repair]:
        texts = {number: cells[name] for number, cells in self.rows if is_text(cells.get(name))}
        if not texts or name == self.ids:
            return
        example = next(iter(texts.values()))
        targets = (
            self.labels is None and sounds_like_labels(name) and self.task in ("classify", "tag")
        )
        if name == self.labels or targets or (not self.named and name != "[0]"):

            def numbered(value: Any, single: Any) -> Any:
                return (
                    ([0] * len(value) if is_sequence(value) else single)
                    if is_text(value)
                    else value
                )

            finding = partial(shared.string_labels, self.case, name, example, list(texts))
            for single in (0, [4, 5]):
                mend = each_cell([name], partial(numbered, single=single))
                yield Repair("string-labels", name, mend, finding)
        elif self.named and name not in self.essential:
            finding = partial(shared.string_column, name, example)
            yield Repair("string-column", name, without_column(name), finding)

    def _extra(self, name: str) -> Iterator[Repair]:
        if not self.named or name in self.essential or is_text(self.sample[name]):
            return
        example = self.sample[name]
        values = [leaf for _, cells in self.rows for leaf in leaves(cells.get(name))]
        if isinstance(example, Mapping) and any(map(is_text, example.values())):
            finding = partial(shared.string_column, name, example)
            yield Repair("string-column", name, without_column(name), finding)
        elif ragged(self.rows, name) or not all(isinstance(value, int | float) for value in values):
            finding = partial(uneven.extra_column, self.rows, name, example)
            yield Repair("ragged-extra-column", name, without_column(name), finding)
            if ragged(self.rows, name):
                pad = padded([name], self.ids, 0, self.case.pads_left)
                finding = partial(uneven.needed_column, self.rows, name)
                yield Repair("ragged-extra-column", name, pad, finding, drastic=True)

    def _ragged(self) -> Iterator[Repair]:
        case, rows, ids, labels = self.case, self.rows, self.ids, self.labels
        pad, left = case.special("pad") or 0, case.pads_left
        if labels and ragged(rows, labels):
            finding = partial(uneven.labels, case, labels, lengths(rows, labels), rows)
            yield Repair("ragged-labels", labels, padded([labels], ids, pad, left), finding)
        wide = [
            name for name, value in self.sample.items() if is_sequence(value) and not is_text(value)
        ]
        inputs = [name for name in wide if name in INPUT_NAMES or not self.named]
        rows = each_cell(inputs, unwrapped)(rows)
        name = next((name for name in (ids, *inputs) if name and ragged(rows, name)), None)
        if name:
            finding = partial(uneven.inputs, case, name, lengths(rows, name), rows)
            yield Repair("no-padding", ids, padded(wide, ids, pad, left), finding)

    def _miscounted(self, cut_only: bool) -> Iterator[Repair]:
        ids, labels = self.ids or "", self.labels or ""
        if self.task not in ("tag", "causal", "masked", None) or depth(self.sample.get(ids)) != 1:
            return
        tokens, targets = lengths(self.rows, ids), lengths(self.rows, labels)
        excess = {number: size - tokens.get(number, size) for number, size in targets.items()}
        odd = [number for number, extra in excess.items() if (extra > 0 if cut_only else extra)]

        def fit(cells: Cells) -> Cells:
            width = len(cells[ids])
            filler = [] if cut_only else [IGNORE] * width
            return cells | {labels: like(cells[labels], (plain(cells[labels]) + filler)[:width])}

        if odd:
            finding = partial(shared.miscounted, self.case, odd, targets[odd[0]], tokens[odd[0]])
            yield Repair("labels-misaligned", labels, each_row(fit), finding, drastic=not cut_only)

    def _misnamed_labels(self) -> Iterator[Repair]:
        names = list(self.sample) if self.named else []
        source = self.labels or next(filter(sounds_like_labels, names), None)

        def rename(cells: Cells, wanted: str) -> Cells:
            rest = {name: value for name, value in cells.items() if name != source}
            return rest | {wanted: cells[source] if source else 0}

        for wanted in [name for name in ("labels", "label") if names and name not in names]:
            wants = f"The collator looks for `{wanted}`"
            finding = partial(shared.no_labels, wants, names, source, wanted)
            yield Repair(
                "no-labels", wanted, each_row(partial(rename, wanted=wanted)), finding, True
            )

    def _not_cpu_tensors(self) -> Iterator[Repair]:
        sample = self.sample
        lists = [
            k for k, v in sample.items() if isinstance(v, list | int | float) and not is_text(v)
        ]
        if lists:
            name = self.ids if self.ids in lists else lists[0]
            finding = partial(shared.wants_tensors, name, sample[name])
            yield Repair("lists-not-tensors", None, each_cell(lists, torch.tensor), finding, True)
        away = [k for k, v in sample.items() if torch.is_tensor(v) and v.device.type != "cpu"]
        if away:
            finding = partial(devices.moved_early, away[0], sample[away[0]].device, "the collator")
            yield Repair("device-mismatch", None, each_cell(away, torch.Tensor.cpu), finding)
