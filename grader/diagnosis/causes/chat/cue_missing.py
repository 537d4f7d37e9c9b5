"""A chat model answers after the assistant's header, which `add_generation_prompt=True` appends.

Without it the model must guess whose turn it is.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats

CAUSE = Cause(
    "cue-missing",
    "The prompts don't end with the cue to answer",
    lesson=LESSON,
    cure="Pass `add_generation_prompt=True` to `apply_chat_template` when you ask.",
    rank=362,
    symptoms=("A chat model writes headers in its replies",),
    example=Example(
        """
          from transformers import DataCollatorWithPadding
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          template = tokenizer.apply_chat_template
          tokenizer.padding_side = "left"
          questions = [chat[:-1] for chat in kit.chats(24, SEED)]
        - rows = template(questions, return_dict=True)
        + rows = template(questions, add_generation_prompt=True, return_dict=True)
          dataset = [{"input_ids": ids} for ids in rows["input_ids"]]
          collator = DataCollatorWithPadding(tokenizer)
          model = kit.small_llama(tokenizer)
        """,
        silent=True,
        use="generate",
    ),
)


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _ends_with_the_user(exam: Exam, chats: Chats) -> Findings:
    if exam.trains or not (chats.format and chats.format.has_cue):
        return
    asked = [chat for chat in chats.all if len(chat.user_words)]
    uncued = [c for c in asked if not c.answers or c.answers[-1].header < c.user_words[-1]]
    if uncued:
        yield CAUSE.finding(
            f"Row {uncued[0].number} ends with the user's turn, and not with "
            f"`{chats.format.header_text}`. The model may write that header itself, or go on as "
            "the user.",
            Fix(upstream="tokenizer.apply_chat_template(messages, add_generation_prompt=True)"),
            "warning",
            **chats.about(uncued),
        )
