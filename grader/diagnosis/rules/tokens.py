"""The model's inputs: token ids, their number, their padding and its mask."""

from collections.abc import Iterator

import numpy as np
import torch

from grader.diagnosis.batch import Line, Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, Severity, count, name_rows
from grader.diagnosis.rules import shared
from grader.diagnosis.values import IDS, MASK

_WASTEFUL_SHARE = 0.5


def check(case: Case) -> Iterator[Finding]:
    for rule in (_empty, _ids, _too_long, _mask, _side, _doubled, _waste):
        yield from rule(case)


def _empty(case: Case) -> Iterator[Finding]:
    empty = [line for line in case.lines if not line.real.any() and not _masked_by_mistake(line)]
    if empty:
        fails = any(len(line.ids) == 0 for line in empty)
        yield shared.empty_rows(case, [line.number for line in empty], "error" if fails else "warning")


def _masked_by_mistake(line: Line) -> bool:
    return len(set(line.ids.tolist())) > 1


def unknown_token(case: Case, name: str, value: int, size: int, rows: list[int]) -> Finding:
    tokenizer = case.tokenizer
    fix = "model.resize_token_embeddings(len(tokenizer))"
    why = ""
    if name == "token_type_ids":
        fix = 'dataset = dataset.remove_columns("token_type_ids")  # or use the model\'s own tokenizer'
    elif value < 0:
        why = " -100 has a meaning in labels only." if value == -100 else ""
        fix = 'labels = batch["input_ids"].clone()  # mask the copy, and pad ids with pad_token_id'
    elif tokenizer is not None and value < len(tokenizer):
        why = f" The tokenizer has {len(tokenizer):,} tokens, and this one is {case.token(value)}."
        if value not in tokenizer.added_tokens_decoder and size < tokenizer.vocab_size:
            fix = "tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)  # the model's own"
    elif tokenizer is not None:
        fix = "# These ids come from another tokenizer. Tokenize again with the model's own."
    return Finding(
        "token-id-out-of-range",
        f"`{name}` holds the id {value} ({name_rows(rows)}), but the model has embeddings only for "
        f"0 to {size - 1}.{why}",
        fix,
        column=name,
        rows=rows,
    )


def _ids(case: Case) -> Iterator[Finding]:
    size = case.model.vocabulary if case.model else None
    if size is None:
        return
    names = [IDS] + ["labels"] * (case.trains and case.task == "seq2seq")
    for name in names:
        rows, worst = [], 0
        for trial in case.trials:
            values = trial.array(name)
            if values is None or values.ndim < 2 or values.dtype.kind != "i":
                continue
            bad = (values >= size) | ((values < 0) & (name == IDS))
            if bad.any():
                worst = worst or int(values[bad][0])
                rows += trial.numbers_of(bad.reshape(len(bad), -1).any(axis=1))
                trial.unsafe = True
        if rows:
            rows = case.everywhere(name, rows, lambda c: (c.high >= size) | ((c.low < 0) & (name == IDS)))
            finding = unknown_token(case, name, worst, size, rows)
            line = next((line for line in case.lines if worst in line.ids), None)
            finding.evidence = line and line.evidence(np.flatnonzero(line.ids == worst))
            yield finding


def too_long(case: Case, name: str, limit: int, width: int, rows: list[int], severity: Severity) -> Finding:
    stored = case.everywhere(name, rows, lambda column: column.length > limit)
    holder = "the model has positions for" if case.model else "the tokenizer's model takes"
    effect = "" if severity == "error" or not case.model else " It will run, on positions that it never learnt."
    return Finding(
        "sequence-too-long",
        f"`{name}` runs to {width:,} tokens ({name_rows(stored)}), but {holder} only {limit:,}.{effect}",
        f"tokenizer(texts, truncation=True, max_length={limit})",
        severity,
        name,
        stored,
    )


def _too_long(case: Case) -> Iterator[Finding]:
    limit, hard = case.model.positions if case.model else (None, False)
    if case.model is None and case.tokenizer is not None:
        limit = case.tokenizer.model_max_length
    if limit is None:
        return
    for name in [IDS] + ["labels"] * (case.trains and case.task == "seq2seq"):
        rows, padded, width = [], [], 0
        for trial in case.trials:
            values, positions = trial.tensor(name), trial.array("position_ids")
            if values is None or values.ndim < 2 or not values.numel():
                continue
            reach = values.shape[-1] if positions is None else int(positions.max()) + 1
            if reach > limit:
                trial.unsafe |= hard
                width, mask = max(width, reach), trial.array(MASK)
                if name == "labels":
                    mask = trial.array(name) >= 0
                lengths = np.full(len(values), reach)
                if mask is not None and mask.shape == values.shape:
                    lengths = mask.sum(-1).reshape(len(mask), -1).max(-1)
                rows += trial.numbers_of(lengths > limit)
                padded += trial.numbers
        if rows or (padded and hard):
            yield too_long(case, name, limit, width, rows or padded, "error" if hard else "warning")


