"""Measures, from outside, the time and memory that a kernel and its children use."""

import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

# Time is charged as if the machine were idle, but a crawl must end too.
_LEAST_SHARE_OF_WALL_TIME = 0.05
# Ticks are far closer than this, unless grading itself stood still, as it does after Ctrl-Z.
_LONGEST_TICK_SECONDS = 0.5
_WANTS_THE_MACHINE = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


def _descendants(root: psutil.Process) -> list[psutil.Process]:
    """Parents before their children. psutil would read about every process on the machine."""
    if not Path(f"/proc/{root.pid}/task/{root.pid}/children").exists():
        return root.children(recursive=True)
    found = [root]
    for parent in found:
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{parent.pid}/task").iterdir():
                for pid in _children_of(thread):
                    with contextlib.suppress(psutil.Error):
                        found.append(psutil.Process(pid))
    return list(dict.fromkeys(found[1:]))


def _children_of(thread: Path) -> list[int]:
    try:
        return list(map(int, (thread / "children").read_bytes().split()))
    except OSError:  # The thread has ended.
        return []


class Meter:
    """`root` is the process that was started: the kernel is its deepest descendant, or itself.

    Files in the kernel's `memory_disks` count as memory.
    """

    def __init__(self, root: int, memory_disks: Sequence[Path]) -> None:
        self._root = psutil.Process(root)
        self._ours = [self._root, *_descendants(self._root)]
        self._kernel = self._ours[-1]
        self._disks = [f"/proc/{self._kernel.pid}/root{disk}" for disk in memory_disks]
        self._baseline = self._kernel.memory_info().rss
        self._children: list[psutil.Process] = []
        self._cpu: dict[psutil.Process, float] = {}
        self._last_tick = time.monotonic()
        self.seconds = 0.0

    def start(self) -> None:
        """Count `seconds` from now."""
        self.tick()
        self.seconds = 0.0

    def find_children(self) -> int:
        """Look for the processes that the kernel has started, and count them."""
        with contextlib.suppress(psutil.Error):
            self._children = [p for p in _descendants(self._root) if p not in self._ours]
        return len(self._children)

    def seems_to_have_children(self) -> bool:
        """A quick look, on Linux only. An orphan shows as one more child of the kernel's parent."""
        try:
            lists = [Path(f"/proc/{p.pid}/task/{p.pid}/children").read_bytes() for p in self._ours]
        except OSError:
            return False
        return len(b" ".join(lists).split()) >= len(self._ours)

    def tick(self) -> None:
        """Add the time since the last tick, leaving out what was spent waiting for the machine."""
        now = time.monotonic()
        wall, self._last_tick = min(now - self._last_tick, _LONGEST_TICK_SECONDS), now
        before, self._cpu = self._cpu, {}
        runnable = False
        for process in (self._kernel, *self._children):
            with contextlib.suppress(psutil.Error), process.oneshot():
                self._cpu[process] = sum(process.cpu_times()[:2])
                runnable = runnable or process.status() in _WANTS_THE_MACHINE
        # Other systems call a sleeping process "running" too.
        if runnable and sys.platform == "linux":
            used = sum(total - before.get(process, 0) for process, total in self._cpu.items())
            wall = min(wall, max(used, wall * _LEAST_SHARE_OF_WALL_TIME))
        self.seconds += wall

    def megabytes(self) -> float:
        """Memory beyond what the loaded libraries took."""
        used = 0
        with contextlib.suppress(psutil.Error):
            used += self._kernel.memory_info().rss - self._baseline
        for child in self._children:
            with contextlib.suppress(psutil.Error):
                # A forked worker shares most of its pages with the kernel.
                used += child.memory_full_info().uss
        for disk in self._disks:
            with contextlib.suppress(OSError):
                used += psutil.disk_usage(disk).used
        return used / 2**20

    def kernel_is_alive(self) -> bool:
        try:
            return self._kernel.is_running() and self._kernel.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False
