"""Exercises in which a model has to stay on its device, or go there whole."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import nn

import grader
from grader import kit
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
from grader.display.batch import draw
from grader.display.columns import describe


def _classifier(trial: Trial) -> Any:
    # Large weights, so that different inputs give clearly different outputs.
    return kit.tiny_bert(seed=trial.seed(), num_labels=len(kit.TOPICS), initializer_range=0.4)


def _padded(tokenizer: Any, texts: list[str], size: int) -> list[Any]:
    return [
        tokenizer(texts[start : start + size], padding=True, return_tensors="pt")
        for start in range(0, len(texts), size)
    ]


class _Watch:
    """Notes what a model is given, and where it is when it runs."""

    def __init__(self, model: Any) -> None:
        self.model, self.home = model, model.device
        self.batches: list[dict[str, Any]] = []
        self.places: set[str] = set()

        # A function, not a method, so that a copy of the model reports here as well.
        def note(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            self.batches.append({"input_ids": args[0], **kwargs} if args else dict(kwargs))
            self.places.add(module.device.type)

        model.register_forward_pre_hook(note, with_kwargs=True)

    def expect_stayed(self) -> None:
        if strayed := (self.places | {self.model.device.type}) - {self.home.type}:
            raise Mistake(
                "model-moved",
                "The model was taken off its device.",
                seen=f"the model on {strayed.pop()}",
                expected=f"the model on {self.home}, all the time",
                suggests="Bringing the model to the data ends the error, but whoever put the "
                "model there wanted it to run there. It is the data that should travel.",
            )


@exercise(
    "03.1",
    title="Move the batch last",
    points=2,
    answer="batch_losses",
    hints=(
        'Print `rows[0]["input_ids"].device`, and then the same for a batch from the loader. '
        "What runs between the two?",
        "The collator builds new tensors on the CPU, whatever device its rows were on. Only a "
        "move that comes after it will last.",
        "In the loop, give the model `batch.to(model.device)`. The format is then not needed.",
    ),
    why="Nothing rebuilds the batch after your move, so it reaches the model on the model's own "
    "device. That takes one copy for each field, where the format makes one for each row.",
)
def _move_last(trial: Trial) -> None:
    tokenizer, model = kit.bert_tokenizer(), _classifier(trial)
    size = trial.rng.choice([3, 4])
    table = kit.dataset(size + 2, trial.seed()).to_dict()
    dataset = Dataset.from_dict({**tokenizer(table["text"]), "label": table["label"]})
    labels = torch.tensor(table["label"]).split(size)
    with torch.no_grad():
        pairs = zip(_padded(tokenizer, table["text"], size), labels, strict=True)
        wanted = torch.stack([model(**batch, labels=some).loss for batch, some in pairs])
    for device in both_devices():
        watch = _Watch(model.to(device))
        diagnosis = partial(_diagnose_last, watch, tokenizer)
        with explained({MISMATCH: HARD_CODED} if device.type == "cpu" else {}):
            losses = trial.call(
                model, dataset, tokenizer, size, may_change=True, diagnosis=diagnosis
            )
        watch.expect_stayed()
        _expect_floats(losses)
        for batch in watch.batches:
            expect.tensors(batch)
        each = f"There should be one loss for each batch of {size}, in order, the last included."
        expect_close(losses, wanted, "The losses", each)
        if trial.picture is None and watch.batches:
            trial.picture = draw(watch.batches[-1], tokenizer, title="What the model was given")


def _diagnose_last(watch: _Watch, tokenizer: Any) -> Any:
    # With no batch, the TypeError tells the trial that there is nothing to diagnose.
    last = watch.batches[-1] if watch.batches else None
    return grader.diagnose_batch(last, watch.model, tokenizer=tokenizer)


def _expect_floats(losses: Any) -> None:
    expect.kind(losses, list | tuple, "a list of floats")
    if not all(isinstance(loss, Real) for loss in losses):
        raise Mistake(
            "not-floats",
            "The list doesn't hold plain numbers.",
            seen=describe(losses),
            expected="a float for each batch",
            suggests="A loss kept as a tensor stays on the device, along with its record of how it "
            "was computed. `.item()` takes out the number.",
        )


@exercise(
    "03.4",
    title="Back to NumPy",
    points=2,
    answer="probabilities",
    hints=(
        "Follow the error's advice, and run the check again. Then read the second error.",
        "NumPy needs two things of a tensor: that it is on the CPU, and that it is not part of "
        "the record that `backward()` follows. Both can be had without touching the model.",
        "Call `.cpu()` before `.numpy()`. Run the model under `with torch.no_grad():`, or add "
        "`.detach()`.",
    ),
    why="Only the results travel to the CPU, without their record of gradients. The model stays "
    "where it was, ready for its next training step.",
)
def _back_to_numpy(trial: Trial) -> None:
    model, device = _classifier(trial), kit.second_device()
    batches = _padded(kit.bert_tokenizer(), kit.texts(5, trial.seed()), 3)
    with torch.no_grad():
        wanted = torch.cat([model(**batch).logits.softmax(dim=-1) for batch in batches])
    watch = _Watch(model.to(device))
    causes = {
        "device type tensor to numpy": (
            "numpy-needs-cpu",
            f"The tensor is still on {device}, and NumPy can read only the CPU's memory.",
        ),
        "requires grad": (
            "numpy-needs-detach",
            "The tensor is on the CPU now, but it still carries its record for `backward()`.",
        ),
        "cannot be converted to Scalar": (
            "item-of-many",
            "`.item()` is for a tensor that holds a single number, and this one holds many.",
        ),
        MISMATCH: (
            "device-mismatch",
            "Model and batches came on the same device, and only one of them was moved.",
        ),
    }
    with explained(causes):
        result = trial.call(model, [batch.to(device) for batch in batches], may_change=True)
    watch.expect_stayed()
    if not torch.is_grad_enabled() or not all(p.requires_grad for p in model.parameters()):
        raise Mistake(
            "model-frozen",
            "After your function, the model can no longer learn.",
            expected="gradients switched off only while your function runs",
            suggests="Gradients were switched off for good. The next `backward()` would fail.",
        )
    expect.kind(result, np.ndarray, "one NumPy array")
    each = "Each message of each batch should have a row of four probabilities, which add up to 1."
    expect_close(result, wanted, "The probabilities", each)


@exercise(
    "03.6",
    title="A module that won't move",
    points=3,
    answer="Committee",
    hints=(
        "Build a `Committee(3, [0.5, 0.5])`, and print it and its `state_dict()`. What does the "
        "module know that it owns?",
        "A module's `.to` moves its parameters, its buffers (tensors that are kept but not "
        "trained) and its child modules. Like a `BatchEncoding`, it doesn't search any further: "
        "a plain list and a plain tensor are left behind.",
        "Keep the layers in an `nn.ModuleList`, and the weights with "
        '`self.register_buffer("weights", ...)`.',
    ),
    why="The module now knows what it owns. `.to` and `parameters()` go by the same register, so "
    "the members that stayed behind on the CPU would never have been trained either.",
)
def _module_moves_whole(trial: Trial) -> None:
    features = trial.rng.choice([3, 5, 6])
    weights = [tenths / 10 for tenths in trial.rng.sample(range(1, 10), trial.rng.choice([2, 3]))]
    inputs = torch.randn(5, features)
    committee = trial.call(features, list(weights))
    expect.kind(committee, nn.Module, "an `nn.Module`")
    members = [module for module in committee.modules() if isinstance(module, nn.Linear)]
    slots = committee.named_modules(remove_duplicate=False)
    if len(members) < len(weights) == sum(isinstance(module, nn.Linear) for _, module in slots):
        raise Mistake(
            "members-shared",
            "The same layer sits on the committee more than once.",
            expected=f"{len(weights)} layers, each with parameters of its own",
            suggests="Multiplying a list repeats one object. Call `nn.Linear` for each member.",
        )
    unregistered = (
        "members-not-registered",
        f"The module knows of {len(members)} of its {len(weights)} members. `.to` and "
        "`parameters()` don't look inside a plain list.",
    )
    left_behind = (
        "tensor-not-registered",
        "The members moved, but a tensor stayed on the CPU. `.to` moves only the tensors that "
        "are registered with the module.",
    )
    complete = len(members) == len(weights)
    outputs = []
    for device in reversed(both_devices()):
        cause = HARD_CODED if device.type == "cpu" else left_behind if complete else unregistered
        with explained({MISMATCH: cause}), trial.attempt(f"Running your module on {device}"):
            outputs.append(committee.to(device)(inputs.to(device)))
        expect.kind(outputs[-1], torch.Tensor, "a tensor of scores from `forward`")
        expect_on(outputs[-1], device, "The module's output")
    if not complete:
        raise Mistake(
            unregistered[0], "An optimizer wouldn't find every member.", suggests=unregistered[1]
        )
    _expect_only_members_train(committee, members)
    with torch.no_grad():
        wanted = sum(w * member.cpu()(inputs) for w, member in zip(weights, members, strict=True))
    for output in outputs:
        expect_close(output, wanted, "The scores", "Each member counts by its own weight.")


def _expect_only_members_train(committee: nn.Module, members: list[nn.Linear]) -> None:
    wanted = {id(p) for member in members for p in member.parameters()}
    trained = {id(p): name for name, p in committee.named_parameters() if p.requires_grad}
    if extra := [name for key, name in trained.items() if key not in wanted]:
        raise Mistake(
            "weights-trainable",
            f"An optimizer would change {expect.names(extra)}.",
            expected="fixed weights",
            suggests="A parameter moves with its module, but it is also trained. There is a "
            "kind of tensor that only moves.",
        )
    if len(trained) < len(wanted):
        raise Mistake("model-frozen", "Some members have their gradients switched off.")
