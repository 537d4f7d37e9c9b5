"""Which positions the loss counts. These faults raise nothing: the model learns the wrong thing."""

from collections.abc import Iterator

import numpy as np

from grader.diagnosis.batch import Line, run_length
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, count, name_rows
from grader.diagnosis.values import IDS, IGNORE, MASK

_NOWHERE = np.zeros(0, int)


def check(case: Case) -> Iterator[Finding]:
    if not case.trains or not case.labelled:
        return
    yield from _all_masked(case)
    if case.task in ("causal", "masked", "seq2seq"):
        yield from _overwritten(case)
    if case.task in ("causal", "masked", "seq2seq", "tag"):
        yield from _padding(case)


def _was_overwritten(case: Case, line: Line) -> bool:
    stored, ids = line.stored_labels, line.stored(IDS)
    if len(stored) < 2 or not ids or not line.per_token or len(ids) > len(line.ids):
        return False
    if len(stored) != len(ids):
        mask = line.stored(MASK) or [1] * len(ids)
        text = [token for token, seen in zip(ids, mask, strict=False) if seen]
        foreign = set(stored) - {IGNORE, *text, *case.ends}
        return bool(foreign) and line.targets.tolist() in (text, text[:-1])
    start = 0 if len(ids) == len(line.ids) else int(line.real.argmax())
    now, real = line.labels[start : start + len(ids)], line.real[start : start + len(ids)]
    if len(now) != len(ids):
        return False
    # Gaining the first token or a special one as a target changes nothing that was meant.
    gained = real & (now != stored) & (now == ids) & ~np.isin(now, list(case.specials))
    return bool(gained[1:].any())


def _overwritten(case: Case) -> Iterator[Finding]:
    if lost := [line for line in case.labelled if _was_overwritten(case, line)]:
        line = lost[0]
        before = sum(label != IGNORE for label in line.stored_labels)
        yield case.about(
            "labels-overwritten",
            lost,
            "The collator throws away the labels in the rows and makes its own from `input_ids`. "
            f"Row {line.number} goes in with {count(before, 'target')} of your choosing, and comes "
            f"out with {len(line.targets)} of the collator's.",
            "collator = DataCollatorForSeq2Seq(tokenizer)  # keeps your labels, and pads with -100",
        )


def _all_masked(case: Case) -> Iterator[Finding]:
    lines, causal = case.labelled, case.task == "causal"
    # A causal model never predicts the first label, so one token alone has no target anyway.
    empty = [
        line
        for line in lines
        if (line.labels[causal:] == IGNORE).all() and len(line.tokens) > causal
    ]
    everything = len(empty) == len(lines)
    if not empty or (case.model and "labels" not in case.model.parameters):
        return
    # Random masking spares a short row now and then.
    by_chance = case.task == "masked" or (case.task is None and not empty[0].stored_labels)
    if by_chance and not (everything and sum(len(line.tokens) for line in lines) > 80):
        return
    name, rows = case.label_column, [line.number for line in empty]
    rows = case.everywhere(name, rows, lambda column: column.high == IGNORE)
    fix = (
        "# Raise max_length, or cut the prompt rather than the answer. To drop these rows:\n"
        f'dataset = dataset.filter(lambda row: any(x != -100 for x in row["{name}"]))'
    )
    yield Finding(
        "all-labels-masked",
        f"Every label is -100 in {name_rows(rows)}, so there is nothing to learn there. A batch of "
        "such rows has a loss of NaN, which Trainer reports as 0.",
        "collator = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.15)"
        if by_chance
        else fix,
        "error" if everything else "warning",
        name,
        rows,
        evidence=empty[0].evidence(),
    )


def _padded_targets(case: Case, line: Line) -> np.ndarray:
    labels, pad = line.labels, case.special("pad")
    counted = np.flatnonzero(labels != IGNORE)
    if case.task != "seq2seq":
        places = counted[~line.real[counted]] if line.per_token else _NOWHERE
        # Keeping the first padding token as the end of the text is a known trick.
        return _NOWHERE if len(places) == 1 and labels[places[0]] in case.ends else places
    if len(counted) < 2:
        return _NOWHERE
    for edge in (counted[::-1], counted):
        token = labels[edge[0]]
        run = run_length(labels[edge], token)
        sure = token == pad and pad not in case.ends and case.tokenizer is not None and edge[0] > 0
        # What pads the inputs is padding here too, though no tokenizer says so.
        sure |= pad is None and run > 2 and token in line.ids[~line.real]
        if sure or (run > 1 + (token in case.ends) and token in (0, pad, *case.ends)):
            return np.sort(edge[: run - (token in case.ends)])
    return _NOWHERE


def _padding(case: Case) -> Iterator[Finding]:
    padded = [
        (line, places) for line in case.labelled if len(places := _padded_targets(case, line))
    ]
    if not padded:
        return
    line, places = padded[0]
    if (line.labels[places[0]] < 0 and case.model) or not _loss_counts(case, line, places):
        return
    share = sum(len(found) for _, found in padded) / sum(len(x.targets) for x in case.labelled)
    fix = 'batch["labels"] = batch["labels"].masked_fill(batch["attention_mask"] == 0, -100)'
    if case.task == "seq2seq":
        fix = (
            "labels[labels == tokenizer.pad_token_id] = -100\n"
            "# Or leave the targets unpadded, and use DataCollatorForSeq2Seq(tokenizer)."
        )
    yield case.about(
        "pad-in-labels",
        [line for line, _ in padded],
        f"Row {line.number} has the label {line.labels[places[0]]} at "
        f"{count(len(places), 'padding position')}, and the loss counts those like any other. "
        f"Padding makes up {share:.0%} of the targets tried, so the loss looks better than it is.",
        fix,
        () if case.task == "seq2seq" else places,
    )


def _loss_counts(case: Case, line: Line, places: np.ndarray) -> bool:
    """A loss of the user's own may skip padding in its own way."""
    model, loss, batch = case.model, case.pipeline.custom_loss, line.trial.batch
    if model is None or (model.task and loss is None):
        return True
    labels = batch["labels"].cpu().clone()
    labels[line.place, places[places < labels.shape[-1]]] = IGNORE
    before, after = (model.attempt(b, "loss", loss) for b in (batch, batch | {"labels": labels}))
    return before is not None and after is not None and bool(before != after)
