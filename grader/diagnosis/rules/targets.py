"""Faults in per-token labels that raise nothing: the model trains, and learns the wrong thing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from grader.diagnosis.batch import Line, run_length
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, Severity, count, name_rows
from grader.diagnosis.rules import shared
from grader.diagnosis.values import IDS, IGNORE, MASK

_MASK_BY_POSITION = (
    'batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)'
)


def check(case: Case) -> Iterator[Finding]:
    if not case.trains or case.found("task-mismatch"):
        return
    yield from _all_masked(case)
    if case.task in ("causal", "masked", "seq2seq", "tag") and case.labelled:
        yield from _overwritten(case)
        yield from _padding(case)
        if case.task == "tag":
            yield from _tags_misaligned(case)
        elif case.task != "seq2seq":
            yield from _copies_misaligned(case)
        if case.task in ("causal", "seq2seq"):
            yield from _ending(case)


def _labels(line: Line) -> np.ndarray:
    assert line.labels is not None
    return line.labels


def _about(case: Case, cause: str, lines: list[Line], message: str, fix: str, marks: Any = (), severity: Severity = "warning") -> Finding:
    rows = [line.number for line in lines]
    return Finding(cause, message, fix, severity, case.label_column, rows, evidence=lines[0].evidence(marks))


def _overwritten(case: Case) -> Iterator[Finding]:
    lost = []
    for line in case.labelled:
        stored, ids = line.stored_labels, line.stored(IDS)
        if not stored or not ids or len(stored) < 2 or not line.per_token or len(ids) > len(line.ids):
            continue
        wanted = [label for label in stored if label != IGNORE]
        copy = len(stored) == len(ids) and wanted == [t for t, m in zip(ids, line.stored(MASK) or [1] * len(ids), strict=False) if m]
        if copy or stored == ids or case.task == "tag":
            continue
        got = line.targets.tolist()
        # Other collators may trim labels, or add an end; this one brings back tokens of the text.
        if len(stored) == len(ids) and line.real.any():
            start = 0 if len(ids) == len(line.ids) else int(line.real.argmax())
            now = _labels(line)[start : start + len(ids)]
            own = line.real[start : start + len(ids)] & ~np.isin(now, list(case.ends))
            if len(now) == len(ids) and (own & (now != IGNORE) & (now != stored) & ((now == ids) | (case.task == "masked"))).any():
                lost.append(line)
        elif got[: len(ids) - 1] == ids[:-1] and not set(wanted) <= set(got) | case.specials or (got == ids and wanted != ids):
            lost.append(line)
    if lost:
        line = lost[0]
        before = sum(label != IGNORE for label in line.stored_labels or ())
        yield _about(
            case,
            "labels-overwritten",
            lost,
            f"The collator throws away the labels in the rows and makes its own from `input_ids`. "
            f"Row {line.number} goes in with {count(before, 'target')} and comes out with "
            f"{len(line.targets)}, which are not the ones that you chose.",
            "collator = DataCollatorForSeq2Seq(tokenizer)  # pads your labels with -100, and keeps them",
        )


def _all_masked(case: Case) -> Iterator[Finding]:
    lines = case.labelled
    empty = [line for line in lines if not len(line.targets)]
    if case.task == "causal":
        # The first label is never predicted; a lone end token is the business of eos-masked.
        empty = [line for line in lines if (_labels(line)[1:] == IGNORE).all() and len(line.tokens) > 1]
    everything = len(empty) == len(lines)
    if not empty or (case.model and "labels" not in case.model.parameters):
        return
    # Random masking spares a short row now and then.
    by_chance = case.task == "masked" or (case.task is None and case.special("mask") is not None)
    if by_chance and not (everything and sum(len(line.tokens) for line in lines) > 80):
        return
    rows = case.everywhere(case.label_column, [line.number for line in empty], lambda c: (c.high == IGNORE) & (c.length > 0))
    finding = _about(
        case,
        "all-labels-masked",
        empty,
        f"Every label is -100 in {name_rows(rows)}, so there is nothing to learn there. A batch of "
        "such rows has a loss of NaN, which Trainer reports as 0.",
        "# Raise max_length, or cut the prompt rather than the answer. To drop these rows:\n"
        f'dataset = dataset.filter(lambda row: any(x != -100 for x in row["{case.label_column}"]))',
        severity="error" if everything else "warning",
    )
    finding.rows = rows[:1000]
    yield finding


def _padded_targets(case: Case, line: Line) -> np.ndarray:
    labels, pad = _labels(line), case.special("pad")
    if case.task != "seq2seq":
        places = np.flatnonzero((labels != IGNORE) & ~line.real) if line.per_token else np.zeros(0, int)
        # Keeping the first padding token as the end of the text is a known trick.
        return places[:0] if len(places) == 1 and labels[places[0]] in case.ends else places
    if pad is not None and pad not in case.ends:
        places = np.flatnonzero(labels == pad)
        if len(places) and (labels[places[-1] + 1 :] == IGNORE).all():
            return places[places > 0]
    places = np.flatnonzero(labels != IGNORE)
    run = run_length(labels[places][::-1], labels[places[-1]]) if len(places) else 0
    repeated = run > 2 and (labels[places[-1]] in (0, pad) or labels[places[-1]] in case.ends)
    return places[len(places) - run + 1 :] if repeated else places[:0]


def _padding(case: Case) -> Iterator[Finding]:
    padded = [(line, places) for line in case.labelled if len(places := _padded_targets(case, line))]
    if not padded or case.found("label-out-of-range"):
        return
    line, places = padded[0]
    if case.model and not case.model.standard and not _loss_counts(case, line, places):
        return
    total = sum(len(each.targets) for each in case.labelled)
    share = sum(len(places) for _, places in padded) / total
    fixes = {
        "seq2seq": "labels[labels == tokenizer.pad_token_id] = -100\n# or leave the targets unpadded, and use DataCollatorForSeq2Seq(tokenizer)",
    }
    yield _about(
        case,
        "pad-in-labels",
        [line for line, _ in padded],
        f"In row {line.number}, {count(len(places), 'padding position')} "
        f"{'has' if len(places) == 1 else 'have'} the label {_labels(line)[places[0]]}, which the loss counts like any other. "
        f"Padding makes up {share:.0%} of the targets tried, so the loss looks better than it is.",
        fixes.get(case.task or "", 'batch["labels"][batch["attention_mask"] == 0] = -100'),
        places if line.per_token and case.task != "seq2seq" else (),
    )


def _loss_counts(case: Case, line: Line, places: np.ndarray) -> bool:
    """A model of the user's own may skip padding in its own way."""
    assert case.model is not None
    batch = line.trial.batch
    labels = batch["labels"].cpu().clone()
    labels[line.place, places] = IGNORE
    before, after = (case.model.attempt(b, "loss") for b in (batch, batch | {"labels": labels}))
    return before is not None and after is not None and bool(before != after)


