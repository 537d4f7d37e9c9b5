"""Collate one batch after another, and explain each new way in which that fails."""

from collections.abc import Mapping
from typing import Any

import torch

from grader.diagnosis.batch import Trial
from grader.diagnosis.case import Case
from grader.diagnosis.fetching import Fetching
from grader.diagnosis.findings import Finding
from grader.diagnosis.mending import Mending, collate, lent_pad_token
from grader.diagnosis.rules import container, shared, uneven
from grader.diagnosis.source import Budget, Source
from grader.diagnosis.untouched import preserved, reseed
from grader.diagnosis.values import IDS, LABEL_NAMES, MASK, fields, ids_name, is_text, plain

# A failure that no repair gets past would only repeat itself, at the price of a search each time.
_MAX_LOST_BATCHES = 8
# The masking collator takes these as short cuts, and reaches the same end without them.
_SHORT_CUTS = ("special_tokens_mask", "offset_mapping")


class Collating:
    def __init__(self, case: Case, source: Source) -> None:
        self.case, self.rows = case, Fetching(case, source)
        self.needed: set[tuple[str, str | None]] = set()

    def try_batches(self, plan: list[list[int]], typical: bool) -> None:
        lost, budget = 0, Budget()
        for numbers in plan:
            if lost >= _MAX_LOST_BATCHES or self.case.found("not-tokenized"):
                return
            trial = self._try(numbers)
            if trial is None:
                lost += 1
            else:
                trial.typical = typical and not trial.repaired
                self.case.trials.append(trial)
                if typical and budget.spent(*trial.rows):
                    return

    def _try(self, numbers: list[int]) -> Trial | None:
        whole = self.rows.fetch(numbers)
        if not whole:
            return None
        numbers = (numbers * len(whole))[: len(whole)]
        if not self.case.example:
            self.case.example = fields(whole[0])
            self._keep_what_is_missed(whole)
        rows = self.rows.filtered(whole)
        try:
            output = collate(self.case, rows)
        except Exception as error:
            return self._explain(numbers, whole, error)
        if output is None:
            nothing = TypeError("it returned None, not a batch")
            self.case.report(shared.unexplained("The collator", numbers, nothing))
            return None
        return Trial(numbers, rows, output)

    def _output(self, rows: list[Any]) -> dict[str, Any] | None:
        try:
            return fields(collate(self.case, rows))
        except Exception:
            return None

    def _keep_what_is_missed(self, whole: list[Any]) -> None:
        """Report columns that Trainer removes, where their loss raises nothing in the collator."""
        case, dropped = self.case, self.rows.dropped(whole[0])
        if IDS in dropped and case.model and case.model.takes_any_keyword:
            needed = [name for name in dropped if not is_text(case.example[name])]
            case.report(container.dropped_column(needed, "the model"))
            self.rows.keep(needed)
            return
        required = [name for name in dropped if name not in _SHORT_CUTS]

        def batch_with(*names: str) -> Any:
            reseed()
            with preserved(*case.pipeline.parts):
                output = self._output(self.rows.filtered(whole, names))
            return output and {k: plain(v) for k, v in output.items() if k not in dropped}

        without = batch_with() if required else None
        if without and without == batch_with():
            used = [name for name in required if batch_with(name) not in (None, without)]
            if used:
                case.report(container.dropped_column(used, "the collator", silent=True))
                self.rows.keep(used)

    def _explain(self, numbers: list[int], whole: list[Any], error: Exception) -> Trial | None:
        case, rows = self.case, self.rows.filtered(whole)
        mending = Mending(case, numbers, rows, self.rows.spare)
        known = [
            repair for repair in mending.offered if (repair.cause, repair.column) in self.needed
        ]
        # Repairs that remove rows are reported each time, so that every such row is named.
        repeats = known and not {"missing-values", "empty-sequence"} & {r.cause for r in known}
        if repeats and (trial := mending.attempt(known)):
            return trial
        mended = mending.fewest()
        if not mended or any(repair.cause == "no-labels" for repair in mended[0]):
            if restored := self._with_dropped_columns(numbers, whole, error):
                mended = restored
            elif not mended:
                case.report(self._beyond_repair(numbers, whole, error), error)
                return None
        elif not mended[0]:
            # It worked at the second try.
            case.report(shared.unexplained("The collator", numbers, error), error)
        for repair in mended[0]:
            self.needed.add((repair.cause, repair.column))
            case.report(repair.finding(), error)
        return mended[1]

    def _with_dropped_columns(self, numbers: list[int], whole: list[Any], error: Exception) -> Any:
        def mend(names: list[str]) -> Any:
            found = Mending(self.case, numbers, self.rows.filtered(whole, names), []).fewest()
            return None if found is None or "no-labels" in found[1].repaired else found

        needed = self.rows.dropped(whole[0])
        if not needed or not mend(needed):
            return None
        for name in list(needed):
            if mend(fewer := [other for other in needed if other != name]):
                needed = fewer
        mended = mend(needed)
        if needed:
            self.case.report(container.dropped_column(needed, "the collator"), error)
            self.rows.keep(needed)
        return mended

    def _beyond_repair(self, numbers: list[int], whole: list[Any], error: Exception) -> Finding:
        case, cells = self.case, fields(whole[0])
        alone = {
            n: self._output([row] * 2)
            for n, row in zip(numbers, self.rows.filtered(whole), strict=True)
        }
        bad = [number for number, output in alone.items() if output is None]
        for name in (IDS, "[0]", *LABEL_NAMES) if not bad else ():
            # The collator makes this column itself, and it works for rows of one length.
            made = {n: output.get(name, ()) for n, output in alone.items() if output}
            sizes = {n: value.shape[-1] for n, value in made.items() if torch.is_tensor(value)}
            if len(set(sizes.values())) > 1 and self._pads_neither(numbers, whole, sizes):
                return (uneven.labels if name in LABEL_NAMES else uneven.inputs)(
                    case, name, sizes, []
                )
        never_works = bad == numbers and not case.trials
        if never_works and (
            is_text(cells.get(IDS)) or (IDS not in cells and self._content_with_ids(cells))
        ):
            bare = not isinstance(whole[0], Mapping) and not any(map(is_text, cells.values()))
            return container.bare_rows(case, whole[0]) if bare else container.not_tokenized(case)
        padless = case.tokenizer is not None and case.tokenizer.pad_token_id is None
        if padless and "NoneType" in str(error):
            # The collator took its copy of pad_token_id before one could be lent.
            return shared.no_pad_token()
        return shared.unexplained("The collator", bad or numbers, error)

    def _pads_neither(self, numbers: list[int], whole: list[Any], sizes: dict[int, int]) -> bool:
        rows = dict(zip(numbers, self.rows.filtered(whole), strict=True))
        return (
            self._output([rows[pick(sizes, key=sizes.__getitem__)] for pick in (min, max)]) is None
        )

    def _content_with_ids(self, cells: dict[str, Any]) -> bool:
        """Whether the collator works once it is given token ids."""
        rest = {k: v for k, v in cells.items() if not is_text(v) and k != ids_name(cells)}
        with lent_pad_token(self.case, []):
            return any(
                self._output([{IDS: wrap([4, 5]), MASK: wrap([1, 1])} | more]) is not None
                for wrap in (list, torch.tensor)
                for more in (rest, {}, {"labels": wrap([4, 5])}, {"labels": 0, "label": 0})
            )
