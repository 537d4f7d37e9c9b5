"""Preference pairs, as the model gets them: after the template and the cut."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.inputs.base import Input
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.inputs.tokens import IDS, MASK
from grader.diagnosis.probes import trl_trainer
from grader.display.columns import IGNORED
from grader.display.style import Picture
from grader.display.transcript import shared_length, side_by_side, transcript

SIDES = ("chosen", "rejected")


@dataclass(frozen=True, eq=False)
class Side:
    ids: list[int]
    # Where the scored tokens begin. None if the whole text is judged, as by a reward model.
    start: int | None


@dataclass(frozen=True, eq=False)
class Pair:
    number: int
    chosen: Side
    rejected: Side
    typical: bool

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.chosen, self.rejected

    @property
    def same(self) -> bool:
        return self.chosen.ids == self.rejected.ids

    @property
    def parting(self) -> int:
        return shared_length(self.chosen.ids, self.rejected.ids)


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
                yield Pair(number, chosen, rejected, batch.typical)

    def _apart(self, batch: Batch) -> list[list[Side]]:
        """Each side in fields of its own."""
        sides = []
        for side in SIDES:
            names = [field_of(batch.fields, side, word) for word in ("ids", "attention", "labels")]
            ids, mask, labels = (batch.array(name) if name else None for name in names)
            if ids is None or ids.ndim != 2:
                return []
            sides.append(_sides(ids, mask, None if labels is None else labels != IGNORED))
        return [self._after_prompts(batch, answers) for answers in sides]

    def _after_prompts(self, batch: Batch, answers: list[Side]) -> list[Side]:
        """TRL 0.24's DPO collator leaves it to the loss to join each prompt to its answer."""
        ids, trainer = batch.array(f"prompt_{IDS}"), self.exam.pipeline.trainer
        if ids is None or trl_trainer.method(trainer) != "DPO" or answers[0].start is not None:
            return answers
        prompts = _sides(ids, batch.array(f"prompt_{MASK}"), None)
        limit = trl_trainer.option(trainer, "max_length")
        keeps_end = trl_trainer.option(trainer, "truncation_mode") == "keep_end"
        joined = []
        for prompt, answer in zip(prompts, answers, strict=True):
            whole = prompt.ids + answer.ids
            skipped = max(0, len(whole) - limit) if limit and keeps_end else 0
            joined.append(Side(whole[skipped:][:limit], max(0, len(prompt.ids) - skipped)))
        return joined

    def _stacked(self, batch: Batch) -> list[list[Side]]:
        """All the chosen rows, and then all the rejected ones, as TRL's collators have them."""
        ids, count = batch.array(IDS), len(batch.numbers)
        paired = all(any(side in str(name) for name in self.exam.example) for side in SIDES)
        ours = type(self.exam.pipeline.collate).__module__.startswith(("trl.", "grader."))
        if ids is None or ids.ndim != 2 or len(ids) != 2 * count or not paired:
            return []
        sides = _sides(ids, batch.array(MASK), _scored(batch))
        halves, alternate = [sides[:count], sides[count:]], [sides[::2], sides[1::2]]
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
        ended = not self.exam.vocabulary.specials.isdisjoint(pair.chosen.ids[-2:])
        differ = "chosen" not in row or row["chosen"] != row["rejected"]
        return pair.same and differ and not ended

    def drawn(self, pair: Pair, mark: Any = ()) -> Picture | None:
        if self.exam.tokenizer is None:
            return None
        pictures = [
            transcript(
                side.ids,
                self.exam.tokenizer,
                trained=None
                if side.start is None
                else [n >= side.start for n in range(len(side.ids))],
                title=f"Row {pair.number}, {name}, as the model gets it",
                mark=set(mark),
                verb="scored",
            )
            for name, side in zip(SIDES, pair.sides, strict=True)
        ]
        return side_by_side(*pictures)

    def about(self, pairs: Sequence[Pair], mark: Any = ()) -> dict[str, Any]:
        return {"rows": [pair.number for pair in pairs], "evidence": self.drawn(pairs[0], mark)}

    def picture(self) -> Picture | None:
        return self.drawn(self.all[0])


def _sides(ids: np.ndarray, mask: Any, scored: Any) -> list[Side]:
    real = mask != 0 if mask is not None and mask.shape == ids.shape else np.ones(ids.shape, bool)
    sides = []
    for place, row in enumerate(ids):
        start = None
        if scored is not None and scored.shape == ids.shape:
            start = int(np.append(scored[place][real[place]] != 0, True).argmax())
        sides.append(Side(row[real[place]].tolist(), start))
    return sides


def _likeness(sides: list[list[Side]]) -> int:
    return sum(shared_length(a.ids, b.ids) for a, b in zip(*sides, strict=True))


def _scored(batch: Batch) -> Any:
    labels = batch.array("labels")
    return batch.array("completion_mask") if labels is None else labels != IGNORED
