"""Get rows as the collator will, after Trainer's removal of columns, and explain a failure."""

import copy
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding
from grader.diagnosis.mending import lent_pad_token
from grader.diagnosis.rules import container, shared, uneven
from grader.diagnosis.rules.repairs import Rows
from grader.diagnosis.source import Source
from grader.diagnosis.values import IDS, fields, is_missing, is_text, leaves


class Fetching:
    def __init__(self, case: Case, source: Source) -> None:
        self.case, self.source, self.data = case, source, source.data
        self.kept = case.pipeline.kept
        # Trainer removes stored columns before a transform runs, and lets its output through.
        if source.transformed and self.kept is not None:
            self.data, self.kept = self._only(self.kept), None

    def _only(self, names: Collection[str]) -> Any:
        data = self.source.data
        return data.remove_columns([name for name in data.column_names if name not in names])

    def filtered(self, rows: list[Any], also: Collection[str] = ()) -> list[Any]:
        if self.kept is None:
            return rows
        kept = {*self.kept, *also}
        return [
            {k: v for k, v in row.items() if k in kept} if isinstance(row, dict) else row
            for row in rows
        ]

    def dropped(self, row: Any) -> list[str]:
        return [name for name in fields(row) if name not in fields(self.filtered([row])[0])]

    def keep(self, names: Collection[str]) -> None:
        self.kept = frozenset({*(self.kept or ()), *names})

    @cached_property
    def spare(self) -> Rows:
        """Some rows from here and there, to stand in when a whole batch is at fault."""
        size = self.source.size
        found = {n: self._quietly([n], self.data) for n in (0, size // 3, size // 2, size - 1)}
        return [(number, fields(rows[0])) for number, rows in found.items() if rows]

    def _quietly(self, numbers: list[int], data: Any = None) -> list[Any]:
        try:
            return self.source.fetch(numbers, data)
        except Exception:
            return []

    def fetch(self, numbers: list[int]) -> list[Any]:
        """Whole rows; none if they can't be read, which is then reported."""
        try:
            if self.data is not self.source.data and not self.data.column_names:
                raise ValueError("Trainer finds no column that the model's forward method takes")
            return self.source.fetch(numbers, self.data)
        except Exception as error:
            if self.data is self.source.data:
                self._explain(numbers, error)
                return []
            if self._quietly(numbers):
                self._report_removal(numbers, error)
            self.data = self.source.data
            return self.fetch(numbers)

    def _report_removal(self, numbers: list[int], error: Exception) -> None:
        names = self.source.data.column_names
        dropped = [name for name in names if name not in self.data.column_names]
        needed = [n for n in dropped if not self._quietly(numbers, self._only(set(names) - {n}))]
        self.case.report(
            container.dropped_column(needed or dropped, "the dataset's transform"), error
        )

    def _explain(self, numbers: list[int], error: Exception) -> None:
        case = self.case
        alone = {number: self._quietly([number]) for number in numbers}
        bad = [number for number, rows in alone.items() if not rows]
        gaps = [
            name for name, column in self.source.stored.items() if bad and column.missing[bad].all()
        ]
        sizes = {n: len(leaves(fields(rows[0]).get(IDS))) for n, rows in alone.items() if rows}
        with lent_pad_token(case, []):
            pads = case.tokenizer is not None and self._quietly(numbers)
        if gaps:
            case.report(shared.missing_values(case, gaps[0], bad), error)
        elif pads and case.tokenizer.pad_token_id is None:
            case.report(shared.no_pad_token(), error)
        elif bad and (finding := self._blame_a_list(bad)):
            case.report(finding, error)
        elif not bad and len(set(sizes.values())) > 1:
            case.report(uneven.inputs(case, IDS, sizes, []), error)
        else:
            case.report(shared.unexplained("Reading the dataset", bad or numbers, error), error)

    def _blame_a_list(self, bad: list[int]) -> Finding | None:
        """A dataset class that keeps a list for each column: does another value there cure it?"""
        data, row = self.source.data, bad[0]
        for name, values in getattr(data, "__dict__", {}).items():
            if not isinstance(values, list | np.ndarray) or len(values) != self.source.size:
                continue
            value = values[row]
            gaps = [k for k, cell in fields(value).items() if is_missing(cell)]
            if not gaps and not is_text(value):
                continue
            sound = (v for v in values if not any(map(is_missing, fields(v).values())))
            twin, other = copy.copy(data), next(sound, 0) if gaps else 0
            vars(twin)[name] = [*values[:row], other, *values[row + 1 :]]
            if self._quietly([row], twin):
                if gaps:
                    column = gaps[0] if isinstance(value, Mapping) else name
                    return shared.missing_values(self.case, column, bad)
                return shared.string_labels(self.case, name, value, bad)
        return None
