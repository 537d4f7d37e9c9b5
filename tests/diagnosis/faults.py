"""Each cause in two forms or more. A form builds its healthy twin when `ok` is true."""

import pandas as pd
import torch
import transformers as tf
from datasets import Dataset, DatasetDict

from tests.diagnosis.parts import (
    ANSWERS,
    CLASSES,
    FIXED,
    TEXTS,
    Rows,
    Setup,
    bert,
    bert_tokenizer,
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
    masking,
    padding,
    t5,
    t5_tokenizer,
    table,
    tagged,
    tagging,
    then,
    trainer,
    translated,
    with_labels,
)

FORMS = []


def form(cause, *, silent=False, fix_runs=False):
    """`silent`: the broken form raises nothing. `fix_runs`: its fix is code to run as it stands."""

    def register(build):
        build.cause, build.silent, build.fix_runs = cause, silent, fix_runs
        FORMS.append(build)
        return build

    return register


def classifier(dataset, **config):
    return Setup(dataset, padding(), bert(**config))


@form("wrong-container")
def one_column(ok):
    return classifier(classified() if ok else classified()["input_ids"])


@form("wrong-container", fix_runs=True)
def all_the_splits(ok):
    return classifier(classified() if ok else DatasetDict(train=classified(), test=classified()))


@form("wrong-container")
def data_frame(ok):
    frame = pd.DataFrame(classified().to_dict())
    return classifier(Dataset.from_pandas(frame, preserve_index=False) if ok else frame)


@form("not-tokenized", fix_runs=True)
def map_result_lost(ok):
    setup = classifier(classified() if ok else table({}, text=TEXTS, labels=CLASSES))
    setup.tokenizer = bert_tokenizer()
    return setup


@form("not-tokenized")
def text_into_trainer(ok):
    dataset = classified(text=TEXTS) if ok else table({}, text=TEXTS, labels=CLASSES)
    return Setup(dataset, padding(), bert(), use="trainer")


@form("lists-not-tensors", fix_runs=True)
def lists_into_default_collate(ok):
    return Setup(classified(options=FIXED).with_format("torch" if ok else None), None, bert())


@form("lists-not-tensors")
def numpy_batches(ok):
    return Setup(classified(), padding(return_tensors="pt" if ok else "np"), bert())


@form("lists-not-tensors", fix_runs=True)
def stacking_lists(ok):
    def stack(rows):
        return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}

    return Setup(classified(options=FIXED).with_format("torch" if ok else None), stack, bert())


@form("extra-dimension")
def rows_of_one_batch(ok):
    rows = [dict(bert_tokenizer()(text if ok else [text])) for text in TEXTS]
    return Setup(Dataset.from_list(rows), masking(mlm_probability=0.5), bert("MaskedLM"))


@form("extra-dimension")
def unsqueezed_in_getitem(ok):
    rows = [bert_tokenizer()(text, return_tensors="pt", **FIXED) for text in TEXTS]
    rows = [{k: v[0] if ok else v for k, v in row.items()} | {"labels": 1} for row in rows]
    return Setup(Rows(rows), None, bert())


@form("string-column", fix_runs=True)
def text_left_in(ok):
    return classifier(classified(sentence=None if ok else TEXTS))


@form("string-column", fix_runs=True)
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


@form("ragged-extra-column", fix_runs=True)
def offsets(ok):
    return classifier(classified(options={"return_offsets_mapping": not ok}))


@form("ragged-extra-column", fix_runs=True)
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


def _padded_in_map(size):
    return table({}, text=TEXTS, labels=CLASSES).map(
        lambda rows: bert_tokenizer()(rows["text"], padding=True),
        batched=True,
        batch_size=size,
        remove_columns="text",
        new_fingerprint="padded",
    )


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


@form("eos-masked", silent=True)
def pad_is_eos(ok):
    return Setup(documents(), then(causal(), by_position) if ok else causal(), gpt2())


