"""The way in: open a runner, give it jobs, take outcomes."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from grader.grading.execution.cluster import ClusterRunner
from grader.grading.execution.installation import Installation
from grader.grading.execution.job import Job, Outcome, Settings
from grader.grading.execution.local import LocalRunner


class Runner(Protocol):
    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        """One outcome for each job, as they finish. Only a few jobs are taken ahead of time."""

    def examine(self) -> list[Installation]:
        """Each kind of machine that would run jobs. Refuses one that can't do so as asked."""


@contextlib.contextmanager
def open_runner(settings: Settings, hide: Iterable[Path] = ()) -> Iterator[Runner]:
    """No kernel starts before the first job, and none is left afterwards.

    The sandbox shows little besides Python and the system's programs. Paths in `hide` stay out
    of sight even if they lie among those.
    """
    kind = ClusterRunner if settings.scheduler else LocalRunner
    runner = kind(settings, [Path(path).resolve() for path in hide])
    try:
        yield runner
    finally:
        runner.close()
