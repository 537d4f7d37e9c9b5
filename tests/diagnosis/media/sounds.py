"""Faults in pipelines of sound, in other forms than the causes' own examples."""

import numpy as np
import soxr
import torch
import transformers
from datasets import Dataset

from grader import kit
from tests.diagnosis.media.parts import (
    ctc_rows,
    fault,
    loop,
    speech_collator,
    trainer,
    whisper,
    whisper_rows,
)


def _whisper(change=lambda rows: rows, recordings=None, **options):
    processor, model = whisper()
    dataset = Dataset.from_list(change(whisper_rows(processor, recordings)))
    return trainer(model, dataset, speech_collator(processor, **options))


@fault("pad-in-labels", silent=True)
def whisper_padding_left_in(broken):
    return _whisper(padding="kept" if broken else "by mask")


@fault("eos-masked", silent=True)
def whisper_masked_by_id(broken):
    return _whisper(padding="by id" if broken else "by mask")


@fault("eos-missing", silent=True)
def whisper_without_an_end(broken):
    return _whisper(
        lambda rows: [{**r, "labels": r["labels"][: -1 if broken else None]} for r in rows]
    )


@fault("double-special-tokens", silent=True)
def the_tutorials_bos(broken):
    return _whisper(start=50257 if broken else 50258)


@fault("sequence-too-long")
def one_late_long_transcript(broken):
    def lengthened(rows):
        ids = rows[0]["labels"]
        return [
            *rows * 3,
            {**rows[0], "labels": ids[:4] + ids[4:-1] * (60 if broken else 2) + ids[-1:]},
        ]

    return _whisper(lengthened)


@fault("audio-cut", silent=True)
def cut_and_only_the_features_kept(broken):
    rows = kit.recordings()
    long = {
        "array": np.concatenate([r["array"] for r in rows[:2]]),
        "text": " ".join(r["text"] for r in rows[:2]),
    }
    return _whisper(recordings=[*rows[2:], *([long] if broken else rows[:2])])


@fault("ragged-labels")
def whisper_with_the_default_collator(broken):
    processor, model = whisper()
    rows = [{**row, "labels": row["labels"][1:]} for row in whisper_rows(processor)]
    return trainer(model, rows, None if broken else speech_collator(processor))


@fault("ragged-audio")
def whisper_with_a_text_collator(broken):
    processor, model = whisper()
    rows = [{**row, "labels": row["labels"][1:]} for row in whisper_rows(processor)]
    for_text = transformers.DataCollatorForSeq2Seq(processor.tokenizer)
    return trainer(model, rows, for_text if broken else speech_collator(processor))


@fault("feature-shape")
def another_count_of_bands(broken):
    processor, _ = whisper()
    model = kit.tiny_whisper(max_source_positions=150, num_mel_bins=128 if broken else 80)
    return trainer(model, whisper_rows(processor), speech_collator(processor))


@fault("feature-shape")
def features_not_padded(broken):
    processor, model = whisper()
    rows = whisper_rows(processor)
    for number, row in enumerate(rows):
        row["input_features"] = row["input_features"][:, : 290 + number if broken else None]
    return trainer(model, rows, speech_collator(processor))


def _on_the_fly(rate_given, resample):
    processor, model = whisper()

    def prepare(some):
        sounds = [(np.array(a["array"], "float32"), a["sampling_rate"]) for a in some["audio"]]
        sounds = [
            (soxr.resample(a, rate, 16_000), 16_000) if resample else (a, rate)
            for a, rate in sounds
        ]
        features = [
            processor(array, sampling_rate=rate_given or rate).input_features[0]
            for array, rate in sounds
        ]
        return {"input_features": features, "labels": processor.tokenizer(some["text"]).input_ids}

    rows = [*kit.recordings()[:7], kit.recordings(8_000)[7]]
    dataset = Dataset.from_list([{"audio": row, "text": row["text"]} for row in rows])
    return trainer(model, dataset.with_transform(prepare), speech_collator(processor))


@fault("not-resampled")
def one_recording_refused(broken):
    return _on_the_fly(None, resample=not broken)


@fault("not-resampled", silent=True)
def one_recording_only_declared(broken):
    return _on_the_fly(16_000, resample=not broken)


@fault("not-resampled", silent=True)
def declared_in_map_with_the_audio_kept(broken):
    processor, model = whisper()
    raw = kit.recordings(48_000)[5:]
    prepared = whisper_rows(processor, raw if broken else kit.recordings()[5:])
    rows = [{**row, "audio": audio} for row, audio in zip(prepared, raw, strict=True)]
    return trainer(
        model, Dataset.from_list(rows), speech_collator(processor), remove_unused_columns=True
    )


