"""What only some models ask of their data, and datasets that change as they are read."""

import json
import sys
import zipfile

import datasets
import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from grader import kit
from grader.diagnosis import diagnose_names
from tests.diagnosis.media import parts
from tests.diagnosis.media.parts import loop, pictures, pixels
from tests.diagnosis.parts import TRANSFORMERS_4
from tests.diagnosis.test_media_thresholds import causes

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
VISION = {"image_size": 32, "patch_size": 16, **TINY}


def cure(names, cause):
    report = diagnose_names(names)
    assert [finding.cause for finding in report.problems] == [cause] and report.fix_tried, report
    exec(report.fix, names)
    return names


def test_siglip_takes_one_width_and_needs_no_mask():
    tokenizer = kit.bert_tokenizer()

    def collate(rows):
        ids = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt").input_ids
        values = torch.stack([pixels(row["image"]) for row in rows])
        return {"input_ids": ids, "pixel_values": values, "return_loss": True}

    rows = [
        {"image": row["image"], "text": t} for row, t in zip(pictures(8), kit.texts(8), strict=True)
    ]
    text = {**TINY, "max_position_embeddings": 96}
    model = tf.SiglipModel(tf.SiglipConfig(text_config=text, vision_config=VISION))
    names = cure(loop(model, rows, collate, tokenizer), "padding-changes-result")
    batch = names["collator"](rows[:2])
    assert batch["input_ids"].shape == (2, 96) and "attention_mask" not in batch


def test_a_tower_without_a_class_token_keeps_every_piece():
    config = tf.LlavaConfig(
        vision_config=tf.SiglipVisionConfig(**VISION),
        text_config=tf.LlamaConfig(vocab_size=40, **TINY),
        image_token_index=39,
        vision_feature_layer=-1,
    )
    rows = []
    for number, row in enumerate(pictures(8)):
        ids = torch.tensor([1, 39, 39, 39, 39, 5 + number, 20 + number, 2])
        labels = ids.masked_fill(ids == 39, -100)
        rows.append({"input_ids": ids, "labels": labels, "pixel_values": pixels(row["image"])})
    names = cure(loop(tf.LlavaForConditionalGeneration(config), rows), "image-tokens-mismatch")
    assert names["model"].config.vision_feature_select_strategy == "full"


@pytest.mark.skipif(TRANSFORMERS_4, reason="there the space becomes an unknown token")
def test_a_space_in_a_ctc_vocabulary_needs_no_new_head(tmp_path):
    letters = ["<pad>", " ", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'", "<unk>"]
    (tmp_path / "vocab.json").write_text(json.dumps({c: n for n, c in enumerate(letters)}))
    tokenizer = tf.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"))
    processor = tf.Wav2Vec2Processor(kit.wav2vec2_processor().feature_extractor, tokenizer)
    rows = parts.ctc_rows(processor, kit.recordings()[:2])
    model = kit.tiny_wav2vec2(vocab_size=len(letters))
    names = cure(loop(model, rows, parts.speech_collator(processor), processor), "ctc-vocabulary")
    assert 1 in names["collator"](rows)["labels"] and model.config.vocab_size == len(letters)


@pytest.mark.parametrize("cause", ["too-few-frames", "marker-split"])
def test_what_whisper_takes_without_a_word(cause):
    processor, model = parts.whisper()
    recordings = [dict(row) for row in kit.recordings()[:2]]
    if cause == "marker-split":
        recordings[1]["text"] = "<|no_timestamps|>" + recordings[1]["text"]
    else:
        recordings[1]["array"] = recordings[1]["array"][4000:4002]
    rows = parts.whisper_rows(processor, recordings)
    assert causes(loop(model, rows, parts.speech_collator(processor), processor)) == [cause]


@pytest.mark.parametrize("shape", [(48, 32), (24, 32)])
def test_ast_takes_its_configured_frames_and_bands(shape):
    model = tf.ASTForAudioClassification(tf.ASTConfig(max_length=48, num_mel_bins=32, **TINY))
    rows = [{"input_values": torch.randn(shape), "labels": number % 2} for number in range(8)]
    assert causes(loop(model, rows)) == ["feature-shape"] * (shape == (24, 32))


def test_a_window_chosen_on_a_deep_scan_is_no_clipping():
    def collate(rows):
        scans = [np.clip(np.array(row["image"]) / 3000, 0, 1) * 255 for row in rows]
        values = [pixels(Image.fromarray(np.uint8(scan)).convert("RGB")) for scan in scans]
        return {"pixel_values": torch.stack(values), "labels": torch.arange(len(rows)) % 2}

    rows = [{"image": Image.fromarray(np.uint16(r["image"].convert("L")) * 16)} for r in pictures()]
    assert "pixels-clipped" not in causes(loop(kit.tiny_vit(), rows, collate))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_bare_squeeze_fails_on_the_last_row(shuffle):
    class Squeezing(torch.nn.Linear):
        def forward(self, values, labels):
            logits = super().forward(values).squeeze()
            return {"loss": -logits.log_softmax(1)[torch.arange(len(labels)), labels].mean()}

    rows = [{"values": torch.randn(4), "labels": number % 2} for number in range(17)]
    names = {"model": Squeezing(4, 2), "loader": DataLoader(rows, 8, shuffle)}
    assert cure(names, "batch-of-one")["loader"].drop_last


def test_classes_are_aligned_in_a_formatted_split():
    def split(names):
        table = {"pixel_values": [torch.randn(3, 32, 32) for _ in names], "label": names}
        return datasets.Dataset.from_dict(table).class_encode_column("label").with_format("torch")

    model = tf.ViTForImageClassification(tf.ViTConfig(num_labels=3, **VISION))
    names = parts.trainer(model, split(["a", "b", "c"] * 3))
    names["trainer"].eval_dataset = split(["c", "a"] * 2)
    label = cure(names, "classes-numbered-apart")["trainer"].eval_dataset[0]["label"]
    assert torch.equal(label, torch.tensor(2))


@pytest.mark.parametrize("in_place", [False, True])
def test_stored_values_must_survive_a_reading(in_place):
    stored = torch.rand(8, 4)

    class Halving(Dataset):
        def __len__(self):
            return len(stored)

        def __getitem__(self, number):
            boxes = stored[number].div_(2) if in_place else stored[number] / 2
            return {"target": {"boxes": boxes}}

    assert causes(loop(None, Halving())) == ["rows-overwritten"] * in_place


class Zipped(Dataset):
    def __init__(self, path):
        self.path, self.archive = path, None

    def __len__(self):
        return 8

    def __getitem__(self, number):
        self.archive = self.archive or zipfile.ZipFile(self.path)
        return {"values": torch.tensor(list(self.archive.read(str(number))[:4])).float()}


@pytest.mark.skipif(sys.platform != "linux", reason="forks its workers")
def test_an_archive_is_shared_only_if_it_is_open_before_the_workers(tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        for number in range(8):
            archive.writestr(str(number), bytes([number]) * 50_000)
    dataset = Zipped(tmp_path / "rows.zip")
    names = {"loader": DataLoader(dataset, 4, num_workers=2, multiprocessing_context="fork")}
    assert causes(names) == [] and dataset.archive is None
    with zipfile.ZipFile(dataset.path) as dataset.archive:
        assert causes(names) == ["workers-share-file"]
