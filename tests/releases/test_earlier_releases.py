"""A notebook begun with any release still checks and grades. Each folder here is one release."""

import zipfile
from pathlib import Path

import pytest

from grader import course
from tests.grading.habits import needing
from tests.grading.handins import Work, read_csv, write, zipped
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


def test_all_of_them_go_from_a_download_to_grades_and_feedback(tmp_path):
    """A student for each release, and one who solved the first half of each of today's lessons."""
    folder = "{}_{}_assignsubmission_file/{}".format
    ids = {
        release: str(n) for n, release in enumerate(sorted({p.parent.name for p in NOTEBOOKS}), 1)
    }
    files = {folder("Solved", ids[p.parent.name], p.name): p.read_bytes() for p in NOTEBOOKS}
    half, total = 0, 0
    for lesson in course.lessons():
        work = Work([1, 2, 3], lesson)
        if lesson.number == "01":
            needing(work, 3, "__import__('my_tools')")
        files[folder("Half", 99, lesson.path.name)] = work.bytes()
        half += sum(exercise.points for exercise in lesson.exercises[:3])
        total += sum(exercise.points for exercise in lesson.exercises)
    sheet = f"Identifier,Grade,Maximum Grade\nParticipant 99,,{total}.00\n"
    write(tmp_path, {"download.zip": zipped(files), "sheet.csv": sheet.encode()})
    out = tmp_path / "out"

    grader("grade", tmp_path / "download.zip", "--out", out)

    rows = {(row["student"], row["lesson"]): row for row in read_csv(out / "grades.csv")}
    assert NOTEBOOKS
    for path in NOTEBOOKS:
        tests = [cell for cell in read_notebook(path)["cells"] if role(cell) == "test"]
        points = sum(cell["metadata"]["nbgrader"]["points"] for cell in tests)
        assert float(rows[ids[path.parent.name], path.stem]["automatic_score"]) == points

    assert "Half), 01_ragged_batches: review" in grader("mark", out).stdout
    grader("mark", out, 99, "01.3", "full")
    numbers = [lesson.number for lesson in course.lessons()]
    grader("export", out, tmp_path / "sheet.csv", "--lesson", "all")
    assert read_csv(out / "upload-moodle.csv")[0]["Grade"] == str(half)
    grader("feedback", out)
    with zipfile.ZipFile(out / "feedback-moodle.zip") as archive:
        pages = [name for name in archive.namelist() if name.startswith("Half_99_")]
    assert [name[-7:-5] for name in pages] == numbers
