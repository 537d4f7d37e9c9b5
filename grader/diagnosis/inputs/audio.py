"""Sound: as recordings, as samples in `input_values`, or as a spectrogram in `input_features`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.cells import depth
from grader.diagnosis.inputs.base import Input
from grader.diagnosis.probes.originals import Originals
from grader.display.batch import draw
from grader.display.sounds import blank_frames, is_recording
from grader.display.style import Picture

SAMPLES, FEATURES = "input_values", "input_features"
# What Whisper and Wav2Vec2 both listen at, and how many samples make one of Whisper's frames.
USUAL_RATE, WHISPER_HOP = 16_000, 160
_RATE_NAMES = ("sampling_rate", "sample_rate", "sr")


@dataclass(frozen=True)
class Recording:
    """A stored recording. `column` is None where its samples and its rate are columns."""

    column: str | None
    array: Any
    rate: int

    @property
    def samples(self) -> int:
        return max(len(self.array), np.size(self.array[0]))  # channels may come first or last

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


@dataclass(frozen=True)
class Clip:
    """One row of a batch. `samples` is how much of it is sound, where that can be told."""

    number: int
    batch: Batch
    values: np.ndarray
    samples: int | None


class Audio(Input):
    name = "audio"
    fields = (SAMPLES, FEATURES)
    main_count = 2

    @cached_property
    def extractor(self) -> Any:
        processor = self.exam.pipeline.processor
        extractor = getattr(processor, "feature_extractor", processor)
        return extractor if hasattr(extractor, "sampling_rate") else None

    @cached_property
    def whisper_frames(self) -> int | None:
        """The fixed count of frames that Whisper takes; None for other models."""
        model = self.exam.model
        if model and model.setting("model_type") == "whisper":
            return 2 * int(model.setting("max_source_positions"))  # its second layer halves them
        return None if model else getattr(self.extractor, "nb_max_frames", None)

    @property
    def hop(self) -> int:
        return int(getattr(self.extractor, "hop_length", WHISPER_HOP))

    @property
    def window(self) -> int | None:
        """The count of samples beyond which Whisper hears nothing."""
        return self.whisper_frames and self.whisper_frames * self.hop

    @cached_property
    def rate(self) -> int | None:
        """The sampling rate that the model expects."""
        model = self.exam.model
        usual = self.whisper_frames or (model and model.standard and model.setting("conv_stride"))
        return getattr(self.extractor, "sampling_rate", USUAL_RATE if usual else None)

    @cached_property
    def originals(self) -> Originals:
        return Originals(self.exam.pipeline)

    def recording(self, number: int) -> Recording | None:
        return _recording(self.originals.row(number, is_recording)) or self._in_columns(number)

    def _in_columns(self, number: int) -> Recording | None:
        """A row may keep its samples in one column, and their rate in another."""
        cells = self.originals.row(number, lambda cell: isinstance(cell, Integral))
        rate = next((int(cells[name]) for name in _RATE_NAMES if name in cells), None)
        arrays = self.originals.row(number, _is_raw_sound) if rate else {}
        raw = [array for name, array in arrays.items() if name not in self.fields]
        return Recording(None, raw[0], rate) if raw and rate else None

    def extremes(self) -> list[int]:
        """The first recording of each rate and build, the shortest, and the longest."""
        firsts: dict[tuple[int, int], int] = {}
        seconds: dict[int, float] = {}
        for number, cells in self.originals.survey(is_recording):
            if recording := _recording(cells):
                firsts.setdefault((recording.rate, np.ndim(recording.array[:1])), number)
                seconds[number] = recording.seconds
        if seconds and self.originals.surveyed < self.originals.size:
            self.exam.pipeline.note(
                f"Rates and lengths were read of the first {self.originals.surveyed:,} recordings."
            )
        ends = [pick(seconds, key=seconds.__getitem__) for pick in (min, max)] if seconds else []
        return [*firsts.values(), *ends]

    @cached_property
    def clips(self) -> list[Clip]:
        return [clip for batch in self.exam.batches for clip in self._clips(batch)]

    def _clips(self, batch: Batch) -> Iterator[Clip]:
        values = batch.array(sound_name(batch.fields) or "")
        if values is None or not values.size or values.shape[:1] != (len(batch.numbers),):
            return
        for number, row in zip(batch.numbers, values, strict=True):
            samples = None
            if row.ndim == 1:
                # Padding is zeros, or one other value if the batch was normalized afterwards.
                samples = len(row) - int(np.argmax(row[::-1] != row[-1])) + 1
            elif row.ndim == 2 and self.whisper_frames:
                samples = (row.shape[1] - blank_frames(row)) * self.hop
            yield Clip(number, batch, row, samples)

    def drawn(self, clip: Clip) -> Picture:
        held = {sound_name(clip.batch.fields): [clip.values]}
        labels = clip.batch.tensor("labels")
        if labels is not None and labels.shape[:1] == (len(clip.batch.numbers),):
            held["labels"] = labels[[clip.batch.numbers.index(clip.number)]]
        processor = self.exam.pipeline.processor or self.exam.tokenizer
        return draw(held, processor, row_numbers=[clip.number])

    def picture(self) -> Picture | None:
        return self.drawn(self.clips[0]) if self.clips else None


def sound_name(cells: Mapping[str, Any]) -> str | None:
    return next((name for name in Audio.fields if name in cells), None)


def _is_raw_sound(cell: Any) -> bool:
    return depth(cell) == 1 and len(cell) > WHISPER_HOP and np.asarray(cell[0]).dtype.kind == "f"


def _recording(cells: Mapping[str, Any]) -> Recording | None:
    for name, cell in cells.items():
        array, rate = cell["array"], cell["sampling_rate"]
        if array is not None and len(array) and rate:
            return Recording(None if name == "row" else name, array, int(rate))
    return None
