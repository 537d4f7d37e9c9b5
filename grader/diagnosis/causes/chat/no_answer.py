"""A chat without an assistant's turn teaches no answer.

One with an empty turn is worse: it teaches the model to say nothing.
"""

import numpy as np

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON, on_raw_rows, raw_columns
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.inputs.pairs import Pair, Pairs
from grader.diagnosis.probes.conversation import Conversation
from grader.diagnosis.wording import name_rows

CAUSE = Cause(
    "no-answer",
    "Some chats have no answer, or an empty one",
    lesson=LESSON,
    cure="Find where the answers were lost, or drop those chats.",
    rank=312,
    explains=("all-labels-masked", "eos-missing", "loss-not-finite", "no-gradient"),
    symptoms=("A chat model's replies are empty",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          dataset = [{"messages": chat} for chat in kit.chats(24, SEED)]
          for row in dataset[::3]:
              answer = row["messages"][-1]
        -     answer["content"] = answer["content"].partition(":")[2].strip()
        +     answer["content"] = answer["content"].strip()

          def collator(rows):
              chats = [row["messages"] for row in rows]
              encoded = tokenizer.apply_chat_template(chats, return_dict=True)
              rows = [{"input_ids": ids, "labels": ids} for ids in encoded["input_ids"]]
              return DataCollatorForSeq2Seq(tokenizer)(rows)

          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)


def _empty_answers(chat: Conversation) -> list[int]:
    return [a.stop for a in chat.answers if a.empty and a.closed and a is not chat.dangling]


def _keep(chats: Chats, test: str) -> str:
    column = next((name for name in raw_columns(chats) if name != "prompt"), "messages")
    return test.format(turns=f'row[{column!r}] if turn["role"] == "assistant"')


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _empty(exam: Exam, chats: Chats) -> Findings:
    if empty := [chat for chat in chats.whole if _empty_answers(chat)]:
        stored = chats.turns.with_empty_answers if chats.turns else []
        rows = sorted({*stored, *(chat.number for chat in empty)})
        keep = _keep(
            chats,
            'all((turn["content"] or "").strip() or turn.get("tool_calls") for turn in {turns})',
        )
        yield CAUSE.finding(
            f"In {name_rows(rows)}, an assistant's turn ends as soon as it begins. The model "
            "learns to say nothing. If the answers exist, they were lost before the template.",
            on_raw_rows(exam, keep=keep),
            "warning",
            **chats.about(empty, _empty_answers(empty[0])) | {"rows": rows},
        )


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _absent(exam: Exam, chats: Chats) -> Findings:
    stored = set(chats.turns.without_answers) if chats.turns else set()
    silent = [
        chat
        for chat in chats.whole
        if all(answer.empty and not answer.closed for answer in chat.answers)
        and (chat.number in stored or not chats.is_cut(chat))
    ]
    if silent and not chats.only_prompts:
        confirmed = stored if silent[0].number in stored else set()
        rows = sorted({*confirmed, *(chat.number for chat in silent)})
        yield CAUSE.finding(
            f"The assistant says nothing in {name_rows(rows)}, so there is no answer to learn.",
            on_raw_rows(exam, keep=_keep(chats, "any(True for turn in {turns})")),
            "warning",
            **chats.about(silent) | {"rows": rows},
        )


@CAUSE.rule(Stage.CONTENT, reads=Pairs)
def _nothing_is_preferred(exam: Exam, pairs: Pairs) -> Findings:
    """An empty rejected answer teaches something true. An empty chosen one doesn't."""
    if exam.tokenizer is None:
        return
    silent = [pair for pair in pairs.all if not pair.same and _says_nothing(exam, pair)]
    if silent:
        yield CAUSE.finding(
            f"The chosen answer is empty in {name_rows([pair.number for pair in silent])}. The "
            "model learns to prefer saying nothing.",
            Fix(upstream="# Find where `chosen` lost its text, or drop those pairs."),
            "warning",
            **pairs.about(silent),
        )


def _says_nothing(exam: Exam, pair: Pair) -> bool:
    ids, start = pair.chosen.ids, pair.chosen.start
    if format := Chats.of(exam).format:
        chat = Conversation(format, pair.number, np.array(ids))
        if chat.answers:
            return chat.answers[-1].empty and chat.answers[-1].closed and not chat.dangling
    said = exam.tokenizer.decode(ids[start:], skip_special_tokens=True)
    return start is not None and start < len(ids) and not said.strip()
