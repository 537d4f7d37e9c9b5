"""A step taken again, to see what its layers give and what its loss functions get."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from grader.diagnosis.probes.step import Step

# Steps that change the shape or the type of a tensor, and not its values.
_RESHAPES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Permute", "ToCopy", "Clone")


@dataclass(frozen=True)
class LossCall:
    function: Any
    scores: tuple[int, ...]
    targets: tuple[int, ...]
    highest_score: float
    # The last operation that changed the scores' values, such as "Softmax".
    made_by: str


class _Watch(TorchFunctionMode):
    def __init__(self, functions: Collection[Any]) -> None:
        super().__init__()
        self.functions = functions
        self.calls: list[LossCall] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.functions and len(args) > 1 and args[0].numel():
            scores, targets = args[:2]
            shapes = tuple(scores.shape), tuple(targets.shape)
            self.calls.append(LossCall(func, *shapes, scores.max().item(), _made_by(scores)))
        return func(*args, **kwargs or {})


def loss_calls(step: Step, functions: Collection[Any]) -> list[LossCall]:
    with _Watch(functions) as watch:
        step.works(step.fields)
    return watch.calls


def _made_by(scores: Any) -> str:
    node = scores.grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return node.name().partition("Backward")[0] if node else ""


def first_layer_not_finite(step: Step) -> str | None:
    found: list[str] = []

    def watch(name: str, _layer: Any, _inputs: Any, output: Any) -> None:
        if not found and torch.is_tensor(output) and output.ndim and not output.isfinite().all():
            found.append(name)

    with ExitStack() as hooks:
        for name, layer in step.model.module.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(watch, name)))
        step.works(step.fields)
    return found[0] if found else None
