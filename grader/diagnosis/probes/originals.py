"""Rows as they are kept, before the dataset's own code has turned them into tensors."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import datasets
from torch.utils.data import Subset

from grader.diagnosis.cells import Cells, fields
from grader.diagnosis.probes.budget import VALUES_READ, Budget
from grader.diagnosis.probes.pipeline import Pipeline

# Reading a picture's header or a recording's length is quick, but a dataset may hold millions.
_MAX_SURVEYED_ROWS = 5000


class Originals:
    """The table under a transform, or the lists that a dataset of the user's own reads from."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        data, self.order = pipeline.data, None
        if isinstance(data, Subset):
            data, self.order = data.dataset, data.indices
        self.stores: list[Any] = []
        if not pipeline.is_one_batch and isinstance(data, Sequence | datasets.Dataset):
            self.stores = [data]
        elif not pipeline.is_one_batch and hasattr(data, "__len__") and hasattr(data, "__dict__"):
            held = [v for v in vars(data).values() if isinstance(v, list | datasets.Dataset)]
            self.stores = [store for store in held if len(store) == len(data)]
        self.size = len(pipeline.data) if self.stores else 0
        self.surveyed = 0

    def row(self, number: int, wanted: Callable[[Any], Any]) -> Cells:
        """The cells that pass the test `wanted`, leaving a table's large columns unread."""
        place = number if self.order is None else int(self.order[number])
        cells: Cells = {}
        for store in self._light_stores if 0 <= number < self.size else ():
            try:
                row = store[place]
            except Exception:  # a row that can't be read is another rule's finding
                continue
            cells |= {"row": row} if wanted(row) else fields(row)
        return {name: cell for name, cell in cells.items() if wanted(cell)}

    @cached_property
    def _light_stores(self) -> list[Any]:
        return [_raw_columns(s) if isinstance(s, datasets.Dataset) else s for s in self.stores]

    def survey(self, wanted: Callable[[Any], Any]) -> Iterator[tuple[int, Cells]]:
        """The first rows, as many as the budget allows, unless the first has no such cell."""
        budget = Budget(self.pipeline, VALUES_READ)
        for number in range(min(self.size, _MAX_SURVEYED_ROWS)):
            cells = self.row(number, wanted)
            if not (cells or number):
                return
            self.surveyed = number + 1
            yield number, cells
            if budget.spent(cells):
                return


def _raw_columns(table: Any) -> Any:
    prepared = {"pixel_values", "pixel_mask", "input_values", "input_features"}
    return table.with_format(None).remove_columns(list(prepared & set(table.column_names)))