@form("eos-masked", silent=True)
def masked_by_id_in_map(ok):
    dataset = documents(**FIXED).map(
        lambda row: {
            "labels": [
                token if (seen if ok else token != 50256) else -100
                for token, seen in zip(row["input_ids"], row["attention_mask"], strict=True)
            ]
        }
    )
    return Setup(dataset, tf.default_data_collator, llama())


@form("eos-missing", silent=True)
def nothing_appended(ok):
    return Setup(with_labels(documents() if ok else documents(end="")), keeping_labels(), gpt2())


@form("eos-missing", silent=True)
def targets_without_special_tokens(ok):
    return Setup(translated(add_special_tokens=ok), keeping_labels(t5_tokenizer()), t5())


@form("labels-overwritten", silent=True, fix_runs=True)
def prompt_mask_discarded(ok):
    return Setup(
        instructions(12).filter(lambda row: len(row["labels"]) == 12 and row["labels"][-1] > 0),
        keeping_labels() if ok else causal(),
        gpt2(),
        gpt2_tokenizer(),
    )


@form("labels-overwritten", silent=True)
def own_collator_copies_the_ids(ok):
    return Setup(
        instructions(), keeping_labels() if ok else then(keeping_labels(), by_position), llama()
    )


@form("all-labels-masked", silent=True, fix_runs=True)
def answers_truncated_away(ok):
    return Setup(instructions(None if ok else 12), keeping_labels(), gpt2())


@form("all-labels-masked")
def nothing_is_masked(ok):
    collator = masking(mlm_probability=0.5 if ok else 0.0)
    return Setup(classified(labels=None), collator, bert("MaskedLM"))


@form("double-shift", silent=True)
def shifted_in_map(ok):
    dataset = with_labels(documents(), lambda ids: ids if ok else [*ids[1:], -100])
    return Setup(dataset, keeping_labels(), gpt2())


@form("double-shift", silent=True)
def shifted_in_the_collator(ok):
    def shift(batch):
        return {k: v[:, 1:].contiguous() if k == "labels" else v[:, :-1] for k, v in batch.items()}

    collator = keeping_labels() if ok else then(keeping_labels(), shift)
    return Setup(with_labels(documents()), collator, llama())


@form("pad-in-labels", silent=True)
def targets_padded_by_the_tokenizer(ok):
    return Setup(translated(padding=not ok), keeping_labels(t5_tokenizer()), t5())


@form("pad-in-labels", silent=True)
def tags_padded_with_a_class(ok):
    collator = by_hand(input_ids=0, attention_mask=0, labels=-100 if ok else 0)
    return Setup(tagged(), collator, bert("TokenClassification"))


@form("labels-misaligned", silent=True)
def a_tag_for_each_word(ok):
    return Setup(tagged(aligned=ok), tagging(), bert("TokenClassification"))


@form("labels-misaligned", silent=True)
def word_tags_padded_by_hand(ok):
    dataset = tagged(aligned=ok, **FIXED)
    dataset = dataset.map(lambda row: {"labels": (row["labels"] + [-100] * 20)[:20]})
    return Setup(dataset, tf.default_data_collator, bert("TokenClassification"), bert_tokenizer())


@form("labels-misaligned")
def labels_for_the_answer_only(ok):
    dataset = instructions()
    if not ok:
        dataset = dataset.map(lambda row: {"labels": [x for x in row["labels"] if x != -100]})
    return Setup(dataset, keeping_labels(), gpt2())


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


def _tokenize(rows):
    return bert_tokenizer()(rows["text"], padding=True) | {"labels": rows["labels"]}


@form("trainer-dropped-column")
def transform_loses_its_text(ok):
    dataset = table({}, text=TEXTS, labels=CLASSES).with_transform(_tokenize)
    return Setup(trainer(bert(), dataset, padding(), remove_unused_columns=not ok))


