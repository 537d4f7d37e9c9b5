"""What a DataLoader or a Trainer says about workers and ranks."""

import copy
import itertools
import multiprocessing
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from grader.diagnosis.fix import Fix
from grader.diagnosis.probes import private
from grader.diagnosis.probes.budget import Budget
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.probes.reachable import reachable
from grader.diagnosis.probes.restoring import preserved
from grader.kit.randomness import seeded

_MAX_ROWS = 10_000


def workers(pipeline: Pipeline) -> int:
    if pipeline.trainer is not None:
        return pipeline.trainer.args.dataloader_num_workers
    return getattr(pipeline.loader, "num_workers", 0)


def with_workers(pipeline: Pipeline, number: int) -> Fix:
    if pipeline.trainer is None:
        return Fix(loader={"num_workers": number})
    return Fix(setup=f"trainer.args.dataloader_num_workers = {number}")


def start_method(pipeline: Pipeline) -> str:
    args = getattr(pipeline.trainer, "args", None)
    context = getattr(pipeline.loader, "multiprocessing_context", None)
    chosen = context.get_start_method() if context else None
    return (
        chosen
        or getattr(args, "dataloader_multiprocessing_context", None)
        or multiprocessing.get_start_method(allow_none=True)
        or multiprocessing.get_all_start_methods()[0]
    )


def no_workers(pipeline: Pipeline) -> Fix:
    if pipeline.trainer is None:
        unset = dict.fromkeys(("multiprocessing_context", "prefetch_factor"))
        return Fix(loader={"num_workers": 0, "persistent_workers": False, **unset})
    lines = ["num_workers = 0", "persistent_workers = False", "prefetch_factor = None"]
    if getattr(pipeline.trainer.args, "dataloader_multiprocessing_context", None):
        lines.append("multiprocessing_context = None")
    return Fix(setup="\n".join(f"trainer.args.dataloader_{line}" for line in lines))


@contextmanager
def as_worker(pipeline: Pipeline, number: int, epoch: int = 0) -> Iterator[Any]:
    """Play the part of one worker, and give its own copy of the dataset."""
    prepare = getattr(pipeline.loader, "worker_init_fn", None)
    data = copy.deepcopy(pipeline.data) if prepare else copy.copy(pipeline.data)
    seed = 1000 * (epoch + 1) + number
    info = SimpleNamespace(id=number, num_workers=workers(pipeline), seed=seed, dataset=data)
    with private.playing_worker(info), seeded(seed), preserved(*reachable(data, pipeline.collate)):
        if prepare:
            prepare(number)
        yield data


def samplers(loader: Any) -> list[Any]:
    """The loader's batch sampler, and each sampler within it, outermost first."""
    found: list[Any] = []
    sampler = getattr(loader, "batch_sampler", None)
    while sampler is not None and not any(sampler is outer for outer in found):
        found.append(sampler)
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return found


def from_accelerate(value: Any, name: str) -> bool:
    kind = type(value)
    return kind.__name__ == name and kind.__module__.startswith("accelerate.")


def opening(
    pipeline: Pipeline, stream: Iterable[Any], keep: int = 0
) -> tuple[list[Any], int | None]:
    """A stream's first rows, and its length if it ends soon."""
    kept, length, budget = [], 0, Budget(pipeline)
    for length, row in enumerate(itertools.islice(stream, _MAX_ROWS), start=1):
        if length <= keep:
            kept.append(row)
        if budget.spent(row):
            return kept, None
    return kept, length if length < _MAX_ROWS else None
