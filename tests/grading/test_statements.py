"""The one analyser of names."""

import pytest

from grader.names.statements import statements


@pytest.mark.parametrize(
    ("source", "binds", "changes"),
    [
        ("random.shuffle(rows)", set(), {"random", "rows"}),
        ("del rows[0]", set(), {"rows"}),
        ("model.zero_grad()", set(), {"model"}),
        ("%time y = f(rows)", {"y"}, set()),
        ("print(rows)", set(), set()),
        (">>> import torch.nn.functional as F", {"F"}, set()),
        ("# mine\nIn [3]: def f():\n   ...:     return 1", {"f"}, set()),
        ("files = !ls \\\n  -l", {"files"}, set()),
        ("%%writefile a.py\nx = 1\ny = 2", set(), set()),
    ],
)
def test_what_a_statement_binds_and_changes(source, binds, changes):
    (statement,) = statements(source)
    assert (statement.binds, statement.changes, statement.syntax_error) == (binds, changes, "")


def test_statements_on_one_line_come_apart():
    assert [s.text for s in statements("a = 1; b = 2\nc = 3")] == ["a = 1", "b = 2", "c = 3"]
