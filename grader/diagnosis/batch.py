"""A collated batch, read into named tensors and into one line for each row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from grader.diagnosis.findings import Evidence
from grader.diagnosis.values import IDS, IGNORE, MASK, fields, ids_name, label_name, leaves


@dataclass(eq=False)
class Trial:
    """One batch that was tried. Rules mend `batch` as they go, so that later ones see past a
    fault that has been reported."""

    numbers: list[int]
    rows: list[Any]
    output: Any
    typical: bool = True
    repaired: frozenset[str] = frozenset()
    # Set by a rule that knows the model would fail on this batch, and has said why.
    unsafe: bool = False
    batch: dict[str, Any] = field(init=False)
    # True where the batch had no names, and we chose them.
    guessed: bool = field(init=False)

    def __post_init__(self) -> None:
        self.guessed = not isinstance(self.output, Mapping) and not hasattr(self.output, IDS)
        self.batch = _name_parts(self.output) if self.guessed else fields(self.output)
        self.batch = {name: value for name, value in self.batch.items() if value is not None}

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        return [fields(row) for row in self.rows]

    def tensor(self, name: str) -> Any:
        value: Any = self.batch.get(name)
        return value if torch.is_tensor(value) and not value.is_meta else None

    def array(self, name: str) -> Any:
        value = self.tensor(name)
        if value is None:
            return None
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()

    def numbers_of(self, chosen: np.ndarray) -> list[int]:
        """Dataset rows for a mask over the batch; all of them if the collator regrouped rows."""
        if len(chosen) != len(self.numbers):
            return self.numbers if chosen.any() else []
        return [number for number, hit in zip(self.numbers, chosen, strict=True) if hit]


def narrowed(batch: dict[str, Any], width: int, name: str = IDS) -> dict[str, Any]:
    """The batch with `name`, and all that has its shape, cut to `width` positions."""
    shape = batch[name].shape
    return {
        k: v[..., :width].contiguous() if torch.is_tensor(v) and v.shape == shape else v
        for k, v in batch.items()
    }


def _name_parts(output: Any) -> dict[str, Any]:
    """Name the parts of a tuple by custom: ids first, a mask of the same shape, labels last."""
    parts = list(output) if isinstance(output, tuple | list) else [output]
    named: dict[str, Any] = {}
    if parts and isinstance(parts[0], Mapping):
        if len(parts) > 1 and isinstance(parts[1], Mapping):
            return {}
        named = dict(parts.pop(0))
    parts = [part for part in parts if torch.is_tensor(part)]
    if not named:
        wide = [i for i, p in enumerate(parts) if p.ndim >= 2 and not p.is_floating_point()]
        if not wide:
            return {}
        ids = named[IDS] = parts.pop(wide[0])
        for place, part in enumerate(parts):
            if part.shape == ids.shape and not part.is_meta and _could_be_a_mask(part.cpu()):
                named[MASK] = parts.pop(place)
                break
    if len(parts) == 1:
        named.setdefault("labels", parts[0])
    return named


def _could_be_a_mask(values: Any) -> bool:
    if not values.numel() or not ((values == 0) | (values == 1)).all():
        return False
    steps = values.long().diff().abs().sum(-1)
    return bool((steps <= 1).all() and (values[..., 0].all() or values[..., -1].all()))


@dataclass(eq=False)
class Line:
    """One row of a batch. `real` is False on padding, whatever the mask says."""

    trial: Trial
    place: int
    number: int
    row: dict[str, Any]
    ids: np.ndarray
    mask: np.ndarray | None
    # An array, or None.
    labels: Any
    real: np.ndarray

    @property
    def tokens(self) -> np.ndarray:
        return self.ids[self.real]

    @property
    def targets(self) -> np.ndarray:
        return np.zeros(0, int) if self.labels is None else self.labels[self.labels != IGNORE]

    @property
    def per_token(self) -> bool:
        return self.labels is not None and self.labels.shape == self.ids.shape

    @property
    def wrongly_hidden(self) -> bool:
        """Whether the mask hides the whole row, though there is text in it."""
        return not self.real.any() and len(set(self.ids.tolist())) > 1

    def stored(self, name: str | None) -> list[Any]:
        """A column of the row as it went into the collator; empty if that isn't known."""
        return leaves(self.row[name]) if name is not None and name in self.row else []

    @property
    def stored_labels(self) -> list[Any]:
        return self.stored(label_name(self.row))

    def evidence(self, positions: Any = ()) -> Evidence:
        batch = {IDS: self.ids, MASK: self.mask, "labels": self.labels}
        drawn = {name: torch.tensor(row[None]) for name, row in batch.items() if row is not None}
        marks = tuple((0, int(position)) for position in positions)
        return Evidence(drawn, [self.number], "model", marks)


