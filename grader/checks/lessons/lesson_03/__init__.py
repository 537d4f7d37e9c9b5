"""CPU-bound tensors. Importing a module declares its exercises."""

from grader.checks.lessons.lesson_03 import batches, models, tensors

__all__ = ["batches", "models", "tensors"]
