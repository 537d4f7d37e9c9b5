"""Brightspace dates each attempt in the language of whoever downloads it."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

_LANGUAGES = "en es fr pt de nl sv da nb fi it pl tr cy ar hi ja ko zh"
# 10:05 is written 1005, as a name can't hold a colon.
_CLOCK = re.compile(r"(?i)\b(\d\d?)(?:[._h]| h )?(\d\d)(?: ?([ap])\.? ?m\.?)?$")


def read_times(texts: Iterable[str]) -> dict[str, float]:
    """Each text as a timestamp. It is 0 if it can't be read, or if two languages disagree."""
    from dateparser import DateDataParser

    settings: Any = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    parsers = [DateDataParser([language], settings=settings) for language in _LANGUAGES.split()]
    # A download is in one language, so those that read the last date are asked first.
    likely, times = parsers, {}
    for text in sorted(set(texts)):
        plain = _CLOCK.sub(_with_a_colon, " ".join(text.split()))
        readings = _readings(plain, likely) or _readings(plain, parsers)
        likely, possible = list(readings), set(readings.values())
        times[text] = possible.pop().replace(tzinfo=UTC).timestamp() if len(possible) == 1 else 0
    return times


def _readings(text: str, parsers: list[Any]) -> dict[Any, datetime]:
    return {parser: when for parser in parsers if (when := parser.get_date_data(text).date_obj)}


def _with_a_colon(clock: re.Match[str]) -> str:
    hour, minute, half = clock.groups()
    return f"{hour}:{minute} {half}m" if half else f"{hour}:{minute}"
