"""Each sound that the model gets, beside its recording and what the extractor makes of that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.provenance import (
    MIN_RESEMBLANCE,
    Deviation,
    Provenance,
    correlation,
)
from grader.diagnosis.inputs.audio import Audio, Clip, Recording, sound_name

# Whisper's frames blur a recording's end by up to three hops.
SAME_LENGTH = 480
# A spectrogram takes a while to make.
_MOST_COMPARED = 4


@dataclass(frozen=True)
class Pair:
    """A row's sound as the model gets it and as it is stored, and the model's rate and window."""

    clip: Clip
    recording: Recording
    rate: int
    window: int | None

    @property
    def has_stored_length(self) -> bool:
        return self._lasts(self.recording.samples)

    @property
    def has_resampled_length(self) -> bool:
        return self._lasts(self.recording.seconds * self.rate)

    @property
    def room(self) -> float:
        """The seconds beyond which the model hears nothing."""
        return (self.window or len(self.clip.values)) / self.rate

    def _lasts(self, samples: float) -> bool:
        heard, expected = self.clip.samples, min(samples, self.window or samples)
        return heard is not None and abs(heard - expected) <= SAME_LENGTH


class SoundProvenance(Provenance):
    def __init__(self, exam: Exam) -> None:
        super().__init__(exam)
        self.audio = Audio.of(exam)
        self.present = self.audio.present

    @cached_property
    def pairs(self) -> list[Pair]:
        """For the rows that still hold their recording, if the model's rate is known."""
        audio, clips = self.audio, {clip.number: clip for clip in self.audio.clips}
        if not audio.rate:
            return []
        stored = ((clip, audio.recording(number)) for number, clip in clips.items())
        return [Pair(clip, each, audio.rate, audio.window) for clip, each in stored if each]

    def deviation(self) -> Deviation | None:
        pairs = [pair for pair in self.pairs if not pair.clip.batch.repaired][:_MOST_COMPARED]
        likenesses = [each for pair in pairs if (each := self._likeness(pair)) is not None]
        if not likenesses or np.median(likenesses) >= MIN_RESEMBLANCE:
            return None
        first = pairs[0].clip
        field = sound_name(first.batch.fields) or ""
        if not self.is_steady(first.batch, field):
            return None
        how = "doesn't resemble what the feature extractor makes"
        return Deviation(field, how, [pair.clip.number for pair in pairs], self.audio.drawn(first))

    def _likeness(self, pair: Pair) -> float | None:
        """The correlation with the extractor's own work, over the stretch that both have."""
        recording, got = pair.recording, pair.clip.values
        # Cruder than a real resampler, and near enough for a correlation.
        times = np.arange(0, recording.samples, recording.rate / pair.rate)
        try:
            samples = np.interp(times, np.arange(recording.samples), recording.array)
            made = self.audio.extractor(samples.astype(np.float32), sampling_rate=pair.rate)
            expected = np.asarray(made[sound_name(pair.clip.batch.fields)][0])
            shared = tuple(slice(min(s)) for s in zip(got.shape, expected.shape, strict=True))
        except Exception:  # there is no extractor, or it takes or makes something else
            return None
        # Two spectrograms agree on their padding, whatever they hold.
        sounding = slice(len(samples) // self.audio.hop if pair.window else None)
        return correlation(*(x[shared][..., sounding].astype(float) for x in (got, expected)))
