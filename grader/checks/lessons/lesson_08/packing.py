"""Packing without leaks."""

import math
from itertools import accumulate
from typing import Any

import torch

from grader import kit
from grader.checks import expect
from grader.checks.lessons.lesson_08.shared import (
    SENSITIVE,
    as_rows,
    short_rows,
    watching,
)
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import describe, plain


@exercise(
    "08.4",
    title="Mark the seams",
    points=2,
    answer="pack",
    hints=(
        "Draw your batch with `grader.show`, and look at the first token of the second text. "
        "What position does it have, and which token is asked to predict it?",
        "Alone, each text counts its positions from 0, and its first token is never a target, "
        "because nothing comes before it. Both must stay true in the packed row.",
        "Row by row, extend the positions with `range(len(ids))` and the labels with "
        "`[-100] + ids[1:]`.",
    ),
    why="Each text keeps the positions and the targets that it would have alone, and no slot is "
    "spent on padding.",
)
def _mark_the_seams(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    ids = short_rows(trial, tokenizer)
    ids[1].insert(2, tokenizer.eos_token_id)  # a seam is where a row ends, not wherever EOS is
    batch = trial.call(as_rows(ids))
    wanted = {
        "input_ids": [token for row in ids for token in row],
        "position_ids": [position for row in ids for position in range(len(row))],
        "labels": [label for row in ids for label in (-100, *row[1:])],
    }
    expect.tensors(batch, wanted)
    for name, values in wanted.items():
        if batch[name].shape != (1, len(values)) or batch[name].dtype != torch.int64:
            raise Mistake(
                "not-packed",
                f"`{name}` is not one row with an entry for each token.",
                seen=describe(batch[name]),
                expected=f"int64 tensor [1, {len(values)}]",
                suggests="A packed batch is a batch of one row, without padding.",
            )
    expect.same_rows(batch["input_ids"], [wanted["input_ids"]], tokenizer)
    for name in ("position_ids", "labels"):
        for position, (got, want) in enumerate(
            zip(plain(batch[name])[0], wanted[name], strict=True)
        ):
            # The loss never reads the very first label.
            if got != want and (name, position) != ("labels", 0):
                slug, headline, suggests = _seam_fault(name, got, want)
                raise Mistake(
                    slug,
                    headline,
                    seen=f"`{name}` is {got} at position {position}",
                    expected=str(want),
                    suggests=suggests,
                    picture=draw(batch, tokenizer, mark=[(0, position)]),
                )
    trial.picture = draw(batch, tokenizer, title="Your batch", mark=[(0, len(ids[0]))])


def _seam_fault(name: str, got: int, wanted: int) -> tuple[str, str, str]:
    if name == "position_ids":
        return (
            "wrong-positions",
            "A token doesn't have the position that it would have alone.",
            "The count starts again from 0 where a row starts, and only there.",
        )
    if wanted == -100:
        return (
            "label-across-seam",
            "One text is asked to predict the start of the next.",
            "The model shifts labels by one, so the label to switch off is each text's first.",
        )
    if got != -100:
        return (
            "labels-shifted",
            "A label is not the token above it.",
            "The model shifts the labels itself, so each stays under its own token.",
        )
    return (
        "labels-erased",
        "A token has lost the label that it would have alone.",
        "Only each text's first label crosses a seam. Its last, EOS, teaches the model to stop.",
    )


@exercise(
    "08.5",
    title="Stop the leak",
    points=3,
    answer="packed_loss",
    hints=(
        "Print the keys of the batch that the model gets, and `model.config.use_cache`. Hold "
        "them against the conditions above.",
        "The model looks for seams only when it has no mask and no cache. The starter hands it a "
        "mask of ones, and GPT-2 starts a cache unless it is told not to.",
        "Leave `attention_mask` out, and call the model with `use_cache=False`.",
    ),
    why="With no mask and no cache, the model finds the seams in `position_ids`. Each text gets "
    "the very result that it would get alone.",
)
def _stop_the_leak(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    ids = short_rows(trial, tokenizer)
    model = kit.tiny_gpt2(seed=trial.seed(), **SENSITIVE)
    singles = [torch.tensor([row]) for row in ids]
    with torch.no_grad(), watching(model.transformer) as alone:
        losses = [model(row, labels=row).loss * (row.numel() - 1) for row in singles]
    wanted = float(sum(losses)) / sum(len(row) - 1 for row in ids)
    with watching(model.transformer) as passes, watching(model) as calls:
        loss = trial.call(model, as_rows(ids))
    if loss is None and calls and calls[-1][0].get("labels") is None:
        raise Mistake(
            "no-labels",
            "The model got no `labels`, so its loss is `None`.",
            seen=expect.names(calls[-1][0]),
            expected="the collator's `labels` as well",
            suggests="The demonstration deleted them only because it works out a loss of its own.",
        )
    expect.kind(loss, torch.Tensor, "the loss, as a tensor that `backward()` can be called on")
    total = sum(map(len, ids))
    shapes = [list(hidden.shape[:2]) for _, hidden in passes]
    if not shapes:
        raise Mistake(
            "other-model",
            "The `model` that you were given was never called.",
            suggests="The loss comes from another model, perhaps the notebook's `gpt2`.",
        )
    if shapes != [[1, total]]:
        raise Mistake(
            "not-packed",
            "The model didn't get the rows as one packed row.",
            seen=f"inputs of shape {', '.join(map(str, shapes))}",
            expected=f"one call, with shape [1, {total}]",
            suggests="Keeping the rows apart stops the leak, and gives up what packing saves.",
        )
    _expect_no_leak(passes[0], [hidden for _, hidden in alone], ids, model, tokenizer)
    # A few extra targets can leave the mean unchanged by chance, so count them too.
    labels = calls[0][0].get("labels") if calls else None
    miscounted = labels is not None and (labels[0, 1:] != -100).sum() != total - len(ids)
    if miscounted or loss.numel() != 1 or not math.isclose(loss.item(), wanted, rel_tol=1e-4):
        raise Mistake(
            "wrong-loss",
            "Nothing leaks, but the loss is not the one that the rows have alone.",
            seen=f"{loss.item():.4f}" if loss.numel() == 1 else describe(loss),
            expected=f"{wanted:.4f}, the mean over all their targets",
            suggests="The collator's labels are already right: -100 at each seam, and only there.",
        )
    if not loss.requires_grad:
        raise Mistake(
            "no-gradient",
            "The loss is right, but nothing can be learned from it.",
            expected="a loss that `backward()` can be called on",
            suggests="It was computed under `no_grad`, or detached.",
        )


def _expect_no_leak(
    packed: tuple[dict[str, Any], torch.Tensor],
    alone: list[torch.Tensor],
    ids: list[list[int]],
    model: Any,
    tokenizer: Any,
) -> None:
    given, hidden = packed
    gap = float((hidden - torch.cat(alone, dim=1)).abs().max())
    if gap < 1e-3:
        return
    batch = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
    batch["input_ids"] = torch.tensor([[token for row in ids for token in row]])
    if "position_ids" not in batch:
        slug, suggests = "wrong-positions", "Without `position_ids`, nothing marks the seams."
    elif "attention_mask" in batch:
        slug = "packing-leak"
        suggests = "The model got an `attention_mask`, so it didn't look for seams."
    elif model.config.use_cache if given.get("use_cache") is None else given["use_cache"]:
        slug, suggests = "cache-on", "The model kept a cache, so it didn't look for seams."
    else:
        slug, suggests = "rows-changed", "The rows or their positions were changed on the way."
    seams = [(0, start) for start in accumulate(map(len, ids[:-1]))]
    drawn = {name: batch[name] for name in ("input_ids", "position_ids") if name in batch}
    raise Mistake(
        slug,
        "A text's result depends on the texts packed before it.",
        seen=f"the model's outputs differ by up to {gap:.2f} from those of each row alone",
        expected="the same outputs, to within rounding",
        suggests=suggests,
        picture=draw(drawn, tokenizer, title="What the model got; seams outlined", mark=seams),
    )
