"""After a real device-side assert. Each case has a process of its own, as CUDA stays broken."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import grader
from grader import kit
from grader.checks.result import BrokenCheck
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.wording import CUDA_HAS_FAILED
from tests.diagnosis.faults import model as faults
from tests.diagnosis.models import WithHead
from tests.diagnosis.parts import classified, padding
from tests.lessons import test_exercises as verdicts

pytestmark = pytest.mark.gpu
FORMS = {
    "another_models_tokenizer": "token-id-out-of-range",
    "one_late_class": "label-out-of-range",
    "beyond_the_context": "sequence-too-long",
}


def in_a_new_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def crashes(train):
    """The reports of the watch, and of `diagnose` on the error."""
    with pytest.raises(RuntimeError, match="CUDA error") as raised, grader.watch() as run:
        train()
    return [run.report, grader.diagnose(raised.value)]


def loop(model, loader):
    optimizer = torch.optim.AdamW(model.cuda().train().parameters(), 1e-3)
    for batch in loader:
        loss = model(**batch.to("cuda"))["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


def said(reports):
    return [([f.cause for f in each.problems], each.notes, str(each)) for each in reports]


def after_a_loop(form):
    setup = getattr(faults, form)(False)
    loader = DataLoader(setup.dataset, 8, collate_fn=setup.collator)
    reports = crashes(lambda: loop(setup.model, loader))
    return said([*reports, grader.diagnose(loader, model=setup.model)])


def after_a_trainer(form):
    setup = getattr(faults, form)(False)
    args = TrainingArguments(**kit.quiet_settings(), num_train_epochs=1)
    trainer = Trainer(setup.model, args, setup.collator, setup.dataset)
    return said([*crashes(lambda: trainer.train()), grader.diagnose(trainer)])


@pytest.mark.parametrize("work", [after_a_loop, after_a_trainer])
@pytest.mark.parametrize("form", FORMS)
def test_the_bad_index_is_still_found(form, work):
    for causes, notes, text in in_a_new_process(work, form):
        assert causes == [FORMS[form]], text
        assert notes.count(CUDA_HAS_FAILED) == 1, text
        assert not any("failed with" in note or "no fault of" in note for note in notes), text


def after_a_token_was_added():
    names = CAUSES["token-id-out-of-range"].example.run()
    loader = DataLoader(names["dataset"], 8, collate_fn=names["collator"])
    _, report = crashes(lambda: loop(names["model"], loader))
    return report.fix, report.fix_tried, report.fix_note


def test_a_fix_that_needs_the_model_is_given_and_not_called_tried():
    fix, tried, note = in_a_new_process(after_a_token_was_added)
    assert "resize_token_embeddings" in fix
    assert not tried and "on the GPU that failed" in note


def after_a_model_of_ones_own():
    rows = classified().remove_columns("token_type_ids")
    model, loader = WithHead(vocab_size=2000), DataLoader(rows, 8, collate_fn=padding())
    return said(crashes(lambda: loop(model, loader)))


def test_what_only_a_step_would_show_is_an_error_that_says_to_restart():
    for causes, notes, text in in_a_new_process(after_a_model_of_ones_own):
        assert causes == ["unexplained"] and CUDA_HAS_FAILED in notes, text


def checks_after_an_earlier_cell():
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.ones(2, device="cuda")[torch.tensor([5], device="cuda")].item()
    verdicts.test_right_answers_pass("01.1")
    with pytest.raises(BrokenCheck) as raised:
        verdicts.test_right_answers_pass("03.4")
    return str(raised.value)


def test_a_check_that_needs_the_gpu_says_to_restart_and_the_others_go_on():
    assert "Restart the kernel" in in_a_new_process(checks_after_an_earlier_cell)
