"""The exercise on workers and pinned memory, which only CUDA can judge."""

import gc
from collections.abc import Mapping
from typing import Any

import torch
from datasets import Dataset
from torch.utils.data import DataLoader

from grader import kit
from grader.checks import expect
from grader.checks.lessons.lesson_03.placement import explained
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Skip, Trial
from grader.display.batch import draw

# A worker that can't hand its batch over would otherwise be waited for without end.
WORKER_TIMEOUT_SECONDS = 120

IN_WORKER = (
    "cuda-in-worker",
    "The format and the collator run inside the workers, and one of them uses the GPU. A forked "
    "worker can't, and any other kind has to set up CUDA all over again.",
)
PINNING = (
    "pinning-gpu-tensors",
    "The batch was on the GPU before the loader could pin it. Pinning is for CPU memory.",
)


@exercise(
    "03.5",
    title="Workers and pinned memory",
    points=0,
    answer="fast_loader",
    hints=(
        "Which process reads the rows when `num_workers` is 2? And what does reading a row of "
        "`rows` involve?",
        "The format runs in the workers, and asks them to use CUDA. Nothing inside a loader needs "
        "the GPU: the move belongs in the training loop.",
        "Give the loader `dataset` itself. Keep the collator, `num_workers` and `pin_memory`.",
    ),
    why="The workers build CPU batches, and the loader pins them. Your loop can now move each one "
    "with `non_blocking=True`, while the workers prepare the next.",
)
def _workers_and_pinning(trial: Trial) -> None:
    device = kit.second_device()
    if device.type != "cuda":
        raise Skip("no GPU")
    torch.zeros(1, device=device)  # start CUDA before any worker, as a model would have
    gc.collect()  # or a forked worker may be the one to free old CUDA objects, and abort
    judge_loader(trial)


def judge_loader(trial: Trial) -> None:
    tokenizer, size = kit.bert_tokenizer(), trial.rng.choice([3, 4, 5])
    encoded = tokenizer(kit.texts(2 * size + 2, trial.seed()))
    loader = trial.call(Dataset.from_dict(dict(encoded)), tokenizer, size, may_change=True)
    expect.kind(loader, DataLoader, "a `DataLoader`")
    if loader.num_workers:
        loader.timeout = WORKER_TIMEOUT_SECONDS
    with explained({"forked subprocess|initialization error": IN_WORKER, "be pinned": PINNING}):
        found = expect.batches(trial, loader)
    expect.padded_epoch(found, encoded["input_ids"], tokenizer, size)
    if not loader.num_workers:
        raise Mistake(
            "no-workers",
            "The loader has no workers.",
            suggests="That avoids the error, but the GPU now waits while each batch is collated.",
        )
    # Where workers aren't forked, rows on the GPU raise nothing.
    if _on_gpu(loader.dataset[0]) or _on_gpu(found[0]):
        raise Mistake(IN_WORKER[0], "The workers use the GPU.", suggests=IN_WORKER[1])
    if not all(batch["input_ids"].is_pinned() for batch in found):
        raise Mistake(
            "not-pinned",
            "The batches are in ordinary memory.",
            expected="`is_pinned()` is true of their tensors",
            suggests="Without pinning, `non_blocking=True` can't leave the copy to the GPU.",
        )
    trial.picture = draw(found[0], tokenizer, title="Your first batch, pinned")


def _on_gpu(item: Any) -> bool:
    values = item.values() if isinstance(item, Mapping) else [item]
    return any(torch.is_tensor(value) and value.is_cuda for value in values)
