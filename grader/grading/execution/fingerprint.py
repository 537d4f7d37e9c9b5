"""A digest of everything in this installation that decides a mark."""

import hashlib
from pathlib import Path

import grader
from grader import course

PACKAGE = Path(grader.__file__).resolve().parent
_MARKING_CODE = ("checks", "diagnosis", "display", "kit", "grading/execution")


def course_fingerprint() -> str:
    """The same for a checkout and its wheel, whatever the line endings."""
    files = {path.name: path for path in PACKAGE.glob("*.py")}
    for folder in _MARKING_CODE:
        for path in (PACKAGE / folder).rglob("*.py"):
            files[path.relative_to(PACKAGE).as_posix()] = path
    files |= {lesson.stem: lesson.path for lesson in course.lessons()}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        content = path.read_bytes().replace(b"\r\n", b"\n")
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return f"{grader.__version__}+{digest.hexdigest()[:16]}"
