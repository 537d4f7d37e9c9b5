"""Boxes and masks say where things are. An augmentation that flips or turns the picture has to move
them with it, or part of the time they point at the wrong place.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.picture_provenance import MOVES, likeness
from grader.diagnosis.experiments.recollating import drawn_anew, first_batches
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.images import Images, is_annotated, unpadded
from grader.diagnosis.wording import name_rows
from grader.display.images import numbers

CAUSE = Cause(
    "labels-not-moved",
    "The picture is flipped, and its labels aren't",
    lesson="14_images",
    cure="Put the picture and its boxes or mask through one augmentation, together.",
    rank=306,
    symptoms=("A detector or a segmentation model gets worse with augmentation",),
    example=Example(
        """
          import random
          import torch
          from PIL import Image
          from grader import kit

          processor, model = kit.detr_processor(), kit.tiny_detr()
          dataset = kit.scenes(8, SEED)

          def collator(rows):
              images, labels = [], []
              for row in rows:
                  image, corners = row["image"], torch.tensor(row["corners"]).reshape(-1, 2, 2)
                  corners = corners / torch.tensor(image.size)
                  boxes = torch.cat([corners.mean(1), corners.diff(dim=1)[:, 0]], dim=1)
                  if random.random() < 0.5:
                      image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        +             boxes[:, 0] = 1 - boxes[:, 0]
                  images.append(image)
                  labels.append({"class_labels": torch.tensor(row["classes"]), "boxes": boxes})
              return {**processor(images, return_tensors="pt"), "labels": labels}
        """,
        silent=True,
        requires=("scipy",),
    ),
)

# A flip with even odds is missed in all of four rows, drawn this often, once in 4,000 times.
_DRAWS = 4
# Moved back, the picture is this like the other, and has at most this much of its unlikeness left.
MIN_LIKENESS, MAX_LEFT = 0.9, 0.3


@CAUSE.rule(Stage.LAST, reads=Images)
def _drawn_again(exam: Exam, images: Images) -> Findings:
    for batch in first_batches(exam, 1) if exam.trains else ():
        if not any(_placed(batch)):
            continue
        rows = []
        draws = zip(*map(_placed, drawn_anew(exam, batch, _DRAWS)), strict=False)
        for number, forms in zip(batch.numbers, draws, strict=False):
            for (picture, labels), (other, theirs) in combinations(forms, 2):
                stayed = np.array_equal(labels, theirs) and not _is_symmetric(labels)
                if stayed and _is_moved(picture, other):
                    rows.append(number)
        if rows:
            yield CAUSE.finding(
                f"Read several times, the picture in {name_rows(sorted(set(rows)))} comes flipped "
                "or turned, with its `labels` exactly as before. They then point at the wrong "
                "place.",
                Fix(
                    upstream="# Decide once for each row, and move both:\n"
                    "if random.random() < 0.5:\n"
                    "    image, mask = ImageOps.mirror(image), ImageOps.mirror(mask)\n"
                    "    boxes = [[image.width - x - w, y, w, h] for x, y, w, h in boxes]"
                ),
                "warning",
                column="labels",
                rows=rows,
            )


def _placed(batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each picture without its padding, and its boxes or its mask of classes."""
    masks = batch.array("labels")
    if is_annotated(labels := batch.fields.get("labels")):
        places = [numbers(label["boxes"]) for label in labels or ()]
    else:
        places = list(masks) if masks is not None and masks.ndim == 3 else []
    return zip(unpadded(batch), places, strict=False)


def _is_symmetric(labels: np.ndarray) -> bool:
    """Whether a flip could leave them as they are."""
    if labels.dtype.kind == "f" and labels.shape[-1] == 4:
        return any(np.allclose(labels[:, axis], 0.5, atol=0.01) for axis in (0, 1))
    return not labels.size or any(np.array_equal(labels, move(labels)) for move in MOVES.values())


def _is_moved(picture: np.ndarray, other: np.ndarray) -> bool:
    best = max(likeness(move(picture), other) for move in MOVES.values())
    return best > MIN_LIKENESS and 1 - best < MAX_LEFT * (1 - likeness(picture, other)) - 1e-6
