"""Each picture that the model gets, beside its file and what the processor makes of that."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.provenance import (
    MIN_RESEMBLANCE,
    Deviation,
    Provenance,
    correlation,
)
from grader.diagnosis.inputs.images import PIXELS, Frame, Images

MOVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirrored": lambda values: values[..., ::-1],
    "upside down": lambda values: values[..., ::-1, :],
    "turned to the left": lambda values: np.rot90(values, 1, (-2, -1)),
    "turned to the right": lambda values: np.rot90(values, -1, (-2, -1)),
    "transposed": lambda values: values.swapaxes(-2, -1),
}
_NEGATIVE = "a negative, with light for dark"
_CHANGES = {"": lambda values: values, **MOVES, _NEGATIVE: lambda values: 1 - values}
# Pictures this alike show the same part of the scene.
SAME_PICTURE = 0.98
# Fewer pictures could agree by chance, and more would tell no more.
ENOUGH_PICTURES = 8
# Jitter gives each picture a contrast of its own. Without it they differ by less than this share.
MAX_SCATTER = 0.05
_THUMBNAIL, _SUFFIXES = 128, (".jpg", ".jpeg", ".png", ".webp", ".bmp")


@dataclass(frozen=True)
class Pair:
    """A row's picture as the model gets it, and the cell that it is stored in."""

    frame: Frame
    column: str
    cell: Any
    thumbnail: Image.Image

    @property
    def stored(self) -> np.ndarray:
        """As (3, height, width), from 0 to 1."""
        return np.asarray(self.thumbnail, np.float32).transpose(2, 0, 1) / 255


@dataclass(frozen=True)
class Match:
    """A picture beside the one expected, both coarse, after the change that fits them best."""

    frame: Frame
    got: np.ndarray
    expected: np.ndarray
    change: str

    @property
    def likeness(self) -> float:
        return likeness(self.got, self.expected)


class PictureProvenance(Provenance):
    def __init__(self, exam: Exam) -> None:
        super().__init__(exam)
        self.images = Images.of(exam)
        self.present = self.images.present

    @cached_property
    def pairs(self) -> list[Pair]:
        """For rows that store one picture. Beside a second, there is no telling which is read."""
        found = []
        for frame in self.images.in_colour:
            cells = self.images.originals.row(frame.number, _is_file)
            for column, cell in cells.items() if len(cells) == 1 else ():
                if thumbnail := _thumbnail(cell):
                    found.append(Pair(frame, column, cell, thumbnail))
        return found

    @cached_property
    def matches(self) -> list[Match]:
        return [self._match(pair) for pair in self.pairs[:ENOUGH_PICTURES]]

    def _match(self, pair: Pair) -> Match:
        """The processor's own crop where that fits; else the whole picture may have been taken."""
        got, tried = _coarse(pair.frame.values), []
        for expected in map(_coarse, [*self._processed(pair), pair.stored]):
            tried += [Match(pair.frame, got, do(expected), name) for name, do in _CHANGES.items()]
        unchanged = (each for each in tried if not each.change and each.likeness > SAME_PICTURE)
        return next(unchanged, None) or max(tried, key=lambda match: match.likeness)

    def _processed(self, pair: Pair) -> list[np.ndarray]:
        """What the processor makes of the picture, brought back to the range from 0 to 1."""
        if not self.images.normalization:
            return []
        mean, std = (values[:, None, None] for values in self.images.normalization)
        try:
            made = np.asarray(self.images.processor(pair.thumbnail, do_rescale=True)[PIXELS][0])
        except Exception:  # some processors need more than a picture
            return []
        return [made * std + mean] if made.ndim == 3 and len(made) == 3 else []

    @cached_property
    def normalization(self) -> tuple[float, float] | None:
        """The mean and the standard deviation that really were taken out, if all pictures agree."""
        alike = [match for match in self.matches if match.likeness > SAME_PICTURE]
        if len(alike) < ENOUGH_PICTURES / 2 or any(match.change == _NEGATIVE for match in alike):
            return None
        stds = np.array([_contrast(match.expected) / _contrast(match.got) for match in alike])
        means = [m.expected.mean() - m.got.mean() * std for m, std in zip(alike, stds, strict=True)]
        if np.std(stds) > MAX_SCATTER * np.mean(stds) or np.std(means) > MAX_SCATTER:
            return None
        return float(np.mean(means)), float(np.mean(stds))

    @cached_property
    def change(self) -> str:
        """What was done to every picture, such as "mirrored"; "" if there is no such thing."""
        changes = {each.change if each.likeness > SAME_PICTURE else "" for each in self.matches}
        return changes.pop() if len(changes) == 1 else ""

    @cached_property
    def tint_correlation(self) -> float | None:
        """Whether the pictures that are stored redder arrive redder: from 1 to -1, for bluer.

        Crops and jitter weaken it, and never reverse it. None where the pictures are grey, or
        are negatives, in which every colour is reversed.
        """
        stored = np.array([_tint(pair.stored) for pair in self.pairs])
        if len(stored) < ENOUGH_PICTURES or stored.std() < 1 / 255 or self.change == _NEGATIVE:
            return None
        return correlation(stored, np.array([_tint(pair.frame.values) for pair in self.pairs]))

    def deviation(self) -> Deviation | None:
        frames = [match.frame for match in self.matches]
        if len(frames) < ENOUGH_PICTURES or any(frame.batch.repaired for frame in frames):
            return None
        typical = np.median([match.likeness for match in self.matches])
        unlike = self.images.normalization and typical < MIN_RESEMBLANCE
        if not (self.change or unlike) or not self.is_steady(frames[0].batch, PIXELS):
            return None
        how = f"is {self.change}" if self.change else "doesn't resemble what the processor makes"
        rows = [frame.number for frame in frames]
        evidence = self.images.drawn(frames[0].batch, rows)
        # A turn may follow the camera's note on how it was held.
        often_meant = self.change not in ("transposed", _NEGATIVE)
        return Deviation(PIXELS, how, rows, evidence, often_meant)


def likeness(picture: np.ndarray, other: np.ndarray) -> float:
    """Their correlation: 1 if they differ only in size, brightness and contrast."""
    return correlation(*(_coarse(each).reshape(len(each), -1) for each in (picture, other)))


def roughness(picture: np.ndarray) -> float:
    """How far neighbouring pixels are apart. It needs no file to compare with."""
    return float(sum(np.abs(np.diff(picture, axis=axis)).mean() for axis in (1, 2)))


def _coarse(picture: np.ndarray) -> np.ndarray:
    """Each channel as 8 by 8 averages, in which the way of resizing no longer shows."""
    return torch.nn.functional.adaptive_avg_pool2d(torch.tensor(picture.copy()).float(), 8).numpy()


def _contrast(picture: np.ndarray) -> float:
    return float(picture.std(axis=(1, 2)).mean())


def _tint(picture: np.ndarray) -> float:
    return float((picture[0] - picture[2]).mean())


def _is_file(cell: Any) -> bool:
    """Unlike an array, a PIL picture or a file says which of its channels is red."""
    named = isinstance(cell, str | Path) and str(cell).lower().endswith(_SUFFIXES)
    return named or isinstance(cell, Image.Image)


def _thumbnail(cell: Any) -> Image.Image | None:
    try:
        with nullcontext(cell) if isinstance(cell, Image.Image) else Image.open(cell) as image:
            small = image.convert("RGB")
    except (OSError, ValueError):  # the path may be relative to a folder that we don't know
        return None
    small.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return small
