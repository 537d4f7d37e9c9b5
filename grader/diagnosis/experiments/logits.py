"""A model's logits for a batch that we made up, and whether two of them really differ."""

from typing import Any, NamedTuple

from grader.diagnosis.cells import Cells
from grader.diagnosis.probes.model import Model


class Rounding(NamedTuple):
    """The share of the logits' size that rounding can change, in float32 and in half precision."""

    full: float
    half: float


# Tensors of another shape are summed in another order, so they round further apart.
SAME_SHAPE, OTHER_SHAPE = Rounding(1e-5, 0.05), Rounding(1e-3, 0.25)


def logits(model: Model, cells: Cells) -> Any:
    """In eval mode; None if the model fails on these fields, or has no logits."""
    scores = model.attempt(cells, "logits")
    return model.attempt(cells, "logits_per_text") if scores is None else scores


def changes_logits(
    model: Model,
    cells: Cells,
    other: Cells,
    *,
    at: tuple[int, ...],
    of: tuple[int, ...],
    rounding: Rounding = SAME_SHAPE,
) -> bool:
    """Whether the logits `at` one place are shown to differ between two batches.

    The place is one `of` so many rows, or rows and positions. Logits of another shape show nothing.
    """
    before = logits(model, cells)
    if before is None or before.shape[:-1] != of:
        return False
    half = any(weight.element_size() < 4 for weight in model.module.parameters())
    limit = (rounding.half if half else rounding.full) * before[at].abs().max()

    def is_apart(scores: Any) -> bool:
        comparable = scores is not None and scores.shape == before.shape
        return comparable and bool((scores - before)[at].abs().max() > limit)

    # A model that samples, or routes with noise, moves without being given anything else.
    return is_apart(logits(model, other)) and not is_apart(logits(model, cells))
