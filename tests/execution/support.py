"""Hand-ins of lesson 01: the solutions, with a change or two."""

import textwrap

from grader import course
from grader.authoring import answers
from grader.grading.execution.job import Cell, Job, Limits
from grader.grading.execution.plan import check_call
from grader.grading.execution.runner import open_runner
from tests.support import answer_cells

LESSON = course.find_lesson("01")
EXERCISES = [exercise for exercise in LESSON.exercises if exercise.test_cell]
LIMITS = Limits(cell_seconds=4, memory_mb=400, output_bytes=5000)


def _cells():
    for cell in LESSON.notebook()["cells"]:
        ours = cell["metadata"].get("batch_clinic", {})
        if ours.get("role") in ("setup", "demo", "answer", "test"):
            yield Cell(cell["id"], ours["role"], cell["source"], ours.get("exercise", ""))


CELLS = {cell.id: cell for cell in _cells()}
NAMES = [check_call(CELLS[exercise.test_cell])[1] for exercise in EXERCISES]
SOLVED = [answers.as_solved(answer_cells(LESSON.stem)[e.id]) + "\n" for e in EXERCISES]
STARTER = [exercise.starter + "\n" for exercise in EXERCISES]


def doing(body, index=0):
    """The right answer, which first runs `body` whenever it is called."""
    name = NAMES[index]
    return (
        f"{SOLVED[index]}\nright_{name} = {name}\n"
        f"def {name}(*args, **kwargs):\n{textwrap.indent(body, '    ')}\n"
        f"    return right_{name}(*args, **kwargs)\n"
    )


def handin(*answer_sources, before=(), exercises=2):
    """Cells of a hand-in, up to the given number of exercises. Answers not given are right.

    `before` holds cells, or the sources of helper cells, to put above the first answer.
    """
    sources = dict(enumerate(SOLVED)) | dict(enumerate(answer_sources))
    by_id = {exercise.answer_cell: sources[i] for i, exercise in enumerate(EXERCISES)}
    cells = []
    for cell in CELLS.values():
        if cell.id == EXERCISES[0].answer_cell:
            cells += [
                extra if isinstance(extra, Cell) else Cell(f"helper-{i}", "helper", extra)
                for i, extra in enumerate(before)
            ]
        cells.append(Cell(cell.id, cell.role, by_id.get(cell.id, cell.source), cell.exercise))
        if cell.id == EXERCISES[exercises - 1].test_cell:
            break
    return tuple(cells)


def jobs(handins):
    return [Job(key, LESSON.stem, cells) for key, cells in handins.items()]


def run(handins, settings, hide=()):
    with open_runner(settings, hide) as runner:
        outcomes = list(runner.run(jobs(handins)))
    assert sorted(outcome.key for outcome in outcomes) == sorted(handins)
    return {outcome.key: outcome for outcome in outcomes}


def marks(outcome):
    """One character for each exercise: + if it earned its points, else -."""
    assert not outcome.error
    return "".join("+" if result.status == "passed" else "-" for result in outcome.exercises)


def shown(outcome, cell="helper-0"):
    """All the text in a cell's outputs."""
    parts = []
    for output in outcome.outputs[cell]:
        parts += [output.get("text", ""), output.get("ename", ""), output.get("evalue", "")]
        parts.append(output.get("data", {}).get("text/plain", ""))
    return "".join(parts)
