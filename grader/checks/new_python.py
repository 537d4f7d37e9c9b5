"""An answer as another process would define it, without the seconds that it takes to start one.

There its cell has run again, the clock has moved on, and strings have other hashes.
"""

import ast
import datetime
import linecache
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

from grader.checks.trial import Trial
from grader.names.flow import definitions_behind
from grader.names.statements import Statement, statement_of


@contextmanager
def in_a_new_python(trial: Trial) -> Iterator[None]:
    """In the block, `trial.call` calls the answer as a new Python has it, if that can be made."""
    answer = trial.answer
    with suppress(Exception):  # an answer without a source is judged as it is
        trial.answer = _defined_again(answer, trial.seed())
    try:
        yield
    finally:
        trial.answer = answer


def _defined_again(answer: Any, salt: int) -> Any:
    old, filename = answer.__globals__, answer.__code__.co_filename
    names = {"hash": partial(_salted_hash, salt), "set": _Reordered, "_new_set": _new_set} | old
    clocks = _clocks(later=salt)
    for name, value in old.items():
        if isinstance(value, FunctionType) and value.__globals__ is old:
            parts = value.__name__, value.__defaults__, value.__closure__
            names[name] = FunctionType(value.__code__, names, *parts)
            names[name].__kwdefaults__ = value.__kwdefaults__
        else:
            names[name] = clocks.get(id(value), value)
    cell = ast.parse("".join(linecache.getlines(filename)))
    cell.body = _statements_behind(answer.__name__, cell.body)
    for line in cell.body:
        code = getattr(old.get(getattr(line, "name", "")), "__code__", None)
        if isinstance(line, ast.FunctionDef) and code and code.co_name == line.name:
            line.decorator_list = []  # they left it as it was, so they only register it
    exec(compile(ast.fix_missing_locations(_SetsByName().visit(cell)), filename, "exec"), names)
    return names[answer.__name__]


def _clocks(later: int) -> dict[int, Any]:
    """By the id of whatever tells the time, its like that is `later` seconds and a day ahead."""
    later += 24 * 60 * 60

    def now(*zone: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(time.time() + later, *zone)

    ahead: dict[Any, dict[str, Any]] = {
        time: {"time": lambda: time.time() + later, "time_ns": lambda: time.time_ns() + later},
        datetime: {
            "date": type("date", (datetime.date,), {"today": lambda: now().date()}),
            "datetime": type("datetime", (datetime.datetime,), {"today": now, "now": now}),
        },
    }
    clocks: dict[int, Any] = {}
    for module, parts in ahead.items():
        clocks[id(module)] = SimpleNamespace(**vars(module) | parts)
        clocks |= {id(getattr(module, name)): part for name, part in parts.items()}
    return clocks


def _statements_behind(name: str, cell: list[ast.stmt]) -> list[ast.stmt]:
    """Those that define `name` or what it reads, or set a seed: not the learner's experiments."""
    definitions: dict[ast.stmt, Statement] = {
        line: statement_of(line)
        for line in cell
        if isinstance(line, ast.FunctionDef | ast.Assign | ast.AnnAssign)
    }
    seeds = [line for line in cell if _sets_a_seed(line)]
    wanted = {name}.union(*(statement_of(line).uses for line in seeds))
    needed = definitions_behind(wanted, list(definitions.values()))
    return [line for line in cell if line in seeds or definitions.get(line) in needed]


def _sets_a_seed(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and "seed" in "".join(statement_of(line).call[:1])


class _SetsByName(ast.NodeTransformer):
    """Makes a `_Reordered` of what stands in braces too, and of a set that an operator gives."""

    def visit(self, node: ast.AST) -> Any:
        node = self.generic_visit(node)
        if isinstance(node, ast.Set | ast.SetComp | ast.BinOp):
            return ast.Call(ast.Name("_new_set", ast.Load()), [node], [])
        return node


class _Reordered(set[Any]):
    def __iter__(self) -> Iterator[Any]:
        items = list(super().__iter__())
        # Not simply reversed: a set that is made from this one would turn the order back.
        return iter(sorted(items, key=_other_hash) if any(map(_holds_text, items)) else items)


def _other_hash(value: Any) -> int:
    return _salted_hash(1, value)


def _new_set(value: Any) -> Any:
    return _Reordered(value) if type(value) is set else value


def _holds_text(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_text, value))
    return isinstance(value, str | bytes)


def _salted_hash(salt: int, value: Any) -> int:
    return hash((salt, value) if _holds_text(value) else value)
