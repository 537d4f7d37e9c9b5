"""Watching on a real GPU: mixed precision, a scaler, and CUDA's own out-of-memory error."""

import pytest
import torch

from grader.diagnosis.watching.watch import watch_program
from grader.kit.randomness import seed_everything
from tests.watching.parts import adamw, classifier, loader, problems

pytestmark = pytest.mark.gpu


def train(model, dtype):
    optimizer = adamw(model)
    scaler = torch.amp.GradScaler("cuda", enabled=dtype == torch.float16)
    for batch in loader(256):
        with torch.autocast("cuda", dtype):
            loss = model(**batch.to("cuda")).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_mixed_precision_is_sound_and_its_random_numbers_are_left_alone(dtype):
    torch.cuda.init()  # or the first seed wouldn't reach it
    seed_everything(0)
    train(classifier(hidden_dropout_prob=0.1).cuda().train(), dtype)
    expected = torch.rand(1, device="cuda")
    seed_everything(0)
    run = watch_program(lambda: train(classifier(hidden_dropout_prob=0.1).cuda().train(), dtype))
    assert torch.rand(1, device="cuda") == expected
    assert run.report.ok and not run.record.faults, run.report
    assert run.record.trainings[0].first_losses[-1] < 2  # as it was before the scaler


@pytest.mark.parametrize("stored", [torch.float16, torch.bfloat16], ids=str)
def test_a_scaler_refuses_weights_of_16_bits(stored):
    model = classifier().to("cuda", stored)
    assert problems(lambda: train(model, torch.float16))[0] == "half-precision-weights"


def test_running_out_of_memory_is_named():
    def program():
        train(classifier().cuda(), torch.bfloat16)
        torch.empty(2**42, device="cuda")

    assert problems(program)[0] == "out-of-memory"
