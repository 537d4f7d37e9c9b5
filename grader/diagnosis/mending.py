"""Find the fewest repairs to some rows that make a failing collator work."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.rules.repairs import Repair, Rows
from grader.diagnosis.rules.rows import Offers
from grader.diagnosis.untouched import preserved
from grader.diagnosis.values import IDS, clone, fields, leaves, with_fields

_MAX_COMBINATIONS = 150


def collate(case: Case, rows: list[Any]) -> Any:
    pipeline = case.pipeline
    return pipeline.collate(clone(rows[0] if pipeline.unbatched else rows))


@contextmanager
def lent_pad_token(case: Case, rows: Rows) -> Iterator[None]:
    """Give a tokenizer that has no padding token one for a moment."""
    tokenizer = case.tokenizer
    with preserved(tokenizer):
        if tokenizer is not None and tokenizer.pad_token_id is None:
            # Not EOS, which would bring faults of its own.
            taken = case.specials.union(*(leaves(cells.get(IDS)) for _, cells in rows))
            free = next(token for token in itertools.count(5) if token not in taken)
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(free % len(tokenizer))
        yield


class Mending:
    def __init__(self, case: Case, numbers: list[int], originals: list[Any], spare: Rows) -> None:
        self.case, self.build = case, originals[0]
        self.rows = [(number, fields(row)) for number, row in zip(numbers, originals, strict=True)]
        names = {name for _, cells in self.rows for name in cells}
        spare = [(n, {k: v for k, v in cells.items() if k in names}) for n, cells in spare]
        self.given = dict(spare + self.rows)
        self.offered = list(Offers(case, self.rows, self.build, spare))

    def attempt(self, chosen: Sequence[Repair], rows: Rows | None = None) -> Trial | None:
        causes = frozenset(repair.cause for repair in chosen)
        build = {} if "wrong-container" in causes else self.build
        rows = rows or self.rows
        try:
            for repair in chosen:
                rows = repair.apply(rows)
            mended = [with_fields(build, cells) for _, cells in rows]
            if "no-pad-token" in causes:
                with lent_pad_token(self.case, rows):
                    output = collate(self.case, mended)
            else:
                output = collate(self.case, mended)
        except Exception:
            return None
        numbers = [number for number, _ in rows]
        return Trial(numbers, [self.given[n] for n in numbers], output, False, causes)

    def fewest(self) -> tuple[list[Repair], Trial] | None:
        for combination in self._combinations():
            chosen, trial = list(combination), self.attempt(combination)
            if trial is None:
                continue
            for repair in reversed(combination):
                fewer = [other for other in chosen if other is not repair]
                if simpler := self.attempt(fewer):
                    chosen, trial = fewer, simpler
            return (chosen, trial) if self._length_is_to_blame(chosen, trial) else None
        return None

    def _combinations(self) -> Iterator[Sequence[Repair]]:
        """One repair can undo another, so trying them all at once isn't enough."""
        offered = self.offered
        yield [repair for repair in offered if not repair.drastic]
        for bold in (repair for repair in offered if repair.drastic):
            yield [repair for repair in offered if not repair.drastic or repair is bold]
        subsets = (c for size in range(len(offered)) for c in itertools.combinations(offered, size))
        yield from itertools.islice(subsets, _MAX_COMBINATIONS)

    def _length_is_to_blame(self, chosen: list[Repair], trial: Trial) -> bool:
        """If rows fail only for differing in length, each must work beside a copy of itself."""
        rest = [repair for repair in chosen if repair.cause not in ("no-padding", "ragged-labels")]
        return len(rest) == len(chosen) or all(
            self.attempt(rest, [(number, self.given[number])] * 2) for number in trial.numbers
        )
