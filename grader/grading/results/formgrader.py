"""The files that nbgrader's formgrader needs beside the gradebook."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from grader import course
from grader.display.style import wrap
from grader.grading.blueprint import Blueprint, LessonCell
from grader.grading.execution.job import Outcome, Output
from grader.grading.repair.rebuild import Rebuilt
from grader.grading.results.folder import COURSE_ID, Folder, write_text
from grader.grading.results.record import Record
from grader.grading.results.safe import clean_html, markdown_html
from grader.grading.text import printable

UNREAD = "No notebook could be read. Mark this from the student's own file."
_SOLUTION = re.compile(r"(?s)### BEGIN SOLUTION\n(.*?)\n### END SOLUTION")
_CONFIG = f"""\
# Start JupyterLab in this folder, then choose Nbgrader > Formgrader > Manual Grading.
c = get_config()
c.CourseDirectory.course_id = "{COURSE_ID}"
"""


def write_course(folder: Folder, blueprints: Sequence[Blueprint]) -> None:
    """The formgrader lists the assignments that have a folder under source/."""
    if not (config := folder.path / "nbgrader_config.py").exists():
        write_text(config, _CONFIG)
    for blueprint in blueprints:
        lesson = blueprint.lesson
        if not (copy := folder.path / "source" / lesson.stem / lesson.path.name).exists():
            write_text(copy, lesson.path.read_text(encoding="utf-8"))


def autograded_notebook(
    blueprint: Blueprint, record: Record, work: Rebuilt | None, outcome: Outcome | None
) -> str:
    """The cells that bear on the marks. Outputs are cleaned here, since the formgrader won't."""
    outputs = outcome.outputs if outcome else {}
    doubts = [record.doubt, *(f"{v.exercise}: {v.doubt}" for v in record.verdicts if v.doubt)]
    lines = [*(f"Needs review: {doubt}" for doubt in doubts if doubt), *record.notes]
    notice = "".join(f"<li>{escape(' '.join(line.split()))}</li>" for line in lines)
    title = f"# {blueprint.lesson.title}\n\n"
    cells = [_text_cell("notice", title + _block(f"<ul>{notice}</ul>"), {})]
    if work:
        code = [(c.id, c.source) for c in work.cells if c.role != "demo" or c.id in outputs]
    else:
        code = [
            (cell.id, cell.source if cell.role == "test" else f"# {cell.exercise}: {UNREAD}")
            for cell in blueprint.with_role("answer", "test")
        ]
    for cell_id, source in _with_rivals(blueprint, code, work):
        ours = blueprint.by_id.get(cell_id)
        is_test = bool(ours and ours.role == "test")
        cells.append(
            {
                "id": cell_id,
                "cell_type": "code",
                "metadata": ours.metadata if ours else {},
                "execution_count": None,
                "source": source,
                "outputs": [_clean(output, is_test) for output in outputs.get(cell_id, [])],
            }
        )
    for cell in blueprint.with_role("written"):
        text = (work.written[cell.exercise] or "*No answer was written.*") if work else UNREAD
        guide = marking_guide(blueprint, cell)
        cells.append(_text_cell(f"{cell.id}-question", _block(markdown_html(guide)), {}))
        cells.append(_text_cell(cell.id, _block(markdown_html(text)), cell.metadata))
    notebook = {"cells": cells, "metadata": blueprint.metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, ensure_ascii=False)


def marking_guide(blueprint: Blueprint, written: LessonCell) -> str:
    """The question behind a written answer, and how to mark it, as Markdown."""
    scheme = _scheme(blueprint.lesson, written.id)
    return f"{blueprint.question(written)}\n\n#### Model answer and marking scheme\n\n{scheme}"


@cache
def _scheme(lesson: course.Lesson, cell_id: str) -> str:
    """From the solutions, which a learner's copy of the course mustn't hold."""
    name = Path("solutions", lesson.path.name)
    for folder in (course.current().home_of(lesson.number).folder, Path.cwd()):
        with contextlib.suppress(OSError, ValueError, KeyError):
            for cell in json.loads((folder / name).read_bytes())["cells"]:
                if cell["id"] == cell_id and (found := _SOLUTION.search("".join(cell["source"]))):
                    return "\n".join(f"> {line}" for line in found[1].split("\n"))
    return f"They are in `{name.as_posix()}`. To see them here, grade from within a clone."


def _with_rivals(
    blueprint: Blueprint, code: list[tuple[str, str]], work: Rebuilt | None
) -> Iterator[tuple[str, str]]:
    """Each cell, and after an answer any other version of it, for the marker to compare."""
    answers = {cell.id: cell.exercise for cell in blueprint.with_role("answer")}
    heading = "# Another version in the same notebook, which was not graded:"
    for cell_id, source in code:
        yield cell_id, source
        others = work.other_versions(answers[cell_id]) if work and cell_id in answers else []
        for number, other in enumerate(others):
            yield f"{cell_id}-other-{number}", f"{heading}\n{other}"


def _block(html: str) -> str:
    """HTML that neither Markdown nor MathJax will interpret."""
    html = re.sub(r"[$\\`]", lambda match: f"&#{ord(match[0])};", html)
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _text_cell(cell_id: str, source: str, metadata: dict[str, Any]) -> dict[str, Any]:
    return {"id": cell_id, "cell_type": "markdown", "metadata": metadata, "source": source}


def _clean(output: Output, is_test: bool) -> Output:
    """A check keeps its picture. Any other output becomes plain text."""
    data = output.get("data") or {}
    if is_test and "text/html" in data:
        picture = {"text/html": wrap(clean_html(str(data["text/html"])))}
        return {"output_type": "display_data", "metadata": {}, "data": picture}
    if output.get("output_type") == "error":
        text, name = f"{output.get('ename')}: {output.get('evalue')}", "stderr"
    else:
        text = output.get("text") or data.get("text/plain", "")
        name = "stderr" if output.get("name") == "stderr" else "stdout"
    return {"output_type": "stream", "name": name, "text": printable(text)}