def _miscounted(case: Case, lines: list[Line], labels: int, tokens: int, severity: Severity) -> Finding:
    finding = shared.miscounted(case.label_column, [line.number for line in lines], labels, tokens, severity)
    finding.evidence = lines[0].evidence()
    if case.task != "tag":
        finding.fix = "input_ids = prompt_ids + answer_ids\nlabels = [-100] * len(prompt_ids) + answer_ids"
    return finding


def _wrong_width(case: Case) -> Finding | None:
    odd = [line for line in case.labelled if not line.per_token]
    if not odd:
        return None
    for trial in case.trials:
        trial.unsafe = True
    return _miscounted(case, odd, len(_labels(odd[0])), len(odd[0].ids), "error" if case.model else "warning")


def _opposite_sides(case: Case) -> Finding | None:
    """Labels as many as the tokens, but padded at the other end."""
    crossed = [
        line
        for line in case.labelled
        if line.real[0] != line.real[-1]
        and (_labels(line)[~line.real] != IGNORE).any()
        and (_labels(line)[~line.real[::-1]] == IGNORE).all()
        and (~line.real).sum() > 1
    ]
    if len(crossed) < max(1, sum(not line.real.all() for line in case.labelled) / 2):
        return None
    return _about(
        case, "labels-misaligned", crossed,
        f"In row {crossed[0].number}, the tokens are padded on one side and the labels on the other, so each label sits on the wrong token.",
        "collator = DataCollatorForSeq2Seq(tokenizer)  # pads both on tokenizer.padding_side",
        severity="error",
    )


def _tags_misaligned(case: Case) -> Iterator[Finding]:
    if case.model is None and not all(line.per_token for line in case.labelled):
        return
    if finding := _wrong_width(case) or _opposite_sides(case):
        yield finding
        return
    odd = []
    for line in case.labelled:
        stored, ids = line.stored_labels, line.stored(IDS)
        if stored and ids and len(stored) not in (len(ids), len(line.tokens)):
            # A collator that aligns the tags itself doesn't leave them as they were, in a block.
            now = _labels(line).tolist()
            if stored[: len(now)] in (now[: len(stored)], now[-len(stored) :]):
                odd.append(line)
    if odd:
        yield _miscounted(case, odd, len(odd[0].stored_labels or ()), len(odd[0].stored(IDS) or ()), "error")
        return
    yield from _tags_in_a_block(case)


def _tags_in_a_block(case: Case) -> Iterator[Finding]:
    """Word tags that were padded by hand: one unbroken run, then words without a tag."""
    short = []
    for line in case.labelled:
        tagged = np.flatnonzero(_labels(line)[line.real] != IGNORE)
        if not len(tagged):
            continue
        if tagged[-1] - tagged[0] + 1 != len(tagged) or tagged[0] > 1:
            return
        rest = line.tokens[tagged[-1] + 1 :]
        if len(rest) > 1 and _holds_a_word(case, rest):
            short.append(line)
    if short and (case.tokenizer is not None or len(short) > len(case.labelled) / 3):
        line = short[0]
        yield _miscounted(case, short, len(line.targets), len(line.tokens), "warning")


