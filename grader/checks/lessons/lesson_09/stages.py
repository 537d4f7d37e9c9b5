"""Examine a repaired pipeline in the lesson's order, and say first at which stage it fails."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

import grader
from grader.checks import expect
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import describe, plain
from grader.kit.cases import KINDS, MAKERS, Case

STAGES = ("rows", "batch", "forward", "overfit")
EMPTY_CELL = {
    "specify either `text`|'NoneType'|\"NoneType\"|^None$": (
        "missing-values",
        "Something that your code reads is `None`. Does every row have a value in every column?",
    )
}
SURPRISES: dict[type[BaseException], tuple[str, str]] = {
    KeyError: (
        "unknown-key",
        "Print the values that you look up beside the keys that you look for them among.",
    ),
    IndexError: ("list-too-short", "In some row, a list is shorter than your code assumes."),
}


@dataclass(frozen=True)
class Visit:
    """One case under examination."""

    exercise_id: str
    seed: int
    case: Case

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            mistake.headline = f"Stage {STAGES.index(name) + 1}, {name}. {mistake.headline}"
            again = f'`kit.case("{self.exercise_id}", seed={self.seed})`'
            mistake.seen = f"{mistake.seen}, in {again}" if mistake.seen else f"In {again}"
            raise


def visits(trial: Trial, exercise_id: str) -> Iterator[Visit]:
    first = KINDS * trial.rng.randrange(30_000)
    for seed in range(first, first + KINDS):
        yield Visit(exercise_id, seed, MAKERS[exercise_id](seed))


@dataclass(frozen=True)
class Wanted:
    """The right rows. `label_fault(seen, expected)` gives a slug, a symptom and a likely cause."""

    ids: list[list[int]]
    labels: list[Any]
    label_fault: Callable[[int, int], tuple[str, str, str]]
    row_rule: str


def examine(trial: Trial, visit: Visit, wanted: Wanted) -> None:
    table, tokenizer, model = visit.case.arguments
    with visit.stage("rows"):
        rows, collator = _rows_and_collator(trial, table, tokenizer, model)
        _expect_ids(rows, wanted, tokenizer, model)

    def diagnosis() -> Any:
        return grader.diagnose(rows, collator, model, tokenizer=tokenizer)

    with visit.stage("batch"):
        with trial.attempt("Collating your rows", diagnosis=diagnosis):
            batch = collator([dict(row) for row in rows])
        expect.tensors(batch, ("input_ids", "attention_mask", "labels"))
        expect.same_rows(expect.real_rows(batch), wanted.ids, tokenizer)
        expect.snug(batch, tokenizer)
    stored = [plain(row.get("labels", row.get("label"))) for row in rows]
    with visit.stage("batch" if None in stored or stored == wanted.labels else "rows"):
        _expect_labels(batch, wanted, tokenizer, model)
    with visit.stage("forward"), torch.no_grad():
        # The labels are known to be right by now, and a loss over GPT-2's vocabulary is costly.
        inputs = {name: value for name, value in batch.items() if name != "labels"}
        with trial.attempt("Running the model on your batch", diagnosis=diagnosis):
            model.base_model(**inputs)
    trial.picture = draw(batch, tokenizer, title="Your last batch", label_names=_names(model))


def _rows_and_collator(trial: Trial, *arguments: Any) -> tuple[list[Any], Any]:
    with expect.explained(EMPTY_CELL):
        returned = trial.call(*arguments, known=SURPRISES)
    wanted = "two things: the tokenized rows, then a collator"
    expect.kind(returned, tuple, wanted)
    if len(returned) != 2 or not callable(returned[1]):
        seen = ", ".join(f"`{type(part).__name__}`" for part in returned)
        raise Mistake("wrong-type", "That is not rows and a collator.", seen=seen, expected=wanted)
    if isinstance(returned[1], type):
        raise Mistake(
            "collator-is-a-class",
            f"`{returned[1].__name__}` is a class, and not yet a collator.",
            expected="an object made from that class, with the tokenizer",
        )
    with trial.attempt("Reading your rows"):
        rows = list(returned[0])
    for row in rows:
        expect.kind(row, Mapping, "rows that are dicts, as a `Dataset`'s are")
        expect.columns(row, ["input_ids"])
    return rows, returned[1]


def _expect_ids(rows: list[Any], wanted: Wanted, tokenizer: Any, model: Any) -> None:
    ids = [plain(row["input_ids"]) for row in rows]
    if len(ids) > len(wanted.ids):
        raise Mistake(
            "unusable-row-kept",
            "There are more rows than the table has usable ones.",
            seen=f"{len(ids)} rows",
            expected=f"{len(wanted.ids)} rows",
            suggests="A row that can't be used was kept or patched up. Nothing raises, but the "
            "model learns from something that nobody meant.",
        )
    limit = model.config.max_position_embeddings
    for index, row in enumerate(ids):
        if len(row) > limit:
            raise Mistake(
                "sequence-too-long",
                "A row is longer than this model can read.",
                seen=f"{len(row)} tokens in row {index}",
                expected=f"at most {limit}",
                suggests="The limit belongs to the model. The tokenizer may believe in another.",
            )
    if len(ids) == len(wanted.ids) and wanted.ids[0][-1] == tokenizer.eos_token_id:
        _expect_one_eos(ids, tokenizer)
    try:
        expect.same_rows(ids, wanted.ids, tokenizer)
    except Mistake as mistake:
        if mistake.slug in ("rows-changed", "rows-truncated"):
            mistake.suggests = wanted.row_rule
        raise


def _expect_one_eos(ids: list[list[int]], tokenizer: Any) -> None:
    eos = tokenizer.eos_token_id
    for index, row in enumerate(ids):
        if row[-1:] != [eos] or row[-2:] == [eos, eos]:
            missing = row[-1:] != [eos]
            raise Mistake(
                "eos-missing" if missing else "double-special-tokens",
                "A row doesn't end in EOS." if missing else "A row ends in more than one EOS.",
                seen=f"row {index}",
                expected="exactly one, after the last token of text",
                suggests="It was never added, or was cut off again."
                if missing
                else "It was added to a text that already had one, or the row is padded.",
                picture=draw([row], tokenizer, mark=[(0, len(row) - 1)]),
            )


def _names(model: Any) -> list[str] | None:
    return None if model.can_generate() else [*model.config.id2label.values()]


def _expect_labels(batch: Any, wanted: Wanted, tokenizer: Any, model: Any) -> None:
    labels, mask = batch["labels"], batch["attention_mask"]
    per_token = isinstance(wanted.labels[0], list)
    right = torch.full_like(mask.long(), -100) if per_token else torch.tensor(wanted.labels)
    if per_token:
        right[mask.bool()] = torch.tensor([label for row in wanted.labels for label in row])
    if labels.shape != right.shape or labels.dtype != torch.int64:
        raise Mistake(
            "labels-wrong-shape",
            f"`labels` doesn't hold one whole number for each {'token' if per_token else 'row'}.",
            seen=describe(labels),
            expected=describe(right),
        )
    if torch.equal(labels, right):
        return
    place = tuple((labels != right).nonzero()[0].tolist())
    got, want = int(labels[place]), int(right[place])
    if per_token and not mask[place]:
        slug, symptom = "pad-in-labels", "The model would be graded on the padding."
        cause = "The mask hides padding from the model, but only -100 hides it from the loss."
    else:
        slug, symptom, cause = wanted.label_fault(got, want)
    names = _names(model)
    spelled = {number: f"{number} ({name})" for number, name in enumerate(names or ())}
    raise Mistake(
        slug,
        symptom,
        seen=f"label {spelled.get(got, got)} at row {place[0]}"
        + (f", position {place[1]}" if per_token else ""),
        expected=spelled.get(want, str(want)),
        suggests=cause,
        picture=draw(
            batch,
            tokenizer,
            mark=[(place[0], place[1] if per_token else 0)],
            label_names=names,
        ),
    )
