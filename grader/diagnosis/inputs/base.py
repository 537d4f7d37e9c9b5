"""What every kind of input provides."""

from typing import Any, ClassVar, Self

from grader.diagnosis.exam import Exam
from grader.display.style import Picture


class Reading:
    """What a rule asks for with `reads=`. It is made once, and anew when the batches change."""

    def __init__(self, exam: Exam) -> None:
        self.exam = exam

    @classmethod
    def of(cls, exam: Exam) -> Self:
        if cls not in exam.inputs:
            exam.inputs[cls] = cls(exam)
        return exam.inputs[cls]


class Input(Reading):
    """One kind of input, read from an exam's rows and batches."""

    name: ClassVar[str]
    # The names that belong to this kind. One of the first `main_count` holds the input itself.
    fields: ClassVar[tuple[str, ...]]
    main_count: ClassVar[int] = 1
    # Whether its picture gives way to that of any other kind.
    plain: ClassVar[bool] = False

    @classmethod
    def name_parts(cls, output: Any) -> dict[str, Any]:
        """Names for the parts of a batch that has none, if it looks like one of this kind."""
        return {}

    @classmethod
    def stand_in(cls, row: Any, tokenizer: Any) -> Any:
        """A collator for raw rows that came without one. It has a `note` and a `use`."""
        return None

    @property
    def present(self) -> bool:
        main = self.fields[: self.main_count]
        return any(name in batch.fields for batch in self.exam.batches for name in main)

    def extremes(self) -> list[int]:
        """Rows worth collating, beyond those that the scan of the columns singles out."""
        return []

    def picture(self) -> Picture | None:
        """One example as the model gets it."""
        return None
