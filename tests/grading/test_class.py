"""One class in which everything has gone wrong, through the real command and real kernels."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import nbformat
import pytest
from bs4 import BeautifulSoup

from grader.authoring.nbgrader_course import create_course
from tests.grading.handins import (
    FULL,
    LESSON,
    NAME,
    POINTS,
    ROOT,
    grade,
    grades,
    read_csv,
    write,
)
from tests.grading.mishaps import MISHAPS, REVIEW, SCRIPT


def hand_in(folder, students):
    for student in students:
        write(folder / student, MISHAPS[student].files())
    return folder


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def scores(out, students):
    return [
        (row["student"], row["exercise"], row["status"], row["score"], row["mistake"])
        for row in read_csv(out / "exercises.csv")
        if row["student"] in students
    ]


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    handins = hand_in(folder / "handins", MISHAPS)
    before = snapshot(handins)
    names = {"clean": "=1+1", "markup_everywhere": SCRIPT.replace('"', "'"), "absent": "Zoë"}
    lines = [f"{student};{names.get(student, '')}\n" for student in [*MISHAPS, "absent"]]
    roster = write(folder, {"roster.csv": "".join(["ID;Name\n", *lines]).encode("cp1252")})
    grade(handins, folder / "out", "--roster", roster / "roster.csv")
    assert snapshot(handins) == before
    return folder / "out"


@pytest.mark.parametrize("student", MISHAPS)
def test_the_mark_is_fair(graded, student):
    row, mishap = grades(graded)[student], MISHAPS[student]
    expected = ("review", "") if mishap.fair == REVIEW else ("graded", str(mishap.fair))
    assert (row["status"], row["score"]) == expected, row["note"]
    assert (row["lesson"], row["max_score"]) == (LESSON.stem, str(FULL))
    assert mishap.note in row["note"]


def test_a_notebook_in_good_order_has_no_note(graded):
    assert grades(graded)["clean"]["note"] == grades(graded)["blank"]["note"] == ""


def test_the_roster_adds_names_and_who_is_missing(graded):
    row = grades(graded)["absent"]
    assert (row["status"], row["score"], row["name"]) == ("missing", "", "Zoë")
    assert grades(graded)["clean"]["name"] == "'=1+1"


def test_each_exercise_has_its_score_and_misconception(graded):
    first, second, *_ = scores(graded, ["one_wrong"])
    assert first[1:] == ("01.1", "passed", str(POINTS[1]), "")
    assert second[1:4] == ("01.2", "failed", "0")
    assert second[4] in (graded / "class.html").read_text(encoding="utf-8") and second[4]


def test_the_run_is_on_record(graded):
    facts = json.loads((graded / "run.json").read_text(encoding="utf-8"))
    assert (facts["format"], facts["seed"], facts["device"]) == (1, 7, "cpu")
    assert facts["isolation"]


def test_pages_run_nothing_and_load_nothing(graded):
    pages = [graded / "class.html", *graded.glob("feedback/*/*.html")]
    assert len(pages) == len(MISHAPS) + 1
    for path in pages:
        page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
        assert not page.select("script, img, link, iframe, [onerror], [src]")
        assert "default-src 'none'" in page.select_one("meta[http-equiv]")["content"]
        assert path.stat().st_size < 300_000
        assert ("document.title" in page.text) == (path.parent.name in ("markup_everywhere", "out"))


def test_feedback_has_the_pictures_of_the_checks(graded):
    page = (graded / "feedback" / "blank" / f"{LESSON.stem}.html").read_text(encoding="utf-8")
    assert len(BeautifulSoup(page, "html.parser").select(".picture .bc-card")) == len(POINTS)


def test_the_formgrader_gets_valid_notebooks_without_markup_from_students(graded):
    for student in ("markup_everywhere", "truncated", "helpers_everywhere"):
        notebook = nbformat.read(graded / "autograded" / student / LESSON.stem / NAME, 4)
        nbformat.validate(notebook)
        for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
            assert not re.search("<(script|img)", output.get("data", {}).get("text/html", ""))


def test_an_unchanged_class_runs_nothing_and_loads_no_torch(graded, tmp_path):
    out = shutil.copytree(graded, tmp_path / "out")
    arguments = ["grade", str(graded.parent / "handins"), "--out", str(out)]
    arguments += ["--cell-timeout", "120", "--timeout", "1200"]
    code = f"import sys, grader.cli; grader.cli.main({arguments}); print('torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, encoding="utf-8")
    assert "Notebooks run: 0. Seed: 7." in printed
    assert printed.endswith("False\n")
    assert grades(out) == grades(graded)


@pytest.mark.parametrize(
    ("flags", "students"),
    [
        (["--cold"], ["helpers_everywhere", "one_wrong"]),
        (["--jobs", "2"], ["blank", "kernel_dies", "right_version_then_wrong_one", "shuffled"]),
    ],
)
def test_the_way_of_running_changes_no_mark(graded, tmp_path, flags, students):
    grade(hand_in(tmp_path / "handins", students), tmp_path / "out", *flags)
    assert scores(tmp_path / "out", students) == scores(graded, students)


def test_scores_equal_stock_nbgraders(graded, tmp_path):
    write(tmp_path / "solutions", {NAME: (ROOT / "solutions" / NAME).read_bytes()})
    stock = tmp_path / "stock"
    create_course(tmp_path, stock)
    write(stock / "submitted" / "one_wrong" / LESSON.stem, MISHAPS["one_wrong"].files())
    command = [sys.executable, "-m", "nbgrader", "autograde", LESSON.stem]
    subprocess.run(command, cwd=stock, check=True, capture_output=True)

    def automatic(folder):
        with closing(sqlite3.connect(folder / "gradebook.db")) as db:
            rows = db.execute(
                """SELECT base_cell.name, auto_score FROM grade
                JOIN base_cell ON base_cell.id = cell_id
                JOIN submitted_notebook notebook ON notebook.id = grade.notebook_id
                JOIN submitted_assignment work ON work.id = notebook.assignment_id
                WHERE student_id = 'one_wrong'"""
            )
            return dict(rows), db.execute("SELECT * FROM alembic_version").fetchall()

    assert automatic(graded) == automatic(stock)
    assert sum(automatic(stock)[0].values()) == FULL - POINTS[2]
