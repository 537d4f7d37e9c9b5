"""Small pipelines for pictures and sound, and real training to judge them by."""

import math
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments, WhisperFeatureExtractor

from grader import kit

FAULTS = {}
RECIPES = {}


def fault(cause, *, silent=False):
    """Declare a function of `broken` that builds a pipeline, or its healthy twin."""

    def declare(build):
        FAULTS[build.__name__] = (build, cause, silent)
        return build

    return declare


def recipe(build):
    RECIPES[build.__name__] = build
    return build


def trainer(model, dataset, collator=None, processor=None, kind=Trainer, **settings):
    settings = {"remove_unused_columns": False} | settings
    args = TrainingArguments(**kit.quiet_settings(use_cpu=True), **settings)
    return {"trainer": kind(model, args, collator, dataset, processing_class=processor)}


def loop(model, dataset, collator=None, processor=None):
    return {"model": model, "dataset": dataset, "collator": collator, "tokenizer": processor}


def mean_loss(names):
    """One epoch of real steps, with no diagnoser. None if it raises or isn't finite."""
    torch.manual_seed(0)
    np.random.seed(0)
    try:
        if "trainer" in names:
            model, batches = names["trainer"].model, names["trainer"].get_train_dataloader()
        else:
            model = names["model"]
            batches = DataLoader(names["dataset"], 8, collate_fn=names["collator"])
        losses = [model.train()(**batch).loss.item() for batch in batches]
    except Exception:
        return None
    return sum(losses) / len(losses) if all(map(math.isfinite, losses)) else None


def pictures(count=16):
    return [{**row, "image": row["image"].reduce(4)} for row in kit.pictures(count)]


def pixels(image, **options):
    return _resnet()(image, return_tensors="pt", **options)["pixel_values"][0]


@cache
def _resnet():
    return kit.resnet_processor(32)


def whisper():
    """A processor and a model with a window of 3 seconds, which is ten times quicker."""
    processor = kit.whisper_processor()
    processor.feature_extractor = WhisperFeatureExtractor(chunk_length=3)
    return processor, kit.tiny_whisper(max_source_positions=150, init_std=0.2)


def whisper_rows(processor, recordings=None):
    return [
        {
            "input_features": processor(row["array"], sampling_rate=16_000).input_features[0],
            "labels": processor.tokenizer(row["text"]).input_ids,
        }
        for row in recordings or kit.recordings()
    ]


def speech_collator(processor, *, start=50258, padding="by mask"):
    def collate(rows):
        name = processor.feature_extractor.model_input_names[0]
        sounds = [{name: row[name]} for row in rows]
        batch = processor.feature_extractor.pad(sounds, return_tensors="pt")
        texts = [{"input_ids": row["labels"]} for row in rows]
        padded = processor.tokenizer.pad(texts, return_tensors="pt")
        ids = padded.input_ids
        unwanted = {
            "by mask": padded.attention_mask == 0,
            "by id": ids == processor.tokenizer.pad_token_id,
            "kept": ids < 0,
        }
        labels = ids.masked_fill(unwanted[padding], -100)
        batch["labels"] = labels[:, 1:].contiguous() if (labels[:, 0] == start).all() else labels
        return batch

    return collate


def ctc_rows(processor, recordings=None):
    return [
        {
            "input_values": processor(audio=row["array"], sampling_rate=16_000).input_values[0],
            "labels": processor.tokenizer(row["text"].upper()[:-1].replace(",", "")).input_ids,
        }
        for row in recordings or kit.recordings()
    ]


def detection_rows(processor, bbox=None, first_class=0):
    rows = []
    for number, scene in enumerate(kit.scenes(12)):
        things = [
            {
                "bbox": bbox(x, y, right, low) if bbox else [x, y, right - x, low - y],
                "category_id": kind + first_class,
                "area": 1,
            }
            for kind, (x, y, right, low) in zip(scene["classes"], scene["corners"], strict=True)
        ]
        annotations = {"image_id": number, "annotations": things}
        encoded = processor(scene["image"], annotations=annotations, return_tensors="pt")
        rows.append({"pixel_values": encoded["pixel_values"][0], "labels": encoded["labels"][0]})
    return rows


def detection_collator(rows):
    values = torch.zeros(len(rows), 3, 288, 288)
    mask = torch.zeros(len(rows), 288, 288, dtype=torch.long)
    for place, row in enumerate(rows):
        _, height, width = row["pixel_values"].shape
        values[place, :, :height, :width], mask[place, :height, :width] = row["pixel_values"], 1
    return {"pixel_values": values, "pixel_mask": mask, "labels": [row["labels"] for row in rows]}


def conversations(placeholder=True):
    def turns(row):
        question = [{"type": "image"}] * placeholder + [{"type": "text", "text": "What is it?"}]
        answer = [{"type": "text", "text": f"A {kit.THINGS[row['label']]}."}]
        return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]

    return [{"messages": turns(row), "images": [row["image"]]} for row in pictures(8)]


def vlm_collator(processor, *, masked=True, **options):
    def collate(rows):
        texts = [processor.apply_chat_template(row["messages"]) for row in rows]
        images = [row["images"] for row in rows]
        batch = processor(text=texts, images=images, padding=True, return_tensors="pt", **options)
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        if masked:
            labels[labels == processor.image_token_id] = -100
        return {**batch, "labels": labels}

    return collate


def trls_trainer(dataset, max_length=None, **settings):
    trl = pytest.importorskip("trl")
    processor = kit.vlm_processor(small=True)
    settings |= kit.quiet_settings(use_cpu=True)
    args = trl.SFTConfig(**settings, max_length=max_length, bf16=False)
    model = kit.tiny_vlm(processor)
    return {
        "trainer": trl.SFTTrainer(model, args, train_dataset=dataset, processing_class=processor)
    }
