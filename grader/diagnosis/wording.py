"""Numbers, rows, names and errors, as a finding says them."""

from collections.abc import Iterable, Sequence
from typing import Any

CUDA_HAS_FAILED = (
    "CUDA has failed in this process, so nothing on the GPU can be run or read, and a traceback "
    "may point past the line at fault. Restart Python before you train again. If the cause is "
    "still unknown, then call `diagnose` on your Trainer, or on your loader and model, before "
    "training: it checks each index before the GPU looks it up."
)


def quote(error: BaseException) -> str:
    return f"{type(error).__name__}: {_cut(' '.join(str(error).split()), 600)}"


def brief(value: Any) -> str:
    return _cut(repr(value.tolist() if hasattr(value, "tolist") else value), 50)


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 1] + "…"


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def in_bytes(size: float) -> str:
    """Such as "268 MB" or "1.3 GB"."""
    for unit, worth in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= worth:
            return f"{size / worth:,.{1 if size < 10 * worth else 0}f} {unit}"
    return f"{size:.0f} bytes"


def name_rows(rows: Sequence[int]) -> str:
    """Such as "row 3", "rows 3 and 9" or "rows 3, 9, 12 and 40 more"."""
    names = [str(row) for row in rows[:3]]
    if len(rows) > 3:
        names.append(f"{len(rows) - 3:,} more")
    if len(names) == 1:
        return f"row {names[0]}"
    return f"rows {', '.join(names[:-1])} and {names[-1]}"


def listed(names: Iterable[Any]) -> str:
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - 8:,} more" if len(quoted) > 8 else ""
    return ", ".join(quoted[:8]) + more or "nothing"
