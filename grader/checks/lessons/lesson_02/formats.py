"""Exercises on what is made when a row is read: formats and transforms."""

from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from torch.utils.data import DataLoader

from grader import kit
from grader.checks import expect
from grader.checks.lessons.lesson_02.labels import expect_labels, label_of
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import describe, plain

SET_IN_PLACE = "`set_format` and `set_transform` work in place."


@exercise(
    "02.1",
    title="Tensors on the way out",
    points=1,
    answer="as_tensors",
    hints=(
        "The starter does make tensors. Follow one: where does `map` put it, and what is built "
        "when the row is read?",
        "Whatever `map` returns is stored as bare numbers. Only the format decides what a read "
        "gives, and one of the two methods that set it leaves the original alone.",
        '`with_format("torch", columns=...)` picks the columns to convert, and hides the rest '
        "unless you add `output_all_columns=True`.",
    ),
    why="The table is untouched. Your view of it builds tensors for the chosen columns at each "
    "read, while the caller's view still builds lists.",
)
def _on_the_way_out(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer()
    table = kit.dataset(6, trial.seed()).to_dict()
    table |= tokenizer(table["text"])
    chosen = ["input_ids", trial.rng.choice(["attention_mask", "label"])]
    result = trial.call(Dataset.from_dict(table), list(chosen), in_place=SET_IN_PLACE)
    expect.kind(result, Dataset, "a `Dataset`")
    with trial.attempt("Reading the rows of your dataset"):
        rows = [result[index] for index in range(len(result))]
    for row in rows:
        hidden = "A format that names some columns hides the others, unless it is told not to."
        expect.columns(row, table, suggests=hidden)
        for name in table:
            _expect_tensor_if_chosen(name, row[name], chosen)
    expect.same_rows([row["input_ids"] for row in rows], table["input_ids"], tokenizer)
    expect_labels([plain(row["label"]) for row in rows], table["label"])
    first = {name: rows[0][name] for name in table}  # the format's own order varies
    trial.picture = draw(first, tokenizer, title="Row 0 of your dataset")


def _expect_tensor_if_chosen(name: str, value: Any, chosen: Sequence[str]) -> None:
    if name in chosen and not isinstance(value, torch.Tensor):
        raise Mistake(
            "lists-not-tensors",
            f"A row's `{name}` is not a torch tensor.",
            seen=describe(value),
            expected=f"tensors for {expect.names(chosen)}",
            suggests="Arrow stores only the numbers. What a row is made of depends on the format "
            "of the dataset that you return, and not on what was put into it.",
        )
    if name not in chosen and not isinstance(value, list | int | str):
        raise Mistake(
            "every-column-converted",
            f"`{name}` was converted too, though it isn't in `columns`.",
            seen=describe(value),
            expected=f"plain Python for all but {expect.names(chosen)}",
            suggests="A format converts every column that it can, unless it is told which.",
        )


class _Typist:
    """Swaps two letters. The place depends on the pass, however often the answer calls it."""

    def __init__(self) -> None:
        self.epoch = 0

    def __call__(self, text: Any) -> str:
        if not isinstance(text, str):
            raise Mistake(
                "batch-taken-for-row",
                "`add_typo` takes one string, and was given something else.",
                seen=describe(text),
                suggests='A transform always gets a batch: `rows["text"]` is a list, even when '
                "a single row is read.",
            )
        places = [i for i in range(len(text) - 1) if text[i] != text[i + 1]]
        at = places[(3 * self.epoch + 2) % len(places)]
        return text[:at] + text[at + 1] + text[at] + text[at + 2 :]


@exercise(
    "02.4",
    title="Fresh typos on every pass",
    points=2,
    answer="with_typos",
    hints=(
        "Put a `print` in `encode`. Does it run when you build the dataset, or when you read it?",
        "`map` runs once and stores the outcome, typos and all. Work that must differ from read "
        "to read belongs in a transform, and a transform gives back only what it returns.",
        "Return `dataset.with_transform(encode)`, and have `encode` return "
        '`{**encoded, "label": rows["label"]}`, where `encoded` is what the tokenizer gave.',
    ),
    why="The table keeps the clean texts, and your transform misspells and tokenizes them at each "
    "read. The model never meets the same fixed set of typos twice.",
)
def _fresh_typos(trial: Trial) -> None:
    tokenizer, typist = kit.gpt2_tokenizer(pad=True), _Typist()
    table = kit.dataset(6, trial.seed()).to_dict()
    result = trial.call(Dataset.from_dict(table), tokenizer, typist, in_place=SET_IN_PLACE)
    expect.kind(result, Dataset | torch.utils.data.Dataset | list, "a `Dataset`")
    passes, wanted = [], []
    for typist.epoch in (1, 2):
        passes.append(_one_pass(trial, result, table["label"]))
        wanted.append(tokenizer([typist(text) for text in table["text"]])["input_ids"])
    picture = draw([rows[0] for rows in passes], tokenizer, title="Your first row, read twice")
    if passes[0] == tokenizer(table["text"])["input_ids"]:
        raise Mistake(
            "no-typos",
            "The rows have no typos at all.",
            suggests="`add_typo` returns the misspelt text, and that is the one to tokenize.",
            picture=picture,
        )
    if passes[0] == passes[1]:
        raise Mistake(
            "frozen-by-map",
            "Two passes gave the very same typos.",
            expected="`add_typo` is called again at each read",
            suggests="The typos were made once and stored. Reading only fetches them.",
            picture=picture,
        )
    for got, want in zip(passes, wanted, strict=True):
        expect.same_rows(got, want, tokenizer)
    trial.picture = picture


def _one_pass(trial: Trial, dataset: Any, labels: list[int]) -> list[list[int]]:
    """Each row's real tokens, read as a loader reads them: several rows at a time."""
    text_gone = (
        "text-removed",
        "A transform reads `text` at every read, so that column must stay.",
    )
    with expect.explained({"^'text'$": text_gone}), trial.attempt("Reading your dataset's rows"):
        rows = [row for some in DataLoader(dataset, 3, collate_fn=list) for row in some]
    if rows and "input_ids" not in rows[0]:
        raise Mistake(
            "not-tokenized",
            "The rows have no `input_ids`.",
            seen=expect.names(rows[0]),
            suggests="Either the transform doesn't return the tokens, or it was replaced: a "
            "dataset has one format at a time, and a transform counts as one.",
        )
    only_returned = "A read gives only what the transform returns. Old columns aren't added to it."
    tokens = []
    for row in rows:
        expect.columns(row, ["input_ids", "attention_mask"], suggests=only_returned)
        pairs = zip(plain(row["input_ids"]), plain(row["attention_mask"]), strict=True)
        tokens.append([token for token, real in pairs if real])
    if len(rows) == len(labels):
        expect_labels([label_of(row, only_returned) for row in rows], labels)
    return tokens
