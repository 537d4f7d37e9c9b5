"""Exercises on single tensors: moving them, and making them in the right place."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import BatchEncoding

from grader.checks import expect
from grader.checks.lessons.lesson_03.placement import (
    HARD_CODED,
    MISMATCH,
    both_devices,
    expect_close,
    expect_on,
    explained,
)
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.columns import describe, plain
from grader.display.style import Picture, verbatim

FIELD_NAMES = ("context", "extra", "meta", "source", "target", "teacher")


@exercise(
    "03.2",
    title="Move anything",
    points=2,
    answer="move",
    hints=(
        "What happens to the value of `value.to(device)`? And what does the loop do with a value "
        "that is itself a dict or a list?",
        "A tensor's `.to` returns a copy, so you must build a new container of the copies. A "
        "container inside it needs the very same treatment, which is a job for recursion.",
        "Write four cases. A tensor: `.to(device)`. A `Mapping`: a new dict of "
        "`move(value, device)`. A list or tuple: a new one likewise. Anything else: as it is.",
    ),
    why="Your function keeps each copy that `.to` returns, at any depth, and builds new containers "
    "around them. Hugging Face's own training loop does the same.",
)
def _move_anything(trial: Trial) -> None:
    second, cpu = both_devices()
    causes = {
        "has no attribute 'to'": (
            "not-everything-has-to",
            "Plain dicts, lists, strings and numbers have no `.to`. Each needs its own case.",
        ),
        "has no attribute '(items|values|keys)'": (
            "not-a-mapping",
            "Something that is not a dict was treated as one.",
        ),
    }
    in_place = "Assigning to a dict works in place, and so does the `.to` of a `BatchEncoding`."
    for start, target in ((cpu, second), (second, cpu)):
        batch = _nested_batch(trial, start)
        with explained(causes):
            moved = trial.call(batch, target, in_place=in_place)
        expect.kind(moved, Mapping, "a batch with the same structure")
        _expect_moved(dict(_leaves(moved)), dict(_leaves(batch)), target)
        trial.picture = trial.picture or _whereabouts(dict(_leaves(moved)), target)


def _nested_batch(trial: Trial, device: torch.device) -> dict[str, Any]:
    def ids() -> torch.Tensor:
        return torch.randint(1000, (2, 3)).to(device)

    outer, inner, deep = trial.rng.sample(FIELD_NAMES, 3)
    return {
        "input_ids": ids(),
        outer: {"weight": torch.rand(2).to(device), deep: {"pair": (ids(), 7)}},
        inner: BatchEncoding({"input_ids": ids(), deep: {"ids": ids()}}),
        "candidates": [ids(), {"ids": ids()}],
        "topics": ["delay", "refund"],
        "note": None,
    }


def _leaves(value: Any, path: str = "batch") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(item, f'{path}["{name}"]')
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def _whereabouts(leaves: dict[str, Any], device: torch.device) -> Picture:
    places = {path: value.device for path, value in leaves.items() if torch.is_tensor(value)}
    width = max(map(len, places))
    return verbatim(
        "\n".join(
            f"{'✓' if place.type == device.type else '✗'} {path:{width}}  on {place}"
            for path, place in places.items()
        )
    )


def _without_device(value: Any) -> str:
    return describe(value).partition(" on ")[0]


def _expect_moved(got: dict[str, Any], before: dict[str, Any], device: torch.device) -> None:
    for path, value in before.items():
        if path not in got:
            raise Mistake(
                "structure-changed",
                f"`{path}` is missing from the result.",
                expected="every value in its old place, whether it is a tensor or not",
                suggests="It was left out, or its container came back as something else, such as "
                "`None` or a generator.",
            )
        new = got[path]
        kinds = [(type(item), getattr(item, "dtype", None)) for item in (new, value)]
        if kinds[0] != kinds[1] or plain(new) != plain(value):
            raise Mistake(
                "value-changed",
                f"`{path}` is no longer the same value.",
                seen=_without_device(new),
                expected=_without_device(value),
                suggests="One of your cases returns nothing. What is no tensor or container should "
                "come back as it is."
                if new is None
                else "Only the device should change: not the numbers, nor their type.",
            )
    tensors = [path for path, value in before.items() if torch.is_tensor(value)]
    behind = [path for path in tensors if got[path].device.type != device.type]
    if not behind:
        return
    if device.type == "cpu":
        slug, suggests = HARD_CODED[0], "This time `device` was the CPU. Use the argument."
    elif behind == tensors:
        slug = "result-of-to-dropped"
        suggests = "A tensor's `.to` changes nothing. It returns a copy, which you have to keep."
    else:
        slug = "nested-not-moved"
        suggests = "Some containers aren't searched: look at what the ✗ lines pass through."
    raise Mistake(
        slug,
        f"{len(behind)} of {len(tensors)} tensors are not on {device}.",
        suggests=suggests,
        picture=_whereabouts(got, device),
    )


class _CpuDetour(TorchFunctionMode):
    """Notices a CPU tensor that descends from the input, which alone requires a gradient."""

    taken = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.is_tensor(result) and result.requires_grad and result.is_cpu:
            self.taken = True
        return result


@exercise(
    "03.3",
    title="Make it where it is needed",
    points=2,
    answer="average_tokens",
    hints=(
        "Three tensors meet in the last line. For each, find the line that made it: on which "
        "device does it start?",
        "`torch.tensor` and `torch.arange` build on the CPU. `hidden` is the one thing that knows "
        "where the work is being done.",
        "Both take `device=`. Give them `hidden.device`.",
    ),
    why="The small helpers go to the large tensor, wherever that is. The same code now runs on a "
    "laptop and on any GPU.",
)
def _make_it_there(trial: Trial) -> None:
    lengths = trial.rng.sample(range(1, 7), 3)
    values = torch.randn(len(lengths), 7, 5)
    wanted = torch.stack([row[:n].mean(dim=0) for row, n in zip(values, lengths, strict=True)])
    born_on_cpu = (
        "created-on-cpu",
        "`hidden` is on the second device, and met a tensor that your code made on the CPU.",
    )
    for device in both_devices():
        hidden = values.clone().to(device).requires_grad_()
        detour = _CpuDetour()
        with explained({MISMATCH: HARD_CODED if device.type == "cpu" else born_on_cpu}), detour:
            # The trial's own record of `hidden` is detached before it goes to the CPU.
            result = trial.call(hidden, list(lengths))
        expect.kind(result, torch.Tensor, "a tensor of shape (rows, features)")
        expect_on(result, device, "The result")
        if detour.taken and device.type != "cpu":
            raise Mistake(
                "round-trip",
                "The arithmetic was done on the CPU, and its result sent back.",
                expected=f"`hidden` stays on {device}",
                suggests="That copies the largest tensor across, to spare the smallest ones.",
            )
        if not result.requires_grad:
            raise Mistake(
                "gradient-lost",
                "The result is cut off from `hidden`, so `backward()` couldn't reach the model.",
                suggests="`.detach()`, `.tolist()`, NumPy and `no_grad` all drop the record that "
                "`backward()` follows.",
            )
        only_real = f"Only each row's real tokens count: here the first {lengths} of 7."
        expect_close(result, wanted, "The averages", only_real)
