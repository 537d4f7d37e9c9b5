"""Does each label sit on the token that it is meant for?"""

from collections.abc import Iterator

import numpy as np

from grader.diagnosis.batch import Line
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding
from grader.diagnosis.rules import shared
from grader.diagnosis.values import IDS, IGNORE


def check(case: Case) -> Iterator[Finding]:
    rules = {
        "tag": (_wrong_width, _opposite_sides, _tags_padded_by_the_collator, _tags_in_a_block),
        "masked": (_wrong_width, _opposite_sides),
        "causal": (_shifted, _wrong_width, _opposite_sides, _not_copies),
        "seq2seq": (_decoder_shifted,),
    }
    for rule in rules.get(case.task or "", ()) if case.trains and case.labelled else ():
        if finding := rule(case):
            yield finding
            return


def _miscounted(case: Case, lines: list[Line], labels: int, tokens: int) -> Finding:
    finding = shared.miscounted(case, [line.number for line in lines], labels, tokens)
    finding.severity = "error" if case.model else "warning"
    finding.evidence = lines[0].evidence()
    return finding


def _wrong_width(case: Case) -> Finding | None:
    odd = [line for line in case.labelled if not line.per_token]
    if not odd or case.pipeline.custom_loss:
        return None
    if not (case.model and case.model.standard):
        # Small numbers are tags only if the vocabulary is large, and their count follows the text.
        counts = {len(line.targets) for line in odd}
        fits = all(len(line.targets) <= len(line.tokens) for line in odd)
        if (
            case.model
            or case.tokenizer is None
            or len(case.tokenizer) < 1000
            or len(counts) < 4
            or not fits
        ):
            return None
    for trial in case.trials:
        trial.unsafe = True
    line = odd[0]
    labels, tokens = len(line.stored_labels), len(line.stored(IDS))
    if not labels or not tokens or labels == tokens:
        labels, tokens = len(line.labels), len(line.ids)
    return _miscounted(case, odd, labels, tokens)


def _opposite_sides(case: Case) -> Finding | None:
    padded = [line for line in case.labelled if line.per_token and (~line.real).sum() > 1]
    crossed = [
        line
        for line in padded
        if (line.labels[~line.real] != IGNORE).any()
        and (line.labels[~line.real[::-1]] == IGNORE).all()
    ]
    # One value on all the padding is a filler, not labels that have slipped there.
    on_padding = {label for line in crossed for label in line.labels[~line.real].tolist()}
    if len(crossed) < len(padded) / 2 or len(on_padding - {IGNORE}) < 2:
        return None
    return case.about(
        "labels-misaligned",
        crossed,
        f"In row {crossed[0].number}, the tokens are padded on one side and the labels on the "
        "other, so each label sits on the wrong token.",
        "collator = DataCollatorForSeq2Seq(tokenizer)  # pads both on tokenizer.padding_side",
        severity="error",
    )


def _tags_padded_by_the_collator(case: Case) -> Finding | None:
    odd = []
    for line in case.labelled:
        stored, ids, now = line.stored_labels, line.stored(IDS), line.labels.tolist()
        miscounted = (
            line.per_token and stored and ids and len(stored) not in (len(ids), len(line.tokens))
        )
        # A collator that aligns the tags itself doesn't leave them as they were, in a block.
        if miscounted and stored[: len(now)] in (now[: len(stored)], now[-len(stored) :]):
            odd.append(line)
    if not odd:
        return None
    return _miscounted(case, odd, len(odd[0].stored_labels), len(odd[0].tokens))


def _tags_in_a_block(case: Case) -> Finding | None:
    """Word tags that were padded by hand: one unbroken run, then words without a tag."""
    short = []
    heads = {
        token
        for line in case.labelled
        if line.per_token
        for token in line.ids[line.labels != IGNORE].tolist()
    }
    for line in case.labelled:
        if not line.per_token or (line.labels[line.real] == IGNORE).all():
            continue
        tagged = np.flatnonzero(line.labels[line.real] != IGNORE)
        if tagged[-1] - tagged[0] + 1 != len(tagged) or tagged[0] > 1:
            return None
        rest = line.tokens[tagged[-1] + 1 :]
        # The first token has a tag and the last has none, though both are special.
        lopsided = tagged[0] == 0 and len(rest) > 0 and {*line.tokens[[0, -1]]} <= case.specials
        if lopsided or (len(rest) > 1 and _holds_a_word(case, rest, heads)):
            short.append(line)
    if not short or (case.tokenizer is None and len(short) <= len(case.labelled) / 3):
        return None
    finding = _miscounted(case, short, len(short[0].targets), len(short[0].tokens))
    finding.severity = "warning"
    return finding


