"""The user's arguments, read into one description of their pipeline."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch
import transformers
from torch.utils.data import DataLoader, default_collate

from grader.diagnosis.model import Model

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
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _kind(value: Any) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__


def _is_tokenizer(value: Any) -> bool:
    return isinstance(value, transformers.PreTrainedTokenizerBase)


def _is_trainer(value: Any) -> bool:
    # Naming transformers.Trainer would import it, which takes seconds.
    return any(base.__module__ == "transformers.trainer" for base in type(value).__mro__)


def _checked_tokenizer(model: Any, tokenizer: Any) -> Any:
    if model is not None and not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a loaded torch model, not {_kind(model)}.")
    if not _is_tokenizer(tokenizer):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if tokenizer is not None and not _is_tokenizer(tokenizer):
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
    if _is_tokenizer(collate):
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
    if pipeline.tokenizer is None:
        pipeline.tokenizer = find_tokenizer(pipeline.collate, data)
    if model is not None:
        saves_memory = any(vars(part).get("gradient_checkpointing") for part in model.modules())
        if pipeline.use == "trainer" or saves_memory:
            settings.setdefault("use_cache", False)
        pipeline.model = Model(model, settings)
        pipeline.kept = _kept_columns(pipeline, pipeline.model)
    elif pipeline.use == "trainer":
        pipeline.note("Trainer picks columns by the model's signature; without one, this is a guess.")
        pipeline.kept = _USUAL_PARAMETERS
    return pipeline


_USUAL_PARAMETERS = frozenset(
    "input_ids attention_mask token_type_ids position_ids decoder_input_ids "
    "decoder_attention_mask labels label label_ids start_positions end_positions".split()
)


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
    if _is_tokenizer(own):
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


def find_tokenizer(*roots: Any) -> Any:
    """The tokenizer that a collator or a dataset holds, closes over or names as a global."""
    level = list(roots)
    for _ in range(4):
        for value in level:
            if _is_tokenizer(value):
                return value
        level = [held for value in level for held in _held_by(value)][:500]
    return None


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.isfunction(value):
        code = value.__code__
        names = [n for c in (code, *code.co_consts) if inspect.iscode(c) for n in c.co_names]
        held = [value.__globals__[name] for name in names if name in value.__globals__]
        for cell in value.__closure__ or ():
            try:
                held.append(cell.cell_contents)
            except ValueError:
                continue
        return [*held, *(value.__defaults__ or ())]
    if isinstance(value, type | torch.nn.Module) or inspect.ismodule(value):
        return []
    attributes = getattr(value, "__dict__", {})
    methods = [vars(type(value)).get(name) for name in ("__call__", "__getitem__", "__iter__")]
    transform = attributes.get("_format_kwargs", {}).get("transform")
    return [*attributes.values(), *filter(None, [*methods, transform])]
