"""Ragged batches."""

import copy
from collections.abc import Callable
from typing import Any

from datasets import Dataset, DatasetDict
from datasets.exceptions import DatasetGenerationError
from transformers import DataCollatorWithPadding

import grader
from grader import kit
from grader.checks import expect
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import Picture, draw

# Other people's files have other columns.
EXTRA_COLUMNS = ("channel", "desk", "language", "note", "priority", "source", "station")
MESSAGES_IN_LONG_TEXT = 12


def _texts(trial: Trial, count: int) -> list[str]:
    """Texts of mixed lengths, with one long enough that a careless `max_length` cuts it."""
    texts = kit.texts(count + MESSAGES_IN_LONG_TEXT, trial.seed())
    texts[count - 1 :] = [" ".join(texts[count - 1 :])]
    trial.rng.shuffle(texts)
    return texts


def _rows(encoded: Any) -> list[dict[str, list[int]]]:
    return [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]


@exercise(
    "01.1",
    title="Read the file",
    points=1,
    answer="load_sentences",
    hints=(
        "Compare the file's first line, printed above, with what CSV stands for. Which character "
        "stands between the column names?",
        "The reader splits each line at commas. This file separates its columns with semicolons, "
        "and its commas belong to the sentences.",
        "`load_dataset` hands extra keywords to pandas' `read_csv`. The one that names the "
        "separator is `sep`.",
    ),
    why="With the right separator each column keeps its own values, and a comma or a quoted "
    "semicolon inside a sentence stays part of that sentence.",
)
def _read_the_file(trial: Trial) -> None:
    sentences = [text.replace(",", "") for text in kit.texts(10, trial.seed())]
    sentences[3] = f"Well, well, {sentences[3]}"
    sentences[6] = f'It said "no"; {sentences[6]}'
    topics = trial.rng.choices(kit.TOPICS, k=len(sentences))
    path = kit.write_csv({"sentence": sentences, "topic": topics}, delimiter=";")
    split_at_commas = (
        "wrong-separator",
        "The lines were cut into columns in the wrong places, so some have more pieces than the "
        "header. (The CSV reader calls that tokenizing. No tokenizer is involved.)",
    )
    with kit.scratch_cache():
        loaded = trial.call(path, known={DatasetGenerationError: split_at_commas})
    expect.kind(
        loaded,
        Dataset,
        "a `Dataset`",
        suggests="Without `split=`, `load_dataset` returns a `DatasetDict`: a dict of datasets."
        if isinstance(loaded, DatasetDict)
        else "",
    )
    expect.columns(
        loaded.column_names,
        ["sentence", "topic"],
        suggests="The column names are in the file's first line, between semicolons.",
    )
    got = list(zip(loaded["sentence"], loaded["topic"], strict=True))
    if ("sentence", "topic") in got:
        raise Mistake(
            "header-as-row",
            "The file's first line has become a row of the table.",
            suggests="That line holds the column names, and the reader finds them by itself.",
        )
    tokenizer = kit.gpt2_tokenizer()
    expect.same_rows(
        [tokenizer(f"{sentence} ({topic})")["input_ids"] for sentence, topic in got],
        tokenizer([f"{s} ({t})" for s, t in zip(sentences, topics, strict=True)])["input_ids"],
        tokenizer,
    )


