"""TRL's trainers drop the rows that `max_length` would leave without a target, and `RewardTrainer`
drops every pair that is longer. Nothing says so, and the longest examples are the ones to go.
"""

from typing import Any

import datasets

from grader.diagnosis.cause import Cause, Example, Findings, NotExamined, Stage
from grader.diagnosis.causes.chat._cures import LESSON, more_room
from grader.diagnosis.exam import Exam
from grader.diagnosis.inputs.chats import NOTABLE_SHARE
from grader.diagnosis.probes import trl_trainer
from grader.diagnosis.wording import name_rows
from grader.display.batch import draw
from grader.display.columns import IGNORED

CAUSE = Cause(
    "rows-filtered",
    "TRL has dropped rows that were too long",
    lesson=LESSON,
    cure="Raise `max_length`, and compare `len(trainer.train_dataset)` with what you passed in.",
    rank=95,
    explains=("wrong-container",),
    symptoms=("An epoch has fewer steps than the data should give",),
    example=Example(
        """
          from datasets import Dataset
          from trl import SFTConfig, SFTTrainer
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          rows = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in kit.chats(24, SEED)]
        - args = SFTConfig(max_length=40, **kit.trl_settings())
        + args = SFTConfig(max_length=128, **kit.trl_settings())
          trainer = SFTTrainer(
              kit.small_llama(tokenizer),
              args,
              train_dataset=Dataset.from_list(rows),
              processing_class=tokenizer,
          )
        """,
        silent=True,
        requires=("trl>=1",),
    ),
)


def _reason(row: Any, limit: int) -> str | None:
    """None if it wasn't TRL that dropped this row."""
    if "prompt_ids" in row:
        return "the prompt alone fills" if len(row["prompt_ids"]) >= limit else None
    if longest := max(len(trl_trainer.ids_of(row, side)) for side in ("chosen", "rejected")):
        return "one side is longer than" if longest > limit else None
    masked = set(row.get("labels", [0])) <= {IGNORED}
    return "no target is left within" if masked and len(row["input_ids"]) == limit else None


@CAUSE.rule(Stage.DATA)
def _all_dropped(exam: Exam) -> Findings:
    if hasattr(exam.pipeline.data, "num_rows") and not exam.pipeline.data.num_rows:
        yield from _some_dropped(exam)


@CAUSE.rule(Stage.ROWS)
def _some_dropped(exam: Exam) -> Findings:
    trainer, data = exam.pipeline.trainer, exam.pipeline.data
    limit = trl_trainer.option(trainer, "max_length")
    if limit and isinstance(data, datasets.IterableDataset):
        why = "TRL drops rows that `max_length` ruins, and from a stream they can't be counted."
        yield NotExamined("rows that TRL dropped", why)
    numbers, rows = trl_trainer.filtered_out(trainer, data)
    if not limit or not len(numbers) or not (reason := _reason(rows[0], limit)):
        return
    if not _reason(rows[-1], limit):
        return
    total = len(data) + len(numbers)
    serious = len(numbers) / total >= NOTABLE_SHARE
    yield CAUSE.finding(
        f"{type(trainer).__name__} has dropped {len(numbers):,} of your {total:,} rows, because "
        f"{reason} `max_length={limit}`. In the data that you passed in, that is "
        f"{name_rows(numbers.tolist())}. The model never sees your longest examples.",
        more_room(exam),
        "error" if not len(data) else "warning" if serious else "advice",
        evidence=draw(
            _tokens_of(rows[0]), exam.tokenizer, title=f"Row {numbers[0]}, as TRL judged it"
        ),
    )


def _tokens_of(row: Any) -> dict[str, Any]:
    return {name: row[name] for name in row if name.endswith("_ids") or name == "labels"}