def _ctc(change=lambda rows: rows, **config):
    processor = kit.wav2vec2_processor()
    return trainer(
        kit.tiny_wav2vec2(**config), change(ctc_rows(processor)), speech_collator(processor)
    )


@fault("ragged-audio")
def ragged_samples_in_a_loop(broken):
    processor = kit.wav2vec2_processor()
    rows = [{**row, "labels": torch.tensor([5, 6])} for row in ctc_rows(processor)]
    return loop(kit.tiny_wav2vec2(), rows, None if broken else speech_collator(processor))


def _one_stopped(broken):
    return lambda rows: [
        *rows,
        {**rows[1], "input_values": rows[1]["input_values"][: 4000 if broken else None]},
    ]


@fault("too-few-frames")
def one_short_recording(broken):
    names = _ctc(_one_stopped(broken))
    names["trainer"].args.per_device_train_batch_size = names["trainer"]._train_batch_size = 1
    return names


@fault("too-few-frames", silent=True)
def hidden_by_zero_infinity(broken):
    return _ctc(_one_stopped(broken), ctc_zero_infinity=True)


@fault("too-few-frames")
def no_frame_for_the_blank(broken):
    labels = [5, 15, 15 if broken else 8]
    return _ctc(
        lambda rows: [
            {"input_values": r["input_values"][4000:5040], "labels": labels} for r in rows
        ]
    )


@fault("ctc-vocabulary", silent=True)
def a_letter_as_the_blank(broken):
    return _ctc(pad_token_id=31 if broken else 0)


def _classified(change):
    rows = [
        {"input_values": change(torch.tensor(r["array"][:8000])), "labels": n % 2}
        for n, r in enumerate(kit.recordings())
    ]
    return loop(kit.tiny_wav2vec2("SequenceClassification"), rows)


@fault("audio-channels")
def stereo_in_the_batch(broken):
    return _classified(lambda samples: torch.stack([samples] * 2) if broken else samples)


@fault("extra-dimension")
def each_sound_in_a_batch_of_its_own(broken):
    return _classified(lambda samples: samples[None] if broken else samples)


@fault("too-few-frames")
def cut_in_the_wrong_unit(broken):
    return _classified(lambda samples: samples[125:375] if broken else samples)


@fault("loss-not-finite")
def silence_divided_by_its_spread(broken):
    names = _classified(lambda samples: samples)
    silence = torch.zeros(8000)
    names["dataset"][5]["input_values"] = silence / (silence.std() + (0 if broken else 1e-7))
    return names


@fault("attention-mask-missing", silent=True)
def padded_without_a_mask(broken):
    extractor = kit.wav2vec2_processor().feature_extractor
    rows = [{"audio": row, "label": n % 2} for n, row in enumerate(kit.recordings())]

    def collate(some):
        arrays, labels = [row["audio"]["array"] for row in some], [row["label"] for row in some]
        batch = extractor(
            arrays, sampling_rate=16_000, padding=True, return_attention_mask=not broken
        )
        return {**batch.convert_to_tensors("pt"), "labels": torch.tensor(labels)}

    model = kit.tiny_wav2vec2("SequenceClassification", feat_extract_norm="layer")
    return loop(model, rows, collate)


@fault("audio-scale", silent=True)
def sixteen_bit_samples(broken):
    return _classified(lambda samples: samples * (32768 if broken else 1))


@fault("not-resampled", silent=True)
def the_rate_in_a_column_of_its_own(broken):
    extractor, rate = kit.wav2vec2_processor().feature_extractor, 48_000 if broken else 16_000
    rows = [
        {"audio": r["array"], "sampling_rate": rate, "label": n % 2}
        for n, r in enumerate(kit.recordings(rate)[5:])
    ]

    def collate(some):
        arrays, labels = [row["audio"] for row in some], [row["label"] for row in some]
        batch = extractor(arrays, sampling_rate=16_000, padding=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor(labels)}

    return loop(kit.tiny_wav2vec2("SequenceClassification"), rows, collate)


@fault("not-processed")
def samples_for_whisper(broken):
    processor, model = whisper()
    rows = whisper_rows(processor)
    for row, recording in zip(rows, kit.recordings(), strict=True):
        row["input_features"] = recording["array"][:8000] if broken else row["input_features"]
    return trainer(model, rows, speech_collator(processor))
