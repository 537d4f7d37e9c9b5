"""The same causes in other pipelines, and several at once."""

import functools

import numpy as np
import pytest
import torch
import transformers as tf
from datasets import Dataset, DatasetDict, Value
from torch.utils import data
from torch.utils.data import DataLoader

from grader import diagnose, diagnose_batch
from tests.diagnosis.models import (
    Bag,
    Tagger,
    WeightedTrainer,
    WithHead,
    bart,
    distilbert,
    qwen,
    roberta,
)
from tests.diagnosis.parts import (
    ANSWERS,
    CLASSES,
    FIXED,
    TEXTS,
    Rows,
    answers,
    bert,
    bert_tokenizer,
    blocks,
    by_hand,
    by_position,
    causal,
    changed,
    choices,
    classified,
    documents,
    gpt2,
    gpt2_tokenizer,
    instructions,
    keeping_labels,
    llama,
    masking,
    padded_to,
    padding,
    raw,
    t5,
    t5_tokenizer,
    table,
    tagged,
    tagging,
    tensors,
    then,
    tokenizing,
    trainer,
    translated,
    with_labels,
)

LONG = changed(TEXTS, 20, "late " * 40)
NAMES = ["abc"[c] for c in CLASSES]


def renamed(old, new):
    return lambda batch: {new if name == old else name: value for name, value in batch.items()}


def rolled(batch):
    return batch | {"labels": batch["labels"].roll(-1, 1)}


def many(**last):
    rows = list(classified()) * 125
    return [*rows[:2717], rows[2717] | last, *rows[2718:]]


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


def prompt_mask_if_known(rows):
    batch = by_position(
        dict(padding(gpt2_tokenizer())([{"input_ids": row["input_ids"]} for row in rows]))
    )
    for place, row in enumerate(rows):
        batch["labels"][place, : row.get("prompt_length", 0)] = -100
    return batch


def two_steps(rows):
    return {name: torch.tensor([row[name] for row in rows]) for name in rows[0]}


class Columns(data.Dataset):
    def __init__(self, labels):
        self.encoded, self.targets = bert_tokenizer()(TEXTS, padding=True), labels

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, number):
        row = {name: torch.tensor(values[number]) for name, values in self.encoded.items()}
        return row | {"labels": torch.tensor(self.targets[number])}


def masked_by_id(batch):
    real = batch["input_ids"] != 50256
    return by_position(batch | {"attention_mask": real.long()})


