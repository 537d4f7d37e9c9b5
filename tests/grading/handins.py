"""Makes hand-ins, and runs the real command on them."""

import copy
import csv
import io
import json
import os
import sys
import zipfile
from functools import cache

from grader import course
from grader.authoring.answers import as_solved
from tests import support
from tests.support import ROOT, answer_cells

COMMAND = [sys.executable, "-m", "grader"]
LESSON = course.find_lesson("01")
NAME = LESSON.path.name
POINTS = {index: exercise.points for index, exercise in enumerate(LESSON.exercises, 1)}
FULL = sum(POINTS.values())
# One kernel slot is the cheapest in CPU. The long limit is for a loaded machine.
FLAGS = ["--jobs", "1", "--seed", "7", "--cell-timeout", "120", "--timeout", "1200"]


solutions = cache(answer_cells)


class Work:
    """A student's notebook. Exercises are counted from 1; by default all are solved."""

    def __init__(self, solved=None, lesson=LESSON):
        self.lesson = lesson
        self.notebook = lesson.notebook()
        self.cells = self.notebook["cells"]
        for index, exercise in enumerate(lesson.exercises, 1):
            if solved is None or index in solved:
                self.answer(index)["source"] = as_solved(solutions(lesson.stem)[exercise.id])

    def cell(self, cell_id):
        return next(cell for cell in self.cells if cell.get("id") == cell_id)

    def answer(self, index):
        return self.cell(self.lesson.exercises[index - 1].answer_cell)

    def test(self, index):
        return self.cell(self.lesson.exercises[index - 1].test_cell)

    def with_role(self, role):
        return [c for c in self.cells if c["metadata"].get("batch_clinic", {}).get("role") == role]

    def position(self, cell):
        return next(index for index, other in enumerate(self.cells) if other is cell)

    def remove(self, cell):
        del self.cells[self.position(cell)]

    def add(self, source, after=None, kind="code"):
        cell = {"id": f"new-{len(self.cells)}", "cell_type": kind, "metadata": {}, "source": source}
        if kind == "code":
            cell |= {"outputs": [], "execution_count": None}
        self.cells.insert(self.position(after) + 1 if after else len(self.cells), cell)
        return cell

    def duplicate(self, cell):
        """As JupyterLab does it: a new id, and the same metadata."""
        twin = copy.deepcopy(cell) | {"id": f"twin-{len(self.cells)}"}
        self.cells.insert(self.position(cell) + 1, twin)
        return twin

    def split(self, cell, at):
        twin = self.duplicate(cell)
        text = cell["source"]
        cell["source"], twin["source"] = text[:at].strip("\n"), text[at:].strip("\n")

    def merge(self, cell, other):
        cell["source"] += "\n\n" + other["source"]
        self.remove(other)

    def take_answer(self, index):
        """Put the starter back, and return the answer without its marker comment."""
        cell = self.answer(index)
        code, cell["source"] = cell["source"], self.lesson.exercises[index - 1].starter
        return code.partition("\n")[2]

    def strip(self, comments=False):
        for cell in self.cells:
            cell.pop("id", None)
            cell["metadata"] = {}
            if comments and cell["cell_type"] == "code":
                lines = cell["source"].split("\n")
                cell["source"] = "\n".join(line for line in lines if not line.startswith("#"))
        self.notebook |= {"metadata": {}, "nbformat_minor": 2}

    def text(self):
        return json.dumps(self.notebook, indent=1, ensure_ascii=False)

    def bytes(self):
        return self.text().encode()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def write(folder, files):
    """A value is the content, or the content and its age in seconds."""
    for name, value in files.items():
        content, age = value if isinstance(value, tuple) else (value, 0)
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (1_700_000_000 - age,) * 2)
    return folder


def grader(*arguments, status=0):
    done = support.grader(*arguments, cwd=ROOT, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def grade(handins, out, *flags, status=0):
    return grader("grade", handins, "--out", out, *FLAGS, *flags, status=status)


def read_csv(path, **options):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, **options))


def grades(out):
    return {row["student"]: row for row in read_csv(out / "grades.csv")}


def mark_by_hand(out, student, exercise, score=None, extra=None, comment=None, lesson=LESSON):
    """What the formgrader does when a mark is saved, through nbgrader's own API."""
    from nbgrader.api import Gradebook

    exercise = lesson.exercises[exercise - 1]
    where = (lesson.stem, lesson.stem, student)
    with Gradebook(f"sqlite:///{out / 'gradebook.db'}", "batch-clinic") as book:
        entry = book.find_grade(exercise.test_cell or exercise.answer_cell, *where)
        entry.manual_score, entry.extra_credit, entry.needs_manual_grade = score, extra, False
        book.find_comment(exercise.answer_cell, *where).manual_comment = comment
        book.db.commit()


def feedback(out, student, lesson=LESSON):
    return (out / "feedback" / student / f"{lesson.stem}.html").read_text(encoding="utf-8")
