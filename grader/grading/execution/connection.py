"""The coordinator's end of a kernel. Limits are enforced here, where student code can't reach."""

import contextlib
import json
import queue
import secrets
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from grader.grading.execution.meter import Meter

Message = dict[str, Any]

MAX_PROCESSES = 64
_MAX_MESSAGE_BYTES = 32 * 2**20
_START_SECONDS = 600
_POLL_SECONDS = 0.05
_POLLS_PER_SEARCH = 4


class Stopped(Exception):
    """The kernel is lost. `reason` completes "The cell ..."; `statement` is the one it was in."""

    def __init__(self, mistake: str, reason: str, statement: int = 0) -> None:
        super().__init__(reason)
        self.mistake = mistake
        self.reason = reason
        self.statement = statement


class Connection:
    """Waits until the kernel is ready. `root` is the process id that it descends from."""

    def __init__(
        self, root: int, requests: IO[bytes], replies: IO[bytes], memory_disks: Sequence[Path]
    ) -> None:
        self._requests = requests
        self._replies = replies
        self._unread = bytearray()
        self._statement = 0
        self.seconds = 0.0
        try:
            ready = self._exchange("ready", b"").get(timeout=_START_SECONDS)
            self._meter = Meter(root, memory_disks)
        except (queue.Empty, psutil.Error):
            ready = None
        if ready is None:
            raise self._crashed()

    def ask(self, request: Message, seconds: float, memory_mb: int) -> Message:
        """Return the reply, or raise Stopped. Either way `self.seconds` is the time it took."""
        # Unguessable, so that nothing a cell writes to its open files passes for a reply.
        name = secrets.token_hex(8)
        meter = self._meter
        meter.start()
        self._statement = 0
        replies = self._exchange(name, json.dumps({"id": name, **request}).encode() + b"\n")
        polls = 0
        while True:
            polls += 1
            reply: Message | None = None
            try:
                reply = replies.get(timeout=_POLL_SECONDS)
                alive = reply is not None
            except queue.Empty:
                alive = meter.kernel_is_alive()
            # Also after a quick cell, or a later one would get the blame for what it left running.
            search = polls % _POLLS_PER_SEARCH == 0 or meter.seems_to_have_children()
            if search and meter.find_children() > MAX_PROCESSES:
                reason = f"started more than {MAX_PROCESSES} processes"
                raise Stopped("too-many-processes", reason, self._statement)
            meter.tick()
            self.seconds = meter.seconds
            if meter.megabytes() > memory_mb:
                reason = f"used more than {memory_mb} MB of memory"
                raise Stopped("out-of-memory", reason, self._statement)
            if reply is not None:
                return reply
            if not alive:
                raise self._crashed()
            if meter.seconds > seconds:
                reason = f"was still running after {seconds:.3g} s"
                raise Stopped("timeout", reason, self._statement)

    def _crashed(self) -> Stopped:
        return Stopped("kernel-died", "crashed the kernel", self._statement)

    def _exchange(self, name: str, request: bytes) -> queue.SimpleQueue[Message | None]:
        """Talk in a thread, since Windows can't wait on a pipe with a timeout."""
        replies: queue.SimpleQueue[Message | None] = queue.SimpleQueue()

        def talk() -> None:
            reply = None
            with contextlib.suppress(OSError, ValueError, EOFError):
                unsent = memoryview(request)
                while unsent:
                    unsent = unsent[self._requests.write(unsent) :]
                reply = self._read_reply(name)
            replies.put(reply)

        threading.Thread(target=talk, daemon=True).start()
        return replies

    def _read_reply(self, name: str) -> Message:
        opening = json.dumps({"id": name}).encode()[:-1]
        while True:
            line = self._read_line()
            if opening in line:
                message: Message = json.loads(line[line.index(opening) :])
                if "statement" not in message:
                    return message
                self._statement = message["statement"]

    def _read_line(self) -> bytes:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            chunk = self._replies.read(2**16)
            if not chunk or searched > _MAX_MESSAGE_BYTES:
                raise EOFError
            self._unread += chunk
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return line
