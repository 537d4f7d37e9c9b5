"""The questions have the assistant's role, and the answers the user's.

The rows are well formed and the loss falls, but the model learns to ask.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON, on_raw_rows, raw_columns
from grader.diagnosis.exam import Exam
from grader.diagnosis.inputs.chats import Chats, share
from grader.diagnosis.inputs.tokens import MOST
from grader.diagnosis.probes.conversation import Conversation

CAUSE = Cause(
    "roles-swapped",
    "The assistant speaks first, and the user last",
    lesson=LESSON,
    cure="Give the questions the role `user`, and the answers `assistant`.",
    rank=307,
    explains=("mask-misplaced", "answers-truncated"),
    symptoms=("A chat model writes the user's side too",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()

          def encode(chat):
              texts = [turn["content"] for turn in chat[1:]]
        -     roles = ["user" if index % 2 else "assistant" for index in range(len(texts))]
        +     roles = ["assistant" if index % 2 else "user" for index in range(len(texts))]
              turns = [{"role": role, "content": text} for role, text in zip(roles, texts)]
              row = tokenizer.apply_chat_template(turns, return_dict=True)
              return {**row, "labels": row["input_ids"]}

          dataset = [encode(chat) for chat in kit.chats(24, SEED)]
          collator = DataCollatorForSeq2Seq(tokenizer)
          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)

_SWAP = '[{{**turn, "role": other.get(turn["role"], turn["role"])}} for turn in row[{0!r}]]'


def _backwards(chat: Conversation) -> bool:
    if not chat.answers or not len(chat.user_words):
        return False
    first, last = chat.answers[0], chat.answers[-1]
    return first.start < chat.user_words[0] and last.start < chat.user_words[-1]


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _answer_before_question(exam: Exam, chats: Chats) -> Findings:
    swapped = [chat for chat in chats.whole if _backwards(chat)]
    if share(swapped, chats.whole) > MOST and not chats.only_prompts:
        lines = [f"row[{name!r}] = {_SWAP.format(name)}" for name in raw_columns(chats)]
        change = "\n".join(['other = {"user": "assistant", "assistant": "user"}', *lines])
        yield CAUSE.finding(
            f"Row {swapped[0].number}, like most, opens with the assistant and ends with a user's "
            "turn that nobody answers. If the two roles have changed places, the model learns to "
            "write the questions.",
            on_raw_rows(exam, change=change),
            "warning",
            **chats.about(swapped),
        )
