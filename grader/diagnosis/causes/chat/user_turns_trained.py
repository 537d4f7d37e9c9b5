"""For a `messages` column, TRL trains on every turn unless it is told otherwise.

That is a legitimate choice, and often not the one that was meant.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON, relabel
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats, share
from grader.diagnosis.inputs.tokens import MOST
from grader.diagnosis.probes import trl_trainer

CAUSE = Cause(
    "user-turns-trained",
    "The user's turns are trained too",
    lesson=LESSON,
    cure="If you want only the answers, set `assistant_only_loss=True`.",
    rank=940,
    symptoms=("A chat model writes the user's side too",),
    example=Example(
        """
          from datasets import Dataset
          from trl import SFTConfig, SFTTrainer
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
        - args = SFTConfig(**kit.trl_settings())
        + args = SFTConfig(assistant_only_loss=True, **kit.trl_settings())
          trainer = SFTTrainer(
              kit.small_llama(tokenizer),
              args,
              train_dataset=Dataset.from_dict({"messages": kit.chats(24, SEED)}),
              processing_class=tokenizer,
          )
        """,
        silent=True,
        requires=("trl>=1",),
    ),
)


@CAUSE.rule(Stage.LAST, reads=Chats)
def _every_turn(exam: Exam, chats: Chats) -> Findings:
    answered = [chat for chat in chats.labelled if chat.answers]
    everything = [chat for chat in answered if chat.trains_user]
    troubled = any(finding.severity != "advice" for finding in exam.findings)
    if share(everything, answered) < MOST or troubled or chats.is_raw:
        return
    answers = sum(c.trained[a.start : a.stop + 1].sum() for c in everything for a in c.answers)
    trainer = exam.pipeline.trainer
    fix = relabel(chats)
    if trl_trainer.method(trainer) == "SFT" and "text" not in exam.example:
        fix = Fix(upstream=trl_trainer.config_with(trainer, "assistant_only_loss=True"))
    yield CAUSE.finding(
        f"The answers are {answers / sum(chat.trained.sum() for chat in everything):.0%} of the "
        "targets. The rest is the system's and the user's turns, which the model also learns to "
        "write. That does no harm if you mean it.",
        fix,
        "advice",
    )
