"""Counting slots, and counting calls."""

import math
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from grader import kit
from grader.checks import expect
from grader.checks.lessons.lesson_08.shared import (
    as_rows,
    ended,
    short_rows,
)
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw

MOST_CALLS = 10


@exercise(
    "08.1",
    title="Count what you pay for",
    points=1,
    answer="real_share",
    hints=(
        "Work it out on paper for two batches: 1 real token in 2 slots, and 10 in 100. Then ask "
        "what the starter makes of the `<eos>` that ends each text.",
        "There are two faults. An id can't tell padding from a real EOS when they are one token, "
        "and an average of shares lets a narrow batch count as much as a wide one.",
        'Add up `batch["attention_mask"].sum()` and `batch["attention_mask"].numel()` over all '
        "the batches, and divide once at the end.",
    ),
    why="The mask says what is real, and dividing once weighs each batch by what it costs.",
)
def _count(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    for _ in range(2):
        short = short_rows(trial, tokenizer)
        long = ended([" ".join(kit.texts(6, trial.seed()))], tokenizer)
        groups = [short, [*long, *short[:2]], short[2:]]
        batches = [tokenizer.pad(as_rows(group), return_tensors="pt") for group in groups]
        share = trial.call(batches, tokenizer)
        if isinstance(share, torch.Tensor | np.ndarray) and math.prod(share.shape) == 1:
            share = share.item()
        expect.kind(share, Real, "one number between 0 and 1")
        _expect_share(float(share), batches, tokenizer)


def _expect_share(share: float, batches: list[Any], tokenizer: Any) -> None:
    slots = np.array([batch["input_ids"].numel() for batch in batches])
    real = np.array([int(batch["attention_mask"].sum()) for batch in batches])
    by_id = np.array([int((b["input_ids"] != tokenizer.pad_token_id).sum()) for b in batches])
    wanted = real.sum() / slots.sum()
    if abs(share - wanted) < 1e-3:
        return
    eos = "Each text ends in a real EOS, which has the same id as the padding. It went uncounted."
    mean = "The batches' shares were averaged, but a wide batch costs more than a narrow one."
    guesses = [
        (by_id.sum() / slots.sum(), "counted-by-id", eos),
        ((by_id / slots).mean(), "counted-by-id", f"Two things. {eos} {mean}"),
        ((real / slots).mean(), "mean-of-shares", mean),
        (1 - wanted, "padding-counted", "This is the share that is padding."),
        (100 * wanted, "percentage", "This is a percentage. Return a number between 0 and 1."),
    ]
    slug, suggests = next(
        ((slug, why) for value, slug, why in guesses if math.isclose(share, value, rel_tol=1e-5)),
        ("wrong-share", "Count the real tokens and the slots of every batch, then divide."),
    )
    raise Mistake(
        slug,
        "That is not the share of slots that hold real tokens.",
        seen=f"{share:.3f}",
        expected=f"{wanted:.3f}: {real.sum()} real tokens in {slots.sum()} slots, over 3 batches",
        suggests=suggests,
        picture=draw(batches[0], tokenizer, title="The first of the three batches"),
    )


class CountingTokenizer:
    """GPT-2's tokenizer, with a tally of its calls in a file so that `num_proc` workers count."""

    def __init__(self, tally: Path) -> None:
        self.tally, self.tokenizer = tally, kit.gpt2_tokenizer(pad=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return CountingTokenizer, (self.tally,)

    def __getattr__(self, name: str) -> Any:
        if name in ("encode", "tokenize", "backend_tokenizer", "_tokenizer"):
            self._count()
        return getattr(self.tokenizer, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._count()
        return self.tokenizer(*args, **kwargs)

    def _count(self) -> None:
        with self.tally.open("ab") as file:
            file.write(b".")


@exercise(
    "08.2",
    title="Many texts to a call",
    points=2,
    answer="tokenize_fast",
    hints=(
        "Switch on `batched=True`, and print what `encode` receives. What is `row['text']` now, "
        "and what does the starter's `len` count?",
        "A batched function gets a list for each column and must return a list for each column. "
        "Adding EOS and taking the length still happen text by text; the tokenizer call doesn't.",
        "Build the list `[text + tokenizer.eos_token for text in rows['text']]`, tokenize it in "
        "one call, and return a list of lengths, one for each list of ids.",
    ),
    why="The rows are the same as before, but the fixed cost of a call is paid once for a whole "
    "list of texts.",
)
def _many_to_a_call(trial: Trial) -> None:
    tally = kit.scratch_folder() / "calls"
    tally.touch()
    counting = CountingTokenizer(tally)
    tokenizer, texts = counting.tokenizer, kit.texts(120, trial.seed())
    half_batched = (
        "half-batched",
        "With `batched=True`, each column that your function gets is a list, and each column "
        "that it returns must be a list with one item for each row.",
    )
    raw = Dataset.from_dict({"text": texts})
    done = trial.call(raw, counting, known={TypeError: half_batched})
    expect.kind(done, Dataset, "a `Dataset` of tokenized rows")
    expect.columns(done.column_names, ["input_ids", "attention_mask", "length"])
    columns, wanted = done.to_dict(), ended(texts, tokenizer)
    if columns["input_ids"] == [row[:-1] for row in wanted]:
        raise Mistake(
            "eos-missing",
            "The rows no longer end in EOS.",
            expected="the same rows as the slow version makes",
            suggests="A faster version that gives other results is a different pipeline.",
            picture=draw(done[:3], tokenizer),
        )
    expect.same_rows(columns["input_ids"], wanted, tokenizer)
    for index, (length, row) in enumerate(zip(columns["length"], wanted, strict=True)):
        if length != len(row):
            raise Mistake(
                "wrong-length",
                "`length` is not the number of tokens in its row.",
                seen=f"{length} in row {index}",
                expected=str(len(row)),
                suggests="Something else was counted: the rows in the batch, or the characters.",
            )
    if not (calls := tally.stat().st_size):
        raise Mistake(
            "other-tokenizer",
            "The rows are right, but the `tokenizer` that you were given didn't make them.",
            expected="calls of the function's own argument, which are the ones that get counted",
            suggests="A function defined outside `tokenize_fast` uses the notebook's tokenizer.",
        )
    if calls > MOST_CALLS:
        raise Mistake(
            "too-many-calls",
            "The rows are right, but the tokenizer gets too few texts at a time.",
            seen=f"{calls} calls for {len(texts)} texts",
            expected=f"at most {MOST_CALLS} calls",
            suggests="`batched=True` helps only if the whole list goes into one tokenizer call.",
        )
