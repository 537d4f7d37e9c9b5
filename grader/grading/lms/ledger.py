"""What earlier exports wrote into one column, so that a later one can tell its own from yours."""

import html
import re
from typing import Any

from grader.grading.results.safe import markdown_html


class Ledger:
    """`entries` are by student, and are changed in place. `sheet` is a digest of today's sheet."""

    def __init__(self, entries: dict[str, Any], sheet: str) -> None:
        self._entries, self._sheet = entries, sheet

    def wrote_grade(self, student: str, grade: str) -> bool:
        """An older grade of ours in a new download may have been put back by hand."""
        entry = self._entries.get(student, {})
        return grade == entry.get("grade") or [self._sheet, grade] == entry.get("replaced")

    def note_grade(self, student: str, grade: str, replaced: str) -> None:
        entry = self._entries.setdefault(student, {})
        entry |= {"grade": grade, "replaced": [self._sheet, replaced]}

    def without_our_comments(self, student: str, cell: str, comments: list[str]) -> str:
        """What a person wrote in the cell. Today's `comments` are noted as ours."""
        written = self._entries.setdefault(student, {}).setdefault("comments", [])
        written += [comment for comment in comments if comment not in written]
        rest = cell
        for comment in sorted(written, key=len, reverse=True):
            # Moodle ends each paragraph with three spaces.
            whole_paragraphs = rf"(?:^|(?<=\s\s)){_as_text(comment)}(?=\s*$|\s\s|<p>)"
            rest = re.sub(whole_paragraphs, "", rest.replace(comment, ""))
        return cell if rest == cell else rest.strip()


def comment_html(label: str, markdown: str) -> str:
    body = markdown_html(markdown).replace("&#10;", "\n").strip()
    if body.startswith("<p>"):
        return f"<p>{label} {body.removeprefix('<p>')}"
    return f"<p>{label}</p>{body}"


def is_quoted_in(cell: str, comment: str) -> bool:
    return bool(re.search(rf"{_as_text(comment)}(?!\w)", cell))


def _as_text(comment: str) -> str:
    """A pattern for the comment as Moodle's worksheet gives it back: no tags, and other spaces."""
    text = html.unescape(re.sub(r"<[^>]*>", "", comment))
    return r"\s*".join(map(re.escape, "".join(text.split())))
