"""Build the cure one cause at a time: run it on stand-ins, and diagnose what comes out."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import datasets

from grader.diagnosis.cause import Finding
from grader.diagnosis.engine.examination import examine
from grader.diagnosis.engine.program import (
    Passage,
    commented,
    has_own_sampler,
    missing_names,
    passage,
    program,
)
from grader.diagnosis.engine.writing import snippet
from grader.diagnosis.exam import Exam
from grader.diagnosis.probes.copies import is_large, stand_ins
from grader.diagnosis.probes.pipeline import for_names
from grader.diagnosis.probes.restoring import preserved, quiet_and_seeded
from grader.diagnosis.wording import count, listed, quote

# `map` takes about a fifth of a second over this many rows. Of more, a sample is tried.
MAX_TRIED_ROWS = 2000
# Each cure can uncover another fault, but no pipeline has had more than this many in a row.
_MAX_PASSAGES = 10
# Code that makes new weights, and code that changes a vocabulary, which can't be undone.
_MAKES_WEIGHTS = re.compile(r"resize_token_embeddings|from_config|\(config\)|\.(to|float)\(")
_ADDS_TOKENS = re.compile(r"\.add_(special_)?tokens\(")
_Key = tuple[str, str | None, str, str]


def cure(exam: Exam) -> tuple[str, bool, str]:
    """The program, whether it was run and then diagnosed clean, and a few words on that."""
    return _Cure(exam).build() if _problems(exam) else ("", False, "")


def _problems(exam: Exam) -> list[Finding]:
    return [finding for finding in exam.findings if finding.severity != "advice"]


def _key(finding: Finding) -> _Key:
    return finding.cause, finding.column, finding.split, repr(finding.remedy)


class _Cure:
    def __init__(self, exam: Exam) -> None:
        self.first = self.now = exam
        self.pipeline, self.samples = exam.pipeline, _samples(exam)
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
        clean = not _problems(self.now) and self.passages == self.tried
        remaining = dict.fromkeys(self.left.get(_key(f), "") for f in _problems(self.now))
        code = "\n\n".join(filter(None, [program(self.passages, self.pipeline), *remaining]))
        on = "a sample of your rows" if self.samples else "copies of your objects"
        if clean:
            self.notes = [f"This was run on {on}, and a second diagnosis found no problem."]
        elif self.tried:
            self.notes.insert(0, f"Only a part of this could be run, on {on}.")
        return code, clean, " ".join(dict.fromkeys([*self.notes, *self._dropped()]))

    def _add(self, findings: list[Finding]) -> None:
        first, code = findings[0], ""
        written = passage(findings, self.now, len(self.passages) + 1)
        if written is None:
            why = "belongs in your own code, so it wasn't tried"
        elif why := self._obstacle(written, first):
            self.passages.append(written)
        elif not (why := self._try(written, findings)):
            return
        if written not in self.passages:
            code = commented(f"# {first.title}. To do by hand:\n{snippet(first.remedy, self.now)}")
        self.left |= dict.fromkeys(map(_key, findings), code)
        self.notes.append(f"The fix for `{first.cause}` {why}.")
        if first.remedy.keep and first.rows:
            self.notes.append(f"It drops at least {count(len(first.rows), 'row')}.")

    def _obstacle(self, written: Passage, finding: Finding) -> str:
        """Why code that should work can't be tried here."""
        pipeline, model = self.pipeline, self.pipeline.model
        if missing := missing_names(written.code, pipeline):
            return f"needs {listed(sorted(missing))}, which wasn't passed, so it wasn't tried"
        if model and _MAKES_WEIGHTS.search(finding.remedy.setup) and is_large(model.module):
            return "would copy a large model, so it wasn't tried"
        if finding.remedy.keep and has_own_sampler(pipeline.loader):
            return "drops rows, so your sampler has to be built anew, and it wasn't tried"
        return ""

    def _try(self, written: Passage, findings: list[Finding]) -> str:
        """Keep the passage if it cures the findings; otherwise say what happened."""
        pipeline, code = self.pipeline, program([*self.tried, written], self.pipeline)
        own = {"model"} if re.search(r"\bmodel\b[.,)]", code) else set()
        own |= {"tokenizer"} if _ADDS_TOKENS.search(code) else set()
        try:
            with quiet_and_seeded(), preserved(*pipeline.parts), _leaving_no_files():
                names = stand_ins(pipeline.given, self.samples, own, pipeline.tokenizer)
                exec(code, names)
                passed = {name: names[name] for name in names if name in self._results()}
                after = examine(
                    for_names(pipeline.kinds, passed, pipeline.use, pipeline.batch_size)
                )
        except Exception as error:
            return f"raised {quote(error).rstrip('.')}"
        cured = {*self.cured, *map(_key, findings)}
        # A new collator may undo an earlier cure once. More would be going round in circles.
        back = set(map(_key, _problems(after))) & cured
        if back & {*map(_key, findings), *self.repeated}:
            return "was tried, and isn't enough for this pipeline"
        if _size(after) == 0:
            return "would drop every row"
        self.passages.append(written)
        self.tried.append(written)
        self.now, self.cured, self.repeated = after, cured, self.repeated | back
        return ""

    def _results(self) -> set[str]:
        given = set(self.pipeline.given)
        return given | {"collator"} if "dataset" in given else given

    def _dropped(self) -> Iterator[str]:
        for name, exam in {"": self.first, **self.first.evals}.items():
            now = self.now.evals.get(name) if name else self.now
            before = len(self.samples[name]) if name in self.samples else _size(exam)
            after = _size(now) if now else None
            if before is not None and after is not None and after < before:
                rows = f"{'at least ' * (name in self.samples)}{count(before - after, 'row')}"
                yield f"It drops {rows} of {_size(exam):,}{f' in `{name}`' * bool(name)}."


def _size(exam: Exam) -> int | None:
    return exam.source.size if hasattr(exam, "source") and not exam.source.streamed else None


def _samples(exam: Exam) -> dict[str, list[int]]:
    """For each large split: the rows that were collated, and those that findings name."""
    samples = {}
    for name, each in {"": exam, **exam.evals}.items():
        if (_size(each) or 0) > MAX_TRIED_ROWS and not has_own_sampler(each.pipeline.loader):
            findings = [*each.findings, *(f for f in exam.findings if f.split == name)]
            groups = [*(batch.numbers for batch in each.batches), *(f.rows for f in findings)]
            rows = {*range(each.pipeline.batch_size), *each.source.odd}.union(*groups)
            samples[name] = sorted(row for row in rows if row < each.source.size)
    return samples


@contextmanager
def _leaving_no_files() -> Iterator[None]:
    """`map` draws no bar, and writes nothing beside the user's cache."""
    with ExitStack() as undo:
        if datasets.is_caching_enabled():
            undo.callback(datasets.enable_caching)
        if not datasets.are_progress_bars_disabled():
            undo.callback(datasets.enable_progress_bars)
        datasets.disable_caching()
        datasets.disable_progress_bars()
        yield
