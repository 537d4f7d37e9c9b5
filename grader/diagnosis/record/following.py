"""Follow two rows into the model, so that keys, wrappers and a trainer's class stop mattering."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import Any

import torch

from grader.diagnosis.cells import IDS, LABELS, MASK, Cells, clone, fields, is_text
from grader.diagnosis.probes import trl_trainer
from grader.diagnosis.probes.model import Model, moved
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.probes.shrinking import window
from grader.diagnosis.probes.source import is_stream
from grader.diagnosis.record.guessing import names_by_value
from grader.diagnosis.record.keys import Keys
from grader.diagnosis.record.run import Record
from grader.diagnosis.record.wiring import Wiring, is_passed_through, library_names
from grader.display.columns import is_sequence


def followed(pipeline: Pipeline) -> Pipeline:
    """The pipeline, with what one small pass shows of how its parts are joined."""
    model = pipeline.model
    if pipeline.use == "trainer" and not pipeline.custom_loss and (not model or model.standard):
        return pipeline
    try:
        return _followed(pipeline, model)
    except Exception:  # rows that can't be read, collated or moved: the examination explains why
        return pipeline


def _followed(pipeline: Pipeline, model: Model | None) -> Pipeline:
    row, output = _first_batch(pipeline)
    cells = pipeline.read([], [], output).fields
    guessed = {} if pipeline.use == "trainer" else names_by_value(pipeline, cells)
    seen: dict[str, str] = {}
    is_guess = bool(guessed)
    if model is not None and model.runnable:
        if pipeline.custom_loss:
            pipeline, seen = _through_the_trainer(pipeline, model, cells)
        elif not model.standard and (call := _likely_call(model, cells, guessed)):
            pipeline, seen = _through_the_model(pipeline, model, cells, call)
            is_guess = is_guess and any(key != argument for argument, key in call.items())
    names = {key: name for key, name in guessed.items() if name not in seen.values()} | seen
    if not isinstance(output, Mapping):
        return pipeline
    return _with_keys(pipeline, row, cells, names, is_guess)


def _first_batch(pipeline: Pipeline) -> tuple[Any, Any]:
    """A row, and the batch that it makes beside itself. Equal rows need no padding."""
    if pipeline.is_one_batch:
        return {}, pipeline.data
    data, kept = pipeline.data, pipeline.kept
    row = next(itertools.islice(data, 1)) if is_stream(data) else data[0]
    if kept is not None and isinstance(row, dict) and kept & set(row):
        row = {name: value for name, value in row.items() if name in kept}
    return row, pipeline.collated([row, row])


def _likely_call(model: Model, cells: Cells, names: Mapping[str, str]) -> dict[str, str]:
    """The key for each argument: by its own name, by the library's, or else in the usual order."""
    by_key = {key: key for key in cells}
    by_name = {names.get(key, key): key for key in cells}
    for call in (by_key, by_name):
        if set(model.required) <= set(call) and (accepted := model.accepted(call)):
            return accepted
    in_order = [by_name[name] for name in (IDS, MASK, LABELS) if name in by_name]
    if IDS not in by_name or len(model.required) > len(in_order):
        return {}
    return dict(zip(model.required, in_order, strict=False))


def _through_the_model(
    pipeline: Pipeline, model: Model, cells: Cells, call: Mapping[str, str]
) -> tuple[Pipeline, dict[str, str]]:
    given = _small(model, {argument: cells[key] for argument, key in call.items()})
    record, result = _one_pass(model, lambda: model.module(**given))
    names = library_names(record, given)
    # Numbers that go into a table of the user's own may be anything, unless a tokenizer made them.
    if not record.calls and pipeline.tokenizer is None:
        return pipeline, {}
    # An input that has one of the library's names, and plays another part, is a slip to be found.
    for argument, name in names.items():
        if {argument, call[argument]} & {*pipeline.input_fields, LABELS} - {name}:
            return pipeline, {}
        if name != argument and name in given:
            return pipeline, {}
    wiring = Wiring(arguments={name: argument for argument, name in names.items()})
    if len({each.path for each in record.calls}) == 1:
        # A loss that the loop computes may follow conventions of its own.
        gets_the_targets = LABELS in names.values() or len(call) == len(cells)
        wiring = replace(
            wiring,
            inner=record.calls[0].model,
            path=record.calls[0].path,
            passes_through=gets_the_targets and is_passed_through(record, given, result),
        )
    wired = Model(model.module, model.settings, model.main_fields, wiring)
    by_key = {call[argument]: name for argument, name in names.items()}
    return replace(pipeline, model=wired), by_key


def _through_the_trainer(
    pipeline: Pipeline, model: Model, cells: Cells
) -> tuple[Pipeline, dict[str, str]]:
    """A `compute_loss` that hands the labels on, and returns the model's loss, adds nothing."""
    compute_loss, given = pipeline.custom_loss, _small(model, cells)
    assert compute_loss is not None
    # The other methods of TRL are known to have losses of their own.
    if not model.standard or trl_trainer.method(pipeline.trainer) not in (None, "SFT"):
        return pipeline, {}
    record, loss = _one_pass(model, lambda: compute_loss(model.module, dict(given)))
    names = library_names(record, given)
    labels = {key: given[key] for key, name in names.items() if name == LABELS}
    if labels and is_passed_through(record, labels, loss):
        pipeline = replace(pipeline, custom_loss=None)
    return pipeline, names


def _small(model: Model, cells: Cells) -> Cells:
    heights = {len(value) for value in cells.values() if is_sequence(value)}
    if len(heights) == 1:
        cells = {name: value[:2] if is_sequence(value) else value for name, value in cells.items()}
    return moved(clone(window(model, cells)), model.device)


def _one_pass(model: Model, forward: Callable[[], Any]) -> tuple[Record, Any]:
    """A pass that fails is recorded as far as it gets."""
    result = None
    with model.trying() as record, suppress(Exception):
        result = forward()
    return record, result


def _with_keys(
    pipeline: Pipeline, row: Any, cells: Cells, names: Mapping[str, str], guessed: bool
) -> Pipeline:
    known = {*pipeline.input_fields, LABELS}
    of_batches = {
        key: name
        for key, name in names.items()
        if name in known and key not in known and name not in cells
    }
    if not of_batches:
        return pipeline
    stored = fields(row) if isinstance(row, Mapping) else {}
    of_rows = {
        key: name
        for key, name in of_batches.items()
        if _is_numeric(stored.get(key)) and name not in stored
    }
    keys = Keys(of_batches, of_rows, guessed)
    return pipeline.with_keys(keys)


def _is_numeric(cell: Any) -> bool:
    return (
        isinstance(cell, Number)
        or torch.is_tensor(cell)
        or (is_sequence(cell) and not is_text(cell))
    )
