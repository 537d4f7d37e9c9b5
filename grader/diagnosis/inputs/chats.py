"""Conversations: the raw turns, and the templated rows that the model gets."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.inputs._stand_in import AsTrlWould, is_raw
from grader.diagnosis.inputs.base import Input
from grader.diagnosis.inputs.tokens import IDS, Line, Tokens
from grader.diagnosis.probes import trl_trainer
from grader.diagnosis.probes.turns import Turns, is_turns
from grader.diagnosis.rows.chat import Chat
from grader.diagnosis.rows.chat_format import ChatFormat
from grader.diagnosis.tasks import CAUSAL, CLASSIFY
from grader.display.style import Picture

# Real data always has a few rows that are too long or that teach nothing. From this share on,
# they are a fault of the pipeline.
NOTABLE_SHARE = 0.05


def share(some: Sequence[Any], among: Sequence[Any]) -> float:
    """Among the typical rows, since the others were picked for being odd."""
    typical = sum(item.typical for item in among)
    return (
        sum(item.typical for item in some) / typical if typical else len(some) / max(len(among), 1)
    )


class Chats(Input):
    name = "chats"
    fields = (IDS, "seq_idx", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")

    @classmethod
    def stand_in(cls, row: Any, tokenizer: Any) -> Any:
        if tokenizer is None or not is_raw(row):
            return None
        answered = any(is_turns(row[name]) or name == "chosen" for name in row if name != "prompt")
        return AsTrlWould(tokenizer, "loop" if answered else "generate")

    @property
    def is_raw(self) -> bool:
        return isinstance(self.exam.pipeline.collate, AsTrlWould)

    @property
    def present(self) -> bool:
        return bool(self.all) or bool(self.turns and self.turns.columns)

    @cached_property
    def format(self) -> ChatFormat | None:
        """None without a tokenizer whose template can write a plain conversation."""
        template = getattr(self.exam.pipeline.trainer, "chat_template", None)
        if not (template or getattr(self.exam.tokenizer, "chat_template", None)):
            return None
        try:
            return ChatFormat(self.exam.tokenizer, template)
        except Exception:  # a template is a program, and may raise anything
            return None

    @cached_property
    def turns(self) -> Turns | None:
        return Turns(self.exam.source) if hasattr(self.exam, "source") else None

    def raw(self, number: int) -> Mapping[str, Any]:
        return self.turns.row(number) if self.turns else {}

    def extremes(self) -> list[int]:
        return self.turns.suspects() if self.turns and self.turns.columns else []

    @cached_property
    def sequences(self) -> list[Chat]:
        """Every text that a causal or a reward model gets. A packed row gives several."""
        tokens, format = Tokens.of(self.exam), self.format
        if format is None or not tokens.present or tokens.task not in (CAUSAL, CLASSIFY, None):
            return []
        return [each for line in tokens.lines for each in self._unpacked(line, format)]

    def _unpacked(self, line: Line, format: ChatFormat) -> Iterator[Chat]:
        batch, places = line.batch, np.flatnonzero(line.real)
        positions = batch.array("position_ids")
        restarts = np.zeros(0, int)
        if positions is not None and positions.shape == batch.array(IDS).shape:
            restarts = np.flatnonzero(positions[line.place][places] == 0)[1:]
        parts = [part for part in np.split(places, restarts) if len(set(line.ids[part])) > 1]
        flattened = len(positions if restarts.size else ()) == 1 and len(parts) == len(
            batch.numbers
        )
        for index, part in enumerate(parts):
            # A batch of pairs has two lines for each row.
            number = batch.numbers[(index if flattened else line.place) % len(batch.numbers)]
            yield Chat.of(line.part(part, number), format)

    @cached_property
    def all(self) -> list[Chat]:
        return [each for each in self.sequences if each.is_chat]

    @cached_property
    def labelled(self) -> list[Chat]:
        """Chats in training, whose labels stand under their own tokens."""
        tokens = Tokens.of(self.exam)
        if not self.exam.trains or (tokens.shift != 0 and tokens.trained):
            return []
        return [chat for chat in self.all if chat.trained is not None]

    @cached_property
    def in_blocks(self) -> bool:
        """Whether the chats are laid end to end, and cut into rows wherever the count runs out."""
        trainer = self.exam.pipeline.trainer
        if trl_trainer.option(trainer, "packing"):
            return bool(trl_trainer.option(trainer, "packing_strategy") != "bfd")
        lengths = [len(chat.ids) for chat in self.all]
        whole = sum(chat.starts_whole for chat in self.all)
        return whole < len(lengths) / 2 < lengths.count(max(lengths, default=0))

    @cached_property
    def whole(self) -> list[Chat]:
        """The chats in training that begin where a chat does."""
        return [] if self.in_blocks else [chat for chat in self.labelled if chat.starts_whole]

    @property
    def only_prompts(self) -> bool:
        """Whether the model is to write the answers itself, as in reinforcement learning."""
        return self.turns is not None and self.turns.columns == ["prompt"]

    @cached_property
    def limit(self) -> int | None:
        """The length at which rows seem to have been cut."""
        if trl_trainer.method(self.exam.pipeline.trainer):
            limit = trl_trainer.option(self.exam.pipeline.trainer, "max_length")
            if any(len(chat.ids) == limit for chat in self.whole):
                return int(limit)
        unfinished = [len(chat.ids) for chat in self.whole if self.stops_short(chat)]
        longest = max((len(chat.ids) for chat in self.whole), default=0)
        return longest if unfinished.count(longest) > len(unfinished) / 2 else None

    def stops_short(self, chat: Chat) -> bool:
        """Whether the chat ends anywhere but after a finished answer."""
        last = chat.answers[-1] if chat.answers else None
        if last is None or chat.dangling:
            return last is None
        if not last.closed:
            return bool(chat.format.closers) and chat.ids[-1] not in self.exam.vocabulary.ends
        return bool(chat.words[last.stop :].any())

    def is_cut(self, chat: Chat) -> bool:
        return len(chat.ids) == self.limit and self.stops_short(chat)

    def picture(self) -> Picture | None:
        paired = any("chosen" in str(name) for name in self.exam.example)
        shown = [] if paired else (self.labelled or self.all)[:1]
        return shown[0].picture() if shown else None
