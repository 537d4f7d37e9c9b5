"""Preference pairs, as the model gets them: after the template and the cut."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.inputs.base import Input
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.inputs.tokens import IDS, MASK, Tokens
from grader.diagnosis.probes import trl_trainer
from grader.diagnosis.rows.chat import Chat
from grader.diagnosis.rows.line import USUAL, Line, Names
from grader.diagnosis.rows.reading import read_batch
from grader.display.columns import IGNORED
from grader.display.style import Picture
from grader.display.transcript import shared_length, side_by_side

SIDES = ("chosen", "rejected")


@dataclass(frozen=True, eq=False)
class Pair:
    """Two lines without padding. Those of a reward model, which judges all, have no labels."""

    chosen: Line
    rejected: Line

    @property
    def number(self) -> int:
        return self.chosen.number

    @property
    def typical(self) -> bool:
        return self.chosen.typical

    @property
    def sides(self) -> tuple[Line, Line]:
        return self.chosen, self.rejected

    @property
    def same(self) -> bool:
        return np.array_equal(self.chosen.ids, self.rejected.ids)

    @property
    def parting(self) -> int:
        return shared_length(self.chosen.ids.tolist(), self.rejected.ids.tolist())


def field_of(names: Any, side: str, *words: str) -> str | None:
    """The name that holds `side` and one of `words`, such as `input_ids_chosen`."""
    named = (n for n in names if side in str(n) and "prompt" not in str(n))
    return next((name for name in named if any(word in name for word in words)), None)


class Pairs(Input):
    name = "preference pairs"
    fields = (IDS, "completion_mask")

    @property
    def present(self) -> bool:
        return bool(self.all)

    @cached_property
    def all(self) -> list[Pair]:
        found = {pair.number: pair for b in reversed(self.exam.batches) for pair in self._read(b)}
        return [found[number] for number in sorted(found)]

    def _read(self, batch: Batch) -> Iterator[Pair]:
        sides = self._apart(batch) or self._stacked(batch)
        if sides and len(sides[0]) == len(sides[1]) == len(batch.numbers):
            for number, chosen, rejected in zip(batch.numbers, *sides, strict=True):
                yield Pair(self._side(chosen, number), self._side(rejected, number))

    def _side(self, line: Line, number: int) -> Line:
        side, format = line.part(np.flatnonzero(line.real), number), Chats.of(self.exam).format
        return Chat.of(side, format) if format else side

    def _lines(self, batch: Batch, names: Names) -> list[Line]:
        return read_batch(batch, Tokens.of(self.exam).speller, names)

    def _in_own_fields(self, batch: Batch, side: str) -> list[Line]:
        words = ("ids", "attention", "labels")
        names = Names(*(field_of(batch.fields, side, word) or "" for word in words))
        return self._lines(batch, names) if names.ids else []

    @cached_property
    def labelled(self) -> list[Line]:
        """The sides that have a field of labels to themselves, with their padding."""
        batches = self.exam.batches
        lines = (x for batch in batches for side in SIDES for x in self._in_own_fields(batch, side))
        return [line for line in lines if line.per_token]

    def _apart(self, batch: Batch) -> list[list[Line]]:
        sides = [self._in_own_fields(batch, side) for side in SIDES]
        return [self._after_prompts(batch, answers) for answers in sides] if all(sides) else []

    def _after_prompts(self, batch: Batch, answers: list[Line]) -> list[Line]:
        """TRL 0.24's DPO collator leaves it to the loss to join each prompt to its answer."""
        prompts = self._lines(batch, Names(f"prompt_{IDS}", f"prompt_{MASK}", ""))
        trainer = self.exam.pipeline.trainer
        if not prompts or trl_trainer.method(trainer) != "DPO" or answers[0].per_token:
            return answers
        limit = trl_trainer.option(trainer, "max_length")
        keeps_end = limit and trl_trainer.option(trainer, "truncation_mode") == "keep_end"
        kept = slice(-limit, None) if keeps_end else slice(limit)
        joined = []
        for prompt, answer in zip(prompts, answers, strict=True):
            ids = np.append(prompt.tokens, answer.tokens)[kept]
            labels = np.append(np.full_like(prompt.tokens, IGNORED), answer.tokens)[kept]
            joined.append(replace(answer, ids=ids, labels=labels, real=np.ones(len(ids), bool)))
        return joined

    def _stacked(self, batch: Batch) -> list[list[Line]]:
        """All the chosen rows, and then all the rejected ones, as TRL's collators have them."""
        count = len(batch.numbers)
        if not all(any(side in str(name) for name in self.exam.example) for side in SIDES):
            return []
        lines = self._lines(_with_labels(batch), USUAL)
        if len(lines) != 2 * count:
            return []
        ours = type(self.exam.pipeline.collate).__module__.startswith(("trl.", "grader."))
        halves, alternate = [lines[:count], lines[count:]], [lines[::2], lines[1::2]]
        return halves if ours else max(halves, alternate, key=_likeness)

    def raw(self, number: int) -> Mapping[str, Any]:
        return Chats.of(self.exam).raw(number)

    @cached_property
    def limit(self) -> int:
        return max(len(side.ids) for pair in self.all for side in pair.sides)

    def is_cut(self, pair: Pair) -> bool:
        """Whether a side has the greatest length, and there is more to it in the dataset."""
        if all(len(side.ids) < self.limit for side in pair.sides):
            return False
        row = self.raw(pair.number)
        prompt, chosen, rejected = (trl_trainer.ids_of(row, part) for part in ("prompt", *SIDES))
        if chosen and rejected:
            stored = len(prompt) + max(len(chosen), len(rejected))
            if stored > self.limit or trl_trainer.method(self.exam.pipeline.trainer):
                return stored > self.limit and chosen != rejected
        ended = not self.exam.vocabulary.specials.isdisjoint(pair.chosen.ids[-2:].tolist())
        differ = "chosen" not in row or row["chosen"] != row["rejected"]
        return pair.same and differ and not ended

    def drawn(self, pair: Pair, mark: Any = ()) -> Picture | None:
        if self.exam.tokenizer is None:
            return None
        pictures = [
            side.picture(mark, f"Row {pair.number}, {name}, as the model gets it", "scored")
            for name, side in zip(SIDES, pair.sides, strict=True)
        ]
        return side_by_side(*pictures)

    def about(self, pairs: Sequence[Pair], mark: Any = ()) -> dict[str, Any]:
        return {"rows": [pair.number for pair in pairs], "evidence": self.drawn(pairs[0], mark)}

    def picture(self) -> Picture | None:
        return self.drawn(self.all[0])


def _likeness(sides: list[list[Line]]) -> int:
    pairs = zip(*sides, strict=True)
    return sum(shared_length(a.tokens.tolist(), b.tokens.tolist()) for a, b in pairs)


def _with_labels(batch: Batch) -> Batch:
    """TRL marks the scored tokens in a `completion_mask`, where others have labels."""
    ids, scored = batch.tensor(IDS), batch.tensor("completion_mask")
    if "labels" in batch.fields or ids is None or scored is None or ids.shape != scored.shape:
        return batch
    return batch.with_fields({"labels": ids.masked_fill(scored == 0, IGNORED)})
