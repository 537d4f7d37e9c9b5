"""A template may end a turn with a token that isn't the model's EOS.

The model learns to write it, but `generate` stops only at the ids in
`generation_config.eos_token_id`.
"""

import numpy as np

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats

CAUSE = Cause(
    "stop-token-unknown",
    "Generation won't stop at the end of a turn",
    lesson=LESSON,
    cure="Add the end-of-turn token to `model.generation_config.eos_token_id`.",
    rank=412,
    symptoms=("The model never stops generating",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer("headers")
          rows = tokenizer.apply_chat_template(kit.chats(24, SEED), return_dict=True)["input_ids"]
          dataset = [{"input_ids": ids, "labels": ids} for ids in rows]
          collator = DataCollatorForSeq2Seq(tokenizer)
          model = kit.small_llama(tokenizer)
        - stops = ["<|end|>"]
        + stops = ["<|end|>", "<|eot|>"]
          model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(stops)
        """,
        silent=True,
    ),
)


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _not_among_the_ends(exam: Exam, chats: Chats) -> Findings:
    settings = getattr(exam.model and exam.model.core, "generation_config", None)
    finished = [chat for chat in chats.labelled if chat.answers and chat.answers[-1].closed]
    if settings is None or not finished:
        return
    stops = [token for token in np.ravel(settings.eos_token_id).tolist() if token is not None]
    # Trainer adds the tokenizer's EOS, and most servers stop at it too.
    known = {*stops, *exam.vocabulary.ends}
    if any(known.intersection(c.ids[c.answers[-1].stop :].tolist()) for c in finished):
        return
    chat = finished[0]
    closer = int(chat.ids[chat.answers[-1].stop])
    yield CAUSE.finding(
        f"Each answer ends with {exam.vocabulary.spell(closer)}, id {closer}. But `generate` stops "
        f"only at {stops or 'its limit'}, so it will run on past the end of the turn.",
        Fix(setup=f"model.generation_config.eos_token_id = {[*stops, closer]}"),
        "warning",
        **chats.about(finished[:1], [chat.answers[-1].stop]) | {"rows": []},
    )
