"""What the collator returned: is it tensors, of the right shape, on the right device?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, brief
from grader.diagnosis.rules import container, shared
from grader.diagnosis.values import (
    IDS,
    IGNORE,
    INPUT_NAMES,
    LABEL_NAMES,
    TARGET_NAMES,
    depth,
    fields,
    is_missing,
    is_sequence,
    is_text,
    label_name,
    plain,
)


def check(case: Case, trial: Trial) -> Iterator[Finding]:
    for rule in (_unbatched, _no_ids, _missing, _text, _lists, _dimensions, _devices):
        yield from rule(case, trial)
    _finish_padding_labels(case, trial)


def _expects_ids(case: Case) -> bool:
    model = case.model
    return model is not None and (IDS in model.required or (model.standard and model.main_input == IDS))


def _unbatched(case: Case, trial: Trial) -> Iterator[Finding]:
    output = trial.output
    if not isinstance(output, list | tuple) or not output:
        return
    if all(isinstance(row, Mapping) and IDS in row and depth(row[IDS]) < 2 for row in output):
        trial.batch, trial.guessed = {k: [row.get(k) for row in output] for k in output[0]}, False
    elif trial.rows and isinstance(trial.rows[0], list | tuple):
        cells = fields(trial.rows[0])
        for (name, cell), part in zip(cells.items(), [output] if "row" in cells else output, strict=False):
            if _transposed(part, cell, len(trial.rows)):
                trial.batch = {}
                yield _not_a_tensor(name, part, transposed=True)
                return


def _transposed(value: Any, cell: Any, rows: int) -> bool:
    """torch's default collate turns n lists of m numbers into m tensors of n."""
    return (
        isinstance(value, list)
        and isinstance(cell, list)
        and len(value) == len(cell) > 0
        and isinstance(cell[0], int | float)
        and all(torch.is_tensor(item) and item.shape == (rows,) for item in value)
    )


def _no_ids(case: Case, trial: Trial) -> Iterator[Finding]:
    cells = trial.batch or fields(trial.output)
    if is_text(cells.get(IDS)):
        trial.batch = {}
        yield container.not_tokenized(case)
    if IDS in cells or "inputs_embeds" in cells or (case.model and not _expects_ids(case)):
        return
    # Two encodings in one batch, or names of the user's own, mean a loop of their own making.
    nested = any(isinstance(v, Mapping) or IDS in str(k) for k, v in cells.items())
    wide = any(depth(value) > 1 and not is_text(value) for value in cells.values())
    if nested or (trial.guessed and wide) or (wide and not case.model):
        return
    if IDS in case.example and trial.rows and IDS in fields(trial.rows[0]) and not trial.guessed:
        if case.model:
            finding = container.not_tokenized(case)
            finding.message = f"The collator returns {container.listed(cells)}, but no `input_ids`."
            finding.fix = '# The model takes its token ids by this name:\nreturn {"input_ids": ids, ...}'
            yield finding
    elif any(is_text(value) for value in case.example.values()) or (case.model and not trial.guessed):
        finding = container.not_tokenized(case)
        finding.severity = "error" if case.model else "warning"
        yield finding


def _missing(case: Case, trial: Trial) -> Iterator[Finding]:
    for name, value in list(trial.batch.items()):
        if name not in (*INPUT_NAMES, *TARGET_NAMES) or (name in TARGET_NAMES and not case.trains):
            continue
        holes = np.zeros(0, bool)
        if trial.tensor(name) is not None and value.is_floating_point() and value.ndim and value.numel():
            holes = np.isnan(trial.array(name)).reshape(len(value), -1).any(axis=1)
        elif isinstance(value, list):
            holes = np.array([is_missing(cell) for cell in value], bool)
        if holes.any():
            trial.batch = {}
            yield shared.missing_values(case, name, trial.numbers_of(holes))
            return
    # Some collators read a None in the first row as "no such column", and others cast NaN.
    stored = [fields(row) for row in trial.rows]
    name = case.label_column
    passed = name in case.example and name in (case.pipeline.kept or [name])
    holes = np.array([passed and is_missing(row.get(name)) for row in stored], bool)
    labels = trial.array("labels")
    lost = not label_name(trial.batch) or (labels is not None and labels.size and labels.min() < -(2**30))
    if holes.any() and lost and case.trains and not trial.guessed and "missing-values" not in trial.repaired:
        trial.batch = {}
        yield shared.missing_values(case, name, trial.numbers_of(holes))


