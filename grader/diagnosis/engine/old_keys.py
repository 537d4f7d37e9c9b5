"""A loop of the user's own may read a batch by keys that a fix has renamed, so those are kept."""

from collections.abc import Mapping

from grader.diagnosis.engine.passages import Passage, edits_for
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix

_RENAMED_BY_COLLATORS = {"label": "labels", "label_ids": "labels"}


def batch_keys(exam: Exam) -> list[str]:
    """The keys of the batches that the pipeline makes unaided."""
    outputs = (batch.output for batch in exam.batches if not batch.repaired)
    return list(dict.fromkeys(k for each in outputs if isinstance(each, Mapping) for k in each))


def new_names(passages: list[Passage]) -> dict[str, str]:
    declared = {old: new for each in passages for old, new in each.fix.renames.items()}
    return _RENAMED_BY_COLLATORS | declared


def keeping_old_keys(before: Exam, after: Exam, passages: list[Passage]) -> Passage | None:
    pipeline, model = before.pipeline, before.model
    if pipeline.use == "trainer" or pipeline.is_one_batch:
        return None
    # The library's models are called with the whole batch, and this one would refuse a spare key.
    if model and model.standard and not model.takes_any_keyword:
        return None
    now, new = batch_keys(after), new_names(passages)
    moved = [key for key in batch_keys(before) if key not in now and new.get(key) in now]
    # With no collator to wrap, the user's own DataLoader has to find them in the rows.
    holder = "batch" if {"collator", "loader"} & set(after.pipeline.given) else "row"
    code = "\n".join(f"{holder}[{key!r}] = {holder}[{new[key]!r}]" for key in moved)
    fix = Fix(batch=code) if holder == "batch" else Fix(row=code, row_needs_lists=False)
    edits = edits_for(fix, after, {"dataset": after}, len(passages) + 1)
    title = "Keep the old keys too. Leave this out if your loop doesn't read them"
    return Passage(title, edits, fix) if edits else None
