"""From tokenizer to masked-LM batches."""

from grader.checks.lessons.lesson_04 import masking, rows

__all__ = ["masking", "rows"]
