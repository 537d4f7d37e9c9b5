"""The package as others get it: a wheel or a git URL, in an environment away from the checkout."""

import csv
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from grader import course
from grader.authoring import colab
from grader.authoring.answers import BEGIN_SOLUTION
from grader.kit import compatibility
from tests.support import commit_all, copy_of_project, read_notebook, run, solve, write_notebook

PIP = [sys.executable, "-m", "pip"]


def new_environment(folder, *, with_libraries):
    """Borrowing our libraries spares a second torch, and leaves the editable install behind."""
    venv.create(folder, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
    if with_libraries:
        Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"), "utf-8")
    return Path(paths["scripts"], "python")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = copy_of_project(tmp_path_factory.mktemp("clone"))
    commit_all(folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, clone)
    return next(folder.glob("*.whl"))


def test_wheel_holds_every_lesson_and_no_solution(wheel):
    with zipfile.ZipFile(wheel) as archive:
        notebooks = [name for name in archive.namelist() if name.endswith((".ipynb", ".md"))]
        assert notebooks == [f"grader/notebooks/{x.path.name}" for x in course.ours().notebooks()]
        assert not any(BEGIN_SOLUTION.encode() in archive.read(name) for name in notebooks)


def requirements(wheel, extra):
    (package,) = metadata.distributions(path=[str(wheel)])
    everything = map(Requirement, package.requires)
    return [r for r in everything if not r.marker or r.marker.evaluate({"extra": extra})]


def test_a_plain_install_accepts_any_version_of_any_library(wheel):
    plain = requirements(wheel, "")
    assert "transformers" in [each.name for each in plain]
    assert [str(each) for each in plain if each.specifier] == []


@pytest.mark.parametrize("extra", ["lessons", "author", "trl", "lab", "grade", "dask", "site"])
def test_each_extra_has_the_floors_that_a_lesson_warns_of(wheel, extra):
    floors = {
        (each.name, bound.version)
        for each in requirements(wheel, extra)
        for bound in each.specifier
        if bound.operator == ">="
    }
    wanted = set(compatibility.OLDEST.items())
    if extra not in ("lessons", "author"):
        wanted |= set(compatibility.OLDEST_WHERE_IMPORTED.items())
    assert floors == wanted if extra in ("lessons", "trl") else floors >= wanted


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [(["lab"], "lab"), (["grade", ".", "--out", "x"], "grade"), (["build"], "author")],
)
def test_a_missing_extra_is_named(wheel, tmp_path, arguments, extra):
    python = new_environment(tmp_path / "env", with_libraries=False)
    done = run(
        python,
        "-m",
        "grader",
        *arguments,
        cwd=tmp_path,
        env={"PYTHONPATH": str(wheel)},
        check=False,
    )
    assert done.returncode == 2 and f"'{extra}' extra" in done.stderr, done.stderr


def test_installed_wheel_doctors_and_grades_a_standalone_notebook(wheel, tmp_path):
    python = new_environment(tmp_path / "env", with_libraries=True)
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", wheel)
    command = python.with_name("grader")
    assert "Ready" in run(command, "doctor", cwd=tmp_path).stdout
    run(command, "standalone", "posted", cwd=tmp_path)
    notebook = solve(read_notebook(tmp_path / "posted/01_ragged_batches.ipynb"), only=["01.6"])
    write_notebook(notebook, tmp_path / "handins/student-01/Copy of lesson.ipynb")

    run(command, "grade", "handins", "--out", "graded", cwd=tmp_path)

    with (tmp_path / "graded/grades.csv").open(encoding="utf-8-sig") as file:
        [row] = csv.DictReader(file)
    assert (row["status"], float(row["score"])) == ("graded", 3)


def test_colab_cell_installs_from_git_on_colab_only(clone, tmp_path):
    python = new_environment(tmp_path / "env", with_libraries=True)
    cell = colab.install_line(f"git+{clone.as_uri()}@main")
    run(python, "-c", cell, cwd=tmp_path)
    assert not list((tmp_path / "env").rglob("*.dist-info"))

    on_colab = f"import sys, types\nsys.modules['google.colab'] = types.ModuleType('colab')\n{cell}"
    use = (
        "import grader\n"
        "print(grader.diagnose([{'input_ids': [1]}, {'input_ids': [1, 2]}]).findings[0].cause)\n"
        "grader.hint('01.1')\n"
        "assert 'nbgrader' not in sys.modules and grader.__file__.startswith(sys.prefix)"
    )
    done = run(python, "-c", f"{on_colab}\n{use}", cwd=tmp_path)

    assert "no-padding" in done.stdout and "Hint 1 of 3" in done.stdout
    installed = {path.name.split("-")[0] for path in (tmp_path / "env").rglob("*.dist-info")}
    assert installed == {"batch_clinic"}
