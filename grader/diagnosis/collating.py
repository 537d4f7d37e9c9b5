"""Fetch and collate one batch; when that fails, find the fewest repairs that make it work."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.findings import quote
from grader.diagnosis.rules import container, shared
from grader.diagnosis.rules.rows import Repair, Rows, repairs
from grader.diagnosis.source import Source
from grader.diagnosis.untouched import preserved, reseed
from grader.diagnosis.values import (
    IDS,
    clone,
    fields,
    ids_name,
    is_text,
    leaves,
    plain,
    with_fields,
)

_MAX_COMBINATIONS = 150
_MAX_UNEXPLAINED = 3


class Collating:
    def __init__(self, case: Case, source: Source) -> None:
        self.case, self.source, self.pipeline = case, source, case.pipeline
        self.kept = case.pipeline.kept
        self.data = source.data
        if source.transformed and self.kept is not None:
            self.data = self._only(self.kept)
        self.needed: set[tuple[str, str | None]] = set()
        self.spare: Rows = []
        self.unexplained = 0

    @property
    def hopeless(self) -> bool:
        return self.unexplained >= _MAX_UNEXPLAINED or self.case.found("not-tokenized")

    def _only(self, names: Any) -> Any:
        data = self.source.data
        return data.remove_columns([name for name in data.column_names if name not in names])

    def _filtered(self, rows: list[Any], kept: Any) -> list[Any]:
        # A transform runs after Trainer's removal, so what it makes gets through.
        if kept is None or self.source.transformed:
            return rows
        return [
            {k: v for k, v in row.items() if k in kept} if isinstance(row, dict) else row
            for row in rows
        ]

    def _collate(self, rows: list[Any]) -> Any:
        return self.pipeline.collate(clone(rows[0] if self.source.unbatched else rows))

    def try_batch(self, numbers: list[int], typical: bool) -> None:
        whole = self._fetch(numbers)
        if not whole:
            return
        if len(whole) != len(numbers):
            numbers = (numbers * len(whole))[: len(whole)]
        self.case.example = self.case.example or fields(whole[0])
        rows = self._filtered(whole, self.kept)
        try:
            trial = Trial(numbers, rows, self._collate(rows), typical)
        except Exception as error:
            self._explain(numbers, whole, error)
            return
        if not self.case.trials and self._misses_dropped_columns(whole, trial):
            self.try_batch(numbers, typical)
            return
        self.case.trials.append(trial)

    def _fetch(self, numbers: list[int]) -> list[Any] | None:
        try:
            if self.data is not self.source.data and not self.data.column_names:
                raise ValueError("No columns in the dataset match the model's forward method")
            return self.source.fetch(numbers, self.data)
        except Exception as error:
            return self._explain_fetch(numbers, error)

    def _fetches(self, numbers: list[int], data: Any = None) -> bool:
        try:
            self.source.fetch(numbers, data)
        except Exception:
            return False
        return True

    def _explain_fetch(self, numbers: list[int], error: Exception) -> list[Any] | None:
        case, source = self.case, self.source
        if self.data is not source.data and self._fetches(numbers):
            names = source.data.column_names
            dropped = [name for name in names if name not in self.data.column_names]
            needed = [n for n in dropped if not self._fetches(numbers, self._only(set(names) - {n}))]
            self._report(container.dropped_column(needed or dropped, "the dataset's transform"), error)
            self.data, self.kept = source.data, None
            return source.fetch(numbers)
        bad = [number for number in numbers if not self._fetches([number])]
        for name, column in source.stored.items():
            if bad and column.missing[bad].all():
                self._report(shared.missing_values(case, name, bad), error)
                return None
        with ExitStack() as stack:
            if self._lend_pad_token(stack, []) and self._fetches(numbers):
                self._report(shared.no_pad_token(), error)
                self.unexplained = _MAX_UNEXPLAINED
                return None
        if not bad and case.columns.get(IDS) is None and source.transformed:
            lengths = {n: len(leaves(fields(source.fetch([n])[0]).get(IDS))) for n in numbers}
            if len(set(lengths.values())) > 1:
                self._report(shared.uneven_rows(case, IDS, lengths, []), error)
                self.unexplained = _MAX_UNEXPLAINED
                return None
        self.unexplained += 1
        case.findings.append(shared.unexplained("Reading the dataset", bad or numbers, error))
        return None

    def _report(self, finding: Any, error: Exception) -> None:
        finding.error = quote(error)
        self.case.findings.append(finding)

    def _misses_dropped_columns(self, whole: list[Any], trial: Trial) -> bool:
        """Whether the collator, or the loss, would do otherwise with what Trainer removes."""
        dropped = [name for name in fields(whole[0]) if name not in fields(trial.rows[0])]
        if not dropped:
            return False

        def batch_with(names: list[str]) -> Any:
            reseed()
            try:
                with preserved(self.pipeline.collate):
                    output = self._collate(self._filtered(whole, {*(self.kept or ()), *names}))
            except Exception:
                return None
            return {k: plain(v) for k, v in fields(output).items() if k not in dropped}

        without = batch_with([])
        if without != batch_with([]):
            return False
        used = [name for name in dropped if batch_with([name]) not in (None, without)]
        # The masking collator takes these as short cuts, and reaches the same end without.
        used = [name for name in used if name not in ("special_tokens_mask", "offset_mapping")]
        if IDS in dropped and self.case.model and self.case.model.takes_any_keyword:
            self.case.findings.append(container.dropped_column(dropped, "the model"))
            self.kept = None
            return True
        if used:
            self.case.findings.append(container.dropped_column(used, "the collator", silent=True))
            self.kept = frozenset({*(self.kept or ()), *used})
        return bool(used)

    def _explain(self, numbers: list[int], whole: list[Any], error: Exception) -> None:
        case, cells = self.case, fields(whole[0])
        dropped = [n for n in cells if n not in fields(self._filtered(whole, self.kept)[0])]
        if self._mend(numbers, self._filtered(whole, self.kept), error, guess_labels=not dropped):
            return
        for names in [[name] for name in dropped] + [dropped] * (len(dropped) > 1):
            kept = frozenset({*(self.kept or ()), *names})
            if self._mend(numbers, self._filtered(whole, kept), error):
                names = self._needed_of(names, whole)
                self._report(container.dropped_column(names, "the collator"), error)
                self.kept = frozenset({*(self.kept or ()), *names})
                return
        if dropped and self._mend(numbers, self._filtered(whole, self.kept), error):
            return
        textual = any(is_text(value) for value in cells.values())
        tokenizes = bool(case.trials) or self._culprits(numbers, whole) != numbers
        if case.tokenizer is not None and case.tokenizer.pad_token_id is None and "NoneType" in str(error):
            # The collator took its copy of pad_token_id before we could lend one.
            self._report(shared.no_pad_token(), error)
            self.unexplained = _MAX_UNEXPLAINED
        elif not tokenizes and (is_text(cells.get(IDS)) or (IDS not in cells and self._wants_ids(whole, textual))):
            self._report(container.not_tokenized(case), error)
        else:
            self.unexplained += 1
            case.findings.append(shared.unexplained("The collator", self._culprits(numbers, whole), error))

    def _needed_of(self, names: list[str], whole: list[Any]) -> list[str]:
        kept = {*(self.kept or ()), *names}
        return [n for n in names if not self._works(self._filtered(whole, kept - {n}))] or names

    def _works(self, rows: list[Any]) -> bool:
        try:
            self._collate(rows)
        except Exception:
            return False
        return True

    def _culprits(self, numbers: list[int], whole: list[Any]) -> list[int]:
        rows = self._filtered(whole, self.kept)
        return [n for n, row in zip(numbers, rows, strict=True) if not self._works([row])] or numbers

    def _wants_ids(self, whole: list[Any], textual: bool) -> bool:
        """Whether the collator is content once it is given token ids."""
        cells = fields(whole[0])
        rest = {k: v for k, v in cells.items() if not is_text(v) and k != ids_name(cells)}
        for wrap in (list, torch.tensor):
            ids = {IDS: wrap([4, 5]), "attention_mask": wrap([1, 1])}
            for more in (rest, {}, {"labels": wrap([4, 5])}, {"labels": 0, "label": 0}):
                with ExitStack() as stack:
                    self._lend_pad_token(stack, [])
                    if self._works([ids | more]):
                        return True
        return False

    def _lend_pad_token(self, stack: ExitStack, rows: Rows) -> bool:
        tokenizer = self.case.tokenizer
        if tokenizer is None or tokenizer.pad_token_id is not None:
            return False
        # Not EOS, which would bring faults of its own.
        taken = {token for _, cells in rows for token in leaves(cells.get(IDS))} | self.case.specials
        stack.enter_context(preserved(tokenizer))
        free = next(token for token in itertools.count(5) if token not in taken)
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(free)
        return True

    def _spare_rows(self) -> Rows:
        """Some other rows, to stand in when every row of a batch is at fault."""
        if not self.spare:
            for number in {0, self.source.size // 3, self.source.size // 2, self.source.size - 1}:
                if self._fetches([number], self.data):
                    self.spare.append((number, self.source.fetch([number], self.data)[0]))
        return self.spare

    def _mend(self, numbers: list[int], originals: list[Any], error: Exception, guess_labels: bool = True) -> bool:
        rows = [(number, fields(row)) for number, row in zip(numbers, originals, strict=True)]
        names = {name for _, cells in rows for name in cells}
        spare = [(n, {k: v for k, v in fields(row).items() if k in names}) for n, row in self._spare_rows()]
        offered = list(repairs(self.case, rows, originals[0], spare))
        offered = [repair for repair in offered if guess_labels or repair.cause != "no-labels"]

        def attempt(chosen: Sequence[Repair]) -> Trial | None:
            causes = frozenset(repair.cause for repair in chosen)
            try:
                with ExitStack() as stack:
                    if "no-pad-token" in causes:
                        self._lend_pad_token(stack, rows)
                    mended = rows
                    for repair in chosen:
                        mended = repair.apply(mended)
                    shape = {} if "wrong-container" in causes else originals[0]
                    output = self._collate([with_fields(shape, cells) for _, cells in mended])
            except Exception:
                return None
            given = dict(rows + spare)
            left = [number for number, _ in mended]
            return Trial(left, [given[number] for number in left], output, False, causes)

        known = [repair for repair in offered if (repair.cause, repair.column) in self.needed]
        if known and (trial := attempt(known)):
            self.case.trials.append(trial)
            return True
        for chosen in _combinations(offered):
            if trial := attempt(chosen):
                break
        else:
            return False
        for repair in reversed(list(chosen)):
            fewer = [other for other in chosen if other is not repair]
            if simpler := attempt(fewer):
                chosen, trial = fewer, simpler
        for repair in chosen:
            self.needed.add((repair.cause, repair.column))
            self._report(repair.finding(), error)
        self.case.trials.append(trial)
        return True


def _combinations(offered: list[Repair]) -> Iterator[Sequence[Repair]]:
    """Sets of repairs to try. One repair can undo another, so "all of them" isn't enough."""
    drastic = ("no-labels", "lists-not-tensors", "labels-misaligned", "wrong-container")
    yield []
    yield [repair for repair in offered if repair.cause not in drastic]
    sizes = range(1, len(offered) + 1)
    small = itertools.chain.from_iterable(itertools.combinations(offered, size) for size in sizes)
    yield from itertools.islice(small, _MAX_COMBINATIONS)
    for cause in drastic:
        yield [repair for repair in offered if repair.cause not in set(drastic) - {cause}]
