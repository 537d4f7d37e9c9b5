"""Will the model learn to stop?"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from grader.diagnosis.batch import Line
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, count
from grader.diagnosis.values import IDS, IGNORE, MASK


def check(case: Case) -> Iterator[Finding]:
    if not case.trains or case.task not in ("causal", "seq2seq") or not case.ends:
        return
    causal, ends = case.task == "causal", sorted(case.ends)
    lines = [line for line in case.labelled if len(line.targets) and (line.per_token or not causal)]
    # A chat template ends a turn with a token of its own, sometimes followed by a newline.
    stops = case.ends | (case.specials - {case.special("unk"), case.special("pad")})
    taught = [line for line in lines if case.ends.intersection(line.labels[causal:].tolist())]
    learning = {
        *taught,
        *(line for line in lines if stops.intersection(line.targets[-2:].tolist())),
    }
    hidden = {
        line: places for line in lines if (places := _hidden_ends(case, line, causal)) is not None
    }
    hidden = {line: places for line, places in hidden.items() if line not in taught}
    if len(hidden) > len(learning):
        line, places = next(iter(hidden.items()))
        shared = " It is also the padding token, and padding seems to be masked by its id."
        yield case.about(
            "eos-masked",
            list(hidden),
            f"In row {line.number}, a text ends with {case.token(ends[0])}, but the label there is "
            f"-100.{shared * (case.special('pad') in ends)} The model is never taught to produce "
            "that token, so it won't learn to stop.",
            "# Mask by position, not by id:\n"
            'batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)'
            if causal and not line.stored_labels
            else "# Leave the end token in the labels, and let the collator pad them with -100:\n"
            "collator = DataCollatorForSeq2Seq(tokenizer)",
            places,
        )
    elif lines and not learning and not hidden:
        yield from _missing(case, lines, causal)


def _hidden_ends(case: Case, line: Line, causal: bool) -> list[int] | None:
    """The positions of end tokens that follow a target but aren't one; None if there are none."""
    if not causal:
        stored = [label for label in line.stored_labels if label != IGNORE]
        return [] if stored and stored[-1] in case.ends else None
    after_target = np.append(False, line.labels[:-1] != IGNORE)
    # A mask that is made by id hides the text's own end token along with the padding.
    stored, real = line.stored(IDS), line.real.copy()
    if stored and sum(line.stored(MASK) or [len(stored)]) == real.sum() + 1:
        real[1:] |= line.real[:-1]
    ends = np.isin(line.ids, list(case.ends)) & real
    return np.flatnonzero(ends & after_target & (line.labels == IGNORE)).tolist() or None


def _missing(case: Case, lines: list[Line], causal: bool) -> Iterator[Finding]:
    lengths = np.array([len(line.tokens if causal else line.targets) for line in lines])
    full = (lengths == lengths.max()).mean() > 0.7
    if causal and (
        (full and not _are_whole_texts(case, lines))
        or any(line.tokens[-1] in case.ends for line in lines)
    ):
        return
    if case.tokenizer is None and _may_have_another_end(case, lines):
        return
    fix = "tokenizer(sources, text_target=targets)  # adds the end token to the labels"
    if causal:
        fix = "encoded = tokenizer([text + tokenizer.eos_token for text in texts])"
    if full:
        fix += "\n# Most rows have one length: if they were truncated, that cuts the token off."
    yield case.about(
        "eos-missing",
        lines,
        f"The end-of-text token, {case.token(min(case.ends))}, is a target in none of the "
        f"{count(len(lines), 'row')} tried. The model never sees a text end, "
        "so it won't learn to stop.",
        fix,
        np.flatnonzero(lines[0].real)[-1:] if causal else (),
    )


def _may_have_another_end(case: Case, lines: list[Line]) -> bool:
    """Without a tokenizer, a token that closes most rows may be the one that is meant."""
    size, end = (case.model.vocabulary if case.model else None) or 0, min(case.ends)
    closing = Counter(token for line in lines for token in set(line.targets[-2:].tolist()))
    # Unlike a full stop, a special token lies near its fellows or at an edge of the vocabulary.
    return end >= size or any(
        token < 5 or token > 0.98 * size or abs(token - end) < 256
        for token, rows in closing.items()
        if rows > len(lines) / 2
    )


def _are_whole_texts(case: Case, lines: list[Line]) -> bool:
    """Rows of one length may be blocks cut from running text, which begin anywhere."""
    if (
        not all(line.real.all() for line in lines[:-1])
        and np.mean([not x.real.all() for x in lines]) > 0.5
    ):
        return True
    if case.tokenizer is None or len(lines) < 8:
        return False
    firsts = [int(line.tokens[0]) for line in lines[:64]]
    inner = [int(line.tokens[len(line.tokens) // 2]) for line in lines[:64]]
    if set(firsts) == {case.special("bos")}:
        return True
    spaced = sum(map(case.starts_a_word, inner)) > 0.4 * len(inner)
    return spaced and not any(map(case.starts_a_word, firsts))
