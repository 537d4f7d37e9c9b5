"""What the lesson's checks share: device errors read alike on CUDA, MPS and the stand-in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from grader import kit
from grader.checks import expect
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
    ),
    r"not a lazy tensor: torch\.cuda": (
        HARD_CODED[0],
        "Your code asks for CUDA by name, and the input is on another device. Take the device "
        "from what you are given.",
    ),
}


def both_devices() -> list[torch.device]:
    return [kit.second_device(), torch.device("cpu")]


@contextmanager
def explained(causes: dict[str, tuple[str, str]]) -> Iterator[None]:
    """Run the answer as a GPU would, and explain the exceptions that match `causes`."""
    with _gaps_closed(), expect.explained(_CUDA_BY_NAME | causes):
        yield


class _PiecesThatStay(TorchFunctionMode):
    """The stand-in computes on the CPU with the pieces of a tensor, unless they are slices."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name not in ("unbind", "split", "chunk") or not args:  # a `for` loop calls `unbind`
            return result
        whole, rest = args[0], args[1 if name == "unbind" else 2 :]
        dim = rest[0] if rest else kwargs.get("dim", 0)
        if name == "unbind":
            return tuple(whole.select(dim, index) for index in range(len(result)))
        sizes = [piece.shape[dim] for piece in result]
        return tuple(whole.narrow(dim, sum(sizes[:i]), size) for i, size in enumerate(sizes))


@contextmanager
def _gaps_closed() -> Iterator[None]:
    """What is right on a GPU must work on the stand-in. `inference_mode` becomes `no_grad`."""
    if kit.second_device().type != "lazy":
        yield
        return
    before: list[bool] = []

    def enter(self: Any) -> None:
        before.append(torch.is_grad_enabled())
        torch.set_grad_enabled(not self.mode)

    def leave(*_: Any) -> None:
        torch.set_grad_enabled(before.pop())

    with (
        mock.patch.multiple(torch.inference_mode, __enter__=enter, __exit__=leave),
        _PiecesThatStay(),
    ):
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
