"""Batches of similar lengths, for training and for prediction."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import torch

from grader import kit
from grader.checks import expect
from grader.checks.lessons.lesson_08.shared import LEAST_SHARE, SENSITIVE, watching
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.columns import describe, plain


@exercise(
    "08.3",
    title="Group by length, and still shuffle",
    points=2,
    answer="grouped_batches",
    hints=(
        "Print the lengths in the starter's first batch. What is left of the sorting?",
        "Shuffling rows undoes the sort, and not shuffling gives every epoch the same march from "
        "short to long. There is something larger than a row that you can shuffle.",
        "Sort, cut into batches, and call `random.shuffle` on the list of batches. Shuffle the "
        "rows before the sort too, and rows of equal length meet new neighbours.",
    ),
    why="Neighbours in a batch have similar lengths, so there is little to pad, and the batches "
    "come in a new order each epoch.",
)
def _group_by_length(trial: Trial) -> None:
    size = trial.rng.choice([6, 7, 8])
    count = 40 * size + 3
    lengths = [4 + 80 * index // count for index in range(count)]
    trial.rng.shuffle(lengths)
    epochs = [_index_batches(trial, lengths, size) for _ in range(2)]
    for batches in epochs:
        widths = [max(lengths[index] for index in batch) for batch in batches]
        slots = sum(width * len(batch) for width, batch in zip(widths, batches, strict=True))
        if (share := sum(lengths) / slots) < LEAST_SHARE:
            raise Mistake(
                "wasteful-padding",
                "Short and long rows still share batches.",
                seen=f"{share:.0%} real tokens; the lengths in your first batch are "
                f"{[lengths[index] for index in batches[0]]}",
                expected=f"at least {LEAST_SHARE:.0%}",
                suggests="The rows were never sorted by length, or were shuffled after the sort.",
            )
        if widths in (sorted(widths), sorted(widths, reverse=True)):
            raise Mistake(
                "sorted-epoch",
                "The epoch runs through the rows in order of length.",
                seen=f"batch widths {', '.join(map(str, widths[:6]))}, … {widths[-1]}",
                expected="wide and narrow batches mixed",
                suggests="The model would end every epoch on one kind of row.",
            )
    if epochs[0] == epochs[1]:
        raise Mistake(
            "same-every-epoch",
            "Two calls gave the same batches in the same order.",
            expected="a new order for each epoch",
            suggests="The order is fixed, or a seed is set inside the function.",
        )


def _index_batches(trial: Trial, lengths: list[int], size: int) -> list[list[int]]:
    wanted = "a list of batches, each a list of row numbers"
    returned = trial.call(list(lengths), size)
    expect.kind(returned, list if isinstance(returned, str) else Iterable, wanted)
    with trial.attempt("Reading your batches"):
        batches = plain(list(returned))
    if not all(isinstance(b, list) and b and all(type(i) is int for i in b) for b in batches):
        raise Mistake(
            "wrong-type",
            "These are not batches of row numbers.",
            seen=describe(batches),
            expected=wanted,
        )
    used = Counter(index for batch in batches for index in batch)
    if used != Counter(range(len(lengths))):
        fewer = used.total() < len(lengths)
        raise Mistake(
            "rows-dropped" if fewer else "rows-repeated",
            "The batches don't hold every row exactly once.",
            seen=f"{used.total()} numbers, {len(used)} of them different",
            expected=f"each number from 0 to {len(lengths) - 1}, once",
            suggests="The last, smaller batch counts too."
            if fewer
            else "A batch should hold the rows' positions in `lengths`, not their lengths.",
        )
    expect.batch_sizes([{"input_ids": batch} for batch in batches], size)
    return batches


@exercise(
    "08.6",
    title="Faster, and the same answers",
    points=3,
    answer="predict",
    hints=(
        "Call it on a long text and a short one, then on each alone. Which row of the result "
        "belongs to which text?",
        "The results come out in sorted order, and the caller holds the texts in the old one. "
        "Sort row numbers instead of texts, and you know where each result belongs.",
        "`order = sorted(range(len(texts)), key=...)` says where each sorted row came from. "
        "`torch.tensor(order).argsort()` is the index that puts them back.",
    ),
    why="The model sees batches of similar lengths, and the caller sees the order that they gave. "
    "A speed-up is finished when the results are equal.",
)
def _same_answers(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    size = trial.rng.choice([3, 4])
    words = " ".join(kit.texts(40, trial.seed())).split()
    # Dealt out like cards, longest first, so that every unsorted batch has a long row in it.
    counts, hands = range(48, 2, -2), 24 // size
    dealt = [count for hand in range(hands) for count in counts[hand::hands]]
    texts = [" ".join(words[start : start + count]) for start, count in enumerate(dealt)]
    model = kit.tiny_bert(seed=trial.seed(), num_labels=4, **SENSITIVE)
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        wanted = model(**encoded).logits
    with watching(model.bert) as passes:
        logits = trial.call(model, tokenizer, texts, size)
    if isinstance(logits, list | np.ndarray):
        with suppress(TypeError, ValueError):  # not rows of numbers, as the next line will say
            logits = torch.tensor(plain(logits))
    expect.kind(logits, torch.Tensor, "one tensor of logits, with a row for each text")
    _expect_logits(logits.detach().float(), wanted)
    shapes = [hidden.shape[:2] for _, hidden in passes]
    expect.batch_sizes([{"input_ids": range(rows)} for rows, _ in shapes], size)
    real, slots = int(encoded["attention_mask"].sum()), sum(rows * width for rows, width in shapes)
    if real < LEAST_SHARE * slots:
        raise Mistake(
            "wasteful-padding",
            "The results are right, but the speed-up has gone.",
            seen=f"{real / slots:.0%} real tokens: {real} in {slots} slots",
            expected=f"at least {LEAST_SHARE:.0%}",
            suggests="The sort was removed, or all the texts were padded to one width.",
        )


def _expect_logits(logits: torch.Tensor, wanted: torch.Tensor) -> None:
    if logits.shape != wanted.shape:
        raise Mistake(
            "wrong-shape",
            "The result doesn't have one row of logits for each text.",
            seen=describe(logits),
            expected=describe(wanted),
        )
    close = (logits[:, None] - wanted[None]).abs().amax(dim=2) < 1e-3
    if close.diagonal().all():
        return
    if close.any(dim=1).all():
        row = int((~close.diagonal()).nonzero()[0])
        raise Mistake(
            "rows-reordered",
            "The results are right, but they belong to other texts.",
            seen=f"Row {row} holds the result for text {int(close[row].nonzero()[0])}.",
            expected=f"the result for text {row}",
            suggests="The sort was not undone. (If you tried to undo it: indexing by the same "
            "order again moves the rows a second time, and not back.)",
        )
    raise Mistake(
        "results-differ",
        "A text doesn't get the logits that it gets alone.",
        seen=f"a difference of up to {float((logits - wanted).abs().max()):.2f}",
        expected="the same numbers, to within rounding",
        suggests="The model must get each whole text, and the mask that hides its padding.",
    )
