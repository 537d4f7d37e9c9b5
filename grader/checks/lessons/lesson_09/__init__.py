"""The clinic. Each check tries one case of every kind, so that all seeds are equally hard."""

from grader.checks.lessons.lesson_09 import overfitting, pipelines
from grader.checks.registry import written

__all__ = ["overfitting", "pipelines"]

written(
    "09.5",
    title="What the overfit test can't see",
    points=3,
    hints=(
        "Look at stage 4's loop. What does the loss compare the model's guesses with?",
        "A model memorises wrong labels as readily as right ones. One symptom is about which "
        "tokens have a label but shouldn't, and the other about one that should and hasn't.",
        "Imagine `grader.show(batch, tokenizer)` for their batch. Say what stands under the "
        "question's tokens, and what stands at the end of each row.",
    ),
)
