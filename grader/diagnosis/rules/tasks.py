"""Are the model and the labels for the same task, and do the labels reach the model?"""

from collections.abc import Iterator

import numpy as np

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, count
from grader.diagnosis.model import Model
from grader.diagnosis.rules import shared
from grader.diagnosis.values import (
    IDS,
    INPUT_NAMES,
    TARGET_NAMES,
    depth,
    is_sequence,
    label_name,
    sounds_like_labels,
)

_TASKS = {
    "classify": ("one label for each row", "AutoModelForSequenceClassification"),
    "tag": ("one tag for each token", "AutoModelForTokenClassification"),
    "causal": ("a copy of the tokens, none of them hidden", "AutoModelForCausalLM"),
    "masked": ("the tokens hidden behind mask tokens", "AutoModelForMaskedLM"),
    "seq2seq": ("a target text, apart from the input", "AutoModelForSeq2SeqLM"),
    "span": ("the start and end of an answer", "AutoModelForQuestionAnswering"),
    "choice": ("one choice among several texts", "AutoModelForMultipleChoice"),
}
_CAUSES_OF_NO_LABELS = ("string-labels", "no-labels", "ragged-labels", "labels-misaligned")


def _labels_are_for(case: Case, model: Model, trial: Trial) -> str | None:
    ids, labels = trial.batch[IDS], trial.tensor("labels")
    if "start_positions" in trial.batch or (labels is None and "start_positions" in case.example):
        return "span"
    if labels is None:
        # Trainer may have removed labels that this model has no argument for.
        stored = case.example.get(label_name(case.example) or "")
        if stored is None or "labels" in model.parameters:
            return None
        return "tag" if depth(stored) else "classify"
    if ids.ndim == 3:
        return "choice" if labels.ndim == 1 else None
    if labels.ndim < 2 or (
        labels.shape[1:] == (1,) and ids.shape[-1] > 1 and model.task != "seq2seq"
    ):
        return "classify"
    return case.data_task


def mismatch(case: Case, model: Model, trial: Trial) -> Finding | None:
    task, data = model.task, _labels_are_for(case, model, trial)
    if task is None:
        return None
    if task == "bare":
        return _no_head(case, model, trial, data)
    labels = trial.array("labels")
    if task == "classify" and labels is not None and labels.ndim:
        classes = model.setting("num_labels")
        widths = {
            t.batch["labels"].shape[1:] for t in case.trials if t.tensor("labels") is not None
        }
        if widths == {(classes,)}:
            return None
        if (
            labels.ndim == 2
            and data is None
            and len(widths) == 1
            and labels.shape != trial.batch[IDS].shape
        ):
            return _wrong_size(
                case, model, f"Each row has {labels.shape[1]} labels", labels.shape[1]
            )
        if data == "classify" and classes > 1 and labels.dtype.kind == "f" and (labels % 1).any():
            score = labels[labels % 1 > 0][0]
            return _wrong_size(case, model, f"The labels are scores, such as {score:.3g}", 1)
        data = data or "tag"
    if data is None or data == task or _will_do(case, model, trial, data):
        return None
    fix = f"model = {_TASKS[data][1]}.from_pretrained(checkpoint)"
    if {task, data} == {"causal", "masked"}:
        fix = f"collator = DataCollatorForLanguageModeling(tokenizer, mlm={task == 'masked'})"
    return Finding(
        "task-mismatch",
        f"{model.name} learns from {_TASKS[task][0]}, but the labels here are {_TASKS[data][0]}.",
        fix,
        column=case.label_column,
        evidence=case.lines[0].evidence() if case.lines else None,
    )


