"""Take real steps: on ordinary rows, and on the extremes of every field."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import NotExamined, Stage
from grader.diagnosis.engine.asking import ask, explain, give_up
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.probes.budget import Budget
from grader.diagnosis.probes.model import Model
from grader.diagnosis.probes.shrinking import main_tensor, shrunk
from grader.diagnosis.probes.step import Step
from grader.diagnosis.record.run import OutOfRange
from grader.diagnosis.wording import CUDA_HAS_FAILED, quote
from grader.display.columns import IGNORED

# A few rows stand for a costly batch: the two extremes of two fields.
_MAX_ROWS = 4
# On a CPU, the steps together pass a token through this many weights: seven of 135 million.
_WEIGHTS_ON_A_CPU = 10**9


def run_steps(exam: Exam, model: Model) -> None:
    """Take steps until one shows a fault. `exam.steps` gets those that ran to their end."""
    pipeline, budget = exam.pipeline, Budget(exam.pipeline)
    what = "a training step" if exam.trains else "the model"
    if pipeline.watched and pipeline.makes_own_batches:
        return
    if why := _why_not(exam, model):
        exam.unexamined.append(NotExamined(what, why))
        return
    for whole, places in _choose(exam, model).items():
        if _has_had_enough(model, len(exam.steps), budget):
            why = "The model is costly to run here, so it was run on only some of the extreme rows."
            exam.unexamined.append(NotExamined(f"{what} on every extreme", why))
            return
        step = Step(pipeline, model, shrunk(pipeline, model, whole, places))
        if step.inputs(step.fields) is None:
            why = f"The batch doesn't fit the arguments of {model.name}, so it wasn't run."
            exam.unexamined.append(NotExamined(what, why))
        elif (error := step.run().error) is None:
            exam.steps.append(step)
            if any(finding.severity != "advice" for finding in ask(exam, Stage.STEP, step)):
                return
        elif step.ran_out_of_memory:
            why = f"The model ran out of memory, as your own step may too: {quote(error)}"
            exam.unexamined.append(NotExamined(f"{what} on some rows", why))
        elif _explain(exam, step, error):
            return


def _has_had_enough(model: Model, steps: int, budget: Budget) -> bool:
    costly = model.device.type == "cpu" and (steps + 1) * model.cost_of_a_token > _WEIGHTS_ON_A_CPU
    return steps > 1 and (costly or budget.spent())


def _why_not(exam: Exam, model: Model) -> str:
    trainer = exam.pipeline.trainer
    if model.on_a_failed_gpu:
        return CUDA_HAS_FAILED
    if not model.runnable:
        return "The model has weights that hold no values yet, so it wasn't run."
    if exam.pipeline.makes_own_batches:
        return f"{type(trainer).__name__} makes its own batches as it trains, so no step was taken."
    return ""


def _explain(exam: Exam, step: Step, error: Exception) -> bool:
    if explain(exam, Stage.STEP_FAILED, step, None if isinstance(error, OutOfRange) else error):
        return True
    model = step.model
    renamed = not set(step.inputs(step.fields) or ()) <= {*step.fields, "decoder_input_ids"}
    unfit = model.standard and model.main_input not in step.fields
    if (step.batch.guessed or renamed or unfit) and exam.pipeline.use != "trainer":
        why = f"Only your loop knows how to call {model.name}; a guess gave {quote(error)}"
        exam.unexamined.append(NotExamined("the model", why))
    elif not step.batch.repaired:
        give_up(exam, _row_by_row(exam, step, error))
        return True
    return False


def _row_by_row(exam: Exam, step: Step, error: Exception) -> Failure:
    """The failure, with which of the batch's rows fail alone, as far as the budget allows."""
    alone: dict[int, Any] = {}
    budget = Budget(exam.pipeline)
    rows = dict(zip(step.batch.numbers, step.batch.rows, strict=False))
    for number, row in rows.items():
        if _has_had_enough(step.model, len(alone), budget):
            break
        if not (cells := exam.pipeline.attempt([row] * 2)):
            break
        alone[number] = row if step.works(cells) else None
    return Failure(step.where, error, step.batch.numbers, alone, rows)


def _choose(exam: Exam, model: Model) -> dict[Batch, list[int]]:
    """Batches to run, each with the places of the rows that it is chosen for."""
    batches = [batch for batch in exam.batches if _can_run(exam, model, batch)]
    chosen: dict[Batch, list[int]] = {batch: [] for batch in batches[:1]}
    builds: dict[object, Batch] = {}
    for batch in batches:
        build = tuple((k, v.dtype, v.ndim) for k, v in batch.fields.items() if torch.is_tensor(v))
        builds.setdefault(build, batch)
    for batch, place in _extremes(model, batches):
        chosen.setdefault(batch, []).append(place)
    return {batch: chosen.get(batch, [])[:_MAX_ROWS] for batch in [*chosen, *builds.values()]}


def _can_run(exam: Exam, model: Model, batch: Batch) -> bool:
    # A tensor on the meta device has no values to run a model on.
    hollow = any(getattr(value, "is_meta", False) for value in batch.fields.values())
    # Trainer computes no loss on a split that is only predicted.
    unlabelled = set(batch.fields) <= set(exam.pipeline.input_fields)
    predicted = exam.split and exam.pipeline.trainer_loss and unlabelled
    filled = batch.fields and main_tensor(model, batch.fields).numel()
    return bool(batch.runnable and filled and not hollow and not predicted)


def _extremes(model: Model, batches: list[Batch]) -> Iterator[tuple[Batch, int]]:
    """For each field: the rows with the most and the least in them, and its extreme values."""
    for name in dict.fromkeys(name for batch in batches for name in batch.fields):
        rows, measures = [], []
        for batch in batches:
            values = batch.array(name)
            if values is None or not values.ndim or not values.size:
                continue
            flat = values.reshape(len(values), -1)
            rows += [(batch, place % len(batch.numbers)) for place in range(len(flat))]
            measures.append(_measures(model, flat))
        for measure in np.concatenate(measures).T if rows else ():
            # NaN counts as the largest value, so a row that holds one is always tried.
            if measure.min() != measure.max():
                yield rows[measure.argmax()]
                yield rows[measure.argmin()]


def _measures(model: Model, flat: np.ndarray) -> np.ndarray:
    filled = ((flat != 0) & (flat != IGNORED)).sum(1)
    # The library's models have had their ids and labels compared with their limits already.
    if model.task and flat.dtype.kind != "f":
        # Three measures all the same, since the next batch may hold floats under this name.
        return np.pad(filled[:, None] if flat.shape[1] > 1 else flat, [(0, 0), (0, 2)])
    return np.stack([filled, flat.min(1), flat.max(1)], axis=1)
