"""Turn a fix into edits of the pipeline's objects, still under the names of their roles."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from textwrap import indent

from grader.diagnosis.cause import Finding
from grader.diagnosis.engine.own_names import in_own_names
from grader.diagnosis.engine.renaming import names_in, renamed
from grader.diagnosis.engine.writing import data_code
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix

_TELL_THE_TRAINER = """
trainer.model_wrapped = model
trainer.label_names = transformers.utils.find_labels(type(model))"""


@dataclass(frozen=True)
class Edit:
    code: str
    # The objects that it builds on, and so must be run on only once. Without any, it only sets.
    once_for: tuple[str, ...] = ()


@dataclass(frozen=True)
class Passage:
    """The edits for one cause."""

    title: str
    edits: tuple[Edit, ...]
    fix: Fix

    @property
    def names_read(self) -> set[str]:
        return {name for edit in self.edits for name in names_in(edit.code, ast.Load)}


def passage_for(findings: list[Finding], exam: Exam, number: int) -> Passage | None:
    """None where no part of the fix can be put to these objects."""
    each = [edits_for(f.remedy, exam, _splits(f, exam), number) for f in findings]
    edits = tuple(edit for some in dict.fromkeys(each) for edit in some or ())
    fix = findings[0].remedy
    if None in each or not (edits or (fix.loader and exam.pipeline.loader is not None)):
        return None
    return Passage(findings[0].title, edits, fix)


def edits_for(
    fix: Fix, exam: Exam, splits: Mapping[str, Exam], number: int
) -> tuple[Edit, ...] | None:
    suffix = f"_{number}" if number > 1 else ""
    changes = {held: data_code(fix, split, f"mend{suffix}") for held, split in splits.items()}
    if None in changes.values() or (exam.pipeline.is_one_batch and fix.collator):
        return None
    edits = [
        _setup(fix, list(splits), changes_data=any(changes.values())),
        _weights(fix, exam),
        *(Edit(renamed(code or "", {"dataset": held}), (held,)) for held, code in changes.items()),
        Edit(fix.collator),
        *_after_the_collator(fix, exam, f"collate{suffix}"),
    ]
    return tuple(
        replace(edit, code=in_own_names(edit.code, exam.pipeline)) for edit in edits if edit.code
    )


def _setup(fix: Fix, splits: list[str], changes_data: bool) -> Edit:
    names = names_in(fix.setup)
    code = renamed(fix.setup, {"dataset": splits[0]})
    if "splits" in names:
        code = f"splits = [{', '.join(splits)}]\n{code}"
    if fix.rebinds:
        return Edit(code, (fix.rebinds,))
    about_data = "dataset" in names or (changes_data and ast.parse(code).body)
    return Edit(code, tuple(splits) if about_data else ())


def _weights(fix: Fix, exam: Exam) -> Edit:
    code = fix.weights
    if exam.pipeline.trainer is not None and "model" in names_in(code, ast.Store):
        code += _TELL_THE_TRAINER
    return Edit(code, ("model",))


def _after_the_collator(fix: Fix, exam: Exam, function: str) -> Iterator[Edit]:
    if exam.pipeline.is_one_batch:
        yield Edit(fix.batch, ("batch",))
    elif fix.batch:
        body = indent(f"batch = collate(rows)\n{fix.batch}\nreturn batch", "    ")
        code = f"def {function}(rows, collate=collator):\n{body}\n\ncollator = {function}"
        yield Edit(code, ("collator",))


def _splits(finding: Finding, exam: Exam) -> dict[str, Exam]:
    """The datasets that a fix is for, each under the expression that stands for it."""
    trainer = exam.pipeline.trainer
    if trainer is None:
        return {"dataset": exam}
    own = "trainer.eval_dataset" if trainer.train_dataset is None else "trainer.train_dataset"
    chosen = {} if finding.split and not finding.remedy.every_split else {own: exam}
    for name, other in exam.evals.items():
        same = any((f.cause, f.column) == (finding.cause, finding.column) for f in other.findings)
        if name == finding.split or (same and not finding.split) or finding.remedy.every_split:
            key = f"[{name!r}]" if isinstance(trainer.eval_dataset, Mapping) else ""
            chosen[f"trainer.eval_dataset{key}"] = other
    return chosen or {own: exam}
