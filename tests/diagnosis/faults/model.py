"""Batches that don't suit the model."""

from tests.diagnosis.faults.forms import form
from tests.diagnosis.parts import (
    ANSWERS,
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
    padding,
    table,
    tagged,
    tagging,
    with_labels,
)


@form("token-id-out-of-range", fix_runs=True)
def embeddings_not_resized(ok):
    dataset = with_labels(documents())
    return Setup(
        dataset, keeping_labels(), gpt2(vocab_size=50257 if ok else 50256), gpt2_tokenizer()
    )


@form("token-id-out-of-range")
def another_models_tokenizer(ok):
    return classifier(classified(), vocab_size=30522 if ok else 5000)


@form("token-id-out-of-range")
def second_segment_unknown(ok):
    dataset = table(bert_tokenizer()(TEXTS, ANSWERS), labels=CLASSES)
    return classifier(dataset, type_vocab_size=2 if ok else 1)


@form("no-labels", fix_runs=True)
def label_column_misnamed(ok):
    dataset = classified() if ok else classified(labels=None, target=CLASSES)
    return Setup(dataset, padding(), bert(), use="trainer")


@form("no-labels", fix_runs=True)
def label_not_renamed_by_default_collate(ok):
    dataset = classified(options=FIXED).with_format("torch")
    return Setup(dataset if ok else dataset.rename_column("labels", "label"), None, bert())


@form("task-mismatch")
def no_head(ok):
    return Setup(classified(), padding(), bert() if ok else bert(None), use="trainer")


@form("task-mismatch")
def tags_into_a_classifier(ok):
    return Setup(tagged(), tagging(), bert("TokenClassification") if ok else bert())


@form("task-mismatch")
def classes_into_a_language_model(ok):
    return Setup(classified(), padding(), bert() if ok else bert("MaskedLM"))


@form("label-dtype", fix_runs=True)
def float_classes(ok):
    return classifier(classified(labels=CLASSES if ok else [float(c) for c in CLASSES]))


@form("label-dtype", fix_runs=True)
def whole_numbers_for_many_labels(ok):
    labels = [[(float if ok else int)(c == k) for k in range(3)] for c in CLASSES]
    return classifier(classified(labels=labels), problem_type="multi_label_classification")


@form("label-dtype", fix_runs=True)
def problem_type_left_from_a_failed_step(ok):
    return classifier(classified(), problem_type=None if ok else "multi_label_classification")


@form("label-out-of-range")
def one_late_class(ok):
    return classifier(classified(labels=changed(CLASSES, 21, 3)), num_labels=4 if ok else 3)


@form("label-out-of-range", fix_runs=True)
def one_stray_code_among_many(ok):
    labels = changed(CLASSES * 10, 150, 0 if ok else 99)
    return classifier(classified(TEXTS * 10, labels))


@form("label-out-of-range")
def tags_padded_with_minus_one(ok):
    collator = tagging(label_pad_token_id=-100 if ok else -1)
    return Setup(tagged(), collator, bert("TokenClassification"))


@form("sequence-too-long")
def one_long_row(ok):
    options = {"truncation": ok, "max_length": 32 if ok else None}
    dataset = classified(changed(TEXTS, 18, "late " * 40), options=options)
    return classifier(dataset, max_position_embeddings=32)


@form("sequence-too-long")
def beyond_the_context(ok):
    dataset = documents(
        changed(TEXTS, 18, "late " * 40), truncation=ok, max_length=32 if ok else None
    )
    return Setup(with_labels(dataset), keeping_labels(), gpt2(n_positions=32))
