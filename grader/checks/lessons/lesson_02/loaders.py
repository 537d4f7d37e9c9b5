"""Exercises on what lists and stored padding do to a batch."""

from typing import Any

import torch
from datasets import Dataset
from torch.utils.data import DataLoader

from grader import kit
from grader.checks import expect
from grader.checks.lessons.lesson_02.formats import SET_IN_PLACE
from grader.checks.lessons.lesson_02.labels import expect_labels, label_of
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import plain


def _batches(trial: Trial, loader: Any, tokenizer: Any) -> list[Any]:
    expect.kind(loader, DataLoader, "a `DataLoader`")
    return expect.collated(trial, loader, tokenizer)


@exercise(
    "02.2",
    title="Rows that read across",
    points=2,
    answer="block_loader",
    hints=(
        "Try `block_loader(blocks, 3)`, and print a batch's shape. Which number counts the rows?",
        "The default collate takes lists apart, position by position, and stacking the pieces "
        "keeps them that way. It would have stacked whole rows, had they been tensors.",
        'Give the loader `dataset.with_format("torch")`. It then needs no `collate_fn` at all.',
    ),
    why="Each row now stays in one piece, so the batch has the shape (rows, positions) and the "
    "model reads each message from left to right.",
)
def _read_across(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    size, width = trial.rng.choice([3, 4, 5]), trial.rng.choice([7, 8, 9])
    count = 2 * size + 2
    texts = kit.texts(2 * count, trial.seed())
    pairs = [" ".join(pair) for pair in zip(texts[:count], texts[count:], strict=True)]
    encoded = tokenizer(pairs, truncation=True, max_length=width)
    loader = trial.call(Dataset.from_dict(dict(encoded)), size, in_place=SET_IN_PLACE)
    stacked_twice = (
        "stacked-twice",
        "`torch.stack` wants a list of tensors, and was given one finished tensor. Once the rows "
        "are tensors, the default collate does all the stacking.",
    )
    with expect.explained({"must be tuple of Tensors, not Tensor": stacked_twice}):
        found = _batches(trial, loader, tokenizer)
    for batch in found[:1]:
        expect.tensors(batch)
        expect.real_rows(batch)  # only a batch of two dimensions can be transposed
        _expect_not_transposed(batch, torch.tensor(encoded["input_ids"][:size]), tokenizer)
    expect.padded_epoch(found, encoded["input_ids"], tokenizer, size)
    trial.picture = draw(found[0], tokenizer, title="Your first batch")


def _expect_not_transposed(batch: Any, wanted: torch.Tensor, tokenizer: Any) -> None:
    ids = batch["input_ids"]
    if plain(ids.flatten()) != plain(wanted.T.flatten()):
        return
    if ids.shape == wanted.shape:
        raise Mistake(
            "reshaped-not-transposed",
            "The batch has the right shape, but its rows mix tokens from several messages.",
            suggests="`reshape` and `view` keep the numbers in their order and only cut them into "
            "new rows. They can't undo a transposition.",
            picture=draw(batch, tokenizer),
        )
    raise Mistake(
        "batch-transposed",
        "The batch is transposed: each message runs down a column.",
        seen=f"shape {list(ids.shape)}",
        expected=f"shape {list(wanted.shape)}, which is (rows, positions)",
        suggests="The default collate was given lists, and gathered them position by position.",
        picture=draw(batch, tokenizer),
    )


@exercise(
    "02.3",
    title="A loader that survives shuffling",
    points=2,
    answer="shuffled_loader",
    hints=(
        "The error names two lengths. Print the length of each row of `tokenized`: where do they "
        "change, and which line decided them?",
        "`map` pads each 16 rows to a width of their own, before the loader has chosen which rows "
        "go together. Padding that is already stored stays, even if a collator follows.",
        "Call the tokenizer without `padding` and `return_tensors`, and give the loader a "
        "`DataCollatorWithPadding` as its `collate_fn`.",
    ),
    why="The padding is now made after the loader has picked the rows, so any rows can share a "
    "batch, and no batch is wider than it needs to be.",
)
def _survives_shuffling(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    size = trial.rng.choice([3, 5, 6])
    table = kit.dataset(32, trial.seed()).to_dict()
    # One long text, so that the first map batch is certainly the wider.
    table["text"][trial.rng.randrange(16)] = " ".join(sorted(table["text"], key=len)[-2:])
    ids = tokenizer(table["text"])["input_ids"]
    tensors_in_map = (
        "tensors-in-map",
        "`return_tensors` asks the tokenizer for one tensor, which ragged rows can't make. "
        "`map` would store it as lists anyway.",
    )
    with expect.explained({"Unable to create tensor": tensors_in_map}):
        loader = trial.call(Dataset.from_dict(table), tokenizer, size, may_change=True)
    groupings = []
    for _ in range(2):
        found = _batches(trial, loader, tokenizer)
        expect.padded_epoch(found, ids, tokenizer, size, ordered=False)
        groups = [[ids.index(row) for row in expect.real_rows(batch)] for batch in found]
        for batch, group in zip(found, groups, strict=True):
            labels = label_of(batch, "`label` is a number, so it can stay in the dataset.")
            expect_labels(labels, [table["label"][index] for index in group])
        groupings.append({frozenset(group) for group in groups})
    if groupings[0] == groupings[1]:
        raise Mistake(
            "not-shuffled",
            "The same rows share a batch on every pass.",
            expected="new companions on each pass",
            suggests="Only the loader's `shuffle=True` draws a new order for each pass. A table "
            "keeps its order, even if it was shuffled once.",
        )
    narrowest = min(found[:-1], key=lambda batch: batch["input_ids"].shape[1])
    trial.picture = draw(narrowest, tokenizer, title="One of your batches")
