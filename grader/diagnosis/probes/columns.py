"""A summary of every row of each column, from which to pick the rows likeliest to fail."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from grader.diagnosis.cells import fields, leaves, sounds_like_labels
from grader.diagnosis.probes import private
from grader.display.columns import is_sequence

_SLICE_ROWS = 16_384
_MAX_CLASSES = 200
# An array of more values is a picture or a sound, and too slow to read as a list.
_MOST_LISTED = 2_000
# Of a column of pictures, the ranges are read up to this many bytes.
_MOST_PICTURE_BYTES = 2**30
# Below one row in this many, gathering a selection costs less than scanning its whole table.
_SMALL_SHARE = 200

_Summary = tuple[bool, int, float, float, bool]


@dataclass
class Column:
    """For each row in `index`: its count of values (or characters), and their range."""

    index: np.ndarray
    missing: np.ndarray
    length: np.ndarray
    low: np.ndarray
    high: np.ndarray
    # Whether the row opens with the same value twice.
    doubled: np.ndarray
    # The first row of each Python type and of each class name.
    firsts: list[int] = field(default_factory=list)

    @classmethod
    def blank(cls, index: np.ndarray) -> "Column":
        size = len(index)
        low, high = np.full((2, size), np.nan, np.float32)
        missing, doubled = np.zeros((2, size), bool)
        return cls(index, missing, np.zeros(size, np.int32), low, high, doubled)

    @property
    def summaries(self) -> tuple[np.ndarray, ...]:
        return self.missing, self.length, self.low, self.high, self.doubled

    def extremes(self) -> list[int]:
        places = list(np.flatnonzero(self.missing)[:2])
        lengths = np.where(self.missing, np.nan, self.length) if places else self.length
        for values in (lengths, self.low, self.high):
            least, most = np.fmin.reduce(values), np.fmax.reduce(values)
            if least < most:
                places += [np.argmax(values == least), np.argmax(values == most)]
        return [int(self.index[place]) for place in places] + self.firsts


def scan_arrow(dataset: Any, rows: Sequence[int] | None = None) -> dict[str, Column]:
    """Summarise a `datasets.Dataset`, or `rows` of it, from its Arrow buffers, slice by slice."""
    table = dataset.data.table
    order = private.row_order(dataset)
    if rows is not None:
        order = np.asarray(rows) if order is None else order[np.asarray(rows)]
    size = len(table) if order is None else len(order)
    if order is not None and size * _SMALL_SHARE < len(table):
        pieces = (dataset.data.fast_slice(int(row), 1) for row in order)
        table, order = pa.concat_tables(pieces).combine_chunks(), None
    stored, index = np.arange(len(table), dtype=np.int32), np.arange(size, dtype=np.int32)
    columns = {}
    for name in table.column_names:
        column, start = Column.blank(stored), 0
        for chunk in table[name].chunks:
            for offset in range(0, len(chunk), _SLICE_ROWS):
                piece = chunk.slice(offset, _SLICE_ROWS)
                _scan_piece(piece, column, slice(start, start + len(piece)))
                start += len(piece)
        if order is not None:
            missing, length, low, high, doubled = (part[order] for part in column.summaries)
            column = Column(index, missing, length, low, high, doubled)
        if sounds_like_labels(name) and _is_string(table[name].type):
            column.firsts = _first_of_each(table[name], order)
        columns[name] = column
    return columns


def _is_string(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _first_of_each(names: pa.ChunkedArray, order: np.ndarray | None) -> list[int]:
    if len(pc.unique(names[:10_000])) > _MAX_CLASSES:
        return []
    codes = pc.index_in(names, pc.unique(names)).to_numpy()
    firsts = np.unique(codes if order is None else codes[order], return_index=True)[1]
    return firsts[:_MAX_CLASSES].tolist()


def _scan_piece(values: pa.Array, column: Column, where: slice) -> None:
    if values.null_count:
        column.missing[where] = values.is_null().to_numpy(zero_copy_only=False)
    if _is_string(values.type):
        column.length[where] = pc.binary_length(values).fill_null(0).to_numpy()
        return
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    bounds, levels = np.arange(len(values) + 1), 0
    while isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths = pc.list_value_length(values)
        lengths = lengths.fill_null(0) if lengths.null_count else lengths
        bounds = np.concatenate([[0], np.cumsum(lengths.to_numpy())])[bounds]
        values, levels = values.flatten(), levels + 1
    column.length[where] = sizes = np.diff(bounds)
    numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    if not numeric or not len(values):
        return
    if levels > 2 and where.start * values.nbytes > _MOST_PICTURE_BYTES * len(sizes):
        return
    numbers = values.to_numpy(zero_copy_only=False)
    filled = sizes > 0
    starts = bounds[:-1][filled]
    column.low[where][filled] = np.minimum.reduceat(numbers, starts)
    column.high[where][filled] = np.maximum.reduceat(numbers, starts)
    column.missing[where] |= filled & np.isnan(column.low[where])
    starts = bounds[:-1][sizes > 1]
    column.doubled[where][sizes > 1] = numbers[starts] == numbers[starts + 1]


def scan_rows(rows: Iterable[tuple[int, Any]]) -> dict[str, Column]:
    """Summarise Python rows, keeping none of them."""
    numbers: list[int] = []
    cells: dict[str, dict[int, _Summary]] = {}
    firsts: dict[str, dict[Any, int]] = {}
    for place, (number, row) in enumerate(rows):
        numbers.append(number)
        for name, value in fields(row).items():
            cells.setdefault(name, {})[place] = _summarise(value)
            kinds = firsts.setdefault(name, {})
            named = isinstance(value, str) and sounds_like_labels(name)
            if len(kinds) < _MAX_CLASSES:
                kinds.setdefault(value if named else type(value), number)
    columns = {}
    for name, summaries in cells.items():
        column = columns[name] = Column.blank(np.array(numbers))
        column.missing[:] = True
        for part, values in zip(
            column.summaries, zip(*summaries.values(), strict=True), strict=True
        ):
            part[list(summaries)] = values
        column.firsts = list(firsts[name].values())
    return columns


def _summarise(value: Any) -> _Summary:
    if isinstance(value, str):
        return False, len(value), np.nan, np.nan, False
    if isinstance(value, torch.Tensor | np.ndarray) and np.prod(value.shape) > _MOST_LISTED:
        size = int(np.prod(value.shape))
        with suppress(TypeError, ValueError, RuntimeError):  # text, or a tensor without values
            low, high = float(value.min()), float(value.max())
            return bool(np.isnan(low)), size, low, high, False
        return False, size, np.nan, np.nan, False
    flat = leaves(value) if is_sequence(value) or hasattr(value, "item") else [value]
    try:
        total = sum(flat)
        doubled = len(flat) > 1 and bool(flat[0] == flat[1])
        return bool(total != total), len(flat), float(min(flat)), float(max(flat)), doubled
    except (TypeError, ValueError):
        return any(item is None for item in flat), len(flat), np.nan, np.nan, False
