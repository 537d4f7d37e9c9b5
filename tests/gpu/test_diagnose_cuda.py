"""Diagnosis on a real GPU, and the CUDA messages that docs/errors.md lists."""

import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

from grader import diagnose, diagnose_batch
from grader.diagnosis import diagnose_names
from grader.diagnosis.causes import CAUSES
from grader.kit.devices import cuda_has_failed
from tests.diagnosis.faults import FORMS
from tests.diagnosis.media import pictures, sounds  # noqa: F401
from tests.diagnosis.media.parts import FAULTS
from tests.diagnosis.models import WithHead
from tests.diagnosis.parts import FIXED, bert, classified, padding

pytestmark = pytest.mark.gpu
SAME_DEVICE = CAUSES["device-mismatch"].gpu_messages[0]
DEVICE_ASSERT = CAUSES["token-id-out-of-range"].gpu_messages[0]


def test_a_batch_left_on_the_cpu():
    model, batch = bert().cuda(), padding()(list(classified()))
    with pytest.raises(RuntimeError, match=SAME_DEVICE):
        model(**batch)
    assert [f.cause for f in diagnose_batch(batch, model).problems] == ["device-mismatch"]
    assert diagnose_batch(batch.to("cuda"), model).ok
    assert diagnose(classified(), padding(), model).ok


@pytest.mark.parametrize("build", [bert, WithHead])
@pytest.mark.parametrize(
    ("cause", "config"),
    [
        ("token-id-out-of-range", {"vocab_size": 2000}),
        ("sequence-too-long", {"max_position_embeddings": 8}),
    ],
)
def test_finding_a_bad_index_leaves_cuda_usable(build, cause, config):
    assert diagnose(classified(), padding(), build(**config).cuda()).findings[0].cause == cause
    assert torch.ones(2, device="cuda").sum().item() == 2


@pytest.mark.parametrize("ok", [False, True], ids=["broken", "healthy"])
def test_a_model_on_the_gpu_changes_no_diagnosis(ok):
    found, expected = {}, {}
    for build in FORMS:
        setup = build(ok)
        if setup.model is not None:
            setup.model.cuda()
            found[build.__name__] = {finding.cause for finding in setup.diagnose().problems}
            expected[build.__name__] = set() if ok else {build.cause}
    assert found and found == expected


def test_faults_in_pictures_and_sound_are_found_with_a_model_on_the_gpu():
    found, expected = {}, {}
    for name, (build, cause, _) in FAULTS.items():
        names = build(broken=True)
        if names.get("model") is not None and "batch" not in names:
            names["model"].cuda()
            found[name] = [finding.cause for finding in diagnose_names(names).problems[:1]]
            expected[name] = [cause]
            assert not cuda_has_failed(), name
    assert found and found == expected


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_mixed_precision_trainer_is_healthy_and_left_alone(precision, tmp_path):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True}
    args = TrainingArguments(str(tmp_path), max_steps=2, **quiet, **{precision: True})
    trainer = Trainer(bert(), args, padding(), classified())
    for _ in ("before training", "once training has wrapped the model"):
        random_state = torch.cuda.get_rng_state()
        assert diagnose(trainer).problems == []
        assert torch.equal(torch.cuda.get_rng_state(), random_state)
        trainer.train()


def test_cuda_rows_cannot_be_pinned():
    dataset = classified(options=FIXED).with_format("torch", device="cuda")
    loader = DataLoader(dataset, 8, pin_memory=True)
    with pytest.raises(RuntimeError):
        next(iter(loader))
    assert [f.cause for f in diagnose(loader).problems] == ["device-mismatch"]


@pytest.mark.parametrize(
    "form", ["another_models_tokenizer", "one_late_class", "beyond_the_context"]
)
def test_a_bad_index_trips_the_documented_assert(form):
    # In a process of its own, since CUDA stays broken afterwards.
    script = (
        f"from tests.diagnosis.faults.model import {form} as build\n"
        "setup = build(False)\n"
        "batch = setup.collator(list(setup.dataset)).to('cuda')\n"
        "setup.model.cuda()(**batch).loss.item()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert DEVICE_ASSERT in run.stderr
