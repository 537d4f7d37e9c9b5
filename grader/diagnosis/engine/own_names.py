"""Rules write for the library's keys and a bare model. Put the user's keys and wrapper back."""

import ast
from collections.abc import Iterator, Mapping

from grader.diagnosis.engine.renaming import spliced
from grader.diagnosis.probes.model import Model
from grader.diagnosis.probes.pipeline import Pipeline

_Replacement = tuple[int, int, int, str]


def in_own_names(code: str, pipeline: Pipeline) -> str:
    tree = ast.parse(code)
    inside = _inside_the_wrapper(tree, pipeline.model) if pipeline.model else ()
    return spliced(code, [*_keys(tree, pipeline.keys.own_keys), *inside])


def _keys(tree: ast.AST, own_keys: Mapping[str, str]) -> Iterator[_Replacement]:
    # What a call returns, as in `tokenizer(text)[...]`, has the library's keys.
    of_results = [
        node.slice
        for node in ast.walk(tree)
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Call)
    ]
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(name)) if name in own_keys and node not in of_results:
                yield node.lineno, node.col_offset, node.end_col_offset or 0, repr(own_keys[name])


def _inside_the_wrapper(tree: ast.AST, model: Model) -> Iterator[_Replacement]:
    """`model.config` becomes `model.encoder.config`, where the wrapper has none."""
    steps = model.wiring.path.split(".")
    path = "".join(
        f".{step}" if step.isidentifier() else f".get_submodule({step!r})" for step in steps
    )
    for node in ast.walk(tree) if model.wiring.path else ():
        match node:
            case ast.Attribute(value=ast.Name(id="model") as name, attr=wanted):
                if not hasattr(model.module, wanted):
                    yield name.lineno, name.col_offset, name.end_col_offset or 0, f"model{path}"
