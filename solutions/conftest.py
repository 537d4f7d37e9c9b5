"""Settings for `pytest --nbval solutions`."""

import os

import pytest

from grader.authoring.rehearsal import STEADY

os.environ.update(STEADY)


def pytest_collectstart(collector: pytest.Collector) -> None:
    # Each picture's plain text says the same, without the call stack, which differs by Python.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)
