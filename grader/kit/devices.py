"""A second device on every machine: CUDA, else MPS, else torch's lazy backend as a stand-in."""

import os
from functools import cache

import torch

from grader.errors import UserError

SETTING = "BATCH_CLINIC_DEVICE"
VISIBLE = "CUDA_VISIBLE_DEVICES"


def second_device() -> torch.device:
    """A device that holds values and isn't the CPU."""
    wanted = os.environ.get(SETTING) or "auto"
    available = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
    if wanted == "auto":
        wanted = next((name for name, there in available.items() if there()), "stand-in")
    if wanted in ("stand-in", "cpu"):
        return _stand_in()
    if wanted not in available:
        raise UserError(f"{SETTING} is {wanted!r}. Use auto, cuda, mps or stand-in.")
    if not available[wanted]():
        raise UserError(f"{SETTING} asks for {wanted}, and torch finds no such device here.")
    return torch.device(wanted, 0)


def keep_to_one_gpu() -> None:
    """Hide all GPUs but the first from this process. Too late, once CUDA has been used."""
    if torch.cuda.device_count() > 1:
        os.environ[VISIBLE] = os.environ.get(VISIBLE, "0").split(",")[0]


def cuda_has_failed() -> bool:
    """After a device-side assert, every use of CUDA raises until the process ends."""
    if not torch.cuda.is_initialized():
        return False
    try:
        # Waiting for a GPU that isn't in use would take some of its memory.
        for index in filter(torch.cuda.memory_reserved, range(torch.cuda.device_count())):
            torch.cuda.synchronize(index)
    except RuntimeError:
        return True
    return False


def is_unreadable(tensor: torch.Tensor) -> bool:
    """Whether its values are on a GPU that has failed. Its shape and type can still be read."""
    return tensor.is_cuda and cuda_has_failed()


def device_note() -> str:
    """Which second device this is, in a sentence for the learner."""
    device = second_device()
    if device.type == "cuda":
        return f"Your second device is {device}, a GPU ({torch.cuda.get_device_name(device)})."
    if device.type == "mps":
        return f"Your second device is {device}, Apple's GPU."
    return (
        f"Your second device is {device}, a stand-in for a GPU: it computes on the CPU, "
        "but torch keeps its tensors apart from CPU tensors, as it does with CUDA."
    )


@cache
def _stand_in() -> torch.device:
    # Private API, and it may be initialised only once in a process.
    try:
        from torch._lazy import ts_backend

        ts_backend.init()
        return torch.zeros(1).to("lazy").device
    except (ImportError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"There is no GPU here, and torch {torch.__version__} lacks the lazy backend that "
            f"stands in for one ({error}). Use a GPU, or the torch version in pins/tested.txt."
        ) from None
