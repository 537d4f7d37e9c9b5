"""Faults that stop the collator."""

import functools

import torch
import transformers as tf
from torch.utils.data import DataLoader

from grader import diagnose
from tests.diagnosis.models import (
    Bag,
)
from tests.diagnosis.parts import (
    ANSWERS,
    CLASSES,
    FIXED,
    NAMES,
    TEXTS,
    Columns,
    answers,
    bert,
    bert_tokenizer,
    blocks,
    by_hand,
    classified,
    gpt2,
    gpt2_tokenizer,
    instructions,
    keeping_labels,
    many,
    padding,
    raw,
    t5,
    t5_tokenizer,
    table,
    tagged,
    tokenizing,
    trainer,
    translated,
)


def captured_pad():
    tokenizer = gpt2_tokenizer(pad=None)
    return diagnose(
        instructions(),
        by_hand(input_ids=tokenizer.pad_token_id, labels=-100),
        gpt2(),
        tokenizer=tokenizer,
    )


def no_pad_in_transform():
    tokenizer = gpt2_tokenizer(pad=None)
    return diagnose(
        raw().with_transform(lambda b: tokenizer(b["text"], padding=True)), tf.default_data_collator
    )


def two_steps(rows):
    return {name: torch.tensor([row[name] for row in rows]) for name in rows[0]}


BROKEN = [
    (
        "string-labels",
        lambda: diagnose([(torch.tensor([101, 102]), name) for name in NAMES], None, Bag()),
    ),
    (
        "extra-column",
        lambda: diagnose(
            translated().add_column("translation", [{"en": "a"}] * 24),
            keeping_labels(t5_tokenizer()),
            t5(),
        ),
    ),
    ("string-labels", lambda: diagnose(Columns(NAMES), None, bert())),
    (
        "no-padding",
        lambda: diagnose(
            TEXTS, lambda texts: {"input_ids": torch.tensor(bert_tokenizer()(texts)["input_ids"])}
        ),
    ),
    ("extra-column", lambda: diagnose(classified(options=FIXED, url=TEXTS), two_steps, bert())),
    (
        "extra-column",
        lambda: diagnose(
            trainer(
                bert(), classified(text=TEXTS, id=NAMES), padding(), remove_unused_columns=False
            )
        ),
    ),
    ("extra-column", lambda: diagnose(classified(label_text=NAMES), padding(), bert())),
    ("string-labels", lambda: diagnose(table({}, text=TEXTS, labels=NAMES), tokenizing, bert())),
    (
        "string-labels",
        lambda: diagnose(
            classified(options=FIXED, labels=NAMES).with_format("torch"), None, bert()
        ),
    ),
    ("string-labels", lambda: diagnose(many(labels="2"), padding(), bert())),
    (
        "string-labels",
        lambda: diagnose(
            table(t5_tokenizer()(TEXTS), labels=ANSWERS), keeping_labels(t5_tokenizer()), t5()
        ),
    ),
    ("ragged-labels", lambda: diagnose(instructions(), padding(gpt2_tokenizer()), gpt2())),
    (
        "ragged-labels",
        lambda: diagnose(
            tagged(), by_hand(input_ids=0, attention_mask=0), bert("TokenClassification")
        ),
    ),
    (
        "ragged-labels",
        lambda: diagnose(classified(labels=[[0, 2][: c + 1] for c in CLASSES]), padding(), bert()),
    ),
    ("ragged-labels", lambda: diagnose(tagged(aligned=False, **FIXED).with_format("torch"))),
    (
        "extra-column",
        lambda: diagnose(
            answers().add_column("spans", [[1] * c for c in CLASSES]),
            padding(),
            bert("QuestionAnswering", num_labels=2),
        ),
    ),
    (
        "extra-column",
        lambda: diagnose(
            classified(options=FIXED, links=[[1] * (c + 1) for c in CLASSES]).with_format("torch"),
            None,
            bert(),
        ),
    ),
    ("no-padding", lambda: diagnose(classified(), padding(padding=False), bert())),
    ("no-padding", lambda: diagnose(trainer(bert(), classified()))),
    (
        "no-padding",
        lambda: diagnose([(torch.tensor(r["input_ids"]), 1) for r in classified()], None, Bag()),
    ),
    (
        "no-padding",
        lambda: diagnose(blocks(size=17, remainder=True), tf.default_data_collator, gpt2()),
    ),
    (
        "no-padding",
        lambda: diagnose(
            raw(), lambda rows: bert_tokenizer()([r["text"] for r in rows], return_tensors="pt")
        ),
    ),
    ("no-padding", lambda: diagnose(translated(), tf.default_data_collator, t5())),
    (
        "padded-per-map-batch",
        lambda: diagnose(
            DataLoader(
                raw()
                .map(
                    lambda b: bert_tokenizer()(b["text"], padding="longest"),
                    batched=True,
                    batch_size=6,
                    remove_columns="text",
                    new_fingerprint="q",
                )
                .with_format("torch"),
                4,
            )
        ),
    ),
    ("no-pad-token", captured_pad),
    ("no-pad-token", no_pad_in_transform),
    (
        "no-pad-token",
        lambda: diagnose(raw(), functools.partial(tokenizing, tokenizer=gpt2_tokenizer(pad=None))),
    ),
]
