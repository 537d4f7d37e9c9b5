"""The tokens themselves: are there any, does the model know them, are there too many?"""

from collections.abc import Iterator

import numpy as np
import torch

from grader.diagnosis.batch import Line, narrowed
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, Severity, count, name_rows
from grader.diagnosis.rules import shared
from grader.diagnosis.values import IDS, IGNORE, MASK


def check(case: Case) -> Iterator[Finding]:
    yield from _empty(case)
    for name in [IDS, "labels"] if case.trains and case.task == "seq2seq" else [IDS]:
        yield from _unknown(case, name)
        yield from _too_long(case, name)
        yield from _doubled(case, name)


def _empty(case: Case) -> Iterator[Finding]:
    empty = [line for line in case.lines if not line.real.any() and not line.wrongly_hidden]
    for trial in case.trials:
        ids = trial.tensor(IDS)
        # A tensor made from an empty list is a float one.
        trial.unsafe |= bool(empty) and ids is not None and ids.is_floating_point()
    if empty:
        fails = any(not len(line.ids) or line.trial.unsafe for line in empty)
        rows = [line.number for line in empty]
        yield shared.empty_rows(case, rows, "error" if fails else "warning")


def unknown_token(case: Case, name: str, value: int, size: int, rows: list[int]) -> Finding:
    tokenizer, why = case.tokenizer, ""
    fix = "model.resize_token_embeddings(len(tokenizer))"
    if name == "token_type_ids":
        fix = 'dataset = dataset.remove_columns("token_type_ids")  # this model has no use for them'
    elif value < 0:
        why = " -100 has a meaning in labels only." if value == IGNORE else ""
        fix = 'labels = batch["input_ids"].clone()  # mask the copy, and pad ids with pad_token_id'
    elif tokenizer is not None and value < len(tokenizer):
        why = f" The tokenizer has {len(tokenizer):,} tokens, and this one is {case.token(value)}."
        if value not in tokenizer.added_tokens_decoder:
            fix = "tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)  # the model's own"
    elif tokenizer is not None:
        fix = "# These ids come from another tokenizer. Tokenize again with the model's own."
    else:
        fix += "  # if you added tokens\n# If not, the ids come from another model's tokenizer."
    return Finding(
        "token-id-out-of-range",
        f"`{name}` has ids that the model has no embedding for, in {name_rows(rows)}. One is "
        f"{value}, and the embeddings go from 0 to {size - 1}.{why}",
        fix,
        column=name,
        rows=rows,
    )


def _unknown(case: Case, name: str) -> Iterator[Finding]:
    size = case.model.vocabulary if case.model else None
    if size is None:
        return
    rows, seen, least = [], [], 0 if name == IDS else -np.inf
    for trial in case.trials:
        values = trial.array(name)
        if values is None or values.ndim < 2 or values.dtype.kind != "i":
            continue
        bad = (values >= size) | (values < least)
        if bad.any():
            seen.append(int(values[bad][0]))
            rows += trial.numbers_of(bad.reshape(len(bad), -1).any(axis=1))
            for each in (name, "labels", "decoder_input_ids"):
                if (tensor := trial.tensor(each)) is not None and tensor.ndim > 1:
                    unknown = (tensor >= size) | ((tensor < 0) & (each == IDS))
                    trial.batch[each] = torch.where(unknown, 0, tensor)
    if rows:
        rows = case.everywhere(name, rows, lambda c: (c.high >= size) | (c.low < least))
        finding = unknown_token(case, name, seen[0], size, rows)
        if line := next((line for line in case.lines if seen[0] in line.ids), None):
            finding.evidence = line.evidence(np.flatnonzero(line.ids == seen[0]))
        yield finding


def too_long(
    case: Case, name: str, limit: int, width: int, rows: list[int], severity: Severity
) -> Finding:
    rows = case.everywhere(name, rows, lambda column: column.length > limit)
    holder = "the model has positions for" if case.model else "the tokenizer's model takes"
    runs = " It will run, on positions that it never learnt." * (
        severity != "error" and bool(case.model)
    )
    return Finding(
        "sequence-too-long",
        f"`{name}` runs to {width:,} tokens ({name_rows(rows)}), "
        f"but {holder} only {limit:,}.{runs}",
        f"tokenizer(texts, truncation=True, max_length={limit})",
        severity,
        name,
        rows,
    )


def _too_long(case: Case, name: str) -> Iterator[Finding]:
    limit, hard = case.model.positions if case.model else (None, False)
    if case.model is None and case.tokenizer is not None and case.task != "seq2seq":
        limit = case.tokenizer.model_max_length
    rows, padded, width = [], [], 0
    for trial in case.trials:
        values, positions = trial.array(name), trial.array("position_ids")
        if limit is None or values is None or values.ndim < 2 or not values.size:
            continue
        reach = values.shape[-1] if positions is None else int(positions.max()) + 1
        if reach <= limit:
            continue
        mask = trial.array(MASK) if name == IDS else values >= 0
        lengths = np.full(len(values), reach)
        if mask is not None and mask.shape == values.shape:
            lengths = mask.sum(-1).reshape(len(mask), -1).max(-1)
        rows += trial.numbers_of(lengths > limit)
        padded += trial.numbers
        width = max(width, reach)
        if hard:
            trial.batch = narrowed(trial.batch, limit, name)
    if limit and (rows or (padded and hard)):
        yield too_long(case, name, limit, width, rows or padded, "error" if hard else "warning")


def _doubled(case: Case, name: str) -> Iterator[Finding]:
    marks = {case.special(kind) for kind in ("bos", "cls", "eos", "sep")}
    every = [(line, line.tokens if name == IDS else line.targets) for line in case.lines]
    rows: list[tuple[Line, np.ndarray]] = [(line, ids) for line, ids in every if len(ids) > 2]
    for edge, first, second, third in (("starts", 0, 1, 2), ("ends", -1, -2, -3)):
        twice = [
            (line, ids[first]) for line, ids in rows if ids[first] == ids[second] != ids[third]
        ]
        # Without a tokenizer, a special token is known by standing at the edge of every row.
        universal = len(twice) == len(rows) >= 4 and len({token for _, token in twice}) == 1
        if case.tokenizer is not None or not universal:
            twice = [(line, token) for line, token in twice if token in marks]
        # Two separators can meet by chance: in packed text, or after an empty second text.
        opener = edge == "starts" and case.tokenizer is not None
        opener = opener and not any(token in case.ends for _, token in twice)
        if twice and (opener or len(twice) > 0.7 * len(rows)):
            line, token = twice[0]
            places = np.flatnonzero(line.real)[[first, second]] if name == IDS else ()
            yield Finding(
                "double-special-tokens",
                f"`{name}` {edge} with {case.token(token)} twice in {len(twice):,} of the "
                f"{count(len(rows), 'row')} tried. The text seems to hold the token already, and "
                "the tokenizer adds its own. The model was trained with one.",
                "tokenizer(text, add_special_tokens=False)  # or leave the token out of the text",
                "warning",
                name,
                [each.number for each, _ in twice],
                evidence=line.evidence(places),
            )
            return