def _text(case: Case, trial: Trial) -> Iterator[Finding]:
    name = label_name(trial.batch)
    if name is None and not trial.guessed and trial.rows and trial.batch:
        name, source = label_name(fields(trial.rows[0])), fields(trial.rows[0])
        example = source.get(name or "")
    else:
        example = trial.batch[name][0] if name and is_text(trial.batch[name]) else None
    if name and is_text(example) and case.trains and (IDS in trial.batch):
        trial.batch.pop(name, None)
        finding = shared.string_labels(name, example, trial.numbers[:1])
        finding.severity = "error" if case.model else "warning"
        yield finding
    for name, value in trial.batch.items():
        unused = case.model is None or name not in case.model.parameters
        if is_text(value) and IDS in trial.batch and unused:
            yield Finding(
                "string-column",
                f"`{name}` travels in the batch as text, such as {brief(value[0])}. That is harmless "
                "until some code treats every value of the batch as a tensor.",
                f'dataset = dataset.remove_columns("{name}")',
                "advice",
                name,
            )


def _not_a_tensor(name: str, value: Any, *, transposed: bool) -> Finding:
    if transposed:
        message = (
            f"`{name}` reaches the batch as a list of {len(value)} tensors, one for each position, "
            "not as one tensor. The rows hold Python lists, and the collator turned them on "
            "their side."
        )
        fix = 'dataset = dataset.with_format("torch")'
    else:
        kind = "NumPy array" if isinstance(value, np.ndarray) else f"Python {type(value).__name__}"
        message = f"`{name}` reaches the model as a {kind}, but the model works on torch tensors."
        fix = f'batch["{name}"] = torch.tensor(batch["{name}"])  # or ask for return_tensors="pt"'
    return Finding("lists-not-tensors", message, fix, column=name)


def _stacked(value: Any, turned: bool) -> Any:
    tensor = torch.tensor(plain(value))
    return tensor.movedim(-1, 0).contiguous() if turned else tensor


def _lists(case: Case, trial: Trial) -> Iterator[Finding]:
    cells = fields(trial.rows[0]) if trial.rows else {}
    model, reported = case.model, False
    if model and not model.standard and model.attempt(trial.batch, "logits") is not None if any(isinstance(v, list) for v in trial.batch.values()) else False:
        return
    for name in sorted(trial.batch, key=lambda name: name != IDS):
        value = trial.batch[name]
        if torch.is_tensor(value) or not is_sequence(value) or is_text(value):
            continue
        cell = cells.get(name)
        turned = _transposed(value, cell, len(trial.rows)) or (
            depth(cell) == 2 and isinstance(cell, list) and _transposed(value[0], cell[0], len(trial.rows))
        )
        used = name in INPUT_NAMES or (name in TARGET_NAMES and case.trains)
        if not used and not (turned and model and name in model.parameters):
            continue
        lengths = [len(item) for item in value if is_sequence(item)]
        if len(set(lengths)) > 1:
            sizes = dict(zip(trial.numbers, lengths, strict=False))
            trial.batch = {}
            finding = shared.uneven_rows(case, name, sizes, [])
            if name in LABEL_NAMES:
                finding.cause = "ragged-labels"
                finding.message = f"`{name}` leaves the collator as lists of {min(lengths)} to {max(lengths)} labels: nothing pads them, so they can't become one tensor."
                finding.fix = "collator = DataCollatorForSeq2Seq(tokenizer)  # pads labels with -100"
            yield finding
            return
        trial.batch[name] = _stacked(value, turned)
        if not reported and "no-padding" not in trial.repaired:
            reported = True
            yield _not_a_tensor(name, value, transposed=turned)


