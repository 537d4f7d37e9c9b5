"""Padding: is it masked, is it on the right side, is there too much of it?"""

from collections.abc import Iterator

import numpy as np

from grader.diagnosis.batch import Line
from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, count
from grader.diagnosis.rules.fixes import pad_each_batch, padding_collator
from grader.diagnosis.values import IDS, MASK

_WASTEFUL_SHARE = 0.5


def check(case: Case) -> Iterator[Finding]:
    for rule in (_mask, _side, _waste):
        yield from rule(case)


def _exposed(line: Line) -> bool:
    if line.trial.guessed or line.real.all():
        return False
    if not line.real.any():
        return line.wrongly_hidden
    return line.mask is None or bool(line.mask[~line.real].any())


def _mask(case: Case) -> Iterator[Finding]:
    model = case.model
    exposed = [line for line in case.lines if _exposed(line)]
    if not exposed or (model and MASK not in model.parameters):
        return
    line = max(exposed[:8], key=lambda line: (~line.real).sum())
    others = [
        name
        for name in map(str, line.trial.batch)
        if ("mask" in name or "len" in name) and name != "special_tokens_mask"
    ]
    # A mask of another shape, or lengths for a model of the user's own, do the same job.
    if line.mask is None and (MASK in others or (others and not (model and model.standard))):
        return
    how = "its `attention_mask` doesn't tell them from the text"
    if line.mask is None:
        ignored = f" (the model ignores `{others[0]}`)" if others else ""
        how = f"the batch has no `attention_mask`{ignored}"
    causal = model.looks_left_only if model else case.task == "causal"
    harmless = (
        causal
        and case.trains
        and all(each.real[0] and (each.mask is None or each.mask[0]) for each in exposed)
    )
    effect = (
        "This model never looks to its right, so training is unharmed; generation would not be."
        if harmless
        else "The model reads padding as text, so a row's result depends on the rest of its batch."
    )
    yield Finding(
        "attention-mask-missing",
        f"Row {line.number} has {_padding(line)}, but {how}. {effect}",
        _mask_fix(case, line, others),
        "advice" if harmless else "warning",
        MASK,
        [each.number for each in exposed],
        evidence=line.evidence(np.flatnonzero(~line.real)),
    )


def _mask_fix(case: Case, line: Line, others: list[str]) -> str:
    misnamed = [name for name in others if "mask" in name and line.trial.tensor(name) is not None]
    if line.mask is None and misnamed:
        return f'batch["attention_mask"] = batch.pop("{misnamed[0]}")'
    if _padded_beforehand(line) and not line.stored(MASK):
        # A padding collator would take the stored padding for text.
        return (
            "# Keep the attention_mask that the tokenizer returns, or make it again:\n"
            'batch["attention_mask"] = (batch["input_ids"] != tokenizer.pad_token_id).long()'
        )
    return (
        "# Keep the tokenizer's attention_mask (1 on text, 0 on padding), and pad it too:\n"
        + padding_collator(case)
    )


def _padded_beforehand(line: Line) -> bool:
    return len(line.stored(IDS)) > len(line.tokens)


def _padding(line: Line) -> str:
    return count(int((~line.real).sum()), "padding token")


def _side(case: Case) -> Iterator[Finding]:
    if case.trains or (case.model and case.model.setting("is_encoder_decoder")):
        return
    padded = [line for line in case.lines if line.real.any() and not line.real[-1]]
    # With no model to ask, a closing special token shows that the rows are for an encoder.
    if padded and (case.model or not all(line.tokens[-1] in case.specials for line in padded)):
        line, fix = padded[0], 'tokenizer.padding_side = "left"'
        if _padded_beforehand(line):
            fix += "\n# The rows are stored with their padding, so tokenize them again."
        elif case.tokenizer is None or case.pads_left:
            fix += '\n# If you pad by hand: pad_sequence(..., padding_side="left"), ids and mask.'
        yield Finding(
            "padding-side",
            f"Row {line.number} ends in {_padding(line)}. Generation goes on from the last "
            "position, so it continues the padding rather than the prompt.",
            fix,
            "error" if case.model else "warning",
            IDS,
            [each.number for each in padded],
            evidence=line.evidence([len(line.ids) - 1]),
        )


def _waste(case: Case) -> Iterator[Finding]:
    lines = [line for line in case.lines if line.trial.typical]
    slots = sum(len(line.ids) for line in lines)
    share = 1 - sum(int(line.real.sum()) for line in lines) / slots if slots else 0
    if share <= _WASTEFUL_SHARE or case.found("sequence-too-long", "empty-sequence"):
        return
    fix = (
        "# Batch rows of similar length together:\n"
        'args = TrainingArguments(..., train_sampling_strategy="group_by_length")'
    )
    if (
        len({len(line.ids) for line in lines}) == 1
        and sum(line.real.all() for line in lines) < len(lines) / 8
    ):
        fix = f'# Leave out padding="max_length", and pad batch by batch:\n{pad_each_batch(case)}'
    yield Finding(
        "wasteful-padding",
        f"{share:.0%} of the positions in the batches tried are padding. The model spends as much "
        "work on each of them as on a real token.",
        fix,
        "advice",
        IDS,
    )
