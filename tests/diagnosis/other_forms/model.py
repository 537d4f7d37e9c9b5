"""Batches that don't suit the model."""

import transformers as tf
from datasets import Value
from torch.utils import data

from grader import diagnose
from tests.diagnosis.models import (
    Bag,
    Tagger,
    WithHead,
    bart,
    distilbert,
    roberta,
)
from tests.diagnosis.parts import (
    CLASSES,
    LONG,
    TEXTS,
    Rows,
    answers,
    bert,
    bert_tokenizer,
    by_hand,
    causal,
    changed,
    choices,
    classified,
    documents,
    gpt2,
    gpt2_tokenizer,
    instructions,
    keeping_labels,
    many,
    masking,
    padding,
    renamed,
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
)

BROKEN = [
    (
        "no-labels",
        lambda: diagnose(classified(labels=None, Label=CLASSES), padding(), use="trainer"),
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
]
