"""The errors that faults in pictures and sound really raise, by cause."""

import io
from functools import cache

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.image_transforms import resize

from grader import kit
from tests.diagnosis.examples import one_epoch
from tests.diagnosis.media import pictures, sounds  # noqa: F401
from tests.diagnosis.media.parts import FAULTS, pixels


def _truncated_through_the_picture():
    processor = transformers.LlavaProcessor(
        kit.resnet_processor(32), kit.gpt2_tokenizer(), patch_size=8, image_token="<|endoftext|>"
    )
    processor(kit.photograph(), "<|endoftext|> What is it?", truncation=True, max_length=4)


def _no_pixels():
    config = transformers.MobileNetV2Config(depth_multiplier=0.1)
    transformers.MobileNetV2ForImageClassification(config)(labels=torch.tensor([0]))


def _box_of_negative_width():
    labels = [{"class_labels": torch.tensor([0]), "boxes": torch.tensor([[0.5, 0.5, -0.2, 0.2]])}]
    kit.tiny_detr()(torch.zeros(1, 3, 64, 64), labels=labels)


def _too_short_to_mask():
    kit.tiny_wav2vec2(mask_time_prob=0.5, apply_spec_augment=True).train()(torch.randn(1, 1600))


# The same causes meet other errors with other models, or before there is a pipeline.
ELSEWHERE = {
    "image-tokens-mismatch": [_truncated_through_the_picture],
    "unreadable-image": [lambda: Image.open(io.BytesIO(b"<html>Not found</html>"))],
    "image-channels": [
        lambda: resize(np.zeros((8, 8), np.uint8), (4, 4)),
        lambda: pixels(np.zeros((8, 8, 2), np.uint8)),
    ],
    "audio-channels": [lambda: kit.whisper_processor()(np.zeros((1, 2, 800)), sampling_rate=16000)],
    "not-resampled": [lambda: kit.whisper_processor()(np.zeros(800), sampling_rate=48_000)],
    "not-processed": [
        lambda: transformers.default_data_collator([{"image": Image.new("RGB", (8, 8))}]),
        _no_pixels,
    ],
    "ragged-audio": [
        lambda: transformers.default_data_collator([{"input_values": [0.0] * n} for n in (4, 6)])
    ],
    "too-few-frames": [_too_short_to_mask],
    "input-dtype": [lambda: kit.tiny_whisper().get_encoder()(torch.zeros(1, 80, 3000).double())],
    "box-format": [_box_of_negative_width],
}


@cache
def errors_of(cause):
    runs = [
        lambda build=build: one_epoch(build(broken=True), "loop")
        for build, own, silent in FAULTS.values()
        if own == cause and not silent
    ]
    return "\n".join(map(_raised_by, runs + ELSEWHERE.get(cause, [])))


def _raised_by(run):
    try:
        run()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""