@form("trainer-dropped-column")
def collator_loses_its_text(ok):
    def collate(rows):
        batch = bert_tokenizer()([row["text"] for row in rows], padding=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor([row["labels"] for row in rows])}

    rows = Rows(table({}, text=TEXTS, labels=CLASSES))
    return Setup(trainer(bert(), rows, collate, remove_unused_columns=not ok))


@form("trainer-dropped-column")
def every_column_removed(ok):
    dataset = table({}, text=TEXTS, topic=CLASSES).with_transform(
        lambda rows: _tokenize({"text": rows["text"], "labels": rows["topic"]})
    )
    return Setup(trainer(bert(), dataset, padding(), remove_unused_columns=not ok))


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


@form("label-out-of-range")
def tags_padded_with_minus_one(ok):
    collator = tagging(label_pad_token_id=-100 if ok else -1)
    return Setup(tagged(), collator, bert("TokenClassification"))


@form("missing-values", fix_runs=True)
def one_label_is_none(ok):
    return classifier(classified(labels=CLASSES if ok else changed(CLASSES, 20, None)))


@form("missing-values", fix_runs=True)
def one_score_is_nan(ok):
    scores = changed([c / 2 for c in CLASSES], 20, 0.1 if ok else float("nan"))
    return classifier(classified(labels=scores), num_labels=1)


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


@form("empty-sequence", silent=True, fix_runs=True)
def empty_text_among_others(ok):
    dataset = documents(TEXTS if ok else changed(TEXTS, 13, ""), end="")
    model = gpt2("ForSequenceClassification", num_labels=3, pad_token_id=50256)
    return Setup(dataset.add_column("labels", CLASSES), padding(gpt2_tokenizer()), model)


@form("empty-sequence")
def empty_prompt_alone(ok):
    rows = [{"input_ids": torch.tensor([15496] * ok, dtype=torch.long)}]
    return Setup(rows, None, gpt2(), use="generate")


@form("padding-side", silent=True, fix_runs=True)
def prompts_padded_on_the_right(ok):
    tokenizer = gpt2_tokenizer(side="left" if ok else "right")
    return Setup(documents(end=""), padding(tokenizer), gpt2(), tokenizer, "generate")


@form("padding-side", silent=True)
def prompts_padded_by_hand(ok):
    def flip(batch):
        return {name: value.flip(1) for name, value in batch.items()} if ok else batch

    collator = then(by_hand(input_ids=0, attention_mask=0), flip)
    return Setup(documents(end=""), collator, llama(), use="generate")


@form("attention-mask-missing", silent=True)
def mask_never_made(ok):
    collator = by_hand(input_ids=0, attention_mask=0) if ok else by_hand(input_ids=0)
    return Setup(classified(), collator, bert())


@form("attention-mask-missing", silent=True)
def mask_removed_from_padded_rows(ok):
    dataset = classified(options=FIXED)
    return classifier(dataset if ok else dataset.remove_columns("attention_mask"))


@form("double-special-tokens", silent=True)
def cls_written_in_the_text(ok):
    texts = [f"[CLS] {text} [SEP]" for text in TEXTS]
    return classifier(classified(texts, options={"add_special_tokens": not ok}))


@form("double-special-tokens", silent=True)
def end_written_in_the_targets(ok):
    targets = [answer + "</s>" * (not ok) for answer in ANSWERS]
    dataset = table(t5_tokenizer()(TEXTS, text_target=targets))
    return Setup(dataset, keeping_labels(t5_tokenizer()), t5())


@form("packing-leak", silent=True, fix_runs=True)
def flattened_with_the_cache_on(ok):
    return Setup(documents(), tf.DataCollatorWithFlattening(), llama(use_cache=not ok))


@form("packing-leak", silent=True, fix_runs=True)
def flattened_without_positions(ok):
    collator = tf.DataCollatorWithFlattening(return_position_ids=ok)
    return Setup(documents(), collator, llama(use_cache=False))
