"""Where the end-of-text token also serves as padding, masking the padding by its id masks every
text's end too. The model is never asked to produce that token, so it doesn't learn to stop.
"""

import numpy as np

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes._fixes import padding_collator
from grader.diagnosis.causes._media_fixes import end_restored
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs._transcripts import about, decoded_transcripts
from grader.diagnosis.inputs.tokens import IDS, MASK, Line, Tokens
from grader.diagnosis.tasks import CAUSAL, SEQ2SEQ
from grader.display.columns import IGNORED

CAUSE = Cause(
    "eos-masked",
    "The end-of-text token is never a target",
    lesson="05_model_that_never_stops",
    cure="Mask labels by `attention_mask`, not by token id.",
    rank=400,
    explains=("eos-missing",),
    symptoms=("The model never stops generating",),
    example=Example(
        """
          import transformers
          from grader import kit

          tokenizer = kit.gpt2_tokenizer()
          tokenizer.pad_token = tokenizer.eos_token
          dataset = kit.dataset(24, SEED, ["text"]).map(
              lambda row: tokenizer(row["text"] + tokenizer.eos_token), remove_columns="text"
          )
        - collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        + dataset = dataset.map(lambda row: {"labels": row["input_ids"]})
        + collator = transformers.DataCollatorForSeq2Seq(tokenizer)
          model = kit.tiny_gpt2()
        """,
        silent=True,
    ),
)


def hidden_ends(tokens: Tokens, line: Line) -> list[int] | None:
    """The positions of end tokens that follow a target but aren't one; None if there are none."""
    ends = tokens.exam.vocabulary.ends
    if ends.intersection(line.labels[int(tokens.task is CAUSAL) :].tolist()):
        return None
    if tokens.task is not CAUSAL:
        stored = [label for label in line.stored_labels if label != IGNORED]
        return [] if stored and stored[-1] in ends else None
    after_target = np.append(False, line.labels[:-1] != IGNORED)
    # A mask that is made by id hides the text's own end token along with the padding.
    stored, real = line.stored(IDS), line.real.copy()
    if stored and sum(line.stored(MASK) or [len(stored)]) == real.sum() + 1:
        real[1:] |= line.real[:-1]
    hidden = np.isin(line.ids, list(ends)) & real & after_target & (line.labels == IGNORED)
    return np.flatnonzero(hidden).tolist() or None


def _fix(exam: Exam, tokens: Tokens, line: Line, places: list[int]) -> Fix:
    if tokens.task is not CAUSAL:
        return padding_collator(exam)
    whole_text = all(len(x.targets) + len(places) >= len(x.tokens) for x in tokens.trained)
    if whole_text and line.mask is not None and line.mask[places].all():
        by_position = 'batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)'
        return Fix(batch=f'# Mask by position, not by id.\nbatch["labels"] = {by_position}')
    return Fix(
        batch="# An end token that follows a target is a target too.\n"
        'ids, labels = batch["input_ids"], batch["labels"]\n'
        f"ends = (ids == {line.ids[places[0]]}) & (labels.roll(1, 1) != -100)\n"
        'ends[:, 0] = False\nbatch["labels"] = torch.where(ends, ids, labels)'
    )


def _if_it_also_pads(exam: Exam) -> str:
    if exam.vocabulary.special("pad") not in exam.vocabulary.ends:
        return ""
    return " It is also the padding token, and padding seems to be masked by its id."


@CAUSE.rule(Stage.CONTENT, reads=Tokens, tasks=(CAUSAL, SEQ2SEQ))
def _hidden(exam: Exam, tokens: Tokens) -> Findings:
    words = exam.vocabulary
    hidden = {x: places for x in tokens.trained if (places := hidden_ends(tokens, x)) is not None}
    if len(hidden) <= sum(map(tokens.learns_to_stop, tokens.trained)):
        return
    line, places = next(iter(hidden.items()))
    yield CAUSE.finding(
        f"In row {line.number}, a text ends with {words.spell(min(words.ends))}, but the label "
        f"there is -100.{_if_it_also_pads(exam)} The model is never taught "
        "to produce that token, so it won't learn to stop.",
        _fix(exam, tokens, line, places),
        "warning",
        **tokens.about(list(hidden), places),
    )


@CAUSE.rule(Stage.CONTENT)
def _in_a_transcript(exam: Exam) -> Findings:
    texts, words = decoded_transcripts(exam), exam.vocabulary
    endless = [text for text in texts if words.ends.isdisjoint(text.targets.tolist())]
    # Where the collator tokenizes, the widest row's last place shows that something was masked.
    hidden = [x for x in endless if not words.ends.isdisjoint(x.stored[-1:])] or [
        x for x in endless if not x.stored and (x.batch.array("labels")[:, -1] == IGNORED).all()
    ]
    if len(hidden) > len(texts) / 2:
        yield CAUSE.finding(
            f"The labels of row {hidden[0].number} have -100 where {words.spell(min(words.ends))} "
            f"should end them.{_if_it_also_pads(exam)} The model is never "
            "taught to produce that token, so it won't learn to stop.",
            end_restored(min(words.ends)),
            "warning",
            **about(hidden, [len(hidden[0].targets)]),
        )