def _will_do(case: Case, model: Model, trial: Trial, data: str) -> bool:
    """Whether labels that look made for another task may suit this one after all."""
    task, lines = model.task, case.labelled
    if trial.guessed and task in ("causal", "masked", "span"):
        return True
    if data in ("classify", "span", "choice") or not lines:
        return False
    targets = np.concatenate([line.targets for line in lines])
    if task == "tag":
        # A few strays are labels out of range, not another task.
        return bool(np.median(targets) < 2 * model.setting("num_labels") or data == "tag")
    if task == "masked" and len(targets) < sum(len(line.tokens) for line in lines) / 2:
        return True
    if task in ("causal", "masked") and data in ("seq2seq", "tag"):
        # Labels taken from the text are meant for a language model, and merely out of place.
        return bool(
            np.concatenate([np.isin(line.targets, line.ids) for line in lines]).mean() > 0.9
        )
    if task == "masked" and case.tokenizer is None:
        return case.agreement() < 1
    return task == "seq2seq"


def _no_head(case: Case, model: Model, trial: Trial, data: str | None) -> Finding | None:
    # In a loop of one's own, a bare encoder is often meant.
    if case.pipeline.use == "loop" and (trial.guessed or "labels" not in trial.batch):
        return None
    guess = data or ("causal" if model.looks_left_only else "classify")
    return Finding(
        "task-mismatch",
        f"{model.name} has no head for any task. It returns hidden states, ignores `labels` "
        "and gives no loss to train on.",
        f"model = {_TASKS[guess][1]}.from_pretrained(checkpoint)",
        "error" if case.pipeline.use == "trainer" else "warning",
        case.label_column,
    )


def _wrong_size(case: Case, model: Model, seen: str, outputs: int) -> Finding:
    return Finding(
        "task-mismatch",
        f"{seen}, but {model.name} was built for {count(model.setting('num_labels'), 'class')}.",
        f"model = type(model).from_pretrained(checkpoint, num_labels={outputs})",
        column=case.label_column,
    )


def misnamed(case: Case, trial: Trial) -> Iterator[Finding]:
    """With no model to ask, only Trainer is sure to need labels."""
    source = next(filter(sounds_like_labels, case.example), None)
    unlabelled = not trial.guessed and not set(TARGET_NAMES) & set(trial.batch)
    if (
        case.pipeline.use == "trainer"
        and source
        and unlabelled
        and not case.found(*_CAUSES_OF_NO_LABELS)
    ):
        finding = shared.no_labels("Trainer's model needs `labels`", trial.batch, source)
        finding.severity = "warning"
        yield finding


def absent(case: Case, model: Model, trials: list[Trial]) -> Finding | None:
    pipeline, wanted = case.pipeline, "start_positions" if model.task == "span" else "labels"
    if model.task == "span" and wanted in trials[0].batch:
        wanted = "end_positions"
    trial = next((trial for trial in trials if wanted not in trial.batch), None)
    own_loop = pipeline.use == "loop" and not model.standard and wanted not in model.required
    if trial is None or trial.guessed or own_loop or wanted not in model.parameters:
        return None
    if case.found(*_CAUSES_OF_NO_LABELS):
        return None
    names = [name for name in [*trial.batch, *case.example] if name not in INPUT_NAMES]
    source = wanted if wanted in names else next(filter(sounds_like_labels, names), None)
    if model.task in ("causal", "masked") and not is_sequence(case.example.get(source or "")):
        source = None
    if source == "label" and case.found("no-padding", "padded-per-map-batch"):
        # The padding collator that cures those also renames this column.
        return None
    wants = f"{model.name} needs `{wanted}` to compute a loss"
    finding = shared.no_labels(wants, trial.batch, source, wanted)
    if source == wanted:
        finding.message = f"{wants}. The rows have it, but it isn't in what the collator returns."
        finding.fix = f'batch["{wanted}"] = torch.tensor([row["{wanted}"] for row in rows])'
    elif source is None and model.task in ("causal", "masked"):
        finding.fix = (
            f"collator = DataCollatorForLanguageModeling(tokenizer, mlm={model.task == 'masked'})"
        )
    elif source is None and model.task == "seq2seq":
        finding.fix = "tokenizer(sources, text_target=targets)  # adds labels"
    if pipeline.use == "loop":
        # A lone batch may well be for prediction; a pipeline says what it is for.
        finding.severity = "advice" if pipeline.exact and source is None else "warning"
        finding.message += " If you only predict, or compute the loss yourself, that is fine."
    return finding
