"""A dataset as a whole: what each row holds, and which class it has."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
from torch.utils.data import Subset

from grader.diagnosis.cells import Cells, depth, fields, is_text, label_name, sounds_like_labels
from grader.diagnosis.exam import Exam
from grader.diagnosis.inputs.tokens import IDS, MASK
from grader.diagnosis.probes import fingerprints, private
from grader.diagnosis.probes.budget import VALUES_READ, Budget
from grader.diagnosis.tasks import CLASSIFY
from grader.display.columns import plain

# Columns that name a row, and columns that lay it out. Neither is what the row says.
_KEY = re.compile(r"(.*[_\W])?(id|idx|index|uid|uuid|guid)", re.IGNORECASE)
_LAYOUT = re.compile(r".*(mask|masks|mapping)|token_type_ids|position_ids")
# Below one row in this many, gathering a selection costs less than reading its whole table.
_SMALL_SHARE = 200
# More distinct labels than this are scores or identities, not classes.
_MAX_CLASSES = 50_000
_ROWS_FOR_CLASSES = 10_000


@dataclass(frozen=True)
class Numbered:
    """One value for each of some rows."""

    rows: np.ndarray
    values: np.ndarray


def has_rows(exam: Exam) -> bool:
    return not exam.pipeline.is_one_batch and not exam.pipeline.unbatched and bool(exam.example)


def stored_table(exam: Exam) -> tuple[Any, np.ndarray | None]:
    """The `datasets.Dataset` behind the data, if any, and the rows of its table that are used."""
    data, chosen = exam.source.data, None
    if isinstance(data, Subset):
        data, chosen = data.dataset, np.asarray(data.indices)
    if not isinstance(data, datasets.Dataset):
        return None, None
    order = private.row_order(data)
    return data, order if chosen is None else chosen if order is None else order[chosen]


def first_row(exam: Exam) -> Cells:
    """As it is stored, with the columns that a transform or a format leaves out."""
    if not has_rows(exam):
        return {}
    table = stored_table(exam)[0]
    return exam.example if table is None else table.data.slice(0, 1).to_pylist()[0]


def first_values(exam: Exam, name: str, most: int) -> list[Any]:
    """A column of whole numbers or strings, with None for any other cell.

    Empty unless the rows are stored, since others may be slow to read.
    """
    if not isinstance(plain(first_row(exam).get(name)), str | int):
        return []
    (table, order), data = stored_table(exam), exam.source.data
    if table is not None:
        column = table.data.column(name)
        return (column[:most] if order is None else column.take(order[:most])).to_pylist()
    rows = data[:most] if isinstance(data, list) else []
    values = (plain(fields(row).get(name)) for row in rows)
    return [value if isinstance(value, str | int) else None for value in values]


def content_columns(exam: Exam, stored: bool) -> list[str]:
    """The columns that make up a row's input: as `stored` in its table, or as it is read."""
    cells = first_row(exam) if stored else exam.example
    label = label_column(exam)
    inputs = [name for name in cells if name != label and not sounds_like_labels(name)]
    keys = [name for name in inputs if _is_number(cells[name]) or _KEY.fullmatch(str(name))]
    names = [name for name in inputs if name not in keys and not _LAYOUT.fullmatch(str(name))]
    if not names:
        return []
    if signals := _signals(exam):
        # Rows may hold only a key to their picture or sound, which is loaded later.
        return names if set(names) & set(signals) else names + keys
    if IDS in names:
        # Texts that differ may still have the same ids, and those are what the model gets.
        return [IDS, *(name for name in names if name != IDS and not _is_raw(cells[name]))]
    return names


def _signals(exam: Exam) -> list[str]:
    """The batches' fields that hold measurements, such as pixels, and not tokens."""
    return [
        name
        for batch in exam.batches[:1]
        for name in batch.fields
        if (values := batch.tensor(name)) is not None
        and values.is_floating_point()
        and values.ndim > 1
        and not (sounds_like_labels(name) or _LAYOUT.fullmatch(str(name)))
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | None) or getattr(value, "ndim", 1) == 0


