"""Data and samplers that would be used up by reading them."""

import io
from collections.abc import Iterator
from typing import Any

from grader.diagnosis.cause import NotExamined
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.probes.reachable import reachable
from grader.diagnosis.probes.source import is_stream

# A list of sources is short. A longer one holds rows.
_MAX_SOURCES = 100


def would_be_used_up(pipeline: Pipeline) -> NotExamined | None:
    if pipeline.is_one_batch:
        return None
    if is_stream(pipeline.data) and _draws_on_an_iterator(pipeline.data):
        return NotExamined(
            "the data",
            "The data is a one-shot iterator, or holds one, so it was left unread. Pass some rows "
            "of a second one, as `list(itertools.islice(rows, 1000))`, or a dataset that starts "
            "afresh each time, such as `datasets.IterableDataset.from_generator(make_rows)`.",
        )
    samplers = [getattr(pipeline.loader, name, None) for name in ("sampler", "batch_sampler")]
    if _draws_on_an_iterator(*samplers, but_not=pipeline.data):
        return NotExamined(
            "the data",
            "The sampler is a one-shot iterator, or holds one, so it was left unread. Pass the "
            "dataset and the collator: `diagnose(loader.dataset, loader.collate_fn, model)`.",
        )
    return None


def _draws_on_an_iterator(*roots: Any, but_not: Any = None) -> bool:
    excluded = {id(part) for part in reachable(but_not)}
    parts = [part for part in reachable(*roots) if id(part) not in excluded]
    return any(_is_one_shot(item) for part in parts for item in _with_items(part))


def _with_items(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple) and len(value) <= _MAX_SOURCES:
        return [value, *(value.values() if isinstance(value, dict) else value)]
    return [value]


def _is_one_shot(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable()
    return isinstance(value, Iterator)
