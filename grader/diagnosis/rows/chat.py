"""A line that a chat template wrote, read back into its turns."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.rows.chat_format import ChatFormat
from grader.diagnosis.rows.line import Line
from grader.display.style import Picture


@dataclass(frozen=True)
class Answer:
    """Positions of the header, and of the content from `start` up to `stop`."""

    header: int
    start: int
    stop: int
    # Whether the token at `stop` is one that ends a turn.
    closed: bool

    @property
    def empty(self) -> bool:
        return self.start >= self.stop


@dataclass(eq=False)
class Chat(Line):
    """It holds one text and no padding, so its positions are those of its tokens."""

    format: ChatFormat

    @classmethod
    def of(cls, line: Line, format: ChatFormat) -> "Chat":
        return cls(**{each.name: getattr(line, each.name) for each in fields(Line)}, format=format)

    @cached_property
    def starts_whole(self) -> bool:
        """False for a block from the middle of running text, and for a row cut at its start."""
        return bool(self.format.opening.match(self.text))

    @property
    def is_chat(self) -> bool:
        return self.starts_whole or bool(self.answers) or self.has_strange_roles

    @cached_property
    def has_strange_roles(self) -> bool:
        return bool(self.format.strange_header.search(self.text))

    @cached_property
    def answers(self) -> list[Answer]:
        headers = self.spans(self.format.header)
        turns = sorted(at for at, _ in headers + self.spans(self.format.user_header))
        closers = np.flatnonzero(np.isin(self.ids, self.format.closers))
        answers = []
        for header, start in headers:
            limit = next((at for at in turns if at >= start and at > header), len(self.ids))
            inside = closers[(closers >= start) & (closers <= limit)]
            answers.append(
                Answer(header, start, int(inside[0]) if len(inside) else limit, bool(len(inside)))
            )
        return answers

    @cached_property
    def words(self) -> np.ndarray:
        """True on tokens that are neither markers nor white space."""
        filled = np.array([bool(piece.strip()) for piece in self.pieces], bool)
        return filled & ~np.isin(self.ids, list(self.format.markers))

    @cached_property
    def user_words(self) -> np.ndarray:
        """The positions of what the user says."""
        said = np.zeros(len(self.ids), bool)
        headers = [answer.header for answer in self.answers]
        for _, start in self.spans(self.format.user_header):
            said[start : next((at for at in headers if at >= start), len(said))] = True
        return np.flatnonzero(said & self.words)

    @property
    def trains_user(self) -> bool:
        return len(self.user_words) > 0 and bool(self.trained[self.user_words].all())

    @cached_property
    def dangling(self) -> Answer | None:
        """A header at the very end, straight after a finished answer."""
        if len(self.answers) < 2:
            return None
        *_, before, last = self.answers
        adjacent = before.closed and not self.words[before.stop : last.header].any()
        return last if adjacent and last.empty and not self.words[last.stop :].any() else None

    def evidence(self, marks: Any = ()) -> Picture:
        return self.picture(marks)
