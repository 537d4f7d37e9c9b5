"""Runs hand-ins on the workers of a Dask scheduler. Jobs and outcomes travel as messages."""

import contextlib
import functools
import itertools
import logging
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from grader import course
from grader.errors import UserError, require
from grader.grading.execution import worker
from grader.grading.execution.fingerprint import course_fingerprint
from grader.grading.execution.installation import Installation
from grader.grading.execution.job import Job, Outcome, Settings

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.05
_WAIT_FOR_WORKERS_SECONDS = 60


class ClusterRunner:
    """The scheduler gives the jobs of a lost worker to another."""

    def __init__(self, settings: Settings, hide: Sequence[Path]) -> None:
        require("distributed", extra="dask")
        self._settings = settings
        files = course.current().files().items()
        own = tuple((name, path.read_bytes()) for name, path in files if name.startswith("course/"))
        self._run = worker.Run(uuid.uuid4().hex, course_fingerprint(), own, settings, tuple(hide))
        self._client: Any = None
        self._running: dict[Any, str] = {}
        self._installations: list[Installation] = []

    def examine(self) -> list[Installation]:
        if not self._installations:
            self._connect()
        return self._installations

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        jobs = iter(jobs)
        first = next(jobs, None)
        if first is None:
            return
        self.examine()
        jobs = itertools.chain([first], jobs)
        while True:
            threads = self._wait_for_threads()
            room = (self._settings.jobs or 2 * threads) - len(self._running)
            for job in itertools.islice(jobs, max(0, room)):
                self._running[self._submit(job)] = job.key
            if not self._running:
                return
            finished = [future for future in self._running if future.done()]
            if not finished:
                time.sleep(_POLL_SECONDS)
            for future in finished:
                if outcome := self._collect(future):
                    del self._running[future]
                    yield outcome

    def close(self) -> None:
        if self._client is None:
            return
        with contextlib.closing(self._client), contextlib.suppress(OSError):
            if self._client.status == "running":
                self._client.cancel(list(self._running))
                self._client.run(worker.release, self._run.id, on_error="ignore")

    def _connect(self) -> None:
        import distributed

        # It would print a traceback for each of the failures that are put into words here.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        address = self._settings.scheduler
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler answers at {address}: {error}") from None
        self._wait_for_threads()
        try:
            replies = self._client.run(worker.admit, self._run, on_error="return")
        except ImportError as error:
            raise UserError(f"The Dask workers need Batch Clinic installed: {error}") from None
        for name, reply in replies.items():
            if isinstance(reply, Exception):
                raise UserError(f"The Dask worker at {name} can't be used: {reply}")
        self._installations = sorted(set(replies.values()), key=repr)

    def _wait_for_threads(self) -> int:
        address = self._settings.scheduler
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while time.monotonic() < deadline:
            if self._client.status != "running":
                raise UserError(f"The Dask scheduler at {address} has gone away.")
            with contextlib.suppress(OSError):
                if threads := sum(self._client.nthreads().values()):
                    return threads
            time.sleep(0.5)
        raise UserError(
            f"The Dask scheduler at {address} has had no workers for {_WAIT_FOR_WORKERS_SECONDS} s."
        )

    def _submit(self, job: Job) -> Any:
        # Bound beforehand, or Dask would search the student's cells for tasks and keys.
        task = functools.partial(worker.work, job, self._run)
        return self._client.submit(task, key=f"hand-in-{uuid.uuid4().hex}")

    def _collect(self, future: Any) -> Outcome | None:
        """None if the outcome was lost with its worker, and is being computed again."""
        try:
            return future.result(timeout=_CONNECT_SECONDS)
        except TimeoutError:
            return None
        except (UserError, ImportError) as error:
            raise UserError(f"A Dask worker can't be used: {error}") from None
        except Exception as error:
            return Outcome(self._running[future], error=f"Dask could not run it: {error}")