def _holds_a_word(case: Case, tokens: np.ndarray, heads: set[int]) -> bool:
    """`heads` are the tokens that have a tag somewhere, as the later pieces of words don't."""
    if case.tokenizer is None:
        return not heads.isdisjoint(tokens.tolist())
    if any(token in case.specials for token in tokens[:-1]):
        return False
    return any(case.starts_a_word(token) for token in tokens if token not in case.specials)


def _shifted(case: Case) -> Finding | None:
    lines, model = [line for line in case.labelled if len(line.targets)], case.model
    step = next((step for step in (0, 1, -1) if case.agreement(step) > 0.9), 0)
    if not step or lines[0].trial.guessed or case.pipeline.custom_loss:
        return None
    if model and not model.shifts_labels:
        return None
    for trial in case.trials:
        trial.unsafe |= not all(line.per_token for line in lines)
    held, effect = (
        ("next", "the token after next")
        if step > 0
        else ("previous", "the token that it has just been shown")
    )
    return case.about(
        "double-shift",
        lines,
        f"Each label is the {held} token, so the labels have been shifted by hand, and the model "
        f"shifts them again. It is being trained to predict {effect}.",
        "labels = list(input_ids)  # unshifted: the model shifts them itself",
        severity="error" if model else "warning",
    )


def _not_copies(case: Case) -> Finding | None:
    if case.pipeline.custom_loss or max(case.agreement(), case.agreement(1)) > 0.9:
        return None
    wrong = {
        line: places
        for line in case.labelled
        if line.per_token
        and len(
            places := np.flatnonzero(
                (line.labels != line.ids) & (line.labels != IGNORE) & line.real
            )
        )
    }
    if not wrong:
        return None
    line, places = next(iter(wrong.items()))
    return case.about(
        "labels-misaligned",
        list(wrong),
        "For a causal model, each label is either -100 or the token at the same position. In row "
        f"{line.number}, position {places[0]} has the token {case.token(line.ids[places[0]])} and "
        f"the label {case.token(line.labels[places[0]])}.",
        shared.ANSWER_LABELS,
        places,
    )


def _decoder_shifted(case: Case) -> Finding | None:
    """The decoder should be shown the labels one step late: no sooner, and no later."""
    lines, trial = case.labelled, case.labelled[0].trial
    labels, shown = trial.array("labels"), trial.array("decoder_input_ids")
    start = case.model.setting("decoder_start_token_id") if case.model else None
    fix = (
        "# Pass the targets as they are; the model makes decoder_input_ids from them.\n"
        'batch.pop("decoder_input_ids", None)'
    )

    def lags(steps: int) -> bool:
        early = labels[:, : labels.shape[1] - steps]
        counted = early != IGNORE
        return bool(counted.sum() > 4 and (early == shown[:, steps:])[counted].all())

    if shown is not None and shown.shape == labels.shape and not lags(1):
        if lags(0):
            message = (
                "`decoder_input_ids` equals `labels`, so the decoder is shown "
                "each token that it is asked to predict."
            )
            return case.about("labels-misaligned", lines, message, fix, severity="error")
        if lags(2):
            message = (
                "`decoder_input_ids` lags two steps behind `labels`, so the model is "
                "trained to predict the token after next."
            )
            return case.about("double-shift", lines, message, fix, severity="error")
    opener = start is None or start in (case.special("bos"), case.special("cls"))
    if not opener and all(
        len(line.targets) > 1 and line.labels[0] == start != line.labels[1] for line in lines
    ):
        message = (
            "The labels begin with the decoder's start token, as if shifted already, "
            "and the model shifts them again."
        )
        return case.about("double-shift", lines, message, fix)
    return None
