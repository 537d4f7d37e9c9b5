"""Do the labels suit the model's task: their presence, shape, type and range?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, Severity, count, name_rows
from grader.diagnosis.rules import shared
from grader.diagnosis.values import IDS, IGNORE, INPUT_NAMES, is_sequence, sounds_like_labels

_TASKS = {
    "classify": ("one label for each row", "AutoModelForSequenceClassification"),
    "tag": ("one tag for each token", "AutoModelForTokenClassification"),
    "causal": ("a copy of the tokens, to predict each next one", "AutoModelForCausalLM"),
    "masked": ("the tokens hidden behind mask tokens", "AutoModelForMaskedLM"),
    "seq2seq": ("a target text of its own length", "AutoModelForSeq2SeqLM"),
    "span": ("the start and end of an answer", "AutoModelForQuestionAnswering"),
    "choice": ("one choice among several texts", "AutoModelForMultipleChoice"),
}


def check(case: Case) -> Iterator[Finding]:
    trials = [trial for trial in case.trials if trial.tensor(IDS) is not None]
    if not trials or not case.trains or case.pipeline.custom_loss:
        return
    finding = _mismatch(case, trials[0]) or _absent(case, trials)
    if finding:
        for trial in trials:
            trial.unsafe = True
        yield finding
        return
    if case.model and case.model.task in ("classify", "tag"):
        yield from _range(case, trials, case.model.setting("num_labels"))
    elif case.model and case.model.task == "choice" and trials[0].batch[IDS].ndim == 3:
        yield from _range(case, trials, trials[0].batch[IDS].shape[1])
    elif case.model and case.model.task in ("causal", "masked", "seq2seq"):
        yield from _range(case, trials, 2**62)


def _labels_are_for(case: Case, trial: Trial) -> str | None:
    ids, labels = trial.batch[IDS], trial.tensor("labels")
    if "start_positions" in trial.batch:
        return "span"
    if labels is None:
        return None
    if ids.ndim == 3:
        return "choice" if labels.ndim == 1 else None
    if labels.ndim < 2 or (labels.shape[1:] == (1,) and ids.shape[-1] > 1 and case.task != "seq2seq"):
        return "classify"
    return case.data_task


def _mismatch(case: Case, trial: Trial) -> Finding | None:
    model = case.model
    if model is None or model.task is None:
        return None
    task, data, labels = model.task, _labels_are_for(case, trial), trial.tensor("labels")
    if task == "bare":
        # In a loop of one's own, a bare encoder is often meant.
        if (data is None and labels is None and case.pipeline.use == "loop") or trial.guessed:
            return None
        return Finding(
            "task-mismatch",
            f"{model.name} has no head for any task. It returns hidden states, ignores `labels` "
            "and gives no loss to train on.",
            f"model = {_TASKS[data or 'classify'][1]}.from_pretrained(checkpoint)",
            "error" if case.pipeline.use == "trainer" else "warning",
            case.label_column,
        )
    if task == "choice" and trial.batch[IDS].ndim == 2 and data is None:
        data = "classify"
    if task == "classify" and labels is not None and labels.ndim:
        classes = model.setting("num_labels")
        widths = {t.batch["labels"].shape[1:] for t in case.trials if t.tensor("labels") is not None}
        if labels.ndim == 2 and widths == {(classes,)}:
            return None
        if labels.ndim == 2 and len(widths) == 1 and labels.shape != trial.batch[IDS].shape and data is None:
            return _wrong_head(case, f"Each row has {labels.shape[1]} labels", f"num_labels={labels.shape[1]}")
        values = trial.array("labels")
        if data == "classify" and classes > 1 and values.dtype.kind == "f" and (values % 1 > 0).any():
            return _wrong_head(case, f"The labels are scores, such as {values[values % 1 > 0][0]:.3g}", "num_labels=1")
    if data is None or data == task or (trial.guessed and task in ("causal", "masked", "span")):
        return None
    if task == "seq2seq" and data in ("causal", "masked", "tag"):
        return None
    if task in ("causal", "masked") and data in ("seq2seq", "tag") and _labels_come_from_the_text(case):
        return None
    if task == "tag" and data == "seq2seq" and all(line.per_token for line in case.labelled):
        return None
    if {task, data} == {"causal", "masked"} and task == "masked" and case.tokenizer is None and case.agreement() < 1:
        return None
    fix = f"model = {_TASKS[data][1]}.from_pretrained(checkpoint)"
    if {task, data} == {"causal", "masked"}:
        fix = f"collator = DataCollatorForLanguageModeling(tokenizer, mlm={task == 'masked'})"
    return Finding(
        "task-mismatch",
        f"{model.name} learns from {_TASKS[task][0]}, but the batch's labels are {_TASKS[data][0]}.",
        fix,
        column=case.label_column,
        evidence=case.lines[0].evidence() if case.lines else None,
    )


def _labels_come_from_the_text(case: Case) -> bool:
    """Then they are meant for a language model, and merely out of place."""
    found = np.concatenate([np.isin(line.targets, line.ids) for line in case.labelled])
    return bool(found.mean() > 0.9)


def _wrong_head(case: Case, seen: str, setting: str) -> Finding:
    assert case.model is not None
    classes = case.model.setting("num_labels")
    return Finding(
        "task-mismatch",
        f"{seen}, but {case.model.name} was built for {count(classes, 'class')}.",
        f"model = AutoModelForSequenceClassification.from_pretrained(checkpoint, {setting})",
        column=case.label_column,
    )


def _absent(case: Case, trials: list[Trial]) -> Finding | None:
    model = case.model
    if model is None or trials[0].guessed or case.found("string-labels", "no-labels"):
        return None
    wanted = "start_positions" if model.task == "span" else "labels"
    trial = next((trial for trial in trials if wanted not in trial.batch), None)
    own_loop = case.pipeline.use == "loop" and not model.standard and wanted not in model.required
    if trial is None or wanted not in model.parameters or own_loop:
        return None
    names = [name for name in [*trial.batch, *case.example] if name not in INPUT_NAMES]
    source = next((name for name in names if sounds_like_labels(name)), None)
    if model.task in ("causal", "masked") and not is_sequence(case.example.get(source or "")):
        source = None
    finding = shared.no_labels(f"{model.name} needs `{wanted}` to compute a loss", trial.batch, source, wanted)
    if source == wanted:
        finding.message = f"The rows have `{wanted}`, but the collator leaves it out, so {model.name} computes no loss."
        finding.fix = f'batch["{wanted}"] = torch.tensor([row["{wanted}"] for row in rows])'
    elif source is None and model.task in ("causal", "masked"):
        finding.fix = f"collator = DataCollatorForLanguageModeling(tokenizer, mlm={model.task == 'masked'})"
    elif source is None and model.task == "seq2seq":
        finding.fix = "tokenizer(sources, text_target=targets)  # adds labels"
    if case.pipeline.use == "loop":
        finding.severity = "warning"
        finding.message += " If you only predict, or compute the loss yourself, that is fine."
    return finding


def unknown_class(case: Case, value: int, classes: int, rows: list[int], severity: Severity = "error") -> Finding:
    if value < 0:
        message = f"The label {value} ({name_rows(rows)}) is no class. The only negative label that the loss skips is -100."
        fix = f"labels[labels == {value}] = -100  # or filter out the rows that have no label"
    else:
        message = (
            f"The label {value} ({name_rows(rows)}) is no class of the model's: it has {classes}, "
            f"numbered 0 to {classes - 1}."
        )
        fix = (
            f"model = type(model).from_pretrained(checkpoint, num_labels={value + 1})\n"
            "# If your classes start at 1, or this label is a slip, correct the labels instead."
        )
    return Finding("label-out-of-range", message, fix, severity, case.label_column, rows)


def _range(case: Case, trials: list[Trial], classes: int) -> Iterator[Finding]:
    assert case.model is not None
    if classes == 1 or case.model.setting("problem_type") == "regression":
        return
    rows: list[int] = []
    seen: list[Any] = []
    for trial in trials:
        labels = trial.array("labels")
        if labels is None or not labels.ndim or not labels.size:
            continue
        if case.model.task == "classify" and labels.shape[1:] == (classes,):
            continue
        bad = (labels >= classes) | ((labels < 0) & (labels != IGNORE))
        if bad.any():
            trial.unsafe = True
            seen += labels[bad].tolist()
            rows += trial.numbers_of(bad.reshape(len(bad), -1).any(axis=1))
    if rows:
        rows = case.everywhere(
            case.label_column, rows, lambda c: (c.high >= classes) | ((c.low < 0) & (c.low != IGNORE))
        )
        yield unknown_class(case, int(max(seen)), classes, rows)
