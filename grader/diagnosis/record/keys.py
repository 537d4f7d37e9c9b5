"""The user's own keys beside the library's names, so that each rule needs only the latter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Keys:
    """From the user's key to the library's name, where the two differ."""

    of_batches: Mapping[str, str] = field(default_factory=dict)
    # Those that the rows have already, before the collator.
    of_rows: Mapping[str, str] = field(default_factory=dict)
    # True where the values had to tell, because only the user's loop calls the model.
    guessed: bool = False

    def library_row(self, row: Any) -> Any:
        return _renamed(row, self.of_rows)

    def library_batch(self, cells: Mapping[str, Any]) -> Any:
        return _renamed(cells, self.of_batches)

    def own_row(self, row: Any) -> Any:
        return _renamed(row, {name: key for key, name in self.of_rows.items()})

    def own_batch(self, cells: Mapping[str, Any]) -> Any:
        return _renamed(cells, self.own_keys)

    @property
    def own_keys(self) -> dict[str, str]:
        return {name: key for key, name in self.of_batches.items()}

    def own_words(self, text: str) -> str:
        """A message, with the user's key wherever it quotes the library's name."""
        return re.sub(r"`(\w+)`", lambda name: f"`{self.own_keys.get(name[1], name[1])}`", text)

    @property
    def note(self) -> str:
        pairs = ", ".join(f"`{key}` as `{name}`" for key, name in self.of_batches.items())
        if self.guessed:
            return f"Your loop is out of sight, so this is a guess: it uses {pairs}."
        return f"The model uses {pairs}."


def _renamed(cells: Any, names: Mapping[str, str]) -> Any:
    if not names or not isinstance(cells, Mapping):
        return cells
    return {names.get(name, name): value for name, value in cells.items()}
