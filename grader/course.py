"""The lessons and their exercises, read from the learner's notebooks. Imports nothing heavy."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from grader.errors import UserError

PACKAGE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Exercise:
    id: str
    title: str
    points: int
    manual: bool
    answer_cell: str
    test_cell: str | None
    starter: str


@dataclass(frozen=True)
class Lesson:
    stem: str
    number: str
    title: str
    path: Path
    exercises: tuple[Exercise, ...]

    def notebook(self) -> dict[str, Any]:
        """A fresh copy of the learner's notebook, each cell's source as one string."""
        return _read(self.path)


def notebook_dir() -> Path:
    if override := os.environ.get("BATCH_CLINIC_NOTEBOOKS"):
        return Path(override)
    installed = PACKAGE / "notebooks"
    return installed if installed.is_dir() else PACKAGE.parent / "notebooks"


def lessons() -> list[Lesson]:
    return [_lesson(path) for path in sorted(notebook_dir().glob("[0-9][0-9]_*.ipynb"))]


def find_lesson(name: str) -> Lesson:
    """The lesson called "01", "1", "01_ragged_batches" or "01_ragged_batches.ipynb"."""
    wanted = str(name).strip().removesuffix(".ipynb")
    known = lessons()
    for lesson in known:
        if wanted == lesson.stem or wanted.zfill(2) == lesson.number:
            return lesson
    stems = ", ".join(lesson.stem for lesson in known)
    raise UserError(f"There is no lesson {name!r}. The lessons are: {stems}.")


def cell_id(exercise_id: str, role: str) -> str:
    """The lasting id of an exercise's "answer" or "test" cell."""
    return f"ex-{exercise_id.replace('.', '-')}-{role}"


def prose_id(source: str) -> str:
    """Prose is named after its text, so its id shows that it is unedited, in any release."""
    return f"text-{hashlib.sha256(source.encode()).hexdigest()[:10]}"


def _read(path: Path) -> dict[str, Any]:
    notebook = json.loads(path.read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
    return notebook


@cache
def _lesson(path: Path) -> Lesson:
    notebook = _read(path)
    cells = {cell["id"]: cell for cell in notebook["cells"]}
    exercises = []
    for cell in cells.values():
        ours = cell["metadata"].get("batch_clinic", {})
        if ours.get("role") not in ("answer", "written"):
            continue
        manual = ours["role"] == "written"
        test_cell = None if manual else cell_id(ours["exercise"], "test")
        points = cells[test_cell or cell["id"]]["metadata"]["nbgrader"]["points"]
        exercises.append(
            Exercise(
                ours["exercise"],
                ours["title"],
                points,
                manual,
                cell["id"],
                test_cell,
                cell["source"],
            )
        )
    title = notebook["metadata"]["batch_clinic"]["title"]
    return Lesson(path.stem, path.stem[:2], title, path, tuple(exercises))
