"""The feedback page of each student, and the page about the whole class."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from statistics import mean, median
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from grader.checks import misconceptions
from grader.course import Exercise, Lesson
from grader.display.style import CSS, prose
from grader.grading.execution.job import Outcome
from grader.grading.results.marks import Mark, number
from grader.grading.results.safe import MAX_SHOWN, clean_html, markdown_html
from grader.grading.text import counted, printable

MISTAKES_SHOWN = 10


@dataclass
class LessonSummary:
    """What the class page says about one lesson, gathered one mark at a time."""

    lesson: Lesson
    void: dict[str, str] = field(default_factory=dict)
    statuses: Counter[str] = field(default_factory=Counter)
    totals: list[float] = field(default_factory=list)
    checked_totals: list[float] = field(default_factory=list)
    awaits_marks: bool = False
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    mistakes: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)

    def add(self, mark: Mark) -> None:
        self.statuses[mark.status] += 1
        if mark.score is not None:
            checked = [entry for entry in mark.exercises if not entry.exercise.manual]
            self.totals.append(mark.score)
            self.checked_totals.append(sum(entry.score or 0 for entry in checked))
            self.awaits_marks |= mark.unmarked_points > 0
            for entry in checked:
                verdict = entry.verdict
                self.outcomes[verdict.exercise][entry.outcome] += 1
                if entry.outcome == "failed" and verdict.mistake:
                    key = verdict.exercise, misconceptions.current(verdict.mistake)
                    self.mistakes[key] += 1
                    self.examples.setdefault(key, verdict.headline)
        link = f"feedback/{quote(mark.student.key)}/{self.lesson.stem}.html"
        self.rows.append(
            {
                "student": mark.student,
                "link": link if mark.stored else "",
                "status": mark.status,
                "score": "" if mark.score is None else f"{number(mark.score)} / {mark.max_score}",
                "concerns": "; ".join(mark.attention),
                "note": mark.note,
            }
        )

    @property
    def scores(self) -> list[float]:
        """All out of the same `points`: written answers count once every one has been marked."""
        return self.checked_totals if self.awaits_marks else self.totals

    @property
    def points(self) -> int:
        return sum(e.points for e in self.counting if not (e.manual and self.awaits_marks))

    @property
    def counting(self) -> list[Exercise]:
        return [exercise for exercise in self.lesson.exercises if exercise.id not in self.void]

    @property
    def averages(self) -> tuple[float, float]:
        return mean(self.scores), median(self.scores)

    @property
    def distribution(self) -> list[int]:
        """How many students have each whole score."""
        counts = Counter(min(max(int(score), 0), self.points) for score in self.scores)
        return [counts[score] for score in range(self.points + 1)]

    @property
    def hardest_first(self) -> list[Exercise]:
        checked = [e for e in self.counting if e.points and not e.manual]
        return sorted(checked, key=lambda exercise: self.outcomes[exercise.id]["passed"])

    @property
    def commonest_mistakes(self) -> list[tuple[tuple[str, str], int]]:
        return self.mistakes.most_common(MISTAKES_SHOWN)


def feedback_page(mark: Mark, answers: dict[str, str], outcome: Outcome | None) -> str:
    results = outcome.exercises if outcome else ()
    return _render(
        "feedback.html",
        mark=mark,
        answers=answers,
        pictures={result.exercise: Markup(clean_html(result.html)) for result in results},
        passed={result.exercise for result in results if result.status == "passed"},
    )


def class_page(summaries: list[LessonSummary], facts: dict[str, Any]) -> str:
    return _render("class.html", summaries=summaries, facts=facts)


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(css=Markup(CSS), **values)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters["clipped"] = lambda text: text[:MAX_SHOWN]
    templates.filters["counted"] = counted
    templates.filters["number"] = number
    templates.filters["prose"] = lambda text: Markup(prose(printable(text)))
    templates.filters["markdown"] = lambda text: Markup(markdown_html(text))
    return templates
