"""Notebooks that carry the learner's side of the package, for a class with no public repository."""

import base64
import io
import json
import zipfile
from pathlib import Path
from typing import Any

from grader import course
from grader.errors import UserError

_LEARNERS_SIDE = ("__init__.py", "course.py", "errors.py", "checks", "diagnosis", "display", "kit")

_UNPACK = """\
# Colab set-up. Where Batch Clinic is installed, this cell does nothing.
# @title Set-up: run this first (it holds the course's checks)
import importlib.util
import sys

needed = "google.colab" in sys.modules or not importlib.util.find_spec("grader")
if needed and "grader" not in sys.modules:
    import base64, io, tempfile, zipfile

    sys.path.insert(0, tempfile.mkdtemp(prefix="batch-clinic-"))
    zipfile.ZipFile(io.BytesIO(base64.b64decode("{payload}"))).extractall(sys.path[0])"""


def write_standalone(folder: Path) -> list[Path]:
    wanted = {
        folder / lesson.path.name: json.dumps(standalone(lesson), indent=1) + "\n"
        for lesson in course.lessons()
    }
    for path, text in wanted.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise UserError(f"{path} exists, and may hold someone's work. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in wanted.items():
        path.write_bytes(text.encode())
    return list(wanted)


def standalone(lesson: course.Lesson) -> dict[str, Any]:
    notebook = lesson.notebook()
    cell = next(cell for cell in notebook["cells"] if cell["id"] == f"l{lesson.number}-install")
    cell["source"] = unpacking_source(lesson)
    cell["metadata"] |= {"cellView": "form", "jupyter": {"source_hidden": True}}
    return notebook


def unpacking_source(lesson: course.Lesson) -> str:
    files = {f"notebooks/{lesson.path.name}": lesson.path}  # tells a starter from an attempt
    for part in (course.PACKAGE / name for name in _LEARNERS_SIDE):
        for path in sorted(part.rglob("*")) if part.is_dir() else [part]:
            if path.suffix in (".py", ".css"):
                files[path.relative_to(course.PACKAGE).as_posix()] = path
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, path in files.items():
            # A bare ZipInfo has a fixed date, so the same course gives the same bytes.
            entry = zipfile.ZipInfo(f"grader/{name}")
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return _UNPACK.format(payload=base64.b64encode(packed.getvalue()).decode())
