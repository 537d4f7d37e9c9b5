"""What a check found, and how that looks."""

from dataclasses import dataclass, field
from typing import Literal

from grader.display.style import Picture, card, facts, paragraph, wrap
from grader.errors import UserError

Status = Literal["passed", "failed", "untried", "skipped"]

LOOKS: dict[Status, tuple[str, str]] = {
    "passed": ("good", "✓ Passed"),
    "failed": ("bad", "✗ Not yet"),
    "untried": ("info", "○ Not tried yet"),
    "skipped": ("plain", "– Skipped"),
}


class CheckFailed(AssertionError):
    """Raised by `grader.check`, after it has shown why, so that nbgrader withholds the points."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our own code.
        return [f"CheckFailed: {self}"]


class BrokenCheck(UserError):
    """The check itself raised, so the answer has no verdict. Grading sends it to review."""


@dataclass(frozen=True)
class Result:
    exercise_id: str
    title: str
    status: Status
    mistake: str
    headline: str
    details: tuple[Picture, ...] = ()
    remarks: tuple[str, ...] = ()  # on a pass: what the exercise allows, and would bite later
    error: BaseException | None = field(default=None, compare=False)  # what a failure began with

    def picture(self) -> Picture:
        title = f"{self.exercise_id}  {self.title}"
        remarks = [facts({"Remark": remark}) for remark in self.remarks]
        return card(*LOOKS[self.status], title, paragraph(self.headline), *remarks, *self.details)

    def to_html(self) -> str:
        return wrap(self.picture().html)

    def to_text(self) -> str:
        return self.picture().text
