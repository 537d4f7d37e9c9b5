"""Text from instructors, students and their code: read from bytes, and made fit to show."""

import json
import re
import sys
from collections.abc import Iterable

# A list of names is too short to tell these from Windows-1252, which is far commoner.
_LOOK_ALIKES = {
    *(
        f"{family}{page}"
        for family in ("cp", "windows-")
        for page in (775, 852, 857, 1250, 1254, 1257, 1258)
    ),
    *(
        f"{family}{part}"
        for family in ("iso8859_", "iso-8859-")
        for part in (2, 3, 4, 9, 10, 13, 14, 16)
    ),
    *("mac_latin2", "mac_turkish", "hp_roman8"),
}
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


def decode(data: bytes, name: str = "", encoding: str | None = None) -> str:
    """Unicode is read as such, and the rest in `encoding` or the likeliest. `name` is told of."""
    from bs4 import UnicodeDammit

    read = UnicodeDammit(
        data,
        user_encodings=[json.detect_encoding(data), encoding or "utf-8"],
        exclude_encodings=_LOOK_ALIKES - {encoding},
    )
    if name and not (read.original_encoding or "utf-8").startswith("utf-8"):
        say_encoding(name, str(read.original_encoding))
    return read.unicode_markup or ""


def say_encoding(name: str, encoding: str) -> None:
    say(f"{name}: not UTF-8, so read as {encoding}. If its letters look wrong, give --encoding.")


def say(text: str) -> None:
    """Tell the instructor. Names can be in any script, and a terminal may not be."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), flush=True)


def listed(items: Iterable[str], separator: str = ", ", most: int = 4) -> str:
    items = list(dict.fromkeys(items))
    return separator.join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}" if count == 1 else f"{count:g} {noun}s"


def well_formed(text: object) -> str:
    """Without lone surrogates, which can't be saved."""
    return str(text).encode("utf-8", "replace").decode()


def printable(text: object) -> str:
    """Without terminal colours or control characters."""
    return _CONTROLS.sub("", str(text))
