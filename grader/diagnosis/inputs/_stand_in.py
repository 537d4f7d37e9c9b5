"""A collator for raw chats and pairs that come without one: it does what TRL would do."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from grader.diagnosis.inputs.tokens import IDS, MASK
from grader.diagnosis.probes.turns import is_turns
from grader.display.columns import IGNORED
from grader.display.transcript import shared_length

_SIDES = ("chosen", "rejected")
_OTHER = {"ids", "image", "images", "audio"}


def is_raw(row: Any) -> bool:
    """Whether a row holds a chat or a pair, and no token ids, pictures or sound."""
    if not isinstance(row, Mapping) or any(set(str(name).split("_")) & _OTHER for name in row):
        return False
    return any(map(is_turns, row.values())) or all(isinstance(row.get(s), str) for s in _SIDES)


@dataclass
class AsTrlWould:
    tokenizer: Any
    # "generate" where the rows are prompts alone.
    use: str
    note = "No collator was given, so the rows were templated as TRL would, without truncation."

    def __call__(self, rows: list[Any]) -> dict[str, torch.Tensor]:
        first = rows[0]
        answers = [name for name in first if name != "prompt" and is_turns(first[name])][:1]
        names = _SIDES if all(side in first for side in _SIDES) else answers or [None]
        encoded = [self._encode(row, name) for name in names for row in rows]
        pad = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id or 0
        side = "left" if self.use == "generate" else "right"
        columns = {
            IDS: ([ids for ids, _ in encoded], pad),
            MASK: ([[1] * len(ids) for ids, _ in encoded], 0),
            "labels": ([[IGNORED] * start + ids[start:] for ids, start in encoded], IGNORED),
        }
        return {
            name: pad_sequence(
                [torch.tensor(row, dtype=torch.long) for row in values], True, filler, side
            )
            for name, (values, filler) in columns.items()
        }

    def _encode(self, row: Any, name: str | None) -> tuple[list[int], int]:
        """The ids of the prompt with one answer, and where the answer begins."""
        answer, prompt = row[name] if name else [], row.get("prompt")
        if isinstance(answer, str):
            prompt = prompt if isinstance(prompt, str) else ""
            ended = answer.removesuffix(self.tokenizer.eos_token) + self.tokenizer.eos_token
            asked, whole = self.tokenizer([prompt, prompt + ended])["input_ids"]
            return whole, shared_length(asked, whole)
        tools = row.get("tools") or None
        tools = json.loads(tools) if isinstance(tools, str) else tools

        def ids(turns: Any, cue: bool) -> list[int]:
            template = self.tokenizer.apply_chat_template
            return list(
                template(turns, tools, add_generation_prompt=cue, return_dict=True)["input_ids"]
            )

        if not is_turns(prompt):
            return ids(list(answer), False), 0
        whole = ids([*prompt, *answer], not answer)
        return whole, shared_length(ids(list(prompt), True), whole)
