"""The target texts of a model that reads sound or pictures, and so has no `input_ids`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import Evidence
from grader.diagnosis.cells import leaves
from grader.diagnosis.exam import Exam
from grader.display.columns import IGNORED

# In characters a second. English runs at about 15, so at 5 when 48 kHz is played at 16, and at 30
# when 8 kHz is.
SLOWEST_SPEECH, FASTEST_SPEECH = 6.5, 25


@dataclass(frozen=True, eq=False)
class Transcript:
    number: int
    batch: Batch
    place: int
    labels: np.ndarray

    @property
    def targets(self) -> np.ndarray:
        return self.labels[self.labels != IGNORED]

    @property
    def stored(self) -> list[Any]:
        """The labels that the row came with, if it had any."""
        cells = self.batch.cells[self.place] if self.batch.rows else {}
        return [label for label in leaves(cells.get("labels", [])) if label != IGNORED]


def is_ctc(exam: Exam) -> bool:
    return bool(exam.model and exam.model.standard and exam.model.name.endswith("ForCTC"))


def has_decoder(exam: Exam) -> bool:
    """Whether a library model writes the labels one token at a time, from something not text."""
    model = exam.model
    if model is None or not model.standard or model.main_input == "input_ids":
        return False
    return bool(model.setting("is_encoder_decoder")) and model.core.can_generate()


def transcripts(exam: Exam) -> list[Transcript]:
    found = []
    for batch in exam.batches if exam.trains else ():
        labels = batch.array("labels")
        if labels is None or labels.ndim != 2 or labels.dtype.kind != "i":
            continue
        if len(labels) == len(batch.numbers):
            rows = enumerate(zip(batch.numbers, labels, strict=True))
            found += [Transcript(number, batch, place, row) for place, (number, row) in rows]
    return found


def decoded_transcripts(exam: Exam) -> list[Transcript]:
    """Those that a decoder learns from, with the library's own loss."""
    if not has_decoder(exam) or exam.pipeline.custom_loss:
        return []
    return [each for each in transcripts(exam) if len(each.targets)]


def about(found: list[Transcript], marks: Any = ()) -> dict[str, Any]:
    """Keywords for a finding about some transcripts, with the first drawn."""
    first = found[0]
    cells = tuple((0, int(at)) for at in marks)
    evidence = Evidence({"labels": [first.labels.tolist()]}, [first.number], "model", cells)
    return {"column": "labels", "rows": [each.number for each in found], "evidence": evidence}


def spoken(exam: Exam, transcript: Transcript) -> str:
    """The words of a transcript; none without a tokenizer."""
    if exam.tokenizer is None:
        return ""
    ids = [token for token in transcript.targets.tolist() if 0 <= token < exam.vocabulary.size]
    return str(exam.tokenizer.decode(ids, skip_special_tokens=True))
