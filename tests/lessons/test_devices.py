"""The stand-in device behaves as lesson 03 says a GPU does, and what needs CUDA is skipped."""

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding

import grader
from grader import course, kit
from grader.checks import registry
from grader.checks.lessons.lesson_03.batches import judge_loader
from grader.checks.running import run_check
from grader.checks.trial import Mistake, Trial
from grader.errors import UserError
from grader.kit.devices import SETTING
from tests.lessons import support
from tests.lessons.answers import RIGHT, WRONG, lesson_03

CUDA_ONLY = "03.5"


@pytest.fixture(autouse=True)
def device(monkeypatch):
    monkeypatch.setenv(SETTING, "stand-in")
    return kit.second_device()


@pytest.fixture
def tokenizer():
    return kit.bert_tokenizer()


@pytest.fixture
def batch(tokenizer):
    return tokenizer(kit.texts(3), padding=True, return_tensors="pt")


def test_stand_in_is_a_second_device_that_holds_values(device):
    tensor = torch.arange(3).to(device)
    assert tensor.device == device != torch.device("cpu")
    assert (tensor * 2).tolist() == [0, 2, 4]
    assert "stand-in" in kit.device_note()


def test_map_forgets_both_type_and_device(device, tokenizer):
    def encode(rows):
        return tokenizer(rows["text"], padding=True, return_tensors="pt").to(device)

    dataset = kit.dataset(4).map(encode, batched=True)
    assert type(dataset[0]["input_ids"]) is list
    assert dataset.with_format("torch")[0]["input_ids"].is_cpu


def test_format_reaches_the_device_and_a_padding_collator_undoes_it(device, tokenizer):
    dataset = kit.dataset(4).map(lambda row: tokenizer(row["text"]), remove_columns="text")
    rows = dataset.with_format("torch", device=device)
    assert rows[0]["input_ids"].device == device
    batch = next(iter(DataLoader(rows, 4, collate_fn=DataCollatorWithPadding(tokenizer))))
    assert all(value.is_cpu for value in batch.values())


def test_cpu_batch_is_refused_by_a_model_on_the_device(device, batch):
    with pytest.raises(RuntimeError, match="not a lazy tensor"):
        kit.tiny_bert().to(device)(**batch)


def test_numpy_refuses_a_tensor_on_the_device(device):
    with pytest.raises(TypeError, match="can't convert lazy:0 device type tensor to numpy"):
        torch.ones(2).to(device).numpy()


def test_training_gives_the_same_losses_as_on_the_cpu(device, batch):
    def losses(place):
        model = kit.tiny_bert().to(place)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        inputs = {name: value.to(place) for name, value in batch.items()}
        found = []
        for _ in range(2):
            loss = model(**inputs, labels=torch.ones(3, dtype=torch.long).to(place)).loss
            found.append(loss.item())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return found

    first, second = losses(device)
    assert second < first
    assert [first, second] == pytest.approx(losses("cpu"), abs=1e-3)


def test_unknown_device_setting_is_named(monkeypatch):
    monkeypatch.setenv(SETTING, "tpu")
    with pytest.raises(UserError, match="'tpu'"):
        kit.second_device()


def test_only_the_cuda_exercise_is_without_points():
    exercises = course.find_lesson("03").exercises
    assert [exercise.id for exercise in exercises if not exercise.points] == [CUDA_ONLY]
    assert len(set(registry.find(CUDA_ONLY).hints)) == 3


def test_cuda_check_is_skipped_whatever_the_answer():
    answers = [support.starter(CUDA_ONLY), support.solution(CUDA_ONLY), *RIGHT[CUDA_ONLY]]
    for answer in [*answers, *(answer for answer, _ in WRONG[CUDA_ONLY])]:
        result = run_check(CUDA_ONLY, answer, seed=0)
        assert (result.status, result.headline) == ("skipped", "skipped: no GPU")
        assert "passed" not in result.to_text().lower()


def test_learner_sees_the_skip_and_no_error(capsys):
    assert grader.check(CUDA_ONLY, support.solution(CUDA_ONLY)) is None
    shown = capsys.readouterr().out
    assert "skipped: no GPU" in shown
    assert "passed" not in shown.lower()


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize(
    ("answer", "mistake"),
    [(lesson_03.workers_removed, "no-workers"), (lesson_03.pinning_removed, "not-pinned")],
)
def test_cuda_check_finds_the_mistakes_that_need_no_gpu(answer, mistake):
    with pytest.raises(Mistake) as caught:
        judge_loader(Trial(answer, "fast_loader", "0"))
    assert caught.value.slug == mistake


def test_inference_mode_is_itself_again_after_a_check():
    assert run_check("03.4", lesson_03.in_inference_mode, seed=0).status == "passed"
    with torch.inference_mode():
        assert torch.is_inference_mode_enabled()
