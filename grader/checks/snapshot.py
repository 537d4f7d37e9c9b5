"""A comparable record of an input, to notice when an answer changes it in place."""

from collections.abc import Mapping
from typing import Any

from grader.display.columns import describe, is_array, plain


def snapshot(value: Any) -> Any:
    """None for what isn't data: tokenizers, models and collators are judged by the check."""
    if hasattr(value, "column_names") and hasattr(value, "format"):
        return repr(value.format), value.column_names, len(value)
    if isinstance(value, Mapping):
        return [(key, snapshot(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [item if type(item) is int else snapshot(item) for item in value]
    if is_array(value):
        return describe(value), repr(plain(value))
    return repr(value) if isinstance(value, str | int | float) else None
