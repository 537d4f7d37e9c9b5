"""A template writes only what it was written for.

A role or a tool call that it has no branch for vanishes without a word, and one that was made for
asking may cut the reasoning out of every answer.
"""

import re
from typing import Any

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.probes.turns import whole_chats
from grader.diagnosis.rows.chat_format import ChatFormat
from grader.diagnosis.rows.line import about

CAUSE = Cause(
    "turn-not-rendered",
    "The chat template leaves some turns out",
    lesson=LESSON,
    cure="Use a template that writes them, or move what they say into turns that it writes.",
    rank=303,
    explains=("no-answer", "tool-call-padded"),
    symptoms=("A chat model ignores its system turn, or its tools",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer("brackets")
          chats = kit.chats(24, SEED)
          for chat in chats:
        -     chat[0]["role"] = "developer"
        +     chat[0]["role"] = "system"
          rows = tokenizer.apply_chat_template(chats, return_dict=True)["input_ids"]
          dataset = [{"messages": c, "input_ids": r, "labels": r} for c, r in zip(chats, rows)]

          def collator(rows):
              rows = [{"input_ids": row["input_ids"], "labels": row["labels"]} for row in rows]
              return DataCollatorForSeq2Seq(tokenizer)(rows)

          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)

_REASONING = ("reasoning_content", "reasoning", "thinking")
_MAX_CHATS = 32
_OTHER_CALL = [{"type": "function", "function": {"name": "qz", "arguments": {}}}]


def _ignored(format: ChatFormat, turns: list[Any], tried: set[Any]) -> tuple[Any, str] | None:
    """The first turn, and its key, whose change makes no difference to the text."""
    for index, turn in enumerate(turns):
        for key, other in (("content", "qz"), ("tool_calls", _OTHER_CALL)):
            kind = turn.get("role"), key, index == 0
            # Some templates write a call in place of the words that came with it.
            replaced = key == "content" and turn.get("tool_calls")
            if not turn.get(key) or replaced or kind in tried:
                continue
            tried.add(kind)
            changed = [*turns[:index], {**turn, key: other}, *turns[index + 1 :]]
            try:
                if format.render(changed) == format.render(turns):
                    return turn, key
            except Exception:  # then the pipeline prepares these turns in a way of its own
                return None
    return None


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _makes_no_difference(exam: Exam, chats: Chats) -> Findings:
    tried: set[Any] = set()
    for chat in chats.all if chats.turns and chats.turns.columns else ():
        for turns in whole_chats(chats.raw(chat.number))[:1]:
            if not (found := _ignored(chat.format, turns, tried)):
                continue
            turn, key = found
            said = (
                turn[key]
                if key == "content"
                else turn[key][0].get("function", turn[key][0]).get("name")
            )
            if _squeezed(str(said)) in _squeezed(chat.format.tokenizer.decode(chat.ids)):
                continue  # the pipeline has moved it into another turn
            yield CAUSE.finding(
                f"Row {chat.number} has a turn of the role `{turn.get('role')}` whose `{key}` "
                "this template never writes, so the model doesn't get it.",
                Fix(
                    upstream="# Before the template is applied, move that text into the `content`\n"
                    "# of a user's or assistant's turn. Or choose a model whose template writes it."
                ),
                "warning",
                **about([chat]),
            )
            return


def _dropped_from_the_answer(format: ChatFormat, turns: list[Any]) -> str | None:
    """Words of the last answer that aren't written. Of earlier answers, that is by design."""
    last = turns[-1]
    if last.get("role") != "assistant" or last.get("tool_calls"):
        return None
    try:
        written = _squeezed(format.render(turns))
    except Exception:  # then the pipeline prepares these turns in a way of its own
        return None
    texts = (last[key] for key in (*_REASONING, "content") if isinstance(last.get(key), str))
    parts = (part.strip() for text in texts for part in re.split(r"<[^<>]*>|\n", text))
    return next((part for part in parts if _squeezed(part) not in written), None)


def _squeezed(text: str) -> str:
    return "".join(text.split())


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _part_of_an_answer(exam: Exam, chats: Chats) -> Findings:
    for chat in chats.all[:_MAX_CHATS] if exam.trains and chats.turns else ():
        for turns in whole_chats(chats.raw(chat.number))[:1]:
            lost = _dropped_from_the_answer(chat.format, turns)
            if lost and _squeezed(lost) not in _squeezed(chat.format.tokenizer.decode(chat.ids)):
                yield CAUSE.finding(
                    f"The last answer of row {chat.number} says {lost[:60]!r}, and this template "
                    "leaves that out. If it is reasoning, the model learns to answer without any.",
                    Fix(upstream="# Train with a template that writes the whole answer."),
                    "warning",
                    **about([chat]),
                )
                return
