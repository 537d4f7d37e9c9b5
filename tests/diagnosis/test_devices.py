"""Devices, with torch's lazy backend as the second one."""

import numpy as np
import pytest
import torch

from grader import diagnose, diagnose_batch
from grader.kit.devices import second_device
from tests.diagnosis.models import WithHead
from tests.diagnosis.parts import FIXED, bert, classified, padding


@pytest.fixture
def batch():
    return dict(padding()(list(classified())[:2]))


@pytest.mark.parametrize("build", [bert, WithHead])
@pytest.mark.parametrize("left_behind", ["input_ids", "labels"])
def test_a_tensor_left_on_the_cpu(batch, build, left_behind):
    model = build().to(second_device())
    batch = {k: v if k == left_behind else v.to(second_device()) for k, v in batch.items()}
    (finding,) = diagnose_batch(batch, model).problems
    assert (finding.cause, finding.column) == ("device-mismatch", left_behind)
    names = {"batch": batch, "model": model}
    exec(finding.fix, names)
    assert diagnose_batch(names["batch"], model).ok


def test_a_collator_that_returns_cpu_tensors_is_normal():
    model = bert().to(second_device())
    report = diagnose(classified().select(range(2)), padding(), model)
    assert [(f.cause, f.severity) for f in report.findings] == [("device-mismatch", "advice")]


def test_data_moved_and_model_left_behind():
    dataset = (
        classified(options=FIXED).select(range(2)).with_format("torch", device=second_device())
    )
    assert [f.cause for f in diagnose(dataset, None, bert()).problems] == ["device-mismatch"]


def test_a_collator_that_needs_cpu_rows():
    def collate(rows):
        return {"input_ids": torch.tensor(np.stack([row["input_ids"].numpy() for row in rows]))}

    rows = [{"input_ids": torch.tensor([5, 6, 7])}] * 2
    assert diagnose(rows, collate).ok
    moved = [{"input_ids": row["input_ids"].to(second_device())} for row in rows]
    assert [f.cause for f in diagnose(moved, collate).problems] == ["device-mismatch"]


@pytest.mark.parametrize("as_tuple", [False, True])
def test_tensors_that_hold_no_values(batch, as_tuple):
    batch = {name: batch[name].to("meta") for name in ("input_ids", "attention_mask", "labels")}
    report = diagnose_batch(tuple(batch.values()) if as_tuple else batch, bert())
    assert [finding.cause for finding in report.problems] == ["device-mismatch"]
