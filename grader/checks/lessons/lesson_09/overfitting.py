"""The last stage: a training loop, compared step by step with a sound one."""

import math
from typing import Any

import torch

from grader import kit
from grader.checks import expect
from grader.checks.lessons.lesson_09.stages import Visit, visits
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.columns import describe

STEPS = 4


@exercise(
    "09.4",
    title="The test that needs testing",
    points=3,
    answer="overfit",
    hints=(
        "For seeds 0, 1 and 2, look at the batch's keys and dtypes, at `model.config`, and at "
        "`requires_grad` and `grad` of each of `model.named_parameters()`.",
        "The labels may be misnamed, or floats that have left their mark in the config. Weights "
        "may be frozen. And gradients add up until they are cleared, even from before your call.",
        "Build a new batch with `labels` as `.long()`. Set `model.config.problem_type = None` and "
        "call `model.requires_grad_(True)`. Call `optimizer.zero_grad()` before each `backward()`.",
    ),
    why="Your loop no longer depends on what earlier cells did to the model. Now, if it can't "
    "overfit a batch, that tells you something about the batch.",
)
def _test_the_test(trial: Trial) -> None:
    for visit in visits(trial, "09.4"):
        _examine(trial, visit)


def _examine(trial: Trial, visit: Visit) -> None:
    model, batch, optimizer = visit.case.arguments
    matrices = {name: weight for name, weight in model.named_parameters() if weight.ndim == 2}
    before = {name: weight.detach().clone() for name, weight in matrices.items()}
    wanted = _sound_losses(visit, optimizer.defaults["lr"])
    no_loss = ("no-loss", "A model that finds no labels returns `None` as its loss.")
    other_loss = (
        "label-dtype",
        "If the message is about sizes or types: the model picks its loss by the labels' type, "
        "and remembers its choice.",
    )
    known = {AttributeError: no_loss, ValueError: other_loss, RuntimeError: other_loss}
    left_over = any(weight.grad is not None for weight in model.parameters())
    watching = model.bert.register_forward_pre_hook(_expect_mask, with_kwargs=True)
    with visit.stage("forward"), watching:
        losses = trial.call(model, batch, optimizer, STEPS, known=known)
    with visit.stage("overfit"):
        _expect_floats(losses)
        if still := [name for name in matrices if torch.equal(matrices[name], before[name])]:
            none = len(still) == len(matrices)
            raise Mistake(
                "no-step" if none else "frozen-weights",
                "The model didn't change." if none else "Part of the model didn't learn.",
                seen=f"{len(still)} of {len(matrices)} matrices unchanged, such as `{still[0]}`",
                expected="every one of them changed",
                suggests="The optimizer never took a step on this model's gradients."
                if none
                else "A frozen weight gets no gradient, and the optimizer silently skips it.",
            )
    for step, (got, want) in enumerate(zip(losses, wanted, strict=True), start=1):
        if not math.isclose(got, want, abs_tol=2e-4):
            with visit.stage("forward" if step == 1 else "overfit"):
                raise _other_curve(step, losses, wanted, _why(step, optimizer, left_over))


def _expect_mask(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if len(args) < 2 and kwargs.get("attention_mask") is None:
        raise Mistake(
            "attention-mask-missing",
            "The model is called without the batch's `attention_mask`.",
            suggests="It then reads the padding as text, and memorises that too.",
        )


def _sound_losses(visit: Visit, rate: float) -> list[float]:
    model = kit.tiny_bert(seed=visit.seed, num_labels=len(kit.TOPICS))
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=rate, fused=True), []
    for _ in range(STEPS):
        loss = model(**visit.case.sound).loss
        loss.backward()
        optimizer.step()
        model.zero_grad()
        losses.append(loss.item())
    return losses


def _expect_floats(losses: Any) -> None:
    wanted = f"a list of {STEPS} floats, one for each step"
    expect.kind(losses, list, wanted)
    if len(losses) != STEPS or not all(isinstance(loss, float) for loss in losses):
        raise Mistake(
            "not-floats",
            "The losses are not one plain number for each step.",
            seen=describe(losses),
            expected=wanted,
            suggests="A loss tensor holds on to the computation behind it, and can't be plotted."
            if any(isinstance(loss, torch.Tensor) for loss in losses)
            else "",
        )


def _why(step: int, optimizer: Any, left_over: bool) -> tuple[str, str]:
    if step == 1:
        return (
            "wrong-loss",
            "A blind guess among four classes costs ln(4) = 1.39. The model is computing "
            "another kind of loss, or doesn't get the whole batch.",
        )
    if not optimizer.state:
        return "other-optimizer", "The `optimizer` that you were given never took a step."
    if step == 2 and left_over:
        return (
            "left-over-gradients",
            "This model came with gradients from an earlier cell, and your first step used them.",
        )
    return (
        "stale-gradients",
        "`backward()` adds to the gradients that are there, so a step may have used more than "
        "its own. Or there is not exactly one `step()` for each loss.",
    )


def _other_curve(
    step: int, losses: list[float], wanted: list[float], why: tuple[str, str]
) -> Mistake:
    slug, suggests = why
    return Mistake(
        slug,
        "The loss is wrong before any training."
        if step == 1
        else f"From step {step} on, your losses differ from a sound loop's.",
        seen=", ".join(f"{loss:.4f}" for loss in losses),
        expected=", ".join(f"{loss:.4f}" for loss in wanted),
        suggests=suggests,
    )
