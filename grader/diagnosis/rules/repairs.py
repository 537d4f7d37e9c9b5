"""Changes to a batch's rows, to be tried on a collator that has failed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from grader.diagnosis.findings import Finding
from grader.diagnosis.values import IGNORE, LABEL_NAMES, depth, is_sequence, like, plain

Cells = dict[str, Any]
Rows = list[tuple[int, Cells]]
Change = Callable[[Rows], Rows]


@dataclass(frozen=True)
class Repair:
    """`finding` is what to report if the collator needs `apply` in order to work."""

    cause: str
    column: str | None
    apply: Change
    finding: Callable[[], Finding]
    # One that could itself break a sound collator, so is tried only when the others fail.
    drastic: bool = False


def each_row(change: Callable[[Cells], Cells]) -> Change:
    return lambda rows: [(number, change(cells)) for number, cells in rows]


def each_cell(names: Collection[str], change: Callable[[Any], Any]) -> Change:
    return each_row(
        lambda cells: {
            k: change(v) if k in names and v is not None else v for k, v in cells.items()
        }
    )


def without_column(name: str) -> Change:
    return each_row(lambda cells: {k: v for k, v in cells.items() if k != name})


def without_rows(bad: list[int], stand_ins: Rows) -> Change:
    return lambda rows: [row for row in rows if row[0] not in bad] or stand_ins[:2]


def lengths(rows: Rows, name: str | None) -> dict[int, int]:
    return {n: len(cells[name]) for n, cells in rows if name and is_sequence(cells.get(name))}


def ragged(rows: Rows, name: str | None) -> bool:
    return len(set(lengths(rows, name).values())) > 1


def padded(names: list[str], ids: str | None, pad: int, left: bool) -> Change:
    def widener(width: int, fill: int) -> Callable[[Any], Any]:
        def widen(value: Any) -> Any:
            items = plain(value)
            gap = [items[0] if depth(items) > 1 else fill] * (width - len(items))
            return like(value, gap + items if left else items + gap)

        return widen

    def apply(rows: Rows) -> Rows:
        for name in names:
            fill = pad if name == ids else IGNORE if name in LABEL_NAMES else 0
            fill = 1 if name == "special_tokens_mask" else fill
            width = max(lengths(rows, name).values(), default=0)
            rows = each_cell([name], widener(width, fill))(rows)
        return rows

    return apply


def unwrapped(value: Any) -> Any:
    while depth(value) > 1:
        value = value[0]
    return value