BROKEN = [
    (
        "pad-in-labels",
        lambda: diagnose(instructions(), keeping_labels(label_pad_token_id=0), gpt2()),
    ),
    (
        "string-labels",
        lambda: diagnose([(torch.tensor([101, 102]), name) for name in NAMES], None, Bag()),
    ),
    (
        "string-column",
        lambda: diagnose(
            translated().add_column("translation", [{"en": "a"}] * 24),
            keeping_labels(t5_tokenizer()),
            t5(),
        ),
    ),
    ("missing-values", lambda: diagnose(Columns(changed(CLASSES, 5, None)), None, bert())),
    ("string-labels", lambda: diagnose(Columns(NAMES), None, bert())),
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
    ("wrong-container", lambda: diagnose(classified()["input_ids"], None, bert())),
    (
        "no-padding",
        lambda: diagnose(
            TEXTS, lambda texts: {"input_ids": torch.tensor(bert_tokenizer()(texts)["input_ids"])}
        ),
    ),
    (
        "no-labels",
        lambda: diagnose(classified(labels=None, Label=CLASSES), padding(), use="trainer"),
    ),
    (
        "extra-dimension no-padding",
        lambda: diagnose([dict(bert_tokenizer()(t, return_tensors="pt")) for t in TEXTS]),
    ),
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
    ("string-column", lambda: diagnose(classified(options=FIXED, url=TEXTS), two_steps, bert())),
    (
        "string-column",
        lambda: diagnose(
            trainer(
                bert(), classified(text=TEXTS, id=NAMES), padding(), remove_unused_columns=False
            )
        ),
    ),
    ("string-column", lambda: diagnose(classified(label_text=NAMES), padding(), bert())),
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
        "ragged-extra-column",
        lambda: diagnose(
            answers().add_column("spans", [[1] * c for c in CLASSES]),
            padding(),
            bert("QuestionAnswering", num_labels=2),
        ),
    ),
    (
        "ragged-extra-column",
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
    (
        "token-id-out-of-range",
        lambda: diagnose(
            many(input_ids=[101, 40000, 102], attention_mask=[1] * 3, token_type_ids=[0] * 3),
            padding(),
            distilbert(),
        ),
    ),
    (
        "token-id-out-of-range",
        lambda: diagnose(instructions(), by_hand(input_ids=-100, labels=-100), gpt2()),
    ),
    (
        "token-id-out-of-range",
        lambda: diagnose(data.TensorDataset(*tensors()[::2]), None, Bag(2000)),
    ),
    (
        "token-id-out-of-range",
        lambda: diagnose(
            translated().map(lambda r: {"labels": [40000, *r["labels"]]}),
            keeping_labels(t5_tokenizer()),
            bart(),
        ),
    ),
    ("token-id-out-of-range", lambda: diagnose(classified(), padding(), WithHead(vocab_size=3000))),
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
    ("no-labels", lambda: diagnose(documents(), padding(gpt2_tokenizer()), gpt2(), use="trainer")),
    (
        "no-labels",
        lambda: diagnose(classified(labels=None, sentiment=CLASSES), padding(), roberta()),
    ),
    (
        "no-labels",
        lambda: diagnose(
            trainer(
                bert("TokenClassification"), tagged().rename_column("labels", "ner_tags"), tagging()
            )
        ),
    ),
    (
        "no-labels",
        lambda: diagnose(trainer(WithHead(), classified(labels=None, y=CLASSES), padding())),
    ),
    (
        "no-labels",
        lambda: diagnose(classified(), then(padding(), renamed("labels", "targets")), bert()),
    ),
    ("task-mismatch", lambda: diagnose(classified(), padding(), bert("TokenClassification"))),
    ("task-mismatch", lambda: diagnose(classified(labels=None), masking(), bert())),
    ("task-mismatch", lambda: diagnose(translated(), keeping_labels(t5_tokenizer()), gpt2())),
    (
        "task-mismatch",
        lambda: diagnose(
            classified(), padding(), bert("QuestionAnswering", num_labels=2), use="trainer"
        ),
    ),
    ("task-mismatch", lambda: diagnose(answers(), padding(), bert(), use="trainer")),
    (
        "task-mismatch",
        lambda: diagnose(choices(), tf.DataCollatorForMultipleChoice(bert_tokenizer()), bert()),
    ),
    ("task-mismatch", lambda: diagnose(instructions(), keeping_labels(), gpt2("Model"))),
    (
        "task-mismatch",
        lambda: diagnose(classified(labels=None), causal(bert_tokenizer()), bert("MaskedLM")),
    ),
    (
        "task-mismatch",
        lambda: diagnose(
            table(t5_tokenizer()(TEXTS), labels=CLASSES), padding(t5_tokenizer()), t5()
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
        "label-dtype",
        lambda: diagnose(
            classified(), then(padding(), lambda b: b | {"labels": b["labels"].int()}), bert()
        ),
    ),
    (
        "label-dtype",
        lambda: diagnose(
            classified(labels=[c > 0 for c in CLASSES]), padding(), bert(num_labels=2)
        ),
    ),
    (
        "label-dtype",
        lambda: diagnose(classified(labels=[[1, 0, c % 2] for c in CLASSES]), padding(), roberta()),
    ),
    (
        "label-dtype",
        lambda: diagnose(
            tagged(),
            then(tagging(), lambda b: b | {"labels": b["labels"].float()}),
            bert("TokenClassification"),
        ),
    ),
    (
        "label-dtype",
        lambda: diagnose(
            classified().cast_column("labels", Value("float64")), padding(), WithHead()
        ),
    ),
    ("label-out-of-range", lambda: diagnose(Rows(many(labels=3)), padding(), bert())),
    (
        "label-out-of-range",
        lambda: diagnose(classified(labels=[c + 1 for c in CLASSES]), padding(), WithHead()),
    ),
    (
        "label-out-of-range",
        lambda: diagnose(
            classified(labels=changed(CLASSES, 7, -1)), padding(), distilbert(), use="trainer"
        ),
    ),
    (
        "label-out-of-range",
        lambda: diagnose(data.TensorDataset(*tensors()), None, bert(num_labels=2)),
    ),
    ("label-out-of-range", lambda: diagnose(tagged(), tagging(), Tagger(classes=2))),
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
        "sequence-too-long",
        lambda: diagnose(
            classified(changed(TEXTS, 20, "late " * 30)),
            padding(),
            roberta(max_position_embeddings=32),
        ),
    ),
    (
        "sequence-too-long",
        lambda: diagnose(
            table({}, text=LONG, labels=CLASSES), tokenizing, distilbert(max_position_embeddings=32)
        ),
    ),
    (
        "sequence-too-long",
        lambda: diagnose(
            table(t5_tokenizer()(TEXTS, text_target=LONG)),
            keeping_labels(t5_tokenizer()),
            bart(max_position_embeddings=32),
        ),
    ),
    (
        "sequence-too-long",
        lambda: diagnose(classified(LONG), padding(), WithHead(max_position_embeddings=32)),
    ),
    ("sequence-too-long", lambda: diagnose(tagged(), tagging(), Tagger(positions=8))),
    (
        "empty-sequence",
        lambda: diagnose(
            documents(changed(TEXTS, 9, ""), end=""),
            padding(gpt2_tokenizer(side="left")),
            gpt2(),
            use="generate",
        ),
    ),
    (
        "empty-sequence",
        lambda: diagnose(
            [*instructions(), {"input_ids": [], "labels": []}], keeping_labels(), llama()
        ),
    ),
    (
        "empty-sequence",
        lambda: diagnose(
            [*instructions(), {"input_ids": [], "labels": []}],
            by_hand(input_ids=50256, labels=-100),
            llama(),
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
    (
        "string-column label-out-of-range",
        lambda: diagnose(classified(text=TEXTS, labels=changed(CLASSES, 22, 5)), padding(), bert()),
    ),
    (
        "missing-values string-column sequence-too-long",
        lambda: diagnose(
            classified(LONG, changed(CLASSES, 3, None), text=TEXTS),
            padding(),
            bert(max_position_embeddings=32),
        ),
    ),
    (
        "no-pad-token string-column eos-missing",
        lambda: diagnose(
            documents(end="").add_column("text", TEXTS), causal(gpt2_tokenizer(pad=None)), gpt2()
        ),
    ),
    (
        "string-labels string-column ragged-extra-column",
        lambda: diagnose(
            classified(labels=NAMES, text=TEXTS, options={"return_offsets_mapping": True}),
            padding(),
            bert(),
        ),
    ),
    ("ragged-labels labels-overwritten", lambda: diagnose(instructions(), causal(), gpt2())),
    (
        "token-id-out-of-range label-dtype",
        lambda: diagnose(
            classified(labels=np.array(CLASSES, float)), padding(), bert(vocab_size=2000)
        ),
    ),
    (
        "no-padding label-out-of-range",
        lambda: diagnose(classified().with_format("torch"), None, bert(num_labels=2)),
    ),
    (
        "pad-in-labels double-special-tokens",
        lambda: diagnose(
            table(t5_tokenizer()([f"{t}</s>" for t in TEXTS], text_target=ANSWERS, padding=True)),
            tf.default_data_collator,
            t5(),
            tokenizer=t5_tokenizer(),
        ),
    ),
    (
        "trainer-dropped-column label-out-of-range",
        lambda: diagnose(raw(), tokenizing, bert(num_labels=2), use="trainer"),
    ),
    (
        "extra-dimension no-labels",
        lambda: diagnose(
            [dict(bert_tokenizer()([t])) for t in TEXTS], padding(), bert("MaskedLM"), use="trainer"
        ),
    ),
]


@pytest.mark.parametrize(("causes", "examine"), BROKEN, ids=[causes for causes, _ in BROKEN])
def test_these_causes_and_no_others(causes, examine):
    report = examine()
    found = list(dict.fromkeys(finding.cause for finding in report.problems))
    assert found == causes.split(), report.to_text()
