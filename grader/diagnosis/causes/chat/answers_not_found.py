"""The answers are in the ids, but whatever was to find them found none.

`return_assistant_tokens_mask` needs a `{% generation %}` block in the template, and a marker that
is tokenized alone may have other ids than it has in a row.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON, relabel
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.inputs.tokens import Tokens
from grader.diagnosis.probes.reachable import reachable
from grader.diagnosis.tasks import CAUSAL
from grader.diagnosis.wording import name_rows

CAUSE = Cause(
    "answers-not-found",
    "The answers are there, but none is a target",
    lesson=LESSON,
    cure="Use `{% generation %}` blocks, or search for the header's ids as they are in a row.",
    rank=318,
    explains=("all-labels-masked", "loss-not-finite", "no-gradient"),
    symptoms=("The loss is NaN, or Trainer reports 0",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          template = tokenizer.apply_chat_template

          def encode(chat):
              row = template(chat, return_assistant_tokens_mask=True, return_dict=True)
              ids, mask = row["input_ids"], row["assistant_masks"]
        +     prompt = template(chat[:-1], add_generation_prompt=True, return_dict=True)
        +     mask = [at >= len(prompt["input_ids"]) for at in range(len(ids))]
              return {"input_ids": ids, "labels": [t if on else -100 for t, on in zip(ids, mask)]}

          dataset = [encode(chat) for chat in kit.chats(24, SEED, exchanges=1)]
          collator = DataCollatorForSeq2Seq(tokenizer)
          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)

_MIN_MARKER_CHARACTERS, _MAX_MARKER_TOKENS = 4, 16
_BY_CHARACTERS = """\
# Look for the marker in the text, and not among the ids:
start = text.index({0!r}) + len({0!r})
row = tokenizer(text, return_offsets_mapping=True)
spans = row.pop("offset_mapping")
row["labels"] = [t if end > start else -100 for t, (_, end) in zip(row["input_ids"], spans)]"""


def _markers(exam: Exam) -> Iterator[list[int]]:
    """Short strings and lists of ids that the collator holds: it may be searching for them."""
    held = reachable(exam.pipeline.collate)
    held += [c for f in held if inspect.isfunction(f) for c in f.__code__.co_consts]
    for value in held:
        if isinstance(value, str) and len(value) < 20 * _MAX_MARKER_TOKENS:
            value = exam.tokenizer.encode(value, add_special_tokens=False)
        short = isinstance(value, list | tuple) and 0 < len(value) <= _MAX_MARKER_TOKENS
        if short and all(type(t) is int and 0 <= t < exam.vocabulary.size for t in value):
            yield list(value)


def _changes_in_context(exam: Exam, ids: Any) -> tuple[str, str] | None:
    """A marker that is in the row's text but not among its ids, and a sentence on that."""
    ids, text = ids.tolist(), exam.tokenizer.decode(ids)
    for marker in _markers(exam):
        words = exam.tokenizer.decode(marker)
        found = any(ids[at : at + len(marker)] == marker for at in range(len(ids)))
        if len(words.strip()) >= _MIN_MARKER_CHARACTERS and words.strip() in text and not found:
            return words.strip(), (
                f"The collator holds the marker {words!r}. That text is in the row, but it is cut "
                f"into other tokens there than the {marker} that it gives alone."
            )
    return None


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _in_a_chat(exam: Exam, chats: Chats) -> Findings:
    lost = [
        chat
        for chat in chats.whole
        if not chat.trained.any()
        and not chats.is_cut(chat)
        and len(chat.ids) != chats.limit
        and any(not answer.empty for answer in chat.answers)
    ]
    if not lost or chats.only_prompts:
        return
    everything = not any(chat.trained.any() for chat in chats.whole)
    why = "Whatever makes the labels didn't find the answer."
    if marker := _changes_in_context(exam, lost[0].ids):
        why = marker[1]
    elif everything and "endgeneration" not in str(
        lost[0].format.template or exam.tokenizer.chat_template
    ):
        why = (
            "This template has no `{% generation %}` block, so `return_assistant_tokens_mask` "
            "gives only zeros. If you search for a marker instead, its ids alone differ from its "
            "ids in the row."
        )
    yield CAUSE.finding(
        f"Every label is -100 in {name_rows([chat.number for chat in lost])}, though the answers "
        f"are there. {why} A batch of such rows has a loss of NaN, which Trainer reports as 0.",
        relabel(chats),
        "error" if everything else "warning",
        **chats.about(lost),
    )


@CAUSE.rule(Stage.CONTENT, reads=Tokens, tasks=(CAUSAL,))
def _in_plain_text(exam: Exam, tokens: Tokens) -> Findings:
    lost = [line for line in tokens.labelled if not len(line.targets)]
    if not lost or exam.tokenizer is None or Chats.of(exam).all:
        return
    if marker := _changes_in_context(exam, lost[0].tokens):
        yield CAUSE.finding(
            f"Every label is -100 in {name_rows([line.number for line in lost])}. {marker[1]}",
            Fix(upstream=_BY_CHARACTERS.format(marker[0])),
            "error" if len(lost) == len(tokens.labelled) else "warning",
            **tokens.about(lost),
        )
