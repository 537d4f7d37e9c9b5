"""Code for a DataLoader like the user's, since a loader's dataset can't be replaced."""

from collections.abc import Mapping
from typing import Any

from torch.utils import data as torch_data

_LOADER_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "generator",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


def has_own_sampler(loader: Any) -> bool:
    stock = torch_data.SequentialSampler, torch_data.RandomSampler
    if loader is None or isinstance(loader.dataset, torch_data.IterableDataset):
        return False
    plain = type(loader.sampler) in stock and len(loader.sampler) == len(loader.dataset)
    plain = plain and not getattr(loader.sampler, "replacement", False)
    return not plain or (loader.batch_size is None and loader.batch_sampler is not None)


def new_loader(loader: Any, changed: Mapping[str, Any]) -> str:
    settings = {"batch_size": repr(loader.batch_size), "drop_last": repr(loader.drop_last)}
    if loader.batch_size is None and loader.batch_sampler is not None:
        settings = {"batch_sampler": "loader.batch_sampler"}
    elif has_own_sampler(loader) and "shuffle" not in changed:
        settings["sampler"] = "loader.sampler"
    elif not isinstance(loader.dataset, torch_data.IterableDataset):
        settings["shuffle"] = repr(isinstance(loader.sampler, torch_data.RandomSampler))
    # The last three of these need workers.
    kept = _LOADER_SETTINGS[:-3] if changed.get("num_workers") == 0 else _LOADER_SETTINGS
    settings |= {name: f"loader.{name}" for name in kept if getattr(loader, name)}
    settings |= {"collate_fn": "collator"} | {name: repr(value) for name, value in changed.items()}
    lines = "".join(f"    {name}={value},\n" for name, value in settings.items())
    return f"loader = DataLoader(\n    dataset,\n{lines})"
