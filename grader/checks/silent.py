"""Expectations for faults that raise nothing, and show only in labels or in a model's outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from grader.checks import expect
from grader.checks.trial import Diagnosis, Mistake, Trial
from grader.display.columns import describe, is_sequence, plain

IGNORED = -100
TOLERANCE = 1e-3


@contextmanager
def explained(diagnosis: Diagnosis, *causes: str) -> Iterator[None]:
    """A Mistake in the block takes its cause from `diagnose`, if that finds one of `causes`."""
    try:
        yield
    except Mistake as mistake:
        finding = next((f for f in diagnosis().problems if f.cause in causes), None)
        if finding:
            mistake.slug, mistake.suggests = finding.cause, finding.message
        raise


def flat_row(row: Any, needed: Sequence[str] = ("input_ids", "labels")) -> dict[str, list[int]]:
    """The `needed` fields of one row, as plain lists."""
    expect.kind(row, Mapping, f"a row: a dict with {expect.names(needed)}")
    expect.columns(row, needed)
    fields = {name: plain(row[name]) for name in needed}
    for name, values in fields.items():
        if not isinstance(values, list) or not all(isinstance(x, int) for x in values):
            raise Mistake(
                "extra-dimension" if is_sequence(values) else "wrong-type",
                f"A row's `{name}` is not a flat list of whole numbers.",
                seen=describe(row[name]),
                expected="one whole number for each token",
            )
    return fields


def id_rows(returned: Any) -> list[Any]:
    """What an answer returned, if it is one list of ids for each text."""
    whole = 'That is the whole encoding. The ids are its `["input_ids"]`.'
    expect.kind(
        returned,
        list | tuple,
        "a list with a list of ids for each text",
        suggests=whole if isinstance(returned, Mapping) else "",
    )
    return plain(returned)


def in_one_pass(trial: Trial, model: Any, *args: Any) -> Any:
    """Call the answer with `model` and `args`. It may run the model only once."""
    passes: list[None] = []
    with model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(None)):
        returned = trial.call(model, *args)
    if len(passes) > 1:
        raise Mistake(
            "batch-size-one",
            "The texts went through the model separately.",
            seen=f"{len(passes)} passes through the model",
            expected="one pass, for the whole batch",
            suggests="A text on its own needs no padding, so the fault goes away, and so does "
            "the speed of a batch.",
        )
    return returned


def same_as_alone(
    returned: Any,
    alone: torch.Tensor,
    suspects: Mapping[str, tuple[Callable[[], torch.Tensor], str]],
    picture: Callable[[int], Any],
) -> None:
    """Each row of `returned` is what its text gives on its own.

    `suspects` maps a slug to a faulty way of computing the rows, and its explanation.
    `picture` draws the batch, pointing at a row.
    """
    expect.kind(returned, torch.Tensor, f"a tensor of shape {list(alone.shape)}")
    if returned.shape != alone.shape:
        raise Mistake(
            "wrong-shape",
            "The result doesn't have one vector for each text.",
            seen=describe(returned),
            expected=describe(alone),
        )
    gaps = (returned.detach() - alone).abs().amax(dim=1)
    if (gaps < TOLERANCE).all():
        return
    slug, suggests = "results-differ", "Try your function on one text, and compare step by step."
    for name, (compute, explanation) in suspects.items():
        if ((returned - compute()).abs() < TOLERANCE).all():
            slug, suggests = name, explanation
            break
    worst, wrong = int(gaps.argmax()), int((~(gaps < TOLERANCE)).sum())
    raise Mistake(
        slug,
        f"{wrong} of the {len(alone)} results are not what the text gives on its own.",
        seen=f"row {worst} is off by up to {gaps[worst]:.3f}",
        expected="the same numbers, whatever else is in the batch",
        suggests=suggests,
        picture=picture(worst),
    )
