"""Where the tensors are, and where the model is."""

from collections.abc import Iterator
from typing import Any

import torch

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, listed
from grader.diagnosis.model import Model
from grader.diagnosis.pipeline import Pipeline

_MOVE = (
    "device = next(model.parameters()).device\n"
    "batch = {name: value.to(device) for name, value in batch.items()}"
)


def moved_early(name: str, device: Any, needs_cpu: str) -> Finding:
    return Finding(
        "device-mismatch",
        f"`{name}` is on {device} before it leaves the DataLoader, and {needs_cpu} works only "
        "with tensors on the CPU.",
        f"# Keep dataset and collator on the CPU, and move each batch in the loop:\n{_MOVE}",
        column=name,
    )


def check(case: Case, trial: Trial) -> Iterator[Finding]:
    pipeline, model = case.pipeline, case.model
    places = {name: value.device for name, value in trial.batch.items() if torch.is_tensor(value)}
    # A tensor on the meta device has no values to run a model on.
    trial.unsafe |= any(device.type == "meta" for device in places.values())
    cuda = next((name for name, device in places.items() if device.type == "cuda"), None)
    if cuda and (needs_cpu := _needs_the_cpu(pipeline)):
        yield moved_early(cuda, places[cuda], needs_cpu)
    if model is None or pipeline.use == "trainer":
        return
    away = [name for name, device in places.items() if device != model.device]
    if pipeline.exact:
        away = [name for name in away if name in model.parameters or not model.standard]
        if away and not _moves_its_inputs(model, trial):
            message = (
                f"{listed(away)} {'is' if len(away) == 1 else 'are'} on {places[away[0]]}, but the "
                f"model is on {model.device}. A model computes only with tensors on its own device."
            )
            yield Finding("device-mismatch", message, _MOVE, column=away[0])
    elif away:
        name = away[0]
        seen = (
            f"`{name}` leaves the collator on {places[name]}, and the model is on {model.device}."
        )
        if model.device.type == "cpu":
            message = f"{seen} The data was moved, and the model seems to have been left behind."
            yield Finding(
                "device-mismatch", message, f'model.to("{places[name]}")', "warning", name
            )
        else:
            message = f"{seen} That is usual, as long as the loop moves each batch."
            yield Finding("device-mismatch", message, _MOVE, "advice", name)


def _needs_the_cpu(pipeline: Pipeline) -> str:
    if (loader := pipeline.loader) is not None:
        pins, workers, context = (
            loader.pin_memory,
            loader.num_workers,
            loader.multiprocessing_context,
        )
    elif pipeline.trainer is not None:
        args = pipeline.trainer.args
        pins, workers = args.dataloader_pin_memory, args.dataloader_num_workers
        context = getattr(args, "dataloader_multiprocessing_context", None)
    else:
        return ""
    method = context
    if not isinstance(context, str):
        method = (context or torch.multiprocessing).get_start_method(allow_none=True)
    forks = workers and (method or torch.multiprocessing.get_all_start_methods()[0]) == "fork"
    return "pinning memory" if pins else "a forked worker" if forks else ""


def _moves_its_inputs(model: Model, trial: Trial) -> bool:
    # A model spread by device_map has hooks that do so; one of the user's own may too.
    if hasattr(model.core, "_hf_hook"):
        return True
    inputs = model.keywords(trial.batch)
    if model.standard or not model.runnable or inputs is None:
        return False
    try:
        model.run(inputs)
    except Exception:
        return False
    return True
