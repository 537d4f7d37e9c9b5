"""Listen to a run, say what is wrong as soon as it shows, and sum up at any time."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from grader.diagnosis.cause import Finding, NotExamined, Stage
from grader.diagnosis.engine.asking import ask, root_first
from grader.diagnosis.engine.crash import only_the_error, report_on_crash
from grader.diagnosis.engine.reporting import for_the_user
from grader.diagnosis.exam import Exam
from grader.diagnosis.inputs import KINDS
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.probes.variables import Variables
from grader.diagnosis.record.run import is_library_model
from grader.diagnosis.report import Report
from grader.diagnosis.watching import first_look
from grader.diagnosis.watching.reloading import Reloading
from grader.diagnosis.watching.summary import coverage, curve, gaps
from grader.recording import frames
from grader.recording.history import CLOSE_STEPS, MAX_KEPT, NearestSave, Run, Training
from grader.recording.listener import Listener
from grader.recording.passes import Pass
from grader.recording.steps import STEPS_BETWEEN_READINGS

_STEPS_BETWEEN_VERDICTS = 256
# Cross-validation trains many models on one pipeline, and examining it takes seconds.
_MAX_LOOKS = 2


class Witness(Listener):
    def __init__(self, run: Run, announce: Callable[[Finding, Any], None]) -> None:
        self.run, self.announce = run, announce
        self.looks: list[Report] = []
        self.evaluations: list[Report] = []
        self.reloading: Reloading | None = None
        self.prompts: Report | None = None
        self.crash: Report | None = None
        # True from the look at a Trainer until its first step.
        self.has_seen_the_data = False
        self.tokenizer: Any = None
        self.announced: set[str] = set()
        self.models_met = self.loads_and_replies = 0

    def training_with(self, trainer: Any) -> None:
        if len(self.looks) < _MAX_LOOKS:
            look = first_look.look_before_training(trainer)
            self.has_seen_the_data = look is not None
            self._keep(look)

    def first_step(self, first: Pass, drawn: deque[tuple[Any, Any]]) -> None:
        self.models_met += 1
        self.reloading = None if first_look.is_sharded(first.model) else Reloading(first)
        if len(self.looks) < _MAX_LOOKS and not self.has_seen_the_data:
            self._keep(first_look.look_at_training(first, drawn))
        self.has_seen_the_data = False
        for training in list(self.run.trainings)[-1:]:
            training.sees_its_targets = first_look.sees_its_targets(first, training)

    def _keep(self, look: Report | None) -> None:
        if look is not None:
            self.looks.append(look)
            self.tokenizer = self.tokenizer if look.tokenizer is None else look.tokenizer
            self._announce_news()

    def stepped(self, training: Training) -> None:
        steps = training.steps
        due = steps <= CLOSE_STEPS or steps.bit_count() == 1 or steps % _STEPS_BETWEEN_VERDICTS == 0
        newly_bad = training.not_finite_since and steps - training.not_finite_since < 64
        stalled = 0 < training.latest_steps_at_rate_zero < 64
        if due or ((newly_bad or stalled) and steps % STEPS_BETWEEN_READINGS == 0):
            self._announce_news()

    def generating(self, model: Any, inputs: dict[str, Any]) -> None:
        if self.prompts is None and frames.called_by_user():
            if self.tokenizer is None:
                self.tokenizer = first_look.only_tokenizer(first_look.users_names().values())
            self.prompts = first_look.look_at_prompts(model, inputs, self.tokenizer)

    def evaluating(self, model: Any, inputs: dict[str, Any]) -> None:
        if len(self.evaluations) < _MAX_LOOKS and is_library_model(model):
            self.evaluations.append(first_look.look_at_evaluation(model, inputs, self.tokenizer))
            self._announce_news()

    def saved(self) -> None:
        if self.reloading:
            self.reloading.note_save()

    def nearest_save(self, model: Any) -> NearestSave | None:
        return self.reloading.nearest_save(model) if self.reloading else None

    def moved_on(self) -> None:
        self.loads_and_replies += 1
        if self.loads_and_replies <= MAX_KEPT:
            self._announce_news()

    def crashed(self, error: BaseException) -> None:
        # This stands if the examination fails, so that a crash is never OK.
        self.crash = only_the_error(error)
        seen_before = self.looks[0].coverage if self.looks else ""
        self.crash = report_on_crash(error, seen_before=seen_before)

    def _announce_news(self) -> None:
        for finding in self._findings(self._judged()):
            if finding.severity != "advice" and finding.cause not in self.announced:
                self.announced.add(finding.cause)
                self.announce(finding, self.tokenizer)

    def _judged(self) -> Exam:
        exam = Exam(Pipeline(KINDS, tokenizer=self.tokenizer, watched=True))
        exam.run, exam.findings = self.run, [f for part in self._parts() for f in part.findings]
        of_the_run = ask(exam, Stage.RUN, self.run)
        exam.findings = [for_the_user(finding, exam, Variables({})) for finding in of_the_run]
        return exam

    def _parts(self) -> list[Report]:
        parts = self.crash, *self.looks, *self.evaluations, self.prompts
        return [part for part in parts if part is not None]

    def _findings(self, judged: Exam) -> list[Finding]:
        of_the_parts = [finding for part in self._parts() for finding in part.findings]
        found = root_first([*of_the_parts, *judged.findings])
        if self.crash is None or not self.crash.findings:
            return found
        # What explains the crash comes first. If nothing does, an error of the run's may.
        first = self.crash.findings[0]
        if first.cause == "unexplained":
            return found
        return [first, *(finding for finding in found if finding.cause != first.cause)]

    def report(self) -> Report:
        judged, parts = self._judged(), self._parts()
        missed = [*judged.unexamined, *gaps(self.run), *self._models_not_examined()]
        notes = [*(note for part in parts for note in part.notes), *(gap.why for gap in missed)]
        unexamined = [what for part in parts for what in part.unexamined]
        report = Report(
            self._findings(judged),
            " ".join([coverage(self.run), *(part.coverage for part in parts[:1])]),
            list(dict.fromkeys(notes)),
            self.tokenizer,
            list(dict.fromkeys([*unexamined, *(gap.what for gap in missed)])),
            pictures=[*(parts[0].pictures if parts else ()), *curve(self.run)],
        )
        # One program is shown as the fix only if it was written for every problem.
        causes = {finding.cause for finding in report.problems}
        for part in parts:
            if part.fix and causes == {finding.cause for finding in part.problems}:
                return replace(
                    report, fix=part.fix, fix_tried=part.fix_tried, fix_note=part.fix_note
                )
        return report

    def _models_not_examined(self) -> Iterator[NotExamined]:
        if self.models_met > _MAX_LOOKS:
            why = f"The data was examined for the first {_MAX_LOOKS} models only."
            yield NotExamined("the data of the later models", why)