def _dimensions(case: Case, trial: Trial) -> Iterator[Finding]:
    ids, model = trial.tensor(IDS), case.model
    if ids is None or ids.ndim < 3 or 1 not in ids.shape[:-1]:
        return
    if ids.shape[1] != 1 and (model is None or model.task == "choice" or not model.standard):
        return
    whole = trial.batch
    flat = {}
    for name, value in whole.items():
        if torch.is_tensor(value) and value.ndim > 1 and value.shape[:2] == ids.shape[:2]:
            value = value.flatten(0, 1)
        flat[name] = value
    trial.batch = flat
    if model is not None:
        small = {k: v[:2, ..., :8] if torch.is_tensor(v) and v.ndim > 2 else v for k, v in whole.items() if k in INPUT_NAMES}
        small[IDS] = torch.ones_like(small[IDS])
        if case.trains and model.attempt(small, "logits") is not None:
            return
        if not model.standard and model.attempt(flat, "logits") is None:
            trial.batch = whole
            return
    seen = f"The batch's `input_ids` has shape {tuple(ids.shape)}, not (rows, tokens)"
    yield shared.extra_dimension(IDS, seen, trial.numbers[:1], "error" if model else "warning")


def _devices(case: Case, trial: Trial) -> Iterator[Finding]:
    """In a pipeline, the loop or Trainer still has its chance to move the batch."""
    pipeline, model = case.pipeline, case.model
    if pipeline.exact:
        return
    tensors = {name: value for name, value in trial.batch.items() if torch.is_tensor(value)}
    away = next((name for name, value in tensors.items() if value.device.type != "cpu"), None)
    loader, trainer = pipeline.loader, pipeline.trainer
    if away and tensors[away].is_cuda:
        workers = loader.num_workers if loader else trainer and trainer.args.dataloader_num_workers
        context = getattr(loader, "multiprocessing_context", None)
        method = (context or torch.multiprocessing).get_start_method(allow_none=True)
        if loader.pin_memory if loader else trainer and trainer.args.dataloader_pin_memory:
            yield shared.rows_on_device(away, tensors[away].device, "pinning memory")
        elif workers and (method or torch.multiprocessing.get_all_start_methods()[0]) == "fork":
            yield shared.rows_on_device(away, tensors[away].device, "a forked worker")
    if model is None or pipeline.use == "trainer":
        return
    name = next((name for name, value in tensors.items() if value.device != model.device), None)
    if name:
        stranded = away is not None and model.device.type == "cpu"
        yield Finding(
            "device-mismatch",
            f"`{name}` leaves the collator on {tensors[name].device}, and the model is on "
            f"{model.device}. "
            + ("The model seems to have been left behind." if stranded else "That is usual, as long as the loop moves each batch."),
            f'model.to("{tensors[name].device}")' if stranded else shared.MOVE_BATCH,
            "warning" if stranded else "advice",
            name,
        )


def _finish_padding_labels(case: Case, trial: Trial) -> None:
    """Our repair padded labels to each other's width; a real cure would match the ids'."""
    ids, labels = trial.tensor(IDS), trial.tensor("labels")
    if "ragged-labels" not in trial.repaired or ids is None or labels is None or labels.ndim != 2:
        return
    rows = [fields(row) for row in trial.rows]
    if all(np.shape(plain(row.get(IDS))) == np.shape(plain(row.get(label_name(row) or ""))) for row in rows):
        gap = ids.shape[-1] - labels.shape[-1]
        left = getattr(case.tokenizer, "padding_side", "right") == "left"
        trial.batch["labels"] = torch.nn.functional.pad(labels, (gap, 0) if left else (0, gap), value=IGNORE)
