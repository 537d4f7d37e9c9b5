"""Lists from map. Importing a module declares its exercises."""

from grader.checks.lessons.lesson_02 import formats, loaders, tables

__all__ = ["formats", "loaders", "tables"]
