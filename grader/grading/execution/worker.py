"""What a Dask worker does for a run: take up its course, and keep a launcher for each thread."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from grader import course
from grader.errors import UserError
from grader.grading.execution import machine
from grader.grading.execution.fingerprint import course_fingerprint
from grader.grading.execution.installation import Installation
from grader.grading.execution.job import Job, Outcome, Settings
from grader.grading.execution.launcher import Launcher
from grader.grading.execution.marking import run_job

Files = tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class Run:
    id: str
    fingerprint: str
    # An instructor's own course travels with the jobs. Ours is installed on the worker.
    own_course: Files
    settings: Settings
    hide: tuple[Path, ...]


_lock = threading.RLock()
# The run that each thread last worked for, and that thread's launcher.
_launchers: dict[int, tuple[str, Launcher]] = {}
# The current course is the whole process's, so every job at work must have the same.
_courses_at_work: list[Files] = []


def admit(run: Run) -> Installation:
    """Refuse to work with other checks than the coordinator's, or without the sandbox."""
    with _in_course(run.own_course):
        if (own := course_fingerprint()) != run.fingerprint:
            raise UserError(
                f"its course is version {own}, and this one is {run.fingerprint}. "
                "Install the same copy of Batch Clinic on both."
            )
        installation = machine.examine(run.settings)
        machine.provision()
    return installation


def work(job: Job, run: Run) -> Outcome:
    thread = threading.get_ident()
    with _in_course(run.own_course):
        with _lock:
            last_run, launcher = _launchers.get(thread, ("", None))
            if launcher is None or last_run != run.id:
                if launcher:
                    launcher.close()
                # Again here, for a worker that has joined since the run began.
                admit(run)
                launcher = Launcher(run.settings, run.hide)
                _launchers[thread] = run.id, launcher
        return run_job(job, launcher)


def release(run_id: str) -> None:
    with _lock:
        for thread, (last_run, launcher) in list(_launchers.items()):
            if last_run == run_id:
                launcher.close()
                del _launchers[thread]


@contextmanager
def _in_course(files: Files) -> Iterator[None]:
    with _lock:
        if any(other != files for other in _courses_at_work):
            raise UserError("it is grading another course. Run this again when that is done.")
        folder = Path(_unpacked(files).name, "course") if files else course.ours().folder
        os.environ[course.COURSE_SETTING] = str(folder)
        _courses_at_work.append(files)
    try:
        yield
    finally:
        with _lock:
            _courses_at_work.remove(files)


@cache
def _unpacked(files: Files) -> tempfile.TemporaryDirectory[str]:
    home = tempfile.TemporaryDirectory(prefix="grader-course-")
    for name, content in files:
        path = Path(home.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return home
