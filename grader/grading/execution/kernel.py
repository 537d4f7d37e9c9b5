"""The process in which one hand-in runs. It answers requests, a line of JSON each.

Run as a program it is a cold kernel; `forkserver` forks warm ones.
"""

import contextlib
import json
import os
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

import grader
from grader.grading.execution import preload, scratch, shortfalls
from grader.grading.execution.integrity import Snapshot
from grader.grading.execution.shell import NotebookShell

Message = dict[str, Any]


def take_standard_streams() -> tuple[int, int]:
    """Move stdin and stdout, on which the coordinator talks, out of the way of student code."""
    taken = os.dup(0), os.dup(1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    os.close(nowhere)
    return taken


class Kernel:
    """A shell with the course loaded. `serve` uses it up, so call that once in a process."""

    def __init__(self) -> None:
        self._shell = NotebookShell.create()
        preload.load_course()
        from grader.checks.running import run_check

        self._run_check = run_check
        self._lessons: set[str] = set()
        self._student_code_has_run = False

    def prepare(self, lesson: str, rehearse: Callable[[str], None] | None = None) -> bool:
        """Whether there was anything to load."""
        if is_new := lesson not in self._lessons:
            preload.load_lesson(lesson)
            if rehearse:
                rehearse(lesson)
            self._lessons.add(lesson)
            self._snapshot = Snapshot()
        return is_new

    def serve(self, requests: int, replies: int) -> None:
        self._pid = os.getpid()
        self._replies = replies
        self._home = Path.cwd()
        self._start_afresh()
        self._send({"id": "ready"})
        with open(requests, encoding="utf-8") as lines:
            for line in lines:
                request = json.loads(line)
                handle = self._judge if "exercise" in request else self._run_cell
                self._send({"id": request["id"], **handle(request)})

    def _start_afresh(self) -> None:
        import numpy
        import torch

        random.seed(0)
        numpy.random.seed(0)
        torch.default_generator.manual_seed(0)
        # Compiling takes a C++ compiler and minutes, and changes no result.
        torch.compiler.set_stance("force_eager")
        # Last, so that a module the student writes can be imported but shadows nothing.
        sys.path.append("")
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000", encoding="utf-8")
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)

    def _send(self, message: Message) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # The copy made by a student's own os.fork().
        data = (json.dumps(message) + "\n").encode()
        while data:
            data = data[os.write(self._replies, data) :]

    def _take_back_control(self) -> None:
        self._snapshot.restore()
        self._shell.take_streams()
        self._shell.user_ns["grader"] = grader
        self._drop_dead_defaults()

    def _drop_dead_defaults(self) -> None:
        """A working folder or default device that isn't here would fail every later check."""
        import torch

        try:
            Path.cwd()
        except OSError:
            with contextlib.suppress(OSError):
                os.chdir(self._home)
        try:
            torch.empty(0)
        except Exception:
            torch.set_default_device(None)

    def _run_cell(self, request: Message) -> Message:
        started = 0
        failures: list[tuple[int, str, str]] = []

        def may_run() -> bool:
            nonlocal started
            if started == request["statements"]:
                return False
            self._send({"id": request["id"], "statement": started})
            started += 1
            return True

        if request["ours"] and self._student_code_has_run:
            self._take_back_control()
        self._student_code_has_run |= not request["ours"]
        self._shell.may_run = may_run
        self._shell.on_error = lambda error: failures.append(
            (max(started - 1, 0), _describe(error), shortfalls.shown_by_error(error))
        )
        self._shell.missing_module, self._shell.lacked_something = "", False
        self._shell.recorder.begin(request["output_bytes"])
        result = self._shell.run_cell(request["source"], store_history=True)
        error = result.error_before_exec or result.error_in_exec
        if error is not None:  # Some, such as an unknown magic, are shown without a traceback.
            self._shell.on_error(error)
        return {
            "outputs": self._shell.recorder.finish(),
            "raised": "" if error is None else _describe(error),
            "first_failure": failures[0] if failures else None,
            "missing_module": self._shell.missing_module,
        }

    def _judge(self, request: Message) -> Message:
        self._take_back_control()
        try:
            answer = eval(request["answer"], self._shell.user_ns)
        except Exception as error:
            return {"undefined": _describe(error)}
        try:
            result = self._run_check(request["exercise"], answer, seed=request["seed"])
        except Exception as error:
            return {"broken": _describe(error)}
        except BaseException as error:
            return {"escaped": _describe(error)}
        if self._snapshot.restore():
            return {"tampered": True}
        # Advice on what to run next is for someone who has the notebook open.
        details = tuple(part for part in result.details if "grader.hint(" not in part.text)
        result = replace(result, details=details)
        return {
            "status": result.status,
            "mistake": result.mistake,
            "headline": result.headline,
            "html": result.to_html(),
            "text": result.to_text(),
            "shortfall": shortfalls.shown_by_error(result.error),
        }


def _describe(error: BaseException) -> str:
    lines = traceback.format_exception_only(error)
    return next((line for line in lines if line[:1] != " "), "").strip()[:300]


def _start_device() -> None:
    import torch

    device = os.environ["BATCH_CLINIC_DEVICE"]
    if device == "cpu":
        return
    if not getattr(torch, device).is_available():
        raise RuntimeError(f"--device {device} was asked for, but torch finds no such device.")
    # The first product loads the device's libraries, which mustn't count against a student.
    square = torch.ones(2, 2, device=device)
    torch.mm(square, square)


def _leave_with(coordinator: psutil.Process) -> None:
    while coordinator.is_running() and coordinator.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.5)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)


def report_failure_to_start() -> None:
    """Write the exception where the coordinator looks for it; sys.stderr is the shell's."""
    traceback.print_exc(file=sys.__stderr__)


def main(lesson: str, *folders: str) -> None:
    requests, replies = take_standard_streams()
    threading.Thread(target=_leave_with, args=[psutil.Process().parent()], daemon=True).start()
    try:
        scratch.enter(folders)
        _start_device()
        kernel = Kernel()
        kernel.prepare(lesson)
        kernel.serve(requests, replies)
    except Exception:
        report_failure_to_start()
    os._exit(0)
