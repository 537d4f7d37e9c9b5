"""How much a stage may do. Work is counted, so a busy machine gives the same report."""

import time
from typing import Any

from grader.diagnosis.cause import NotExamined
from grader.diagnosis.cells import bulk
from grader.diagnosis.probes.pipeline import Pipeline

# Values in the rows that a stage keeps, and in those that it reads and lets go.
VALUES_KEPT, VALUES_READ = 20_000_000, 100_000_000
# No count tells that a row waits on a network. The counted work takes a few seconds.
PATIENCE_IN_SECONDS = 60


class Budget:
    def __init__(self, pipeline: Pipeline, values: int = VALUES_KEPT) -> None:
        self.pipeline, self.values = pipeline, values
        self.deadline = time.monotonic() + PATIENCE_IN_SECONDS

    def spent(self, *rows: Any) -> bool:
        """Count these rows, and say whether to stop."""
        self.values -= sum(map(bulk, rows))
        if self.values < 0:
            return True
        if time.monotonic() <= self.deadline:
            return False
        why = (
            f"One stage was stopped after {PATIENCE_IN_SECONDS} seconds, "
            "so a faster machine would examine more."
        )
        self.pipeline.gaps.append(NotExamined("what there was no time for", why))
        return True
