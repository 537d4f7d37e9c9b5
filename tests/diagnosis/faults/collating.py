"""Faults that stop the collator."""

import transformers as tf

from tests.diagnosis.faults.forms import form
from tests.diagnosis.parts import (
    CLASSES,
    FIXED,
    TEXTS,
    Setup,
    bert,
    bert_tokenizer,
    changed,
    classified,
    classifier,
    documents,
    gpt2,
    gpt2_tokenizer,
    keeping_labels,
    masking,
    padding,
    t5,
    t5_tokenizer,
    table,
    tagged,
    tagging,
    translated,
    with_labels,
)


def _padded_in_map(size):
    return table({}, text=TEXTS, labels=CLASSES).map(
        lambda rows: bert_tokenizer()(rows["text"], padding=True),
        batched=True,
        batch_size=size,
        remove_columns="text",
        new_fingerprint="padded",
    )


@form("extra-column", fix_runs=True)
def text_left_in(ok):
    return classifier(classified(sentence=None if ok else TEXTS))


@form("extra-column", fix_runs=True)
def words_left_in_a_stream(ok):
    dataset = tagged() if ok else tagged().add_column("tokens", [t.split() for t in TEXTS])
    return Setup(dataset.to_iterable_dataset(), tagging(), bert("TokenClassification"))


@form("string-labels", fix_runs=True)
def class_names(ok):
    return classifier(classified(labels=CLASSES if ok else ["abc"[c] for c in CLASSES]))


@form("string-labels", fix_runs=True)
def tag_names(ok):
    dataset = tagged()
    if not ok:
        dataset = table(dataset.to_dict(), labels=[["O"] * len(x) for x in dataset["labels"]])
    return Setup(dataset, tagging(), bert("TokenClassification"))


@form("string-labels", fix_runs=True)
def names_that_the_collator_skips(ok):
    dataset = classified(labels=CLASSES if ok else ["abc"[c] for c in CLASSES], options=FIXED)
    return Setup(dataset, tf.default_data_collator, bert(), use="trainer")


@form("ragged-labels", fix_runs=True)
def tags_unpadded(ok):
    collator = tagging() if ok else padding()
    return Setup(tagged(), collator, bert("TokenClassification"), bert_tokenizer())


@form("ragged-labels", fix_runs=True)
def targets_unpadded(ok):
    collator = (keeping_labels if ok else padding)(t5_tokenizer())
    return Setup(translated(), collator, t5(), t5_tokenizer())


@form("ragged-labels", fix_runs=True)
def labels_made_for_the_masking_collator(ok):
    dataset = classified(labels=None)
    collator = masking(mlm_probability=0.5, pad_to_multiple_of=8)
    return Setup(dataset if ok else with_labels(dataset), collator, bert("MaskedLM"))


@form("extra-column", fix_runs=True)
def offsets(ok):
    return classifier(classified(options={"return_offsets_mapping": not ok}))


@form("extra-column", fix_runs=True)
def word_ids(ok):
    encoded = bert_tokenizer()(TEXTS)
    words = [encoded.word_ids(number) for number in range(len(TEXTS))]
    return classifier(classified(word_ids=None if ok else words))


@form("no-padding", fix_runs=True)
def ragged_tensors(ok):
    dataset = classified().with_format("torch")
    return Setup(dataset, padding() if ok else None, bert(), bert_tokenizer())


@form("no-padding", fix_runs=True)
def ragged_lists(ok):
    return Setup(classified(), padding() if ok else None, bert(), bert_tokenizer())


@form("no-padding")
def padded_but_not_truncated(ok):
    dataset = classified(changed(TEXTS, 17, "late " * 30), options=FIXED | {"truncation": ok})
    return Setup(dataset, tf.default_data_collator, bert())


@form("padded-per-map-batch", fix_runs=True)
def padded_in_map(ok):
    dataset = _padded_in_map(8).with_format("torch")
    return Setup(dataset, padding() if ok else None, bert(), bert_tokenizer())


@form("padded-per-map-batch")
def padded_in_map_then_shuffled(ok):
    dataset = _padded_in_map(24 if ok else 5).shuffle(seed=0)
    return Setup(dataset, tf.default_data_collator, bert())


@form("no-pad-token", fix_runs=True)
def tokenizer_cannot_pad(ok):
    tokenizer = gpt2_tokenizer() if ok else gpt2_tokenizer(pad=None)
    return Setup(with_labels(documents()), keeping_labels(tokenizer), gpt2(), tokenizer)


@form("no-pad-token", fix_runs=True)
def classifier_does_not_know_padding(ok):
    model = gpt2("ForSequenceClassification", num_labels=3, pad_token_id=50256 if ok else None)
    dataset = documents(end="").add_column("labels", CLASSES)
    return Setup(dataset, padding(gpt2_tokenizer()), model, gpt2_tokenizer())
