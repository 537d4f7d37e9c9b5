"""Every turn of a dataset's raw conversations, as one flat table."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from grader.diagnosis.cells import fields
from grader.diagnosis.probes import private
from grader.diagnosis.probes.budget import Budget
from grader.diagnosis.probes.source import Source

STANDARD_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_MAX_PYTHON_ROWS = 10_000
_MAX_ROLES = 12  # any more, and the column holds names, of which a few tell enough
_SCHEMA = pa.schema(
    {"row": pa.int64(), "column": pa.string(), "role": pa.string(), "silent": pa.bool_()}
)


def is_turns(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else None
    return isinstance(first, Mapping) and bool({"role", "from", "content"} & first.keys())


def _holds_media(feature: Any) -> bool:
    described = repr(feature)
    media = ("Image(", "Audio(", "Video(", "Pdf(")
    return "decode=True" in described and any(kind in described for kind in media)


def whole_chats(row: Mapping[str, Any]) -> list[list[Any]]:
    """A raw row's conversations: one, or one for each side of a pair."""
    prompt = list(row["prompt"]) if is_turns(row.get("prompt")) else []
    rest = [name for name in row if name != "prompt" and is_turns(row[name])]
    sides = [name for name in rest if name in ("chosen", "rejected")]
    if not rest:
        return [prompt] if prompt else []
    return [prompt + list(row[name]) for name in sides or rest[:1]]


class Turns:
    """The stored rows are read, whatever a transform or Trainer would make of them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.data = source.data.with_format(None) if source.arrow else source.data
        first = self.row(0) if source.size else {}
        self.columns = [name for name in first if is_turns(first[name])]

    def row(self, number: int) -> dict[str, Any]:
        if self.source.arrow:
            return dict(self.data.select_columns(self._readable)[int(number)])
        return next(map(fields, self.source.attempt([int(number)], self.data)), {})

    @cached_property
    def _readable(self) -> list[str]:
        """Pictures and sounds would be decoded, at a cost and to no purpose."""
        features = self.data.features.items()
        return [name for name, kind in features if not _holds_media(kind)]

    @cached_property
    def table(self) -> pa.Table:
        """For each turn: its row, its column, its role, and whether it says nothing."""
        parts = [self._from_arrow(name) or self._from_rows(name) for name in self.columns]
        return pa.concat_tables(parts or [_SCHEMA.empty_table()])

    def _from_arrow(self, name: str) -> pa.Table | None:
        if not isinstance(self.data, datasets.Dataset):
            return None
        try:
            order = private.row_order(self.data)
        except private.Unavailable:  # the scan has reported it
            return None
        chats = self.data.data.table[name]
        turns = pc.list_flatten(chats)
        keys = (
            {field.name: field.type for field in turns.type}
            if pa.types.is_struct(turns.type)
            else {}
        )
        if not keys.get("role") == keys.get("content") == pa.string():
            return None
        content = pc.struct_field(turns, "content").fill_null("")
        silent = pc.or_(pc.equal(content, ""), pc.utf8_is_space(content))
        if "tool_calls" in keys:
            silent = pc.and_(silent, pc.is_null(pc.struct_field(turns, "tool_calls")))
        lengths = pc.list_value_length(chats).fill_null(0).to_numpy()
        numbers = np.arange(len(chats))
        if order is not None:
            numbers = np.full(len(chats), -1)
            numbers[order] = np.arange(len(self.data))
        rows = np.repeat(numbers, lengths)
        columns = [rows, pa.repeat(name, len(rows)), pc.struct_field(turns, "role"), silent]
        return pa.table(columns, schema=_SCHEMA).filter(pa.array(rows >= 0))

    def _from_rows(self, name: str) -> pa.Table:
        size, budget, found = self.source.size, Budget(self.source.pipeline), []
        data = self.data.select_columns(name) if self.source.arrow else None
        for number in np.linspace(0, size - 1, min(size, _MAX_PYTHON_ROWS)).round().astype(int):
            chat = (self.row(number) if data is None else data[int(number)]).get(name)
            turns = chat if isinstance(chat, list | tuple) else ()
            for turn in (turn for turn in turns if isinstance(turn, Mapping)):
                role = turn.get("role") or turn.get("from")
                said = turn.get("content") or turn.get("value") or turn.get("tool_calls") or ""
                silent = not str(said).strip()
                found.append(
                    {"row": number, "column": name, "role": role and str(role), "silent": silent}
                )
            if budget.spent():
                break
        return pa.Table.from_pylist(found, _SCHEMA)

    def _rows(self, condition: Any) -> list[int]:
        return np.unique(self.table.filter(condition)["row"].to_numpy()).tolist()

    @cached_property
    def roles(self) -> dict[Any, list[int]]:
        """The rows in which each role speaks."""
        role = pc.field("role")
        names = pc.unique(self.table["role"]).to_pylist()[:_MAX_ROLES]
        return {n: self._rows(role.is_null() if n is None else role == n) for n in names}

    @cached_property
    def strange_roles(self) -> dict[Any, list[int]]:
        return {role: rows for role, rows in self.roles.items() if role not in STANDARD_ROLES}

    @cached_property
    def with_empty_answers(self) -> list[int]:
        answers = (pc.field("role") == "assistant") & (pc.field("column") != "rejected")
        return self._rows(answers & pc.field("silent"))

    @cached_property
    def without_answers(self) -> list[int]:
        everything = np.unique(self.table["row"].to_numpy())
        return np.setdiff1d(everything, self.roles.get("assistant", [])).tolist()

    def suspects(self) -> list[int]:
        """The first row of each role, and of each kind of gap."""
        silent = self._rows(pc.field("silent"))
        kinds = [*self.roles.values(), silent, self.with_empty_answers, self.without_answers]
        return [rows[0] for rows in kinds if rows]
