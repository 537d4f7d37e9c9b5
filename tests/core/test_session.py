import random
import sys
import warnings
from importlib import metadata

import numpy as np
import pytest
import torch

import grader
from grader.checks import session
from grader.checks.running import run_check
from grader.errors import UserError
from tests.lessons import support


@pytest.fixture(autouse=True)
def new_kernel():
    support.starter("01.2")  # runs the lesson's set-up once, before it is forgotten
    for memory in (session._started, session._statuses, session._hints_taken):
        memory.clear()


def test_a_pass_says_why_and_returns_nothing(capsys):
    assert grader.check("01.2", support.solution("01.2")) is None
    assert "Passed" in (shown := capsys.readouterr().out) and "named fields" in shown


def test_a_starter_is_not_tried_yet_but_an_edit_is_an_attempt():
    with pytest.raises(grader.CheckFailed, match="not tried yet"):
        grader.check("01.3", support.starter("01.3"))
    with pytest.raises(grader.CheckFailed, match="not passed yet"):
        grader.check("01.3", support.define("01.3", "def make_collator(tokenizer):\n    pass"))


def test_an_exception_points_at_the_learners_line():
    answer = support.define("01.3", "def make_collator(t):\n    x = 1\n    return x / 0")
    assert "line 3 of `make_collator`: `return x / 0`" in run_check("01.3", answer).to_text()


@pytest.mark.parametrize(
    ("exercise_id", "cause"),
    [("01.9", "01.1 to 01.6"), ("42.1", "no lesson 42"), (1.2, "in quotes"), ("two", "in quotes")],
)
def test_a_mistyped_id_gets_a_clear_message(exercise_id, cause):
    with pytest.raises(UserError, match=cause):
        grader.check(exercise_id, len)
    with pytest.raises(UserError, match=cause):
        grader.hint(exercise_id)


@pytest.mark.parametrize(
    ("answer", "mistake"),
    [([], "not-a-function"), (lambda: 1, "wrong-signature"), (sys.exit, "raised-SystemExit")],
)
def test_an_answer_of_the_wrong_kind_fails_clearly(answer, mistake):
    assert run_check("01.3", answer).mistake == mistake


def test_hints_come_one_at_a_time_and_stop_at_three(capsys):
    shown = []
    for _ in range(4):
        grader.hint("1.1")
        shown.append(capsys.readouterr().out)
    assert ["`sep`" in text for text in shown] == [False, False, True, True]


def test_progress_shows_each_exercises_latest_result(capsys):
    grader.start("01")
    grader.check("01.2", support.solution("01.2"))
    grader.check("01.3", support.solution("01.3"))
    with pytest.raises(grader.CheckFailed):
        grader.check("01.3", lambda tokenizer: None)
    capsys.readouterr()
    grader.progress()
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("2 of 12 points")
    assert [line[:9] for line in lines[1:4]] == ["○ Not tri", "✓ Passed ", "✗ Not yet"]


def test_noise_is_folded_into_the_result(capfd):
    def noisy(*arguments):
        warnings.warn("mind the gap", stacklevel=1)
        print("x" * 100_000, file=sys.stderr)
        return support.solution("01.2")(*arguments)

    result = run_check("01.2", noisy)
    assert result.status == "passed" and capfd.readouterr() == ("", "")
    assert "mind the gap" in result.to_html() and len(result.to_html()) < 30_000


def test_a_check_leaves_random_state_alone():
    def draws(between):
        grader.start("01")
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    answer = support.solution("01.2")
    assert draws(lambda: run_check("01.2", answer)) == draws(lambda: None)


def test_inputs_are_fresh_unless_a_seed_is_set(monkeypatch):
    seen = []

    def twice():
        for _ in range(2):
            run_check("01.6", lambda texts, *_: seen.append(texts))
        return seen[-1] == seen[-2]

    monkeypatch.delenv("BATCH_CLINIC_SEED", raising=False)
    assert not twice()
    monkeypatch.setenv("BATCH_CLINIC_SEED", "7")
    assert twice()


def test_a_demonstration_shows_the_real_chain_and_carries_on(capsys):
    with grader.failure() as caught:
        grader.kit.bert_tokenizer()(["a", "b c"], return_tensors="pt")
    shown = capsys.readouterr().out
    assert shown.index(str(caught.error.__cause__)) < shown.index(str(caught.error))


def test_a_skipped_cell_is_not_passed_off_as_the_lessons_failure():
    with pytest.raises(NameError), grader.failure():
        eval("never_defined")


@pytest.mark.parametrize(("installed", "warned"), [("4.57.6", True), ("5.15.0.dev0", False)])
def test_a_lesson_says_when_a_library_is_too_old(installed, warned, monkeypatch, capsys):
    real = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: installed if name == "transformers" else real(name)
    )
    grader.start("01")
    said = " ".join(capsys.readouterr().out.split())
    assert (f"needs transformers 5.15 or newer, and this is {installed}" in said) == warned