def _mask(case: Case) -> Iterator[Finding]:
    model = case.model
    if model and MASK not in model.parameters:
        return
    exposed = [
        line
        for line in case.lines
        if not line.trial.guessed
        and (
            (not line.real.all() and (line.mask is None or line.mask[~line.real].any()))
            or (line.mask is not None and not line.mask.any() and _masked_by_mistake(line))
        )
    ]
    if not exposed:
        return
    line = max(exposed[:8], key=lambda line: (~line.real).sum())
    batch = line.trial.batch
    others = [name for name in batch if ("mask" in str(name) or "len" in str(name)) and name != "special_tokens_mask"]
    if line.mask is None and others and (MASK in others or not (model and model.standard)):
        return
    # A model that reads from left to right never looks ahead to padding on the right.
    causal = model.looks_left_only if model else case.task == "causal"
    harmless = causal and case.trains and all(each.real[0] and (each.mask is None or each.mask[0]) for each in exposed)
    how = "the batch has no `attention_mask`" if line.mask is None else "its `attention_mask` doesn't mark them with 0"
    if line.mask is None and others:
        how += f" (the model ignores `{others[0]}`)"
    effect = (
        "This model never looks to its right, so training is unharmed; generation would not be."
        if harmless
        else "The model reads padding as text, so a row's result depends on its neighbours in the batch."
    )
    yield Finding(
        "attention-mask-missing",
        f"Row {line.number} has {count(int((~line.real).sum()), 'padding token')}, but {how}. {effect}",
        "# Keep the tokenizer's attention_mask column, and let the collator pad it:\n"
        "collator = DataCollatorWithPadding(tokenizer)\n"
        '# In a collator of your own: batch["attention_mask"] = 1 on tokens, 0 on padding',
        "advice" if harmless else "warning",
        MASK,
        [each.number for each in exposed],
        evidence=line.evidence(np.flatnonzero(~line.real)),
    )


def _side(case: Case) -> Iterator[Finding]:
    if case.trains or (case.model and case.model.setting("is_encoder_decoder")):
        return
    padded = [line for line in case.lines if line.real.any() and not line.real[-1]]
    # With no model to ask, a closing special token shows that the rows are for an encoder.
    if padded and (case.model or not all(line.tokens[-1] in case.specials for line in padded)):
        line = padded[0]
        yield Finding(
            "padding-side",
            f"Row {line.number} ends in {count(int((~line.real).sum()), 'padding token')}. Generation "
            "continues from the last position, so it continues the padding rather than the prompt.",
            'tokenizer.padding_side = "left"',
            "error" if case.model else "warning",
            IDS,
            [each.number for each in padded],
            evidence=line.evidence([len(line.ids) - 1]),
        )


def _doubled(case: Case) -> Iterator[Finding]:
    marks = {case.special(name) for name in ("bos", "cls", "eos", "sep")} - {None}
    views = [(IDS, [(line, line.tokens) for line in case.lines if len(line.tokens) > 2])]
    if case.task == "seq2seq" and case.trains:
        views.append(("labels", [(line, line.targets) for line in case.labelled if len(line.targets) > 2]))
    for name, rows in views:
        for edge, first, second, third in (("starts", 0, 1, 2), ("ends", -1, -2, -3)):
            twice = [(line, t[first]) for line, t in rows if t[first] == t[second] != t[third]]
            if case.tokenizer is not None or len(twice) < max(4, len(rows)):
                twice = [(line, token) for line, token in twice if token in marks]
            # Two separators can meet by chance: in packed text, or after an empty second text.
            opener = edge == "starts" and case.tokenizer is not None and all(t not in case.ends for _, t in twice)
            if not twice or (not opener and len(twice) < len(rows) / 2):
                continue
            line, token = twice[0]
            places = np.flatnonzero(line.real)[[first, second]] if name == IDS else []
            yield Finding(
                "double-special-tokens",
                f"`{name}` {edge} with {case.token(token)} twice in {len(twice):,} of "
                f"{count(len(rows), 'row')} tried. The text seems to hold the token already, and "
                "the tokenizer adds its own. The model was trained with one.",
                "tokenizer(text, add_special_tokens=False)  # or leave the token out of the text",
                "warning",
                name,
                [each.number for each, _ in twice],
                evidence=line.evidence(places),
            )
            break


def _waste(case: Case) -> Iterator[Finding]:
    lines = [line for line in case.lines if line.trial.typical]
    slots = sum(len(line.ids) for line in lines)
    share = 1 - sum(int(line.real.sum()) for line in lines) / slots if slots else 0
    if share <= _WASTEFUL_SHARE or case.found("sequence-too-long", "empty-sequence"):
        return
    fixed = len({len(line.ids) for line in lines}) == 1 and not all(line.real.all() for line in lines)
    yield Finding(
        "wasteful-padding",
        f"{share:.0%} of the positions in the batches tried are padding. The model spends as much "
        "work on each of them as on a real token.",
        f'# Leave out padding="max_length", and pad each batch to its longest row:\n{shared.PAD_IN_COLLATOR}'
        if fixed
        else 'args = TrainingArguments(..., train_sampling_strategy="group_by_length")',
        "advice",
        IDS,
    )
