"""How a tokenizer's chat template lays out turns, learnt by having it write a few."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from grader.diagnosis.rows.spelling import Speller
from grader.display.transcript import shared_length

_SLOT = "Qzslot"  # stands for a turn's content
_NEVER = "(?!)"
_LEAD = 2  # tokens that tell one header from another: a marker and a role
# What other tools call the two speakers.
USER_NAMES = ("human", "prompter", "customer", "client", "person")
ASSISTANT_NAMES = ("gpt", "bot", "ai", "model", "agent", "chatbot", "chatgpt", "bard", "bing")


class ChatFormat:
    """Patterns for decoded text. Raises if the template can't write a plain conversation."""

    def __init__(self, tokenizer: Any, template: str | None = None) -> None:
        self.tokenizer, self.template, self.speller = tokenizer, template, Speller(tokenizer)
        self.markers = set(tokenizer.added_tokens_decoder)
        start, to_first, to_user, to_last, tail = self._gaps(
            "user", "assistant", "user", "assistant"
        )
        user_end, cue = self._gaps("user")[1], self._gaps("user", cue=True)[1]

        # What follows the header may differ between turns, as an empty block of reasoning does.
        ways_in, cued = [to_first, to_last], shared_length(to_first, cue)
        if cue != user_end and cued >= min(len(cue), shared_length(to_first, to_last)):
            ways_in.append(cue)
        common = min(shared_length(to_first, way) for way in ways_in)
        header = self._stripped(to_first[shared_length(user_end, to_first) : common])
        header = header or self._stripped(to_first[:common])
        if not header:
            raise ValueError("nothing marks where an answer begins")
        extras = sorted({self._pattern(way[common:]) for way in ways_in}, key=len, reverse=True)
        self.header_text = "".join(self.speller.pieces(header)).strip()
        word_ends = r"(?!\w)" if re.search(r"\w$", self.header_text) else ""
        self.header = re.compile(rf"{self._pattern(header)}{word_ends}\s*(?:{'|'.join(extras)})\s*")
        self.has_cue = cue != user_end

        endings = [self._stripped(gap)[:1] for gap in (tail, to_user)]
        # The tokens that end an answer, the last turn's first. None, if plain text ends it.
        self.closers = list(dict.fromkeys(e[0] for e in endings if e and e[0] in self.markers))
        user = self._stripped(to_user[shared_length(tail, to_user) :])
        user = user[1:] if len(user) > 1 and user[0] in self.closers else user
        # SmolLM2's BOS opens every turn, and is no sign that a chat begins.
        bos = None if tokenizer.bos_token_id in header else tokenizer.bos_token_id
        self.user_header = re.compile(self._pattern([t for t in user if t != bos]) or _NEVER)
        self.bos = re.compile(_NEVER if bos is None else rf"\s*{self._pattern([bos])}")

        starts = [start, user]
        with suppress(Exception):  # not every template has system turns
            starts.append(self._gaps("system", "user")[0])
        leads = (self._stripped([t for t in ids if t != bos])[:_LEAD] for ids in starts)
        openings = "|".join(filter(None, map(self._pattern, leads))) or _NEVER
        # Matches where a chat, or a turn that is no answer, begins.
        self.opening = re.compile(rf"(?:{self.bos.pattern})*\s*(?:{openings})")
        # Matches what the template writes only before a chat's first turn.
        first = self._pattern(self._stripped([t for t in start if t != bos])[:_LEAD])
        own = first if first and not self.user_header.pattern.startswith(first) else _NEVER
        self.restart = re.compile(f"{self.bos.pattern}|{own}")
        self.strange_header = self._with_other_roles()

    def render(self, turns: Sequence[Any], **options: Any) -> str:
        apply = self.tokenizer.apply_chat_template
        return str(apply(list(turns), chat_template=self.template, tokenize=False, **options))

    def _gaps(self, *roles: str, cue: bool = False) -> list[list[int]]:
        """The ids that the template writes before, between and after the turns' contents."""
        text = self.render(
            [{"role": r, "content": _SLOT} for r in roles], add_generation_prompt=cue
        )
        gaps = text.split(_SLOT)
        if len(gaps) != len(roles) + 1:
            raise ValueError("the template doesn't write each turn once")
        return [self.tokenizer.encode(gap, add_special_tokens=False) for gap in gaps]

    def _stripped(self, ids: list[int]) -> list[int]:
        filled = [at for at, token in enumerate(ids) if self.speller.piece(token).strip()]
        return ids[filled[0] : filled[-1] + 1] if filled else []

    def _pattern(self, ids: list[int]) -> str:
        words = [word for piece in self.speller.pieces(ids) for word in piece.split()]
        return r"\s*".join(map(re.escape, words))

    def _with_other_roles(self) -> re.Pattern[str]:
        """The assistant's header, with a name in it that this template would print as it is."""
        before, named, after = self.header_text.partition("assistant")
        if not named or not before:
            return re.compile(_NEVER)
        known = ("User", "USER", "Assistant", "ASSISTANT")
        names = "|".join([*known, f"(?i:{'|'.join(USER_NAMES + ASSISTANT_NAMES)})"])
        return re.compile(rf"{re.escape(before)}\s*({names})(?!\w)\s*{re.escape(after)}")
