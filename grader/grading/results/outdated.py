"""Keeps track of which answer each manual mark and comment was given for."""

from dataclasses import replace

from grader.grading.results.record import Record


def changed_exercises(earlier: Record, record: Record) -> set[str]:
    """Those for which a marker would now have something else before them."""
    before, now = earlier.history, record.history
    # Releases up to 1.1.0 kept no digest of a file that they couldn't use.
    was_unrecorded = (earlier.doubt or before.held) and not before.other_files
    if before.other_files != now.other_files and not was_unrecorded:
        return set(record.answers)
    if bool(before.held) != bool(now.held):
        return set(record.answers)
    # Another Python, or another release, makes other digests of the same cells.
    if before.source and before.source == now.source:
        return set()
    return {
        name for name, work in record.answers.items() if earlier.answers.get(name, work) != work
    }


def carry_over(
    earlier: Record, record: Record, outdated: dict[str, bool], comments: dict[str, str]
) -> tuple[Record, dict[str, bool]]:
    """`outdated` has each exercise with a manual mark. Returns the new record and flags."""
    marked_for, outdated = dict(earlier.history.marked_for), dict(outdated)
    changed = changed_exercises(earlier, record)
    for exercise in changed & outdated.keys():
        if not outdated[exercise]:
            marked_for[exercise] = _version(earlier, exercise)
        # A mark holds again if the student goes back to the answer that got it.
        outdated[exercise] = marked_for.get(exercise) != _version(record, exercise)
    old_comments = earlier.history.old_comments | {
        exercise: comment
        for exercise, comment in comments.items()
        if exercise in changed and earlier.answers.get(exercise) != record.answers[exercise]
    }
    history = replace(record.history, marked_for=marked_for, old_comments=old_comments)
    return replace(record, history=history), outdated


def _version(record: Record, exercise: str) -> str:
    return f"{record.answers.get(exercise)} {record.history.other_files}"
