"""Runs hand-ins on this machine, several at once."""

import functools
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from grader.grading.execution import machine
from grader.grading.execution.installation import Installation
from grader.grading.execution.job import Job, Outcome, Settings
from grader.grading.execution.launcher import Launcher
from grader.grading.execution.marking import run_job


class LocalRunner:
    """Each thread looks after one kernel at a time."""

    def __init__(self, settings: Settings, hide: Sequence[Path]) -> None:
        self._settings = settings
        self._hide = hide
        self._jobs = machine.job_count(settings)
        self._pool = ThreadPoolExecutor(self._jobs, "hand-in")
        self._launchers: list[Launcher] = []
        self._thread = threading.local()
        self._lock = threading.Lock()
        self._closed = False

    @functools.cached_property
    def _installation(self) -> Installation:
        return machine.examine(self._settings)

    def examine(self) -> list[Installation]:
        return [self._installation]

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        jobs = iter(jobs)
        first = next(jobs, None)
        if first is None:
            return
        self.examine()
        machine.provision()
        jobs = itertools.chain([first], jobs)
        running: set[Future[Outcome]] = set()
        while True:
            for job in itertools.islice(jobs, 2 * self._jobs - len(running)):
                running.add(self._pool.submit(self._run_one, job))
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                yield future.result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        for launcher in self._launchers:
            launcher.close()
        self._pool.shutdown()

    def _run_one(self, job: Job) -> Outcome:
        with self._lock:
            if self._closed:
                return Outcome(job.key, error="Grading was stopped.")
            if not hasattr(self._thread, "launcher"):
                self._thread.launcher = Launcher(self._settings, self._hide)
                self._launchers.append(self._thread.launcher)
        return run_job(job, self._thread.launcher)
