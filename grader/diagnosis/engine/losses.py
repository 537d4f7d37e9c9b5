"""What the pipeline held before a fix, and no longer holds after it."""

from collections.abc import Iterator, Mapping

import numpy as np

from grader.diagnosis.cells import depth, fields, label_name
from grader.diagnosis.engine.old_keys import batch_keys
from grader.diagnosis.exam import Exam
from grader.diagnosis.wording import count, listed


def losses(
    before: Exam, after: Exam, samples: Mapping[str, list[int]], new_names: Mapping[str, str]
) -> Iterator[str]:
    """A sentence for each loss. `samples` are the rows that were tried of a split, if not all."""
    for name, old in {"": before, **before.evals}.items():
        new = after.evals.get(name) if name else after
        if new is None:
            continue
        sample, where = samples.get(name), f" in `{name}`" if name else ""
        for loss in (
            *_rows(old, new, sample),
            *_classes(old, new, sample),
            *_columns(old, new, new_names),
            *_tokens(old, new),
        ):
            yield f"It {loss}{where}."


def row_count(exam: Exam) -> int | None:
    """Of a stream, only if it was read to its end."""
    if not hasattr(exam, "source") or (exam.source.streamed and not exam.source.exhausted):
        return None
    return exam.source.size


def _rows(old: Exam, new: Exam, sample: list[int] | None) -> Iterator[str]:
    size, left = row_count(old), row_count(new)
    if size is None or left is None:
        return
    dropped = (size if sample is None else len(sample)) - left
    if dropped > 0:
        at_least = "" if sample is None else "at least "
        yield f"drops {at_least}{count(dropped, 'row')} of {size:,}"


def _classes(old: Exam, new: Exam, sample: list[int] | None) -> Iterator[str]:
    had, has = _count_classes(old, sample), _count_classes(new, None)
    if 0 < has < had:
        yield f"leaves {has:,} of the {had:,} different labels"


def _count_classes(exam: Exam, sample: list[int] | None) -> int:
    name = label_name(exam.example)
    if name not in exam.columns or depth(exam.example[name]):
        return 0
    column = exam.columns[name]
    labels = column.low if sample is None else column.low[np.isin(column.index, sample)]
    return len(np.unique(labels[np.isfinite(labels)]))


def _columns(old: Exam, new: Exam, new_names: Mapping[str, str]) -> Iterator[str]:
    if not new.example:
        return
    reported: set[str] = set()
    for place, had, has in (
        ("rows", list(old.example), list(new.example)),
        ("batches", batch_keys(old), batch_keys(new)),
    ):
        gone = [name for name in had if has and name not in has and name not in reported]
        reported.update(gone)
        for name in gone:
            if new_names.get(name) in has:
                yield f"renames `{name}` to `{new_names[name]}` in the {place}"
        if removed := [name for name in gone if new_names.get(name) not in has]:
            yield f"removes {listed(removed)} from the {place}"


def _tokens(old: Exam, new: Exam) -> Iterator[str]:
    had, has = _most_tokens(old), _most_tokens(new)
    if 0 < has < had:
        yield f"leaves at most {count(has, 'token')} in a row, where there were up to {had:,}"
    elif not had and has == getattr(new.tokenizer, "model_max_length", None):
        yield f"cuts texts off at {count(has, 'token')}"


def _most_tokens(exam: Exam) -> int:
    """The longest row is always among those that were collated."""
    most = 0
    for batch in exam.batches:
        made = batch.emptied().with_fields(fields(batch.output))
        present = (name for name in exam.pipeline.main_fields if name in made.fields)
        ids, mask = made.array(next(present, "")), made.array("attention_mask")
        if ids is None or ids.ndim != 2 or ids.dtype.kind != "i" or not ids.size:
            continue
        masked = mask is not None and mask.shape == ids.shape
        most = max(most, int((mask != 0).sum(1).max()) if masked else ids.shape[1])
    return most
