"""Which training class each eval row reads like, by the tokens that it holds."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from grader.diagnosis.causes.corpus._rows import Numbered
from grader.diagnosis.cells import fields, leaves
from grader.diagnosis.exam import Exam
from grader.diagnosis.inputs.tokens import IDS
from grader.diagnosis.probes.budget import VALUES_READ, Budget

_MAX_ROWS, _MAX_TOKENS, _MAX_VOCABULARY, _MAX_CLASSES = 1500, 128, 3000, 500
_ROWS_AT_ONCE = 100

Sample = dict[frozenset[object], int]  # each different bag of tokens, and its label


@dataclass(frozen=True)
class Guesses:
    # For each training class, the share of its own rows that are recognised.
    recall: dict[int, float]
    # For each label in the eval split, how many of its rows were taken for each training class.
    taken_for: dict[int, Counter[int]]


def sample(exam: Exam, labels: Numbered) -> Sample:
    chosen = np.random.default_rng(0).permutation(len(labels.rows))[:_MAX_ROWS]
    found, budget = {}, Budget(exam.pipeline, VALUES_READ)
    for start in range(0, len(chosen), _ROWS_AT_ONCE):
        some = chosen[start : start + _ROWS_AT_ONCE]
        rows = exam.source.attempt(labels.rows[some].tolist())
        for row, label in zip(rows, labels.values[some].tolist(), strict=False):
            if bag := _bag(fields(row)):
                found[bag] = label
        if budget.spent(*rows) or not found:
            break
    return found


def _bag(cells: dict[str, object]) -> frozenset[object]:
    return frozenset(leaves(cells[IDS])[:_MAX_TOKENS]) if IDS in cells else frozenset()


def guess(train: Sample, scored: Sample) -> Guesses | None:
    """The nearest class centre, by TF-IDF. A training row is left out of its own class's."""
    spread = Counter(token for bag in train for token in bag)
    places = {token: n for n, (token, _) in enumerate(spread.most_common(_MAX_VOCABULARY))}
    classes = sorted(set(train.values()))
    if not scored or not 2 <= len(classes) <= _MAX_CLASSES:
        return None
    rarity = np.log([(len(train) + 1) / spread[token] for token in places], dtype=np.float32)

    def vectors(rows: Sample) -> np.ndarray:
        table = np.zeros((len(rows), len(places)), np.float32)
        for number, bag in enumerate(rows):
            held = [places[token] for token in bag if token in places]
            table[number, held] = rarity[held] / (np.linalg.norm(rarity[held]) or 1)
        return table

    known, own = vectors(train), np.searchsorted(classes, list(train.values()))
    sums = np.stack([known[own == place].sum(0) for place in range(len(classes))])
    sizes = np.linalg.norm(sums, axis=1).clip(1e-6)
    dots, every = known @ sums.T, np.arange(len(own))
    likeness, with_own = dots / sizes, dots[every, own]
    likeness[every, own] = (with_own - 1) / np.sqrt((sizes[own] ** 2 - 2 * with_own + 1).clip(1e-3))
    recognised = likeness.argmax(1) == own
    taken_for: dict[int, Counter[int]] = {label: Counter() for label in scored.values()}
    for label, place in zip(
        scored.values(), (vectors(scored) @ sums.T / sizes).argmax(1), strict=True
    ):
        taken_for[label][classes[place]] += 1
    recall = {label: float(recognised[own == place].mean()) for place, label in enumerate(classes)}
    return Guesses(recall, taken_for)
