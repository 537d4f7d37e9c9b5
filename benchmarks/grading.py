"""Time `grader grade` beside stock `nbgrader autograde`, start-up included.

    python -m benchmarks.grading compare --count 24 100

Run it from the project's folder, on a quiet machine. Each result is printed as it comes.
"""

import argparse
import contextlib
import csv
import json
import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import handins
from grader import course
from grader.course import Lesson
from tests.support import ROOT, role

SEED = 1
Marks = dict[str, float]
ENVIRONMENT = os.environ | {
    "BATCH_CLINIC_SEED": str(SEED),
    "BATCH_CLINIC_DEVICE": "stand-in",
    # Stock nbgrader gets the same advantages as `grader grade`: no network, no thread pools.
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
}


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="grading-benchmark-") as folder:
        yield Path(folder)


def start(folder: Path, *words: object) -> psutil.Popen:
    with (folder / "log").open("wb") as log:
        command = [sys.executable, "-m", *map(str, words)]
        return psutil.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)


def finish(folder: Path, process: psutil.Popen) -> None:
    if process.wait():
        sys.exit((folder / "log").read_text(encoding="utf-8")[-3000:])


def grade(folder: Path) -> tuple[float, float, Marks]:
    """Seconds, the coordinator's peak memory in MB, and the marks."""
    began, peak = time.perf_counter(), 0
    flags = ["--out", "out", "--seed", SEED]
    process = start(folder, "grader", "grade", "handins", *flags)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    seconds = time.perf_counter() - began
    finish(folder, process)
    with (folder / "out" / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    if unmarked := [row for row in rows if not row["score"]]:
        sys.exit(f"No score for {len(unmarked)} hand-ins, such as {unmarked[0]}")
    return seconds, peak / 2**20, {row["student"]: float(row["score"]) for row in rows}


def ours(lesson: Lesson, count: int) -> tuple[float, float, Marks]:
    with scratch() as folder:
        handins.write_class(folder / "handins", lesson, range(count))
        return grade(folder)


def stock(lesson: Lesson, count: int, processes: int = 1) -> tuple[float, Marks]:
    """Each process has a course of its own, so that none waits for the gradebook."""
    from nbgrader.api import Gradebook

    with scratch() as folder:
        courses = [folder / f"course-{i}" for i in range(processes)]
        for i, path in enumerate(courses):
            finish(folder, start(folder, "grader", "nbgrader-course", path))
            handins.write_class(path / "submitted", lesson, range(i, count, processes))
        began = time.perf_counter()
        running = [start(path, "nbgrader", "autograde", lesson.stem) for path in courses]
        for path, process in zip(courses, running, strict=True):
            finish(path, process)
        seconds = time.perf_counter() - began
        marks = {}
        for path in courses:
            with Gradebook(f"sqlite:///{path / 'gradebook.db'}") as book:
                marks |= {s.student_id: s.score for s in book.assignment_submissions(lesson.stem)}
        return seconds, marks


def compare(lesson: Lesson, count: int, processes: int = 1) -> None:
    """Stock nbgrader, one hand-in at a time, against `grader grade`; the marks must agree."""
    seconds, _, marks = ours(lesson, count)
    report(lesson, count, "grader grade", seconds)
    stock_seconds, stock_marks = stock(lesson, count, processes)
    ratio = f"{stock_seconds / seconds:.1f} times as long"
    report(lesson, count, f"nbgrader autograde x{processes}", stock_seconds, ratio)
    if marks != stock_marks:
        sys.exit(f"The marks differ: {sorted(marks.items() ^ stock_marks.items())}")
    print(f"  All marks agree; they run from {min(marks.values()):g} to {max(marks.values()):g}.")


def two_processes(lesson: Lesson, count: int) -> None:
    """The same, with stock nbgrader run as two processes."""
    compare(lesson, count, processes=2)


def floor(lesson: Lesson, count: int) -> None:
    """The set-up cells, answers and checks alone, in one warm process on one core."""
    os.environ.update(ENVIRONMENT)
    from grader.checks.running import run_check
    from grader.grading.execution.job import Cell
    from grader.grading.execution.plan import check_call

    def run(number: int) -> float:
        namespace, cells = {"__name__": "__main__"}, handins.notebook(lesson, number)["cells"]
        began = time.process_time()
        for cell in cells:
            if role(cell) in ("setup", "answer"):
                exec(cell["source"], namespace)
            elif role(cell) == "test":
                exercise, name = check_call(Cell("", "test", cell["source"]))
                run_check(exercise, namespace[name], seed=SEED).to_html()
        return time.process_time() - began

    for number in range(count, count + len(handins.CHANCES_OF_A_RIGHT_ANSWER)):
        run(number)
    report(lesson, count, "the cells alone, in CPU time", sum(map(run, range(count))))


def cost(lesson: Lesson, count: int) -> None:
    """The CPU time of all processes that one more hand-in costs, by a class of 10 and a larger."""

    def seconds(students: int) -> float:
        used = 0.0
        with scratch() as folder:
            handins.write_class(folder / "handins", lesson, range(students))
            process = start(folder, "grader", "grade", "handins", "--out", "out", "--jobs", 1)
            # Sampled, since the sandbox is killed at the end and its time is then lost.
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    times = [
                        p.cpu_times()[:4] for p in (process, *process.children(recursive=True))
                    ]
                    used = max(used, sum(map(sum, times)))
                time.sleep(0.05)
            finish(folder, process)
        return used

    report(lesson, count, "grader grade, in CPU time", seconds(count + 10) - seconds(10))


def scale(lesson: Lesson, count: int) -> None:
    """`grader grade` alone, with the coordinator's peak memory."""
    seconds, megabytes, _ = ours(lesson, count)
    report(lesson, count, "grader grade", seconds, f"coordinator's peak {megabytes:.0f} MB")


def rerun(lesson: Lesson, count: int) -> None:
    """A class graded, then graded again with nothing changed."""
    with scratch() as folder:
        handins.write_class(folder / "handins", lesson, range(count))
        for name in ("grader grade", "grader grade, unchanged"):
            seconds, megabytes, _ = grade(folder)
            report(lesson, count, name, seconds, f"coordinator's peak {megabytes:.0f} MB")


def gradescope(lesson: Lesson, count: int) -> None:
    """The autograder on the last release's solved notebook, and all its processes' peak memory."""
    with scratch() as folder:
        (folder / "submission").mkdir()
        shutil.copy(max(ROOT.glob(f"tests/releases/*/{lesson.path.name}")), folder / "submission")
        began, peak = time.perf_counter(), 0
        process = start(folder, "grader.grading.lms.gradescope", folder, lesson.number, SEED)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, _resident_bytes(family))
            time.sleep(0.02)
        finish(folder, process)
        seconds = time.perf_counter() - began
        score = json.loads((folder / "results" / "results.json").read_bytes())["score"]
    report(lesson, count, "autograder", seconds, f"score {score}", f"peak {peak / 2**20:.0f} MB")


