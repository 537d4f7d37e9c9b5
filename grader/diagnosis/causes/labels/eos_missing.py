"""Many tokenizers, GPT-2's among them, add no end-of-text token. Unless you append one, nothing
shows the model where a text ends, and it generates until it reaches the length limit.
"""

from dataclasses import replace

import numpy as np

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes._fixes import each_column, padding_collator, per_token_columns
from grader.diagnosis.causes._media_fixes import end_restored
from grader.diagnosis.causes.labels.eos_masked import hidden_ends
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs._transcripts import about, decoded_transcripts
from grader.diagnosis.inputs.tokens import IDS, MASK, MOST, Line, Tokens
from grader.diagnosis.tasks import CAUSAL, SEQ2SEQ
from grader.diagnosis.wording import count

CAUSE = Cause(
    "eos-missing",
    "Rows have no end-of-text token",
    lesson="05_model_that_never_stops",
    cure="Append `tokenizer.eos_token` to each text.",
    rank=410,
    symptoms=("The model never stops generating",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.gpt2_tokenizer(pad=True)

          def encode(row):
        -     ids = tokenizer(row["text"])["input_ids"]
        +     ids = tokenizer(row["text"] + tokenizer.eos_token)["input_ids"]
              return {"input_ids": ids, "labels": ids}

          dataset = kit.dataset(24, SEED, ["text"]).map(encode, remove_columns="text")
          collator = DataCollatorForSeq2Seq(tokenizer)
          model = kit.tiny_gpt2()
        """,
        silent=True,
    ),
)

# Most tokens of running text start a word, so this many blocks don't all open mid-word by chance.
MIN_OPENINGS = 8
# That holds only for a text and a tokenizer in which more than this share of tokens do so.
MIN_WORD_STARTS = 0.4


def _fix(exam: Exam, lines: list[Line], causal: bool, full: bool) -> Fix:
    names = per_token_columns(exam, IDS if causal else exam.label_column)
    if full or not names:
        text = "text + tokenizer.eos_token" if causal else "source, text_target=target"
        return Fix(
            upstream=f"encoded = tokenizer({text})  # with a max_length that has room for it"
        )
    end = min(exam.vocabulary.ends)
    last = {name: {MASK: 1, "token_type_ids": 0}.get(name, end) for name in names}
    append = (
        f"if list(row[{names[0]!r}][-1:]) != [{end}]:\n"
        f"    for name, value in {last!r}.items():\n"
        "        row[name] = [*row[name], value]"
    )
    if causal and MASK in names and any(line.padded_beforehand for line in lines):
        real = "[value for value, seen in zip(row[name], mask) if seen]"
        unpad = f'mask = row["attention_mask"]\n{each_column(names, real)}'
        return replace(padding_collator(exam), row=f"{unpad}\n{append}")
    return Fix(row=f"# {end} is the end-of-text token.\n{append}")


@CAUSE.rule(Stage.CONTENT, reads=Tokens, tasks=(CAUSAL, SEQ2SEQ))
def _never_a_target(exam: Exam, tokens: Tokens) -> Findings:
    lines, words, causal = tokens.trained, exam.vocabulary, tokens.task is CAUSAL
    ended = (tokens.learns_to_stop(x) or hidden_ends(tokens, x) is not None for x in lines)
    if not lines or not words.ends or any(ended):
        return
    sizes = np.array([len(line.tokens if causal else line.targets) for line in lines])
    full = (sizes == sizes.max()).mean() > MOST
    if causal and any(line.tokens[-1] in words.ends for line in lines):
        return
    if (causal and full and not _are_whole_texts(exam, lines)) or _may_end_otherwise(exam, lines):
        return
    cut = " Most rows have one length: if they were truncated, that cut the token off."
    yield CAUSE.finding(
        f"The end-of-text token, {words.spell(min(words.ends))}, is a target in none of the "
        f"{count(len(lines), 'row')} tried. The model never sees a text end, "
        f"so it won't learn to stop.{cut if full else ''}",
        _fix(exam, lines, causal, full),
        "warning",
        **tokens.about(lines, np.flatnonzero(lines[0].real)[-1:] if causal else ()),
    )


def _may_end_otherwise(exam: Exam, lines: list[Line]) -> bool:
    """Without a tokenizer, a token that closes most rows may be the one that is meant."""
    if exam.tokenizer is not None:
        return False
    # Unlike a full stop, a token that was added to a vocabulary comes after all its words.
    last = max(line.targets.max() for line in lines)
    closes = sum(last in line.targets[-2:] for line in lines) > len(lines) / 2
    return closes or min(exam.vocabulary.ends) >= ((exam.model and exam.model.vocabulary) or 0)


def _are_whole_texts(exam: Exam, lines: list[Line]) -> bool:
    """Rows of one length may be blocks cut from running text, which begin anywhere."""
    words = exam.vocabulary
    if sum(not line.real.all() for line in lines) > max(1, len(lines) / 2):
        return True
    if exam.tokenizer is None or len(lines) < MIN_OPENINGS:
        return False
    firsts = {int(line.tokens[0]) for line in lines}
    inner = [words.starts_a_word(line.tokens[len(line.tokens) // 2]) for line in lines]
    spaced = sum(inner) > MIN_WORD_STARTS * len(inner)
    return firsts == {words.special("bos")} or (
        spaced and not any(map(words.starts_a_word, firsts))
    )


@CAUSE.rule(Stage.CONTENT)
def _in_no_transcript(exam: Exam) -> Findings:
    texts, words = decoded_transcripts(exam), exam.vocabulary
    # A decoder that uses BERT's tokenizer ends its texts with [SEP].
    ends = words.ends | {token for token in [words.special("sep")] if token is not None}
    if (
        texts
        and exam.tokenizer
        and ends
        and all(ends.isdisjoint(x.targets.tolist()) for x in texts)
    ):
        yield CAUSE.finding(
            f"The end-of-text token, {words.spell(min(ends))}, is a target in none of the "
            f"{count(len(texts), 'transcript')} tried, so the model won't learn to stop.",
            end_restored(min(ends)),
            "warning",
            **about(texts),
        )
