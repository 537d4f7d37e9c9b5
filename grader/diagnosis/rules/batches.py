"""What the collator returned: is it tensors of numbers, in the right shape?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from grader.diagnosis.batch import Trial, narrowed
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, brief, listed
from grader.diagnosis.model import Model
from grader.diagnosis.rules import container, devices, shared, uneven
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
    leaves,
    plain,
)


def check(case: Case, trial: Trial) -> Iterator[Finding]:
    _settle_repaired_labels(case, trial)
    for rule in (_unbatched, _no_ids, _missing, _text, _lists, _dimensions, devices.check):
        yield from rule(case, trial)


def _settle_repaired_labels(case: Case, trial: Trial) -> None:
    """Labels that a repair made up mustn't be judged as if they were the user's."""
    ids, labels = trial.tensor(IDS), trial.tensor("labels")
    if "ragged-labels" in trial.repaired and ids is not None and labels is not None:
        sizes = [
            (len(leaves(c.get(IDS))), len(leaves(c.get(label_name(c) or "")))) for c in trial.cells
        ]
        if all(tokens == targets for tokens, targets in sizes):
            gap = ids.shape[-1] - labels.shape[-1]
            sides = (gap, 0) if case.pads_left else (0, gap)
            trial.batch["labels"] = torch.nn.functional.pad(labels, sides, value=IGNORE)
        elif case.model and case.model.task == "classify":
            del trial.batch["labels"]
    if trial.repaired & {"string-labels", "no-labels", "labels-misaligned"}:
        trial.batch = {k: v for k, v in trial.batch.items() if k not in LABEL_NAMES}


def _unbatched(case: Case, trial: Trial) -> Iterator[Finding]:
    output = trial.output
    if not isinstance(output, list | tuple) or not output:
        return
    if all(isinstance(row, Mapping) and IDS in row and depth(row[IDS]) < 2 for row in output):
        trial.batch, trial.guessed = {k: [row.get(k) for row in output] for k in output[0]}, False
    elif trial.rows and isinstance(trial.rows[0], list | tuple):
        cells = trial.cells[0]
        parts = [output] if "row" in cells else output
        for (name, cell), part in zip(cells.items(), parts, strict=False):
            if _transposed(part, cell, len(trial.rows)):
                trial.batch = {}
                yield _not_a_tensor(name, part, transposed=True)
                return


def _transposed(value: Any, cell: Any, rows: int) -> bool:
    """torch's default collate turns n lists of m numbers into m tensors of n."""
    if not (isinstance(value, list) and isinstance(cell, list) and len(value) == len(cell) > 0):
        return False
    if isinstance(cell[0], list):
        return _transposed(value[0], cell[0], rows)
    return isinstance(cell[0], int | float) and all(
        torch.is_tensor(item) and item.shape == (rows,) for item in value
    )


def _no_ids(case: Case, trial: Trial) -> Iterator[Finding]:
    cells, model = trial.batch or fields(trial.output), case.model
    if is_text(cells.get(IDS)):
        trial.batch = {}
        yield container.not_tokenized(case)
    if IDS in cells or "inputs_embeds" in cells or (model and not model.needs_ids):
        return
    # Two encodings in one batch, or names of the user's own, mean a loop of their own making.
    nested = any(isinstance(v, Mapping) or IDS in str(k) for k, v in cells.items())
    wide = any(depth(value) > 1 and not is_text(value) for value in cells.values())
    if case.pipeline.use != "trainer" and (nested or (wide and (trial.guessed or not model))):
        return
    if trial.guessed and not any(map(is_text, case.example.values())):
        if case.pipeline.use == "trainer" and trial.rows and not isinstance(trial.rows[0], Mapping):
            yield container.bare_rows(case, trial.rows[0])
        return
    finding = container.not_tokenized(case)
    if trial.rows and IDS in trial.cells[0]:
        finding.message = f"The collator returns {listed(cells)}, but no `input_ids`."
        finding.fix = '# The model takes its token ids by this name:\nbatch["input_ids"] = ids'
    if model or (not wide and not nested and any(map(is_text, case.example.values()))):
        finding.severity = "error" if model else "warning"
        yield finding


def _missing(case: Case, trial: Trial) -> Iterator[Finding]:
    gaps = {}
    for name in (*INPUT_NAMES, *(TARGET_NAMES if case.trains else ())):
        values = trial.array(name)
        if values is not None and values.dtype.kind == "f" and values.ndim and values.size:
            gaps[name] = np.isnan(values).reshape(len(values), -1).any(axis=1)
        elif isinstance(trial.batch.get(name), list):
            gaps[name] = np.array([is_missing(cell) for cell in trial.batch[name]], bool)
    # Some collators read a None in the first row as "no such column", and others cast NaN to int.
    name, labels = case.label_column, trial.array("labels")
    cast = labels is not None and labels.dtype.kind == "i" and (labels < -(2**30)).any()
    passed = name in case.example and name in (case.pipeline.kept or [name])
    if passed and case.trains and not trial.guessed and (cast or not label_name(trial.batch)):
        gaps[name] = np.array([is_missing(cells.get(name)) for cells in trial.cells], bool)
    for name, holes in gaps.items():
        if holes.any():
            trial.batch = {}
            yield shared.missing_values(case, name, trial.numbers_of(holes))


