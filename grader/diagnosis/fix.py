"""A cure, as pieces of code for the places in a pipeline where they belong."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Fix:
    """Each field is one kind of edit. The engine adds the imports and the caller's own names,
    and sees to it that an edit which builds on an object is made to it only once.

    A column's name goes in as `{name!r}`, so that it stays text.
    """

    # Statements that set something in `tokenizer`, `model` or `trainer`, or that rebind `dataset`.
    setup: str = ""
    # What else `setup` replaces by something made from it, such as "trainer.compute_metrics".
    rebinds: str = ""
    # Statements that give `model` new weights, or move or convert those that it has.
    weights: str = ""
    # An expression that is true of each `row` to keep.
    keep: str = ""
    # One change to the data: with the methods of a `datasets.Dataset`, to one `row`, or both.
    dataset: str = ""
    row: str = ""
    # False where `row` only moves cells, and so takes tensors as they are.
    row_needs_lists: bool = True
    # Statements that set `collator`.
    collator: str = ""
    # Statements that change a `batch` after the collator.
    batch: str = ""
    # Keywords to change in a DataLoader, such as {"shuffle": True}.
    loader: Mapping[str, Any] = field(default_factory=dict)
    # Whether `row` applies to every split, as a numbering must. `setup` then has them in `splits`.
    every_split: bool = False
    # The keys that the edits rename, from old to new.
    renames: Mapping[str, str] = field(default_factory=dict)
    # What belongs in code that we don't have, such as the call that tokenizes.
    upstream: str = ""


def remove_columns(*names: str) -> Fix:
    return Fix(
        dataset=f"dataset = dataset.remove_columns({list(names)!r})",
        row=f"row = {{name: row[name] for name in row if name not in {list(names)!r}}}",
        row_needs_lists=False,
    )


def rename_column(old: str, new: str) -> Fix:
    return Fix(
        dataset=f"dataset = dataset.rename_column({old!r}, {new!r})",
        row=f"row[{new!r}] = row.pop({old!r})",
        row_needs_lists=False,
        renames={old: new},
    )
