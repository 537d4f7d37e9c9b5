"""Classification, detection, segmentation, dual encoders and vision-language models."""

from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset
from PIL import Image
from torch.utils.data import DataLoader
from transformers import AutoProcessor, default_data_collator

from benchmarks.pipelines._media import (
    COLOURS,
    TINY,
    Case,
    bert_tokenizer,
    box_of,
    picture,
    trainer,
    vit,
    vit_processor,
)

KEEP_COLUMNS = {"remove_unused_columns": False}


def _photos(count: int = 24) -> Dataset:
    return Dataset.from_list([{"image": picture(i), "label": i % 3} for i in range(count)])


def rescaled_twice(broken: bool) -> Case:
    """Floats in 0..1 go to a processor that divides by 255 again, so every image is black.

    https://github.com/huggingface/transformers/pull/22458
    """
    processor = vit_processor()

    def transform(rows: Any) -> Any:
        floats = [np.asarray(image, dtype="float32") / 255 for image in rows["image"]]
        pixels = processor(floats, do_rescale=broken, return_tensors="pt")["pixel_values"]
        return {"pixel_values": pixels, "labels": rows["label"]}

    data = _photos().with_transform(transform)
    return trainer(vit(), data, KEEP_COLUMNS, processing_class=processor)


def image_column_removed(broken: bool) -> Case:
    """Trainer removes `image` before the dataset's transform can read it.

    https://github.com/huggingface/transformers/issues/17894
    """
    processor = vit_processor()

    def transform(rows: Any) -> Any:
        return {**processor(rows["image"], return_tensors="pt"), "labels": rows["label"]}

    data = _photos().with_transform(transform)
    return trainer(vit(), data, {"remove_unused_columns": broken}, processing_class=processor)


def one_grey_photo(broken: bool) -> Case:
    """One photo, far into the data, is greyscale, and the transform doesn't convert it.

    https://github.com/huggingface/transformers/issues/25694
    """
    images = [picture(i).convert("L" if i == 137 else "RGB") for i in range(160)]
    data = Dataset.from_dict({"image": images, "label": [i % 3 for i in range(160)]})

    def to_tensor(image: Any) -> torch.Tensor:
        image = image if broken else image.convert("RGB")
        pixels = np.atleast_3d(np.array(image.resize((32, 32))))
        return torch.from_numpy(pixels).permute(2, 0, 1) / 127.5 - 1

    def transform(rows: Any) -> Any:
        return {"pixel_values": [to_tensor(x) for x in rows["image"]], "labels": rows["label"]}

    data = data.with_transform(transform)
    return {"data": data, "collate_fn": default_data_collator, "model": vit()}


def reshaped_not_permuted(broken: bool) -> Case:
    """`reshape` stands in for `permute`: the shape is right and the picture is scrambled."""

    def collate(rows: Any) -> Any:
        pixels = torch.tensor(np.stack([np.array(r["image"].resize((32, 32))) for r in rows]))
        pixels = pixels.reshape(-1, 3, 32, 32) if broken else pixels.permute(0, 3, 1, 2)
        labels = torch.tensor([row["label"] for row in rows])
        return {"pixel_values": pixels / 127.5 - 1, "labels": labels}

    return {"data": _photos(), "collate_fn": collate, "model": vit(), "tokenizer": vit_processor()}


