"""What makes a masked-LM batch right, whoever masked it."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from grader.checks import expect
from grader.checks.trial import Mistake
from grader.display.batch import draw
from grader.display.columns import describe

# In standard deviations: a right answer lands outside less than once in a hundred million runs.
TOLERANCE = 6


def restored(batches: Sequence[Any], tokenizer: Any, share: float) -> list[dict[str, Any]]:
    """Judge the gaps and labels, and return the batches with their gaps filled in again."""
    for batch in batches:
        _expect_labels(batch)
    if not batches:
        raise Mistake("rows-dropped", "There are no batches.", expected="every row, once")
    if not any((batch["input_ids"] == tokenizer.mask_token_id).any() for batch in batches):
        raise Mistake(
            "nothing-masked",
            "No token is hidden.",
            expected=f"`[MASK]` in place of about {share:.0%} of the tokens",
            suggests="BERT sees the whole row at once. With no gaps it can copy each answer from "
            "its input, so the loss falls and nothing useful is learned.",
            picture=draw(batches[0], tokenizer),
        )
    for batch in batches:
        _expect_sound_positions(batch, tokenizer)
    _expect_share(batches, tokenizer, share)
    return [
        {
            "input_ids": batch["input_ids"].where(batch["labels"] == -100, batch["labels"]),
            "attention_mask": batch["attention_mask"],
        }
        for batch in batches
    ]


def puzzles(batches: Sequence[Any]) -> list[tuple[list[int], list[int]]]:
    """Each row's ids and labels, whatever its padding and its place in the epoch."""
    return sorted(
        (ids[mask == 1].tolist(), labels[mask == 1].tolist())
        for batch in batches
        for ids, mask, labels in zip(
            batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True
        )
    )


def expect_fresh(first: Sequence[Any], second: Sequence[Any], tokenizer: Any) -> None:
    """Two passes over the same rows mostly have different gaps."""
    again = puzzles(second)
    with_gaps = [row for row in puzzles(first) if set(row[1]) != {-100}]
    if (repeated := sum(row in again for row in with_gaps)) > len(with_gaps) / 2:
        raise Mistake(
            "masks-frozen",
            "The same rows got the same gaps a second time.",
            seen=f"{repeated} of {len(with_gaps)} masked rows repeated exactly",
            expected="new gaps each time that a row is fetched",
            suggests="The gaps were chosen once and stored, or the random seed is reset on each "
            "call. The other tokens will never be asked for.",
            picture=draw(first[0], tokenizer, title="One batch"),
        )


def _expect_labels(batch: Any) -> None:
    expect.tensors(batch)
    expect.real_rows(batch)
    why = "Padding alone isn't enough: something has to hide tokens, and record what they were."
    expect.columns(batch, ["labels"], suggests=why)
    expect.tensors(batch, ["labels"])
    if batch["labels"].shape != batch["input_ids"].shape or batch["labels"].dtype != torch.int64:
        raise Mistake(
            "labels-wrong-shape",
            "`labels` doesn't have one whole number for each position.",
            seen=describe(batch["labels"]),
            expected=describe(batch["input_ids"].long()),
        )


def _expect_sound_positions(batch: Any, tokenizer: Any) -> None:
    ids, labels = batch["input_ids"], batch["labels"]
    hidden, graded = ids == tokenizer.mask_token_id, labels != -100
    real = batch["attention_mask"] == 1
    ends = torch.tensor([tokenizer.cls_token_id, tokenizer.sep_token_id])
    faults = (
        (
            labels == tokenizer.mask_token_id,
            "mask-as-label",
            "The right answer at a gap is given as `[MASK]`.",
            "The labels were taken after masking, or are the very same tensor as `input_ids`. "
            "They must remember what was there before.",
        ),
        (
            real & hidden & ~graded,
            "gap-without-label",
            "A gap has no label, so the model learns nothing from it.",
            "Either -100 went to the chosen positions instead of the others, or the rows were "
            "masked twice, and the second round replaced the first one's labels.",
        ),
        (
            real & ~hidden & graded[real].all(),
            "labels-everywhere",
            "The model is graded on tokens that it can see.",
            "It can copy those, which flatters the loss. Every position that wasn't chosen gets "
            "-100, the only label that the loss skips.",
        ),
        (
            ~real & (graded | hidden),
            "pad-in-labels",
            "Padding is masked or graded.",
            "Only ordinary tokens may be chosen, and every position that wasn't chosen gets -100.",
        ),
        (
            torch.isin(labels, ends),
            "special-token-chosen",
            "`[CLS]` or `[SEP]` has been chosen.",
            "Every row has them, so guessing them teaches nothing. Find them by their ids: the "
            "attention mask is 1 there, and in a padded row `[SEP]` isn't at the last position.",
        ),
    )
    for where, slug, headline, suggests in faults:
        if where.any():
            row, position = where.nonzero()[0].tolist()
            raise Mistake(
                slug,
                headline,
                seen=f"{int(where.sum())} such positions, the first at row {row}, "
                f"position {position}",
                suggests=suggests,
                picture=draw(batch, tokenizer, mark=[(row, position)]),
            )


def _drawn_alike(batches: Sequence[Any]) -> bool:
    """Whether every batch opens with the same gaps, as when each starts from the same seed."""
    firsts = [b["labels"][0][b["attention_mask"][0] == 1][:-1] != -100 for b in batches]
    shortest = min(map(len, firsts))
    return all(row[:shortest].equal(firsts[0][:shortest]) for row in firsts)


def _expect_share(batches: Sequence[Any], tokenizer: Any, share: float) -> None:
    tokens = sum(int(b["attention_mask"].sum()) - 2 * len(b["input_ids"]) for b in batches)
    chosen = sum(int((b["labels"] != -100).sum()) for b in batches)
    hidden = sum(int((b["input_ids"] == tokenizer.mask_token_id).sum()) for b in batches)
    # Batches that repeat one draw of random numbers don't average each other's luck out.
    repeats = len(batches) if _drawn_alike(batches) else 1
    if abs(chosen - share * tokens) > TOLERANCE * math.sqrt(repeats * tokens * share * (1 - share)):
        raise Mistake(
            "wrong-share",
            f"Too {'many' if chosen > share * tokens else 'few'} tokens are chosen.",
            seen=f"{chosen} of {tokens} ({chosen / tokens:.0%})",
            expected=f"about {share:.0%}",
            suggests="The share that was asked for isn't the one in use.",
            picture=draw(batches[0], tokenizer),
        )
    if hidden < chosen / 2:
        raise Mistake(
            "labels-everywhere",
            "Most of the graded tokens are not hidden.",
            seen=f"{chosen} labels, and {hidden} gaps",
            expected="`[MASK]` at all or most of the positions that have a label",
            picture=draw(batches[0], tokenizer),
        )