def _holds_a_word(case: Case, tokens: np.ndarray) -> bool:
    if case.tokenizer is None:
        return True
    if any(token in case.specials for token in tokens[:-1]):
        return False
    words = [int(token) for token in tokens if token not in case.specials]
    # Decoded after a copy of itself, a piece that starts a word brings a space with it.
    return any(" " in case.tokenizer.decode([t, t], clean_up_tokenization_spaces=False).strip() for t in words)


def _copies_misaligned(case: Case) -> Iterator[Finding]:
    if finding := _wrong_width(case) or _opposite_sides(case):
        yield finding
        return
    lines = [line for line in case.labelled if len(line.targets)]
    if case.task != "causal" or not lines or case.agreement() > 0.9:
        return
    model, line = case.model, lines[0]
    if case.agreement(1) > 0.9:
        known = torch.tensor([4, 5, 6, 7])
        if line.trial.guessed or case.pipeline.custom_loss or (model and not model.shifts_labels(known)):
            return
        yield _about(
            case, "double-shift", lines,
            "Each label is already the next token, and the model shifts labels by one again. "
            "It is being trained to predict the token after next.",
            'labels = list(input_ids)  # not input_ids[1:]: the model shifts them itself',
            severity="error" if model else "warning",
        )
        return
    differ = [each for each in lines if ((_labels(each) != each.ids) & (_labels(each) != IGNORE) & each.real).any()]
    if differ and not case.pipeline.custom_loss:
        line = differ[0]
        places = np.flatnonzero((_labels(line) != line.ids) & (_labels(line) != IGNORE) & line.real)
        yield _about(
            case, "labels-misaligned", differ,
            f"For a causal model, each label is either -100 or the token at the same position. In row "
            f"{line.number}, position {places[0]} has the token {case.token(line.ids[places[0]])} and the label {case.token(_labels(line)[places[0]])}.",
            "input_ids = prompt_ids + answer_ids\nlabels = [-100] * len(prompt_ids) + answer_ids",
            places,
        )


def _ending(case: Case) -> Iterator[Finding]:
    lines = [line for line in case.labelled if len(line.targets)]
    causal = case.task == "causal"
    if not lines or not case.ends:
        return
    # A chat template ends a turn with a token of its own, sometimes followed by a newline.
    stops = list(case.ends | (case.specials - {case.special("unk"), case.special("pad")}))
    ends = list(case.ends)
    learns = [
        line
        for line in lines
        if np.isin(_labels(line)[causal:], ends).any() or np.isin(line.targets[-2:], stops).any()
    ]
    hidden = []
    for line in lines:
        labels = _labels(line)
        if causal and line.per_token:
            after_target = np.append(False, labels[:-1] != IGNORE)
            places = np.flatnonzero(np.isin(line.ids, ends) & line.real & (labels == IGNORE) & after_target)
        else:
            stored = [label for label in line.stored_labels or () if label != IGNORE]
            places = np.array([len(line.targets)] if stored and stored[-1] in ends else [])
        if len(places) and not np.isin(labels[causal:], ends).any():
            hidden.append((line, places))
    if hidden and len(learns) < len(hidden):
        line, places = hidden[0]
        why = " It is also the padding token, and padding seems to be masked by its id." if case.special("pad") in ends else ""
        yield _about(
            case, "eos-masked", [line for line, _ in hidden],
            f"Row {line.number} ends with {case.token(ends[0])}, but its label there is -100.{why} "
            "The model is never taught to produce that token, so it won't learn to stop.",
            f"# Mask by position, not by id:\n{_MASK_BY_POSITION}",
            places if causal else (),
        )
        return
    if learns or any(np.isin(line.tokens[-1:], ends).any() for line in lines if causal):
        return
    lengths = [len(line.tokens) if causal else len(line.targets) for line in lines]
    # Rows of one length are blocks cut from running text, or were truncated: neither has an end.
    cut = causal and np.mean(np.array(lengths) == max(lengths)) > 0.7
    if cut or (case.tokenizer is None and len({int(line.targets[-1]) for line in lines}) == 1):
        return
    yield _about(
        case, "eos-missing", lines,
        f"None of the {count(len(lines), 'row')} tried has {case.token(ends[0])} among its targets. "
        "The model never sees a text end, so it won't learn to stop.",
        'encoded = tokenizer([text + tokenizer.eos_token for text in texts])' if causal else "tokenizer(sources, text_target=targets)  # adds the end token to the labels",
        np.flatnonzero(lines[0].real)[-1:] if causal else (),
        "warning" if case.tokenizer is not None else "advice",
    )
