"""A collator makes its tensors on the CPU, even if the model is on a GPU. Trainer moves each batch
to the model's device. A loop of your own has to do that itself, after the DataLoader, and keep the
result: `tensor.to(device)` returns a moved copy, and leaves `tensor` where it was.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import Cause, Example, Finding, Findings, Stage
from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.loss_call import FailedLoss
from grader.diagnosis.fix import Fix
from grader.diagnosis.probes.call_site import rewritten
from grader.diagnosis.probes.crash import Crash
from grader.diagnosis.probes.model import Model
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.repair import FailedRows, Reach, Repair, each_cell
from grader.diagnosis.wording import listed

CAUSE = Cause(
    "device-mismatch",
    "Batch and model are on different devices",
    lesson="03_cpu_bound_tensors",
    cure="Move each batch inside the loop.",
    rank=230,
    gpu_messages=("Expected all tensors to be on the same device",),
    blind_spots=(
        "Given a dataset or a loader, `diagnose` can't see whether your loop moves each batch, so "
        "a batch on the CPU with a model on a GPU is only advice. To check that, call "
        "`diagnose_batch(batch, model)` inside the loop.",
    ),
    example=Example(
        """
          from grader import kit

          tokenizer = kit.bert_tokenizer()
          batch = dict(tokenizer(kit.texts(4, SEED), padding=True, return_tensors="pt"))
          device = kit.second_device()
          model = kit.tiny_bert(num_labels=len(kit.TOPICS)).to(device)
        + batch = {name: value.to(device) for name, value in batch.items()}
        """,
    ),
)

_MOVE = (
    "device = next(model.parameters()).device\n"
    "batch = {name: value.to(device) for name, value in batch.items()}"
)


def _moved_early(name: str, device: Any, needs_cpu: str) -> Finding:
    return CAUSE.finding(
        f"`{name}` is on {device} before it leaves the DataLoader, and {needs_cpu} works only "
        "with tensors on the CPU.",
        Fix(upstream=f"# Keep dataset and collator on the CPU, and in the loop:\n{_MOVE}"),
        column=name,
    )


@CAUSE.rule(Stage.REPAIRS)
def _bring_them_back(exam: Exam, failed: FailedRows) -> Iterator[Repair]:
    sample = failed.sample
    if away := [k for k, v in sample.items() if torch.is_tensor(v) and v.device.type != "cpu"]:
        finding = partial(_moved_early, away[0], sample[away[0]].device, "the collator")
        yield Repair(Reach.CONVERT, each_cell(away, torch.Tensor.cpu), finding)


@CAUSE.rule(Stage.BATCH)
def _where_the_batch_is(exam: Exam, batch: Batch) -> Findings:
    pipeline, model = exam.pipeline, exam.model
    places = {name: value.device for name, value in batch.fields.items() if torch.is_tensor(value)}
    cuda = next((name for name, device in places.items() if device.type == "cuda"), None)
    if cuda and (needs_cpu := _needs_the_cpu(pipeline)):
        yield _moved_early(cuda, places[cuda], needs_cpu)
    if model is None or pipeline.use == "trainer":
        return
    away = [name for name, device in places.items() if device != model.device]
    if pipeline.is_one_batch:
        away = [name for name in away if name in model.parameters or not model.standard]
        if away and not _moves_its_inputs(model, batch):
            message = (
                f"{listed(away)} {'is' if len(away) == 1 else 'are'} on {places[away[0]]}, but the "
                f"model is on {model.device}. A model computes only with tensors on its own device."
            )
            yield CAUSE.finding(message, Fix(batch=_MOVE), column=away[0])
    elif away and not pipeline.watched:  # a step that was watched has shown the loop to move them
        name, device = away[0], places[away[0]]
        seen = f"`{name}` leaves the collator on {device}, and the model is on {model.device}."
        if model.device.type == "cpu":
            message = f"{seen} The data was moved, and the model seems to have been left behind."
            yield CAUSE.finding(
                message, Fix(weights=f'model.to("{device}")'), "warning", column=name
            )
        else:
            message = f"{seen} That is usual, as long as the loop moves each batch."
            yield CAUSE.finding(message, Fix(upstream=_MOVE), "advice", column=name)


def _needs_the_cpu(pipeline: Pipeline) -> str:
    # Trainer's arguments have a DataLoader's settings under the same names, with a prefix.
    holder, prefix = (
        (pipeline.trainer.args, "dataloader_") if pipeline.trainer else (pipeline.loader, "")
    )
    names = ("pin_memory", "num_workers", "multiprocessing_context")
    pins, workers, method = (getattr(holder, prefix + name, None) for name in names)
    if not isinstance(method, str):
        method = (method or torch.multiprocessing).get_start_method(allow_none=True)
    forks = workers and (method or torch.multiprocessing.get_all_start_methods()[0]) == "fork"
    return "pinning memory" if pins else "a forked worker" if forks else ""


def _moves_its_inputs(model: Model, batch: Batch) -> bool:
    # `device_map` wraps `forward` in hooks that do so. A model of the user's own may do so too.
    wrapped, inputs = "forward" in vars(model.core), model.keywords(batch.fields)
    if not model.runnable or inputs is None:
        return wrapped
    if model.standard and not wrapped:
        return False
    try:
        model.run(inputs)
    except Exception:
        return False
    return True


@CAUSE.rule(Stage.CRASH)
def _targets_left_behind(exam: Exam, crash: Crash) -> Findings:
    loss = FailedLoss.of(crash)
    if not loss or not loss.works(loss.scores, loss.targets):
        return
    if (device := loss.scores.device) != loss.targets.device:
        move = f".to({str(device)!r})"
        yield CAUSE.finding(
            f"`{loss.frame.name}` gets scores on {device} and targets on {loss.targets.device}.",
            Fix(
                upstream=rewritten(loss.site, f"targets{move}", wraps={(1, "target"): "{}" + move})
            ),
        )
