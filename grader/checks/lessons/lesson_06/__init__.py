"""Labels that don't line up."""

from grader.checks.lessons.lesson_06 import inputs, tagging, targets

__all__ = ["inputs", "tagging", "targets"]
