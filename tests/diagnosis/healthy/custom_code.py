"""Trainers, and collators and losses of one's own."""

import functools
import tempfile

import torch
import transformers as tf

from grader import diagnose
from tests.diagnosis.models import (
    WeightedTrainer,
    WithHead,
)
from tests.diagnosis.parts import (
    CLASSES,
    SMALL,
    TEXTS,
    bert,
    bert_tokenizer,
    changed,
    classified,
    gpt2,
    instructions,
    keeping_labels,
    padding,
    raw,
    t5,
    t5_tokenizer,
    table,
    tagging,
    then,
    tokenizing,
    trainer,
    translated,
    with_labels,
)


def seq2seq_trainer():
    model = t5()
    args = tf.Seq2SeqTrainingArguments(
        tempfile.gettempdir(), use_cpu=True, report_to=[], predict_with_generate=True
    )
    collator = keeping_labels(t5_tokenizer(), model=model)
    return tf.Seq2SeqTrainer(model, args, collator, translated().add_column("source", TEXTS))


def pairs(rows):
    sides = {"left": [row["text"] for row in rows], "right": [row["text"][::-1] for row in rows]}
    return {
        side: bert_tokenizer()(texts, padding=True, return_tensors="pt")
        for side, texts in sides.items()
    }


HEALTHY = {
    "a loss that masks padding itself": lambda: diagnose(
        with_labels(classified(labels=None), lambda ids: [x % 2 for x in ids]),
        tagging(label_pad_token_id=0),
        tf.ElectraForPreTraining(tf.ElectraConfig(**SMALL, embedding_size=8)),
    ),
    "Seq2SeqTrainer": lambda: diagnose(seq2seq_trainer()),
    "Trainer drops the text": lambda: diagnose(
        trainer(
            bert(),
            classified(text=TEXTS, options={"return_offsets_mapping": True}),
            tokenizer=bert_tokenizer(),
        )
    ),
    "Trainer with a loss of its own": lambda: diagnose(
        trainer(
            bert(),
            classified(weight=[0.5] * 24),
            padding(),
            WeightedTrainer,
            remove_unused_columns=False,
        )
    ),
    "Trainer with label smoothing": lambda: diagnose(
        trainer(gpt2(), instructions(), keeping_labels(), label_smoothing_factor=0.1)
    ),
    "Trainer with a model of one's own": lambda: diagnose(
        trainer(WithHead(), classified(text=TEXTS), padding())
    ),
    "Trainer with a stream": lambda: diagnose(
        trainer(bert(), classified(text=TEXTS).to_iterable_dataset(), padding())
    ),
    "Trainer, no model": lambda: diagnose(classified(text=TEXTS), padding(), use="trainer"),
    "collator that tokenizes": lambda: diagnose(
        raw(), functools.partial(tokenizing, tokenizer=bert_tokenizer()), bert()
    ),
    "collator that skips bad rows": lambda: diagnose(
        table({}, text=changed(TEXTS, 5, None), labels=CLASSES),
        lambda rows: tokenizing([r for r in rows if r["text"]]),
        bert(),
    ),
    "collator that truncates": lambda: diagnose(
        classified(changed(TEXTS, 9, "late " * 60)),
        then(padding(), lambda b: {k: v[:, :16] if v.ndim > 1 else v for k, v in b.items()}),
        bert(max_position_embeddings=16),
    ),
    "collator that encodes class names": lambda: diagnose(
        classified(labels=["abc"[c] for c in CLASSES]),
        lambda rows: padding()([r | {"labels": "abc".index(r["labels"])} for r in rows]),
        bert(),
    ),
    "collator that pops and passes text on": lambda: diagnose(
        list(classified(text=TEXTS)),
        lambda rows: {"text": [r.pop("text") for r in rows], **padding()(rows)},
        bert(),
    ),
    "collator of two encodings": lambda: diagnose(raw(), pairs, bert(None)),
    "collator of encodings and labels": lambda: diagnose(
        raw(), lambda rows: (pairs(rows)["left"], torch.tensor([r["labels"] for r in rows])), bert()
    ),
}