def _resident_bytes(processes: list[psutil.Process]) -> int:
    """Their own memory, and each mapped file once, as a container with nothing else is charged."""
    own, files = 0, {}
    for mapping in (found for process in processes for found in process.memory_maps()):
        if mapping.path.startswith("/"):
            files[mapping.path] = max(files.get(mapping.path, 0), mapping.rss)
        else:
            own += mapping.pss
    return own + sum(files.values())


def report(lesson: Lesson, count: int, name: str, seconds: float, *remarks: str) -> None:
    times = f"{seconds:.1f} s", f"{seconds / count:.2f} s each"
    print(f"lesson {lesson.number}, {count} hand-ins, {name}:", ", ".join([*times, *remarks]))


PARTS = {
    "compare": (compare, [24, 100]),
    "two-processes": (two_processes, [24]),
    "floor": (floor, [100]),
    "cost": (cost, [100]),
    "scale": (scale, [100, 1000]),
    "rerun": (rerun, [300]),
    "gradescope": (gradescope, [1]),
}


def main() -> None:
    parts = "\n".join(f"{name:14} {run.__doc__} {counts}" for name, (run, counts) in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=parts, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART")
    parser.add_argument("--count", nargs="+", type=int, help="class sizes; defaults in brackets")
    parser.add_argument("--lesson", nargs="+", default=["01"], help="such as 02 03, or all")
    args = parser.parse_args()
    lessons = course.lessons() if args.lesson == ["all"] else map(course.find_lesson, args.lesson)
    sys.stdout.reconfigure(line_buffering=True)
    memory = psutil.virtual_memory().total / 2**30
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB")
    for lesson in lessons:
        for part in args.parts:
            run, counts = PARTS[part]
            for count in args.count or counts:
                run(lesson, count)


if __name__ == "__main__":
    main()
