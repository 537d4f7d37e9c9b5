"""Collate one batch after another, and explain each new way in which that fails."""

from dataclasses import replace
from typing import Any

from grader.diagnosis.batch import Batch
from grader.diagnosis.cause import Stage
from grader.diagnosis.cells import fields, is_text
from grader.diagnosis.engine.asking import explain, give_up, halted, record
from grader.diagnosis.engine.fetching import Fetching
from grader.diagnosis.engine.repair_search import RepairSearch
from grader.diagnosis.exam import Exam, Failure, Removal
from grader.diagnosis.probes.budget import Budget
from grader.diagnosis.probes.restoring import preserved
from grader.diagnosis.repair import Reach, Repair
from grader.display.columns import plain
from grader.kit.randomness import seed_everything

# A failure that no repair gets past would only repeat itself, at the price of a search each time.
_MAX_LOST_BATCHES = 8
# The masking collator takes these as short cuts, and reaches the same end without them.
_SHORT_CUTS = ("special_tokens_mask", "offset_mapping")
_Mended = tuple[list[Repair], Batch] | None


class Collating:
    def __init__(self, exam: Exam) -> None:
        self.exam, self.pipeline, self.rows = exam, exam.pipeline, Fetching(exam)
        self.needed: set[tuple[str, str | None]] = set()

    def try_batches(self, plan: list[list[int]], typical: bool) -> None:
        lost, budget = 0, Budget(self.pipeline)
        for numbers in plan:
            if lost >= _MAX_LOST_BATCHES or halted(self.exam):
                return
            batch = self._try(numbers)
            if batch is None:
                lost += 1
                continue
            self.exam.batches.append(replace(batch, typical=typical and not batch.repaired))
            if typical and budget.spent(*batch.rows):
                return

    def _try(self, numbers: list[int]) -> Batch | None:
        whole = self.rows.fetch(numbers)
        if not whole:
            return None
        numbers = (numbers * len(whole))[: len(whole)]
        if not self.exam.example:
            self.exam.example = fields(whole[0])
            if removal := self._silently_missed(whole):
                self.rows.restore(removal)
        rows = self.rows.filtered(whole)
        try:
            output = self.pipeline.collated(rows)
        except Exception as error:
            return self._explain(numbers, whole, error)
        if output is None:
            nothing = TypeError("it returned None, not a batch")
            give_up(self.exam, Failure("The collator", nothing, numbers))
            return None
        return self.pipeline.read(numbers, rows, output)

    def _silently_missed(self, whole: list[Any]) -> Removal | None:
        """Columns that Trainer removes, where their loss raises nothing in the collator."""
        model, dropped = self.exam.model, self.rows.dropped(whole[0])
        if model and model.takes_any_keyword and set(dropped) & set(self.pipeline.main_fields):
            return Removal([n for n in dropped if not is_text(self.exam.example[n])], "the model")

        if self.pipeline.has_library_collator:
            return None

        def batch_with(*names: str) -> Any:
            seed_everything(0)
            with preserved(*self.pipeline.parts):
                output = self.pipeline.attempt(self.rows.filtered(whole, names))
            return output and {k: plain(v) for k, v in output.items() if k not in dropped}

        required = [name for name in dropped if name not in _SHORT_CUTS]
        without = batch_with() if required else None
        if not without or without != batch_with():
            return None
        used = [name for name in required if batch_with(name) not in (None, without)]
        return Removal(used, "the collator", silent=True) if used else None

    def _explain(self, numbers: list[int], whole: list[Any], error: Exception) -> Batch | None:
        rows = self.rows.filtered(whole)
        search = RepairSearch(self.exam, numbers, rows, self.rows.spare)
        known = [repair for repair in search.offered if search.keys[repair] in self.needed]
        # Repairs that drop rows are reported each time, so that every such row is named.
        repeats = known and all(repair.reach is not Reach.DROP_ROWS for repair in known)
        if repeats and (batch := search.attempt(known)):
            return batch
        mended = search.fewest()
        if not _works_without_made_up_values(mended):
            mended = self._with_dropped_columns(numbers, whole, error) or mended
        elif mended and not mended[0]:
            # It worked at the second try.
            give_up(self.exam, Failure("The collator", error, numbers))
        if mended is None:
            given = dict(zip(numbers, rows, strict=True))
            alone = {number: self.pipeline.attempt([row] * 2) for number, row in given.items()}
            failure = Failure("The collator", error, numbers, alone, given)
            if not explain(self.exam, Stage.COLLATE_FAILED, failure, error):
                give_up(self.exam, failure)
            return None
        for repair in mended[0]:
            if repair in search.keys:
                self.needed.add(search.keys[repair])
            record(self.exam, repair.finding(), error)
        return mended[1]

    def _with_dropped_columns(
        self, numbers: list[int], whole: list[Any], error: Exception
    ) -> _Mended:
        def mend(names: list[str]) -> _Mended:
            found = RepairSearch(self.exam, numbers, self.rows.filtered(whole, names), []).fewest()
            return found if _works_without_made_up_values(found) else None

        needed = self.rows.dropped(whole[0])
        if not needed or not mend(needed):
            return None
        for name in list(needed):
            if mend(fewer := [other for other in needed if other != name]):
                needed = fewer
        if needed:
            self.rows.restore(Removal(needed, "the collator"), error)
        return mend(needed)


def _works_without_made_up_values(mended: _Mended) -> bool:
    return mended is not None and all(repair.reach is not Reach.INVENT for repair in mended[0])
