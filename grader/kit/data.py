"""The corpus as a Dataset or as a file."""

import atexit
import csv
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
from datasets import Dataset

from grader.kit.corpus import messages


def dataset(count: int, seed: int = 0, columns: Iterable[str] = ("text", "label")) -> Dataset:
    """Messages in memory. Columns: text, topic, label, words, tags, summary, reply."""
    rows = messages(count, seed)
    return Dataset.from_dict({name: [getattr(row, name) for row in rows] for name in columns})


def scratch_folder() -> Path:
    """A new empty folder, removed when this process ends."""
    folder = tempfile.mkdtemp(prefix="batch-clinic-")
    atexit.register(_remove, folder, os.getpid())
    return Path(folder)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker inherits its parent's exit handlers
        shutil.rmtree(folder, ignore_errors=True)


def write_csv(columns: Mapping[str, Iterable[Any]], *, delimiter: str = ",") -> str:
    """Write the columns to a new scratch file, and return its path."""
    path = scratch_folder() / "messages.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return str(path)


@contextmanager
def scratch_cache() -> Iterator[None]:
    """Keep what `load_dataset` caches for a check's throw-away files out of the real cache."""
    real = datasets.config.HF_DATASETS_CACHE
    datasets.config.HF_DATASETS_CACHE = scratch_folder()
    try:
        yield
    finally:
        datasets.config.HF_DATASETS_CACHE = real
