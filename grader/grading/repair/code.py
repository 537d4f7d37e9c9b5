"""Tells code from prose, and from the fragments of a cell that was split."""

from grader.names.statements import first_indent, statements

__all__ = ["first_indent", "parses", "reads_as_code", "statements"]


def parses(source: str) -> bool:
    return not any(statement.syntax_error for statement in statements(source))


def reads_as_code(text: str) -> bool:
    """A heading or a lone word is valid Python too, but does nothing."""
    return parses(text) and any(s.binds or s.changes for s in statements(text))
