"""Lesson 03 on a real GPU: its exercises, and the failures that the stand-in can't show."""

import multiprocessing

import pytest
import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding

from grader import course, kit
from grader.checks.running import run_check
from tests.lessons import support
from tests.lessons.answers import RIGHT, WRONG
from tests.lessons.answers.lesson_03 import STARTERS
from tests.support import ROOT, read_notebook

pytestmark = pytest.mark.gpu
each_exercise = pytest.mark.parametrize("exercise_id", sorted(STARTERS))
SEEDS = range(2)


def expect_result(exercise_id, answer, status, mistake=""):
    for seed in SEEDS:
        result = run_check(exercise_id, answer, seed)
        story = f"{answer.__name__}, seed {seed}\n{result.to_text()}"
        assert (result.status, result.mistake) == (status, mistake), story


@pytest.fixture
def tokenizer():
    return kit.bert_tokenizer()


@pytest.fixture
def rows(tokenizer):
    return Dataset.from_dict(dict(tokenizer(kit.texts(8))))


def test_second_device_is_the_gpu():
    assert kit.second_device().type == "cuda"
    assert torch.cuda.get_device_name(0) in kit.device_note()


def test_every_exercise_is_covered():
    assert [exercise.id for exercise in course.find_lesson("03").exercises] == sorted(STARTERS)


@each_exercise
def test_starter_fails_for_its_intended_reason(exercise_id):
    expect_result(exercise_id, support.starter(exercise_id), "untried", STARTERS[exercise_id])


@each_exercise
def test_right_answers_pass(exercise_id):
    assert len(RIGHT[exercise_id]) >= 2
    for answer in [support.solution(exercise_id), *RIGHT[exercise_id]]:
        expect_result(exercise_id, answer, "passed")


@each_exercise
def test_wrong_fixes_are_told_their_own_mistake(exercise_id):
    assert len(WRONG[exercise_id]) >= 3
    for answer, mistake in WRONG[exercise_id]:
        expect_result(exercise_id, answer, "failed", mistake)


def test_demonstrations_keep_their_claims():
    path = ROOT / "solutions" / f"{course.find_lesson('03').stem}.ipynb"
    namespace, claimed = {"__name__": "__main__"}, 0
    for cell in read_notebook(path)["cells"]:
        ours = cell["metadata"].get("batch_clinic", {})
        if ours.get("role") in ("setup", "demo"):
            support.run_cell(cell["source"], namespace)
        if "claim" in ours:
            assert eval(ours["claim"], namespace), cell["id"]
            claimed += 1
    assert claimed


def test_padding_collator_undoes_the_formats_device(rows, tokenizer):
    on_gpu = rows.with_format("torch", device="cuda")
    assert on_gpu[0]["input_ids"].is_cuda
    batch = next(iter(DataLoader(on_gpu, 4, collate_fn=DataCollatorWithPadding(tokenizer))))
    assert batch["input_ids"].is_cpu


def test_cpu_batch_is_refused_by_a_model_on_the_gpu(rows, tokenizer):
    with pytest.raises(RuntimeError, match="same device"):
        kit.tiny_bert().cuda()(**tokenizer.pad(rows[:4], return_tensors="pt"))


def test_numpy_refuses_a_cuda_tensor():
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        torch.ones(2, device="cuda").numpy()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_forked_worker_cannot_use_cuda(rows):
    torch.zeros(1, device="cuda")
    on_gpu = rows.with_format("torch", device="cuda")
    loader = DataLoader(on_gpu, num_workers=1, multiprocessing_context="fork", timeout=120)
    with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
        next(iter(loader))


def test_cuda_tensors_cannot_be_pinned(rows):
    loader = DataLoader(rows.with_format("torch", device="cuda"), pin_memory=True)
    with pytest.raises(RuntimeError, match="CPU tensors can be pinned"):
        next(iter(loader))


def test_pinned_batch_arrives_whole_without_blocking(rows, tokenizer):
    collator = DataCollatorWithPadding(tokenizer)
    batch = next(iter(DataLoader(rows, 4, collate_fn=collator, num_workers=1, pin_memory=True)))
    ids = batch["input_ids"]
    assert ids.is_pinned()
    assert torch.equal(ids.to("cuda", non_blocking=True).cpu(), ids)
