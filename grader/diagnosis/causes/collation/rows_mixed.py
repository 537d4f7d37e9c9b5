"""A collator builds each field apart, and only their order says what belongs together. If one is
sorted, or flattened one way and regrouped another, rows get each other's parts. The shapes are
right, so nothing raises.
"""

from collections.abc import Iterator

import numpy as np
import torch

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes._redoing import collated, first_batches
from grader.diagnosis.cells import TARGET_NAMES
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.probes.step import Step

CAUSE = Cause(
    "rows-mixed",
    "The collator gives rows each other's parts",
    lesson="07_what_trainer_does",
    cure="Build every field from the same rows, in the same order.",
    rank=286,
    symptoms=("The model does no better than chance",),
    example=Example(
        """
          import torch
          from grader import kit

          processor, model = kit.resnet_processor(32), kit.tiny_vit()
          dataset = kit.pictures(16, SEED)

          def collator(rows):
              ordered = sorted(rows, key=lambda row: row["image"].width)
              batch = processor([row["image"] for row in ordered], return_tensors="pt")
        -     return {**batch, "labels": torch.tensor([row["label"] for row in rows])}
        +     return {**batch, "labels": torch.tensor([row["label"] for row in ordered])}
        """,
        silent=True,
    ),
)

_BATCHES = 3
# For each place in a batch: the rows that each of its parts could have come from.
_Origins = list[list[set[int]]]


@CAUSE.rule(Stage.LAST)
def _each_row_alone(exam: Exam) -> Findings:
    """What a row becomes alone shows where its parts went in the batch."""
    if exam.pipeline.has_library_collator or exam.found("labels-changed"):
        return
    for batch in first_batches(exam, _BATCHES):
        places = list(range(len(batch.rows)))
        if len(places) < 2:
            continue
        whole = collated(exam, batch, places)
        alone = [each for place in places if (each := collated(exam, batch, [place]))]
        if whole is None or len(alone) < len(places):
            continue
        for place, names in _mixed(exam, whole, alone):
            # A collator may pair rows at random on purpose, to make wrong pairs or to blend them.
            again = collated(exam, batch, places, seed=1)
            if again and all(np.array_equal(again.array(n), whole.array(n)) for n in names):
                parts = " and ".join(f"`{name}`" for name in dict.fromkeys(names))
                yield CAUSE.finding(
                    f"At place {place} of the batch that opens with row {batch.numbers[0]}, the "
                    f"parts of {parts} come from different rows. Collating each row alone shows "
                    "it. The model is trained on combinations that aren't in the data.",
                    Fix(
                        upstream="# Sort whole rows, not one field. Flatten row by row:\n"
                        "flat = [part for row in rows for part in row[name]]"
                    ),
                    "warning",
                    column=names[0],
                    rows=batch.numbers,
                )
            return


@CAUSE.rule(Stage.STEP_FAILED)
def _more_of_one_than_the_other(exam: Exam, step: Step) -> Findings:
    sizes = {k: len(v) for k, v in step.fields.items() if torch.is_tensor(v) and v.ndim}
    if "return_loss" not in step.model.parameters or len(set(sizes.values())) < 2:
        return
    fewest = min(sizes.values())
    if step.works(step.fields | {name: step.fields[name][:fewest] for name in sizes}):
        seen = ", ".join(f"{size} of `{name}`" for name, size in sizes.items())
        yield CAUSE.finding(
            f"The batch has {seen}. {step.model.name} pairs them by their place, one to one.",
            Fix(upstream='caption = random.choice(row["captions"])  # one for each picture'),
        )


def _mixed(exam: Exam, whole: Batch, alone: list[Batch]) -> Iterator[tuple[int, list[str]]]:
    """The places whose parts no one row accounts for, with the fields that disagree."""
    names = [name for name in (*exam.pipeline.main_fields, *TARGET_NAMES) if name in whole.fields]
    traced = {name: found for name in names if (found := _origins(whole, alone, name))}
    for place in range(len(alone)):
        parts = [(name, rows) for name, origins in traced.items() for rows in origins[place]]
        for name, rows in parts:
            if others := [other for other, theirs in parts if rows.isdisjoint(theirs)]:
                yield place, [name, others[0]]


def _origins(whole: Batch, alone: list[Batch], name: str) -> _Origins | None:
    """None unless the field holds the rows' own parts, and nothing else."""
    values, singles = whole.array(name), [each.array(name) for each in alone]
    if values is None or values.shape[:1] != (len(alone),):
        return None
    if any(x is None or x.ndim != values.ndim or len(x) != 1 for x in singles):
        return None
    own = [_parts(single[0]) for single in singles]
    origins = [
        [
            {row for row, parts in enumerate(own) if any(_padded(part, x) for x in parts)}
            for part in _parts(value)
        ]
        for value in values
    ]
    flat = [rows for parts in origins for rows in parts]
    # A short row of whole numbers may match a part by chance, where a picture or a sound can't.
    sure = len(set().union(*flat)) == len(alone) or (values.dtype.kind == "f" and values.ndim > 1)
    return origins if all(flat) and sure else None


def _parts(value: np.ndarray) -> list[np.ndarray]:
    """A row's choices, if it has several texts; or else the row."""
    return list(value) if value.ndim == 2 and value.dtype.kind == "i" else [value]


def _padded(part: np.ndarray, single: np.ndarray) -> bool:
    """Whether `part` is `single`, give or take padding on either side."""
    if any(np.greater(single.shape, part.shape)):
        return False
    first = tuple(slice(size) for size in single.shape)
    last = tuple(
        slice(room - size, None) for room, size in zip(part.shape, single.shape, strict=True)
    )
    return any(np.array_equal(part[corner], single) for corner in (first, last))
