"""Watching changes nothing, keeps nothing alive, and never stops the run."""

import gc
import itertools
import json
import pickle
import random
import weakref

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import AutoConfig, DataCollatorWithPadding, Trainer, TrainingArguments

import grader
from grader import kit
from grader.diagnosis.cause import Rule, Stage
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.watching import witness
from grader.kit.randomness import seed_everything
from grader.recording import steps
from grader.recording.history import MAX_POINTS, Series
from tests.watching.parts import adamw, classifier, loader, predict, rows, tokenizer, train


class Noisy(torch.utils.data.Dataset):
    """Its rows depend on the global generator, on its own, and on how often it was read."""

    def __init__(self):
        self.rows, self.own, self.reads = rows(), random.Random(0), 0

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        self.reads += 1
        row = self.rows[number]
        width = 4 + random.randrange(3) + self.own.randrange(3) + self.reads % 3
        return {
            **{k: row[k][:width] for k in ("input_ids", "attention_mask")},
            "labels": row["labels"],
        }


def with_a_noisy_dataset():
    batches = DataLoader(Noisy(), 8, True, collate_fn=DataCollatorWithPadding(tokenizer()))
    return train(classifier(hidden_dropout_prob=0.2), batches=batches)


def with_a_collator_that_counts(next_number):
    def collate(some):
        return DataCollatorWithPadding(tokenizer())(some[: 4 + next_number() % 5])

    return train(classifier(), batches=DataLoader(rows(), 8, collate_fn=collate))


def with_a_closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return with_a_collator_that_counts(count)


def with_an_iterator():
    numbers = itertools.count()
    return with_a_collator_that_counts(lambda: next(numbers))


def in_a_trainer():
    args = TrainingArguments(**kit.quiet_settings(use_cpu=True), max_steps=6, learning_rate=0.01)
    model = classifier(hidden_dropout_prob=0.2)
    Trainer(model, args, train_dataset=Noisy(), processing_class=tokenizer()).train()
    return model


def in_a_trainer_that_keeps_its_best():
    every_two = {"eval_strategy": "steps", "eval_steps": 2, "gradient_accumulation_steps": 3}
    settings = kit.quiet_settings(use_cpu=True) | every_two | {"metric_for_best_model": "loss"}
    model, args = classifier(hidden_dropout_prob=0.2), TrainingArguments(**settings, max_steps=5)
    Trainer(model, args, None, Noisy(), Noisy(), tokenizer()).train()
    return model


def under_one_long_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        return train(classifier())


@pytest.mark.parametrize(
    "program",
    [
        with_a_noisy_dataset,
        with_a_closure,
        with_an_iterator,
        in_a_trainer,
        in_a_trainer_that_keeps_its_best,
        under_one_long_autocast,
    ],
)
def test_the_weights_are_the_same_bit_for_bit(program):
    seed_everything(1)
    plain, next_random = program().state_dict(), torch.rand(1)
    seed_everything(1)
    with grader.watch() as run:
        watched = program().state_dict()
    assert run.record.steps and not run.record.faults
    assert all(plain[name].equal(watched[name]) for name in plain)
    assert torch.rand(1) == next_random


def test_nothing_is_left_behind_and_the_model_can_be_pickled_meanwhile():
    tapped = torch.nn.Module.__call__, torch.autograd.backward, torch.save, DataLoader.__iter__
    with grader.watch():
        pickle.dumps(train(classifier()))
    assert tapped == (
        torch.nn.Module.__call__,
        torch.autograd.backward,
        torch.save,
        DataLoader.__iter__,
    )


def test_a_model_that_is_deleted_is_freed():
    with grader.watch():
        model = train(classifier())
        weight = weakref.ref(model.classifier.weight)
        del model
        gc.collect()
        assert weight() is None


def test_a_fault_of_ours_is_reported_and_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(steps, "_note_rate", lambda *_: 1 / 0)
    expected = train(classifier()).classifier.weight
    with grader.watch() as run:
        assert train(classifier()).classifier.weight.equal(expected)
    assert run.report.ok and "the steps" in run.report.unexamined


def test_a_problem_is_shown_while_the_run_goes_on(capsys):
    model, shown = classifier(), []
    with grader.watch():
        train(model, adamw(classifier()), after_step=lambda: shown.append(capsys.readouterr().out))
    assert [step for step, text in enumerate(shown, 1) if "optimizer-misses" in text] == [3]


def test_a_crash_passes_through_and_is_diagnosed():
    with pytest.raises(RuntimeError, match="equal size"), grader.watch() as run:
        train(classifier(), batches=DataLoader(rows(), 8))
    assert run.report.findings[0].cause == "no-padding"
    assert json.loads(json.dumps(run.report.to_dict()))["findings"][0]["severity"] == "error"


def test_a_crash_that_cannot_be_examined_is_still_an_error(monkeypatch):
    monkeypatch.setattr(witness, "report_on_crash", lambda *_, **__: 1 / 0)
    with pytest.raises(RuntimeError, match="equal size"), grader.watch() as run:
        train(classifier(), batches=DataLoader(rows(), 8))
    (finding,) = run.report.problems
    assert finding.cause == "unexplained" and "equal size" in finding.message
    assert "the crash" in run.report.unexamined


def test_a_loop_that_moves_its_batches_is_not_advised_to():
    device = kit.second_device()
    with grader.watch() as run:
        train(classifier().to(device), batches=(batch.to(device) for batch in loader(16)))
    assert "16 rows" in run.report.coverage
    assert "device-mismatch" not in [finding.cause for finding in run.report.findings]


def test_a_diagnosis_inside_the_block_is_no_part_of_the_run():
    with grader.watch() as run:
        grader.diagnose(loader(), model=classifier())
    assert run.record.saw_nothing


def test_a_long_series_stays_short_and_keeps_its_mean():
    series = Series()
    for value in range(2**14):
        series.add(value)
    assert len(series.points) < MAX_POINTS
    assert sum(series.points) / len(series.points) == (2**14 - 1) / 2


def test_a_compiled_model_keeps_its_whole_graph():
    model = torch.compile(
        torch.nn.Sequential(torch.nn.Linear(4, 2)), backend="eager", fullgraph=True
    )
    optimizer = adamw(model)
    with grader.watch() as run:
        for _ in range(4):
            model(torch.ones(3, 4)).square().mean().backward()
            optimizer.step()
    assert [finding.cause for finding in run.report.problems] == ["gradients-not-cleared"]


def test_another_rank_says_that_it_examined_no_data(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with grader.watch() as run:
        train(classifier())

    assert run.report.unexamined == ["the data"]


def test_a_crash_after_training_keeps_what_was_examined_before():
    with pytest.raises(OSError), grader.watch() as run:
        train(classifier())
        AutoConfig.from_pretrained(kit.scratch_folder() / "config.json" / "missing")

    assert "64 rows" in run.report.coverage
    assert "the data and the model" not in run.report.unexamined


def test_a_rule_that_fails_on_the_first_evaluation_batch_is_reported(monkeypatch):
    def fails(exam, *_):
        if exam.pipeline.split == "evaluation":
            raise ZeroDivisionError
        return iter(())

    cause = CAUSES["padding-side"]
    monkeypatch.setattr(cause, "rules", [Rule(Stage.CONTENT, fails, None, None)])
    with grader.watch() as run:
        predict(train(classifier()))

    assert run.report.unexamined == ["the cause `padding-side`"]
