import re

import numpy as np
import pytest
import torch
from datasets import DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import grader
from grader import kit
from grader.display.batch import draw
from grader.errors import UserError


@pytest.fixture(scope="module")
def bert():
    return kit.bert_tokenizer()


def test_padding_labels_dtype_and_device_are_all_in_the_plain_text(bert):
    batch = bert(["lost bag", "late"], padding=True, return_tensors="pt")
    batch["labels"] = torch.tensor([[-100, 1, 2, -100], [-100, 0, -100, -100]])
    text = draw(batch, bert, label_names=["O", "B", "I"]).text
    assert "input_ids: int64 tensor [2, 4] on cpu" in text
    assert re.search(r"row 1 +\[CLS\] +late +\[SEP\] +\(\[PAD\]\) \| 3 \+ 1 pad", text)
    assert re.search(r"labels +-100 +B +I +-100", text)
    assert "7 of 8 slots" in text


@pytest.mark.parametrize(
    "shape",
    [
        lambda ids: ids,
        lambda ids: [ids],
        lambda ids: {"input_ids": ids},
        lambda ids: [{"input_ids": torch.tensor([ids])}],
        lambda ids: {"input_ids": np.array([ids]), "text": ["lost bag"], "label": [None]},
        lambda ids: torch.tensor([ids]).to(kit.second_device()),
    ],
)
def test_every_shape_of_input_is_drawn(bert, shape):
    assert re.search(r"\[CLS\] +lost +bag", draw(shape(bert("lost bag")["input_ids"]), bert).text)


def test_tokens_names_and_titles_stay_text(bert):
    tokenizer = kit.bert_tokenizer()
    tokenizer.add_tokens(["<script>"])
    batch = {**tokenizer(["<script>"]), "<img>": ["x"], "label": ["<svg>"]}
    html = draw(batch, tokenizer, title="`<hr>`").html
    assert "&lt;script&gt;" in html
    assert not re.search("<(script|img|svg|hr)", html)


def test_a_big_batch_keeps_its_longest_row_and_what_is_marked(bert):
    rows = [[1000] * 20] * 200 + [[1000] * 3000]
    rows[150] = [*[1000] * 15, bert.mask_token_id, 1000]
    picture = draw(rows, bert, mark=[(150, 15)])
    assert ">[MASK]<" in picture.text and "3000 tokens" in picture.text
    assert "8 of 201 rows shown" in picture.text
    assert len(picture.html) < 20_000


def test_long_tokens_leave_room_for_the_end_of_the_row(bert):
    def positions(word):
        text = draw(bert(f"{word} " * 13), bert).text
        return re.findall(r"\d+", re.search(r"^input_ids +0 .*", text, re.M)[0])

    assert positions("bag") == [str(position) for position in range(15)]
    crowded = positions("international")
    assert len(crowded) < 10 and (crowded[0], crowded[-1]) == ("0", "14")


def test_targets_of_another_length_get_their_own_grid():
    t5 = kit.t5_tokenizer()
    assert draw(t5(["I lost my bag"], text_target=["bag"]), t5).html.count("<table") == 2


@pytest.mark.parametrize("wrong", ["text", 3, None, DataLoader([1]), DatasetDict(a=kit.dataset(1))])
def test_what_is_no_batch_gets_a_sentence(wrong):
    with pytest.raises(UserError, match=r"Can't draw|Pick one"):
        grader.show(wrong)


values = st.recursive(
    st.one_of(st.integers(-200, 2**40), st.none(), st.floats(), st.text(max_size=3)),
    lambda inner: st.lists(inner, max_size=20),
    max_leaves=60,
)
names = st.sampled_from(["input_ids", "attention_mask", "labels", "label", "position_ids"])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(batch=st.dictionaries(names, values))
def test_no_broken_batch_breaks_the_picture(bert, batch):
    picture = draw(batch, bert)
    assert all(name in picture.text for name in batch)