def _text(case: Case, trial: Trial) -> Iterator[Finding]:
    if IDS not in trial.batch:
        return
    if trial.guessed:
        yield from _names_in_a_tuple(case, trial)
        return
    name = label_name(trial.batch)
    example = trial.batch[name][0] if name and is_text(trial.batch[name]) else None
    if name is None and trial.rows:
        # Some collators skip text without a word.
        name = label_name(trial.cells[0])
        example = trial.cells[0].get(name or "")
    if name and is_text(example) and case.trains:
        trial.batch.pop(name, None)
        finding = shared.string_labels(case, name, example, trial.numbers[:1])
        finding.severity = "error" if case.model else "warning"
        yield finding
    for name, value in trial.batch.items():
        if is_text(value) and not (case.model and name in case.model.parameters):
            finding = shared.string_column(name, value)
            finding.severity = "advice"
            finding.message = (
                f"`{name}` travels in the batch as text, such as {brief(value[0])}. That is "
                "harmless until some code treats every value of the batch as a tensor."
            )
            yield finding


def _names_in_a_tuple(case: Case, trial: Trial) -> Iterator[Finding]:
    """Text in the labels' place, and repeating as class names do."""
    parts = trial.output
    if "labels" in trial.batch or not case.trains or not isinstance(parts, tuple | list):
        return
    last = parts[-1]
    if depth(last) == 1 and is_text(last) and len(set(last)) <= len(last) / 2:
        finding = shared.string_labels(case, f"[{len(parts) - 1}]", last[0], trial.numbers[:1])
        finding.severity, finding.fix = "warning", "label = class_names.index(name)"
        yield finding


def _not_a_tensor(name: str, value: Any, *, transposed: bool) -> Finding:
    if transposed:
        message = (
            f"`{name}` reaches the batch as a list with an entry for each position, not as one "
            "tensor. The rows hold Python lists, and the collator turned them on their side."
        )
        fix = 'dataset = dataset.with_format("torch")'
    else:
        kind = "NumPy array" if isinstance(value, np.ndarray) else f"Python {type(value).__name__}"
        message = f"`{name}` reaches the model as a {kind}, but the model works on torch tensors."
        fix = f'batch["{name}"] = torch.tensor(batch["{name}"])  # or ask for return_tensors="pt"'
    return Finding("lists-not-tensors", message, fix, column=name)


def _lists(case: Case, trial: Trial) -> Iterator[Finding]:
    model, cells, batch = case.model, trial.cells[0] if trial.rows else {}, trial.batch
    lists = [
        k for k, v in batch.items() if is_sequence(v) and not torch.is_tensor(v) and not is_text(v)
    ]
    if lists and model and not model.standard and model.attempt(batch, "logits") is not None:
        return
    findings = []
    for name in sorted(lists, key=lambda name: name != IDS):
        value = batch[name]
        turned = _transposed(value, cells.get(name), len(trial.rows))
        used = name in INPUT_NAMES or (name in TARGET_NAMES and case.trains)
        if not used and not (turned and model and name in model.parameters):
            continue
        sizes = {
            n: len(row) for n, row in zip(trial.numbers, value, strict=False) if is_sequence(row)
        }
        if len(set(sizes.values())) > 1:
            trial.batch = {}
            yield (uneven.labels if name in LABEL_NAMES else uneven.inputs)(case, name, sizes, [])
            return
        tensor = torch.tensor(plain(value))
        batch[name] = tensor.movedim(-1, 0).contiguous() if turned else tensor
        findings.append(_not_a_tensor(name, value, transposed=turned))
    yield from findings[:1]


def _dimensions(case: Case, trial: Trial) -> Iterator[Finding]:
    ids, model, whole = trial.tensor(IDS), case.model, trial.batch
    if ids is None or ids.ndim < 3 or 1 not in ids.shape[:2]:
        return
    if ids.shape[1] != 1 and (model is None or model.task in ("choice", None)):
        return
    flat = {
        k: v.flatten(0, 1) if torch.is_tensor(v) and v.shape[:2] == ids.shape[:2] else v
        for k, v in whole.items()
    }
    if (
        model
        and not model.standard
        and (model.attempt(whole, "logits") is not None or model.attempt(flat, "logits") is None)
    ):
        return
    trial.batch = flat
    if not (model and model.standard and case.trains and _copes(model, ids.shape)):
        seen = f"The batch's `input_ids` has shape {tuple(ids.shape)}, not (rows, tokens)"
        yield shared.extra_dimension(IDS, seen, trial.numbers[:1], "error" if model else "warning")


def _copes(model: Model, shape: Any) -> bool:
    """Whether the model gives the same answer with the extra dimension as without."""
    flat = narrowed({IDS: torch.arange(4, 19).reshape(3, 5)}, shape[-1])[IDS]
    nested = flat[:, None] if shape[1] == 1 else flat[None]
    inputs = ({IDS: ids, "attention_mask": torch.ones_like(ids)} for ids in (flat, nested))
    expected, got = (model.attempt(each, "logits") for each in inputs)
    if expected is None or got is None or expected.numel() != got.numel():
        return False
    return bool(torch.allclose(expected.flatten(), got.flatten(), atol=1e-6))
