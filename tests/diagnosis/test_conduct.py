"""What a diagnosis promises besides its verdict: no trace, no crash, an honest account."""

import copy
import itertools
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from grader import diagnose, diagnose_batch
from grader.diagnosis.probes import budget
from tests.diagnosis.parts import (
    CLASSES,
    FIXED,
    TEXTS,
    Rows,
    bert,
    bert_tokenizer,
    causal,
    changed,
    classified,
    documents,
    gpt2,
    gpt2_tokenizer,
    masking,
    padding,
    raw,
    table,
    trainer,
)


def random_state():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


def test_the_model_and_the_dataset_are_left_as_they_were():
    model = bert()
    model.bert.embeddings.eval()
    dataset = classified(labels=[float(c) for c in CLASSES]).with_format("numpy")

    def state():
        weights = [(w.tolist(), w.grad) for w in model.classifier.parameters()]
        modes = [part.training for part in model.modules()]
        return weights, modes, model.config.to_dict(), dataset.format, random_state()

    before = state()
    assert diagnose(dataset, padding(), model).findings[0].cause == "label-dtype"
    assert state() == before
    assert model.config.problem_type is None


def test_the_tokenizer_is_left_as_it_was():
    tokenizer = gpt2_tokenizer(pad=None)
    tokenizer("reset")

    def collate(rows):
        return tokenizer(
            [row["text"] for row in rows],
            padding=True,
            truncation=True,
            max_length=9,
            return_tensors="pt",
        )

    assert diagnose(raw(), collate).findings[0].cause == "no-pad-token"
    backend = tokenizer.backend_tokenizer
    assert (tokenizer.pad_token, backend.padding, backend.truncation) == (None, None, None)


def test_training_goes_on_as_if_nothing_had_happened():
    def first_batch(examined):
        sampler = torch.utils.data.SubsetRandomSampler(range(24), torch.Generator().manual_seed(1))
        loader = DataLoader(classified(labels=None), 8, sampler=sampler, collate_fn=masking(seed=2))
        if examined:
            assert diagnose(loader).ok
        return next(iter(loader))["input_ids"].tolist()

    assert first_batch(True) == first_batch(False)


def test_rows_survive_a_collator_that_edits_them():
    rows = list(classified(text=TEXTS))
    before = copy.deepcopy(rows)

    def collate(rows):
        for row in rows:
            del row["text"]
            row["input_ids"][1] = 2000
        return padding()(rows)

    assert diagnose(rows, collate, bert()).ok
    assert rows == before


def test_a_trainer_is_left_as_it_was():
    examined = trainer(gpt2(), documents(), causal(), tokenizer=gpt2_tokenizer())
    before = dict(vars(examined)), examined.model.config.to_dict()
    diagnose(examined)
    assert (vars(examined), examined.model.config.to_dict()) == before


def test_the_model_never_sees_an_id_that_it_has_no_embedding_for():
    model, seen = bert(vocab_size=3000), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0].max()))
    assert diagnose(classified(), padding(), model).findings[0].cause == "token-id-out-of-range"
    assert seen and max(seen) < 3000


def many(size, **columns):
    return table({"input_ids": [[101, 2000, 102]] * size, "labels": [0] * size} | columns)


@pytest.mark.parametrize(
    "view",
    [
        lambda d: d,
        lambda d: d.select(range(19_999, -1, -1)),
        lambda d: Subset(d, range(19_999, -1, -1)),
    ],
)
def test_every_bad_row_of_a_table_is_named(view):
    labels = [3 if number in (7_001, 12_998) else 0 for number in range(20_000)]
    report = diagnose(view(many(20_000, labels=labels)), padding(), bert())
    assert [(f.cause, f.rows) for f in report.problems] == [("label-out-of-range", [7_001, 12_998])]
    assert "Scanned all 20,000 rows" in report.coverage


def test_a_small_selection_of_a_large_table():
    dataset = many(2000, labels=changed([0] * 2000, 1500, None))
    assert diagnose(dataset.select([3, 1500, 9]), padding()).findings[0].rows == [1]
    assert diagnose(dataset.select([3, 1501, 9]), padding()).ok


def test_other_datasets_are_sampled_and_it_says_so():
    report = diagnose(Rows([{"input_ids": [101, 102]}] * 50_000), padding())
    assert "Sampled 10,000 of 50,000 rows" in report.coverage


class Holding(torch.utils.data.IterableDataset):
    def __init__(self, *sources):
        self.sources = list(sources)

    def __iter__(self):
        return itertools.chain(*self.sources)


