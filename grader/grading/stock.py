"""Stock nbgrader's step that runs a notebook, with nothing of the instructor's in its kernel."""

import os
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE
from nbgrader.converters import Autograde
from nbgrader.preprocessors import Execute
from nbgrader.validator import Validator
from traitlets import Integer
from traitlets.config import Config

from grader import course
from grader.grading.execution import environment
from grader.grading.execution.seeds import seed_for_code


class ExecutePrivately(Execute):
    seed = Integer(help="The class's seed. Each kernel gets one that is derived from it.").tag(
        config=True
    )

    def start_new_kernel(self, **options: Any) -> None:
        self._fetch_models()
        code = [cell.source for cell in self.nb.cells if cell.cell_type == "code"]
        device = os.environ.get("BATCH_CLINIC_DEVICE") or "auto"
        scratch, hub = Path(tempfile.gettempdir()), Path(HF_HUB_CACHE)
        variables = environment.variables(Path.home(), scratch, hub, device)
        variables["BATCH_CLINIC_SEED"] = str(seed_for_code(self.seed, code))
        variables["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        super().start_new_kernel(**options | {"env": variables})

    def _fetch_models(self) -> None:
        """The kernel is offline. A student's editor may have dropped the notebook's metadata."""
        names = (
            self.resources.get("nbgrader", {}).get("notebook"),
            self.nb.metadata.get("batch_clinic", {}).get("lesson"),
        )
        for lesson in course.lessons():
            if lesson.stem in names:
                environment.fetch_models(lesson.stem)


def keep_from_students(config: Config, seed: int) -> None:
    """Call it in nbgrader_config.py, to have `autograde` and `validate` use the step above."""

    def swapped(tool: Any, setting: str) -> list[type]:
        steps = tool.class_traits()[setting].default()
        return [ExecutePrivately if step is Execute else step for step in steps]

    config.ExecutePrivately.seed = int(os.environ.get("BATCH_CLINIC_SEED") or seed)
    config.Autograde.autograde_preprocessors = swapped(Autograde, "autograde_preprocessors")
    config.Validator.preprocessors = swapped(Validator, "preprocessors")
