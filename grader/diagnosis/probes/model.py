"""What a model accepts and does, learnt by trying it and leaving it as it was."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch

from grader.diagnosis import tasks
from grader.diagnosis.probes.checkpoint import checkpoint_of, saved_tokenizer
from grader.diagnosis.probes.restoring import preserved
from grader.diagnosis.record.run import Record, is_library_model, library_models, recording
from grader.diagnosis.record.wiring import Wiring
from grader.kit.devices import is_unreadable
from grader.recording.passes import output_of, under_adapters, unwrapped


def _is_statistic(buffer: Any) -> bool:
    """Larger buffers are masks and tables of positions, which nothing writes to."""
    return buffer.numel() <= 2**20


def _original(table: Any) -> Any:
    """PEFT's wrapper for trainable tokens doesn't pass a table's size on."""
    return getattr(table, "original_module", table)


def _buffers_of(part: Any) -> dict[str, Any]:
    return dict(part.named_buffers(recurse=False, remove_duplicate=False))


def checkpointable_layers(module: Any) -> list[Any]:
    """The layers that gradient checkpointing would run twice, whether or not it is on."""
    return [
        part
        for part in module.modules()
        if any(kind.__name__ == "GradientCheckpointingLayer" for kind in type(part).__mro__)
    ]


def moved(batch: Mapping[str, Any], device: Any) -> dict[str, Any]:
    return {name: _on(value, device) for name, value in batch.items()}


def _on(value: Any, device: Any) -> Any:
    if isinstance(value, Mapping):
        return moved(value, device)
    if isinstance(value, list):
        return [_on(item, device) for item in value]
    return value.to(device) if torch.is_tensor(value) else value


def _arguments_of(module: Any) -> tuple[dict[str, bool], bool]:
    """Whether each named argument of `forward` is required, and whether it takes any keyword."""
    parameters = inspect.signature(module.forward).parameters.values()
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    required = {p.name: p.default is p.empty for p in named}
    return required, any(p.kind is p.VAR_KEYWORD for p in parameters)


