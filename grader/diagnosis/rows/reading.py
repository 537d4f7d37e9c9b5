"""From batches to lines, and which of their positions are padding."""

from typing import Any

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.probes.vocabulary import Vocabulary
from grader.diagnosis.rows.line import IDS, USUAL, Line, Names, ids_name
from grader.diagnosis.rows.spelling import Speller

# A token that turns up inside the text more often than this for each row is no padding,
# whatever a config says.
MAX_PADS_INSIDE = 0.25


def read_lines(
    batches: list[Batch], words: Vocabulary, speller: Speller, names: Names = USUAL
) -> list[Line]:
    """One line for each row of each two-dimensional batch, a dataset row only once."""
    pad = words.special("pad")
    if pad is None:
        pad = min(words.ends, default=None)
    lines: list[Line] = []
    seen: set[int] = set()
    for batch in batches:
        read = read_batch(batch, speller, names)
        if names.ids:
            _find_unmasked_padding(read, pad, words.ends)
        one_each = len(read) == len(batch.numbers)
        lines += [line for line in read if not one_each or line.number not in seen]
        seen.update(batch.numbers if read else ())
    return lines


def read_batch(batch: Batch, speller: Speller, names: Names) -> list[Line]:
    """One line for each row, with only what the mask hides taken for padding."""
    ids, mask, labels = map(batch.array, names)
    if not names.ids and labels is not None and labels.ndim == 2:
        ids = np.zeros((len(labels), 0), int)
    if ids is None or ids.ndim != 2 or not batch.numbers:
        return []
    one_each = len(ids) == len(batch.numbers)
    mask = mask if mask is not None and mask.shape == ids.shape else None
    if labels is not None and (labels.ndim == 0 or len(labels) != len(ids)):
        labels = None
    lines = []
    for place in range(len(ids)):
        number = batch.numbers[min(place, len(batch.numbers) - 1)]
        row = batch.cells[place] if one_each and batch.rows else {}
        own = None if mask is None else mask[place]
        targets = None if labels is None else np.asarray(labels[place])
        real = np.ones(ids.shape[1], bool) if own is None else own != 0
        lines.append(
            Line(batch, place, number, row, ids[place], own, targets, real, speller, names)
        )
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
    inside = sum(int((line.tokens == pad).sum()) for line in batch) - sum(map(sum, runs))
    if inside > MAX_PADS_INSIDE * len(batch):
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
