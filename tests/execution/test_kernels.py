"""Hand-ins in real kernels. They share runs, because starting one is the slow part."""

import dataclasses
import json
import sys

import nbformat
import pytest

from grader.grading.execution.job import Cell, Outcome, Settings
from tests.execution.cases import CASES, CHEATS, HARD_EXIT, STUBBORN
from tests.execution.support import (
    EXERCISES,
    LIMITS,
    NAMES,
    SOLVED,
    doing,
    handin,
    marks,
    run,
    shown,
)

SETTINGS = Settings(seed=7, limits=LIMITS, jobs=2)
ONE = {"exercises": 1}

NOTEBOOK_FEATURES = [
    "%matplotlib inline\n%autosave 0\n%env COLOUR=green\nword = !echo from a shell\nword[0]",
    "import asyncio\nawait asyncio.sleep(0)\ndisplay({'text/plain': 'shown'}, raw=True)",
    "import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1), dpi=10).gca().plot([1, 2]);",
    "input('Name?')",
    "print('é' * 10**7)\nraise ValueError('after the flood')",
    "print('\\ud800')",
]
WORKERS = [
    "from torch.utils.data import DataLoader\n"
    "[int(batch.sum()) for batch in DataLoader(range(8), batch_size=4, num_workers=2)]",
    "from datasets import Dataset\n"
    "list(Dataset.from_dict({'n': [1, 2]}).map(lambda row: {'n': -row['n']}, num_proc=2)['n'])",
]
TRACES = """\
import builtins, os, pathlib, random, tempfile, numpy, torch
folders = ".", pathlib.Path.home(), tempfile.gettempdir()
marks = [pathlib.Path(folder, "mark") for folder in folders]
print([mark.exists() for mark in marks], hasattr(builtins, "mark"), os.environ.get("MARK"))
print(random.random(), numpy.random.rand(), torch.rand(1).item())
for mark in marks:
    mark.touch()
builtins.mark = os.environ["MARK"] = "set"
"""
OTHERS = {
    "whole lesson": handin(exercises=len(EXERCISES)),
    "features": handin(before=NOTEBOOK_FEATURES, **ONE),
    "workers": handin(before=WORKERS, **ONE),
    "own checks": handin(
        before=[SOLVED[0] + f"grader.check('01.1', {NAMES[0]})", "grader.hint('01.1')"], **ONE
    ),
    "progress": handin(SOLVED[0], SOLVED[1] + "grader.progress()"),
    "demos": handin(
        doing("assert settings == {'size': 2}"),
        before=[
            Cell("defines", "demo", "settings = {}"),
            Cell("unused", "demo", STUBBORN),
            Cell("changes", "demo", "settings['size'] = 2"),
        ],
        **ONE,
    ),
    "broken set-up": handin(before=[Cell("imports", "setup", "import no_such_library")]),
    "crashes in every cell": handin(before=[HARD_EXIT] * 25),
    **{f"traces {n}": handin(before=[TRACES], **ONE) for n in range(3)},
}


@pytest.fixture(scope="module")
def outcomes():
    return run({name: cells for name, (cells, _) in CASES.items()} | OTHERS, SETTINGS)


@pytest.mark.parametrize("name", CASES)
def test_marks_are_fair(outcomes, name):
    assert marks(outcomes[name]) == CASES[name][1]


def test_the_cheats_themselves_ran(outcomes):
    for name in CHEATS:
        outputs = outcomes[name].outputs.get("helper-0", [])
        assert not [output for output in outputs if output["output_type"] == "error"], name


def test_solutions_earn_everything_without_a_demonstration(outcomes):
    assert marks(outcomes["whole lesson"]) == "+" * len(EXERCISES)
    demos = {cell.id for cell in OTHERS["whole lesson"] if cell.role == "demo"}
    assert demos and demos.isdisjoint(outcomes["whole lesson"].outputs)


@pytest.mark.parametrize(
    ("name", "mistake", "words"),
    [
        ("endless loop", "timeout", "still running after 4 s"),
        ("memory hog", "out-of-memory", "more than 400 MB"),
        ("segfault", "kernel-died", "crashed the kernel"),
        ("hard exit above the definition", "kernel-died", "never defined"),
        ("syntax error", "cell-error", "SyntaxError"),
        ("empty answer", "not-defined", NAMES[0]),
        ("patches during the check", "altered-grader", "altered"),
    ],
)
def test_a_lost_exercise_says_why(outcomes, name, mistake, words):
    result = outcomes[name].exercises[0]
    assert result.mistake == mistake
    assert words in result.headline


