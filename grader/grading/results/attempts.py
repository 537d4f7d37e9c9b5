"""Decides whether what has just been handed in replaces a result from an earlier run."""

from dataclasses import replace

from grader.grading.intake.choice import Choice
from grader.grading.intake.files import SAME_TIME
from grader.grading.repair.rebuild import digest
from grader.grading.results.record import History, Record
from grader.grading.text import listed


def standing(earlier: Record, choice: Choice, allow_older: bool) -> Record | None:
    """The earlier result, with the reason why it stays, or None if `choice` replaces it."""
    work, history = choice.work, earlier.history
    if not earlier.worked_on or (work and work.source == history.source):
        return None

    def kept(**reason: str) -> Record:
        return replace(earlier, history=replace(history, **reason))  # type: ignore[arg-type]

    later_files = digest(work and work.source, choice.unread)
    # A result in review is settled by choosing among the files, whatever their age.
    if not (allow_older or (earlier.doubt and choice.clock == "file")) and _is_older(
        choice, history
    ):
        return kept(passed_over="an older attempt was passed over (see --allow-older)")
    if work is None or (choice.doubt and not work.attempted):
        return kept(held=choice.doubt, other_files=later_files)
    if not work.attempted:
        return kept(passed_over="a notebook with no work in it was passed over")
    if (gaps := work.leaves_out(earlier.worked_on)) and not allow_older:
        return kept(
            held=f"a later notebook leaves out {listed(sorted(gaps))}", other_files=later_files
        )
    return None


def history_after(earlier: Record | None, choice: Choice, conditions: str) -> History:
    source = choice.work.source if choice.work else ""
    history = History(
        source, choice.clock, choice.order, conditions=conditions, other_files=choice.unread
    )
    if earlier is None:
        return history
    before = earlier.history
    if not source or source != before.source:
        last = before.source or _unread(before)
        is_same = last == (source or _unread(choice))
        replaced = [*before.replaced, *filter(None, [] if is_same else [last])]
        return replace(history, replaced=replaced, replaced_score=earlier.score)
    history = replace(history, replaced=before.replaced, replaced_score=before.replaced_score)
    # Copying a file changes its time, and doesn't make it a later attempt.
    if choice.clock == "file" or (choice.clock == before.clock and choice.order < before.order):
        return replace(history, clock=before.clock, order=before.order)
    return history


def is_same_work(earlier: Record, record: Record) -> bool:
    """Whether a hand-in only repeats an earlier one, and so can't be later than that was."""
    if not (earlier.ran and record.ran):
        return False
    has_same_answers = earlier.answers == record.answers and record.score <= earlier.score
    return has_same_answers or earlier.history.source == record.history.source


def _is_older(choice: Choice, history: History) -> bool:
    comparable = choice.clock == history.clock and choice.order and history.order
    if comparable and history.order - choice.order > SAME_TIME:
        return True
    # Only an LMS can show that a student has gone back to an earlier version on purpose.
    vouched_for = comparable and choice.clock != "file"
    source = choice.work.source if choice.work else _unread(choice)
    return source in history.replaced and not vouched_for


def _unread(attempt: Choice | History) -> str:
    """A file that couldn't be read is known by when it was handed in."""
    return f"{attempt.clock} {attempt.order}" if attempt.clock else ""
