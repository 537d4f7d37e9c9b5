"""A cell's source as top-level statements, with the names that each binds and reads."""

import ast
import re
import symtable
import textwrap
import warnings
from dataclasses import dataclass
from functools import lru_cache

# These cell magics run their body as ordinary Python. Colab allows comments above them.
_WRAPPING_MAGIC = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(?:time|capture|prun)\b.*\n")
_INDENT = re.compile(r"(?m)^([ \t]*)[^\s#]")
_TIMED_LINE = re.compile(r"(?m)^([ \t]*)%time[ \t]+(?=\S)")
_MAGIC_LINE = re.compile(
    r"(?m)^([ \t]*)(?:(\w+ *= *)?[%!](?!=)\S.*|[%!] .*|\?.*|[\w.]+\?\??[ \t]*)$"
)
_BARE_PIP = re.compile(r"(?m)^(?=(pip|conda) install )")
_DEFINITION = re.compile(r"(?m)^[ \t]*(?:async +)?(?:def|class) +(\w+)")


@dataclass(frozen=True)
class Statement:
    """`key` is equal for statements that differ only in layout and comments."""

    text: str
    key: str
    binds: frozenset[str] = frozenset()
    reads: frozenset[str] = frozenset()
    # Read only when a function that the statement defines is called.
    reads_later: frozenset[str] = frozenset()
    # Names whose object it may change in place.
    changes: frozenset[str] = frozenset()
    imports: tuple[str, ...] = ()
    # For a bare call: the function and its arguments, as source.
    call: tuple[str, ...] = ()
    syntax_error: str = ""


@lru_cache(maxsize=1024)
def statements(source: str) -> tuple[Statement, ...]:
    """The statements of a cell. One that can't be parsed is a single statement, with its error."""
    source = _WRAPPING_MAGIC.sub(r"\1", source)
    if source.lstrip().startswith("%%"):
        return (Statement(source, source.strip()),)
    if indent := first_indent(source):
        # A comment at the margin, such as the exercise's own, doesn't hold the code in.
        source = textwrap.dedent(re.sub(r"(?m)^(?=#)", indent, source))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            try:
                return _split(source, source)
            except SyntaxError:
                source = _BARE_PIP.sub("%", source)
                python = _MAGIC_LINE.sub(r"\1\2...", _TIMED_LINE.sub(r"\1", source))
                return _split(source, python)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            names = frozenset(_DEFINITION.findall(source))
            return (
                Statement(source, source.strip(), names, syntax_error=str(error) or "too long"),
            )


def parses(source: str) -> bool:
    return not any(statement.syntax_error for statement in statements(source))


def reads_as_code(text: str) -> bool:
    """A heading or a lone word is valid Python too, but does nothing."""
    return parses(text) and any(s.binds or s.changes for s in statements(text))


def first_indent(source: str) -> str:
    """The indentation of the first line of code."""
    match = _INDENT.search(source)
    return match[1] if match else ""


def _split(source: str, python: str) -> tuple[Statement, ...]:
    """`python` is `source` with IPython's own syntax blanked out, line for line."""
    lines, python_lines = source.split("\n"), python.split("\n")
    groups: list[list[ast.stmt]] = []
    for node in ast.parse(python).body:
        if groups and groups[-1][-1].end_lineno == node.lineno:
            groups[-1].append(node)
        else:
            groups.append([node])
    found, start = [], 0
    for nodes in groups:
        end = len(lines) if nodes is groups[-1] else nodes[-1].end_lineno or 0
        found.append(
            _describe(nodes, "\n".join(lines[start:end]), "\n".join(python_lines[start:end]))
        )
        start = end
    return tuple(found)


def _describe(nodes: list[ast.stmt], text: str, python: str) -> Statement:
    first = nodes[0]
    table = symtable.symtable(python, "cell", "exec")
    symbols = table.get_symbols()
    binds = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
    reads = {s.get_name() for s in symbols if s.is_referenced()}
    inner = _globals_read(table)
    if isinstance(first, ast.Delete | ast.AugAssign):
        reads |= binds
    is_definition = isinstance(first, ast.FunctionDef | ast.AsyncFunctionDef)
    changes, imports, call = set(), [], []
    for node in () if is_definition else ast.walk(ast.Module(nodes, [])):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            changes.add(_root(node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            changes |= (
                {_root(node.value.func)} if isinstance(node.value.func, ast.Attribute) else set()
            )
    if len(nodes) == 1 and isinstance(first, ast.Expr) and isinstance(first.value, ast.Call):
        arguments = [*first.value.args, *(keyword.value for keyword in first.value.keywords)]
        call = [ast.unparse(node) for node in (first.value.func, *arguments)]
    return Statement(
        text,
        key="".join(map(ast.dump, nodes)) if text == python else text.strip(),
        binds=frozenset(binds),
        reads=frozenset(reads if is_definition else reads | (inner - binds)),
        reads_later=frozenset(inner),
        changes=frozenset(changes),
        imports=tuple(imports),
        call=tuple(call),
    )


def _globals_read(table: symtable.SymbolTable) -> set[str]:
    names = set()
    for child in table.get_children():
        names |= {symbol.get_name() for symbol in child.get_symbols() if symbol.is_global()}
        names |= _globals_read(child)
    return names


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
