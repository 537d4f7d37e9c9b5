"""Class labels that must travel with their rows, under either of their usual names."""

from collections.abc import Mapping
from typing import Any

from grader.checks import expect
from grader.checks.trial import Mistake
from grader.display.columns import plain


def label_of(item: Mapping[str, Any], suggests: str) -> Any:
    name = "labels" if "labels" in item else "label"
    expect.columns(item, [name], suggests=suggests)
    return plain(item[name])


def expect_labels(got: list[Any], wanted: list[int]) -> None:
    if got != wanted:
        raise Mistake(
            "labels-changed",
            "The rows don't carry their own labels.",
            seen=str(got),
            expected=str(wanted),
            suggests="A label has to travel with its row, wherever that row goes.",
        )