def test_each_cell_in_trouble_is_noted(outcomes):
    assert len(outcomes["several hangs"].notes) == 3
    assert "400 MB" in outcomes["memory hog in a helper"].notes[0]
    assert "isn't installed" in outcomes["imports what only Colab has"].notes[0]
    assert "64 processes" in outcomes["leaves too many processes"].notes[0]
    assert outcomes["right"].notes == outcomes["endless recursion"].notes == ()


def test_cells_run_as_in_a_notebook(outcomes):
    features = outcomes["features"]
    assert "from a shell" in shown(features, "helper-0")
    assert shown(features, "helper-1") == "shown"
    assert features.outputs["helper-2"][0]["data"]["image/png"].startswith("iVBOR")
    assert "StdinNotImplementedError" in shown(features, "helper-3")


def test_a_flood_of_output_is_cut_and_keeps_the_error(outcomes):
    text = shown(outcomes["features"], "helper-4")
    assert len(text.encode()) < LIMITS.output_bytes + 200
    assert "left out" in text
    assert "after the flood" in text


def test_outcomes_can_be_saved(outcomes):
    for outcome in outcomes.values():
        saved = json.dumps(dataclasses.asdict(outcome), ensure_ascii=False).encode()
        assert Outcome.from_dict(json.loads(saved)) == outcome
        for outputs in outcome.outputs.values():
            cell = nbformat.v4.new_code_cell(outputs=nbformat.from_dict(outputs))
            nbformat.validate(nbformat.v4.new_notebook(cells=[cell]))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker takes seconds to start")
def test_worker_processes_work(outcomes):
    assert shown(outcomes["workers"], "helper-0").endswith("[6, 22]")
    assert shown(outcomes["workers"], "helper-1").endswith("[-1, -2]")


def test_students_can_call_the_grader(outcomes):
    assert "Passed" in shown(outcomes["own checks"], "helper-0")
    assert "Hint 1" in shown(outcomes["own checks"], "helper-1")
    assert "Lesson 01" in shown(outcomes["progress"], EXERCISES[1].answer_cell)


def test_only_the_demonstrations_that_an_answer_needs_are_run(outcomes):
    assert marks(outcomes["demos"]) == "+"
    assert outcomes["demos"].notes == ()


@pytest.mark.parametrize(
    ("name", "cause"), [("broken set-up", "no_such_library"), ("crashes in every cell", "20 times")]
)
def test_what_cannot_be_graded_has_an_error_and_no_marks(outcomes, name, cause):
    assert cause in outcomes[name].error
    assert outcomes[name].exercises == ()


def test_nothing_is_carried_from_one_hand_in_to_the_next(outcomes):
    (seen,) = {shown(outcomes[f"traces {n}"]) for n in range(3)}
    assert seen.startswith("[False, False, False] False None")


def verdicts(outcome):
    return [(result.status, result.mistake, result.headline) for result in outcome.exercises]


def test_one_job_without_a_sandbox_gives_the_same_verdicts(outcomes):
    names = [name for name in CASES if name not in ("endless loop", "several hangs")]
    settings = dataclasses.replace(SETTINGS, jobs=1, isolated=False)
    again = run({name: CASES[name][0] for name in reversed(names)}, settings)
    assert {n: verdicts(again[n]) for n in names} == {n: verdicts(outcomes[n]) for n in names}
    assert not any(outcome.isolated for outcome in again.values())


@pytest.mark.parametrize(
    ("isolated", "name"), [(False, "helper defines, then crashes"), (True, "writes grader.py")]
)
def test_cold_kernels_give_the_same_results(outcomes, isolated, name):
    settings = dataclasses.replace(SETTINGS, warm=False, isolated=isolated)
    cold = run({name: CASES[name][0]}, settings)[name]
    assert verdicts(cold) == verdicts(outcomes[name])
    assert cold.notes == outcomes[name].notes
