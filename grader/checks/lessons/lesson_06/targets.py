"""Labels that are a text of their own."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from datasets import Dataset

import grader
from grader import kit
from grader.checks import expect, silent
from grader.checks.registry import exercise
from grader.checks.silent import IGNORED
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import describe, plain


@exercise(
    "06.2",
    title="Targets without padding",
    points=2,
    answer="summary_loader",
    hints=(
        "Show one of your batches. What fills the short rows of `labels`, and which line put it "
        "there?",
        "`padding=True` pads the targets with the pad id, and no collator takes that back. Leave "
        "the rows ragged, and let a collator pad the labels to a width of their own.",
        "Remove `padding=True`, and use `DataCollatorForSeq2Seq(tokenizer)` from `transformers`.",
    ),
    why="The inputs are padded with the pad token and the targets with -100, each to their own "
    "width. The loss now counts only the summaries.",
)
def _targets_without_padding(trial: Trial) -> None:
    tokenizer = kit.small_t5_tokenizer()
    size = trial.rng.choice([3, 4])
    messages = kit.messages(2 * size + 2, trial.seed())
    texts, summaries = [m.text for m in messages], [m.summary for m in messages]
    summaries[0] = " ".join(summaries[:2])  # so that the first batch's targets are ragged
    dataset = Dataset.from_dict({"text": texts, "summary": summaries})
    loader = trial.call(dataset, tokenizer, size)
    found = expect.collated(trial, loader, tokenizer)
    for batch in found:
        expect.tensors(batch, ["input_ids", "attention_mask", "labels"])
        _no_pad_targets(batch, tokenizer)
    expect.padded_epoch(found, tokenizer(texts)["input_ids"], tokenizer, size)
    for number, batch in enumerate(found):
        wanted = tokenizer(summaries[number * size : (number + 1) * size])["input_ids"]
        _targets_are(batch, wanted, tokenizer)
    trial.picture = draw(found[0], tokenizer, title="Your first batch")


def _diagnosed(batch: Mapping[str, Any], tokenizer: Any) -> AbstractContextManager[None]:
    return silent.diagnosed(
        lambda: grader.diagnose_batch(batch, kit.small_t5(tokenizer), tokenizer=tokenizer)
    )


def _no_pad_targets(batch: Mapping[str, Any], tokenizer: Any) -> None:
    padded = batch["labels"] == tokenizer.pad_token_id
    if padded.any():
        with _diagnosed(batch, tokenizer):
            raise Mistake(
                "pad-in-labels",
                "The model would be graded on the padding of its targets.",
                seen=f"{int(padded.sum())} of {padded.numel()} labels are the pad id",
                expected="-100 after the end of each summary",
                picture=draw(batch, tokenizer, mark=map(tuple, padded.nonzero().tolist())),
            )


def _targets_are(batch: Mapping[str, Any], wanted: list[list[int]], tokenizer: Any) -> None:
    labels = plain(batch["labels"])
    targets = [[label for label in row if label != IGNORED] for row in labels]
    if targets == [row[:-1] for row in wanted]:
        with _diagnosed(batch, tokenizer):
            raise Mistake(
                "eos-missing",
                "The targets have lost their EOS.",
                expected=f"each summary, then `{tokenizer.eos_token}`",
                picture=draw(batch, tokenizer),
            )
    expect.same_rows(targets, wanted, tokenizer)
    width = max(map(len, wanted))
    if labels != [row + [IGNORED] * (width - len(row)) for row in wanted]:
        raise Mistake(
            "padded-too-wide" if len(labels[0]) > width else "labels-misaligned",
            "The targets aren't padded on the right, to the batch's longest summary.",
            seen=describe(batch["labels"]),
            expected=f"{width} positions, with each summary starting at the first",
            suggests="The model writes from position 0, and pays for every padded position.",
            picture=draw(batch, tokenizer),
        )


@exercise(
    "06.3",
    title="Read the labels back",
    points=1,
    answer="decode_labels",
    hints=(
        "Which value in `labels` is not the id of any token?",
        "-100 means something to the loss and nothing to the tokenizer. It has to go before "
        "decoding, wherever in the row it stands, and the caller's `labels` must keep it.",
        "`row[row != -100]` is a new row without it, for a tensor and a NumPy array alike.",
    ),
    why="The tokenizer sees only real ids, and the labels that the loss needs are untouched.",
)
def _read_back(trial: Trial) -> None:
    cases = ((kit.small_t5_tokenizer(), False), (kit.small_gpt2_tokenizer(pad=True), True))
    for tokenizer, has_prompts in cases:
        texts = [message.summary for message in kit.messages(4, trial.seed())]
        rows = [
            [IGNORED] * (has_prompts * trial.rng.randint(1, 4)) + ids + [tokenizer.eos_token_id]
            for ids in tokenizer(texts, add_special_tokens=False)["input_ids"]
        ]
        width = max(map(len, rows)) + 1
        labels = torch.tensor([row + [IGNORED] * (width - len(row)) for row in rows])
        negative = ("ignore-index-decoded", "The tokenizer was asked for token number -100.")
        decoded = trial.call(
            labels if has_prompts else labels.numpy(), tokenizer, known={OverflowError: negative}
        )
        expect.kind(decoded, list | tuple, "a list with one string for each row")
        if list(decoded) != texts:
            raise _misread(list(decoded), texts, labels, tokenizer)


def _misread(decoded: list[Any], texts: list[str], labels: Any, tokenizer: Any) -> Mistake:
    if len(decoded) != len(texts) or not all(isinstance(text, str) for text in decoded):
        return Mistake(
            "wrong-shape",
            "There isn't one string for each row.",
            seen=describe(decoded),
            expected=describe(texts),
        )
    got, text = next(pair for pair in zip(decoded, texts, strict=True) if pair[0] != pair[1])
    if tokenizer.eos_token in got:
        slug, why = "special-tokens-kept", "`skip_special_tokens=True` leaves those out."
    elif text in got:
        slug = "filler-decoded"
        why = "-100 was replaced by an id that, for this tokenizer, is an ordinary token."
    else:
        slug, why = "text-lost", "-100 can stand before the text too, where a prompt is masked."
    return Mistake(
        slug,
        "A row doesn't read as its text.",
        seen=f"`{got!r}`",
        expected=f"`{text!r}`",
        suggests=why,
        picture=draw({"labels": labels}, tokenizer),
    )
