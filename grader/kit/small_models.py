"""Models just large enough to learn the corpus, and the plain loop that teaches them."""

from collections.abc import Iterable, Mapping
from itertools import cycle, islice
from typing import Any

import torch

from grader.kit.models import tiny_gpt2, tiny_t5


def small_gpt2(tokenizer: Any, *, seed: int = 0, **config: Any) -> Any:
    """An untrained GPT-2 with one embedding for each of `tokenizer`'s tokens."""
    end = tokenizer.eos_token_id
    fitted = {"vocab_size": len(tokenizer), "bos_token_id": end, "eos_token_id": end, "n_embd": 48}
    return tiny_gpt2(seed=seed, **fitted | config)


def small_t5(tokenizer: Any, *, seed: int = 0) -> Any:
    """An untrained T5 with one embedding for each of `tokenizer`'s tokens."""
    return tiny_t5(seed=seed, vocab_size=len(tokenizer), d_model=32, d_kv=16, d_ff=64)


def train(model: Any, batches: Iterable[Mapping[str, Any]], steps: int) -> list[float]:
    """Take `steps` steps of AdamW, going round `batches`, and return each step's loss."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)
    losses = []
    model.train()
    for batch in islice(cycle(batches), steps):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    model.eval()
    return losses
