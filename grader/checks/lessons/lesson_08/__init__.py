"""Fast batches. Marks depend on counts and on equal results, never on a clock."""

from grader.checks.lessons.lesson_08 import counting, grouping, packing

__all__ = ["counting", "grouping", "packing"]
