"""Why a forward pass fails: find the change to the batch, or the config, that makes it work."""

from dataclasses import dataclass
from typing import Any

import torch

from grader.diagnosis.batch import Trial, narrowed
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding
from grader.diagnosis.model import Model, OutOfRange, moved
from grader.diagnosis.rules import container, shared
from grader.diagnosis.rules.labels import unknown_class
from grader.diagnosis.rules.tokens import too_long, unknown_token
from grader.diagnosis.values import IDS, TARGET_NAMES, is_text, label_name, sounds_like_labels

Batch = dict[str, Any]


@dataclass
class Pass:
    case: Case
    model: Model
    trial: Trial
    result: Any = None

    def inputs(self, batch: Batch) -> Batch | None:
        """The keywords that the model would get; None if only the user's loop knows."""
        if not self.case.trains:
            batch = {k: v for k, v in batch.items() if k not in TARGET_NAMES}
        needs_start = self.model.setting("is_encoder_decoder") and self.model.task in (
            "seq2seq",
            "bare",
        )
        if needs_start and IDS in batch and "labels" not in batch:
            batch = {"decoder_input_ids": torch.zeros_like(batch[IDS][..., :1])} | batch
        return batch if self.case.pipeline.use == "trainer" else self.model.keywords(batch)

    def fails(self, batch: Batch, **settings: Any) -> Exception | None:
        try:
            inputs = moved(self.inputs(batch) or {}, self.model.device)
            self.result = self.model.run(inputs, self.case.pipeline.custom_loss, **settings)
        except Exception as error:
            return error
        return None


