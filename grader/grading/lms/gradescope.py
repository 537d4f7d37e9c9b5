"""Builds a Gradescope autograder, and is the program that it runs."""

import contextlib
import json
import sys
import tempfile
import traceback
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from grader import course
from grader.errors import UserError
from grader.grading.execution.job import Settings
from grader.grading.grade_class import grade_class
from grader.grading.intake.layout import NoHandins
from grader.grading.results.folder import open_folder, write_text
from grader.grading.results.gradebook import open_gradebook
from grader.grading.results.marks import Mark
from grader.grading.results.report import current_marks
from grader.grading.text import printable
from grader.package import package_files

_SCRIPTS = Path(__file__).with_name("templates")
# Large, and needed only by the lessons that list them in course.toml.
_OPTIONAL = ("trl", "peft")


def build_autograder(path: Path, lesson: course.Lesson, seed: int) -> int:
    """Write the zip, which carries this very package. Returns the points that it can award."""
    if path.exists():
        raise UserError(f"{path} exists already. Remove it, or choose another --out.")
    python = "{}.{}".format(*sys.version_info)
    values = {"NUMBER": lesson.number, "SEED": str(seed), "PYTHON": python}
    requirements = _requirements(lesson)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # It holds the seed.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in ("setup.sh", "run_autograder"):
            script = (_SCRIPTS / name).read_text(encoding="utf-8")
            for key, value in values.items():
                script = script.replace(f"@{key}@", value)
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100755 << 16
            archive.writestr(entry, script)
        archive.writestr("requirements.txt", requirements)
        for name, file in (package_files(tools=True) | course.current().files()).items():
            archive.write(file, name)
    return sum(exercise.points for exercise in lesson.exercises if not exercise.manual)


def _requirements(lesson: course.Lesson) -> str:
    """The versions installed here, so that Gradescope gives the marks that this machine gives."""
    lines = set()
    extra = course.current().colab_packages(lesson.number)
    named = {Requirement(line).name for line in extra}
    for requirement in map(Requirement, [*(metadata.requires("batch-clinic") or ()), *extra]):
        is_for_another_lesson = requirement.name in _OPTIONAL and requirement.name not in named
        in_extra = not requirement.marker or requirement.marker.evaluate({"extra": "grade"})
        if in_extra and not is_for_another_lesson:
            # A package that only Colab needs replaced isn't installed here.
            with contextlib.suppress(metadata.PackageNotFoundError):
                version = metadata.version(requirement.name).split("+")[0]
                lines.add(f"{requirement.name}=={version}\n")
    return "".join(sorted(lines))


def run_autograder(root: Path, lesson: str, seed: int) -> None:
    """Grade root/submission into root/results/results.json, which is written whatever happens."""

    def write(results: dict[str, Any]) -> None:
        write_text(root / "results" / "results.json", json.dumps(results, indent=1))

    # First, in case this process is killed, as it is when the container's memory runs out.
    write(_not_graded("the autograder was stopped, perhaps for want of time or memory"))
    try:
        write(_grade(root / "submission", lesson, seed))
    except NoHandins:
        write(_not_graded("no file was submitted"))
    except Exception as error:
        traceback.print_exc()
        write(_not_graded(f"the autograder failed ({error}). Tell your instructor"))


def _not_graded(cause: str) -> dict[str, Any]:
    return {"score": 0, "output": printable(f"NOT GRADED: {cause}."), "output_format": "text"}


def _grade(submission: Path, lesson: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        # Gradescope gives each submission a container of its own, in which no sandbox starts.
        out, settings = Path(scratch), Settings(seed, jobs=1, isolated=False)
        grade_class(submission, out, lambda *_: settings, lessons=[lesson], seed=seed, layout="one")
        with open_folder(out) as folder, open_gradebook(out) as book:
            mark = next(current_marks(folder, book))
            outcome = book.detail(mark.student.student, lesson)[1] if mark.stored else None
    return _results(mark, {e.exercise: e.text for e in outcome.exercises} if outcome else {})


def _results(mark: Mark, texts: dict[str, str]) -> dict[str, Any]:
    """Gradescope needs a number, so what would go to review gets 0 and says so at once."""
    tests = [
        {
            "name": f"{entry.exercise.id} {entry.exercise.title}",
            "score": entry.score or 0,
            "max_score": entry.exercise.points,
            "status": "passed" if entry.verdict.status in ("passed", "skipped") else "failed",
            "output": printable(entry.verdict.doubt or texts.get(entry.exercise.id, "Not graded.")),
            "output_format": "text",
            "visibility": "visible",
        }
        for entry in mark.exercises
        if not entry.exercise.manual
    ]
    # The other notes are about a class, of which this run knows nothing.
    output = "; ".join([*mark.concerns, *mark.repairs])
    if mark.status != "graded":
        cause = output or f"the notebook of lesson {mark.lesson.number} wasn't found"
        output = (
            f"NOT FULLY GRADED: {cause}. Put that right and submit again, or tell your instructor."
        )
    score = sum(entry.score or 0 for entry in mark.exercises)
    return {"score": score, "output": printable(output), "output_format": "text", "tests": tests}


if __name__ == "__main__":
    run_autograder(Path(sys.argv[1]), course.find_lesson(sys.argv[2]).stem, int(sys.argv[3]))
