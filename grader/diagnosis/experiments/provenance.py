"""Provenance: does the model get what its own processor makes of the raw row?

`picture_provenance` and `sound_provenance` make that comparison. This is what they share.
"""

from dataclasses import dataclass

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.experiments.recollating import drawn_anew
from grader.diagnosis.inputs.base import Reading
from grader.display.style import Picture

# Below this correlation, what the model gets no longer resembles the raw row.
MIN_RESEMBLANCE = 0.6


@dataclass(frozen=True)
class Deviation:
    """How a field differs from the processor's work, such as "is upside down"."""

    field: str
    how: str
    rows: list[int]
    evidence: Picture | None
    # Whether people often mean such a thing: another crop, or an augmentation that is stored.
    often_meant: bool = True


class Provenance(Reading):
    def deviation(self) -> Deviation | None:
        """How most of the rows compared differ, in the same way at every reading."""
        raise NotImplementedError

    def is_steady(self, batch: Batch, field: str) -> bool:
        """False where a field changes from one reading to the next, as augmentation makes it."""
        draws = [each.array(field) for each in drawn_anew(self.exam, batch, 2)]
        return len(draws) == 2 and np.array_equal(*draws)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """1 if they differ only in scale, and in an offset for each line of their last axis."""
    first, second = (x - x.mean(-1, keepdims=True) for x in (first, second))
    size = np.linalg.norm(first) * np.linalg.norm(second)
    return float((first * second).sum() / size) if size else 0.0
