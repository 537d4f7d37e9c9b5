"""Give a fix the caller's names for their objects, and keep its own names out of their way."""

import ast
import symtable
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from grader.diagnosis.probes.variables import Variables


def names_in(code: str, context: type = ast.expr_context) -> set[str]:
    nodes = ast.walk(ast.parse(code))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def renamed(code: str, names: Mapping[str, str]) -> str:
    """The code with some names replaced, in every scope. Strings and comments stay."""
    return spliced(code, _replacements(code, names))


def spliced(code: str, replacements: Iterable[tuple[int, int, int, str]]) -> str:
    # The positions in a syntax tree count bytes.
    lines = code.encode().split(b"\n")
    for number, start, end, new in sorted(replacements, reverse=True):
        line = lines[number - 1]
        lines[number - 1] = line[:start] + new.encode() + line[end:]
    return b"\n".join(lines).decode()


def _replacements(code: str, names: Mapping[str, str]) -> Iterator[tuple[int, int, int, str]]:
    """The line, the first and the last column, and the new text."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Name(id=old) | ast.arg(arg=old):
                before, keyword = "", ""
            case ast.FunctionDef(name=old):
                before, keyword = "def ", ""
            case ast.ClassDef(name=old):
                before, keyword = "class ", ""
            case ast.alias(name=old, asname=None):
                before, keyword = "", f"{old} as "
            case ast.alias(name=module, asname=str(old)):
                before, keyword = f"{module} as ", ""
            case _:
                continue
        if names.get(old, old) != old:
            start = node.col_offset + len(before)
            yield node.lineno, start, start + len(old.encode()), keyword + names[old]


def for_caller(code: str, roles: Mapping[str, str], variables: Variables) -> str:
    """The code with `roles` replaced, and so that it binds no other name that the caller has."""
    module = symtable.symtable(code, "fix", "exec")
    theirs = {variable.name for variable in variables.by_role.values()}
    # A local name would hide the caller's object from the code beside it.
    clashing = theirs & set(_local_names(module))
    for symbol in module.get_symbols():
        name = symbol.get_name()
        if symbol.is_imported() and _is_from_a_library(name, variables.namespace.get(name)):
            continue
        if (symbol.is_assigned() or symbol.is_imported()) and name in {
            *variables.namespace,
            *theirs,
        }:
            clashing.add(name)
    used = {*module.get_identifiers(), *_local_names(module), *roles.values()}
    new = dict(roles)
    for name in sorted(clashing - set(roles)):
        new[name] = variables.unused_name(name, {*used, *new.values()})
    return renamed(code, new)


def _local_names(scope: symtable.SymbolTable) -> Iterator[str]:
    for inner in scope.get_children():
        yield from (symbol.get_name() for symbol in inner.get_symbols() if symbol.is_local())
        yield from _local_names(inner)


def _is_from_a_library(name: str, value: Any) -> bool:
    """Whether the caller has imported this name too, so that importing it changes nothing."""
    if isinstance(value, ModuleType):
        return value.__name__ == {"np": "numpy", "pd": "pandas"}.get(name, name)
    is_that_class = isinstance(value, type) and value.__name__ == name
    return is_that_class and value.__module__.startswith(("torch.", "transformers."))
