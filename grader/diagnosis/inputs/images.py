"""Pictures: as they are stored, as `pixel_values`, and with their boxes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from grader.diagnosis.batch import Batch
from grader.diagnosis.inputs.base import Input
from grader.diagnosis.probes.originals import Originals
from grader.display.batch import draw
from grader.display.images import SMALLEST_SIDE, numbers
from grader.display.style import Picture

PIXELS = "pixel_values"
# Enough to judge the scale by, and the suspect batches come on top.
_MOST_TYPICAL_BATCHES = 8
# How many pictures are looked at closely.
_MOST_COMPARED = 32


@dataclass(frozen=True)
class Frame:
    """One picture or tile of a batch, as (channels, pixels) without its padding, or whole."""

    number: int
    batch: Batch
    values: np.ndarray


@dataclass(frozen=True)
class Things:
    """What a detector is told of one picture. A box is centre, width and height."""

    number: int
    batch: Batch
    classes: np.ndarray
    boxes: np.ndarray
    # The share of the labelled area's width and height that isn't padding.
    filled: np.ndarray


class Images(Input):
    name = "images"
    fields = (PIXELS, "pixel_mask", "pixel_attention_mask", "image_grid_thw", "image_sizes")

    @classmethod
    def name_parts(cls, output: Any) -> dict[str, Any]:
        """torchvision's datasets give (pictures, classes)."""
        parts = list(output) if isinstance(output, tuple | list) else [output]
        if not parts or len(parts) > 2 or not all(map(torch.is_tensor, parts)):
            return {}
        looks_so = parts[0].ndim == 4 and parts[0].is_floating_point()
        return dict(zip((PIXELS, "labels"), parts, strict=False)) if looks_so else {}

    @cached_property
    def processor(self) -> Any:
        processor = self.exam.pipeline.processor
        processor = getattr(processor, "image_processor", processor)
        return processor if hasattr(processor, "do_rescale") else None

    @cached_property
    def normalization(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and standard deviation that the processor takes out of values from 0 to 1."""
        if not getattr(self.processor, "do_normalize", False):
            return None
        mean, std = map(np.atleast_1d, (self.processor.image_mean, self.processor.image_std))
        return (mean, std) if mean.max() <= 1 else None

    def setting(self, name: str) -> Any:
        """A value in the config of the part of a library model that sees."""
        model = self.exam.model
        if model is None or not model.standard:
            return None
        parts = [getattr(model.config, n, None) for n in ("vision_config", "encoder")]
        return next((getattr(c, name) for c in (*parts, model.config) if hasattr(c, name)), None)

    @cached_property
    def originals(self) -> Originals:
        return Originals(self.exam.pipeline)

    def extremes(self) -> list[int]:
        """The first stored picture of each mode, the smallest, and the largest."""
        firsts: dict[str, int] = {}
        areas: dict[int, int] = {}
        for number, cells in self.originals.survey(raw_pictures):
            for image in (image for cell in cells.values() for image in raw_pictures(cell)):
                firsts.setdefault(image.mode, number)
                areas[number] = image.width * image.height
        if areas and self.originals.surveyed < self.originals.size:
            self.exam.pipeline.note(
                f"Modes and sizes were read of the first {self.originals.surveyed:,} pictures only."
            )
        ends = [pick(areas, key=areas.__getitem__) for pick in (min, max)] if areas else []
        return [*firsts.values(), *ends]

    @cached_property
    def frames(self) -> list[Frame]:
        typical = [batch for batch in self.exam.batches if batch.typical]
        skipped = set(typical[_MOST_TYPICAL_BATCHES:])
        return [f for batch in self.exam.batches if batch not in skipped for f in _frames(batch)]

    @cached_property
    def in_colour(self) -> list[Frame]:
        """Some rows' pictures as (3, height, width), from batches that have one for each row."""
        found: dict[int, Frame] = {}
        for batch in self.exam.batches:
            pictures = unpadded(batch) if len(found) < _MOST_COMPARED else []
            if len(pictures) != len(batch.numbers):
                continue
            for number, picture in zip(batch.numbers, pictures, strict=True):
                sound = min(picture.shape[1:]) >= SMALLEST_SIDE and np.isfinite(picture).all()
                if sound and len(picture) == 3:
                    found.setdefault(number, Frame(number, batch, picture.astype(np.float32)))
        return list(found.values())[:_MOST_COMPARED]

    @cached_property
    def things(self) -> list[Things]:
        return [each for batch in self.exam.batches for each in _things(batch)]

    def drawn(self, batch: Batch, rows: list[int]) -> Picture | None:
        """Some of a batch's rows, as the model gets them."""
        places = [batch.numbers.index(number) for number in rows if number in batch.numbers][:4]
        held = {name: batch.fields[name] for name in (PIXELS, "labels") if name in batch.fields}
        if not places or PIXELS not in held or len(held[PIXELS]) != len(batch.numbers):
            return None
        if "input_ids" in batch.fields or len(held.get("labels", ())) != len(batch.numbers):
            held.pop("labels", None)
        some = {name: [values[place] for place in places] for name, values in held.items()}
        return draw(
            some, self.exam.pipeline.processor, row_numbers=[batch.numbers[p] for p in places]
        )

    def picture(self) -> Picture | None:
        batch = next(batch for batch in self.exam.batches if PIXELS in batch.fields)
        return self.drawn(batch, batch.numbers)


def raw_pictures(cell: Any) -> list[Image.Image]:
    """What a cell holds of PIL pictures, or of arrays as a file gives them."""
    items = cell if isinstance(cell, list) else [cell]
    if not items or not _is_raw(items[0]):
        return []
    return [Image.fromarray(i) if isinstance(i, np.ndarray) else i for i in items if _is_raw(i)]


def _is_raw(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == np.uint8:
        flat = value.ndim == 2 or value.shape[2:] in ((3,), (4,))
        return flat and min(value.shape[:2]) >= SMALLEST_SIDE
    return isinstance(value, Image.Image)


def unpadded(batch: Batch) -> list[np.ndarray]:
    """Each picture as (channels, height, width), without what `pixel_mask` marks as padding."""
    values, mask = batch.array(PIXELS), batch.array("pixel_mask")
    if values is None or values.ndim != 4:
        return []
    if mask is None or mask.shape != (len(values), *values.shape[2:]):
        return list(values)
    return [x[:, real.any(1)][:, :, real.any(0)] for x, real in zip(values, mask, strict=True)]


def _frames(batch: Batch) -> Iterator[Frame]:
    values, mask = batch.array(PIXELS), batch.array("pixel_mask")
    if values is None or values.ndim not in (4, 5) or not batch.numbers:
        return
    for place, row in enumerate(values):
        number = batch.numbers[place * len(batch.numbers) // len(values)]
        for tile in row if row.ndim == 4 else [row]:
            masked = mask is not None and mask.shape == (len(values), *tile.shape[1:])
            pixels = tile[:, mask[place] != 0] if masked else tile.reshape(len(tile), -1)
            if pixels.any() and np.isfinite(pixels).all():  # tiles of zeros are padding
                yield Frame(number, batch, np.asarray(pixels, np.float32))


def is_annotated(labels: Any) -> bool:
    """Whether these are labels as DETR and its kin take them."""
    return isinstance(labels, list | tuple) and all(
        isinstance(label, Mapping)
        and all(torch.is_tensor(label.get(k)) for k in ("class_labels", "boxes"))
        for label in labels
    )


def _things(batch: Batch) -> Iterator[Things]:
    labels: Any = batch.fields.get("labels")
    mask = batch.array("pixel_mask")
    if not is_annotated(labels) or len(labels) != len(batch.numbers):
        return
    for place, (number, label) in enumerate(zip(batch.numbers, labels, strict=True)):
        boxes, filled = numbers(label["boxes"]), np.ones(2)
        if mask is not None and mask.ndim == 3 and "size" in label:
            real = np.array([mask[place, 0].sum(), mask[place, :, 0].sum()])
            filled = np.minimum(real / numbers(label["size"])[::-1], 1)
        if boxes.size % 4 == 0:
            yield Things(
                number, batch, numbers(label["class_labels"]), boxes.reshape(-1, 4), filled
            )
