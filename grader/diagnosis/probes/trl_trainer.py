"""What TRL's trainers do to their data. TRL itself is never imported."""

from collections.abc import Mapping
from typing import Any

import datasets
import numpy as np

from grader.diagnosis.probes import private

_METHODS = ("SFT", "DPO", "Reward", "KTO", "GRPO", "RLOO", "ORPO", "CPO")


def method(trainer: Any) -> str | None:
    """Such as "SFT" or "DPO"; None for any other trainer.

    Other packages copy TRL's trainers under names of their own, but keep TRL's settings.
    """
    if trainer is None or type(trainer).__module__.startswith("transformers."):
        return None
    kinds = type(trainer.args).__mro__
    names = {kind.__name__ for kind in kinds if kind.__module__.startswith("trl.")}
    return next((name for name in _METHODS if f"{name}Config" in names), None)


def option(trainer: Any, name: str) -> Any:
    return getattr(trainer.args, name, None) if method(trainer) else None


def ids_of(row: Mapping[str, Any], part: str) -> list[int]:
    """The stored ids of "prompt", "chosen" or "rejected", under TRL's new name or its old one."""
    return list(row.get(f"{part}_ids", row.get(f"{part}_input_ids", ())))


def config_with(trainer: Any, setting: str, remark: str = "") -> str:
    """Code that shows where a setting belongs."""
    name = method(trainer)
    code = f"# Build the {name}Trainer again, with:\nargs = {name}Config(..., {setting})"
    return f"{code}  # {remark}" if remark else code


def filtered_out(trainer: Any, dataset: Any) -> tuple[np.ndarray, Any]:
    """The numbers of the rows that were filtered away, and those rows.

    TRL ends with a `filter`, which only hides rows: they are still in the table.
    """
    is_table = isinstance(dataset, datasets.Dataset)
    kept = private.row_order(dataset) if method(trainer) and is_table else None
    if kept is None:
        return np.zeros(0, int), []
    gone = np.setdiff1d(np.arange(len(dataset.data)), kept.astype(int))
    return gone, datasets.Dataset(dataset.data, fingerprint="filtered-out").select(gone)
