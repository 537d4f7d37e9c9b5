"""Who masks, how, and when."""

from collections.abc import Callable
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainingArguments

from grader import kit
from grader.checks import expect, trainers
from grader.checks.lessons.lesson_04 import gaps
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw

ROWS = 70  # over a thousand tokens, so that a share can be measured
USUAL_SHARE = 0.15
OTHER_SHARES = (0.35, 0.4, 0.45)


def _encoded(trial: Trial, tokenizer: Any) -> Any:
    return tokenizer(kit.texts(ROWS, trial.seed()))


@exercise(
    "04.3",
    title="Mask by hand",
    points=3,
    answer="mask_tokens",
    hints=(
        "Draw your result with `grader.show`. What label stands under each `[MASK]`, and under "
        "the other tokens? Which tokens can `chosen` land on?",
        "`labels` must come from the ids as they were before masking, with -100 wherever nothing "
        "was chosen. And `chosen` must be false at every special token.",
        "`torch.isin(ids, torch.tensor(tokenizer.all_special_ids))` finds the special tokens; `~` "
        "negates and `&` combines. `ids.masked_fill(where, value)` returns a changed copy.",
    ),
    why="Inputs and labels are now two halves of one text: what is hidden in the first is kept in "
    "the second, and nothing else is graded.",
)
def _by_hand(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    encoded, share = _encoded(trial, tokenizer), trial.rng.choice(OTHER_SHARES)
    batch = dict(tokenizer.pad(encoded, return_tensors="pt"))
    passes = []
    for _ in range(2):
        passes.append([trial.call(batch, tokenizer, share)])
        (whole,) = gaps.restored(passes[-1], tokenizer, share)
        expect.same_rows(expect.real_rows(whole), encoded["input_ids"], tokenizer)
    gaps.expect_fresh(passes[0], passes[1], tokenizer)
    trial.picture = draw(_three_short_rows(passes[0][0]), tokenizer, title="Three of your rows")


def _three_short_rows(batch: Any) -> dict[str, Any]:
    rows = batch["attention_mask"].sum(1).argsort(stable=True)[:3]
    used = batch["attention_mask"][rows].bool().any(0)
    return {name: batch[name][rows][:, used] for name in ("input_ids", "attention_mask", "labels")}


@exercise(
    "04.4",
    title="A loss that is too good",
    points=2,
    answer="make_collator",
    hints=(
        "Give your collator a few rows and draw the batch with `grader.show`. Compare each token "
        "with its label. How hard is this test?",
        "`mlm=False` is for GPT-2, which can't look ahead: it hides nothing, and labels every "
        "token. The starter also ignores two of its own arguments.",
        "Leave `mlm` at its default. The share of tokens to choose is `mlm_probability`, and the "
        "rounding is `pad_to_multiple_of`.",
    ),
    why="BERT now has to guess tokens that it can't see. Its loss will be higher, and will mean "
    "something.",
)
def _too_good(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    encoded, share = _encoded(trial, tokenizer), trial.rng.choice(OTHER_SHARES)
    multiple, size = trial.rng.choice([5, 7]), 5
    collator = trial.call(tokenizer, share, multiple)
    expect.kind(collator, Callable, "a collator: something to call on a list of rows")
    dataset = Dataset.from_dict(dict(encoded))
    loader = torch.utils.data.DataLoader(dataset, size, collate_fn=collator)
    first = expect.batches(trial, loader)
    whole = gaps.restored(first, tokenizer, share)
    for batch in whole:
        if (width := batch["input_ids"].shape[1]) % multiple:
            raise Mistake(
                "not-a-multiple",
                f"A batch's width is not a multiple of {multiple}.",
                seen=f"{width} positions, with `multiple={multiple}`",
                suggests="The rounding is missing, or is fixed at some other number.",
            )
    expect.padded_epoch(whole, encoded["input_ids"], tokenizer, size, multiple_of=multiple)
    gaps.expect_fresh(first, expect.batches(trial, loader), tokenizer)
    trial.picture = draw(_three_short_rows(first[0]), tokenizer, title="Three of your rows")


@exercise(
    "04.5",
    title="New gaps in every epoch",
    points=2,
    answer="make_trainer",
    hints=(
        "How many times does the starter call `collator`, however long the training runs?",
        "Its one batch is stored as a dataset, so the gaps and the width are fixed for good. "
        "`Trainer` should get the unmasked rows, and call the collator itself for each batch.",
        "Pass `dataset` as `train_dataset`, and the starter's `collator` as `data_collator`.",
    ),
    why="The dataset keeps the whole text, and Trainer calls the collator for every batch, so "
    "each epoch asks new questions of the same rows.",
)
def _new_gaps(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    encoded, size = _encoded(trial, tokenizer), trial.rng.choice([4, 6, 8])
    args = TrainingArguments(**kit.quiet_settings(use_cpu=True), per_device_train_batch_size=size)
    model = kit.tiny_bert("masked-lm", hidden_size=2)
    trainer = trial.call(model, args, Dataset.from_dict(dict(encoded)), tokenizer)
    trainers.untrained(trainer)
    if isinstance(trainer.data_collator, type):
        raise Mistake(
            "collator-is-a-class",
            "`data_collator` is a class, not a collator.",
            expected=f"an object made from it: `{trainer.data_collator.__name__}(tokenizer)`",
        )
    first = trainers.epoch(trial, trainer)
    whole = gaps.restored(first, tokenizer, USUAL_SHARE)
    gaps.expect_fresh(first, trainers.epoch(trial, trainer), tokenizer)
    multiple = 1 if any(batch["input_ids"].shape[1] % 8 for batch in whole) else 8
    expect.padded_epoch(
        whole, encoded["input_ids"], tokenizer, size, ordered=False, multiple_of=multiple
    )


@exercise(
    "04.6",
    title="A score that holds still",
    points=3,
    answer="validation_batches",
    hints=(
        "Loop over the starter's result twice, and draw the first batch each time. What differs?",
        "A `DataLoader` calls its collator again on every loop, and this collator draws new gaps. "
        "That is good for training. A fair comparison needs the same gaps each time.",
        "Run the loader once and keep what comes out: `list(...)` does that. A seed that is set "
        "only once won't do, since the second loop carries on from where the first stopped.",
    ),
    why="Every loop has the same gaps, so every model sits the same exam. What was a fault in "
    "training is just what validation needs.",
)
def _holds_still(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    encoded, size = _encoded(trial, tokenizer), trial.rng.choice([4, 6, 8])
    loader = trial.call(Dataset.from_dict(dict(encoded)), tokenizer, size)
    first = expect.batches(trial, loader)
    whole = gaps.restored(first, tokenizer, USUAL_SHARE)
    expect.padded_epoch(whole, encoded["input_ids"], tokenizer, size)
    second = expect.batches(trial, loader)
    if not second:
        raise Mistake(
            "used-up",
            "A second loop finds no batches at all.",
            suggests="An iterator or a generator can be looped over only once.",
        )
    if gaps.puzzles(first) == gaps.puzzles(second):
        return
    row = next(
        (r for r in range(size) if not first[0]["labels"][r].equal(second[0]["labels"][r])), 0
    )
    both = [{name: values[row] for name, values in loop[0].items()} for loop in (first, second)]
    raise Mistake(
        "masks-redrawn",
        "The second loop has other gaps than the first.",
        expected="the same `input_ids` and `labels` on every loop",
        suggests="The collator runs again on each loop, and draws new random numbers, even from "
        "a generator that was seeded at the start. The model sits a different exam each time.",
        picture=draw(both, tokenizer, title="One text, in the first loop and in the second"),
    )