class Model:
    """A user's model. `settings` are config values that hold while it is tried."""

    def __init__(
        self,
        module: Any,
        settings: Mapping[str, Any],
        main_fields: list[str],
        wiring: Wiring | None = None,
    ) -> None:
        self.module = module = unwrapped(module)
        self.wiring = wiring = wiring or Wiring()
        # The model whose conventions hold: under adapters, and under a wrapper that adds nothing.
        self.core = under_adapters(wiring.inner if wiring.passes_through else module)
        self.settings, self.main_fields = dict(settings), main_fields
        self.name = type(self.core).__name__
        self.standard = is_library_model(self.core)
        self.config = getattr(self.core, "config", None)
        self.main_input = getattr(self.core, "main_input_name", "")
        self._read_signature()
        self.tables = [m for m in module.modules() if isinstance(m, torch.nn.Embedding)]
        weights = list(module.parameters())
        first = self.embedding.weight if self.embedding is not None else next(iter(weights), None)
        self.device = torch.device("cpu") if first is None else first.device
        self.on_a_failed_gpu = first is not None and is_unreadable(first)
        hollow = any(w.is_meta or torch.nn.parameter.is_lazy(w) for w in weights)
        self.runnable = not hollow and not self.on_a_failed_gpu

    def _read_signature(self) -> None:
        """Under the library's names. A wrapper's `**kwargs` stand for the inner model's."""
        names = {argument: name for name, argument in self.wiring.arguments.items()}
        named, self.takes_any_keyword = _arguments_of(under_adapters(self.module))
        if self.wiring.passes_through and self.takes_any_keyword:
            inner, self.takes_any_keyword = _arguments_of(self.core)
            named = inner | named
        self.parameters = [names.get(name, name) for name in named]
        self.required = [names.get(name, name) for name, required in named.items() if required]

    @cached_property
    def reader(self) -> Any:
        """The library's model that is known to read the main input, whatever is built around it."""
        if self.standard:
            return self.core
        inner = self.wiring.inner
        reads = inner is not None and inner.main_input_name in self.wiring.arguments
        return under_adapters(inner) if reads else None

    @cached_property
    def checkpoint(self) -> str:
        # A subclass with a `forward` of its own is loaded as a whole.
        return checkpoint_of(self.core) or checkpoint_of(self.reader)

    @cached_property
    def own_tokenizer(self) -> Any:
        return saved_tokenizer(self.checkpoint) if self.checkpoint else None

    @property
    def any_vocabulary(self) -> int | None:
        """Its own, or else that of the one library model inside it."""
        inside = [model for _, model in library_models(self.module)]
        if self.vocabulary or len(inside) != 1:
            return self.vocabulary
        return Model(inside[0], {}, []).vocabulary

    def setting(self, name: str) -> Any:
        return self.settings.get(name, getattr(self.config, name, None))

    @property
    def class_names(self) -> dict[int, str]:
        """`config.id2label`, whose keys some scripts set as "0" and "1"."""
        names = self.setting("id2label") or {}
        return {int(number): str(name) for number, name in names.items() if str(number).isdecimal()}

    @property
    def fixed_text_width(self) -> int | None:
        """The width of every text, for a model that was trained to read its padding."""
        if self.setting("model_type") not in ("siglip", "siglip2"):
            return None
        return int(self.setting("text_config").max_position_embeddings)

    @cached_property
    def embedding(self) -> Any:
        """The token embeddings, if the model says which they are."""
        try:
            table = self.core.get_input_embeddings()
        except (AttributeError, NotImplementedError):
            return None
        return table if hasattr(_original(table), "num_embeddings") else None

    @property
    def vocabulary(self) -> int | None:
        return None if self.embedding is None else _original(self.embedding).num_embeddings

    @cached_property
    def positions(self) -> tuple[int | None, bool]:
        """How many positions the model has, and whether they are rows of a table."""
        limit = self.setting("max_position_embeddings")
        if not self.standard or not isinstance(limit, int) or limit < 1:
            return None, False
        for table in self.tables:
            if table is not self.embedding and 0 <= table.num_embeddings - limit <= 2:
                # RoBERTa and its kin start counting after the padding index.
                unused = 0 if table.padding_idx is None else table.padding_idx + 1
                return min(limit, table.num_embeddings - unused), True
        rope = self.setting("rope_parameters") or {}
        return (limit if rope.get("rope_type") == "default" else None), False

    @cached_property
    def looks_left_only(self) -> bool:
        if self.setting("is_encoder_decoder"):
            return False
        flags = [getattr(part, "is_causal", False) is True for part in self.module.modules()]
        return any(flags) or self.task is tasks.CAUSAL

    @cached_property
    def task(self) -> tasks.Task | None:
        """What the head is for; None if that is unknown."""
        if not self.standard:
            return None
        names = [base.__name__ for base in type(self.core).__mro__]
        for task in tasks.TASKS:
            if any(name.endswith(task.heads) for name in names):
                return task
        if "start_positions" in self.parameters:
            return tasks.SPAN
        if "labels" not in self.parameters:
            return None if "return_loss" in self.parameters else tasks.BARE
        if self.core.get_output_embeddings() is None:
            return None
        if self.setting("is_encoder_decoder"):
            return tasks.SEQ2SEQ
        # A second kind of label means a second head, whose conventions we don't know.
        if sum("label" in name for name in self.parameters) > 1:
            return None
        return tasks.CAUSAL if self.core.can_generate() else tasks.MASKED

    @cached_property
    def cost_of_a_token(self) -> int:
        """Roughly the multiplications that one token takes."""
        layers = (m for m in self.module.modules() if not isinstance(m, torch.nn.Embedding))
        return 1 + sum(w.numel() for layer in layers for w in layer.parameters(recurse=False))

    @contextmanager
    def trying(self, training: bool = False, **settings: Any) -> Iterator[Record]:
        modes = [(part, part.training) for part in self.module.modules()]
        buffers = [(part, _buffers_of(part)) for part, _ in modes]
        configs = {id(c): c for part, _ in modes if (c := vars(part).get("config")) is not None}
        try:
            with (
                preserved(*configs.values()),
                torch.inference_mode(False),
                torch.set_grad_enabled(training),
                recording(self.module) as record,
            ):
                for part, _ in modes:
                    part.training = training
                # In training, batch norm writes its running statistics in place.
                for part, saved in buffers if training else ():
                    for name, buffer in saved.items():
                        if _is_statistic(buffer):
                            setattr(part, name, buffer.clone())
                for config in configs.values():
                    for name, value in (self.settings | settings).items():
                        if hasattr(config, name):
                            setattr(config, name, value)
                yield record
        finally:
            for part, mode in modes:
                part.training = mode
            for part, saved in buffers:
                for name, buffer in saved.items():
                    if getattr(part, name, None) is not buffer:
                        setattr(part, name, buffer)

    def run(
        self, batch: Mapping[str, Any], call: Callable[..., Any] | None = None, **settings: Any
    ) -> Any:
        with self.trying(**settings):
            return call(self.module, dict(batch)) if call else self.call(batch)

    def call(self, batch: Mapping[str, Any]) -> Any:
        arguments = self.wiring.arguments
        return self.module(**{arguments.get(name, name): value for name, value in batch.items()})

    def accepted(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in batch.items() if self.takes_any_keyword or k in self.parameters}

    def keywords(self, batch: Mapping[str, Any]) -> dict[str, Any] | None:
        """How a loop would most likely hand over this batch; None if there is no telling."""
        if len(self.required) == 1 and self.required[0] not in batch:
            wide = [value for value in batch.values() if torch.is_tensor(value) and value.ndim > 1]
            main = [batch[name] for name in self.main_fields if name in batch] or wide
            return {self.required[0]: main[0]} if len(main) == 1 else None
        fits = set(self.required) <= set(batch) and (
            self.takes_any_keyword or set(batch) & set(self.parameters)
        )
        return self.accepted(batch) if fits else None

    def result(self, batch: Mapping[str, Any], call: Callable[..., Any] | None = None) -> Any:
        """What it returns for a batch that is handed over as a loop most likely would."""
        inputs = batch if call else self.keywords(batch)
        return self.run(moved(inputs or {}, self.device), call)

    def attempt(
        self, batch: Mapping[str, Any], output: str, call: Callable[..., Any] | None = None
    ) -> Any:
        """One output, on the CPU, of a pass that we made up; None if the pass doesn't work."""
        if not self.runnable:
            return None
        try:
            value = output_of(self.result(batch, call), output)
            return None if value is None else value.cpu().float()
        except Exception:
            return None
