"""One tag for each word, laid on the tokens in a row, beside every usual way to align them."""

import random
from functools import cache

import pytest
import transformers as tf

from grader import diagnose, kit
from grader.diagnosis import diagnose_names
from tests.diagnosis.parts import bert, by_hand

NAMES = ["Oksana Wojcik", "Thandiwe", "Ann Lee", "Anselm Brightwater", "Tom"]
PLACES = ["Paris", "Ouagadougou", "New York", "Szczecin", "Rome"]
OTHERS = "the parcel never reached unbelievably slowly , and isn't from tokenization via 1999"
# The tags of: no entity, a name's first word and its others, a place's first word and its others.
TAG_SETS = {
    "BIO": [0, 1, 2, 3, 4],
    "O last": [4, 0, 1, 2, 3],
    "kinds only": [0, 1, 1, 2, 2],
    "flags": [0, 1, 1, 1, 1],
}
TOKENIZERS = ["bert", "gpt2", "t5"]


@cache
def tokenizer_of(family):
    if family != "gpt2":
        return getattr(kit, f"{family}_tokenizer")()
    return tf.AutoTokenizer.from_pretrained(
        "openai-community/gpt2", add_prefix_space=True, pad_token="<|endoftext|>"
    )


def sentences(tag_set, entities_first):
    rng, (outside, *kinds) = random.Random(0), TAG_SETS[tag_set]
    for _ in range(32):
        parts = []
        for choices, (first, later) in ((NAMES, kinds[:2]), (PLACES, kinds[2:])):
            words = rng.choice(choices).split()
            parts.append(list(zip(words, [first, later], strict=False)))
        parts += [[(word, outside)] for word in rng.sample(OTHERS.split(), rng.randint(3, 7))]
        if not entities_first:
            rng.shuffle(parts)
        yield zip(*(pair for part in parts for pair in part), strict=True)


def in_a_row(fill, skipped=0):
    return lambda tags, words, set_: ([fill(set_)] * skipped + tags + [fill(set_)] * 99)[
        : len(words)
    ]


def aligned(later, special=lambda set_: -100):
    def align(tags, words, set_):
        return [
            special(set_)
            if word is None
            else later(tags[word], set_)
            if word == last
            else tags[word]
            for last, word in zip([None, *words], words, strict=False)
        ]

    return align


def outside(set_):
    return set_[0]


def inside(tag, set_):
    return {set_[1]: set_[2], set_[3]: set_[4]}.get(tag, tag)


WRONG = {
    "then -100": in_a_row(lambda _: -100),
    "after one place, then -100": in_a_row(lambda _: -100, skipped=1),
    "then no entity": in_a_row(outside),
    "after one place, then no entity": in_a_row(outside, skipped=1),
}
RIGHT = {
    "first pieces": aligned(lambda tag, set_: -100),
    "copied": aligned(lambda tag, set_: tag),
    "continued": aligned(inside),
    "continued, and no entity on special tokens": aligned(inside, outside),
    "a class for later pieces": aligned(lambda tag, set_: 5),
}


def pipeline(family, tag_set, lay, *, entities_first=False, padding=-100):
    tokenizer, rows = tokenizer_of(family), []
    for words, tags in sentences(tag_set, entities_first):
        row = tokenizer(list(words), is_split_into_words=True)
        labels = lay(list(tags), row.word_ids(), TAG_SETS[tag_set])
        rows.append(
            {"input_ids": row.input_ids, "attention_mask": row.attention_mask, "labels": labels}
        )
    pad = tokenizer.pad_token_id
    return {
        "dataset": rows,
        "collator": by_hand(input_ids=pad, attention_mask=0, labels=padding),
        "model": bert(
            "TokenClassification", num_labels=6, vocab_size=len(tokenizer), pad_token_id=pad
        ),
        "tokenizer": tokenizer,
    }


def causes(names):
    return [finding.cause for finding in diagnose_names(names).problems]


@pytest.mark.parametrize("family", TOKENIZERS)
@pytest.mark.parametrize("tag_set", TAG_SETS)
@pytest.mark.parametrize("way", WRONG)
def test_tags_in_a_row_are_misaligned(family, tag_set, way):
    assert causes(pipeline(family, tag_set, WRONG[way])) == ["labels-misaligned"]


@pytest.mark.parametrize("family", TOKENIZERS)
@pytest.mark.parametrize("tag_set", TAG_SETS)
@pytest.mark.parametrize("way", RIGHT)
def test_aligned_tags_are_sound_wherever_the_entities_stand(family, tag_set, way):
    for entities_first in (False, True):
        assert causes(pipeline(family, tag_set, RIGHT[way], entities_first=entities_first)) == []


@pytest.mark.parametrize("way", ["then -100", "then no entity", *RIGHT])
def test_without_a_tokenizer_the_opening_tokens_tag_shows_it(way):
    names = pipeline("bert", "BIO", (WRONG | RIGHT)[way])
    report = diagnose(names["dataset"], names["collator"], names["model"])
    assert [each.cause for each in report.problems] == ["labels-misaligned"] * (way in WRONG)


@pytest.mark.parametrize("family", TOKENIZERS)
def test_to_mask_the_padding_is_no_cure_for_them(family):
    report = diagnose_names(pipeline(family, "BIO", WRONG["then no entity"], padding=0))
    assert [finding.cause for finding in report.problems] == ["labels-misaligned"]
    assert not report.fix_tried and "word_ids()" in report.fix


@pytest.mark.parametrize("family", TOKENIZERS)
def test_the_fix_puts_each_tag_on_its_words_first_piece(family):
    names, wanted = (
        pipeline(family, "BIO", way) for way in (WRONG["then -100"], RIGHT["first pieces"])
    )
    for row, (words, _) in zip(names["dataset"], sentences("BIO", False), strict=True):
        row["words"] = list(words)
    report = diagnose_names(names)
    assert report.fix_tried, report
    exec(report.fix, names)
    assert [row["labels"] for row in names["dataset"]] == [
        row["labels"] for row in wanted["dataset"]
    ]
