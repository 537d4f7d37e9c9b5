"""Each cause in two forms or more. A form builds its healthy twin when `ok` is true."""

from tests.diagnosis.faults import collating, model, rows, silent
from tests.diagnosis.faults.forms import FORMS

__all__ = ["FORMS", "collating", "model", "rows", "silent"]
