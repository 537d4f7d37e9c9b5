"""Faults in pipelines of pictures, in other forms than the causes' own examples."""

import io

import numpy as np
import torch
import transformers
from datasets import Dataset
from PIL import Image

from grader import kit
from tests.diagnosis.media.parts import (
    conversations,
    detection_collator,
    detection_rows,
    fault,
    loop,
    pictures,
    pixels,
    trainer,
    trls_trainer,
    vlm_collator,
)


def _transformed(rows, change=lambda image: image, **options):
    processor = kit.resnet_processor(32)

    def prepare(some):
        images = [change(image) for image in some["image"]]
        return {**processor(images, return_tensors="pt", **options), "labels": some["label"]}

    return Dataset.from_list(rows).with_transform(prepare)


def _with_mode(mode, count=200):
    rows = pictures(8) * (count // 8)
    rows[-7] = {**rows[-7], "image": rows[-7]["image"].convert(mode)}
    return rows


def _prepared(change=lambda values: values):
    return [{"pixel_values": change(pixels(r["image"])), "labels": r["label"]} for r in pictures()]


@fault("image-channels")
def one_late_rgba_under_a_transform(broken):
    return trainer(kit.tiny_vit(), _transformed(_with_mode("RGBA" if broken else "RGB")))


@fault("image-channels")
def one_cmyk_in_a_dataset_that_opens_files(broken):
    class Files(torch.utils.data.Dataset):
        def __init__(self, rows):
            self.files = [io.BytesIO() for _ in rows]
            for row, file in zip(rows, self.files, strict=True):
                row["image"].save(file, "JPEG")

        def __len__(self):
            return len(self.files)

        def __getitem__(self, number):
            return {"pixel_values": pixels(Image.open(self.files[number])), "labels": number % 4}

    return loop(kit.tiny_vit(), Files(_with_mode("CMYK" if broken else "RGB", 24)))


@fault("image-channels")
def one_grey_tensor(broken):
    rows = _prepared()
    rows[11]["pixel_values"] = rows[11]["pixel_values"][: 1 if broken else 3]
    return trainer(kit.tiny_vit(), rows)


@fault("image-channels")
def all_grey_for_a_colour_model(broken):
    return loop(kit.tiny_vit(num_channels=3 if broken else 1), _prepared(lambda v: v[:1]))


@fault("image-sizes")
def another_checkpoints_size(broken):
    return trainer(kit.tiny_vit(image_size=48 if broken else 32), _prepared())


@fault("image-sizes")
def sizes_under_a_transform(broken):
    def prepare(some):
        values = [pixels(image, do_resize=not broken) for image in some["image"]]
        return {"pixel_values": values, "labels": some["label"]}

    return trainer(kit.tiny_vit(), Dataset.from_list(pictures()).with_transform(prepare))


@fault("extra-dimension")
def each_picture_in_a_batch_of_its_own(broken):
    return trainer(kit.tiny_vit(), _prepared(lambda values: values[None] if broken else values))


@fault("pixel-scale", silent=True)
def rescaled_twice_and_stored_without_a_processor(broken):
    def prepare(row):
        return {"pixel_values": pixels(np.array(row["image"]) / 255, do_rescale=broken)}

    dataset = Dataset.from_list(pictures()).map(prepare, remove_columns="image")
    return trainer(kit.tiny_vit(), dataset)


@fault("pixel-scale", silent=True)
def flat_colours_rescaled_twice(broken):
    rows = [
        {"image": Image.new("RGB", (40, 40), (n * 15, 90, 200)), "label": n % 4} for n in range(16)
    ]
    return trainer(
        kit.tiny_vit(), _transformed(rows, lambda i: np.array(i) / 255, do_rescale=broken)
    )


@fault("pixel-scale", silent=True)
def bytes_by_hand(broken):
    def values(image):
        whole = torch.tensor(np.array(image.resize((32, 32)))).permute(2, 0, 1).float()
        return whole if broken else whole / 127.5 - 1

    return loop(
        kit.tiny_vit(),
        [{"pixel_values": values(r["image"]), "labels": r["label"]} for r in pictures()],
    )


@fault("pixel-scale", silent=True)
def normalized_twice(broken):
    rows = _prepared(lambda values: (values - 0.45) / 0.225 if broken else values)
    return trainer(kit.tiny_vit(), rows, processor=kit.resnet_processor(32))


@fault("pixel-scale", silent=True)
def normalized_and_never_rescaled(broken):
    return trainer(kit.tiny_vit(), _transformed(pictures(), do_rescale=not broken))


@fault("pixel-scale", silent=True)
def rescaled_and_never_normalized(broken):
    return trainer(kit.tiny_vit(), _transformed(pictures(), do_normalize=not broken))


@fault("channels-last", silent=True)
def reshaped_and_stored(broken):
    def values(image):
        scaled = torch.tensor(np.array(image.resize((32, 32)))) / 127.5 - 1
        return scaled.reshape(3, 32, 32) if broken else scaled.permute(2, 0, 1)

    rows = [{"pixel_values": values(r["image"]), "labels": r["label"]} for r in kit.pictures(16)]
    return loop(kit.tiny_vit(), rows)


@fault("loss-not-finite")
def one_nan_pixel_in_a_late_stored_row(broken):
    values = np.stack([row["pixel_values"].numpy() for row in _prepared()] * 10)
    values[151, 1, 5, 5] = np.nan if broken else 0
    dataset = Dataset.from_dict({"pixel_values": values, "labels": [n % 4 for n in range(160)]})
    return trainer(kit.tiny_vit(), dataset.with_format("torch"))


@fault("trainer-dropped-column")
def trainer_removes_the_image(broken):
    return trainer(kit.tiny_vit(), _transformed(pictures()), remove_unused_columns=broken)


@fault("not-processed")
def pil_pictures_for_trainer(broken):
    dataset = Dataset.from_list(pictures()) if broken else _transformed(pictures())
    return trainer(kit.tiny_vit(), dataset)


@fault("not-processed")
def pixels_under_another_name(broken):
    name = "image" if broken else "pixel_values"
    return trainer(
        kit.tiny_vit(), [{name: r["pixel_values"], "labels": r["labels"]} for r in _prepared()]
    )


@fault("extra-column")
def transform_keeps_the_picture(broken):
    def prepare(some):
        values = {
            "pixel_values": [pixels(image) for image in some["image"]],
            "label": some["label"],
        }
        return {**some, **values} if broken else values

    return trainer(kit.tiny_vit(), Dataset.from_list(pictures()).with_transform(prepare))


@fault("label-out-of-range")
def more_classes_than_the_head(broken):
    return trainer(kit.tiny_vit(num_labels=2 if broken else 4), _transformed(pictures()))


def _detection(rows, **config):
    return trainer(kit.tiny_detr(**config), rows, detection_collator)


@fault("label-out-of-range")
def detr_classes_beyond_the_head(broken):
    return _detection(detection_rows(kit.detr_processor()), num_labels=2 if broken else 4)


@fault("label-out-of-range", silent=True)
def detr_classes_from_one(broken):
    return _detection(detection_rows(kit.detr_processor(), first_class=int(broken)))


@fault("box-format", silent=True)
def corners_given_to_the_processor(broken):
    bbox = (lambda *corners: list(corners)) if broken else None
    return _detection(detection_rows(kit.detr_processor(), bbox))


def _reformatted(change):
    rows = detection_rows(kit.detr_processor())
    for row in rows:
        row["labels"]["boxes"] = torch.cat(change(*row["labels"]["boxes"].split(2, dim=1)), dim=1)
    return _detection(rows)


@fault("box-format", silent=True)
def corners_as_fractions(broken):
    return _reformatted(lambda at, size: (at - size / 2, at + size / 2) if broken else (at, size))


@fault("box-format", silent=True)
def cocos_format_as_fractions(broken):
    return _reformatted(lambda at, size: (at - size / 2 * broken, size))


@fault("detection-labels")
def detr_with_torchs_collator(broken):
    rows = detection_rows(kit.detr_processor())
    for row in rows:
        row["pixel_values"] = row["pixel_values"][:, :96, :96]
    return loop(kit.tiny_detr(), rows, None if broken else detection_collator)


@fault("image-sizes")
def detr_without_padding(broken):
    def stacked(rows):
        values = torch.stack([row["pixel_values"] for row in rows])
        return {"pixel_values": values, "labels": [row["labels"] for row in rows]}

    rows = detection_rows(kit.detr_processor())
    return trainer(kit.tiny_detr(), rows, stacked if broken else detection_collator)


def segmenter(**config):
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    torch.manual_seed(0)
    config = transformers.SegformerConfig(**sizes, decoder_hidden_size=8, **config)
    return transformers.SegformerForSemanticSegmentation(config)


def masks(value):
    rows = _prepared()
    for row in rows:
        row["labels"] = torch.zeros(32, 32, dtype=torch.long)
        row["labels"][8:24, 8:24], row["labels"][0] = value, 255
    return rows


@fault("label-out-of-range")
def a_mask_with_a_class_too_many(broken):
    return trainer(segmenter(num_labels=3), masks(7 if broken else 2))


def _vlm(rows=None, after=lambda batch: batch, **options):
    processor = kit.vlm_processor(small=True)
    collate = vlm_collator(processor, **options)
    return trainer(
        kit.tiny_vlm(processor),
        rows or conversations(),
        lambda rows: after(collate(rows)),
        processor,
    )


@fault("image-token-labelled", silent=True)
def image_tokens_under_trainer(broken):
    return _vlm(masked=not broken)


@fault("image-tokens-mismatch")
def no_placeholder(broken):
    return _vlm(conversations(placeholder=not broken))


@fault("image-tokens-mismatch")
def sliced_after_the_processor(broken):
    def cut(batch):
        return {k: v[:, : 18 if broken else None] if v.ndim == 2 else v for k, v in batch.items()}

    return _vlm(after=cut)


@fault("image-tokens-mismatch", silent=True)
def pixels_left_out_of_the_batch(broken):
    return _vlm(
        after=lambda batch: {k: v for k, v in batch.items() if not (broken and "pixel" in k)}
    )


@fault("image-tokens-mismatch")
def llava_with_too_few_image_tokens(broken):
    layer = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    config = transformers.LlavaConfig(
        vision_config={**layer, "image_size": 32, "patch_size": 16},
        text_config={**layer, "vocab_size": 50},
        image_token_index=49,
    )
    rows = []
    for row in _prepared():
        ids = torch.tensor([1] + [49] * (1 if broken else 4) + [10 + row["labels"], 2])
        rows.append({**row, "input_ids": ids, "labels": ids.masked_fill(ids == 49, -100)})
    return trainer(transformers.LlavaForConditionalGeneration(config), rows)


def _by_hand(rows):
    arrays = [torch.tensor(np.array(row["image"])).permute(2, 0, 1) for row in rows]
    labels = torch.tensor([row["label"] for row in rows])
    return {"pixel_values": torch.stack(arrays) / 127.5 - 1, "labels": labels}


@fault("image-channels")
def one_array_with_alpha(broken):
    rows = [
        {**r, "image": r["image"].resize((32, 32))}
        for r in _with_mode("RGBA" if broken else "RGB", 16)
    ]
    return loop(
        kit.tiny_vit(), [{**row, "image": np.array(row["image"])} for row in rows], _by_hand
    )


@fault("image-sizes")
def raw_sizes_in_a_collator(broken):
    rows = [
        {**r, "image": r["image"] if broken else r["image"].resize((32, 32))} for r in pictures()
    ]
    return loop(kit.tiny_vit(), rows, _by_hand)


@fault("image-sizes")
def raw_sizes_stacked_by_a_transform(broken):
    return trainer(kit.tiny_vit(), _transformed(pictures(), do_resize=not broken))


@fault("image-tokens-mismatch")
def trl_truncates_through_the_picture(broken):
    return trls_trainer(Dataset.from_list(conversations()), max_length=20 if broken else None)
