"""Pipelines that work as their owners mean them to: none may get an error or a warning."""

import pytest
import torch

from tests.diagnosis.healthy import containers, custom_code, encoders, generators

HEALTHY = encoders.HEALTHY | generators.HEALTHY | custom_code.HEALTHY | containers.HEALTHY


@pytest.mark.parametrize("name", HEALTHY)
def test_no_false_alarm(name):
    torch.manual_seed(0)
    report = HEALTHY[name]()
    assert report.ok, report.to_text()
