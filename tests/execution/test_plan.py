"""Which demonstrations are run."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.grading.execution.job import Cell
from grader.grading.execution.plan import cells_to_run

SETUP = Cell("setup", "setup", "import torch\nimport grader\ntokenizer = load()")
TEST = Cell("test", "test", '# Check\ngrader.check("01.1", fix)', "01.1")


def demos_run(demos, answer, helper=""):
    cells = [SETUP, Cell("helper", "helper", helper)]
    cells += [Cell(str(i), "demo", source) for i, source in enumerate(demos)]
    cells += [Cell("answer", "answer", answer, "01.1"), TEST]
    return [int(cell.id) for cell in cells_to_run(cells) if cell.role == "demo"]


@pytest.mark.parametrize(
    ("demos", "answer", "expected"),
    [
        (["rows = 1"], "def fix(rows): return rows", []),
        (["rows = 1"], "def fix():\n    rows = 2  # rows\n    return 'rows'", []),
        (["rows = 1"], "rows = 2\ndef fix(): return rows", []),
        (["rows = 1", "other = 2"], "def fix(): return rows", [0]),
        (["rows = 1"], "rows += 1", [0]),
        (["rows = 1", "rows = 2"], "def fix(): return rows", [1]),
        (["rows = 1", "with failure():\n    rows = bad()"], "fix = rows", [0, 1]),
        (["a = 1", "b = a", "c = 3"], "def fix(): return [b for _ in 'x']", [0, 1]),
        (["def f(): return late", "late = 1"], "def fix(): return f()", [0, 1]),
        (["rows = []", "rows.append(1)", "print(rows)"], "fix = rows", [0, 1]),
        (["rows = []", "shuffle(rows)", "grader.show(rows)"], "fix = rows", [0, 1]),
        (["tokenizer.pad_token = 'x'", "tokenizer('a')"], "def fix(): tokenizer()", [0]),
        (["import torch\ntrain()", "torch.set_printoptions()"], "def fix(): torch.ones", []),
        (["from torch import nn"], "def fix(): nn.Linear", [0]),
        (["def fix(): 'the solution'"], "", []),
        (["rows = 1"], "%time len(rows)", [0]),
        (["rows = 1"], "%%time\nx = 1\nrows", [0]),
        (["rows = 1"], "await use(rows)", [0]),
        (["rows = 1"], "def fix(): return globals()['rows']", [0]),
        (["rows = 1"], "def fix(: rows", []),
    ],
)
def test_a_demonstration_runs_if_an_answer_needs_it(demos, answer, expected):
    assert demos_run(demos, answer) == expected


def test_a_helper_may_use_a_name_that_a_later_demonstration_defines():
    assert demos_run(["rows = 1"], "def fix(): use()", helper="def use(): return rows") == [0]


def test_cells_after_the_last_test_are_left_out():
    assert cells_to_run([SETUP, TEST, Cell("late", "helper", "crash()")]) == [SETUP, TEST]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("ab =():%!?\\\n\t\0'\"#é*,.[]", max_size=30))
def test_any_text_in_a_cell_can_be_planned(source):
    cells = [SETUP, Cell("helper", "helper", source), TEST]
    assert cells_to_run(cells) == cells
