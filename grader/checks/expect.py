"""Expectations that many exercises share. Each raises a Mistake that names the misconception."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch

import grader
from grader.checks.trial import Diagnosis, Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import describe, plain
from grader.display.style import Picture

if TYPE_CHECKING:
    from grader.diagnosis import Report

Rows = Sequence[Sequence[int]]
MAX_BATCHES = 1000


def kind(value: Any, types: Any, wanted: str, *, suggests: str = "") -> None:
    """`value`, which the answer returned, is one of `types`. `wanted` reads like "a Dataset"."""
    if value is None:
        raise Mistake(
            "returned-nothing",
            "Your function returned `None`.",
            expected=wanted,
            suggests="A `return` is missing, or it returns the result of a method that works "
            "in place and gives nothing back.",
        )
    if not isinstance(value, types):
        raise Mistake(
            "wrong-type",
            "Your function returned the wrong kind of thing.",
            seen=f"`{type(value).__name__}`",
            expected=wanted,
            suggests=suggests,
        )


def columns(present: Collection[str], needed: Collection[str], *, suggests: str = "") -> None:
    if lacking := [name for name in needed if name not in present]:
        raise Mistake(
            "column-missing",
            f"There is no {' or '.join(f'`{name}`' for name in lacking)}.",
            seen=names(present) or "nothing at all",
            expected=names(needed),
            suggests=suggests,
        )


def names(keys: Collection[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)


def tensors(batch: Any, needed: Collection[str] = ("input_ids", "attention_mask")) -> None:
    """`batch` maps at least the `needed` names to tensors."""
    kind(batch, Mapping, f"a batch: a dict of tensors with {names(needed)}")
    if "attention_mask" in needed and "input_ids" in batch and "attention_mask" not in batch:
        raise Mistake(
            "attention-mask-missing",
            "The batch has no `attention_mask`.",
            seen=names(batch),
            expected=names(needed),
            suggests="Without the mask, a model can't tell padding from text.",
        )
    columns(batch, needed)
    for name in needed:
        if not isinstance(batch[name], torch.Tensor):
            raise Mistake(
                "lists-not-tensors",
                f"`{name}` is not a torch tensor.",
                seen=describe(batch[name]),
                expected="one tensor, with a row for each example",
                suggests="A model takes tensors, and nothing has turned these values into one.",
            )


def healthy(
    report: "Report", *, picture: Picture | None = None, ignore: Collection[str] = ()
) -> None:
    """`diagnose` found no error or warning. Its fix is withheld: that is the exercise."""
    for finding in report.problems:
        if finding.cause not in ignore:
            raise Mistake(finding.cause, finding.message, picture=picture)


def same_rows(actual: Any, wanted: Rows, tokenizer: Any, *, ordered: bool = True) -> None:
    """`actual` holds the token ids of `wanted`: none dropped, cut, padded, changed or moved."""
    got, want = plain(list(actual)), plain(list(wanted))
    if any(not isinstance(row, list) or any(isinstance(x, list) for x in row) for row in got):
        raise Mistake(
            "extra-dimension",
            "A row is not a flat list of token ids.",
            seen=describe(got),
            expected="one flat list of ids for each text",
            suggests="A batch was stored where one row belongs, or the other way round.",
        )
    if len(got) != len(want):
        fewer = len(got) < len(want)
        raise Mistake(
            "rows-dropped" if fewer else "rows-added",
            "Some rows are missing." if fewer else "There are more rows than went in.",
            seen=f"{len(got)} row{'s' * (len(got) != 1)}",
            expected=f"{len(want)} rows",
            suggests="Leaving out awkward rows can silence an error, but the model never "
            "learns from them."
            if fewer
            else "Rows were repeated, or came from somewhere other than the function's input.",
        )
    if Counter(map(tuple, got)) == Counter(map(tuple, want)):
        if ordered and got != want:
            moved = next(i for i, row in enumerate(got) if row != want[i])
            raise Mistake(
                "rows-reordered",
                "The rows are all there, but in another order.",
                seen=f"Row {moved} holds what was row {want.index(got[moved])}.",
                expected="the order in which they came",
                suggests="Sorting or shuffling here parts each row from whatever the caller "
                "keeps beside it, such as labels or ids.",
            )
        return
    row = next((row for row in got if row not in want), None)
    if row is None:
        raise Mistake(
            "rows-repeated",
            "Some rows appear more than once, and others not at all.",
            expected="every row exactly once",
        )
    raise _altered_row(row, want, got.index(row) if ordered else None, tokenizer)


def _altered_row(
    row: list[int], wanted: list[list[int]], index: int | None, tokenizer: Any
) -> Mistake:
    candidates = wanted if index is None else [wanted[index]]
    pad_id = getattr(tokenizer, "pad_token_id", None)

    def mistake(slug: str, headline: str, original: list[int], suggests: str) -> Mistake:
        first = next(
            (p for p, (a, b) in enumerate(zip(row, original, strict=False)) if a != b), None
        )
        at = min(len(row), len(original)) if first is None else first
        title = "Row 0 is yours; row 1 is what was expected"
        return Mistake(
            slug,
            headline,
            seen=f"{len(row)} tokens",
            expected=f"{len(original)} tokens"
            + ("" if first is None else f"; the first difference is at position {at}"),
            suggests=suggests,
            picture=draw([row, original], tokenizer, title=title, mark=[(0, at), (1, at)]),
        )

    for original in candidates:
        extra = len(row) - len(original)
        if extra > 0 and [pad_id] * extra in (
            row[len(original) :] if row[: len(original)] == original else None,
            row[:extra] if row[extra:] == original else None,
        ):
            why = "Padding was stored with the text, or the attention mask calls it text."
            return mistake("padding-as-text", "Pad tokens count as part of a row.", original, why)
    for original in candidates:
        # The last token may be a separator that the tokenizer puts back after cutting.
        if 1 < len(row) < len(original) and row[:-1] == original[: len(row) - 1]:
            why = "Cutting rows can make them fit, but it throws away the ends of the texts."
            return mistake("rows-truncated", "A row has lost its end.", original, why)
    nearest = max(candidates, key=lambda original: len(set(original) & set(row)))
    why = (
        "It is the right text, with tokens added, lost or moved. Compare the two rows from the "
        "outlined position on."
        if len(set(nearest) & set(row)) > len(set(nearest)) * 0.7
        else "Another text or another tokenizer was used. Both must come from the function's "
        "arguments, since the check brings its own."
    )
    return mistake("rows-changed", "A row doesn't hold the tokens of its text.", nearest, why)


def real_rows(batch: Mapping[str, Any]) -> list[list[int]]:
    """The ids that each row's attention mask calls text."""
    ids, mask = batch["input_ids"], batch["attention_mask"]
    if ids.ndim != 2 or ids.shape != mask.shape:
        raise Mistake(
            "extra-dimension" if ids.ndim > 2 else "wrong-shape",
            "`input_ids` and `attention_mask` should both have the shape (rows, positions).",
            seen=f"{list(ids.shape)} and {list(mask.shape)}",
        )
    if ids.is_floating_point():
        raise Mistake(
            "ids-not-integers",
            "`input_ids` holds floats.",
            seen=describe(ids),
            expected="int64: a model looks each id up in a table",
        )
    if ids.numel() and (lowest := int(ids.min())) < 0:
        labels = batch.get("labels")
        raise Mistake(
            "negative-id",
            f"`input_ids` holds {lowest}, which is no token's id: the model would crash on it.",
            expected="the pad token in `input_ids`, and -100 in `labels` alone",
            suggests="`labels` and `input_ids` are one tensor under two names, so a change to one "
            "changes both. `.clone()` makes a copy."
            if isinstance(labels, torch.Tensor) and labels.data_ptr() == ids.data_ptr()
            else "Each field has its own filler: the pad token's id for `input_ids`, 0 for "
            "`attention_mask`, and -100 for `labels`.",
        )
    pairs = zip(plain(ids), plain(mask), strict=True)
    return [[token for token, on in zip(*pair, strict=True) if on] for pair in pairs]


