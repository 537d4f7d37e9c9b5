"""Faults that usually raise nothing."""

import torch
import transformers as tf

from grader import diagnose, diagnose_batch
from tests.diagnosis.models import (
    bart,
    qwen,
    roberta,
)
from tests.diagnosis.parts import (
    FIXED,
    TEXTS,
    bert,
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
    padded_to,
    padding,
    renamed,
    t5,
    t5_tokenizer,
    tagged,
    tagging,
    tensors,
    then,
    translated,
    with_labels,
)


def rolled(batch):
    return batch | {"labels": batch["labels"].roll(-1, 1)}


def masked_by_id(batch):
    real = batch["input_ids"] != 50256
    return by_position(batch | {"attention_mask": real.long()})


def one_late_second_start():
    texts = changed(TEXTS * 100, 2217, "[CLS] The parcel was late today")
    return classified(texts, labels=None)


def padded_with_ones(row):
    return row | {name: [token or 1 for token in row[name]] for name in ("input_ids", "labels")}


BROKEN = [
    (
        "eos-missing",
        lambda: diagnose(
            with_labels(documents(end=".")),
            by_hand(input_ids=50256, attention_mask=0, labels=-100),
            gpt2(),
        ),
    ),
    ("double-special-tokens", lambda: diagnose(one_late_second_start(), padding())),
    ("double-special-tokens", lambda: diagnose(list(one_late_second_start()), padding())),
    (
        "pad-in-labels",
        lambda: diagnose(
            [padded_with_ones(row) for row in translated(**FIXED)], tf.default_data_collator
        ),
    ),
    (
        "pad-in-labels",
        lambda: diagnose(instructions(), keeping_labels(label_pad_token_id=0), gpt2()),
    ),
    (
        "eos-masked",
        lambda: diagnose(documents(), then(by_hand(input_ids=50256), masked_by_id), gpt2()),
    ),
    (
        "eos-missing",
        lambda: diagnose(
            with_labels(documents([t * 4 for t in TEXTS], truncation=True, max_length=8)),
            keeping_labels(),
            gpt2(),
        ),
    ),
    (
        "double-shift",
        lambda: diagnose(with_labels(documents(), lambda ids: ids[1:]), keeping_labels(), gpt2()),
    ),
    (
        "double-shift",
        lambda: diagnose(
            with_labels(documents(), lambda ids: [-100, *ids[:-1]]), keeping_labels(), gpt2()
        ),
    ),
    (
        "double-shift",
        lambda: diagnose(
            translated().map(lambda r: {"labels": [0, *r["labels"]]}),
            keeping_labels(t5_tokenizer()),
            t5(),
        ),
    ),
    (
        "eos-masked",
        lambda: diagnose(blocks().remove_columns("labels"), causal(), qwen(), use="trainer"),
    ),
    ("eos-masked", lambda: diagnose(documents(), causal(gpt2_tokenizer(side="left")))),
    (
        "eos-masked",
        lambda: diagnose(
            instructions(),
            then(
                keeping_labels(),
                lambda b: b | {"labels": b["labels"].masked_fill(b["labels"] == 50256, -100)},
            ),
            llama(),
        ),
    ),
    ("eos-masked", lambda: diagnose_batch(causal()(list(documents())[:4]), gpt2())),
    ("eos-missing", lambda: diagnose(documents(end=""), causal(), gpt2())),
    (
        "eos-missing",
        lambda: diagnose(
            [{k: v[:-1] for k, v in r.items()} for r in instructions()], keeping_labels(), qwen()
        ),
    ),
    (
        "eos-missing",
        lambda: diagnose(
            documents(end=".", **FIXED),
            then(tf.default_data_collator, by_position),
            gpt2(),
            tokenizer=gpt2_tokenizer(),
        ),
    ),
    (
        "labels-overwritten",
        lambda: diagnose(padded_to(instructions()), causal(gpt2_tokenizer()), llama()),
    ),
    ("labels-overwritten", lambda: diagnose(padded_to(instructions()), causal(gpt2_tokenizer()))),
    (
        "all-labels-masked",
        lambda: diagnose(
            with_labels(documents(), lambda ids: [-100] * len(ids)),
            keeping_labels(),
            gpt2(),
            use="trainer",
        ),
    ),
    (
        "all-labels-masked",
        lambda: diagnose(
            tagged().map(
                lambda r, n: {"labels": [-100 if n == 9 else x for x in r["labels"]]},
                with_indices=True,
            ),
            tagging(),
            bert("TokenClassification"),
        ),
    ),
    (
        "all-labels-masked",
        lambda: diagnose(
            translated(),
            then(
                keeping_labels(t5_tokenizer()),
                lambda b: b | {"labels": torch.full_like(b["labels"], -100)},
            ),
            t5(),
        ),
    ),
    ("double-shift", lambda: diagnose(instructions(), then(keeping_labels(), rolled), qwen())),
    (
        "double-shift",
        lambda: diagnose(
            [{"input_ids": i[:-1], "labels": i[1:]} for i in blocks()["input_ids"]],
            tf.default_data_collator,
            gpt2(),
        ),
    ),
    (
        "pad-in-labels",
        lambda: diagnose(with_labels(documents(**FIXED)), tf.default_data_collator, gpt2()),
    ),
    (
        "pad-in-labels",
        lambda: diagnose(
            translated(), keeping_labels(t5_tokenizer(), label_pad_token_id=0), bart()
        ),
    ),
    ("pad-in-labels", lambda: diagnose(translated(**FIXED), tf.default_data_collator, t5())),
    (
        "pad-in-labels",
        lambda: diagnose(translated(**FIXED), tf.default_data_collator, tokenizer=t5_tokenizer()),
    ),
    ("labels-misaligned", lambda: diagnose(tagged(aligned=False), tagging())),
    (
        "labels-misaligned",
        lambda: diagnose(
            tagged(aligned=False),
            by_hand(input_ids=0, attention_mask=0, labels=-100),
            roberta("TokenClassification"),
        ),
    ),
    (
        "labels-misaligned",
        lambda: diagnose(
            tagged(aligned=False).map(lambda r: {"labels": [-100, *r["labels"], -100]}),
            tagging(),
            bert("TokenClassification"),
        ),
    ),
    (
        "labels-misaligned",
        lambda: diagnose(
            tagged().map(lambda r: {k: v if k == "labels" else v[:6] for k, v in r.items()}),
            tagging(),
            bert("TokenClassification"),
        ),
    ),
    (
        "labels-misaligned",
        lambda: diagnose(
            instructions(),
            lambda rows: {
                **keeping_labels(gpt2_tokenizer(side="left"))(rows),
                "labels": keeping_labels()(rows)["labels"],
            },
            gpt2(),
        ),
    ),
    (
        "padding-side",
        lambda: diagnose(
            documents(end="", **FIXED).with_format("torch"), None, qwen(), use="generate"
        ),
    ),
    (
        "padding-side",
        lambda: diagnose(documents(end=""), padding(gpt2_tokenizer()), use="generate"),
    ),
    (
        "attention-mask-missing",
        lambda: diagnose(
            classified(), then(padding(), renamed("attention_mask", "attention_masks")), bert()
        ),
    ),
    (
        "attention-mask-missing",
        lambda: diagnose(
            classified(),
            then(padding(), lambda b: b | {"attention_mask": 1 - b["attention_mask"]}),
            bert(),
        ),
    ),
    (
        "attention-mask-missing",
        lambda: diagnose(
            classified(),
            then(padding(), lambda b: b | {"attention_mask": torch.ones_like(b["input_ids"])}),
            roberta(),
        ),
    ),
    (
        "attention-mask-missing",
        lambda: diagnose(translated(), by_hand(input_ids=0, labels=-100), t5()),
    ),
    (
        "attention-mask-missing",
        lambda: diagnose(
            instructions(),
            then(keeping_labels(gpt2_tokenizer(side="left")), renamed("attention_mask", "mask")),
            llama(),
        ),
    ),
    (
        "attention-mask-missing",
        lambda: diagnose_batch({"input_ids": tensors()[0], "labels": tensors()[2]}, bert()),
    ),
    (
        "double-special-tokens",
        lambda: diagnose(
            with_labels(documents(["<|endoftext|>" * 2 + t for t in TEXTS])),
            keeping_labels(),
            llama(),
        ),
    ),
    (
        "double-special-tokens",
        lambda: diagnose(
            classified([f"[CLS] {t}" for t in TEXTS]),
            by_hand(input_ids=0, attention_mask=0),
            bert(),
        ),
    ),
    (
        "packing-leak",
        lambda: diagnose(
            documents(),
            then(
                tf.DataCollatorWithFlattening(),
                lambda b: b | {"attention_mask": torch.ones_like(b["input_ids"])},
            ),
            qwen(),
            use="trainer",
        ),
    ),
    (
        "packing-leak",
        lambda: diagnose_batch(tf.DataCollatorWithFlattening()(list(documents())[:3]), gpt2()),
    ),
]
