"""A chat template turns a list of turns into the text that a model reads.

Base models come without one, since they were never taught a format for turns.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.fix import Fix

CAUSE = Cause(
    "no-chat-template",
    "The tokenizer has no chat template",
    lesson=LESSON,
    cure="Load the model's instruct version, or give the tokenizer a template.",
    rank=101,
    halts=True,
    messages=("tokenizer.chat_template is not set",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

        - tokenizer = kit.small_gpt2_tokenizer(pad=True)
        + tokenizer = kit.small_chat_tokenizer()

          def collator(rows):
              chats = [row["messages"] for row in rows]
              encoded = tokenizer.apply_chat_template(chats, return_dict=True)
              rows = [{"input_ids": ids, "labels": ids} for ids in encoded["input_ids"]]
              return DataCollatorForSeq2Seq(tokenizer)(rows)

          dataset = [{"messages": chat} for chat in kit.chats(24, SEED)]
          model = kit.small_llama(tokenizer)
        """
    ),
)

_CHATML = """\
# Best, load the model's instruct version instead. To teach a base model ChatML:
tokenizer.chat_template = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' + turn.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)"""


@CAUSE.rule(Stage.READ_FAILED)
@CAUSE.rule(Stage.COLLATE_FAILED)
def _library_says_so(exam: Exam, failure: Failure) -> Findings:
    if CAUSE.messages[0] in str(failure.error):
        yield CAUSE.finding(
            "`apply_chat_template` is called, but `tokenizer.chat_template` is `None`. A base "
            "model has never been taught a format for turns.",
            Fix(setup=_CHATML),
        )
