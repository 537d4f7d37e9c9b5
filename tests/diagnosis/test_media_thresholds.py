"""Other forms of the faults in pictures and sound, beside healthy pipelines that resemble them."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from torch.utils.data import DataLoader, Dataset
from transformers import default_data_collator

from grader import kit
from grader.diagnosis import diagnose_names
from tests.diagnosis.media import parts
from tests.diagnosis.media.parts import loop, pictures, pixels
from tests.diagnosis.media.pictures import masks, segmenter


def causes(names):
    report = diagnose_names(names)
    assert not [note for note in report.notes if "The search for" in note], report
    return [finding.cause for finding in report.problems]


def classified(prepare):
    def collate(rows):
        labels = torch.tensor([row["label"] for row in rows])
        return {"pixel_values": prepare([row["image"] for row in rows]), "labels": labels}

    return loop(kit.tiny_vit(), pictures(), collate, kit.resnet_processor(32))


def each(change=lambda image: image, **options):
    return lambda images: torch.stack([pixels(change(image), **options) for image in images])


def jittered(image):
    return ImageEnhance.Contrast(image).enhance(np.random.uniform(0.6, 1.4))


def blended(images):
    values = each()(images)
    return 0.7 * values + 0.3 * values.roll(1, 0)


PREPARED = {
    "another model's numbers": (each(image_mean=[0.5] * 3, image_std=[0.5] * 3), "pixel-scale"),
    "one picture for all": (lambda images: each()(images[:1] * len(images)), "rows-mixed"),
    "jitter": (each(jittered), None),
    "grey": (each(lambda image: image.convert("L").convert("RGB")), None),
    "mixup": (blended, None),
}


@pytest.mark.parametrize("name", PREPARED)
def test_pictures_beside_their_files(name):
    prepare, cause = PREPARED[name]
    assert causes(classified(prepare)) == [cause] * bool(cause)


@pytest.mark.parametrize("by_choice", [False, True])
def test_choices_must_stay_with_their_question(by_choice):
    tokenizer = kit.bert_tokenizer()

    def collate(rows):
        pairs = [(row, topic) for row in rows for topic in kit.TOPICS]
        pairs = sorted(pairs, key=lambda pair: pair[1]) if by_choice else pairs
        texts = [(row["text"], topic) for row, topic in pairs]
        flat = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
        batch = {name: value.view(len(rows), len(kit.TOPICS), -1) for name, value in flat.items()}
        return {**batch, "labels": torch.tensor([row["label"] for row in rows])}

    assert causes(loop(None, kit.dataset(16), collate, tokenizer)) == ["rows-mixed"] * by_choice


def resized(way):
    def change(mask, _):
        small = Image.fromarray(np.uint8(mask[1::3, ::3] * 2))
        return torch.tensor(np.array(small.resize((32, 32), way))).long()

    return change


MASKS = {
    "smoothly resized": (resized(Image.Resampling.BILINEAR), "mask-values"),
    "in colour": (lambda mask, _: mask[..., None].repeat(1, 1, 3), "mask-values"),
    "divided by 255": (lambda mask, _: mask * 0, "mask-values"),
    "never resized": (lambda mask, number: mask[: 16 + number], "image-sizes"),
    "resized by the nearest": (resized(Image.Resampling.NEAREST), None),
    "noise": (lambda mask, _: torch.randint(5, mask.shape), None),
    "mostly empty": (lambda mask, number: mask * (number == 11), None),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(name):
    change, cause = MASKS[name]
    rows = [{**row, "labels": change(row["labels"], n)} for n, row in enumerate(masks(2))]
    names = loop(segmenter(num_labels=5), rows, default_data_collator)
    assert causes(names) == [cause] * bool(cause)


THINGS = {
    "a box dropped": (lambda x: {**x, "boxes": x["boxes"][:1]}, "detection-labels"),
    "float64": (lambda x: {**x, "boxes": x["boxes"].double()}, "detection-labels"),
    "none left": (lambda x: {k: x[k][:0] for k in ("boxes", "class_labels")}, "detection-labels"),
    "divided twice": (lambda x: {**x, "boxes": x["boxes"] / 288}, "box-format"),
}


@pytest.mark.parametrize("name", THINGS)
def test_a_detectors_labels(name):
    pytest.importorskip("scipy")
    (change, cause), processor = THINGS[name], kit.detr_processor()
    rows = [{**row, "labels": change(row["labels"])} for row in parts.detection_rows(processor)]
    assert causes(loop(kit.tiny_detr(), rows, parts.detection_collator, processor)) == [cause]


def test_ctc_labels_padded_with_the_blank_get_a_wrong_gradient():
    def loss(scores, labels):
        targets = torch.tensor([labels])
        return torch.nn.functional.ctc_loss(scores.log_softmax(2), targets, [8], [len(labels)])

    scores = torch.linspace(-1, 1, 24, dtype=torch.double).reshape(8, 1, 3).requires_grad_()
    assert torch.autograd.gradcheck(loss, (scores, [1, 2]))
    assert not torch.autograd.gradcheck(loss, (scores, [1, 2, 0, 0]), raise_exception=False)
    processor = kit.wav2vec2_processor()
    collator = parts.speech_collator(processor, padding="kept")
    names = loop(kit.tiny_wav2vec2(), parts.ctc_rows(processor), collator, processor)
    assert causes(names) == ["pad-in-labels"]
    assert diagnose_names(names).fix_tried


TRANSCRIPTS = {
    "no opening": (lambda x: {"labels": x[:, 3:].contiguous()}, "whisper-prompt"),
    "no language, for English": (lambda x: {"labels": x[:, 2:].contiguous()}, None),
    "not shifted": (lambda x: {"decoder_input_ids": x.clamp(min=0)}, "labels-misaligned"),
}


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_whispers_labels(name):
    (change, cause), (processor, model) = TRANSCRIPTS[name], parts.whisper()
    clips = [{**row, "array": row["array"][:40_000]} for row in kit.recordings()[:4]]

    def collate(rows):
        batch = parts.speech_collator(processor)(rows)
        return {**batch, **change(batch["labels"])}

    names = loop(model, parts.whisper_rows(processor, clips), collate, processor)
    assert causes(names) == [cause] * bool(cause)


class Brightened(Dataset):
    def __init__(self, count=len):
        self.columns = default_data_collator(
            [{"pixel_values": pixels(row["image"]), "labels": row["label"]} for row in pictures()]
        )
        self.length = count(self.columns)

    def __len__(self):
        return self.length

    def __getitem__(self, number):
        row = {name: column[number] for name, column in self.columns.items()}
        return {**row, "pixel_values": row["pixel_values"] + np.random.rand() / 10}


def fixed_seed(_):
    np.random.seed(0)


def torchs_seed(_):
    np.random.seed(torch.initial_seed() % 2**32)


def unused_seed(_):
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("seed", "alike"),
    [(fixed_seed, True), (np.random.seed, True), (torchs_seed, False), (unused_seed, False)],
)
def test_a_workers_seed_must_change_with_the_worker_and_the_epoch(seed, alike):
    loader = DataLoader(Brightened(lambda _: 16), 4, num_workers=2, worker_init_fn=seed)
    assert causes({"loader": loader}) == ["workers-share-generator"] * alike


def test_rows_that_a_loader_never_reaches():
    assert causes({"loader": DataLoader(Brightened(), 4)}) == ["rows-never-drawn"]
    loader = DataLoader(Brightened(lambda _: 16), 32, drop_last=True)
    assert causes({"loader": loader}) == ["rows-never-drawn"]


@pytest.mark.parametrize("normalized", [False, True])
def test_both_splits_need_one_scale(normalized):
    rows = [
        {"pixel_values": pixels(row["image"], do_normalize=n < 8 or normalized), "labels": n % 4}
        for n, row in enumerate(pictures())
    ]
    names = parts.trainer(kit.tiny_vit(), rows[:8])
    names["trainer"].eval_dataset = rows[8:]
    assert causes(names) == ["eval-prepared-apart"] * (not normalized)
