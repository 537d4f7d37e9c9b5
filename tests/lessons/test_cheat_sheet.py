"""The statements of docs/cheat-sheet.md, tried on the installed libraries."""

import math
import re

import pytest
import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    DataCollatorForTokenClassification,
    DataCollatorWithFlattening,
    DataCollatorWithPadding,
    default_data_collator,
)

from grader import kit
from tests.support import ROOT

TEXTS = ["Still waiting!", "I lost my ukulele on the train to Ljubljana."]


@pytest.fixture
def bert():
    return kit.bert_tokenizer()


@pytest.fixture
def gpt2():
    return kit.gpt2_tokenizer(pad=True)


def test_the_pipeline_runs_and_starts_at_a_blind_guess(bert):
    page = (ROOT / "docs" / "cheat-sheet.md").read_text("utf-8")
    model = kit.tiny_bert(num_labels=4, hidden_size=32, max_position_embeddings=16)
    names = {"tokenizer": bert, "model": model, "dataset": kit.dataset(40)}
    names |= {"DataLoader": DataLoader, "DataCollatorWithPadding": DataCollatorWithPadding}
    torch.manual_seed(0)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["loss"].item() == pytest.approx(math.log(4), abs=0.05)
    assert len(bert(TEXTS[1] * 3, truncation=True)["input_ids"]) > 16
    assert kit.train(model, [names["batch"]], 80)[-1] < 0.1


@pytest.mark.parametrize("extra", [("labels", [[0], [0, 1]]), ("topic", ["a", "b"])])
def test_padding_collator_chokes_on_ragged_labels_and_text(bert, extra):
    name, values = extra
    rows = [{**bert(text), name: value} for text, value in zip(TEXTS, values, strict=True)]
    with pytest.raises(ValueError, match="Unable to create tensor"):
        DataCollatorWithPadding(bert)(rows)


def test_too_few_tags_are_padded_silently(bert):
    batch = DataCollatorForTokenClassification(bert)([{**bert(TEXTS[0]), "labels": [1, 2]}])
    assert batch["labels"].tolist() == [[1, 2, -100, -100, -100]]


def test_masks_are_drawn_at_each_call(bert):
    collator, rows = DataCollatorForLanguageModeling(bert), [bert(TEXTS[1] * 30)]
    assert not torch.equal(collator(rows)["labels"], collator(rows)["labels"])


def test_which_collator_keeps_a_prompt_mask_and_eos(gpt2):
    assert gpt2.eos_token_id not in gpt2(TEXTS[0])["input_ids"]
    ids = gpt2(TEXTS[0] + gpt2.eos_token)["input_ids"]
    rows = [{"input_ids": ids, "labels": [-100, -100, *ids[2:]]}]
    replaced = DataCollatorForLanguageModeling(gpt2, mlm=False)(rows)
    assert replaced["labels"].tolist() == [[*ids[:-1], -100]]
    for collator in (DataCollatorForSeq2Seq(gpt2), DataCollatorWithFlattening()):
        assert collator(rows)["labels"].tolist() == [rows[0]["labels"]]


def test_targets_are_padded_with_a_number_that_cant_be_decoded():
    t5 = kit.t5_tokenizer()
    batch = DataCollatorForSeq2Seq(t5)([t5(text, text_target=text) for text in TEXTS])
    ends = [batch[name][0, -1] for name in ("input_ids", "attention_mask", "labels")]
    assert ends == [t5.pad_token_id, 0, -100]
    with pytest.raises(OverflowError):
        t5.decode(batch["labels"][0])


@pytest.mark.parametrize(
    ("options", "leaks"),
    [
        ({"use_cache": False}, False),
        ({}, True),
        ({"use_cache": False, "attention_mask": torch.ones(1, 6)}, True),
    ],
)
def test_when_packing_leaks(options, leaks):
    body = kit.tiny_gpt2(initializer_range=0.5).base_model
    packed = DataCollatorWithFlattening()([{"input_ids": [5, 6, 7]}, {"input_ids": [8, 9, 10]}])
    together = body(packed["input_ids"], position_ids=packed["position_ids"], **options)[0]
    alone = body(torch.tensor([[8, 9, 10]]))[0]
    assert torch.allclose(together[:, 3:], alone, atol=1e-3) != leaks


def test_default_collator_stacks_and_doesnt_pad():
    rows = [{"input_ids": [1, 2], "labels": 0}, {"input_ids": [3, 4], "labels": 1}]
    assert default_data_collator(rows)["input_ids"].shape == (2, 2)
    with pytest.raises(ValueError):
        default_data_collator([*rows, {"input_ids": [5], "labels": 0}])


def test_map_keeps_neither_one_width_nor_tensors_nor_device(bert):
    device = kit.second_device()
    rows = Dataset.from_dict({"text": TEXTS}).map(
        lambda some: bert(some["text"], padding=True, return_tensors="pt").to(device),
        batched=True,
        batch_size=1,
        remove_columns="text",
    )
    first, second = rows["input_ids"]
    assert isinstance(first, list) and len(first) != len(second)
    assert rows.with_format("torch")[0]["input_ids"].device.type == "cpu"
    moved = list(rows.with_format("torch", device=device))
    assert moved[0]["input_ids"].device.type == device.type
    assert DataCollatorWithPadding(bert)(moved)["input_ids"].device.type == "cpu"


def test_what_moves_in_place(bert):
    device = kit.second_device()
    layer, batch, tensor = torch.nn.Linear(1, 1), bert("Hi", return_tensors="pt"), torch.ones(1)
    for thing in (layer, batch, tensor):
        thing.to(device)
    places = [value.device.type for value in (layer.weight, batch["input_ids"], tensor)]
    assert places == [device.type, device.type, "cpu"]


@pytest.mark.parametrize(("side", "as_alone"), [("left", True), ("right", False)])
def test_generate_wants_padding_on_the_left(gpt2, side, as_alone):
    model, gpt2.padding_side = kit.tiny_gpt2(initializer_range=0.5), side
    batched, alone = (
        model.generate(**gpt2(some, padding=True, return_tensors="pt"), max_new_tokens=3)[0, -3:]
        for some in (TEXTS, TEXTS[:1])
    )
    assert torch.equal(batched, alone) == as_alone


def test_an_added_token_needs_an_embedding(gpt2):
    gpt2.add_special_tokens({"pad_token": "[PAD]"})
    model, ids = kit.tiny_gpt2(), torch.tensor([[gpt2.pad_token_id]])
    with pytest.raises(IndexError):
        model(ids)
    model.resize_token_embeddings(len(gpt2), mean_resizing=False)
    assert model(ids).logits.isfinite().all()
