"""The target texts of a model that reads sound or pictures, and so has no `input_ids`."""

from functools import cached_property

from grader.diagnosis.exam import Exam
from grader.diagnosis.inputs.tokens import Tokens
from grader.diagnosis.rows.line import ONLY_LABELS, Line
from grader.diagnosis.rows.reading import read_lines
from grader.diagnosis.tasks import SEQ2SEQ, Task


def is_ctc(exam: Exam) -> bool:
    return bool(exam.model and exam.model.standard and exam.model.name.endswith("ForCTC"))


def has_decoder(exam: Exam) -> bool:
    """Whether a library model writes the labels one token at a time, from something not text."""
    model = exam.model
    if model is None or not model.standard or model.main_input == "input_ids":
        return False
    return bool(model.setting("is_encoder_decoder")) and model.core.can_generate()


class Transcripts(Tokens):
    """Lines that have labels and no tokens. To a rule, a decoder's are seq2seq targets."""

    @property
    def present(self) -> bool:
        return (is_ctc(self.exam) or has_decoder(self.exam)) and bool(self.lines)

    @cached_property
    def lines(self) -> list[Line]:
        batches = self.exam.batches if self.exam.trains else []
        lines = read_lines(batches, self.exam.vocabulary, self.speller, ONLY_LABELS)
        one_each = (x for x in lines if len(x.batch.fields["labels"]) == len(x.batch.numbers))
        return [line for line in one_each if line.labels.dtype.kind == "i"]

    @cached_property
    def labelled(self) -> list[Line]:
        return self.lines

    @cached_property
    def sample(self) -> list[Line]:
        return self.lines

    @cached_property
    def task(self) -> Task | None:
        return SEQ2SEQ if has_decoder(self.exam) else None

    @property
    def texts(self) -> list[str]:
        return ["labels"]

    @property
    def ends(self) -> set[int]:
        # A decoder that uses BERT's tokenizer ends its texts with [SEP].
        separator = self.exam.vocabulary.special("sep")
        return self.exam.vocabulary.ends | (set() if separator is None else {separator})

    def learns_to_stop(self, line: Line) -> bool:
        # Whisper's other special tokens, such as timestamps, end nothing.
        return not self.ends.isdisjoint(line.targets.tolist())


class Targets:
    """What a rule about labels reads: the transcripts if there are any, or else the tokens."""

    @staticmethod
    def of(exam: Exam) -> Tokens:
        transcripts = Transcripts.of(exam)
        return transcripts if transcripts.present else Tokens.of(exam)


def transcripts(exam: Exam) -> list[Line]:
    return Transcripts.of(exam).lines


def decoded_transcripts(exam: Exam) -> list[Line]:
    """Those that a decoder learns from, with the library's own loss."""
    learns = has_decoder(exam) and not exam.pipeline.custom_loss
    return Transcripts.of(exam).trained if learns else []
