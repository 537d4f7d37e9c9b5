"""Where only the user's loop calls the model, the values have to tell what each key holds."""

from typing import Any

import torch

from grader.diagnosis.cells import IDS, LABELS, MASK, Cells, sounds_like_labels
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.record.run import library_models


def _expects_text(pipeline: Pipeline) -> bool:
    if pipeline.model is None:
        return pipeline.tokenizer is not None
    models = [model for _, model in library_models(pipeline.model.module)]
    if not models:
        return pipeline.tokenizer is not None
    return all(model.main_input_name == IDS for model in models)


def names_by_value(pipeline: Pipeline, cells: Cells) -> dict[str, str]:
    """A batch with one tensor that could be token ids, and no key for them, is fed by hand."""
    if set(cells) & set(pipeline.main_fields) or not _expects_text(pipeline):
        return {}
    tensors = {
        key: value.cpu()
        for key, value in cells.items()
        if torch.is_tensor(value) and not value.is_meta and key not in pipeline.input_fields
    }
    labels = [key for key in tensors if sounds_like_labels(key)]
    wide = {
        key: value
        for key, value in tensors.items()
        if value.ndim == 2 and value.numel() and not value.is_floating_point() and key not in labels
    }
    ids = [key for key, value in wide.items() if value.max() > 1]
    if len(ids) != 1:
        return {}
    masks = [
        key
        for key, value in wide.items()
        if value.shape == wide[ids[0]].shape and value.max() == 1 and _shows_an_end(value)
    ]
    found = {IDS: ids, MASK: masks, LABELS: labels}
    return {keys[0]: name for name, keys in found.items() if len(keys) == 1 and name not in cells}


def _shows_an_end(mask: Any) -> bool:
    """Text starts at the first position, or ends at the last."""
    return bool(mask[:, 0].all() or mask[:, -1].all())
