"""A notebook begun with any release still checks and grades. Each folder here is one release."""

import csv
from pathlib import Path

import pytest

from grader import course
from tests.lessons.support import run_cell
from tests.support import grader, read_notebook, role

HERE = Path(__file__).parent
NOTEBOOKS = sorted(HERE.glob("*/*.ipynb"))
each_notebook = pytest.mark.parametrize(
    "path", NOTEBOOKS, ids=lambda p: f"{p.parent.name}/{p.stem}"
)


def meaning(cell):
    return role(cell), cell["metadata"].get("batch_clinic", {}).get("exercise")


@each_notebook
def test_its_cell_ids_mean_what_they_did(path):
    today = {cell["id"]: cell for cell in course.find_lesson(path.stem).notebook()["cells"]}
    for cell in read_notebook(path)["cells"]:
        if role(cell) != "demo" or cell["id"] in today:  # a demonstration may be withdrawn
            assert meaning(today[cell["id"]]) == meaning(cell)


@each_notebook
def test_its_own_set_up_and_answers_pass_todays_checks(path, capsys):
    cells, namespace = read_notebook(path)["cells"], {"__name__": "__main__"}
    for cell in cells:
        if role(cell) in ("setup", "answer", "test"):
            run_cell(cell["source"], namespace)
    scored = [c for c in cells if role(c) == "test" and c["metadata"]["nbgrader"]["points"]]
    assert capsys.readouterr().out.count("✓ Passed") == len(scored)


def test_all_of_them_grade_in_full(tmp_path):
    for path in NOTEBOOKS:
        copy = tmp_path / "handins" / path.parent.name / path.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())

    grader("grade", tmp_path / "handins", "--out", tmp_path / "out")

    with (tmp_path / "out" / "grades.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["student"], row["lesson"]): row for row in csv.DictReader(file)}
    assert NOTEBOOKS
    for path in NOTEBOOKS:
        tests = [cell for cell in read_notebook(path)["cells"] if role(cell) == "test"]
        points = sum(cell["metadata"]["nbgrader"]["points"] for cell in tests)
        assert float(rows[path.parent.name, path.stem]["automatic_score"]) == points
