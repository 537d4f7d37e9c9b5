"""The same causes in other pipelines, and several at once."""

import pytest

from tests.diagnosis.other_forms import collating, model, rows, several, silent

BROKEN = [case for stage in (rows, collating, model, silent, several) for case in stage.BROKEN]


@pytest.mark.parametrize(("causes", "examine"), BROKEN, ids=[causes for causes, _ in BROKEN])
def test_these_causes_and_no_others(causes, examine):
    report = examine()
    found = list(dict.fromkeys(finding.cause for finding in report.problems))
    assert found == causes.split(), report.to_text()
