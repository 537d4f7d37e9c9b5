"""Tokens that shouldn't reach the model."""

from typing import Any

import torch

import grader
from grader import kit
from grader.checks import expect, silent
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import Picture, draw


@exercise(
    "06.4",
    title="Special tokens, once",
    points=2,
    answer="encode_once",
    hints=(
        "Run the check, and compare the rows in its picture. Which texts get two `[CLS]`, and "
        "what would the others get if the tokenizer added none?",
        "One setting can't suit both kinds of text. Either decide for each text, or make them all "
        "alike before tokenizing.",
        "`text.startswith(tokenizer.cls_token)` tells the two apart, and "
        "`add_special_tokens=False` stops the tokenizer from adding its own.",
    ),
    why="For each text, exactly one party adds the special tokens, so every row has the shape "
    "that BERT was trained on.",
)
def _special_tokens_once(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    bare = [message.reply for message in kit.messages(5, trial.seed())]
    bare[0] = f"SEPA payment [received]. {bare[0]}"  # `strip("[CLS] ")` would eat into these
    bare[1] = f"Call us. {bare[1]} PS"
    texts = [f"[CLS] {text} [SEP]" for text in bare[:3]] + bare[3:]
    order = trial.rng.sample(range(len(bare)), len(bare))
    rows = silent.id_rows(trial.call([texts[i] for i in order], tokenizer))
    with silent.diagnosed(lambda: _diagnose_ids(rows, tokenizer)):
        _each_end_once(rows, tokenizer)
    expect.same_rows(rows, tokenizer([bare[i] for i in order])["input_ids"], tokenizer)
    trial.picture = draw(rows, tokenizer, title="Your rows")


def _diagnose_ids(rows: list[list[int]], tokenizer: Any) -> Any:
    batch = tokenizer.pad({"input_ids": rows}, return_tensors="pt")
    return grader.diagnose_batch(batch, kit.tiny_bert("encoder"), tokenizer=tokenizer)


def _each_end_once(rows: list[list[int]], tokenizer: Any) -> None:
    for index, row in enumerate(rows):
        for token in (tokenizer.cls_token, tokenizer.sep_token):
            wanted = tokenizer.convert_tokens_to_ids(token)
            if (times := row.count(wanted)) == 1:
                continue
            places = [p for p, value in enumerate(row) if value == wanted] or [0]
            raise Mistake(
                "double-special-tokens" if times else "special-tokens-missing",
                f"Row {index} has " + (f"`{token}` {times} times." if times else f"no `{token}`."),
                expected="one `[CLS]` at the start, and one `[SEP]` at the end",
                suggests="The text held it already, and another was added."
                if times
                else "Not every text brings its own, and nothing added one to this row.",
                picture=draw(rows, tokenizer, mark=[(index, p) for p in places]),
            )


@exercise(
    "06.5",
    title="The same vector in any company",
    points=2,
    answer="embed",
    hints=(
        "Padding gets into the result twice: once inside the model, and once after it. Which "
        "field of `batch` does the starter never use?",
        "The model needs the attention mask to ignore padding. Even then it returns a vector for "
        "each padded position, and a plain `mean` counts those too.",
        'Call `model(**batch)`. With `mask = batch["attention_mask"].unsqueeze(-1)`, sum '
        "`vectors * mask` over the positions, and divide by the sum of `mask`.",
    ),
    why="The mask keeps padding out of the model's attention and out of your average, so a text "
    "has one vector, whatever it is batched with.",
)
def _any_company(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    model = kit.tiny_bert("encoder", seed=trial.seed(), initializer_range=0.3)
    model.requires_grad_(False)
    texts = [message.reply for message in kit.messages(4, trial.seed())]
    texts[trial.rng.randrange(len(texts))] = " ".join(texts[:2])
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    mask = batch["attention_mask"].unsqueeze(-1)
    alone = torch.cat([model(**tokenizer(t, return_tensors="pt"))[0].mean(dim=1) for t in texts])
    suspects = {
        "attention-mask-missing": (lambda: model(batch["input_ids"])[0].mean(dim=1), ""),
        "mask-only-in-average": (
            lambda: (model(batch["input_ids"])[0] * mask).sum(dim=1) / mask.sum(dim=1),
            "Your average is right, but the model needs the attention mask too.",
        ),
        "padding-averaged": (
            lambda: model(**batch)[0].mean(dim=1),
            "The model has its mask now, but it still returns a vector for each padded position, "
            "and your average includes them.",
        ),
        "divided-by-width": (
            lambda: (model(**batch)[0] * mask).mean(dim=1),
            "The padded positions are zeroed, but the sum is divided by the batch's width, not by "
            "the row's own length.",
        ),
        "never-divided": (
            lambda: (model(**batch)[0] * mask).sum(dim=1),
            "That is each row's sum. Divide it by the row's own number of tokens.",
        ),
    }

    def picture(row: int, _slug: str) -> Picture:
        return draw(batch, tokenizer, mark=[(row, int(mask[row].sum()))])

    returned = silent.in_one_pass(trial, model, tokenizer, texts)
    ids_only = {"input_ids": batch["input_ids"]}
    with silent.diagnosed(lambda: grader.diagnose_batch(ids_only, model, tokenizer=tokenizer)):
        silent.same_as_alone(returned, alone, suspects, picture)
