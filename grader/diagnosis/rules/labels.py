"""Do the labels suit the model: their presence, their shape and their range?"""

from collections.abc import Iterator

import torch

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, Severity, name_rows
from grader.diagnosis.model import Model
from grader.diagnosis.rules import tasks
from grader.diagnosis.values import IDS, IGNORE, is_sequence


def check(case: Case) -> Iterator[Finding]:
    model = case.model
    trials = [trial for trial in case.trials if trial.tensor(IDS) is not None]
    if not trials or not case.trains or case.pipeline.custom_loss:
        return
    if model is None:
        yield from tasks.misnamed(case, trials[0])
        return
    finding = tasks.mismatch(case, model, trials[0]) or tasks.absent(case, model, trials)
    if finding is None:
        yield from _range(case, model, trials)
        return
    for trial in trials:
        trial.unsafe |= finding.severity != "advice"
    yield finding


def unknown_class(
    case: Case, value: int, classes: int, rows: list[int], severity: Severity = "error"
) -> Finding:
    seen = (
        f"`{case.label_column}` has values that name no class, in {name_rows(rows)}. One is {value}"
    )
    if value < 0:
        message = f"{seen}, and the only negative label that the loss skips is -100."
        fix = f"labels[labels == {value}] = -100  # or filter out the rows that have no label"
    else:
        message = f"{seen}, and the model's classes go from 0 to {classes - 1}."
        fix = _too_high_fix(case, value, classes)
    return Finding("label-out-of-range", message, fix, severity, case.label_column, rows)


def _too_high_fix(case: Case, value: int, classes: int) -> str:
    if _are_strays(case, classes):
        return (
            "# So few rows look like a slip. Correct their labels, or leave them out:\n"
            f'dataset = dataset.filter(lambda row: row["{case.label_column}"] < {classes})\n'
            f"# If {value} really is a class, build the model with num_labels={value + 1} instead."
        )
    return (
        f"model = type(model).from_pretrained(checkpoint, num_labels={value + 1})\n"
        "# If your classes start at 1, or this label is a slip, correct the labels instead."
    )


def _are_strays(case: Case, classes: int) -> bool:
    """Whether each row has one class, and at most one row in a hundred has a bad one."""
    column = case.columns.get(case.label_column)
    if column is None or is_sequence(case.example.get(case.label_column)):
        return False
    return 0 < (column.high >= classes).sum() <= len(column.index) / 100


def _classes(model: Model, trial: Trial) -> int | None:
    if model.task == "choice":
        return trial.batch[IDS].shape[1]
    if model.task in ("causal", "masked", "seq2seq"):
        # Ids that are too high have been reported as such; negative ones are left to find.
        return 2**62
    classes = model.setting("num_labels") if model.task in ("classify", "tag") else None
    return None if classes == 1 or model.setting("problem_type") == "regression" else classes


def _range(case: Case, model: Model, trials: list[Trial]) -> Iterator[Finding]:
    classes = _classes(model, trials[0])
    rows, seen = [], []
    for trial in trials:
        labels = trial.array("labels")
        if classes is None or labels is None or not labels.ndim or not labels.size:
            continue
        bad = (labels >= classes) | ((labels < 0) & (labels != IGNORE))
        if bad.any() and not (model.task == "classify" and labels.shape[1:] == (classes,)):
            seen += labels[bad].tolist()
            rows += trial.numbers_of(bad.reshape(len(bad), -1).any(axis=1))
            trial.batch["labels"] = trial.batch["labels"].cpu().masked_fill(torch.tensor(bad), 0)
    if rows and classes:
        rows = case.everywhere(
            case.label_column,
            rows,
            lambda c: (c.high >= classes) | ((c.low < 0) & (c.low != IGNORE)),
        )
        yield unknown_class(case, int(max(seen)), classes, rows)
