"""Faults that usually raise nothing."""

import transformers as tf

from tests.diagnosis.faults.forms import form
from tests.diagnosis.parts import (
    ANSWERS,
    FIXED,
    TEXTS,
    Setup,
    bert,
    bert_tokenizer,
    by_hand,
    by_position,
    causal,
    classified,
    classifier,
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
    translated,
    with_labels,
)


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
