"""From opening lesson 01 in JupyterLab to its first failure: `python -m benchmarks.opening`.

The clock starts when the browser asks for the page. The learner chooses Run All as soon as
the kernel is ready, or after ten seconds' reading, which is then not counted.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.browser.lab import jupyterlab, shows

RUNS = 3


def wait_for_first_failure(reading: float) -> float:
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder), height=2400) as lab:
        elapsed = lab.page.evaluate("performance.now()") / 1000
        time.sleep(max(0, reading - elapsed))
        lab.menu("Run", "Run All Cells")
        shows(lab.cell("# Check 01.1"), "Not tried yet")
        return lab.page.evaluate("performance.now()") / 1000 - reading


def main() -> None:
    for head_start in (True, False):
        if not head_start:
            os.environ["PYTHONSTARTUP"] = ""
        for reading in (0, 10):
            seconds = statistics.median(wait_for_first_failure(reading) for _ in range(RUNS))
            print(f"head start {head_start}, reading for {reading} s: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
