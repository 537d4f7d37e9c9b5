"""What a learner waits for: `python -m benchmarks.lessons [LESSON ...]`, with models cached.

For each lesson, in a new kernel: the time from starting the kernel to the first failure on screen,
the whole solved notebook, the kernel's peak memory, and every check as the learner meets it.
"""

import statistics
import sys
import tempfile
import time

import nbformat
from nbclient import NotebookClient

from grader import course
from grader.authoring import answers
from grader.authoring.cells import role
from grader.authoring.rehearsal import text_of
from grader.display.failure import RAISED

PEAK_MB = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)"


def run(lesson: course.Lesson, *, solved: bool) -> tuple[float, float, float, dict[str, float]]:
    """Seconds to the first failure, seconds in all, peak MB, and each check's seconds."""
    path = course.PACKAGE.parent / "solutions" / lesson.path.name
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if role(cell) == "answer" and not solved:
            cell.source = answers.as_starter(cell.source)
    notebook.cells.append(nbformat.v4.new_code_cell(PEAK_MB))
    began: dict[str, float] = {}
    ended: dict[str, float] = {}
    client = NotebookClient(
        notebook,
        allow_errors=not solved,
        extra_arguments=["--log-level=ERROR"],
        on_cell_execute=lambda cell, **_: began.update({cell.id: time.perf_counter()}),
        on_cell_executed=lambda cell, **_: ended.update({cell.id: time.perf_counter()}),
    )
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        client.execute(cwd=folder)
    first = next(c for c in notebook.cells if role(c) == "test" or RAISED in text_of(c))
    checks = {c.id: ended[c.id] - began[c.id] for c in notebook.cells if role(c) == "test"}
    peak = float(text_of(notebook.cells[-1]))
    return ended[first.id] - start, max(ended.values()) - start, peak, checks


def main() -> None:
    lessons = [course.find_lesson(name) for name in sys.argv[1:]] or course.lessons()
    everything: list[float] = []
    print("lesson  first failure  solved  peak memory  slowest check")
    for lesson in lessons:
        first, _, _, failing = run(lesson, solved=False)
        _, whole, peak, passing = run(lesson, solved=True)
        everything += [*failing.values(), *passing.values()]
        slowest, seconds = max([*failing.items(), *passing.items()], key=lambda pair: pair[1])
        print(
            f"{lesson.number:6}{first:13.1f} s{whole:6.1f} s{peak:10.0f} MB"
            f"{seconds:7.2f} s ({slowest})",
            flush=True,
        )
    print(
        f"{len(everything)} checks, on starters and solutions: "
        f"median {statistics.median(everything):.2f} s, worst {max(everything):.2f} s"
    )


if __name__ == "__main__":
    main()
