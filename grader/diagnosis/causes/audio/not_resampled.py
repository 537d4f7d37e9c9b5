"""A speech model listens at one sampling rate, and hears any other too slow or too fast. A feature
extractor's `sampling_rate=` converts nothing: it is only compared with the right one.
"""

import re
from typing import Any

import numpy as np

from grader.diagnosis.cause import Cause, Example, Findings, NotExamined, Stage
from grader.diagnosis.causes._media_fixes import change_original
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs._transcripts import (
    FASTEST_SPEECH,
    SLOWEST_SPEECH,
    has_decoder,
    is_ctc,
    spoken,
    transcripts,
)
from grader.diagnosis.inputs.audio import Audio, Clip, sound_name
from grader.diagnosis.wording import name_rows

CAUSE = Cause(
    "not-resampled",
    "The sound isn't at the model's sampling rate",
    lesson="15_audio",
    cure="Resample it. Declaring another rate changes nothing.",
    rank=101,
    explains=("audio-cut", "too-few-frames"),
    messages=("was trained using a sampling rate of 16000",),
    symptoms=("A speech model writes fluent nonsense",),
    example=Example(
        """
          import soxr
          import torch
          from grader import kit

          extractor = kit.wav2vec2_processor().feature_extractor
          recordings = kit.recordings([8_000, 22_050, 48_000][SEED % 3])
          dataset = [{"audio": row, "label": n % 2} for n, row in enumerate(recordings)]

          def collator(rows):
              sounds = [row["audio"] for row in rows]
        -     arrays = [sound["array"] for sound in sounds]
        +     arrays = [soxr.resample(s["array"], s["sampling_rate"], 16_000) for s in sounds]
              batch = extractor(arrays, sampling_rate=16_000, padding=True, return_tensors="pt")
              return {**batch, "labels": torch.tensor([row["label"] for row in rows])}

          model = kit.tiny_wav2vec2("SequenceClassification")
        """,
        silent=True,
    ),
)

# Whisper's frames blur a recording's end by up to three hops.
SAME_LENGTH = 480


def _fix(exam: Exam, column: str | None, rate: int) -> Fix:
    if exam.pipeline.is_one_batch or (sound_name(exam.example) and not exam.source.transformed):
        return Fix(
            upstream="# Before the feature extractor gets it:\n"
            f'array = soxr.resample(audio["array"], audio["sampling_rate"], {rate})'
        )
    function = f"""
        def repaired(audio):
            array = np.asarray(audio["array"], dtype=np.float32)
            array = soxr.resample(array, audio["sampling_rate"], {rate})
            return {{"array": array, "sampling_rate": {rate}}}
    """
    return change_original(exam, column, function)


@CAUSE.rule(Stage.READ_FAILED)
@CAUSE.rule(Stage.COLLATE_FAILED)
def _refused(exam: Exam, failure: Failure) -> Findings:
    if rates := re.search(r"was sampled with (\d+) and not (\d+)", str(failure.error)):
        rows = list(failure.bad or failure.numbers)
        recording = Audio.of(exam).recording(rows[0])
        column = recording.column if recording else None
        yield CAUSE.finding(
            f"The sound in {name_rows(rows)} is at {int(rates[2]):,} Hz, and the model listens at "
            f"{int(rates[1]):,}. Passing `sampling_rate={rates[1]}` would only silence the error.",
            _fix(exam, column, int(rates[1])),
            column=column,
            rows=rows,
        )


def _is_unconverted(clip: Clip, stored: int, resampled: float, window: int | None) -> bool:
    """Whether the model gets as many samples as were stored, where resampling gives others."""
    if clip.samples is None:
        return False
    as_stored, converted = (min(size, window or size) for size in (stored, resampled))
    return abs(clip.samples - as_stored) <= SAME_LENGTH < abs(clip.samples - converted)


@CAUSE.rule(Stage.CONTENT, reads=Audio)
def _only_declared(exam: Exam, audio: Audio) -> Findings:
    clips = {clip.number: clip for clip in audio.clips}
    known = {n: recording for n in clips if (recording := audio.recording(n))}
    if not known or not audio.rate:
        why = "The rows don't say at which rate they were recorded, so that wasn't checked."
        yield NotExamined("the sampling rate", why)
        yield from _odd_pace(exam, audio)
        return
    other = {n: recording for n, recording in known.items() if recording.rate != audio.rate}
    wrong = [
        n
        for n, each in other.items()
        if _is_unconverted(clips[n], each.samples, each.seconds * audio.rate, audio.window)
    ]
    if wrong:
        first = known[wrong[0]]
        yield CAUSE.finding(
            f"Row {wrong[0]} was recorded at {first.rate:,} Hz, and reaches the model with the "
            f"same samples, which it plays at {audio.rate:,}: {first.seconds:.1f} seconds become "
            f"{first.samples / audio.rate:.1f}, at another pitch.",
            _fix(exam, first.column, audio.rate),
            "warning",
            column=first.column,
            rows=wrong,
            evidence=audio.drawn(clips[wrong[0]]),
        )
    elif any(
        abs((clips[n].samples or 0) - r.seconds * audio.rate) > SAME_LENGTH
        for n, r in other.items()
    ):
        why = f"Some recordings aren't at {audio.rate:,} Hz, and may not have been resampled."
        yield NotExamined("the sampling rate", why)


def _is_natural(pace: float) -> bool:
    return SLOWEST_SPEECH <= pace <= FASTEST_SPEECH


def _odd_pace(exam: Exam, audio: Audio) -> Findings:
    """Once the rate is lost, only the pace of the words hints at it."""
    if exam.tokenizer is None or not audio.rate or not (is_ctc(exam) or has_decoder(exam)):
        return
    samples = {clip.number: clip.samples for clip in audio.clips}
    paces = [
        len(spoken(exam, each)) * audio.rate / length
        for each in transcripts(exam)
        if (length := samples.get(each.number))
    ]
    if not paces or not (pace := float(np.median(paces))) > 1:  # no words to go by
        return
    message = (
        f"At {audio.rate:,} Hz, the transcripts run at {pace:.1f} characters a second. English is "
        "spoken at about 15."
    )
    stated = audio.stated_rate(audio.clips[0].number) or audio.rate
    more: dict[str, Any] = {"evidence": audio.drawn(audio.clips[0])}
    if not _is_natural(pace) and _is_natural(pace * stated / audio.rate):
        message += f" That fits the {stated:,} Hz that the rows state: they were never resampled."
        yield CAUSE.finding(message, _fix(exam, None, audio.rate), "warning", **more)
    elif pace < SLOWEST_SPEECH:
        message += (
            " Unless these recordings are slow, full of pauses or in a denser script, they were "
            "made at a higher rate and never resampled. Listen to one."
        )
        yield CAUSE.finding(message, _fix(exam, None, audio.rate), "advice", **more)