def snug(batch: Mapping[str, Any], tokenizer: Any, *, multiple_of: int = 1) -> None:
    """The batch is as wide as its longest row, rounded up to `multiple_of`."""
    longest = max(map(len, real_rows(batch)))
    width, wanted = batch["input_ids"].shape[1], -(-longest // multiple_of) * multiple_of
    if width == wanted:
        return
    wide = width > wanted
    raise Mistake(
        "padded-too-wide" if wide else "not-a-multiple",
        "A batch is wider than its rows need."
        if wide
        else f"A batch's width is not a multiple of {multiple_of}.",
        seen=f"{width} positions, for a longest row of {longest}",
        expected=f"{wanted} positions",
        suggests="The width was rounded up, or fixed before anyone knew which rows would share "
        "this batch. The model pays for every padded position."
        if wide
        else "The batch stops at its longest row, without rounding up.",
        picture=draw(batch, tokenizer),
    )


def batches(trial: Trial, loader: Any, *, diagnosis: Diagnosis | None = None) -> list[Any]:
    """One whole pass over `loader`, which may be anything that delivers batches."""
    is_table = isinstance(loader, Mapping) or hasattr(loader, "column_names")
    if is_table or isinstance(loader, str) or not isinstance(loader, Iterable):
        kind(loader, (), "batches to loop over, such as a `DataLoader`")
    with trial.attempt("Fetching batches from your loader", diagnosis=diagnosis):
        return list(islice(loader, MAX_BATCHES))


def collated(trial: Trial, loader: Any, tokenizer: Any) -> list[Any]:
    """One whole pass over `loader`, each of whose batches must be a dict."""
    found = batches(trial, loader, diagnosis=lambda: grader.diagnose(loader, tokenizer=tokenizer))
    for batch in found:
        if not isinstance(batch, Mapping):
            raise Mistake(
                "batch-not-a-dict",
                "Your loader's batches are not dicts.",
                seen="`None`" if batch is None else f"`{type(batch).__name__}`",
                expected="a dict of tensors, with names such as `input_ids`",
                suggests="`collate_fn` is a class. It has to be an object made from that class."
                if isinstance(getattr(loader, "collate_fn", None), type)
                else "A batch is whatever the collator returns: look at its `return`.",
            )
    return found


@contextmanager
def explained(causes: Mapping[str, tuple[str, str]]) -> Iterator[None]:
    """Give the answer's exception the slug and words of the first pattern that it matches."""
    try:
        yield
    except Mistake as mistake:
        for pattern, cause in causes.items():
            if mistake.error and re.search(pattern, str(mistake.error)):
                mistake.slug, mistake.suggests = cause
                break
        raise


def batch_sizes(found: Sequence[Mapping[str, Any]], size: int) -> None:
    """Every batch but one holds `size` rows, and none holds more."""
    sizes = sorted((len(batch["input_ids"]) for batch in found), reverse=True)
    if sizes and (sizes[0] != size or any(rows != size for rows in sizes[:-1])):
        alone = sizes[0] == 1
        raise Mistake(
            "batch-size-one" if alone else "wrong-batch-size",
            "Each batch holds a single row."
            if alone
            else "The batches are not the size asked for.",
            seen=f"batches of {', '.join(map(str, sorted(set(sizes), reverse=True)))}",
            expected=f"batches of {size}, with a smaller last one if need be",
            suggests="One row is never ragged, so the error goes away, and so does batching."
            if alone
            else "",
        )


def padded_epoch(
    found: Sequence[Any],
    wanted: Rows,
    tokenizer: Any,
    size: int,
    *,
    ordered: bool = True,
    multiple_of: int = 1,
) -> None:
    """The batches hold all of `wanted`, `size` at a time, each padded to its own longest row."""
    for batch in found:
        tensors(batch)
    batch_sizes(found, size)
    same_rows([row for b in found for row in real_rows(b)], wanted, tokenizer, ordered=ordered)
    for batch in found:
        snug(batch, tokenizer, multiple_of=multiple_of)


def padded_labels(batch: Mapping[str, Any], wanted: Rows, tokenizer: Any) -> None:
    """`labels` holds `wanted` under each row's text, and -100 under its padding."""
    labels, mask = batch["labels"], batch["attention_mask"]
    if labels.shape != mask.shape or labels.dtype != torch.int64:
        raise Mistake(
            "labels-wrong-shape",
            "`labels` doesn't have one whole number for each position.",
            seen=describe(labels),
            expected=describe(batch["input_ids"].long()),
            picture=draw(batch, tokenizer),
        )
    if padded := ((mask == 0) & (labels != -100)).nonzero().tolist():
        row, position = padded[0]
        raise Mistake(
            "pad-in-labels",
            "The model would be graded on the padding.",
            seen=f"label {int(labels[row, position])} at row {row}, position {position}",
            expected="-100 wherever `attention_mask` is 0",
            suggests="The attention mask hides padding from the model, but not from the loss. "
            "The loss reads only `labels`.",
            picture=draw(batch, tokenizer, mark=[(row, position)]),
        )
    for row, want in enumerate(plain(list(wanted))):
        for position, label in zip(mask[row].nonzero().flatten().tolist(), want, strict=True):
            if (got := int(labels[row, position])) != label:
                raise Mistake(
                    "labels-erased" if got == -100 else "labels-changed",
                    "A real token has lost its label."
                    if got == -100
                    else "A token has the wrong label.",
                    seen=f"{got} at row {row}, position {position}",
                    expected=str(label),
                    suggests="Only padding should get -100, and every other label should stay "
                    "under its own token.",
                    picture=draw(batch, tokenizer, mark=[(row, position)]),
                )
