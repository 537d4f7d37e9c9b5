"""Seed Python, NumPy and torch together, and leave the caller's random state as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from grader.kit.devices import cuda_has_failed


def _cuda_is_in_use() -> bool:
    return torch.cuda.is_initialized() and not cuda_has_failed()


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    # Seeding CUDA before it has started would outlast `preserved`.
    if _cuda_is_in_use():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def preserved() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    cpu_state = torch.get_rng_state()
    gpu_states = torch.cuda.get_rng_state_all() if _cuda_is_in_use() else []
    try:
        yield
    finally:
        torch.set_rng_state(cpu_state)
        # If CUDA failed in the block, this would raise, and hide the block's own result.
        if gpu_states and _cuda_is_in_use():
            torch.cuda.set_rng_state_all(gpu_states)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with preserved():
        seed_everything(seed)
        yield
