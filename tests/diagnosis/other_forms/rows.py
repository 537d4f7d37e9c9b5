"""Faults in the dataset and its rows."""

import transformers as tf
from datasets import Dataset, DatasetDict
from torch.utils import data
from torch.utils.data import DataLoader

from grader import diagnose, diagnose_batch
from tests.diagnosis.models import (
    Bag,
    WeightedTrainer,
    roberta,
)
from tests.diagnosis.parts import (
    ANSWERS,
    CLASSES,
    FIXED,
    TEXTS,
    Columns,
    Rows,
    bert,
    bert_tokenizer,
    blocks,
    by_hand,
    by_position,
    causal,
    changed,
    classified,
    documents,
    gpt2,
    gpt2_tokenizer,
    instructions,
    keeping_labels,
    llama,
    many,
    padding,
    raw,
    t5,
    t5_tokenizer,
    table,
    tagged,
    tagging,
    tensors,
    tokenizing,
    trainer,
)


def prompt_mask_if_known(rows):
    batch = by_position(
        dict(padding(gpt2_tokenizer())([{"input_ids": row["input_ids"]} for row in rows]))
    )
    for place, row in enumerate(rows):
        batch["labels"][place, : row.get("prompt_length", 0)] = -100
    return batch


BROKEN = [
    ("missing-values", lambda: diagnose(Columns(changed(CLASSES, 5, None)), None, bert())),
    ("wrong-container", lambda: diagnose(classified()["input_ids"], None, bert())),
    ("wrong-container", lambda: diagnose(bert_tokenizer()(TEXTS), padding())),
    ("wrong-container", lambda: diagnose(classified()[:10], padding(), bert())),
    ("wrong-container", lambda: diagnose(DataLoader(DatasetDict(train=classified()), 2))),
    (
        "wrong-container",
        lambda: diagnose(
            DataLoader(
                documents().with_format("torch")["input_ids"],
                16,
                True,
                collate_fn=padding(gpt2_tokenizer()),
            )
        ),
    ),
    (
        "wrong-container",
        lambda: diagnose(
            data.TensorDataset(*tensors()), tf.default_data_collator, bert(), use="trainer"
        ),
    ),
    (
        "wrong-container",
        lambda: diagnose(list(classified()["input_ids"]), by_hand(input_ids=0), bert()),
    ),
    ("not-tokenized", lambda: diagnose(TEXTS, padding(), bert())),
    ("not-tokenized", lambda: diagnose(raw(), None, bert())),
    (
        "not-tokenized",
        lambda: diagnose(raw().remove_columns("labels"), causal(), gpt2(), use="trainer"),
    ),
    (
        "not-tokenized",
        lambda: diagnose(raw().to_iterable_dataset(), by_hand(input_ids=0, attention_mask=0)),
    ),
    ("not-tokenized", lambda: diagnose(trainer(bert(), raw()))),
    (
        "not-tokenized",
        lambda: diagnose([{"input_ids": bert_tokenizer().tokenize(t)} for t in TEXTS], padding()),
    ),
    (
        "not-tokenized",
        lambda: diagnose(classified().rename_column("input_ids", "ids"), padding(), bert()),
    ),
    ("lists-not-tensors", lambda: diagnose(Rows(classified(options=FIXED)))),
    (
        "lists-not-tensors",
        lambda: diagnose([(r["input_ids"], 1) for r in classified(options=FIXED)], None, Bag()),
    ),
    (
        "lists-not-tensors",
        lambda: diagnose(classified(), lambda rows: bert_tokenizer().pad(rows), bert()),
    ),
    (
        "lists-not-tensors",
        lambda: diagnose_batch(bert_tokenizer()(TEXTS, padding=True), bert(None)),
    ),
    (
        "lists-not-tensors",
        lambda: diagnose(
            [
                {"input_ids": x, "attention_mask": m, "labels": [1.0, 0.0, 0.0]}
                for x, m, _ in zip(*tensors(), strict=True)
            ],
            None,
            bert(),
        ),
    ),
    (
        "extra-dimension",
        lambda: diagnose(
            [bert_tokenizer()(t, return_tensors="pt") for t in TEXTS], padding(), bert(None)
        ),
    ),
    (
        "extra-dimension",
        lambda: diagnose(
            raw().map(
                lambda r: bert_tokenizer()(r["text"], return_tensors="pt", **FIXED),
                remove_columns="text",
                new_fingerprint="e",
            ),
            padding(),
            roberta(),
        ),
    ),
    (
        "extra-dimension",
        lambda: diagnose(
            [
                t5_tokenizer()(a, text_target=b, return_tensors="pt")
                for a, b in zip(TEXTS, ANSWERS, strict=True)
            ],
            keeping_labels(t5_tokenizer()),
            t5(),
        ),
    ),
    (
        "extra-dimension",
        lambda: diagnose(
            [{"input_ids": [i], "labels": [i]} for i in blocks()["input_ids"]],
            tf.default_data_collator,
            llama(),
        ),
    ),
    (
        "trainer-dropped-column",
        lambda: diagnose(
            trainer(bert(), classified(weight=[0.5] * 24), padding(), WeightedTrainer)
        ),
    ),
    (
        "trainer-dropped-column",
        lambda: diagnose(
            documents().add_column("prompt_length", [2] * 24),
            prompt_mask_if_known,
            gpt2(),
            use="trainer",
        ),
    ),
    (
        "trainer-dropped-column",
        lambda: diagnose(raw().to_iterable_dataset(), tokenizing, bert(), use="trainer"),
    ),
    (
        "missing-values",
        lambda: diagnose(
            Dataset.from_list(many(labels=None)).with_format("torch"), padding(), bert()
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            table({}, text=changed(TEXTS, 11, None), labels=CLASSES), tokenizing, bert()
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            table({}, text=changed(TEXTS, 11, None)).with_transform(
                lambda b: bert_tokenizer()(b["text"])
            ),
            padding(),
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            classified(options=FIXED, labels=changed(CLASSES, 0, None)),
            tf.default_data_collator,
            bert(),
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            [r if n != 9 else {"input_ids": r["input_ids"]} for n, r in enumerate(classified())],
            padding(),
            bert(),
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            tagged().map(
                lambda r, n: {"labels": [None if n == 9 else x for x in r["labels"]]},
                with_indices=True,
            ),
            tagging(),
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            documents(changed(TEXTS, 9, ""), end=""),
            padding(gpt2_tokenizer(side="left")),
            gpt2(),
            use="generate",
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            [*instructions(), {"input_ids": [], "labels": []}], keeping_labels(), llama()
        ),
    ),
    (
        "missing-values",
        lambda: diagnose(
            [*instructions(), {"input_ids": [], "labels": []}],
            by_hand(input_ids=50256, labels=-100),
            llama(),
        ),
    ),
]