def _detection(corners: bool = False, first_id: int = 0, normalise: bool = True) -> Case:
    size = {"shortest_edge": 48, "longest_edge": 64}
    processor = AutoProcessor.from_pretrained("facebook/detr-resnet-50", size=size)
    rows = [
        {"image": picture(i), "id": i, "corners": box_of(i), "category": i % 3 + first_id}
        for i in range(24)
    ]

    def annotate(index: int, box: list[int], category: int) -> Any:
        left, top, right, bottom = box
        width, height = right - left, bottom - top
        bbox = box if corners else [left, top, width, height]
        found = {"bbox": bbox, "category_id": category, "area": width * height, "iscrowd": 0}
        return {"image_id": index, "annotations": [found]}

    def transform(rows: Any) -> Any:
        return processor(
            rows["image"],
            annotations=list(map(annotate, rows["id"], rows["corners"], rows["category"])),
            do_convert_annotations=normalise,
            return_tensors="pt",
        )

    def collate(rows: Any) -> Any:
        pixels = torch.stack([row["pixel_values"] for row in rows])
        return {"pixel_values": pixels, "labels": [row["labels"] for row in rows]}

    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=5,
        id2label=dict(enumerate(COLOURS)),
    )
    return {
        "data": Dataset.from_list(rows).with_transform(transform),
        "collate_fn": collate,
        "model": transformers.DetrForObjectDetection(config),
        "tokenizer": processor,
    }


def corners_given_as_coco(broken: bool) -> Case:
    """Corner boxes go to a processor that reads x, y, width, height, so they are too large.

    https://github.com/weecology/DeepForest/pull/1215
    """
    return _detection(corners=broken)


def categories_from_one(broken: bool) -> Case:
    """Categories count from 1, so the last has the id that DETR keeps for "no object".

    https://github.com/facebookresearch/detr/issues/108
    """
    return _detection(first_id=int(broken))


def boxes_in_pixels(broken: bool) -> Case:
    """The boxes reach DETR as corners in pixels, not as centres and sizes in 0..1.

    https://github.com/huggingface/transformers/issues/32835
    """
    return _detection(normalise=not broken)


def mask_of_0_and_255(broken: bool) -> Case:
    """The masks mark the object with 255, which the loss ignores: only background is taught.

    The twin keeps 255 for an unlabelled border.
    https://github.com/huggingface/transformers/issues/27224
    """
    processor = transformers.SegformerImageProcessorPil(size={"height": 32, "width": 32})
    rows = []
    for index in range(16):
        left, top, right, bottom = box_of(index)
        mask = np.zeros((48, 64), dtype="uint8")
        mask[top - 2 : bottom + 2, left - 2 : right + 2] = 255
        mask[top:bottom, left:right] = 255 if broken else 1
        encoded = processor(picture(index), segmentation_maps=mask, return_tensors="pt")
        rows.append({name: value[0] for name, value in encoded.items()})
    config = transformers.SegformerConfig(
        depths=[1] * 4,
        hidden_sizes=[8] * 4,
        num_attention_heads=[1] * 4,
        decoder_hidden_size=8,
        id2label={0: "background", 1: "lesion"},
    )
    return trainer(transformers.SegformerForSemanticSegmentation(config), rows)


def _clip() -> Any:
    config = transformers.CLIPConfig(
        text_config={"vocab_size": 30522, "bos_token_id": 101, "eos_token_id": 102, **TINY},
        vision_config={"image_size": 32, "patch_size": 8, **TINY},
        projection_dim=8,
    )
    return transformers.CLIPModel(config)


def _captioned(index: int, wording: str = "a {} box at column {}") -> Any:
    caption = wording.format(COLOURS[index % 3], box_of(index)[0])
    return {"image": picture(index), "caption": caption}


def _pair_collator(**extra: Any) -> Any:
    tokenizer, processor = bert_tokenizer(), vit_processor()

    def collate(rows: Any) -> Any:
        captions = [row["caption"] for row in rows]
        text = tokenizer(captions, padding=True, return_token_type_ids=False, return_tensors="pt")
        return {**text, **processor([r["image"] for r in rows], return_tensors="pt"), **extra}

    return collate


