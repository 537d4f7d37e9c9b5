"""What the lesson's checks share: device errors read alike on CUDA, MPS and the stand-in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from grader import kit
from grader.checks.trial import Mistake
from grader.display.columns import describe

MISMATCH = (
    "same device|not a lazy tensor|valid tensors, but|Placeholder storage|expected on (mps|cuda)"
    "|expected device"
)
# Devices round differently; every fault that these checks look for is far larger.
TOLERANCE = 2e-3

HARD_CODED = (
    "device-hard-coded",
    "This time everything was handed over on the CPU, and your code sent something to another "
    "device. Take the device from what you are given, not from a global or a fixed name.",
)
_CUDA_BY_NAME = {
    "not compiled with CUDA|no NVIDIA driver|No CUDA GPUs": (
        HARD_CODED[0],
        "Your code asks for CUDA by name, and this machine has none. Take the device from what "
        "you are given.",
    )
}


def both_devices() -> list[torch.device]:
    return [kit.second_device(), torch.device("cpu")]


@contextmanager
def explained(causes: dict[str, tuple[str, str]]) -> Iterator[None]:
    """Give an exception the slug and words of the first pattern that it matches."""
    with _inference_mode_that_works():
        try:
            yield
        except Mistake as mistake:
            for pattern, cause in (causes | _CUDA_BY_NAME).items():
                if mistake.error and re.search(pattern, str(mistake.error)):
                    mistake.slug, mistake.suggests = cause
                    break
            raise


@contextmanager
def _inference_mode_that_works() -> Iterator[None]:
    """The stand-in can't run under `inference_mode`, which is right on a GPU: use `no_grad`."""
    if kit.second_device().type != "lazy":
        yield
        return
    before: list[bool] = []

    def enter(self: Any) -> None:
        before.append(torch.is_grad_enabled())
        torch.set_grad_enabled(not self.mode)

    def leave(*_: Any) -> None:
        torch.set_grad_enabled(before.pop())

    with mock.patch.multiple(torch.inference_mode, __enter__=enter, __exit__=leave):
        yield


def expect_on(tensor: torch.Tensor, device: torch.device, what: str) -> None:
    if tensor.device.type != device.type:
        slug, suggests = (
            HARD_CODED
            if device.type == "cpu"
            else ("result-on-cpu", "Bringing things to the CPU ends the mismatch, and idles a GPU.")
        )
        raise Mistake(
            slug,
            f"{what} is on the wrong device.",
            seen=describe(tensor),
            expected=f"on {device}, where the input was",
            suggests=suggests,
        )


def expect_close(got: Any, wanted: torch.Tensor, what: str, suggests: str) -> None:
    values = torch.as_tensor(got).detach().cpu().float()
    if values.shape != wanted.shape:
        raise Mistake(
            "wrong-shape",
            f"{what} don't have the expected shape.",
            seen=str(list(values.shape)),
            expected=str(list(wanted.shape)),
            suggests=suggests,
        )
    if not torch.allclose(values, wanted, rtol=TOLERANCE, atol=TOLERANCE):
        worst = int((values - wanted).abs().argmax())
        raise Mistake(
            "wrong-values",
            f"{what} are not the right numbers.",
            seen=f"{values.flatten()[worst]:.3f}, at the worst place",
            expected=f"{wanted.flatten()[worst]:.3f}",
            suggests=suggests,
        )
