"""Experiments that more than one cause relies on."""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from grader.diagnosis.cells import is_text, leaves
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.inputs.tokens import IDS, MASK, ids_name
from grader.diagnosis.probes.model import Model
from grader.diagnosis.probes.restoring import preserved
from grader.diagnosis.probes.step import Step
from grader.diagnosis.record.run import OutOfRange
from grader.diagnosis.repair import Rows


def with_other_value(
    exam: Exam, row: int, suspect: Callable[[Any], bool]
) -> tuple[str, Any] | None:
    """In a dataset class that keeps a list for each column: the suspect value that fails `row`."""
    source = exam.source
    for name, values in getattr(source.data, "__dict__", {}).items():
        if isinstance(values, list | np.ndarray) and len(values) == source.size:
            twin, other = copy.copy(source.data), next((v for v in values if not suspect(v)), 0)
            vars(twin)[name] = [*values[:row], other, *values[row + 1 :]]
            if suspect(values[row]) and source.attempt([row], twin):
                return name, values[row]
    return None


@contextmanager
def lent_pad_token(exam: Exam, rows: Rows) -> Iterator[None]:
    """Give a tokenizer that has no padding token one for a moment."""
    tokenizer = exam.tokenizer
    with preserved(tokenizer):
        if exam.vocabulary.cannot_pad:
            # Not EOS, which would bring faults of its own.
            taken = exam.vocabulary.specials.union(*(leaves(cells.get(IDS)) for _, cells in rows))
            free = next(token for token in itertools.count(5) if token not in taken)
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(free % len(tokenizer))
        yield


def lacks_ids(exam: Exam, failure: Failure) -> bool:
    """Whether a collator that never works does so once it is given token ids."""
    cells = exam.example
    if (
        failure.bad != failure.numbers
        or exam.batches
        or set(exam.pipeline.main_fields) & set(cells)
    ):
        return False
    rest = {k: v for k, v in cells.items() if not is_text(v) and k != ids_name(cells)}
    with lent_pad_token(exam, []):
        return any(
            exam.pipeline.attempt([{IDS: wrap([4, 5]), MASK: wrap([1, 1])} | more]) is not None
            for wrap in (list, torch.tensor)
            for more in (rest, {}, {"labels": wrap([4, 5])}, {"labels": 0, "label": 0})
        )


def needs_ids(model: Model) -> bool:
    return IDS in model.required or (model.standard and model.main_input == IDS)


def looked_up(step: Step, of_classes: bool) -> Iterator[tuple[str, OutOfRange, list[int]]]:
    """The fields, and their rows, that hold the index which a failed step found out of range."""
    error = step.error
    if isinstance(error, OutOfRange) and error.of_classes == of_classes:
        for name, value in step.fields.items():
            if torch.is_tensor(value) and value.ndim:
                hits = (value.cpu() == error.value).reshape(len(value), -1).any(1).tolist()
                if rows := [n for n, hit in zip(step.batch.numbers, hits, strict=False) if hit]:
                    yield name, error, sorted(rows)
