"""Several texts in one row: does the model keep them apart?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from grader.diagnosis.batch import Line
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding
from grader.diagnosis.model import Model
from grader.diagnosis.values import IDS, IGNORE, MASK, fields, leaves


def check(case: Case) -> Iterator[Finding]:
    model = case.model
    line, start = next(((line, s) for line in case.lines if (s := _second_text(line))), (None, 0))
    if model is None or line is None or line.trial.unsafe or not case.trains:
        return
    batch = {k: v for k, v in line.trial.batch.items() if k != "labels"}
    shape = batch[IDS].shape
    if all(torch.is_tensor(value) and value.shape == shape for value in batch.values()):
        batch = {k: v[line.place, None, : start + 2] for k, v in batch.items()}
        place = 0
    else:
        place = line.place
    # Change the first text; if the second one's logits move, it was looking.
    other = batch[IDS].cpu().clone()
    other[place, :start] = torch.where(other[place, :start] == 7, 8, 7)
    before, after = (model.attempt(each, "logits") for each in (batch, batch | {IDS: other}))
    case.passes += 2
    if before is None or after is None or before.ndim != 3:
        return
    change = (before - after)[place, start].abs().max()
    if change <= 1e-5 * before[place, start].abs().max():
        return
    why, fix = _reason(model, batch)
    yield Finding(
        "packing-leak",
        "Several texts share one row, and they aren't kept apart: changing the first changes "
        f"what the model predicts for the second, which starts at position {start}. {why}",
        fix,
        "warning",
        IDS,
        line.trial.numbers,
        evidence=line.evidence([start]),
    )


def _reason(model: Model, batch: dict[str, Any]) -> tuple[str, str]:
    blind = "the model doesn't look for boundaries in `position_ids`."
    cache_off = "model.config.use_cache = False"
    if "position_ids" not in batch:
        fix = f"collator = DataCollatorWithFlattening(return_position_ids=True)\n{cache_off}"
        return "The batch has no `position_ids` to show where a text starts.", fix
    if MASK in batch:
        return f"Given an `attention_mask`, {blind}", f'del batch["attention_mask"]\n{cache_off}'
    if model.setting("use_cache"):
        return f"While its cache is on, {blind}", cache_off
    pad = "collator = DataCollatorForSeq2Seq(tokenizer)  # pad the texts, don't pack them"
    return "This model ignores the boundaries in `position_ids`.", pad


def _second_text(line: Line) -> int:
    """Where a second text starts, in a row that is meant to keep its texts apart; else 0."""
    trial = line.trial
    positions = trial.array("position_ids")
    if positions is not None and positions.shape == trial.batch[IDS].shape:
        own = positions[line.place]
        restarts = (np.diff(own) < 0) & line.real[1:] & line.real[:-1]
        if restarts.any():
            return int(restarts.argmax()) + 1
    if len(trial.batch[IDS]) == 1 and len(trial.rows) > 1 and line.per_token:
        first = leaves(fields(trial.rows[0]).get(IDS))
        joined = len(first) < len(line.ids) and line.ids[: len(first)].tolist() == first
        if joined and line.labels is not None and line.labels[len(first)] == IGNORE:
            return len(first)
    return 0
