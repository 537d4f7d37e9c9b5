"""A chat model stops by writing its end-of-turn token.

If the mask, or the template's `{% generation %}` block, ends just before that token, the model is
never asked to write it.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON, relabel
from grader.diagnosis.exam import Exam
from grader.diagnosis.inputs.chats import NOTABLE_SHARE, Chats, share
from grader.diagnosis.probes import trl_trainer
from grader.diagnosis.probes.conversation import Conversation

CAUSE = Cause(
    "end-of-turn-masked",
    "The token that ends an answer is never a target",
    lesson=LESSON,
    cure="Keep the end-of-turn token inside the `{% generation %}` block, or the mask.",
    rank=396,
    explains=("eos-masked", "eos-missing"),
    symptoms=("The model never stops generating",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          template = tokenizer.apply_chat_template

          def encode(chat):
              ids = template(chat, return_dict=True)["input_ids"]
              prompt = template(chat[:-1], add_generation_prompt=True, return_dict=True)
              start = len(prompt["input_ids"])
        -     span = range(start, start + len(tokenizer.encode(chat[-1]["content"])))
        +     span = range(start, len(ids))
              labels = [token if at in span else -100 for at, token in enumerate(ids)]
              return {"input_ids": ids, "labels": labels}

          dataset = [encode(chat) for chat in kit.chats(24, SEED, exchanges=1)]
          collator = DataCollatorForSeq2Seq(tokenizer)
          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)


def _masked_end(chat: Conversation) -> int | None:
    """The end of the last answer that is trained, if it isn't a target itself."""
    taught = [a for a in chat.answers if a.closed and not a.empty and chat.trained[a.stop - 1]]
    return taught[-1].stop if taught and not chat.trained[taught[-1].stop] else None


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _one_short(exam: Exam, chats: Chats) -> Findings:
    ends = {chat: at for chat in chats.labelled if (at := _masked_end(chat))}
    if share(list(ends), chats.labelled) < NOTABLE_SHARE:
        return
    chat, at = next(iter(ends.items()))
    words, closer = exam.vocabulary, chat.ids[at]
    pads = closer == words.special("pad")
    if pads and chat.trains_user and closer in words.ends:
        return  # everything else is trained, so this is padding masked by its id
    if trl_trainer.option(exam.pipeline.trainer, "assistant_only_loss"):
        why = "The template's `{% generation %}` block ends just before it."
    else:
        why = "The mask, or the template's `{% generation %}` block, ends one token too soon."
        if pads:
            why += " Or padding is masked by its id, which is the same."
    yield CAUSE.finding(
        f"In row {chat.number}, an answer is trained, but the {words.spell(closer)} that ends it "
        f"has the label -100. {why} The model won't learn to stop.",
        relabel(chats),
        "warning",
        **chats.about(list(ends), [at]),
    )
