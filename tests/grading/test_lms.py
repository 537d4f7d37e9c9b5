"""From an LMS's download to the file that goes back, and the Gradescope autograder."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.grading.handins import (
    FULL,
    LESSON,
    POINTS,
    Work,
    grade,
    grader,
    grades,
    mark_by_hand,
    read_csv,
    write,
    zipped,
)

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz 1 (70),Lesson 1: batches (71),Current Score
,,,,,Manual Posting,,
    Points Possible,,,,,5.00,100.00,(read only)
"One, Zoë",11,s1,one,A,4.00,,80
"=Two, Bo",12,s2,two,A,,,
"Three, Cy",13,s3,three,A,,3.00,
"Four, Di",14,s4,four,A,,,
"""
MOODLE = """\
Identifier,Full name,Status,Grade,Maximum Grade,Last modified (grade),Feedback comments
Participant 11,Zoë One,Submitted,,100.00,-,
Participant 12,Bo Two,Submitted,,100.00,-,
Participant 13,Cy Three,Submitted,,100.00,-,
"""
MOODLE_GERMAN = """\
ID;Vollständiger Name;Status;Bewertung;Bestwertung;Zuletzt geändert;Feedback als Kommentar
Teilnehmer/in11;Zoë One;Abgegeben;;10,00;-;
Teilnehmer/in12;Bo Two;Abgegeben;;10,00;-;
"""
SHARE = (POINTS[1] + 0.5) / FULL


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lms")
    files = {
        "onezoë_11_501_a.ipynb": Work().bytes(),
        "twobo_LATE_12_502_a.ipynb": Work([1]).bytes(),
        "threecy_13_503_a.pdf": b"%PDF",
    }
    write(folder, {"submissions.zip": zipped(files), "canvas.csv": CANVAS.encode()})
    grade(folder / "submissions.zip", folder / "out", "--roster", folder / "canvas.csv")
    mark_by_hand(folder / "out", "12", 2, score=0.5, comment="a < b")
    return folder / "out"


def export(results, folder, sheet, *flags, status=0):
    write(folder, {"sheet.csv": sheet if isinstance(sheet, bytes) else sheet.encode()})
    return grader(
        "export", results, folder / "sheet.csv", "--out", folder / "up.csv", *flags, status=status
    )


def test_a_canvas_class_has_ids_names_and_late_flags(results):
    rows = [(r["student"], r["name"], r["status"], r["late"]) for r in grades(results).values()]
    assert rows == [
        ("11", "One, Zoë", "graded", ""),
        ("12", "'=Two, Bo", "graded", "yes"),
        ("13", "Three, Cy", "review", ""),
        ("14", "Four, Di", "missing", ""),
    ]


@pytest.mark.parametrize(("flags", "missing"), [([], ""), (["--missing-as-zero"], "0")])
def test_canvas_gets_only_final_marks_in_only_its_column(results, tmp_path, flags, missing):
    printed = export(results, tmp_path, CANVAS, *flags)
    assert "to review: 13" in printed and "no penalty was applied: 12" in printed
    expected = read_csv(tmp_path / "sheet.csv")
    for row, value in zip(expected[2:], ["100", f"{100 * SHARE:g}", "3.00", missing], strict=True):
        row["Lesson 1: batches (71)"] = value
    expected[3]["Student"] = "'=Two, Bo"
    assert read_csv(tmp_path / "up.csv") == expected


def test_moodle_gets_grades_and_comments(results, tmp_path):
    export(results, tmp_path, MOODLE.encode("utf-8-sig"))
    rows = read_csv(tmp_path / "up.csv")
    assert [row["Grade"] for row in rows] == ["100", f"{100 * SHARE:g}", ""]
    assert rows[1]["Feedback comments"] == "<p>01.2: a &lt; b</p>"
    assert rows[1]["Last modified (grade)"] == "-"


def test_moodle_in_another_language(results, tmp_path):
    export(results, tmp_path, MOODLE_GERMAN.encode("cp1252"))
    rows = read_csv(tmp_path / "up.csv", delimiter=";")
    assert [row["Bewertung"] for row in rows] == ["10", f"{10 * SHARE:g}".replace(".", ",")]


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        (CANVAS.replace("Lesson 1", "Week 3"), "with --column"),
        (MOODLE.replace("Participant 1", "Participant 9"), "Nobody in"),
        ("a,b\n1,2\n", "neither a Canvas gradebook"),
    ],
)
def test_a_sheet_that_does_not_fit_is_refused(results, tmp_path, sheet, cause):
    assert cause in export(results, tmp_path, sheet, status=2)
    assert not (tmp_path / "up.csv").exists()


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")
def test_the_gradescope_autograder(tmp_path):
    grader("gradescope", "01", "--out", tmp_path / "autograder.zip")
    with zipfile.ZipFile(tmp_path / "autograder.zip") as archive:
        archive.extractall(tmp_path / "source")
    subprocess.run(["bash", "-n", tmp_path / "source" / "setup.sh"], check=True)
    assert "nbgrader==" in (tmp_path / "source" / "requirements.txt").read_text(encoding="utf-8")
    variables = os.environ | {"AUTOGRADER_ROOT": str(tmp_path), "AUTOGRADER_PYTHON": sys.executable}

    def submit(content):
        write(tmp_path / "submission", {"my work.ipynb": content})
        subprocess.run(["bash", tmp_path / "source" / "run_autograder"], env=variables, check=True)
        return json.loads((tmp_path / "results" / "results.json").read_text(encoding="utf-8"))

    result = submit(Work([1, 3]).bytes())
    assert result["score"] == POINTS[1] + POINTS[3]
    assert [test["max_score"] for test in result["tests"]] == [e.points for e in LESSON.exercises]
    assert [test["status"] for test in result["tests"][:2]] == ["passed", "failed"]
    result = submit(b"")
    assert result["score"] == 0
    assert "NOT FULLY GRADED: my work.ipynb is empty" in result["output"]
