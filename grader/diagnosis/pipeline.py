"""The user's arguments, read into one description of their pipeline."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch
import transformers
from torch.utils.data import DataLoader, default_collate

from grader.diagnosis.discovery import is_tokenizer, reachable
from grader.diagnosis.model import Model
from grader.diagnosis.values import INPUT_NAMES, TARGET_NAMES

USES = ("loop", "trainer", "generate")


@dataclass
class Pipeline:
    data: Any = None
    collate: Any = None
    model: Model | None = None
    tokenizer: Any = None
    batch_size: int = 8
    use: str = "loop"
    loader: Any = None
    trainer: Any = None
    # The columns that Trainer lets through; None if nothing is removed.
    kept: frozenset[str] | None = None
    # The Trainer's own loss, where it isn't the model's.
    custom_loss: Callable[..., Any] | None = None
    # Whether the batch is exactly what the model gets, device included.
    exact: bool = False
    # The objects that trying the pipeline might change.
    parts: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def unbatched(self) -> bool:
        """Whether each item of the data is a batch already."""
        return self.loader is not None and self.loader.batch_sampler is None

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _kind(value: Any) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__


def _is_trainer(value: Any) -> bool:
    # Naming transformers.Trainer would import it, which takes seconds.
    return any(base.__module__ == "transformers.trainer" for base in type(value).__mro__)


def _checked_tokenizer(model: Any, tokenizer: Any) -> Any:
    if model is not None and not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a loaded torch model, not {_kind(model)}.")
    if not is_tokenizer(tokenizer):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if tokenizer is not None and not is_tokenizer(tokenizer):
        raise TypeError(f"tokenizer must be a loaded tokenizer, not {_kind(tokenizer)}.")
    return tokenizer


def for_batch(batch: Any, model: Any, tokenizer: Any) -> Pipeline:
    if not isinstance(batch, Mapping | tuple | list | torch.Tensor):
        raise TypeError(
            f"batch must be one batch, such as a dict of tensors, not {_kind(batch)}. "
            "For a dataset or a DataLoader, call diagnose()."
        )
    tokenizer = _checked_tokenizer(model, tokenizer)
    return Pipeline(
        model=None if model is None else Model(model, {}), tokenizer=tokenizer, exact=True
    )


def for_data(
    data: Any, collate: Any, model: Any, tokenizer: Any, batch_size: int, use: str
) -> Pipeline:
    tokenizer = _checked_tokenizer(model, tokenizer)
    if use not in USES:
        raise TypeError(f"use must be 'loop', 'trainer' or 'generate', not {use!r}.")
    if isinstance(batch_size, bool) or not isinstance(batch_size, Integral) or batch_size < 1:
        raise TypeError(f"batch_size must be a whole number of 1 or more, not {batch_size!r}.")
    if isinstance(collate, torch.nn.Module) and next(collate.parameters(), None) is not None:
        raise TypeError("The second argument is collate_fn. Pass the model as model=...")
    if is_tokenizer(collate):
        raise TypeError("The second argument is collate_fn. Pass the tokenizer as tokenizer=...")
    if collate is not None and (isinstance(collate, type) or not callable(collate)):
        raise TypeError(f"collate_fn must be a function or a collator, not {_kind(collate)}.")

    pipeline = Pipeline(data, collate, None, tokenizer, int(batch_size), use)
    settings: dict[str, Any] = {}
    if _is_trainer(data) or isinstance(data, DataLoader):
        if collate is not None:
            raise TypeError(f"A {_kind(data)} has its own collator: leave collate_fn out.")
        if isinstance(data, DataLoader):
            pipeline.loader, pipeline.data, pipeline.collate = data, data.dataset, data.collate_fn
            pipeline.batch_size = data.batch_size or pipeline.batch_size
        else:
            model = data.model if model is None else model
            settings = _read_trainer(pipeline, data)
    elif collate is None and use == "trainer":
        pads = tokenizer is not None
        pipeline.collate = (
            transformers.DataCollatorWithPadding(tokenizer)
            if pads
            else transformers.default_data_collator
        )
    elif collate is None:
        pipeline.collate = default_collate

    data = pipeline.data
    has_rows = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if not has_rows or isinstance(data, str | bytes | os.PathLike | type | torch.nn.Module):
        raise TypeError(f"data must be a dataset, a DataLoader or a Trainer, not {_kind(data)}.")
    samplers = [getattr(pipeline.loader, name, None) for name in ("sampler", "batch_sampler")]
    pipeline.parts = [*reachable(pipeline.collate, data, *samplers), tokenizer, pipeline.trainer]
    if pipeline.tokenizer is None:
        pipeline.tokenizer = next(filter(is_tokenizer, pipeline.parts), None)
    if model is not None:
        saves_memory = any(vars(part).get("gradient_checkpointing") for part in model.modules())
        if pipeline.use == "trainer" or saves_memory:
            settings.setdefault("use_cache", False)
        pipeline.model = Model(model, settings)
        pipeline.kept = _kept_columns(pipeline, pipeline.model)
    elif pipeline.use == "trainer":
        pipeline.note("Without a model, the columns that Trainer keeps had to be guessed.")
        pipeline.kept = frozenset((*INPUT_NAMES, *TARGET_NAMES, "pixel_values", "input_features"))
    return pipeline


def _read_trainer(pipeline: Pipeline, trainer: Any) -> dict[str, Any]:
    """Copy what Trainer would use; return the config values that it would set."""
    data = trainer.eval_dataset if trainer.train_dataset is None else trainer.train_dataset
    if data is None:
        raise TypeError("This Trainer has neither a train_dataset nor an eval_dataset.")
    if trainer.train_dataset is not None and trainer.eval_dataset is not None:
        pipeline.note("Only the training set was examined, not eval_dataset.")
    pipeline.trainer, pipeline.data, pipeline.collate = trainer, data, trainer.data_collator
    pipeline.use = "generate" if pipeline.use == "generate" else "trainer"
    pipeline.batch_size = trainer.args.per_device_train_batch_size
    if trainer.compute_loss_func or type(trainer).compute_loss.__module__ != "transformers.trainer":
        pipeline.custom_loss = trainer.compute_loss
    settings = {"use_cache": getattr(trainer.args, "use_cache", False)}
    own = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    if is_tokenizer(own):
        if pipeline.tokenizer is None:
            pipeline.tokenizer = own
        if own.pad_token_id is not None:
            settings["pad_token_id"] = own.pad_token_id
    return settings


def _kept_columns(pipeline: Pipeline, model: Model) -> frozenset[str] | None:
    trainer = pipeline.trainer
    if trainer is None:
        removes = pipeline.use == "trainer"
        return frozenset([*model.parameters, "label", "label_ids"]) if removes else None
    if not trainer.args.remove_unused_columns:
        return None
    # Subclasses choose their own columns, so ask; then undo the caching.
    before = trainer._signature_columns
    trainer._set_signature_columns_if_needed()
    kept, trainer._signature_columns = trainer._signature_columns, before
    return frozenset(kept)
