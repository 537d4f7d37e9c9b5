"""Rows and measures that several of this lesson's checks use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from grader import kit
from grader.checks.trial import Trial

LEAST_SHARE = 0.75
# Large random weights make each output depend plainly on every token that the model may see.
SENSITIVE = {"initializer_range": 0.5}


def ended(texts: list[str], tokenizer: Any) -> list[list[int]]:
    return tokenizer([text + tokenizer.eos_token for text in texts])["input_ids"]


def short_rows(trial: Trial, tokenizer: Any) -> list[list[int]]:
    """Four rows of different lengths, each ending in EOS."""
    texts = sorted(kit.texts(16, trial.seed()), key=len)[-4:]
    lengths = trial.rng.sample(range(3, 8), 4)
    ids = tokenizer(texts)["input_ids"]
    return [[*row[:n], tokenizer.eos_token_id] for row, n in zip(ids, lengths, strict=True)]


def as_rows(ids: list[list[int]]) -> list[dict[str, list[int]]]:
    return [{"input_ids": list(row), "attention_mask": [1] * len(row)} for row in ids]


@contextmanager
def watching(body: Any) -> Iterator[list[tuple[dict[str, Any], torch.Tensor]]]:
    """The keywords and the first output of each pass through a model, or through its body."""
    passes: list[tuple[dict[str, Any], torch.Tensor]] = []
    with body.register_forward_hook(
        lambda _, __, kwargs, output: passes.append((kwargs, output[0].detach())), with_kwargs=True
    ):
        yield passes
