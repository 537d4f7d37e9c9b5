"""Expectations for faults that raise nothing, and show only in labels or in a model's outputs."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

import grader
from grader.checks import expect
from grader.checks.trial import Diagnosis, Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import describe, is_array, is_sequence, plain
from grader.display.style import Picture

IGNORED = -100
TOLERANCE = 1e-3


@contextmanager
def diagnosed(diagnosis: Diagnosis, *deeper: str) -> Iterator[None]:
    """A Mistake in the block is explained by `diagnose`, if that finds it or a `deeper` cause."""
    try:
        yield
    except Mistake as mistake:
        found = {finding.cause: finding for finding in diagnosis().problems}
        if finding := next((found[c] for c in (mistake.slug, *deeper) if c in found), None):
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


def one_label_each(
    row: Mapping[str, list[int]],
    tokenizer: Any,
    model: Callable[[], Any],
    label_names: Sequence[str] | None = None,
) -> None:
    """`row` has as many labels as ids. `model` builds the model that the row is meant for."""
    labels, tokens = len(row["labels"]), len(row["input_ids"])
    if labels != tokens:
        with diagnosed(lambda: grader.diagnose_batch(as_batch([row]), model()), "double-shift"):
            raise Mistake(
                "labels-misaligned",
                "A row doesn't have one label for each token.",
                seen=f"{labels} labels",
                expected=f"{tokens} labels",
                picture=draw(row, tokenizer, label_names=label_names),
            )


def as_batch(rows: Sequence[Mapping[str, list[int]]]) -> dict[str, torch.Tensor]:
    """Rows of one length, with no padding, as a model would get them."""
    batch = {name: torch.tensor([row[name] for row in rows], dtype=torch.long) for name in rows[0]}
    return {**batch, "attention_mask": torch.ones_like(batch["input_ids"])}


def id_rows(returned: Any) -> list[list[int]]:
    """What an answer returned, if it is one list of ids for each text."""
    whole = 'That is the whole encoding. The ids are its `["input_ids"]`.'
    expect.kind(
        returned,
        list | tuple,
        "a list with a list of ids for each text",
        suggests=whole if isinstance(returned, Mapping) else "",
    )
    rows = plain(list(returned))
    for index, row in enumerate(rows):
        if not isinstance(row, list) or not all(isinstance(token, int) for token in row):
            raise Mistake(
                "not-ids",
                f"Row {index} is not a flat list of token ids.",
                seen=f"a list that ends `{reprlib.repr(row[-3:])}`"
                if isinstance(row, list)
                else f"`{reprlib.repr(row)}`",
                expected="a list of whole numbers",
                suggests=_why_not_ids(row),
            )
    return rows


def _why_not_ids(row: Any) -> str:
    if row is None:
        return "`append` and `extend` change a list in place, and return `None`."
    if isinstance(row, int):
        return "An id was put into the outer list, among the rows. It belongs inside a row."
    if isinstance(row, str) or (isinstance(row, list) and any(isinstance(x, str) for x in row)):
        return "Text stands where an id belongs: `eos_token` is text, `eos_token_id` its number."
    return "A batch or a whole encoding stands where one text's ids belong."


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
    picture: Callable[[int, str], Picture],
) -> None:
    """Each row of `returned` is what its text gives on its own.

    `suspects` maps a slug to a faulty way of computing the rows, and its explanation.
    `picture` draws the batch, given the row to point at and the slug.
    """
    if is_array(returned) or isinstance(returned, list | tuple):
        with suppress(TypeError, ValueError):  # what holds no table of numbers is refused below
            returned = torch.tensor(plain(returned))
    expect.kind(returned, torch.Tensor, f"a tensor of shape {list(alone.shape)}")
    if returned.shape != alone.shape:
        raise Mistake(
            "wrong-shape",
            "The result doesn't have one vector for each text.",
            seen=describe(returned),
            expected=describe(alone),
            suggests="A dimension is left over: each row must end up with one vector of its own."
            if returned.ndim > alone.ndim
            else "",
        )
    gaps = (returned - alone).abs().amax(dim=1)
    if (gaps < TOLERANCE).all():
        return
    worst, wrong = int(gaps.argmax()), int((~(gaps < TOLERANCE)).sum())
    slug, suggests = "results-differ", "Try your function on one text, and compare step by step."
    if wrong == len(alone):
        suggests = f"Even the longest text is off, and it has no padding. {suggests}"
    for name, (compute, explanation) in suspects.items():
        if ((returned - compute()).abs() < TOLERANCE).all():
            slug, suggests = name, explanation
            break
    raise Mistake(
        slug,
        f"{wrong} of the {len(alone)} results differ from the right one for that text alone.",
        seen=f"row {worst} is off by up to {gaps[worst]:.3f}",
        expected="the same numbers, whatever else is in the batch",
        suggests=suggests,
        picture=picture(worst, slug),
    )
