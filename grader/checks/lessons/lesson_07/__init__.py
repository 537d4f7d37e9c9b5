"""What Trainer does to your data."""

from grader.checks.lessons.lesson_07 import columns, labels

__all__ = ["columns", "labels"]
