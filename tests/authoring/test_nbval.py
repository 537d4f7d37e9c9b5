"""nbval runs each solution notebook and compares its outputs with those committed."""

import shutil
import sys

import pytest

from grader import course
from tests.support import ROOT, read_notebook, run, write_notebook


def nbval(notebook, folder):
    shutil.copy(ROOT / "solutions" / "conftest.py", folder)
    write_notebook(notebook, folder / "lesson.ipynb")
    options = ["--nbval", "--nbval-current-env", "-q", "-p", "no:cacheprovider"]
    return run(sys.executable, "-m", "pytest", *options, cwd=folder, check=False)


@pytest.mark.parametrize("lesson", course.lessons(), ids=lambda lesson: lesson.number)
def test_solution_gives_its_committed_outputs(lesson, tmp_path):
    done = nbval(read_notebook(ROOT / "solutions" / f"{lesson.stem}.ipynb"), tmp_path)
    assert done.returncode == 0, done.stdout[-6000:]


def test_nbval_notices_a_demonstration_that_stops_failing_or_fails_differently(tmp_path):
    notebook = read_notebook(ROOT / "solutions" / "01_ragged_batches.ipynb")
    kept = ("imports", "first-picture", "posters-pipeline", "no-collator", "no-pad-token")
    cells = {cell["id"].removeprefix("l01-"): cell for cell in notebook["cells"]}
    notebook["cells"] = [cells[name] for name in kept]
    cells["no-collator"]["source"] = cells["no-collator"]["source"].replace("=16", "=-1")
    cells["no-pad-token"]["source"] = cells["no-pad-token"]["source"].replace("r()", "r(pad=True)")

    done = nbval(notebook, tmp_path)

    assert "2 failed, 3 passed" in done.stdout, done.stdout[-6000:]