def explain(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    rules = [_out_of_range, _label_type, _label_shape, _dropped, _unwelcome]
    if torch.is_tensor(batch.get(IDS)):
        rules += [_one_row, _no_pad_id, _length]
    return next(filter(None, (rule(attempt, batch, error) for rule in rules)), None)


def _out_of_range(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    if not isinstance(error, OutOfRange):
        return None
    for name, value in batch.items():
        if not torch.is_tensor(value) or not value.ndim or name == "position_ids":
            continue
        value = value.cpu()
        hit = (value == error.value).reshape(len(value), -1).any(1).tolist()
        rows = sorted(n for n, bad in zip(attempt.trial.numbers, hit, strict=False) if bad)
        if rows and error.of_classes and sounds_like_labels(name):
            return unknown_class(attempt.case, error.value, error.size, rows)
        if (
            rows
            and not error.of_classes
            and value.flatten().tolist() == error.indices.flatten().tolist()
        ):
            return unknown_token(attempt.case, name, error.value, error.size, rows)
    return None


def _label_type(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    names = [name for name in TARGET_NAMES if torch.is_tensor(batch.get(name))]
    if not names:
        return None
    labels, stuck = batch[names[0]], attempt.model.setting("problem_type")
    column = attempt.case.label_column if names[0] == "labels" else names[0]
    kind = str(labels.dtype).removeprefix("torch.")
    casts = (
        (torch.long, "int64", "Class numbers must be int64"),
        (torch.float, "float32", "For several labels a row, or a score, the loss needs floats"),
    )
    for settings in [{}, {"problem_type": None}] if stuck else [{}]:
        if settings and not attempt.fails(batch, **settings):
            return Finding(
                "label-dtype",
                f'`model.config.problem_type` is "{stuck}", which doesn\'t suit these {kind} '
                "labels. A model sets it from the type of the first labels that it sees, and then "
                "keeps it.",
                "model.config.problem_type = None",
                column=column,
            )
        for dtype, name, needs in casts:
            cast = {each: batch[each].to(dtype) for each in names}
            if labels.dtype != dtype and not attempt.fails(batch | cast, **settings):
                feature = f'datasets.Value("{name}")'
                feature = f"datasets.List({feature})" if labels.ndim > 1 else feature
                return Finding(
                    "label-dtype",
                    f"`{column}` reaches the model as {kind}, such as "
                    f"{labels.flatten()[0].item()}. {needs}.",
                    f'dataset = dataset.cast_column("{column}", {feature})\n'
                    "model.config.problem_type = None  # in case a failed step has set it",
                    column=column,
                )
    return None


def _label_shape(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    labels, ids, trial = batch.get("labels", ()), batch.get(IDS, ()), attempt.trial
    if not torch.is_tensor(labels) or not torch.is_tensor(ids) or labels.ndim < 2:
        return None
    if labels.shape[1] == 1 and not attempt.fails(batch | {"labels": labels[:, 0]}):
        seen = f"The batch's `labels` has shape {tuple(labels.shape)}"
        return shared.extra_dimension(attempt.case.label_column, seen, trial.numbers[:1])
    if labels.shape != ids.shape and not attempt.fails(batch | {"labels": torch.zeros_like(ids)}):
        return shared.miscounted(attempt.case, trial.numbers, labels.shape[-1], ids.shape[-1])
    return None


def _dropped(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    case = attempt.case
    kept = case.pipeline.kept
    for name, value in case.example.items():
        if kept is None or name in kept or name in batch:
            continue
        if isinstance(error, KeyError | AttributeError) and f"'{name}'" in str(error):
            return container.dropped_column([name], "the loss")
        try:
            column = torch.stack([torch.as_tensor(value)] * len(attempt.trial.numbers))
        except (TypeError, ValueError, RuntimeError):
            continue
        if not attempt.fails(batch | {name: column}):
            return container.dropped_column([name], "the loss")
    return None


def _unwelcome(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    """Trainer hands over the whole batch, and a model of the user's own may refuse part of it."""
    model = attempt.model
    refused = [name for name in batch if name not in model.accepted(batch)]
    if attempt.case.pipeline.use != "trainer" or not refused or not isinstance(error, TypeError):
        return None
    if is_text(batch[refused[0]]) and not attempt.fails(model.accepted(batch)):
        finding = shared.string_column(refused[0], batch[refused[0]][0])
        finding.message = (
            f"`{refused[0]}` holds text, and {model.name} has no argument of that name."
        )
        return finding
    if name := label_name({name: None for name in refused}):
        return Finding(
            "task-mismatch",
            f"The batch holds `{name}`, but {model.name} takes no labels, "
            "so it can't give Trainer a loss.",
            f"def forward(self, input_ids, attention_mask=None, {name}=None): ...",
            column=name,
        )
    return None


def _one_row(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    if batch[IDS].ndim != 1 or attempt.fails(
        {k: v[None] for k, v in batch.items() if torch.is_tensor(v)}
    ):
        return None
    return Finding(
        "wrong-container",
        f"`input_ids` has shape {tuple(batch[IDS].shape)}: one row, "
        "where the model expects a batch.",
        "batch = {name: value[None] for name, value in batch.items()}",
        column=IDS,
    )


def _no_pad_id(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    model = attempt.model
    if model.setting("pad_token_id") is not None or attempt.fails(batch, pad_token_id=0):
        return None
    return Finding(
        "no-pad-token",
        f"{model.name} has to tell padding from text, but its config doesn't say which id is "
        "padding: `model.config.pad_token_id` is None.",
        "model.config.pad_token_id = tokenizer.pad_token_id",
    )


def _length(attempt: Pass, batch: Batch, error: Exception) -> Finding | None:
    ids = batch[IDS]
    works, fails = 4, ids.shape[-1]
    if attempt.model.positions[0] or fails <= works or attempt.fails(narrowed(batch, works)):
        return None
    # The same width with harmless ids must fail too, or some token is at fault, not the length.
    if not attempt.fails(batch | {IDS: ids[..., :1].expand_as(ids).contiguous()}):
        return None
    while fails - works > 1:
        middle = (works + fails) // 2
        works, fails = (
            (works, middle) if attempt.fails(narrowed(batch, middle)) else (middle, fails)
        )
    rows = [line.number for line in attempt.case.lines if len(line.tokens) > works]
    return too_long(attempt.case, IDS, works, ids.shape[-1], rows or attempt.trial.numbers, "error")
