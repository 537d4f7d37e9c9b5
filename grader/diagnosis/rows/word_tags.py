"""Tags that were made for words, and laid on the tokens one after another.

Such a row has as many tags as words, and then a filler. Right tags can look so too, if only last
words are split or entities come early. So it also takes something that no way of aligning does.
"""

from collections import defaultdict

import numpy as np

from grader.diagnosis.probes.vocabulary import Vocabulary
from grader.diagnosis.rows.line import Line
from grader.display.columns import IGNORED

# Fewer rows whose pieces disagree could be slips of the annotator.
MIN_DISAGREEING = 3


def laid_by_word(lines: list[Line], vocabulary: Vocabulary) -> list[Line]:
    """The lines that show it; none, unless all the lines allow it."""
    lines = [line for line in lines if line.per_token and line.trained.any()]
    specials = _specials(vocabulary, lines)
    # The second text of a pair may be left without tags on purpose.
    lines = [line for line in lines if specials.isdisjoint(line.tokens[1:-1].tolist())]
    if not all(line.start in (0, 1) and _is_unbroken(line.trained) for line in lines):
        return []
    if vocabulary.tokenizer is None:
        return _guessed_without_a_tokenizer(lines, specials)
    words = {line: _word_starts(line, specials) for line in lines}
    # One place may have been left free at the start, for a special token.
    fillers = {tag for line in lines for tag in _tags(line)[1 + len(words[line]) :]}
    if len(fillers - {IGNORED}) > 1:
        return []
    untagged = [line for line in lines if _leaves_a_word_out(line, words[line])]
    return untagged or _pieces_disagree(lines, specials)


def _specials(words: Vocabulary, lines: list[Line]) -> set[int]:
    """Without a tokenizer, they are known by opening and closing every row."""
    if words.tokenizer is not None:
        ordinary = {words.special("unk")} - words.ends
        return set(words.tokenizer.all_special_ids) - ordinary
    edges = {tuple(line.tokens[[0, -1]].tolist()) for line in lines}
    return set(edges.pop()) if len(edges) == 1 < len(lines) else set()


def _is_unbroken(tagged: np.ndarray) -> bool:
    return bool((np.diff(np.flatnonzero(tagged)) == 1).all())


def _tags(line: Line) -> list[int]:
    return line.labels[line.real].tolist()


def _word_starts(line: Line, specials: set[int]) -> list[int]:
    later = set(line.later_pieces)
    return [at for at, token in enumerate(line.tokens) if token not in specials and at not in later]


def _leaves_a_word_out(line: Line, words: list[int]) -> bool:
    """Aligning gives a tag to the words before it gives one to anything else."""
    elsewhere = np.delete(line.trained, words).any()
    return bool(elsewhere and not line.trained[words].all())


def _pieces_disagree(lines: list[Line], specials: set[int]) -> list[Line]:
    """Aligning gives a special token one tag, and a later piece one that follows from the last."""
    seen: dict[tuple[str, int], dict[int, list[Line]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        tags, opener = _tags(line), int(line.tokens[0])
        if opener in specials:
            seen["on", opener][tags[0]].append(line)
        for at in line.later_pieces if line.speller.tokenizer is not None else ():
            seen["after", tags[at - 1]][tags[at]].append(line)
    rarer = (group for by_tag in seen.values() for group in sorted(by_tag.values(), key=len)[:-1])
    odd = {line for group in rarer for line in group}
    return [line for line in lines if line in odd] if len(odd) >= MIN_DISAGREEING else []


def _guessed_without_a_tokenizer(lines: list[Line], specials: set[int]) -> list[Line]:
    """A token that has a tag in some row is a word's start, since later pieces have none."""
    starts = {token for line in lines for token in line.tokens[line.trained].tolist()}
    short = []
    for line in lines:
        rest = line.tokens[np.flatnonzero(line.trained)[-1] + 1 :].tolist()
        opener_tagged = bool(specials) and line.trained[0]
        if len(rest) > 1 and (opener_tagged or not starts.isdisjoint(rest)):
            short.append(line)
    if len(short) > len(lines) / 2:
        return short
    # Tags that begin on the opening token run out before the last two.
    filled_up = len({tag for line in lines for tag in _tags(line)[-2:]}) == 1
    return _pieces_disagree(lines, specials) if filled_up else []
