"""The model's own verdict on some of the batches."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from grader.diagnosis.batch import Trial, narrowed
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, quote
from grader.diagnosis.model import Model, OutOfRange, output_of
from grader.diagnosis.rules import shared
from grader.diagnosis.rules.labels import unknown_class
from grader.diagnosis.rules.model_errors import Pass, explain
from grader.diagnosis.values import IDS, label_name

# Multiplications to spend on whole batches, beyond the passes that always run.
_BUDGET = 1e8
_STANDARD_PASSES = 3
_WIDTH = 32


def check(case: Case) -> Iterator[Finding]:
    model = case.model
    if model is None:
        return
    if not model.runnable:
        case.pipeline.note("The model has weights that hold no values yet, so it wasn't run.")
        return
    for trial, batch in _choose(case, model):
        if finding := _judge(Pass(case, model, trial), batch):
            yield finding
            return


def _choose(case: Case, model: Model) -> Iterator[tuple[Trial, dict[str, Any]]]:
    """The extreme batches, one of each build, and as many more as are cheap."""
    trials = [trial for trial in case.trials if trial.batch and not trial.unsafe and _size(trial)]
    if not trials:
        return
    extremes = [max(trials, key=lambda trial: _shape(trial)[-1])]
    # The ranges of a standard model have been checked already; another's show only in running.
    known = model.standard and not case.pipeline.custom_loss
    for name in () if known else (IDS, "labels", "label"):
        held = {t: values for t in trials if (values := t.array(name)) is not None and values.size}
        extremes += sorted(held, key=lambda trial: held[trial].max())[-1:]
        extremes += sorted(held, key=lambda trial: held[trial].min())[:1]
    builds, spent = set(), 0.0
    for passes, trial in enumerate(dict.fromkeys(extremes + trials)):
        build = tuple((k, v.dtype, v.ndim) for k, v in trial.batch.items() if torch.is_tensor(v))
        spent += _size(trial) * model.cost_of_a_token
        if spent <= _BUDGET and not (known and passes >= _STANDARD_PASSES):
            yield trial, trial.batch
        elif build not in builds or trial in extremes:
            yield trial, _few_rows(model, trial) if known else trial.batch
        builds.add(build)


def _shape(trial: Trial) -> tuple[int, ...]:
    tensors = [v for v in (trial.tensor(IDS), *trial.batch.values()) if torch.is_tensor(v)]
    return (tuple(tensors[0].shape) if tensors else ()) or (1,)


def _size(trial: Trial) -> int:
    return math.prod(_shape(trial))


def _few_rows(model: Model, trial: Trial) -> dict[str, Any]:
    if trial.tensor(IDS) is None or trial.batch[IDS].ndim < 2:
        return trial.batch
    rows = _shape(trial)[:1]
    batch = {
        k: v[:2] if torch.is_tensor(v) and v.shape[:1] == rows else v
        for k, v in trial.batch.items()
    }
    # Length has been judged already, and a language model's logits are its largest cost.
    plain = all(torch.is_tensor(v) and v.shape == batch[IDS].shape for v in batch.values())
    return narrowed(batch, _WIDTH) if plain and model.task in ("causal", "masked") else batch


def _judge(attempt: Pass, batch: dict[str, Any]) -> Finding | None:
    case, model, trial = attempt.case, attempt.model, attempt.trial
    inputs = attempt.inputs(batch)
    if inputs is None or (model.standard and model.main_input not in batch):
        case.pipeline.note(
            f"The batch doesn't fit the arguments of {model.name}, so the model wasn't run."
        )
        return None
    error = attempt.fails(batch)
    case.passes += 1
    if error is None:
        return _no_loss(attempt, batch) or _beyond_the_logits(attempt, batch)
    if finding := explain(attempt, batch, error):
        finding.error = "" if isinstance(error, OutOfRange) else quote(error)
        return finding
    if (
        trial.guessed or not set(inputs) <= set(batch) | {"decoder_input_ids"}
    ) and case.pipeline.use != "trainer":
        case.pipeline.note(
            f"Only your loop knows how to call {model.name}; a guess gave {quote(error)}"
        )
        return None
    return (
        None
        if trial.repaired
        else shared.unexplained("The model's forward pass", trial.numbers, error)
    )


def _no_loss(attempt: Pass, batch: dict[str, Any]) -> Finding | None:
    case, model = attempt.case, attempt.model
    if case.pipeline.use != "trainer" or case.pipeline.custom_loss or attempt.trial.repaired:
        return None
    if output_of(attempt.result, "loss") is not None or case.found("string-labels"):
        return None
    if "labels" not in batch and "labels" in model.parameters:
        return shared.no_labels(f"{model.name} needs `labels` to compute a loss", batch, None)
    return Finding(
        "task-mismatch",
        f"{model.name} returns no loss, and Trainer has nothing else to train on.",
        '# At the end of forward:\nreturn {"loss": loss, "logits": logits}',
    )


def _beyond_the_logits(attempt: Pass, batch: dict[str, Any]) -> Finding | None:
    """Where the loop computes the loss, it is most likely cross-entropy over the logits."""
    labels, logits = batch.get(label_name(batch) or "", ()), output_of(attempt.result, "logits")
    if (
        attempt.model.standard
        or output_of(attempt.result, "loss") is not None
        or not attempt.case.trains
    ):
        return None
    if not torch.is_tensor(labels) or not torch.is_tensor(logits) or labels.is_floating_point():
        return None
    if not labels.ndim or logits.shape[:-1] != labels.shape or logits.shape[-1] == 1:
        return None
    bad = (labels.cpu() >= logits.shape[-1]).reshape(len(labels), -1).any(1).numpy()
    if not bad.any():
        return None
    rows = attempt.trial.numbers_of(bad)
    return unknown_class(attempt.case, int(labels.max()), logits.shape[-1], rows, "warning")
