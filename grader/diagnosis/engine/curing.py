"""Build the cure one cause at a time: run it on stand-ins, and diagnose what comes out."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from grader.diagnosis.cause import Finding
from grader.diagnosis.engine.examination import examine
from grader.diagnosis.engine.losses import losses, row_count
from grader.diagnosis.engine.new_loader import has_own_sampler
from grader.diagnosis.engine.old_keys import keeping_old_keys, new_names
from grader.diagnosis.engine.passages import Passage, passage_for
from grader.diagnosis.engine.program import Writer, commented
from grader.diagnosis.engine.writing import snippet
from grader.diagnosis.exam import Exam
from grader.diagnosis.probes.copies import is_large, stand_ins
from grader.diagnosis.probes.pipeline import for_names
from grader.diagnosis.probes.restoring import leaving_no_files, preserved, quiet_and_seeded
from grader.diagnosis.probes.variables import Variables
from grader.diagnosis.wording import count, listed, quote

# `map` takes about a fifth of a second over this many rows. Of more, a sample is tried.
MAX_TRIED_ROWS = 2000
# Each cure can uncover another fault, but no pipeline has had more than this many in a row.
_MAX_PASSAGES = 10
_Key = tuple[str, str | None, str, str]


def cure(exam: Exam, variables: Variables) -> tuple[str, bool, str]:
    """The program, whether it was run and then diagnosed clean, and a few words on that."""
    return _Cure(exam, variables).build() if _problems(exam) else ("", False, "")


def _problems(exam: Exam) -> list[Finding]:
    return [finding for finding in exam.findings if finding.severity != "advice"]


def _key(finding: Finding) -> _Key:
    return finding.cause, finding.column, finding.split, repr(finding.remedy)


class _Cure:
    def __init__(self, exam: Exam, variables: Variables) -> None:
        self.first = self.now = exam
        self.variables, self.writer = variables, Writer(exam.pipeline, variables)
        self.pipeline, self.samples = exam.pipeline, _samples(exam)
        # A rehearsal is costly, so it is repeated only to see its own findings go.
        self.rehearses = bool(exam.rehearsal and exam.rehearsal.found_a_problem)
        self.passages: list[Passage] = []
        self.tried: list[Passage] = []
        self.left: dict[_Key, str] = {}
        self.cured: set[_Key] = set()
        self.repeated: set[_Key] = set()
        self.notes: list[str] = []

    def build(self) -> tuple[str, bool, str]:
        while len(self.passages) < _MAX_PASSAGES:
            waiting = [f for f in _problems(self.now) if _key(f) not in self.left]
            if not waiting:
                break
            self._add([finding for finding in waiting if finding.cause == waiting[0].cause])
        self._keep_old_keys()
        clean = not _problems(self.now) and self.passages == self.tried
        remaining = dict.fromkeys(self.left.get(_key(f), "") for f in _problems(self.now))
        code = "\n\n".join(filter(None, [self.writer.program(self.passages), *remaining]))
        on = "a sample of your rows" if self.samples else "copies of your objects"
        if clean:
            self.notes = [f"This was run on {on}, and a second diagnosis found no problem."]
            if self.pipeline.model and not self.pipeline.model.runnable:
                self.notes.append("That diagnosis couldn't run the model.")
        elif self.tried:
            self.notes.insert(0, f"Only a part of this could be run, on {on}.")
        if self.tried:
            self.notes += losses(self.first, self.now, self.samples, new_names(self.tried))
            self.notes += self._other_splits()
        if self.pipeline.is_one_batch and any("batch" in each.names_read for each in self.tried):
            self.notes.append("It mends one batch: in a loop, put it before the call of the model.")
        return code, clean, " ".join(dict.fromkeys(self.notes))

    def _add(self, findings: list[Finding]) -> None:
        first, code = findings[0], ""
        written = passage_for(findings, self.now, len(self.passages) + 1)
        if written is None:
            why = "belongs in your own code, so it wasn't tried"
        elif why := self._obstacle(written, first):
            self.passages.append(written)
        elif not (why := self._try(written, findings)):
            return
        if written not in self.passages:
            by_hand = snippet(first.remedy, self.now, self.variables)
            code = commented(f"# {first.title}. To do by hand:\n{by_hand}")
        self.left |= dict.fromkeys(map(_key, findings), code)
        self.notes.append(f"The fix for `{first.cause}` {why}.")
        if first.remedy.keep and first.rows:
            self.notes.append(f"It drops at least {count(len(first.rows), 'row')}.")

    def _obstacle(self, written: Passage, finding: Finding) -> str:
        """Why code that should work can't be tried here."""
        pipeline, model = self.pipeline, self.pipeline.model
        if missing := self.writer.missing(written):
            return f"needs {listed(sorted(missing))}, which wasn't passed, so it wasn't tried"
        if model and model.on_a_failed_gpu and "model" in written.names_read:
            return "needs the model, which is on the GPU that failed, so it wasn't tried"
        if model and finding.remedy.weights and is_large(model.module):
            return "would copy a large model, so it wasn't tried"
        if finding.remedy.keep and has_own_sampler(pipeline.loader):
            return "drops rows, so your sampler has to be built anew, and it wasn't tried"
        return ""

    def _try(self, written: Passage, findings: list[Finding]) -> str:
        """Keep the passage if it cures the findings; otherwise say what happened."""
        try:
            after = self._run([*self.tried, written])
        except Exception as error:
            return f"raised {quote(error).rstrip('.')}"
        cured = {*self.cured, *map(_key, findings)}
        # A new collator may undo an earlier cure once. More would be going round in circles.
        back = set(map(_key, _problems(after))) & cured
        if back & {*map(_key, findings), *self.repeated}:
            return "was tried, and isn't enough for this pipeline"
        if not self.pipeline.keys.of_batches.items() <= after.pipeline.keys.of_batches.items():
            return "would change what the keys of your batches hold"
        if row_count(after) == 0:
            return "would drop every row"
        self._keep(written, after)
        self.cured, self.repeated = cured, self.repeated | back
        return ""

    def _keep(self, written: Passage, after: Exam) -> None:
        self.passages.append(written)
        self.tried.append(written)
        self.now = after

    def _keep_old_keys(self) -> None:
        """Where this can't be done, the note says which keys went."""
        if written := keeping_old_keys(self.first, self.now, self.tried):
            with suppress(Exception):
                after = self._run([*self.tried, written])
                if set(map(_key, _problems(after))) <= set(map(_key, _problems(self.now))):
                    self._keep(written, after)

    def _run(self, passages: list[Passage]) -> Exam:
        """Run the program as it will be shown, on stand-ins, and examine what it leaves."""
        pipeline, code = self.pipeline, self.writer.program(passages)
        variables = self.variables.by_role
        copy_model = any("model" in each.names_read for each in passages)
        with quiet_and_seeded(), preserved(*pipeline.parts), leaving_no_files():
            namespace: dict[str, Any] = {}
            twins = stand_ins(pipeline.objects, self.samples, copy_model=copy_model)
            for role, variable in variables.items():
                variable.bind(namespace, twins[role])
            exec(code, namespace)
            left = {role: variables[role].read(namespace) for role in pipeline.given}
            made = self.writer.roles["collator"]
            if "dataset" in left and "collator" not in left and made in namespace:
                left["collator"] = namespace[made]
            after = for_names(pipeline.kinds, left, pipeline.use, pipeline.batch_size)
            if "" in self.samples:
                after.share_of_rows = len(self.samples[""]) / self.first.source.size
            return examine(after, rehearse=self.rehearses)

    def _other_splits(self) -> Iterator[str]:
        """A fix for one item of a dict of splits leaves the rest as they were."""
        for role in ("dataset", "loader"):
            variable = self.variables.by_role.get(role)
            if variable and variable.key and len(self.variables.namespace[variable.name]) > 1:
                yield f"The rest of `{variable.name}` wasn't examined, and may need the same."


def _samples(exam: Exam) -> dict[str, list[int]]:
    """For each large split: the rows that were collated, and those that findings name."""
    samples = {}
    for name, each in {"": exam, **exam.evals}.items():
        large = (row_count(each) or 0) > MAX_TRIED_ROWS and not each.source.streamed
        if large and not has_own_sampler(each.pipeline.loader):
            findings = [*each.findings, *(f for f in exam.findings if f.split == name)]
            groups = [*(batch.numbers for batch in each.batches), *(f.rows for f in findings)]
            rows = {*range(each.pipeline.batch_size), *each.source.odd}.union(*groups)
            samples[name] = sorted(row for row in rows if row < each.source.size)
    return samples
