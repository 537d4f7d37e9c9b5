"""Getting rows out of any dataset, and choosing which batches to try."""

import itertools
import random
from collections.abc import Iterator, Sized
from typing import Any

import datasets
import numpy as np
from torch.utils import data as torch_data

from grader.diagnosis.cells import clone
from grader.diagnosis.probes.budget import VALUES_READ, Budget
from grader.diagnosis.probes.columns import Column, scan_arrow, scan_rows
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.probes.private import Unavailable
from grader.diagnosis.wording import count

_MAX_SAMPLED_ROWS = 10_000
_MAX_SAMPLER_ROWS = 200_000


def is_stream(data: Any) -> bool:
    streams = torch_data.IterableDataset | datasets.IterableDataset
    indexed = isinstance(data, Sized) and hasattr(data, "__getitem__")
    return isinstance(data, streams) or not indexed


class Source:
    """Rows by number. A stream's first rows are read once and kept."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.data = data = pipeline.data
        self.arrow = isinstance(data, datasets.Dataset)
        self.transformed = self.arrow and data.format["type"] == "custom"
        self.columns: dict[str, Column] = {}
        # The table as stored, which under a transform isn't what the collator gets.
        self.stored: dict[str, Column] = {}
        self.unreadable: list[int] = []
        self.stream_error: Exception | None = None
        self.exhausted = False
        # The rows that were singled out.
        self.odd: list[int] = []
        self.streamed = is_stream(data)
        if self.streamed:
            self.data = self._read_stream()
        self.size = len(self.data)
        self.unbatched = pipeline.unbatched
        # With batch_size=None, a sampler of batches makes the dataset return whole batches.
        sampler = getattr(pipeline.loader, "sampler", None)
        self.sliced = self.unbatched and isinstance(sampler, torch_data.BatchSampler)

    def _read_stream(self) -> list[Any]:
        rows: list[Any] = []
        budget = Budget(self.pipeline)
        try:
            for row in itertools.islice(self.data, _MAX_SAMPLED_ROWS):
                rows.append(row)
                if budget.spent(row):
                    break
            else:
                self.exhausted = len(rows) < _MAX_SAMPLED_ROWS
        except Exception as error:
            self.stream_error = error
        return rows

    def fetch(self, numbers: list[int], data: Any = None) -> list[Any]:
        """Rows as a DataLoader would fetch them, safe to edit."""
        data = self.data if data is None else data
        if self.sliced:
            rows = [data[numbers]]
        elif getattr(data, "__getitems__", None) and not self.unbatched:
            rows = data.__getitems__(numbers)
        else:
            rows = [data[number] for number in numbers]
        rows = [self.pipeline.keys.library_row(row) for row in rows]
        return rows if self.arrow else clone(rows)

    def attempt(self, numbers: list[int], data: Any = None) -> list[Any]:
        """The rows; none if they can't be read."""
        try:
            return self.fetch(numbers, data)
        except Exception:
            return []

    def scan(self) -> None:
        data, rows = self.data, None
        if isinstance(data, torch_data.Subset):
            data, rows = data.dataset, data.indices
        if isinstance(data, datasets.Dataset):
            try:
                self.columns = self.stored = scan_arrow(data, rows)
            except Unavailable as missing:
                self.pipeline.gaps.append(missing.gap)
        if not self.stored or data.format["type"] == "custom":
            self.columns = scan_rows(self._sample())
        self.columns, self.stored = map(self.pipeline.keys.library_row, (self.columns, self.stored))

    def _sample(self) -> Iterator[tuple[int, Any]]:
        numbers = np.linspace(0, self.size - 1, min(self.size, _MAX_SAMPLED_ROWS)).round()
        step = self.pipeline.batch_size if self.transformed else 1
        groups = [numbers[i : i + step].astype(int).tolist() for i in range(0, len(numbers), step)]
        budget = Budget(self.pipeline, VALUES_READ)
        rows: list[Any] = []
        for group in groups:
            if len(self.unreadable) >= 20 or budget.spent(*rows):
                return
            try:
                rows = self.data.__getitems__(group) if step > 1 else [self.data[group[0]]]
                yield from zip(group, rows, strict=False)
            except Exception:
                self.unreadable += group

    @property
    def scanned(self) -> int:
        return len(next(iter(self.columns.values())).index) if self.columns else 0

    def unseen(self) -> str:
        if self.streamed:
            return "" if self.exhausted else "the rest of the stream"
        return count(self.size - self.scanned, "row") if 0 < self.scanned < self.size else ""

    def coverage(self) -> str:
        sampled = self.scanned
        if self.streamed:
            return f"Read the first {count(self.size, 'row')} of the stream"
        if sampled == self.size:
            return f"Scanned all {count(self.size, 'row')}"
        return f"Sampled {sampled:,} of {count(self.size, 'row')}"

    def plan(self, suspects: list[int]) -> tuple[list[list[int]], list[list[int]]]:
        """Batches of row numbers: typical ones, and those that hold the suspects."""
        pipeline, loader = self.pipeline, self.pipeline.loader
        size = 1 if self.unbatched else pipeline.batch_size
        columns = [*self.columns.values(), *self.stored.values()]
        extremes = [row for column in columns for row in column.extremes()]
        odd = list(dict.fromkeys([*self.unreadable[:size], *extremes, *suspects]))
        self.odd = list(odd)
        # The scan predicts what a library collator makes of token ids. Other code may do
        # anything, so it gets more rows.
        predictable = pipeline.has_library_collator and set(self.columns) & {*pipeline.main_fields}
        wanted = max(2, (128 if predictable else 1024) // size)
        rng = random.Random(0)
        sampler = None if loader is None or self.streamed else loader.batch_sampler
        stock = type(sampler) is torch_data.BatchSampler
        order = type(getattr(sampler, "sampler", None)) if stock else None
        usual = order in (torch_data.SequentialSampler, torch_data.RandomSampler)
        if self.sliced or (sampler is not None and not usual):
            return self._from_sampler(loader.sampler if self.sliced else sampler, wanted, odd)

        def around(row: int) -> list[int]:
            start = row - row % size
            return list(range(start, min(start + size, self.size)))

        if self.streamed or self.unbatched or order is torch_data.SequentialSampler:
            starts = range(0, self.size, size)
            if getattr(loader, "drop_last", False) and self.size >= size:
                starts = starts[: self.size // size]
            picked = [0, *sorted(rng.sample(starts[1:], min(wanted, len(starts)) - 1))]
            extra = {row - row % size for row in odd + self._uneven(size)} - set(picked)
            return [around(s) for s in picked], [around(s) for s in sorted(extra) if s in starts]
        rest = range(min(size, self.size), self.size)
        rows = around(0) + rng.sample(rest, min(len(rest), (wanted - 1) * size))
        # Shuffling can bring any rows together, so the extremes are made to meet.
        odd += [row for row in rows[:size] if row not in odd][: -len(odd) % size]
        return _split(rows, size), _split(odd, size)

    def _uneven(self, size: int) -> list[int]:
        """For each column, the first row whose length changes in the middle of a batch."""
        rows = []
        for column in self.columns.values():
            changes = column.index[1:][np.diff(column.length) != 0]
            rows += changes[changes % size != 0][:1].tolist()
        return rows

    def _from_sampler(
        self, sampler: Any, wanted: int, odd: list[int]
    ) -> tuple[list[list[int]], list[list[int]]]:
        typical: list[list[int]] = []
        extra, seen, waiting = [], 0, set(odd)
        for batch in sampler:
            numbers = [n.item() if hasattr(n, "item") else n for n in batch]
            if len(typical) < wanted:
                typical.append(numbers)
            elif not waiting or seen > _MAX_SAMPLER_ROWS:
                break
            elif waiting.intersection(numbers):
                extra.append(numbers)
            waiting.difference_update(numbers)
            seen += len(numbers)
        return typical, extra


def _split(rows: list[int], size: int) -> list[list[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
