"""What a diagnosis returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from grader.diagnosis.causes import CAUSES

Severity = Literal["error", "warning", "advice"]
MAX_LISTED_ROWS = 1000


@dataclass(frozen=True)
class Evidence:
    """A few rows to draw, and the (row, position) cells to point at."""

    batch: Any
    rows: list[int]
    receiver: str
    mark: tuple[tuple[int, int], ...] = ()

    @property
    def caption(self) -> str:
        return f"What the {self.receiver} gets for {name_rows(self.rows)}"


@dataclass
class Finding:
    """One fault. `message` says what is wrong; only `fix` says how to cure it."""

    cause: str
    message: str
    fix: str
    severity: Severity = "error"
    column: str | None = None
    rows: list[int] = field(default_factory=list)
    error: str = ""
    evidence: Evidence | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.rows = sorted({int(row) for row in self.rows[:MAX_LISTED_ROWS]})

    @property
    def title(self) -> str:
        return CAUSES[self.cause].title

    @property
    def lesson(self) -> str:
        """The stem of the notebook that teaches this cause, or "" if none does."""
        return CAUSES[self.cause].lesson


@dataclass(repr=False)
class Report:
    """Findings, root cause first, and how much was looked at to reach them."""

    findings: list[Finding]
    coverage: str
    notes: list[str] = field(default_factory=list)
    tokenizer: Any = field(default=None, compare=False)

    @property
    def problems(self) -> list[Finding]:
        """The errors and warnings, without the advice."""
        return [finding for finding in self.findings if finding.severity != "advice"]

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_text(self) -> str:
        from grader.display.report import as_text

        return as_text(self)

    def to_html(self) -> str:
        from grader.display.report import as_html

        return as_html(self)

    __repr__ = to_text
    _repr_html_ = to_html


def root_first(findings: Iterable[Finding]) -> list[Finding]:
    """Order by severity, then by stage; drop repeats and the echoes of other findings."""
    stages = list(CAUSES)
    severities = get_args(Severity)
    ordered = sorted(findings, key=lambda f: (severities.index(f.severity), stages.index(f.cause)))
    echoes = {echo for f in ordered if f.severity != "advice" for echo in CAUSES[f.cause].explains}
    kept: dict[tuple[str, str | None], Finding] = {}
    for finding in ordered:
        if finding.cause not in echoes:
            first = kept.setdefault((finding.cause, finding.column), finding)
            if finding.cause == "missing-values":
                first.rows = sorted({*first.rows, *finding.rows})[:MAX_LISTED_ROWS]
    return list(kept.values())


def quote(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:600]}{'…' if len(text) > 600 else ''}"


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def name_rows(rows: Sequence[int]) -> str:
    """Such as "row 3", "rows 3 and 9" or "rows 3, 9, 12 and 40 more"."""
    names = [str(row) for row in rows[:3]]
    if len(rows) > 3:
        names.append(f"{len(rows) - 3:,} more")
    if len(names) == 1:
        return f"row {names[0]}"
    return f"rows {', '.join(names[:-1])} and {names[-1]}"


def listed(names: Iterable[Any]) -> str:
    return ", ".join(f"`{name}`" for name in list(names)[:8]) or "nothing"


def brief(value: Any) -> str:
    text = repr(value.tolist() if hasattr(value, "tolist") else value)
    return text if len(text) <= 50 else text[:49] + "…"
