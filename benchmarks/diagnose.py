"""Time and memory of grader.diagnose on a memory-mapped dataset, beside one DataLoader pass.

python benchmarks/diagnose.py [--rows 100000 1000000] [--no-pass]
"""

import argparse
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding

from grader import diagnose, kit

# `Dataset.map` writes chunks of this many rows.
CHUNK = 1000


def write(path: Path, rows: int) -> Dataset:
    """BERT-style rows with long-tailed lengths, and a missing label near the end."""
    rng = np.random.default_rng(0)

    def chunk(last: bool) -> pa.RecordBatch:
        lengths = rng.lognormal(3, 0.6, CHUNK).astype(int).clip(3, 512)
        offsets = np.append(0, lengths.cumsum()).astype(np.int32)
        columns = {
            "input_ids": rng.integers(1000, 30000, offsets[-1], np.int32),
            "token_type_ids": np.zeros(offsets[-1], np.int8),
            "attention_mask": np.ones(offsets[-1], np.int8),
        }
        lists = {name: pa.ListArray.from_arrays(offsets, flat) for name, flat in columns.items()}
        labels = pa.array(rng.integers(0, 4, CHUNK), mask=(np.arange(CHUNK) == CHUNK - 1) & last)
        return pa.record_batch(lists | {"labels": labels})

    with pa.ipc.new_stream(str(path), chunk(False).schema) as writer:
        for start in range(0, rows, CHUNK):
            writer.write_batch(chunk(start + CHUNK >= rows))
    return Dataset.from_file(str(path))


def seconds(work: Callable[[], Any]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def peak_megabytes(work: Callable[[], Any]) -> float:
    """Python's and NumPy's peak plus Arrow's; the mapped file is in neither."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak + (pa.default_memory_pool().max_memory() or 0)) / 1e6


def one_pass(dataset: Dataset, collator: Any) -> None:
    for _ in DataLoader(dataset.select(range(len(dataset) - 1)), 32, collate_fn=collator):
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--no-pass", action="store_true", help="skip the DataLoader pass")
    args = parser.parse_args()
    collator = DataCollatorWithPadding(kit.bert_tokenizer())
    print("| rows | diagnose, s (CPU s) | peak MB | one DataLoader pass, s (CPU s) |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for rows in args.rows:
            dataset = write(Path(folder, f"{rows}.arrow"), rows)
            examine = partial(diagnose, dataset, collator, batch_size=32)
            found = [(finding.cause, finding.rows) for finding in examine().problems]
            if found != [("missing-values", [len(dataset) - 1])]:
                raise SystemExit(f"The planted fault wasn't what was found: {found}")
            wall, cpu = map(
                statistics.median, zip(*(seconds(examine) for _ in range(5)), strict=True)
            )
            memory, passed = peak_megabytes(examine), "skipped"
            if not args.no_pass:
                passed = "{:.1f} ({:.1f})".format(*seconds(partial(one_pass, dataset, collator)))
            print(
                f"| {len(dataset):,} | {wall:.2f} ({cpu:.2f}) | {memory:.0f} | {passed} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
