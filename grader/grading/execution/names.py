"""Which global names each statement of a cell reads, binds and changes."""

import ast
import functools
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

Names = frozenset[str]

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ALWAYS_BIND = (ast.Assign, ast.Import, ast.ImportFrom, *_DEFINITIONS)
_READ_NAMES_FROM_TEXT = {"eval", "exec", "globals", "get_ipython"}
_MUTATOR = re.compile(
    r"(add|set|reset|resize|enable|disable|register|load)_\w+|\w+[^_]_"
    r"|append|extend|insert|remove|pop|clear|update|add|setdefault|sort|reverse|to|train|eval"
)
_ONLY_LOOK = re.compile(r"print|display|len|type|repr|(grader|plt)\.\w+")


@dataclass(frozen=True)
class Statement:
    source: str
    reads: Names
    binds: Names
    changes: Names
    always_binds: bool
    is_import: bool
    holds_code: bool


@functools.lru_cache(maxsize=512)
def statements(source: str) -> tuple[Statement, ...]:
    """A cell that can't be parsed has none, as it can't run either."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return tuple(_analyse(node) for node in _split_imports(_parse(source).body))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        from IPython.core.inputtransformer2 import TransformerManager

        return ast.parse(TransformerManager().transform_cell(source))


def _split_imports(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        else:
            yield node


def _analyse(node: ast.stmt) -> Statement:
    source = ast.unparse(node)
    parts = list(ast.walk(node))
    try:
        top = symtable.symtable(source, "cell", "exec")
    except SyntaxError:
        # Top-level await, in the Python versions whose symbol table refuses it.
        reads, binds = {part.id for part in parts if isinstance(part, ast.Name)}, set()
    else:
        reads = set(_global_reads(top))
        binds = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    reads |= {
        p.target.id for p in parts if isinstance(p, ast.AugAssign) and hasattr(p.target, "id")
    }
    if reads & _READ_NAMES_FROM_TEXT:
        reads |= set(re.findall(r"\w+", source.replace("\\n", " ")))
    changes = () if isinstance(node, _DEFINITIONS) else _changed(parts)
    return Statement(
        source=source,
        reads=frozenset(reads),
        binds=frozenset(binds),
        changes=frozenset(changes),
        always_binds=isinstance(node, _ALWAYS_BIND),
        is_import=isinstance(node, ast.Import | ast.ImportFrom),
        holds_code=any(isinstance(part, (*_DEFINITIONS, ast.Lambda)) for part in parts),
    )


def _global_reads(table: symtable.SymbolTable) -> Iterator[str]:
    top = table.get_type() == "module"
    for symbol in table.get_symbols():
        if symbol.is_referenced() and (top or symbol.is_global()):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _global_reads(child)


def _changed(parts: list[ast.AST]) -> Iterator[str]:
    for part in parts:
        match part:
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                yield from _owner(part)
            case ast.Call(func=ast.Attribute(attr=method)) if _MUTATOR.fullmatch(method):
                yield from _owner(part.func)
            case ast.Expr(value=ast.Call(func=function, args=arguments)):
                # Called for its effect, such as shuffle(rows).
                if not _ONLY_LOOK.fullmatch(ast.unparse(function)):
                    yield from (item.id for item in arguments if isinstance(item, ast.Name))


def _owner(node: ast.AST) -> Iterator[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id
