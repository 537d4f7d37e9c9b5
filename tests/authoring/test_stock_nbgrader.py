"""A round trip through stock nbgrader, from `grader nbgrader-course` to the exported marks."""

import csv
import re
import sys

import pytest
from nbformat.v4 import new_code_cell

from grader import course
from grader.authoring.answers import BEGIN_SOLUTION
from tests.support import grader, read_notebook, role, run, solve, write_notebook

FIRST = course.find_lesson("01")
NOISY = """
_quiet = make_loader
def make_loader(*arguments):
    import logging, os, tqdm, transformers, warnings
    warnings.warn("mind the gap")
    list(tqdm.tqdm(range(3)))
    logging.warning("from the root logger")
    transformers.logging.get_logger().warning("from transformers")
    os.write(2, b"from native code")
    return _quiet(*arguments)
"""


def nbgrader(folder, *arguments):
    return run(
        sys.executable, "-m", "nbgrader", *arguments, cwd=folder, env={"MY_ROOM": "swordfish"}
    )


def released(folder, lesson):
    return read_notebook(folder / "release" / lesson.stem / lesson.path.name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock") / "my course"
    grader("nbgrader-course", folder)
    return folder


@pytest.fixture(scope="module")
def marks(folder):
    def hand_in(student, lesson, notebook):
        write_notebook(notebook, folder / "submitted" / student / lesson.stem / lesson.path.name)

    for lesson in course.lessons():
        notebook = solve(released(folder, lesson))
        # nbval runs the demonstrations. Leaving them out shows that no answer needs one.
        notebook["cells"] = [cell for cell in notebook["cells"] if role(cell) != "demo"]
        hand_in("solved", lesson, notebook)
    hand_in("untouched", FIRST, released(folder, FIRST))
    mixed = solve(released(folder, FIRST), only=["01.2", "01.6"])
    next(cell for cell in mixed["cells"] if cell["id"] == "ex-01-2-answer")["source"] += NOISY
    mixed["cells"].append(new_code_cell("%env"))
    hand_in("mixed", FIRST, mixed)
    nbgrader(folder, "autograde", "*")
    nbgrader(folder, "export")
    with (folder / "grades.csv").open(encoding="utf-8") as file:
        return {(row["student_id"], row["assignment"]): row for row in csv.DictReader(file)}


@pytest.mark.parametrize("lesson", course.lessons(), ids=lambda lesson: lesson.number)
def test_release_is_the_learners_notebook(folder, lesson):
    cells = released(folder, lesson)["cells"]
    assert [c["source"] for c in cells] == [c["source"] for c in lesson.notebook()["cells"]]
    assert not any(cell.get("outputs") or BEGIN_SOLUTION in str(cell) for cell in cells)


@pytest.mark.parametrize("lesson", course.lessons(), ids=lambda lesson: lesson.number)
def test_solved_gets_every_automatic_point(marks, lesson):
    row = marks["solved", lesson.stem]
    assert float(row["score"]) == sum(e.points for e in lesson.exercises if not e.manual)
    assert float(row["max_score"]) == sum(e.points for e in lesson.exercises)


def test_untouched_gets_nothing(marks):
    assert float(marks["untouched", FIRST.stem]["score"]) == 0


def test_mix_gets_its_part_though_one_answer_is_noisy(marks):
    assert float(marks["mixed", FIRST.stem]["score"]) == 2 + 3


def test_feedback_holds_the_checks_words(folder, marks):
    nbgrader(folder, "generate_feedback", FIRST.stem, "--student", "mixed")
    page = (folder / "feedback/mixed" / FIRST.stem / f"{FIRST.stem}.html").read_text("utf-8")
    assert "Passed" in page and "Not tried yet" in page


def test_the_kernel_has_neither_the_classs_seed_nor_the_instructors_variables(folder, marks):
    seed = re.search(r"seed=(\d+)", (folder / "nbgrader_config.py").read_text("utf-8"))[1]
    shown = (folder / "autograded/mixed" / FIRST.stem / FIRST.path.name).read_text("utf-8")
    assert re.search(r"'BATCH_CLINIC_SEED': '\d+'", shown)
    assert seed not in shown and "swordfish" not in shown


def test_validate_tells_solved_from_untouched(folder, marks):
    def validate(student):
        path = folder / "submitted" / student / FIRST.stem / FIRST.path.name
        return nbgrader(folder, "validate", path).stdout

    assert "Success" in validate("solved")
    assert "FAILED ON 6 CELL" in validate("untouched")


def test_an_existing_course_is_never_overwritten(folder):
    before = (folder / "nbgrader_config.py").read_bytes()
    done = grader("nbgrader-course", folder, check=False)
    assert done.returncode == 2 and "isn't an empty folder" in done.stderr
    assert (folder / "nbgrader_config.py").read_bytes() == before