def _is_raw(value: Any) -> bool:
    return is_text(value) or isinstance(value, Mapping)


class Contents:
    """Fingerprints of rows. Splits of one table share the work, so it is kept with their exam."""

    def __init__(self) -> None:
        self._of_tables: dict[tuple[Any, ...], np.ndarray] = {}

    @classmethod
    def of(cls, exam: Exam) -> "Contents":
        return exam.inputs.setdefault(cls, cls())

    def read(self, exam: Exam, names: list[str], stored: bool) -> Numbered:
        """One number for each row's `names`. Of Python rows, for those that were scanned."""
        return self._stored(exam, names) if stored else _fetched(exam, names)

    def _stored(self, exam: Exam, names: list[str]) -> Numbered:
        data, order = stored_table(exam)
        table, rows = data.data.table, np.arange(exam.source.size)
        mask = MASK if names[0] == IDS and MASK in table.column_names else None
        if order is not None and len(order) * _SMALL_SHARE < len(table):
            return Numbered(rows, fingerprints.of_table(data.data.fast_gather(order), names, mask))
        key = (mask, *((name, _place_in_memory(table[name])) for name in names))
        if key not in self._of_tables:
            self._of_tables[key] = fingerprints.of_table(table, names, mask)
        return Numbered(rows, self._of_tables[key][slice(None) if order is None else order])


def _place_in_memory(column: Any) -> tuple[Any, ...]:
    return tuple(
        (chunk.offset, len(chunk), *(buffer.address for buffer in chunk.buffers() if buffer))
        for chunk in column.chunks
    )


def _fetched(exam: Exam, names: list[str]) -> Numbered:
    found, budget = {}, Budget(exam.pipeline, VALUES_READ)
    mask = MASK if names[0] == IDS and MASK in exam.example else None
    for number in next(iter(exam.columns.values())).index.tolist():
        rows = exam.source.attempt([number])
        for row in rows:
            found[number] = fingerprints.of_row(fields(row), names, mask)
        if budget.spent(*rows):
            break
    return Numbered(np.array(list(found), int), np.array(list(found.values()), np.int64))


def label_column(exam: Exam) -> str | None:
    """The column of labels. In a tuple, that is by custom the last part."""
    names = list(exam.example)
    unnamed = len(names) > 1 and str(names[-1]).startswith("[")
    return names[-1] if unnamed else label_name(exam.example)


def classes(exam: Exam) -> Numbered | None:
    """The class of each scanned row; None unless the labels are one class for each row."""
    name = label_column(exam)
    if not has_rows(exam) or name not in exam.columns or exam.model_task not in (CLASSIFY, None):
        return None
    column = exam.columns[name]
    if depth(exam.example[name]) or (exam.model and exam.model.setting("num_labels") == 1):
        return None
    known = column.low >= 0
    values = column.low[known]
    if not len(values) or (values % 1).any() or values.max() > _MAX_CLASSES:
        return None
    return Numbered(column.index[known], values.astype(int))


def likely_labels(exam: Exam, names: Collection[str]) -> str | None:
    """Among columns none of which is called `labels`, the one that was probably meant to be."""
    if named := next(filter(sounds_like_labels, names), None):
        return named
    # An eval split may have no labels at all, and a flag of 0 and 1 that only looks like them.
    if exam.split or exam.model is None or exam.model.task is not CLASSIFY:
        return None
    # It has each of the model's classes and nothing else, and no other column does.
    known = set(exam.model.class_names), set(exam.model.class_names.values())
    fitting = {name for name in names if set(first_values(exam, name, _ROWS_FOR_CLASSES)) in known}
    return fitting.pop() if len(fitting) == 1 and len(known[0]) > 1 else None
