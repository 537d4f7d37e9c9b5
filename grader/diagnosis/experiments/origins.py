"""Which row does each part of a batch come from? Collating each row alone shows it."""

from collections.abc import Iterator

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.cells import TARGET_NAMES
from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.recollating import collated

# For each place in a batch: the rows that each of its parts could have come from.
_Origins = list[list[set[int]]]


def mixed_place(exam: Exam, batch: Batch) -> tuple[int, list[str]] | None:
    """The first place that always holds parts of different rows, and the fields that disagree."""
    places = list(range(len(batch.rows)))
    whole = collated(exam, batch, places) if len(places) > 1 else None
    if whole is None:
        return None
    alone = [each for place in places if (each := collated(exam, batch, [place]))]
    if len(alone) < len(places) or not (found := next(_mixed(exam, whole, alone), None)):
        return None
    # A collator may pair rows at random on purpose, to make wrong pairs or to blend them.
    again = collated(exam, batch, places, seed=1)
    steady = again and all(np.array_equal(again.array(n), whole.array(n)) for n in found[1])
    return found if steady else None


def _mixed(exam: Exam, whole: Batch, alone: list[Batch]) -> Iterator[tuple[int, list[str]]]:
    """The places whose parts no one row accounts for, with the fields that disagree."""
    names = [name for name in (*exam.pipeline.main_fields, *TARGET_NAMES) if name in whole.fields]
    traced = {name: found for name in names if (found := _origins(whole, alone, name))}
    for place in range(len(alone)):
        parts = [(name, rows) for name, origins in traced.items() for rows in origins[place]]
        for name, rows in parts:
            if others := [other for other, theirs in parts if rows.isdisjoint(theirs)]:
                yield place, [name, others[0]]


def _origins(whole: Batch, alone: list[Batch], name: str) -> _Origins | None:
    """None unless the field holds the rows' own parts, and nothing else."""
    values, singles = whole.array(name), [each.array(name) for each in alone]
    if values is None or values.shape[:1] != (len(alone),):
        return None
    if any(x is None or x.ndim != values.ndim or len(x) != 1 for x in singles):
        return None
    own = [_parts(single[0]) for single in singles]
    origins = [
        [
            {row for row, parts in enumerate(own) if any(_padded(part, x) for x in parts)}
            for part in _parts(value)
        ]
        for value in values
    ]
    flat = [rows for parts in origins for rows in parts]
    # A short row of whole numbers may match a part by chance, where a picture or a sound can't.
    sure = len(set().union(*flat)) == len(alone) or (values.dtype.kind == "f" and values.ndim > 1)
    return origins if all(flat) and sure else None


def _parts(value: np.ndarray) -> list[np.ndarray]:
    """A row's choices, if it has several texts; or else the row."""
    return list(value) if value.ndim == 2 and value.dtype.kind == "i" else [value]


def _padded(part: np.ndarray, single: np.ndarray) -> bool:
    """Whether `part` is `single`, give or take padding on either side."""
    if any(np.greater(single.shape, part.shape)):
        return False
    first = tuple(slice(size) for size in single.shape)
    last = tuple(
        slice(room - size, None) for room, size in zip(part.shape, single.shape, strict=True)
    )
    return any(np.array_equal(part[corner], single) for corner in (first, last))
