"""One example as the model gets it."""

from contextlib import suppress

import torch

from grader.diagnosis.exam import Exam
from grader.diagnosis.probes.checkpoint import respelled
from grader.diagnosis.probes.restoring import preserved, quiet_and_seeded
from grader.display.style import Picture
from grader.display.transcript import transcript


def pictures(exam: Exam) -> list[Picture]:
    """Plain tokens are drawn only where no other kind of input draws them."""
    drawn: dict[bool, list[Picture]] = {False: [], True: []}
    with quiet_and_seeded(), preserved(*exam.pipeline.parts):
        # Rows too broken to draw have a finding that says so.
        with suppress(Exception):
            if picture := _as_the_model_read_it(exam):
                return [picture]
        for kind in exam.pipeline.kinds:
            with suppress(Exception):
                if (read := kind.of(exam)).present and (picture := read.picture()):
                    drawn[kind.plain].append(picture)
    return drawn[False] or drawn[True]


def _as_the_model_read_it(exam: Exam) -> Picture | None:
    """From the record, where the batch and the user's tokenizer would show another text."""
    model = exam.model
    if model is None or not exam.batches:
        return None
    batch = exam.steps[0].batch if exam.steps else exam.batches[0]
    calls = exam.steps[0].record.calls if exam.steps else []
    reader, inputs = (
        (calls[0].model, calls[0].inputs) if len(calls) == 1 else (model.reader, batch.fields)
    )
    name = getattr(reader, "main_input_name", "")
    if not torch.is_tensor(inputs.get(name)):
        return None
    ids, mask = inputs[name].cpu(), inputs.get("attention_mask")
    if ids.ndim != 2 or ids.is_floating_point():
        return None
    row = ids[0].tolist()
    if mask is not None and mask.shape == ids.shape:
        row = ids[0][mask[0].cpu() != 0].tolist()
    given, own = exam.tokenizer, model.own_tokenizer
    title = f"Row {batch.numbers[0]}, as the model reads it"
    if own is not None and (given is None or respelled(row, given, own)):
        return transcript(row, own, title=f"{title} with the tokenizer of {model.checkpoint}")
    changed = name in batch.fields and not ids.equal(batch.fields[name].cpu())
    return transcript(row, given, title=title) if changed and given is not None else None