def caption_with_batch_axis(broken: bool) -> Case:
    """Each caption keeps the tokenizer's batch axis, so a batch is [rows, 1, tokens].

    https://github.com/openai/CLIP/issues/83
    """
    tokenizer, processor = bert_tokenizer(), vit_processor()
    rows = []
    for pair in map(_captioned, range(16)):
        text = tokenizer(pair["caption"], padding="max_length", max_length=12, return_tensors="pt")
        row = {k: text[k] if broken else text[k][0] for k in ("input_ids", "attention_mask")}
        pixels = processor(pair["image"], return_tensors="pt")["pixel_values"][0]
        rows.append({**row, "pixel_values": pixels})

    def collate(rows: Any) -> Any:
        return {**torch.utils.data.default_collate(rows), "return_loss": True}

    return {"data": rows, "collate_fn": collate, "model": _clip(), "tokenizer": tokenizer}


def same_image_as_negative(broken: bool) -> Case:
    """An image's captions are neighbours, so a batch's negatives are true matches.

    The twin has the same rows, in an order that keeps them apart.
    https://github.com/fartashf/vsepp/issues/28
    """
    wordings = ["a {} box at column {}", "{} patch, {} across", "{} at {}", "some {} near {}"]
    pairs = [(index, wording) for index in range(12) for wording in wordings]
    if not broken:
        pairs.sort(key=lambda pair: pair[1])
    rows = [_captioned(*pair) for pair in pairs]
    loader = DataLoader(rows, batch_size=4, collate_fn=_pair_collator(return_loss=True))
    return {"data": loader, "model": _clip(), "tokenizer": bert_tokenizer()}


def contrastive_loss_not_asked_for(broken: bool) -> Case:
    """CLIP computes a loss only when the batch has `return_loss=True`."""
    collate = _pair_collator() if broken else _pair_collator(return_loss=True)
    data = Dataset.from_list([_captioned(index) for index in range(16)])
    return trainer(_clip(), data, KEEP_COLUMNS, data_collator=collate)


def _vision_chat(mask_image: bool = True, cut: int | None = None, pixels: bool = True) -> Case:
    processor = AutoProcessor.from_pretrained(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        do_image_splitting=False,
        size={"longest_edge": 64},
        max_image_size={"longest_edge": 64},
        image_seq_len=16,
    )
    tokenizer = processor.tokenizer
    image_id = tokenizer.convert_tokens_to_ids("<image>")

    def render(row: Any) -> Any:
        question = [{"type": "image"}, {"type": "text", "text": "What is in the picture?"}]
        answer = [{"type": "text", "text": row["caption"]}]
        return processor.apply_chat_template(
            [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        )

    def collate(rows: Any) -> Any:
        texts, images = [render(row) for row in rows], [[row["image"]] for row in rows]
        batch = processor(text=texts, images=images, padding=True, return_tensors="pt")
        text = {name: batch[name][:, :cut] for name in ("input_ids", "attention_mask")}
        labels = text["input_ids"].masked_fill(text["attention_mask"] == 0, -100)
        if mask_image:
            labels[labels == image_id] = -100
        return {**(batch if pixels else {}), **text, "labels": labels}

    config = transformers.Idefics3Config(
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), **TINY},
        vision_config={"image_size": 64, "patch_size": 8, **TINY},
        scale_factor=2,
        image_token_id=image_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return {
        "data": Dataset.from_list([_captioned(index) for index in range(12)]),
        "collate_fn": collate,
        "model": transformers.Idefics3ForConditionalGeneration(config),
        "tokenizer": processor,
    }


def image_tokens_in_the_loss(broken: bool) -> Case:
    """Only padding is masked, so the model is taught to predict image placeholders.

    https://github.com/NielsRogge/Transformers-Tutorials/issues/511
    """
    return _vision_chat(mask_image=not broken)


def image_tokens_cut(broken: bool) -> Case:
    """The length limit falls inside the image's placeholders.

    https://github.com/huggingface/trl/pull/5927
    """
    return _vision_chat(cut=16 if broken else 128)


def pixels_left_out(broken: bool) -> Case:
    """The collator returns only the text, so the model answers without seeing the image."""
    return _vision_chat(pixels=not broken)


