"""Let a demonstration fail for real without stopping Run All."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from grader.display.exception import explain
from grader.display.style import card, paragraph, present
from grader.errors import UserError

RAISED = "⚡ Fails, as planned"
DID_NOT_RAISE = "○ No error"


@dataclass
class Caught:
    error: Exception | None = None


@contextmanager
def failure() -> Iterator[Caught]:
    """Run the block and show the exception that it raises, which `.error` then holds."""
    caught = Caught()
    try:
        yield caught
    except (NameError, UserError):
        raise  # a cell above was skipped, or a download is missing: not the lesson's failure
    except Exception as error:
        caught.error = error
        present(card("warn", RAISED, type(error).__name__, *explain(error)))
    else:
        note = "If you haven't changed it or the cells above, your libraries behave differently."
        present(card("plain", DID_NOT_RAISE, "This cell was written to fail.", paragraph(note)))
