"""When an augmentation moves a picture, do its boxes or its mask move with it?"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.picture_provenance import MOVES, likeness
from grader.diagnosis.experiments.recollating import drawn_anew
from grader.diagnosis.inputs.images import is_annotated, unpadded
from grader.display.images import numbers

# A flip with even odds is missed in all of four rows, drawn this often, once in 4,000 times.
_DRAWS = 4
# Moved back, the picture is this like the other, and has at most this much of its unlikeness left.
MIN_LIKENESS, MAX_LEFT = 0.9, 0.3


def rows_moved_alone(exam: Exam, batch: Batch) -> list[int]:
    """The rows whose picture comes flipped or turned at another reading, with the same labels."""
    if not any(_placed(batch)):
        return []
    rows = set()
    draws = zip(*map(_placed, drawn_anew(exam, batch, _DRAWS)), strict=False)
    for number, forms in zip(batch.numbers, draws, strict=False):
        for (picture, labels), (other, theirs) in combinations(forms, 2):
            stayed = np.array_equal(labels, theirs) and not _is_symmetric(labels)
            if stayed and _is_moved(picture, other):
                rows.add(number)
    return sorted(rows)


def _placed(batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each picture without its padding, and its boxes or its mask of classes."""
    masks = batch.array("labels")
    if is_annotated(labels := batch.fields.get("labels")):
        places = [numbers(label["boxes"]) for label in labels or ()]
    else:
        places = list(masks) if masks is not None and masks.ndim == 3 else []
    return zip(unpadded(batch), places, strict=False)


def _is_symmetric(labels: np.ndarray) -> bool:
    """Whether a flip could leave them as they are."""
    if labels.dtype.kind == "f" and labels.shape[-1] == 4:
        return any(np.allclose(labels[:, axis], 0.5, atol=0.01) for axis in (0, 1))
    return not labels.size or any(np.array_equal(labels, move(labels)) for move in MOVES.values())


def _is_moved(picture: np.ndarray, other: np.ndarray) -> bool:
    best = max(likeness(move(picture), other) for move in MOVES.values())
    return best > MIN_LIKENESS and 1 - best < MAX_LEFT * (1 - likeness(picture, other)) - 1e-6