def sixteen_bits_clipped(broken: bool) -> Case:
    processor = vit_processor()

    def collate(rows: Any) -> Any:
        scans = [row["image"] for row in rows]
        if not broken:
            scans = [Image.fromarray((np.array(scan) // 257).astype("uint8")) for scan in scans]
        batch = processor([scan.convert("RGB") for scan in scans], return_tensors="pt")
        return {**batch, "labels": torch.tensor([row["label"] for row in rows])}

    greys = [np.array(picture(index, "black").convert("L"), "uint16") for index in range(24)]
    rows = [{"image": Image.fromarray(grey * 257), "label": n % 3} for n, grey in enumerate(greys)]
    return {"data": rows, "collate_fn": collate, "model": vit()}


def last_batch_of_one(broken: bool) -> Case:
    pixels = vit_processor()([picture(index) for index in range(33)], return_tensors="pt")
    rows = [{"pixel_values": x, "labels": n % 3} for n, x in enumerate(pixels["pixel_values"])]
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, num_labels=3
    )
    loader = DataLoader(rows, 8, shuffle=True, drop_last=not broken)
    return {"data": loader, "model": transformers.ResNetForImageClassification(config)}


def boxes_scaled_in_place(broken: bool) -> Case:
    processor, size = vit_processor(), torch.tensor([64, 48])
    corners = torch.tensor([box_of(index) for index in range(24)]).float().view(-1, 1, 2, 2)
    stored = torch.stack([corners.mean(2), corners.diff(dim=2)[:, :, 0]], dim=2)

    class Scenes(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(stored)

        def __getitem__(self, index: int) -> Any:
            boxes = stored[index] if broken else stored[index].clone()
            boxes /= size
            labels = {"boxes": boxes.view(1, 4), "class_labels": torch.tensor([index % 3])}
            return {"image": picture(index), "labels": labels}

    def collate(rows: Any) -> Any:
        batch = processor([row["image"] for row in rows], return_tensors="pt")
        return {**batch, "labels": [row["labels"] for row in rows]}

    config = transformers.YolosConfig(image_size=[32, 32], num_labels=3, **TINY)
    model = transformers.YolosForObjectDetection(config)
    return {"data": Scenes(), "collate_fn": collate, "model": model}


def siglip_padded_to_the_longest(broken: bool) -> Case:
    tokenizer, processor = bert_tokenizer(), vit_processor()
    padding = {"padding": True} if broken else {"padding": "max_length", "max_length": 64}

    def collate(rows: Any) -> Any:
        ids = tokenizer([row["caption"] for row in rows], **padding, return_tensors="pt").input_ids
        pixels = processor([row["image"] for row in rows], return_tensors="pt")
        return {"input_ids": ids, **pixels, "return_loss": True}

    config = transformers.SiglipConfig(
        text_config=TINY, vision_config={"image_size": 32, "patch_size": 8, **TINY}
    )
    rows = [_captioned(n, "a {} box at column {}" + " again" * (n % 3)) for n in range(24)]
    return {"data": rows, "collate_fn": collate, "model": transformers.SiglipModel(config)}


CASES = {
    rescaled_twice: "pixel-scale",
    image_column_removed: "trainer-dropped-column",
    one_grey_photo: "image-channels",
    reshaped_not_permuted: "channels-last",
    corners_given_as_coco: "box-format",
    categories_from_one: "label-out-of-range",
    boxes_in_pixels: "box-format",
    mask_of_0_and_255: "mask-values",
    caption_with_batch_axis: "extra-dimension",
    same_image_as_negative: "false-negatives",
    contrastive_loss_not_asked_for: "no-contrastive-loss",
    image_tokens_in_the_loss: "image-token-labelled",
    image_tokens_cut: "image-tokens-mismatch",
    pixels_left_out: "image-tokens-mismatch",
    sixteen_bits_clipped: "pixels-clipped",
    last_batch_of_one: "batch-of-one",
    boxes_scaled_in_place: "rows-overwritten",
    siglip_padded_to_the_longest: "padding-changes-result",
}
