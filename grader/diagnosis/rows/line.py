"""One row as the model gets it: its tokens, its targets and what they spell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import Evidence
from grader.diagnosis.cells import IDS, MASK, Cells, label_name, leaves, sounds_like_labels
from grader.diagnosis.rows.spelling import Speller
from grader.display.columns import IGNORED, is_sequence
from grader.display.style import Picture
from grader.display.transcript import transcript


class Names(NamedTuple):
    """The fields of a batch that a line is read from; "" for one that it lacks."""

    ids: str
    mask: str
    labels: str


USUAL = Names(IDS, MASK, "labels")
# A model that reads sound or pictures has a target text, and no tokens.
ONLY_LABELS = Names("", "", "labels")


def ids_name(cells: Cells) -> str | None:
    """The cell that holds the token ids: `input_ids`, else the first list of whole numbers."""
    if IDS in cells:
        return IDS
    for name, value in cells.items():
        first = leaves(value[0]) if is_sequence(value) and len(value) else []
        if first and type(first[0]) is int and not sounds_like_labels(name):
            return name
    return None


@dataclass(eq=False)
class Line:
    """One row of a batch. `real` is False on padding, whatever the mask says.

    `ids`, `mask`, `labels` and `real` count padding among their positions. The rest doesn't.
    """

    batch: Batch
    place: int
    number: int
    row: Cells
    ids: np.ndarray
    mask: np.ndarray | None
    # An array, or None.
    labels: Any
    real: np.ndarray
    speller: Speller
    names: Names

    def part(self, places: np.ndarray, number: int) -> Self:
        """One text of the line, without padding, which came from the dataset's row `number`."""
        ids = self.ids[places]
        labels = self.labels[places] if self.per_token else None
        real = np.ones(len(ids), bool)
        return replace(self, number=number, ids=ids, mask=None, labels=labels, real=real)

    @property
    def typical(self) -> bool:
        """False for a row that was picked for being odd."""
        return self.batch.typical

    @property
    def is_transcript(self) -> bool:
        return self.names == ONLY_LABELS

    @property
    def tokens(self) -> np.ndarray:
        return self.ids[self.real]

    @property
    def targets(self) -> np.ndarray:
        return np.zeros(0, int) if self.labels is None else self.labels[self.labels != IGNORED]

    @property
    def per_token(self) -> bool:
        return self.labels is not None and self.labels.shape == self.ids.shape

    @cached_property
    def trained(self) -> Any:
        """For each token, whether it has a target. None without a label for each."""
        return self.labels[self.real] != IGNORED if self.per_token else None

    @property
    def start(self) -> int | None:
        """How many tokens come before the first target. None without a label for each."""
        return int(np.append(self.trained, True).argmax()) if self.per_token else None

    @property
    def padding(self) -> int:
        return int((~self.real).sum())

    @property
    def padded_beforehand(self) -> bool:
        return len(self.stored(IDS)) > len(self.tokens)

    @property
    def altered(self) -> np.ndarray:
        """The positions of text whose label is some other token."""
        return np.flatnonzero((self.labels != IGNORED) & (self.labels != self.ids) & self.real)

    @property
    def wrongly_hidden(self) -> bool:
        """Whether the mask hides the whole row, though there is text in it."""
        return not self.real.any() and len(set(self.ids.tolist())) > 1

    def stored(self, name: str | None) -> list[Any]:
        """A column of the row as it went into the collator; empty if that isn't known."""
        return leaves(self.row[name]) if name is not None and name in self.row else []

    @property
    def stored_labels(self) -> list[Any]:
        return self.stored(label_name(self.row))

    @cached_property
    def pieces(self) -> list[str]:
        return self.speller.pieces(self.tokens.tolist())

    @cached_property
    def text(self) -> str:
        return "".join(self.pieces)

    @cached_property
    def target_text(self) -> str:
        return self.speller.words(self.targets)

    @cached_property
    def later_pieces(self) -> list[int]:
        """The tokens whose letters go on from the letters before them."""
        # Scripts that have no case have no spaces between their words either.
        return [
            at
            for at in range(1, len(self.pieces))
            if self.pieces[at][:1].islower() and self.pieces[at - 1][-1:].isalpha()
        ]

    @cached_property
    def _piece_ends(self) -> np.ndarray:
        return np.cumsum([len(piece) for piece in self.pieces])

    def position(self, character: int) -> int:
        """Of the token that holds this character of `text`."""
        return int(np.searchsorted(self._piece_ends, character, side="right"))

    def spans(self, pattern: re.Pattern[str]) -> list[tuple[int, int]]:
        """The tokens at which each match in `text` starts and stops."""
        matches = pattern.finditer(self.text)
        return [(self.position(match.start()), self.position(match.end())) for match in matches]

    def spelled(self, start: int, stop: int) -> str:
        return repr(self.speller.tokenizer.decode(self.tokens[start:stop].tolist()))

    def picture(self, marks: Any = (), title: str = "", verb: str = "trained") -> Picture:
        """The line as running text."""
        return transcript(
            self.tokens.tolist(),
            self.speller.tokenizer,
            trained=self.trained.tolist() if self.per_token else None,
            title=title or f"What the model gets for row {self.number}",
            mark={int(position) for position in marks},
            verb=verb,
        )

    def evidence(self, marks: Any = ()) -> Evidence | Picture:
        """What a finding shows of the line, with some positions pointed at."""
        cells = tuple((0, int(position)) for position in marks)
        return Evidence(self.as_batch(), [self.number], "model", cells)

    def as_batch(self) -> Cells:
        fields = {
            IDS: None if self.is_transcript else self.ids,
            MASK: self.mask,
            "labels": self.labels,
        }
        return {name: torch.tensor(row[None]) for name, row in fields.items() if row is not None}


def about(lines: Sequence[Line], marks: Any = ()) -> dict[str, Any]:
    """Keywords for a finding about some lines, with the first drawn."""
    return {"rows": [line.number for line in lines], "evidence": lines[0].evidence(marks)}
