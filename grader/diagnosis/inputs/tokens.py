"""Token ids, with their mask and their labels."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from grader.diagnosis.cells import LABEL_NAMES
from grader.diagnosis.inputs.base import Input
from grader.diagnosis.repair import FailedRows
from grader.diagnosis.rows.line import IDS, MASK, Line, about, ids_name
from grader.diagnosis.rows.reading import read_lines, run_length
from grader.diagnosis.rows.spelling import Speller
from grader.diagnosis.tasks import CAUSAL, MASKED, SEQ2SEQ, TAG, Task
from grader.diagnosis.wording import brief
from grader.display.batch import draw
from grader.display.columns import IGNORED
from grader.display.style import Picture
from grader.display.transcript import transcript

__all__ = ["IDS", "MASK", "Line", "Tokens", "essential", "ids_name", "run_length"]

# Tag sets are small, so a label above this is taken for a token id.
MAX_TAG = 200
# Shares that make a pattern the rule: with few exceptions, and with truncated or odd rows too.
NEARLY_ALL, MOST = 0.9, 0.7
# Masked language modelling shows the mask token at 8 in 10 of its targets; no other task at any.
MIN_MASKED_SHARE = 0.25
# Fewer rows could share a pattern by chance, and more would tell no more.
MIN_ROWS, _MAX_SAMPLE = 8, 64


class Tokens(Input):
    name = "tokens"
    fields = (IDS, MASK, "token_type_ids", "position_ids", "seq_idx", "decoder_input_ids")
    plain = True

    @classmethod
    def name_parts(cls, output: Any) -> dict[str, Any]:
        """Name the parts of a tuple by custom: ids first, a mask of the same shape, labels last."""
        parts = list(output) if isinstance(output, tuple | list) else [output]
        named: dict[str, Any] = {}
        if parts and isinstance(parts[0], Mapping):
            if len(parts) > 1 and isinstance(parts[1], Mapping):
                return {}
            named = dict(parts.pop(0))
        parts = [part for part in parts if torch.is_tensor(part)]
        if not named:
            wide = [i for i, p in enumerate(parts) if p.ndim >= 2 and not p.is_floating_point()]
            if not wide:
                return {}
            ids = named[IDS] = parts.pop(wide[0])
            for place, part in enumerate(parts):
                if part.shape == ids.shape and not part.is_meta and _could_be_a_mask(part.cpu()):
                    named[MASK] = parts.pop(place)
                    break
        if len(parts) == 1:
            named.setdefault("labels", parts[0])
        return named

    def extremes(self) -> list[int]:
        """A row that opens with one token twice, and rows out of step with their ids."""
        ids = self.exam.columns.get(IDS)
        if ids is None:
            return []
        rows = ids.index[ids.doubled][:1].tolist()
        for column in self.exam.columns.values():
            if len(column.index) == len(ids.index):
                differs = column.length != ids.length
                rows += ids.index[[differs.argmax(), differs.argmin()]].tolist()
        return rows

    def picture(self) -> Picture | None:
        """A row with its trained span marked; for a model with a decoder, its target too."""
        tokenizer = self.exam.tokenizer
        line = next(iter(self.trained or [line for line in self.lines if line.real.any()]), None)
        if line is None:
            return None
        title = f"Row {line.number}, as the model gets it"
        if tokenizer is None or not line.per_token or self.task not in (CAUSAL, MASKED):
            return self._beside_its_labels(line, title)
        trained = (line.labels != IGNORED)[line.real]
        trained[0] &= self.task is not CAUSAL
        return transcript(line.tokens.tolist(), tokenizer, trained=trained.tolist(), title=title)

    def _beside_its_labels(self, line: Line, title: str) -> Picture:
        tokenizer = self.exam.tokenizer
        if tokenizer is None or self.task is TAG:
            return draw(line.as_batch(), tokenizer, title=title, row_numbers=[line.number])
        if self.task is not SEQ2SEQ or line.labels is None:
            label = "" if line.labels is None else f", with the label {brief(line.labels)}"
            return transcript(line.tokens.tolist(), tokenizer, title=title + label)
        ids = [*line.tokens.tolist(), *line.targets.tolist()]
        trained = [place >= len(line.tokens) for place in range(len(ids))]
        return transcript(ids, tokenizer, trained=trained, title=f"{title}, and then its target")

    @cached_property
    def lines(self) -> list[Line]:
        return read_lines(self.exam.batches, self.exam.vocabulary, self.speller)

    @cached_property
    def labelled(self) -> list[Line]:
        """Lines that have tokens and a sequence of whole-number labels."""
        lines = (line for line in self.lines if line.labels is not None and line.real.any())
        return [line for line in lines if line.labels.ndim == 1 and line.labels.dtype.kind == "i"]

    @cached_property
    def trained(self) -> list[Line]:
        """Lines that have targets, in the shape that a language model needs."""
        lines = (line for line in self.labelled if line.per_token or self.task is not CAUSAL)
        return [line for line in lines if len(line.targets)]

    @cached_property
    def sample(self) -> list[Line]:
        """Ordinary lines, few enough for their text to be read."""
        lines = [line for line in self.lines if line.batch.typical and line.real.any()]
        step = max(1, math.ceil(len(lines) / _MAX_SAMPLE))
        return lines[::step]

    @cached_property
    def speller(self) -> Speller:
        return Speller(self.exam.tokenizer)

    def wording(self, name: str) -> dict[Line, str]:
        """What the sample's ids or labels spell, without special tokens; nothing if too few."""
        if name not in self._wordings:
            tokenizer, specials = self.exam.tokenizer, self.exam.vocabulary.specials
            lines = self.sample if tokenizer is not None and len(self.sample) >= MIN_ROWS else []
            size, texts = self.exam.vocabulary.size, self._wordings.setdefault(name, {})
            for line in lines:
                ids = (line.tokens if name == IDS else line.targets).tolist()
                ids = [int(token) for token in ids if 0 <= token < size and token not in specials]
                texts[line] = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return self._wordings[name]

    @cached_property
    def _wordings(self) -> dict[str, dict[Line, str]]:
        return {}

    @property
    def ends(self) -> set[int]:
        """The tokens that end a target."""
        return self.exam.vocabulary.ends

    def learns_to_stop(self, line: Line) -> bool:
        words = self.exam.vocabulary
        # A chat template ends a turn with a token of its own, sometimes followed by a newline.
        closing = set(line.targets[-2:].tolist()) - {words.special("unk"), words.special("pad")}
        taught = line.labels[int(self.task is CAUSAL) :].tolist()
        return bool(self.ends.intersection(taught) or closing & words.specials)

    @cached_property
    def decoder_lag(self) -> int | None:
        """How many steps late the decoder is shown the labels, where it should be one."""
        batch = self.exam.batches[0]
        labels, shown = batch.array("labels"), batch.array("decoder_input_ids")
        if not self.labelled or shown is None or labels is None or shown.shape != labels.shape:
            return None
        for steps in (1, 0, 2):
            early = labels[:, : labels.shape[1] - steps]
            same = (early == shown[:, steps:])[early != IGNORED]
            # One target for each row may match by chance.
            if len(same) > len(labels) and same.all():
                return steps
        return None

    @cached_property
    def opened_with_the_start(self) -> list[Line]:
        """Lines whose labels begin with the token that the model starts its decoder from."""
        model = self.exam.model
        start = model.setting("decoder_start_token_id") if model else None
        return [
            x for x in self.trained if len(x.targets) > 1 and x.labels[0] == start != x.labels[1]
        ]

    def about(self, lines: Sequence[Line], marks: Any = (), column: str = "") -> dict[str, Any]:
        """Keywords for a finding about some lines' labels or `column`, with the first drawn."""
        return {"column": column or self.exam.label_column, **about(lines, marks)}

    def agreement(self, shift: int = 0) -> float:
        """The share of targets that equal the token `shift` places to their right."""
        same = total = 0
        for line in self.labelled:
            places = np.flatnonzero(line.labels != IGNORED)
            places = places[(places + shift >= 0) & (places + shift < len(line.ids))]
            places = places[line.real[places + shift]]
            same += int((line.labels[places] == line.ids[places + shift]).sum())
            total += len(places)
        return same / total if total else 0.0

    @cached_property
    def shift(self) -> int | None:
        """How far the labels are ahead of the tokens; None unless they are a copy of them."""
        return next((step for step in (0, 1, -1) if self.agreement(step) > NEARLY_ALL), None)

    @cached_property
    def data_task(self) -> Task | None:
        """The task that the labels look made for."""
        lines, words = self.labelled, self.exam.vocabulary
        if not any(len(line.targets) for line in lines):
            return None
        targets = np.concatenate([line.targets for line in lines])
        ended = np.mean([not words.ends.isdisjoint(line.targets[-1:].tolist()) for line in lines])
        text = targets.max() > MAX_TAG or (ended > NEARLY_ALL and words.tokenizer is not None)
        if not all(line.per_token for line in lines):
            flags = set(targets.tolist()) <= {0, 1} or all(len(line.targets) <= 1 for line in lines)
            return None if flags else SEQ2SEQ if text else TAG
        # What the model is shown where the label is some other token.
        shown = np.concatenate([line.ids[line.altered] for line in lines])
        if (shown == words.special("mask")).sum() > MIN_MASKED_SHARE * len(shown):
            return MASKED
        if self.shift is not None:
            return CAUSAL
        # Without a tokenizer, the mask token is known by filling most of those places.
        commonest = np.unique(shown, return_counts=True)[1].max(initial=0)
        if words.tokenizer is None and commonest > max(1, len(shown) / 2):
            return MASKED
        return SEQ2SEQ if text else TAG

    @cached_property
    def task(self) -> Task | None:
        """The task whose conventions the labels must follow; None if the loss is the user's."""
        model = self.exam.model
        if model and (model.task or "labels" not in model.parameters):
            return model.task
        return None if any(batch.guessed for batch in self.exam.batches) else self.data_task

    @property
    def texts(self) -> list[str]:
        """The fields that hold a text of their own."""
        return [IDS, "labels"] if self.exam.trains and self.task is SEQ2SEQ else [IDS]


def essential(failed: FailedRows) -> tuple[str | None, ...]:
    """The columns without which there is nothing to train on."""
    return (*Tokens.fields, *LABEL_NAMES, ids_name(failed.sample))


def _could_be_a_mask(values: Any) -> bool:
    if not values.numel() or not ((values == 0) | (values == 1)).all():
        return False
    steps = values.long().diff().abs().sum(-1)
    return bool((steps <= 1).all() and (values[..., 0].all() or values[..., -1].all()))
