"""Lay the lessons out as a course that stock nbgrader runs."""

import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from grader.errors import UserError

_CONFIG = """\
import os
import sysconfig
from pathlib import Path

from grader.authoring.keep_starters import release_steps

c = get_config()  # noqa: F821
here = Path(__file__).resolve().parent

c.CourseDirectory.course_id = "batch-clinic"
c.CourseDirectory.root = str(here)
c.Exchange.root = str(here / "exchange")
c.GenerateAssignment.preprocessors = release_steps()
c.Execute.timeout = 300  # some demonstrations train a model

# nbgrader calls `alembic` by name, which fails if its environment hasn't been activated.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])

# Checks draw their inputs from this seed, so a regrade gives the same marks. Keep it from students.
os.environ.setdefault("BATCH_CLINIC_SEED", "{seed}")
"""


def create_course(checkout: Path, folder: Path) -> list[str]:
    """Write config and sources, then let nbgrader make the releases and the gradebook."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} isn't an empty folder, and may hold grades. Choose a new one.")
    sources = sorted((checkout / "solutions").glob("[0-9][0-9]_*.ipynb"))
    for source in sources:
        (folder / "source" / source.stem).mkdir(parents=True)
        shutil.copyfile(source, folder / "source" / source.stem / source.name)
    (folder / "submitted").mkdir()
    (folder / "exchange").mkdir()
    config = _CONFIG.format(seed=secrets.randbelow(2**31))
    (folder / "nbgrader_config.py").write_text(config, encoding="utf-8")
    command = [sys.executable, "-m", "nbgrader", "generate_assignment", "*"]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise UserError(f"nbgrader couldn't release the lessons:\n{done.stderr[-2000:]}")
    return [source.stem for source in sources]
