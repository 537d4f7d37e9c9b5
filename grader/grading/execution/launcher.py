"""Starts kernels, one after another: forked from a warm parent, or each a new Python."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from grader.grading.execution import environment, sandbox, scratch
from grader.grading.execution.connection import Connection, Stopped
from grader.grading.execution.job import Settings

_BOOT = (
    "import importlib, json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "importlib.import_module(sys.argv[2]).main(*sys.argv[3:])"
)
_CLEAN_UP_SECONDS = 60


class LaunchError(Exception):
    """A kernel didn't start. No student code is to blame."""


class Launcher:
    """Use it from one thread, which must outlive it: a sandbox dies with the thread that made it.

    Only `close` may be called from another.
    """

    def __init__(self, settings: Settings, hide: Sequence[Path]) -> None:
        self.settings = settings
        self.isolated = settings.isolated
        self.has_worked = False
        self._hide = hide
        self._prepared: set[str] = set()
        self._models_in_sight: set[Path] = set()
        # Forking is unsafe on macOS and after a GPU has been touched, and missing on Windows.
        self._warm = settings.warm and settings.device == "cpu" and sys.platform == "linux"
        self._lock = threading.Lock()
        self._closed = False
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()

    def prepare(self, lesson: str) -> None:
        """Fetch a lesson's models. A sandbox that began before they came can't see them."""
        if lesson not in self._prepared:
            if not environment.fetch_models(lesson) <= self._models_in_sight:
                self._stop()
            self._prepared.add(lesson)

    @contextlib.contextmanager
    def kernel(self, lesson: str) -> Iterator[Connection]:
        """A fresh kernel. Afterwards its processes and files are gone."""
        start = self._forked if self._warm else self._spawned
        with start(lesson) as (root, requests, replies):
            try:
                disks = sandbox.WRITABLE if self.isolated else ()
                connection = Connection(root, requests, replies, disks)
            except Stopped:
                raise LaunchError(self._last_words()) from None
            self.has_worked = True
            yield connection

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._stop()

    @contextlib.contextmanager
    def _spawned(self, lesson: str) -> Iterator[tuple[int, IO[bytes], IO[bytes]]]:
        try:
            process = self._start("kernel", [lesson], subprocess.PIPE)
            assert process.stdin and process.stdout
            yield process.pid, process.stdin, process.stdout
        finally:
            self._stop()

    @contextlib.contextmanager
    def _forked(self, lesson: str) -> Iterator[tuple[int, IO[bytes], IO[bytes]]]:
        process = self._process
        if process is None or process.poll() is not None:
            self._stop()
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._control.settimeout(_CLEAN_UP_SECONDS)
            self._resources.enter_context(self._control)
            with theirs:
                process = self._start("forkserver", [], theirs)
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        # If the server is gone, that shows as a kernel that never answers.
        with contextlib.suppress(OSError):
            socket.send_fds(self._control, [lesson.encode()], [their_requests, their_replies])
        os.close(their_requests)
        os.close(their_replies)
        try:
            with open(requests, "wb", 0) as writer, open(replies, "rb", 0) as reader:
                try:
                    yield process.pid, writer, reader
                finally:
                    self._end_forked_kernel()
        except LaunchError:
            self._stop()
            raise

    def _end_forked_kernel(self) -> None:
        with contextlib.suppress(OSError):
            self._control.send(b".")
            if self._control.recv(1):
                return
        # The server couldn't undo all that the kernel did. The next hand-in gets a new one.
        self._stop()

    def _start(self, module: str, arguments: list[str], channel: Any) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise LaunchError("grading was stopped")
            temporary = tempfile.TemporaryDirectory(prefix="grader-", ignore_cleanup_errors=True)
            folder = Path(self._resources.enter_context(temporary)).resolve()
            self._log = folder / "log"
            hub = environment.make_hub(folder / "hub")
            self._models_in_sight = set(filter(Path.exists, environment.cached_models().values()))
            if self.isolated:
                writable = list(sandbox.WRITABLE)
                wrapper = sandbox.command(
                    show=[hub, *self._models_in_sight],
                    hide=self._hide,
                    # Larger than the limit, so that a cell is stopped before it fills the disk.
                    disk_mb=2 * self.settings.limits.memory_mb,
                    cuda=self.settings.device == "cuda",
                    as_init=self._warm,
                )
            else:
                writable, wrapper = [folder / "s"], []
                writable[0].mkdir()
            path = json.dumps(sandbox.import_path())
            program = [sys.executable, "-s", "-c", _BOOT, path, f"{__package__}.{module}"]
            home, device = writable[0] / scratch.HOME, self.settings.device
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    [*wrapper, *program, *arguments, *map(str, writable)],
                    stdin=channel,
                    stdout=channel,
                    stderr=log,
                    bufsize=0,
                    env=environment.variables(home, writable[0], hub, device),
                    start_new_session=True,
                )
            return self._process

    def _stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process:
                _kill_tree(process)
            self._resources.close()

    def _last_words(self) -> str:
        lines: list[str] = []
        with contextlib.suppress(OSError):
            lines = self._log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return lines[-1] if lines else "it ended without a message"


def _kill_tree(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
