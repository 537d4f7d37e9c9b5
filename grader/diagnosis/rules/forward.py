"""The model's own verdict: run it, and when it fails, find the change that makes it work."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, quote
from grader.diagnosis.model import Model, OutOfRange, moved, output_of
from grader.diagnosis.rules import container, shared
from grader.diagnosis.rules.labels import unknown_class
from grader.diagnosis.rules.tokens import too_long, unknown_token
from grader.diagnosis.values import IDS, IGNORE, TARGET_NAMES, fields

# Multiplications to spend on whole batches, beyond the few rows that always run.
_BUDGET = 1e8
_MAX_PASSES = 3
_WIDTH = 64


def check(case: Case) -> Iterator[Finding]:
    model = case.model
    if model is None:
        return
    if case.pipeline.exact:
        yield from _devices(case, model, case.trials[0])
    if not model.runnable:
        case.pipeline.note("The model has weights that hold no values yet, so it wasn't run.")
        return
    for trial, batch in _choose(case, model):
        attempt = _Pass(case, model, trial)
        findings = list(attempt.judge(batch))
        yield from findings
        if any(finding.severity == "error" for finding in findings):
            return


def _choose(case: Case, model: Model) -> Iterator[tuple[Trial, dict[str, Any]]]:
    """The widest batch, one of each build, and as many more as are cheap."""
    trials = [t for t in case.trials if t.batch and not t.unsafe and _size(t) != 0]
    trials.sort(key=lambda trial: trial.typical)
    widest = max(trials, key=lambda trial: _shape(trial)[-1], default=None)
    builds, spent = set(), 0.0
    for passes, trial in enumerate(sorted(trials, key=lambda trial: trial is not widest)):
        build = tuple((k, v.dtype, v.ndim) for k, v in trial.batch.items() if torch.is_tensor(v))
        spent += _size(trial) * model.cost_of_a_token
        if spent <= _BUDGET and (passes < _MAX_PASSES or not (model.standard or trial.typical)):
            yield trial, trial.batch
        elif build not in builds:
            yield trial, _few_rows(model, trial)
        builds.add(build)


def _shape(trial: Trial) -> tuple[int, ...]:
    tensors = [v for v in (trial.batch.get(IDS), *trial.batch.values()) if torch.is_tensor(v)]
    return (tuple(tensors[0].shape) if tensors else ()) or (1,)


def _size(trial: Trial) -> int:
    return int(np.prod(_shape(trial)))


def _few_rows(model: Model, trial: Trial) -> dict[str, Any]:
    if not model.standard or trial.tensor(IDS) is None:
        return trial.batch
    rows = _shape(trial)[0]
    batch = {k: v[:2] if torch.is_tensor(v) and v.shape[:1] == (rows,) else v for k, v in trial.batch.items()}
    # Length has been judged already, and a language model's logits are its largest cost.
    return _narrowed(batch, _WIDTH) if model.task in ("causal", "masked") else batch


def _narrowed(batch: dict[str, Any], width: int) -> dict[str, Any]:
    shape = batch[IDS].shape
    if any(torch.is_tensor(v) and v.ndim > len(shape) for v in batch.values()):
        return batch
    return {k: v[..., :width].contiguous() if torch.is_tensor(v) and v.shape == shape else v for k, v in batch.items()}


def _devices(case: Case, model: Model, trial: Trial) -> Iterator[Finding]:
    tensors = {k: v for k, v in trial.batch.items() if torch.is_tensor(v) and (k in model.parameters or trial.guessed)}
    away = [name for name, value in tensors.items() if value.device != model.device]
    if not away or hasattr(model.core, "_hf_hook"):
        return
    if model.runnable and not (model.standard and IDS in away):
        attempt = _Pass(case, model, trial)
        # Some models move their own inputs.
        if attempt.fails(trial.batch, move=False) is None and not model.standard:
            return
    yield Finding(
        "device-mismatch",
        f"{container.listed(away)} {'is' if len(away) == 1 else 'are'} on {tensors[away[0]].device}, "
        f"but the model is on {model.device}. A model computes only with tensors on its own device.",
        shared.MOVE_BATCH,
        column=away[0],
    )


class _Pass:
    def __init__(self, case: Case, model: Model, trial: Trial) -> None:
        self.case, self.model, self.trial = case, model, trial
        self.result: Any = None

    def inputs(self, batch: dict[str, Any]) -> dict[str, Any] | None:
        """The keywords that the model would get; None if only the user's loop knows."""
        case, model = self.case, self.model
        if not case.trains:
            batch = {k: v for k, v in batch.items() if k not in TARGET_NAMES}
        if model.setting("is_encoder_decoder") and IDS in batch and "labels" not in batch:
            if model.task in ("seq2seq", "bare"):
                batch = {"decoder_input_ids": torch.zeros_like(batch[IDS][:, :1])} | batch
        if case.pipeline.use == "trainer" or (case.pipeline.exact and model.standard):
            return batch
        if len(model.required) == 1 and model.required[0] not in batch and IDS in batch:
            self.trial.guessed = True
            return {model.required[0]: batch[IDS]}
        known = all(name in batch for name in model.required) and any(k in model.parameters for k in batch)
        return model.accepted(batch) if known else None

    def fails(self, batch: dict[str, Any], move: bool = True, **settings: Any) -> Exception | None:
        inputs = self.inputs(batch) or {}
        try:
            inputs = moved(inputs, self.model.device) if move else inputs
            self.result = self.model.run(inputs, self.case.pipeline.custom_loss, **settings)
        except Exception as error:
            return error
        return None

    def judge(self, batch: dict[str, Any]) -> Iterator[Finding]:
        case, model = self.case, self.model
        if self.inputs(batch) is None or (model.standard and model.main_input not in batch):
            case.pipeline.note(f"The batch doesn't match the arguments of {model.name}, so the model wasn't run.")
            return
        error = self.fails(batch)
        case.passes += 1
        if error is None:
            yield from self._result(batch)
            return
        finding = self._explain(batch, error)
        if finding is not None:
            finding.error = "" if isinstance(error, OutOfRange) else quote(error)
            yield finding
        elif self.trial.guessed and case.pipeline.use != "trainer":
            case.pipeline.note(f"Only your loop knows how to call {model.name}; a guess gave {quote(error)}")
        elif not self.trial.repaired:
            yield shared.unexplained("The model's forward pass", self.trial.numbers, error)

    def _result(self, batch: dict[str, Any]) -> Iterator[Finding]:
        case, model = self.case, self.model
        loss, logits = output_of(self.result, "loss"), output_of(self.result, "logits")
        labels = batch.get("labels", batch.get("label"))
        if case.pipeline.use == "trainer" and loss is None and not case.pipeline.custom_loss:
            if "labels" not in batch and "labels" in model.parameters:
                yield shared.no_labels(f"{model.name} needs `labels` to compute a loss", batch, None)
            else:
                yield Finding(
                    "task-mismatch",
                    f"{model.name} returns no loss, and Trainer has nothing else to train on.",
                    '# At the end of forward:\nreturn {"loss": loss, "logits": logits}',
                )
        elif loss is None and not model.standard and torch.is_tensor(labels) and torch.is_tensor(logits):
            # The loop computes the loss, most likely as cross-entropy over these logits.
            classes = logits.shape[-1]
            if case.trains and classes > 1 and logits.shape[:-1] == labels.shape and not labels.is_floating_point() and labels.numel() and int(labels.max()) >= classes:
                bad = (labels.cpu() >= classes).reshape(len(labels), -1).any(1).numpy()
                yield unknown_class(case, int(labels.max()), classes, self.trial.numbers_of(bad), "warning")

    def _explain(self, batch: dict[str, Any], error: Exception) -> Finding | None:
        case, model, ids = self.case, self.model, batch.get(IDS)
        if isinstance(error, OutOfRange) and (finding := self._out_of_range(batch, error)):
            return finding
        if finding := self._label_type(batch):
            return finding
        for name in list(case.example) if case.pipeline.kept is not None else []:
            if name not in batch and name not in case.pipeline.kept:
                try:
                    rows = len(next(iter(batch.values())))
                    column = torch.stack([torch.as_tensor(case.example[name])] * rows)
                except (TypeError, ValueError, RuntimeError):
                    continue
                if isinstance(error, KeyError) and error.args == (name,) or self.fails(batch | {name: column}) is None:
                    return container.dropped_column([name], "the loss")
        if not torch.is_tensor(ids):
            return None
        if hasattr(model.config, "pad_token_id") and model.setting("pad_token_id") is None:
            if self.fails(batch, pad_token_id=case.special("pad") or 0) is None:
                return Finding(
                    "no-pad-token",
                    f"{model.name} has to tell padding from text, but its config doesn't say which "
                    "id is padding: `model.config.pad_token_id` is None.",
                    "model.config.pad_token_id = tokenizer.pad_token_id",
                )
        if limit := self._longest_that_works(batch):
            long = [line.number for line in case.lines if len(line.tokens) > limit]
            return too_long(case, IDS, limit, ids.shape[-1], long or self.trial.numbers, "error")
        if ids.ndim == 1:
            return Finding(
                "wrong-container",
                f"`input_ids` has shape {tuple(ids.shape)}: one row, where the model expects a batch of rows.",
                'batch = tokenizer([text], return_tensors="pt")',
                column=IDS,
            )
        return None

    def _out_of_range(self, batch: dict[str, Any], error: OutOfRange) -> Finding | None:
        for name, value in batch.items():
            if not torch.is_tensor(value) or not value.ndim or (error.table is None) != (name in TARGET_NAMES):
                continue
            same = error.table is None or (value.numel() == error.indices.numel() and bool((value.cpu().flatten() == error.indices.flatten()).all()))
            hit = (value.cpu() == error.value).reshape(len(value), -1).any(1).numpy()
            if same and hit.any() and name != "position_ids":
                rows = [n for n, is_hit in zip(self.trial.numbers, hit, strict=False) if is_hit]
                if error.table is None:
                    return unknown_class(self.case, error.value, error.size, rows)
                return unknown_token(self.case, name, error.value, error.size, rows)
        return None

    def _longest_that_works(self, batch: dict[str, Any]) -> int | None:
        low, high = 4, batch[IDS].shape[-1]
        if self.model.positions[0] or high <= low or self.fails(_narrowed(batch, low)):
            return None
        # The same width with harmless ids must fail too, or some token is at fault, not the length.
        if not self.fails(batch | {IDS: batch[IDS][..., :1].expand_as(batch[IDS]).contiguous()}):
            return None
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.fails(_narrowed(batch, middle)) else (middle, high)
        return low

    def _label_type(self, batch: dict[str, Any]) -> Finding | None:
        case, model = self.case, self.model
        names = [name for name in TARGET_NAMES if torch.is_tensor(batch.get(name))]
        if not names:
            return None
        labels, stuck = batch[names[0]], model.setting("problem_type")
        column = case.label_column if names[0] == "labels" else names[0]
        kind = str(labels.dtype).removeprefix("torch.")
        for settings in [{}, {"problem_type": None}][: 1 + bool(stuck)]:
            if settings and self.fails(batch, **settings) is None:
                return Finding(
                    "label-dtype",
                    f'`model.config.problem_type` is "{stuck}", which doesn\'t suit these {kind} labels of shape {tuple(labels.shape)}. '
                    "A model sets it from the type of the first labels that it sees, and then keeps it.",
                    "model.config.problem_type = None",
                    column=column,
                )
            for dtype, needs, cast in ((torch.long, "Class numbers must be int64", "int64"), (torch.float, "This loss needs floats", "float32")):
                if labels.dtype != dtype and self.fails(batch | {n: batch[n].to(dtype) for n in names}, **settings) is None:
                    feature = f'datasets.Value("{cast}")'
                    feature = f"datasets.List({feature})" if labels.ndim > 1 else feature
                    return Finding(
                        "label-dtype",
                        f"`{column}` reaches the model as {kind}, such as {labels.flatten()[0].item()}. {needs}: "
                        "the model picks its loss by the labels' type.",
                        f'dataset = dataset.cast_column("{column}", {feature})\n'
                        "model.config.problem_type = None  # in case a failed step has set it",
                        column=column,
                    )
        if labels.ndim > 2 and labels.shape[1] == 1 and self.fails(batch | {names[0]: labels[:, 0]}) is None:
            seen = f"The batch's `{names[0]}` has shape {tuple(labels.shape)}"
            return shared.extra_dimension(column, seen, self.trial.numbers[:1])
        return None