def read_lines(trials: list[Trial], pad: int | None, ends: set[int]) -> list[Line]:
    """One line for each row of each two-dimensional batch, a dataset row only once."""
    lines, seen = [], set()
    for trial in trials:
        ids, mask, labels = (trial.array(name) for name in (IDS, MASK, "labels"))
        if ids is None or ids.ndim != 2 or not trial.numbers:
            continue
        one_each = len(ids) == len(trial.numbers)
        mask = mask if mask is not None and mask.shape == ids.shape else None
        if labels is not None and (labels.ndim == 0 or len(labels) != len(ids)):
            labels = None
        batch = []
        for place in range(len(ids)):
            row = trial.cells[place] if one_each and trial.rows else {}
            own = None if mask is None else mask[place]
            batch.append(
                Line(
                    trial,
                    place,
                    trial.numbers[min(place, len(trial.numbers) - 1)],
                    row,
                    ids[place],
                    own,
                    None if labels is None else np.asarray(labels[place]),
                    np.ones(ids.shape[1], bool) if own is None else own != 0,
                )
            )
        _find_unmasked_padding(batch, pad, ends)
        lines += [line for line in batch if not one_each or line.number not in seen]
        seen.update(trial.numbers)
    return lines


def run_length(values: np.ndarray, value: Any) -> int:
    """How many of the first values equal `value`."""
    others = np.flatnonzero(values != value)
    return int(others[0]) if len(others) else len(values)


def _find_unmasked_padding(batch: list[Line], pad: int | None, ends: set[int]) -> None:
    masked = any(not line.real.all() for line in batch)
    if not masked:
        _mark_what_the_collator_added(batch, ends)
    if pad is None:
        return
    runs = []
    for line in batch:
        if line.real.any() and (line.tokens == pad).all() and (line.ids != pad).any():
            line.real[:] = True  # The mask is inverted.
        runs.append((run_length(line.tokens, pad), run_length(line.tokens[::-1], pad)))
    # Where the padding token also ends a text, one is the text's own and two may be a slip.
    own = int(pad in ends)
    if max((max(run) for run in runs), default=0) < 2 + own:
        return
    # A token that also turns up inside the text is no padding, whatever a config says.
    inside = sum(int((line.tokens == pad).sum()) for line in batch) - sum(map(sum, runs))
    if inside > len(batch) / 4:
        return
    for line, (left, right) in zip(batch, runs, strict=True):
        places = np.flatnonzero(line.real)
        line.real[places[: left if left > own else 0]] = False
        line.real[places[len(places) - max(right - own, 0) :]] = False


def _mark_what_the_collator_added(batch: list[Line], ends: set[int]) -> None:
    stored = [line.stored(ids_name(line.row)) for line in batch]
    gaps = [len(line.ids) - len(ids) for line, ids in zip(batch, stored, strict=True) if ids]
    # A token that every row gains is a special token, not padding.
    shared = min(gaps, default=0)
    for line, ids in zip(batch, stored, strict=True):
        gap = len(line.ids) - len(ids or line.ids)
        if IDS in line.row and not ids and len(set(line.ids.tolist())) == 1 and shared <= 0:
            line.real[:] = False
        if ids and gap > max(shared, 0):
            if line.ids[: len(ids)].tolist() == ids and line.ids[-1] == line.ids[-(gap - shared)]:
                ended = shared > 0 and line.ids[len(ids)] in ends
                line.real[len(ids) + ended :] = False
            elif line.ids[gap:].tolist() == ids and run_length(line.ids, line.ids[0]) >= gap:
                line.real[:gap] = False
