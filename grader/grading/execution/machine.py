"""What this machine offers for running hand-ins."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import psutil

from grader.errors import UserError
from grader.grading.execution import sandbox
from grader.grading.execution.installation import Installation, installed_here
from grader.grading.execution.job import Settings
from grader.package import PACKAGE

_LIBRARIES_MB = 600
_MAX_JOBS_ON_A_GPU = 2


def examine(settings: Settings) -> Installation:
    """What student code would find here. Refuses if it is to be sandboxed, and can't be."""
    if settings.isolated and (obstacle := sandbox.obstacle()):
        raise UserError(
            f"Nothing was run, because student code can't be isolated. {obstacle}\n"
            "Or give --no-isolation, in a virtual machine or a spare account: student code can "
            "then read, change and delete your files, and use the network."
        )
    return installed_here()


def provision() -> None:
    """Do what can't be done in the sandbox, which is read-only."""
    if _lacks_bytecode():
        program = "from grader.grading.execution import preload; preload.load_course()"
        command = [sys.executable, "-c", program]
        # A failure here will be repeated, and reported, by the first kernel.
        subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, check=False)


def _lacks_bytecode() -> bool:
    """uv installs none, and then every kernel would compile the libraries again."""
    spec = importlib.util.find_spec("transformers")
    if not (spec and spec.origin) or sys.dont_write_bytecode:
        return False
    source = Path(spec.origin).with_name("modeling_utils.py")
    compiled = Path(importlib.util.cache_from_source(str(source)))
    return os.access(source.parent, os.W_OK) and not compiled.exists()


def job_count(settings: Settings) -> int:
    """The jobs asked for, or one for each core, as far as memory allows."""
    jobs = settings.jobs or _cores()
    if settings.device != "cpu" and not settings.jobs:
        jobs = min(jobs, _MAX_JOBS_ON_A_GPU)
    # Room for the libraries in every job, and for half of the jobs to reach their limit at once.
    each = _LIBRARIES_MB + settings.limits.memory_mb // 2
    return max(1, min(jobs, _available_bytes() // 2**20 // each))


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _container_limit("cpu.max"):
        case [quota, period]:
            return min(cores or 1, max(1, round(quota / period)))
    return cores or 1


def _available_bytes() -> int:
    return min([psutil.virtual_memory().available, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_bytes().split()]
    except (OSError, ValueError):
        return []
