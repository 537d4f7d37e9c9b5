"""A diagnosis as HTML and as terminal text."""

import textwrap
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from grader.display.batch import draw
from grader.display.style import Picture, card, facts, folded, paragraph, verbatim, wrap

if TYPE_CHECKING:
    from grader.diagnosis.findings import Finding, Report

_TONES = {"error": "bad", "warning": "warn", "advice": "info"}
_WIDTH = 88


def as_html(report: "Report") -> str:
    return wrap("".join(part.html for part in _parts(report)))


def as_text(report: "Report") -> str:
    return "\n\n".join(part.text for part in _parts(report))


def _parts(report: "Report") -> list[Picture]:
    severities = [finding.severity for finding in report.findings]
    counts = {name: severities.count(name) for name in ("error", "warning")}
    tally = " and ".join(f"{n} {name}{'s' * (n > 1)}" for name, n in counts.items() if n)
    extent = _wrapped(" ".join([report.coverage, *report.notes]), muted=True)
    if report.ok:
        head = card("good", "OK", "No errors or warnings", extent)
    else:
        order = ", root cause first" if len(report.problems) > 1 else ""
        head = card("plain", "DIAGNOSIS", f"{tally}{order}", extent)
    errors = [finding.error for finding in report.findings]
    cards = [
        _finding(finding, report.tokenizer, with_error=finding.error not in errors[:place])
        for place, finding in enumerate(report.findings)
    ]
    return [head, *cards]


def _wrapped(text: str, *, muted: bool = False) -> Picture:
    lines = textwrap.fill(text, _WIDTH, break_on_hyphens=False, break_long_words=False)
    return Picture(paragraph(text, muted=muted).html, lines)


def _finding(finding: "Finding", tokenizer: Any, *, with_error: bool) -> Picture:
    parts = [_wrapped(finding.message)]
    if evidence := finding.evidence:
        # Rows that hold no tokens can't be drawn, and the message stands without them.
        with suppress(TypeError, ValueError, IndexError):
            parts.append(
                draw(
                    evidence.batch,
                    tokenizer,
                    title=evidence.caption,
                    mark=evidence.mark,
                    row_numbers=evidence.rows,
                )
            )
    parts += [Picture("<p><b>Fix</b></p>", "Fix:"), verbatim(finding.fix)]
    if with_error and finding.error and finding.error not in finding.message:
        error = textwrap.fill(finding.error, _WIDTH - 4)
        parts.append(folded("The error that you would see", error, opened=True))
    lesson = f"`{finding.lesson}.ipynb`" if finding.lesson else ""
    parts.append(facts({"Cause": f"`{finding.cause}`", "Lesson": lesson}))
    return card(_TONES[finding.severity], finding.severity.upper(), finding.title, *parts)
