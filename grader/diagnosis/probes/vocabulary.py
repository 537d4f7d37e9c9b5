"""What is known about token ids, from the tokenizer or, failing one, the model's config."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.probes.model import Model


@dataclass
class Vocabulary:
    tokenizer: Any
    model: Model | None

    def special(self, name: str) -> int | None:
        """The id of "pad", "eos", "bos" and so on."""
        if self.tokenizer is not None:
            return getattr(self.tokenizer, f"{name}_token_id", None)
        value = self.model.setting(f"{name}_token_id") if self.model else None
        return value if isinstance(value, int) else None

    @cached_property
    def size(self) -> int:
        """The tokenizer's, or 0. Before tokenizers 0.23, `len` takes milliseconds each time."""
        return 0 if self.tokenizer is None else len(self.tokenizer)

    @cached_property
    def ends(self) -> set[int]:
        """The ids at which generation stops."""
        ids = [self.special("eos")]
        if self.tokenizer is None and self.model:
            ids += np.ravel(self.model.setting("eos_token_id")).tolist()
        return {token for token in ids if token is not None}

    @cached_property
    def specials(self) -> set[int]:
        if self.tokenizer is None:
            return set(self.ends)
        return {*self.tokenizer.all_special_ids, *self.tokenizer.added_tokens_decoder}

    @property
    def pads_left(self) -> bool:
        return getattr(self.tokenizer, "padding_side", "right") == "left"

    @property
    def cannot_pad(self) -> bool:
        return self.tokenizer is not None and self.tokenizer.pad_token_id is None

    def spell(self, token: Any) -> str:
        known = 0 <= token < self.size
        return f"`{self.tokenizer.decode([int(token)])}`" if known else f"id {int(token)}"

    def starts_a_word(self, token: Any) -> bool:
        # Decoded after a copy of itself, a piece that starts a word brings a space with it.
        twice = self.tokenizer.decode([int(token)] * 2, clean_up_tokenization_spaces=False)
        return " " in twice.strip()
