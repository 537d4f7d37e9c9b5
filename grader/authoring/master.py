"""Turn a lesson's Jupytext master into its nbgrader source notebook, and that into the release."""

import copy
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import jupytext
from nbformat import NotebookNode
from nbformat.v4 import new_notebook

from grader.authoring import cells, colab
from grader.checks import registry
from grader.errors import UserError

_FORMAT = {"extension": ".md", "format_name": "markdown", "split_at_heading": True}
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}

_HANDING_IN = """\
## Handing in

If you are taking this in a class, save the notebook and hand in the `.ipynb` file. \
In JupyterLab it is in your lessons folder. In Colab, choose *File > Download > Download .ipynb*. \
Your code is run again for marking, so the outputs in the file don't matter."""


def source_notebook(master: Path, address: colab.Address | None) -> NotebookNode:
    number = master.stem[:2]
    title, *body = jupytext.reads(master.read_text(encoding="utf-8"), fmt=_FORMAT).cells
    heading = re.match(rf"# {number} · (.+)", title.source)
    if not heading:
        raise UserError(f"{master.name} must begin with the line '# {number} · Its title'.")
    built = [
        cells.prose(title.source),
        cells.prose(colab.note(master.stem, address)),
        cells.code(f"l{number}-install", "install", colab.install_from(address)),
        *_lesson_cells(master, body),
        cells.code(f"l{number}-progress", "demo", "grader.progress()"),
        cells.prose(_HANDING_IN),
    ]
    _expect_whole(master, built)
    ours = {"lesson": master.stem, "title": heading[1]}
    metadata = {"batch_clinic": ours, "kernelspec": _KERNEL, "language_info": {"name": "python"}}
    return new_notebook(cells=built, metadata=metadata)


def release_notebook(source: NotebookNode) -> NotebookNode:
    release = without_outputs(source)
    for cell in release.cells:
        cells.release(cell)
    return release


def without_outputs(notebook: NotebookNode) -> NotebookNode:
    cleared = copy.deepcopy(notebook)
    for cell in cleared.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return cleared


def _lesson_cells(master: Path, body: list[NotebookNode]) -> Iterator[NotebookNode]:
    starters: dict[str, str] = {}
    for cell in body:
        options = cell.metadata
        if "starter" in options:
            starters[options["starter"]] = cell.source
        elif "solution" in options:
            exercise = registry.find(options["solution"])
            if cell.cell_type == "markdown":
                yield cells.written(exercise, cell.source)
                continue
            if exercise.id not in starters:
                raise UserError(f"{master.name}: solution {exercise.id} has no starter above it.")
            yield cells.answer(exercise, starters.pop(exercise.id), cell.source)
            yield cells.test(exercise)
        elif cell.cell_type == "markdown":
            yield cells.prose(re.sub(r"(?m)^(#+ Exercise )(\S+)$", _full_heading, cell.source))
        else:
            yield _setup_or_demo(master, cell)


def _full_heading(match: re.Match[str]) -> str:
    exercise = registry.find(match[2])
    return f"{match[1]}{exercise.id}: {exercise.title} ({cells.points_in_words(exercise)})"


def _setup_or_demo(master: Path, cell: NotebookNode) -> NotebookNode:
    role = next((role for role in ("setup", "demo") if role in cell.metadata), None)
    if role is None:
        raise UserError(
            f'{master.name}: a code cell needs setup="name", demo="name", starter="id" or '
            f'solution="id". This one has none: {cell.source[:60]!r}'
        )
    claim = {"claim": cell.metadata["claim"]} if "claim" in cell.metadata else {}
    built = cells.code(f"l{master.stem[:2]}-{cell.metadata[role]}", role, cell.source, **claim)
    if cell.metadata.get("varies"):
        built.metadata.tags = ["nbval-ignore-output"]
    return built


def _expect_whole(master: Path, built: list[NotebookNode]) -> None:
    repeated = [id for id, count in Counter(cell.id for cell in built).items() if count > 1]
    if repeated:
        raise UserError(f"{master.name}: more than one cell has the id {', '.join(repeated)}.")
    declared = [exercise.id for exercise in registry.of_lesson(master.stem[:2])]
    present = [
        cell.metadata.batch_clinic.exercise
        for cell in built
        if cells.role(cell) in ("answer", "written")
    ]
    if sorted(present) != declared:
        raise UserError(
            f"{master.name} has exercises {present}, but its checks declare {declared}."
        )
