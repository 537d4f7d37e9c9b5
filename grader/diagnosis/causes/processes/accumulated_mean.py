"""A loss is a mean over its batch's targets, so adding up several gives each batch an equal say,
however few it has. Trainer passes the count for the whole step as `num_items_in_batch`, and a loss
of your own has to use it.
"""

import math

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.exam import Exam
from grader.diagnosis.experiments.invariance import growth_when_split
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.tokens import Tokens
from grader.diagnosis.tasks import LANGUAGE
from grader.display.columns import IGNORED

CAUSE = Cause(
    "accumulated-mean",
    "Accumulation gives another gradient than one large batch",
    lesson="13_more_than_one_process",
    cure="Sum the loss over the targets, and divide by `num_items_in_batch`.",
    rank=449,
    symptoms=("The loss changes with `gradient_accumulation_steps`",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments
          from grader import kit

          class Doubled(Trainer):
              def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        -         return 2 * model(**inputs).loss
        +         return 2 * model(**inputs, num_items_in_batch=num_items_in_batch).loss

          tokenizer = kit.small_gpt2_tokenizer(pad=True)
          texts = [text + tokenizer.eos_token for text in kit.texts(32, SEED)]
          rows = [{"input_ids": ids, "labels": ids} for ids in tokenizer(texts)["input_ids"]]
          settings = kit.quiet_settings(use_cpu=True)
          args = TrainingArguments(**settings, gradient_accumulation_steps=4)
          model = kit.small_gpt2(tokenizer)
          trainer = Doubled(model, args, DataCollatorForSeq2Seq(tokenizer), rows)
        """,
        silent=True,
    ),
)


@CAUSE.rule(Stage.LAST, reads=Tokens, tasks=LANGUAGE)
def _ignores_the_count(exam: Exam, tokens: Tokens) -> Findings:
    trainer, model, loss = exam.pipeline.trainer, exam.model, exam.pipeline.trainer_loss
    if exam.split or not (trainer and model and loss and tokens.labelled):
        return
    if trainer.label_smoother and not exam.pipeline.custom_loss:
        return
    steps = trainer.args.gradient_accumulation_steps
    # TRL's trainers weigh their losses as their methods prescribe.
    if steps < 2 or type(trainer).compute_loss.__module__.startswith("trl."):
        return
    batch = min((line.batch for line in tokens.labelled), key=lambda b: b.array("labels").size)
    growth = growth_when_split(model, batch.fields, trainer.compute_loss)
    if growth is None or not math.isclose(growth, 2, rel_tol=1e-4):
        return
    undivided = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func is not None
    targets = [int((b.array("labels") != IGNORED).sum()) for b in exam.batches if b.typical]
    message = (
        f"Your loss ignores `num_items_in_batch`, the number of targets in all {steps} batches of "
        "a step. Each batch has an equal say, whatever its number of targets."
    )
    if undivided:
        message += f" Trainer expects it to be used, so the gradient is {steps} times too large."
    if undivided or len(set(targets)) > 1:
        yield CAUSE.finding(
            message,
            Fix(
                upstream="# In your loss, pass the count on:\n"
                "outputs = model(**inputs, num_items_in_batch=num_items_in_batch)\n"
                '# or use cross_entropy(..., reduction="sum") / num_items_in_batch'
            ),
            "warning" if undivided else "advice",
        )