@pytest.mark.parametrize(
    "examine",
    [
        lambda rows: diagnose(rows, padding(), bert()),
        lambda rows: diagnose(Holding(rows), padding(), bert()),
        lambda rows: diagnose(DataLoader(Holding(rows), 4, num_workers=2, collate_fn=padding())),
        lambda rows: diagnose(trainer(bert(), Holding(rows), padding())),
        lambda rows: diagnose(DataLoader(classified(), sampler=rows, collate_fn=padding())),
        lambda rows: diagnose(DataLoader(classified(), batch_sampler=rows, collate_fn=padding())),
    ],
)
def test_a_one_shot_iterator_is_left_unread(examine):
    rows = (row for row in classified())
    report = examine(rows)
    assert len(list(rows)) == 24
    assert report.ok and "the data" in report.unexamined
    assert any("one-shot iterator" in note and "Pass " in note for note in report.notes)


def test_a_stream_that_starts_afresh_is_read():
    for stream in (classified().to_iterable_dataset(), Holding(list(classified()))):
        assert diagnose(stream, padding(), bert()).unexamined == []


def clock_that_gains(monkeypatch, seconds):
    ticks = itertools.count(step=seconds)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: next(ticks)))


@pytest.mark.parametrize("container", [Rows, Holding])
def test_a_busy_machine_gives_the_same_report(container, monkeypatch):
    def report(seconds_for_a_row):
        clock_that_gains(monkeypatch, seconds_for_a_row)
        return diagnose(container(list(classified()) * 20), padding(), bert()).to_text()

    assert report(0.1) == report(0)


def test_rows_that_take_very_long_are_given_up_on_and_it_says_so(monkeypatch):
    clock_that_gains(monkeypatch, budget.PATIENCE_IN_SECONDS / 10)
    report = diagnose(Rows(classified()), padding())
    assert "Sampled 10 of 24 rows" in report.coverage
    assert "what there was no time for" in report.unexamined


def refuse(*_, **__):
    raise RuntimeError("<b>broken</b>")


def picky(rows):
    return refuse() if any(row["labels"] == 2 for row in rows) else padding()(rows)


class Unreadable(Rows):
    def __getitem__(self, number):
        return refuse() if number == 17 else self.rows[number]


class Refusing(torch.nn.Module):
    def forward(self, input_ids, **_):
        refuse()


class BreakingOff:
    def __iter__(self):
        yield from classified()
        refuse()


@pytest.mark.parametrize(
    ("stage", "row", "examine"),
    [
        ("The collator", 2, lambda: diagnose(classified(), picky, bert())),
        (
            "The collator",
            0,
            lambda: diagnose(classified(text=TEXTS), refuse, bert(), use="trainer"),
        ),
        ("Reading the dataset", 17, lambda: diagnose(Unreadable(classified()), padding())),
        ("Reading the stream", 24, lambda: diagnose(BreakingOff(), padding())),
        ("The model", 0, lambda: diagnose(classified(), padding(), Refusing(), batch_size=24)),
    ],
)
def test_an_error_that_no_rule_explains_is_passed_on(stage, row, examine):
    report = examine()
    (finding,) = report.problems
    assert (finding.cause, finding.lesson) == ("unexplained", "")
    assert finding.message.startswith(stage) and row in finding.rows
    assert finding.error == "RuntimeError: <b>broken</b>"
    assert "<b>broken" not in report.to_html()


def test_a_collator_that_returns_nothing_is_not_healthy():
    assert "returned None" in diagnose(classified(), lambda rows: None).problems[0].message


def test_wasteful_padding_is_advice_with_its_share():
    dataset = classified(options=FIXED | {"max_length": 100})
    report = diagnose(dataset, padding(), bert())
    share = 1 - np.mean(list(dataset["attention_mask"]))
    assert report.ok
    assert [f.cause for f in report.findings] == ["wasteful-padding"]
    assert report.findings[0].message.startswith(f"{share:.0%} ")


@pytest.mark.parametrize(
    ("says", "call"),
    [
        ("data must be", lambda: diagnose(None)),
        ("data must be", lambda: diagnose("train.csv")),
        ("data must be", lambda: diagnose(bert())),
        ("model=", lambda: diagnose([], bert())),
        ("tokenizer=", lambda: diagnose([], bert_tokenizer())),
        ("the class DataCollatorWithPadding", lambda: diagnose([], type(padding()))),
        ("model must be", lambda: diagnose([], None, "gpt2")),
        ("tokenizer must be", lambda: diagnose([], tokenizer="gpt2")),
        ("batch_size must be", lambda: diagnose([], batch_size=0)),
        ("use must be", lambda: diagnose([], use="training")),
        ("its own collator", lambda: diagnose(DataLoader([1]), padding())),
        ("batch must be", lambda: diagnose_batch(classified(), bert())),
    ],
)
def test_arguments_that_make_no_sense(says, call):
    with pytest.raises(TypeError, match=says):
        call()


def test_no_rows():
    assert "no rows" in diagnose([]).problems[0].message
