"""`grader grade --device cuda` gives the marks that the CPU gives."""

import json

import pytest

from grader import course
from tests.grading.handins import Work, grade, read_csv, write

pytestmark = pytest.mark.gpu


def test_a_gpu_changes_no_score_and_runs_the_check_that_needs_one(tmp_path):
    lesson = course.find_lesson("03")
    for student, solved in {"all": None, "some": [1, 3], "none": []}.items():
        notebook = json.dumps(Work(solved, lesson).notebook).encode()
        write(tmp_path / "handins" / student, {lesson.path.name: notebook})

    scores, statuses = {}, {}
    for device in ("cpu", "cuda"):
        out = tmp_path / device
        grade(tmp_path / "handins", out, "--device", device)
        assert json.loads((out / "run.json").read_text(encoding="utf-8"))["device"] == device
        rows = {(row["student"], row["exercise"]): row for row in read_csv(out / "exercises.csv")}
        scores[device] = {key: float(row["score"] or 0) for key, row in rows.items()}
        statuses[device] = rows["all", "03.5"]["status"]

    assert scores["cuda"] == scores["cpu"]
    assert all(scores["cuda"]["all", e.id] == e.points for e in lesson.exercises)
    assert statuses == {"cpu": "skipped", "cuda": "passed"}
