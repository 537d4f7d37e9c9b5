"""From ids back to text."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any


class Speller:
    """Each token's own piece of text, so that places in a decoded row map back to tokens."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.known: dict[int, str] = {}

    @cached_property
    def size(self) -> int:
        return len(self.tokenizer)

    @cached_property
    def _anchor(self) -> tuple[list[int], int]:
        """A token to decode others after: alone, a SentencePiece token loses its leading space."""
        ids = self.tokenizer.encode("a", add_special_tokens=False)[-1:]
        return ids, len(self._decode(ids))

    def _decode(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.piece(token) for token in ids]

    def piece(self, token: int) -> str:
        if token not in self.known:
            anchor, skipped = self._anchor
            valid = 0 <= token < self.size
            self.known[token] = self._decode([*anchor, token])[skipped:] if valid else ""
        return self.known[token]

    def words(self, ids: Iterable[int]) -> str:
        """What the ids say, without special tokens; nothing without a tokenizer."""
        if self.tokenizer is None:
            return ""
        valid = [int(token) for token in ids if 0 <= token < self.size]
        return str(self.tokenizer.decode(valid, skip_special_tokens=True))
