"""Whose fault an exception is: the learner's, or the check's own."""

import ast
import inspect
import linecache
import re
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType, ModuleType, TracebackType
from typing import Any

from grader.checks.registry import Judge
from grader.checks.result import BrokenCheck
from grader.checks.trial import Trial
from grader.display.exception import summary
from grader.kit.devices import cuda_has_failed
from grader.recording.frames import library_of

_BAD_CALL = re.compile(r"\(\) (missing \d|takes |got an unexpected|got multiple)")
_DEPTH = 4  # of containers in what an answer returned: batches, fields, rows, and one to spare


def is_learners(error: BaseException, trial: Trial, judge: Judge, *, attempted: bool) -> bool:
    """`attempted`: it was raised in `Trial.attempt`, where the check expects an answer to fail."""
    # CUDA repeats one error for ever, and doesn't say which code caused it.
    if "CUDA error" in str(error) and cuda_has_failed():
        return False
    steps = _steps(error)
    frame = steps[-1].tb_frame
    answer = inspect.unwrap(trial.answer)
    if frame.f_code is getattr(answer, "__code__", None):
        return True
    in_check = _module(frame).startswith("grader.checks") or frame.f_globals is judge.__globals__
    if attempted:
        return not (in_check and _is_misspelling(error, frame))
    if not in_check and frame.f_globals is getattr(answer, "__globals__", None):
        return True
    if _is_misspelling(error, frame) or _BAD_CALL.search(str(error)):
        return False
    # A shared expectation stands for the line of the check that called it.
    while _module(steps[-1].tb_frame).startswith("grader.checks.expect"):
        steps.pop()
    returned = {id(part) for value in trial.returned for part in _parts(value, _DEPTH)}
    variables = steps[-1].tb_frame.f_locals
    return bool(returned) and any(
        id(variables[name]) in returned if name in variables else name == "call"
        for name in _names_in_failed_expression(steps[-1])
    )


def broken(exercise_id: str, error: BaseException) -> BrokenCheck:
    if cuda_has_failed():
        return BrokenCheck(
            f"CUDA has failed in this kernel, so your answer to {exercise_id} hasn't been judged. "
            "An index that is out of range does that, in this answer or in any earlier cell. "
            f"Restart the kernel, and run the cells again. {summary(error)}"
        )
    step = _steps(error)[-1]
    return BrokenCheck(
        f"The check of exercise {exercise_id} is broken, so your answer hasn't been judged. This "
        f"is not your fault: please tell whoever runs the course. {summary(error)} "
        f"({Path(step.tb_frame.f_code.co_filename).name}, line {step.tb_lineno})"
    )


def _steps(error: BaseException) -> list[TracebackType]:
    """The traceback, without the steps through libraries."""
    steps, step = [], error.__traceback__
    while step:
        steps += [] if _is_library(step.tb_frame) else [step]
        step = step.tb_next
    return steps


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_library(frame: FrameType) -> bool:
    if _module(frame).startswith("grader."):
        return not _module(frame).startswith("grader.checks")
    return library_of(frame.f_code.co_filename) is not None


def _is_misspelling(error: BaseException, frame: FrameType) -> bool:
    if isinstance(error, AttributeError):
        return error.name in frame.f_code.co_names and isinstance(error.obj, ModuleType | Trial)
    return isinstance(error, NameError | ImportError)


def _parts(value: Any, depth: int) -> Iterator[Any]:
    """`value` and what it holds, but for numbers and words, which Python shares among all."""
    yield value
    if depth and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            if not isinstance(item, int | str | None):
                yield from _parts(item, depth - 1)


def _names_in_failed_expression(step: TracebackType) -> list[str]:
    """Or in its whole line if it reads none, as when unpacking fails."""
    failed = traceback.extract_tb(step, limit=1)[0]
    start = failed.lineno or 0, failed.colno or 0
    end = failed.end_lineno or 0, failed.end_colno or 0
    inside, on_line = [], []
    for node in ast.walk(ast.parse("".join(linecache.getlines(failed.filename)))):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            name = node.id if isinstance(node, ast.Name) else node.attr
            if start <= (node.lineno, node.col_offset) <= end:
                inside.append(name)
            if node.lineno == failed.lineno:
                on_line.append(name)
    return inside or on_line
