"""Whisper and CTC."""

from typing import Any

import numpy as np
import transformers
from transformers import AutoProcessor

from benchmarks.pipelines._media import TINY, Case, trainer

RATE = 16_000
SENTENCES = [
    "the kettle is on",
    "please shut the gate",
    "we leave at noon",
    "a bus went past the school",
    "it rained all week",
    "bring two chairs",
    "the shop opens late today",
    "call me back",
]


def _clips(rate: int = RATE) -> list[Any]:
    """A humming voice for each sentence, at about twelve letters a second."""
    rows = []
    for index, text in enumerate(SENTENCES):
        time = np.arange(int(rate * len(text) / 12)) / rate
        voice = sum(np.sin(2 * np.pi * (110 + 9 * index) * k * time) / k for k in range(1, 20))
        noise = np.random.default_rng(index).normal(0, 0.003, len(time))
        wave = (0.1 * voice * np.sin(2 * np.pi * 2 * time) ** 2 + noise).astype("float32")
        rows.append({"audio": {"array": wave, "sampling_rate": rate}, "text": text})
    return rows


def _whisper(
    rows: list[Any],
    strip: str = "<|startoftranscript|>",
    padding: str = "max_length",
    mask_by_id: bool = False,
    resample: bool = True,
) -> Case:
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny")
    tokenizer = processor.tokenizer
    tokenizer.set_prefix_tokens(language="english", task="transcribe")

    def collate(rows: Any) -> Any:
        steps = [row["audio"]["sampling_rate"] // RATE if resample else 1 for row in rows]
        waves = [row["audio"]["array"][::step] for row, step in zip(rows, steps, strict=True)]
        batch = processor.feature_extractor(
            waves, sampling_rate=RATE, padding=padding, return_tensors="pt"
        )
        text = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
        ids = text["input_ids"]
        ignored = ids == tokenizer.pad_token_id if mask_by_id else text["attention_mask"] == 0
        labels = ids.masked_fill(ignored, -100)
        if (labels[:, 0] == tokenizer.convert_tokens_to_ids(strip)).all():
            labels = labels[:, 1:]
        return {"input_features": batch["input_features"], "labels": labels}

    config = transformers.WhisperConfig.from_pretrained(
        "openai/whisper-tiny",
        d_model=12,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=1,
        decoder_attention_heads=1,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    return {"data": rows, "collate_fn": collate, "model": model, "tokenizer": processor}


def start_token_twice(broken: bool) -> Case:
    """The collator strips `bos_token`, which isn't Whisper's start token, so that one doubles.

    https://github.com/huggingface/transformers/issues/29973
    """
    return _whisper(_clips(), strip="<|endoftext|>" if broken else "<|startoftranscript|>")


def features_padded_to_longest(broken: bool) -> Case:
    """Clips are padded to the longest in the batch, and Whisper takes 30 seconds only.

    https://github.com/huggingface/transformers/issues/26241
    """
    return _whisper(_clips(), padding="longest" if broken else "max_length")


def end_of_text_masked(broken: bool) -> Case:
    """Padding is masked by id, and Whisper pads with its end token: it never learns to stop.

    The same symptom as https://github.com/huggingface/blog/issues/641
    """
    return _whisper(_clips(), mask_by_id=broken)


def clip_over_thirty_seconds(broken: bool) -> Case:
    """The extractor cuts a 50-second clip at 30, and its transcript stays whole."""
    rows = _clips()
    parts = rows * (4 if broken else 2)
    wave = np.concatenate([part["audio"]["array"] for part in parts])
    text = " ".join(part["text"] for part in parts)
    return _whisper([*rows, {"audio": {"array": wave, "sampling_rate": RATE}, "text": text}])


def never_resampled(broken: bool) -> Case:
    """48 kHz clips are declared to be 16 kHz. The twin resamples them in its collator."""
    return _whisper(_clips(48_000), resample=not broken)


def _ctc(rows: list[Any], upper: bool = True, **config: Any) -> Case:
    processor = AutoProcessor.from_pretrained("facebook/wav2vec2-base-960h")
    encoded = [
        {
            "input_values": processor(row["audio"]["array"], sampling_rate=RATE).input_values[0],
            "labels": processor.tokenizer(row["text"].upper() if upper else row["text"]).input_ids,
        }
        for row in rows
    ]

    def collate(rows: Any) -> Any:
        waves = [{"input_values": row["input_values"]} for row in rows]
        batch = processor.feature_extractor.pad(
            waves, return_attention_mask=True, return_tensors="pt"
        )
        text = processor.tokenizer.pad(
            [{"input_ids": row["labels"]} for row in rows],
            return_attention_mask=True,
            return_tensors="pt",
        )
        return {**batch, "labels": text["input_ids"].masked_fill(text["attention_mask"] == 0, -100)}

    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(
            conv_dim=[8] * 7,
            feat_extract_norm="layer",
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=2,
            **TINY,
            **config,
        )
    )
    return trainer(model, encoded, data_collator=collate, processing_class=processor)


def lower_case_transcripts(broken: bool) -> Case:
    """The vocabulary is upper case and the transcripts aren't, so every letter is unknown.

    https://github.com/huggingface/transformers/issues/19164
    """
    return _ctc(_clips(), upper=not broken)


def no_room_for_double_letters(broken: bool) -> Case:
    """One clip has a frame for each letter but none for the blanks between double letters.

    `ctc_zero_infinity` hides its infinite loss. https://github.com/k2-fsa/icefall/issues/1777
    """
    rows = _clips()
    frames = 18 if broken else 60
    wave = rows[3]["audio"]["array"][: frames * 320 + 80]
    rows.append({"audio": {"array": wave, "sampling_rate": RATE}, "text": "good coffee needs"})
    return _ctc(rows, ctc_zero_infinity=True)


def blank_is_a_letter(broken: bool) -> Case:
    """The config's `pad_token_id`, which is CTC's blank, is left over from another vocabulary.

    It is trained in a loop, since Trainer would copy the tokenizer's id into the config.
    """
    parts = _ctc(_clips(), pad_token_id=5 if broken else 0)["data"]
    return {
        "data": parts.train_dataset,
        "collate_fn": parts.data_collator,
        "model": parts.model,
        "tokenizer": parts.processing_class,
    }


def stereo_averaged_over_time(broken: bool) -> Case:
    rows = _clips()
    for row in rows:
        stereo = np.stack([row["audio"]["array"]] * 2, axis=1)
        row["audio"]["array"] = stereo.mean(axis=0 if broken else 1)
    return _whisper(rows)


def marker_misspelt(broken: bool) -> Case:
    marker = "<|no_speech|>" if broken else ""
    return _whisper([{**row, "text": marker + row["text"]} for row in _clips()])


def spectrogram_too_short(broken: bool) -> Case:
    extractor = transformers.ASTFeatureExtractor(max_length=200 if broken else 300, num_mel_bins=64)
    sounds = extractor([row["audio"]["array"] for row in _clips()], sampling_rate=RATE)
    rows = [{"input_values": x, "labels": n % 2} for n, x in enumerate(sounds["input_values"])]
    config = transformers.ASTConfig(max_length=300, num_mel_bins=64, **TINY)
    return {"data": rows, "model": transformers.ASTForAudioClassification(config)}


CASES = {
    start_token_twice: "double-special-tokens",
    features_padded_to_longest: "feature-shape",
    end_of_text_masked: "eos-masked",
    clip_over_thirty_seconds: "audio-cut",
    never_resampled: "not-resampled",
    lower_case_transcripts: "unknown-tokens",
    no_room_for_double_letters: "too-few-frames",
    blank_is_a_letter: "ctc-vocabulary",
    stereo_averaged_over_time: "too-few-frames",
    marker_misspelt: "marker-split",
    spectrogram_too_short: "feature-shape",
}
