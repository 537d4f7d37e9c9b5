"""The results folder: its layout, its format version, and the lock that keeps runs apart."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from grader import course
from grader.errors import UserError
from grader.grading.execution.seeds import new_class_seed
from grader.grading.text import say

FORMAT = 1
COURSE_ID = "batch-clinic"
_WRITTEN_HERE = (
    *("gradebook.db", "nbgrader_config.py", "source", "autograded", "feedback"),
    *("grades.csv", "exercises.csv", "class.html"),
)


class Folder:
    """`facts` is the content of run.json: the format, the seed, and how the last run went."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.facts: dict[str, Any] = {"format": FORMAT}
        record = path / "run.json"
        if not record.exists():
            if taken := [name for name in _WRITTEN_HERE if (path / name).exists()]:
                raise UserError(
                    f"{path} holds {taken[0]} but no run.json, so `grader grade` didn't make it. "
                    "Choose a new folder."
                )
            return
        try:
            self.facts = json.loads(record.read_text(encoding="utf-8-sig"))
            version, _ = self.facts["format"], int(self.facts["seed"])
        except (ValueError, KeyError, TypeError) as error:
            version = self.facts.get("format") if isinstance(self.facts, dict) else FORMAT
            if version in (FORMAT, None):
                raise UserError(f"{record} is damaged. Restore it, or use a new folder.") from error
        if version != FORMAT:
            raise UserError(
                f"{path} is in format {version}, and this version of Batch Clinic reads format "
                f"{FORMAT}. Upgrade Batch Clinic, or use a new folder."
            )
        has_results = "lessons" in self.facts or (path / "autograded").exists()
        book = path / "gradebook.db"
        if has_results and not (book.is_file() and book.stat().st_size):
            raise UserError(
                f"{path} has lost its gradebook.db, which holds the marks entered by hand. "
                "Restore that file, or use a new folder."
            )

    def keep_to_its_course(self) -> None:
        """Results of one course mean nothing to another. 1.0.0 had only ours."""
        current = course.current()
        title = self.facts.get(
            "course_title", course.ours().title if "course" in self.facts else None
        )
        if title not in (None, current.title):
            raise UserError(
                f'{self.path} holds results of the course "{title}", not of "{current.title}". '
                "Give that course's folder as --course, or use a new folder."
            )
        self.facts["course_title"] = current.title
        self.facts["course_folder"] = None if current.is_ours else str(current.folder)

    def keeps(self, path: Path) -> bool:
        """Whether `path` is among the files that a run writes."""
        own = [(self.path / name).resolve() for name in (*_WRITTEN_HERE, "run.json")]
        return any(map(path.resolve().is_relative_to, own))

    def seed(self, chosen: int | None) -> int:
        """The seed that was asked for, else the one on record, else a new one."""
        if chosen is not None:
            return chosen
        return int(self.facts["seed"]) if "seed" in self.facts else new_class_seed()

    def record(self, **facts: Any) -> None:
        self.facts |= facts
        write_text(self.path / "run.json", json.dumps(self.facts, indent=1) + "\n")

    def require_finished(self) -> None:
        if not self.facts.get("finished"):
            raise UserError(f"The last run in {self.path} didn't finish. Run `grader grade` again.")

    def graded_lessons(self, names: Sequence[str]) -> list[str]:
        """The stems of the lessons that are named, or of all that have been graded here."""
        self.require_finished()
        graded = self.facts["lessons"]
        stems = set(graded) if "all" in names else {course.find_lesson(name).stem for name in names}
        if absent := sorted(stems.difference(graded)):
            raise UserError(f"The runs in {self.path} didn't grade {', '.join(absent)}.")
        return sorted(stems or graded)

    def write_keeping_edits(self, path: Path, content: bytes, advice: str = "") -> None:
        """Write a file that a person may have changed since we last did. Theirs is moved aside."""
        last = self.last_written(path)
        found = path.read_bytes() if path.exists() else b""
        if found not in (b"", content) and digest_of(found) != last:
            move_aside(
                path, "was edited by hand" if last else "may have been edited by hand", advice
            )
        write_bytes(path, content)
        self.record(written=self.facts.get("written", {}) | {self._name(path): digest_of(content)})

    def last_written(self, path: Path) -> str:
        """A digest of what `write_keeping_edits` put there, or ""."""
        return self.facts.get("written", {}).get(self._name(path), "")

    def _name(self, path: Path) -> str:
        return str(path.resolve()).removeprefix(f"{self.path.resolve()}{os.sep}")

    def notebook(self, key: str, lesson: str) -> Path:
        return self.path / "autograded" / key / lesson / f"{lesson}.ipynb"

    def feedback(self, key: str, lesson: str) -> Path:
        return self.path / "feedback" / key / f"{lesson}.html"


@contextmanager
def open_folder(path: Path) -> Iterator[Folder]:
    """The system drops the lock when a process dies, so a killed run leaves none behind."""
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file. The results need a folder.")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(path.iterdir()):
        path.chmod(0o700)
    lock = FileLock(path / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another run is using {path}. Wait for it, then try again.") from None
    try:
        with _private_unless_shared(path / "run.json"):
            yield Folder(path)
    finally:
        lock.release()


@contextmanager
def _private_unless_shared(record: Path) -> Iterator[None]:
    """New files are for their owner alone, until the owner lets others read run.json."""
    is_shared = record.exists() and record.stat().st_mode & 0o044
    usual = os.umask(0o077)
    if is_shared:
        os.umask(usual)
    try:
        yield
    finally:
        os.umask(usual)


@contextmanager
def open_results(path: Path) -> Iterator[Folder]:
    """A folder that has been graded into. Its course is current meanwhile, unless one was given."""
    if not (path / "run.json").is_file():
        raise UserError(f"{path} holds no results. Give the --out folder of `grader grade`.")
    with open_folder(path) as folder:
        own = folder.facts.get("course_folder") if course.current().is_ours else None
        with course.using(own if own and Path(own).is_dir() else None):
            folder.keep_to_its_course()
            yield folder


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "replace"))


def write_bytes(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part of either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(content)
    os.replace(draft, path)


def move_aside(path: Path, reason: str, advice: str) -> None:
    names = (path.with_stem(f"{path.stem}-edited-{n}") for n in itertools.count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    say(f"{path} {reason}, so it is kept as {aside.name}. {advice}".strip())


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