@exercise(
    "01.2",
    title="Give the loader whole rows",
    points=2,
    answer="make_loader",
    hints=(
        "Look at the first thing that `DataLoader` is given. What is its item 0: a dict, or a "
        "bare sequence of ids?",
        "The collator looks up `input_ids` by name in each item. A single column has no names "
        "left in it; a row of the dataset does.",
        "Pass `dataset` itself to `DataLoader`, and keep `collate_fn`.",
    ),
    why="Each item is now a row with named fields, so the collator can find `input_ids`, pad it "
    "to the longest row in its batch, and pad `attention_mask` to match.",
)
def _whole_rows(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    size = trial.rng.choice([3, 4, 5])
    encoded = tokenizer(_texts(trial, 3 * size + 2))
    loader = trial.call(Dataset.from_dict(dict(encoded)), tokenizer, size, may_change=True)
    found = expect.collated(trial, loader, tokenizer)
    expect.padded_epoch(found, encoded["input_ids"], tokenizer, size, ordered=False)
    trial.picture = _narrowest(found, tokenizer, size)


def _narrowest(found: list[Any], tokenizer: Any, size: int) -> Picture:
    full = [batch for batch in found if len(batch["input_ids"]) == size]
    batch = min(full, key=lambda batch: batch["input_ids"].shape[1])
    return draw(batch, tokenizer, title="One of your batches")


@exercise(
    "01.3",
    title="A collator for any tokenizer",
    points=2,
    answer="make_collator",
    hints=(
        "Print `pad_token` and `eos_token` for `kit.gpt2_tokenizer()`, `kit.bert_tokenizer()` "
        "and `kit.t5_tokenizer()`. Which of the six are `None`?",
        "GPT-2 has nothing to pad with, and can borrow a token that its model already knows. The "
        "other two have a pad token of their own, which their models were trained with.",
        "Assign `tokenizer.eos_token` to `tokenizer.pad_token`, but only "
        "`if tokenizer.pad_token is None`.",
    ),
    why="GPT-2 borrows a token that its model already knows, and the attention mask hides it. "
    "Tokenizers that came with a pad token keep it.",
)
def _any_tokenizer(trial: Trial) -> None:
    makers = {"GPT-2": kit.gpt2_tokenizer, "T5": kit.t5_tokenizer, "BERT": kit.bert_tokenizer}
    for name, make in makers.items():
        _pads_with(trial, name, make())


def _pads_with(trial: Trial, name: str, tokenizer: Any) -> None:
    own_pad, vocabulary = tokenizer.pad_token_id, len(tokenizer)
    encoded = tokenizer(_texts(trial, 4))
    collator = trial.call(tokenizer)
    wanted = "a collator: something to call on a list of rows"
    expect.kind(collator, Callable, wanted)
    if collator is tokenizer:
        expect.kind(collator, DataCollatorWithPadding, wanted, suggests="That is the tokenizer.")
    if own_pad is not None and tokenizer.pad_token_id != own_pad:
        raise Mistake(
            "pad-token-replaced",
            f"{name}'s tokenizer came with a pad token, and your function replaced it.",
            seen=f"`pad_token` is `{tokenizer.pad_token}`",
            expected=f"`{tokenizer.convert_ids_to_tokens(own_pad)}`, as before",
            suggests="The fix for GPT-2 is being applied to tokenizers that don't need it.",
        )
    with trial.attempt(
        f"Your collator for {name}",
        diagnosis=lambda: grader.diagnose(_rows(encoded), collator, tokenizer=tokenizer),
    ):
        batch = collator(_rows(encoded))
    expect.tensors(batch)
    if (largest := int(batch["input_ids"].max())) >= vocabulary:
        raise Mistake(
            "token-id-out-of-range",
            f"The batch is padded with an id that {name}'s model has never heard of.",
            seen=f"id {largest}",
            expected=f"ids from 0 to {vocabulary - 1}",
            suggests="The collator pads with another tokenizer's token. Each needs its own."
            if len(tokenizer) == vocabulary < largest
            else "A brand-new token gets a brand-new id, and a model can only look up the ids "
            "that it was built with. Borrow a token that already exists.",
        )
    expect.padded_epoch([batch], encoded["input_ids"], tokenizer, 4)


@exercise(
    "01.4",
    title="Leave nothing behind",
    points=2,
    answer="tokenize",
    hints=(
        "Call your function on `raw` and print the result's `column_names`. Which of them could "
        "never become a tensor?",
        "`map` adds the tokenizer's columns and keeps the old ones. The starter removes one by "
        "name, but the check's file has other columns, with other names each time.",
        "`dataset.column_names` lists the columns that came in, and `remove_columns` takes a list.",
    ),
    why="Only the tokenizer's own columns are left, whatever the file held. The rows are still "
    "ragged, as they should be: the collator pads them one batch at a time.",
)
def _nothing_behind(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    texts = _texts(trial, 9)
    extras = {
        name: trial.rng.choices(["north", "south", "web"], k=len(texts))
        for name in trial.rng.sample(EXTRA_COLUMNS, 2)
    }
    raw = Dataset.from_dict({"sentence": texts, **extras})
    by_name = (
        "column-by-name",
        f"This dataset's columns are {expect.names(raw.column_names)}. They change with each "
        "check, so only `sentence` can be named in your code.",
    )
    causes = {
        "not in the dataset": by_name,
        "no attribute 'columns'": ("no-such-attribute", "A `Dataset` calls them `column_names`."),
        "Unable to create tensor": (
            "tensors-in-map",
            "The tokenizer was asked for a tensor of ragged rows. Tensors are the collator's job.",
        ),
    }
    with expect.explained(causes):
        tokenized = trial.call(raw, tokenizer, may_change=True, known={KeyError: by_name})
    expect.kind(tokenized, Dataset, "a `Dataset` of tokenized rows")
    too_many = "Only the columns that came in should go. These two are made by the tokenizer."
    expect.columns(tokenized.column_names, ["input_ids", "attention_mask"], suggests=too_many)
    rows, collator = list(tokenized), DataCollatorWithPadding(tokenizer)
    if not rows:
        expect.same_rows([], [[]] * len(texts), tokenizer)
    with trial.attempt(
        "Collating your rows", diagnosis=lambda: grader.diagnose(tokenized, collator)
    ):
        collator(rows)
    ids = [row["input_ids"] for row in rows]
    if any(0 in row["attention_mask"] for row in rows):
        raise Mistake(
            "padded-in-map",
            "The rows are stored with padding in them.",
            expected="each row as long as its own text",
            suggests="The error message advises padding, but the collator already pads. Padding "
            "here fixes the width before anyone knows which rows will share a batch.",
            picture=draw(rows[:4], tokenizer),
        )
    expect.same_rows(ids, tokenizer(texts)["input_ids"], tokenizer)


@exercise(
    "01.5",
    title="Pad the labels too",
    points=2,
    answer="collate",
    hints=(
        "Read the first of the two exceptions. Then find the name in brackets in the second: "
        "which field is still ragged after padding?",
        "`DataCollatorWithPadding` pads the tokenizer's fields and no others. `labels` must reach "
        "the same width, filled with the number that the loss skips.",
        'Build each row\'s labels as `row["labels"] + [-100] * missing`, in a new dict. Or use '
        "`DataCollatorForSeq2Seq(tokenizer)`, which despite its name does just that.",
    ),
    why="All three fields now have one width. The mask hides the padding from the model, and "
    "-100 hides it from the loss.",
)
def _pad_the_labels(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    short = sorted(kit.texts(16, trial.seed()), key=len)[:7:2]  # these fit in one picture
    trial.rng.shuffle(short)
    for texts in (short, _texts(trial, 5)):
        encoded = tokenizer(texts)
        ids = encoded["input_ids"]
        batch = _collated_with_labels(trial, _rows(encoded), tokenizer)
        expect.padded_epoch([batch], ids, tokenizer, len(texts))
        expect.padded_labels(batch, ids, tokenizer)
        trial.picture = trial.picture or draw(batch, tokenizer, title="Your batch")


def _collated_with_labels(trial: Trial, rows: list[Any], tokenizer: Any) -> Any:
    rows = [{**row, "labels": list(row["input_ids"])} for row in rows]
    batch = trial.call(
        copy.deepcopy(rows),
        tokenizer,
        in_place="Assigning to a row works in place, and so do `+=` and `extend` on its lists.",
        diagnosis=lambda: grader.diagnose(
            rows, lambda some: trial.answer(some, tokenizer), tokenizer=tokenizer
        ),
    )
    _expect_batch_with_labels(batch)
    return batch


def _expect_batch_with_labels(batch: Any) -> None:
    expect.tensors(batch)
    why = "Without labels the batch is rectangular, but the model has no loss to learn from."
    expect.columns(batch, ["labels"], suggests=why)
    expect.tensors(batch, ["labels"])


@exercise(
    "01.6",
    title="The same fault, in other words",
    points=3,
    answer="text_loader",
    hints=(
        "Which line raises? Print the length of each list that it is trying to turn into a tensor.",
        "The rows are ragged again, and nothing pads them. Once they are padded, the labels are a "
        "copy of that padding as well, and the loss must not count it.",
        'A tokenizer pads a list of texts itself with `padding=True, return_tensors="pt"`. '
        "`labels.masked_fill(mask == 0, -100)` returns labels with the padding switched off.",
    ),
    why="A collator is any function from a list of items to a batch. Yours pads each batch to its "
    "own longest text, and keeps that padding out of both attention and loss.",
)
def _other_words(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    size = trial.rng.choice([3, 4, 5])
    texts = _texts(trial, 3 * size + 2)
    found = expect.collated(trial, trial.call(texts, tokenizer, size), tokenizer)
    for batch in found:
        _expect_batch_with_labels(batch)
    expect.padded_epoch(found, tokenizer(texts)["input_ids"], tokenizer, size)
    for batch in found:
        expect.padded_labels(batch, expect.real_rows(batch), tokenizer)
    trial.picture = _narrowest(found, tokenizer, size)
