"""A cell's source as top-level statements, with the names that each binds, reads and changes."""

import ast
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

Names = frozenset[str]

# These magics run their body as ordinary Python. Colab allows comments above a cell's magic.
_WRAPPING_MAGIC = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(?:time|capture|prun)\b.*\n")
_TIMED_LINE = re.compile(r"(?m)^([ \t]*)%time[ \t]+(?=\S)")
_BARE_PIP = re.compile(r"(?m)^(?=(pip|conda) install )")
_PROMPT = re.compile(r"(?m)^(?:>>>|\.\.\.(?= )|In \[\d+\]:| *\.\.\.:) ?")
_INDENT = re.compile(r"(?m)^([ \t]*)[^\s#]")
_DEFINED_NAME = re.compile(r"(?m)^[ \t]*(?:async +)?(?:def|class) +(\w+)")

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, *_FUNCTIONS)
_READ_NAMES_FROM_TEXT = frozenset({"eval", "exec", "globals", "get_ipython"})
_MUTATOR = re.compile(
    r"(add|set|reset|resize|enable|disable|register|load)_\w+|\w+[^_]_"
    r"|append|extend|insert|remove|pop|clear|update|add|setdefault|sort|reverse|to|train|eval"
)
_ONLY_LOOK = re.compile(r"print|display|len|type|repr|(grader|plt)\.\w+")


@dataclass(frozen=True)
class Statement:
    """`key` is equal for statements that differ only in layout and comments."""

    text: str
    key: str
    binds: Names = frozenset()
    reads: Names = frozenset()
    # Read only when a function that the statement defines is called.
    reads_later: Names = frozenset()
    # Names whose object it visibly changes in place.
    changes: Names = frozenset()
    # Each name that it imports, and from where: ("F", "torch.nn.functional").
    imports: tuple[tuple[str, str], ...] = ()
    # For a bare call: the function and its arguments, as source.
    call: tuple[str, ...] = ()
    # Whether its names are bound whenever it succeeds, unlike those under an `if`.
    always_binds: bool = False
    # An import, a definition or a constant: using its names doesn't change what they hold.
    declares: bool = False
    syntax_error: str = ""

    @property
    def uses(self) -> Names:
        """The names that it reads, at once or later."""
        return self.reads | self.reads_later

    @property
    def may_bind_anything(self) -> bool:
        """Whether it takes names from a file, as `from mine import *` and `%run mine.py` do."""
        runs_a_file = self.call[:1] == ("exec",) or self.call[1:2] == ("'run'",)
        return "*" in dict(self.imports) or runs_a_file

    @property
    def acts(self) -> bool:
        """Whether running it may do more than give a name a meaning, or show something."""
        only_looks = self.call and not self.changes and _ONLY_LOOK.fullmatch(self.call[0])
        return self.may_bind_anything or not (self.declares or only_looks or self.syntax_error)


@lru_cache(maxsize=2048)
def statements(source: str) -> tuple[Statement, ...]:
    """The statements of a cell. One that IPython refuses is a single statement, with its error."""
    source = _WRAPPING_MAGIC.sub(r"\1", source)
    if indent := first_indent(source):
        # A comment at the margin, such as the exercise's own, doesn't hold the code in.
        source = textwrap.dedent(re.sub(r"(?m)^(?=#)", indent, source))
    with warnings.catch_warnings(action="ignore"):
        try:
            try:
                return _split(source, source)
            except SyntaxError:
                return _split(*_as_python(source))
        except Exception as error:  # IPython's tokenizer has several ways to fail.
            names = frozenset(_DEFINED_NAME.findall(source))
            problem = str(error) or "too long"
            return (Statement(source, source.strip(), names, syntax_error=problem),)


def statement_of(node: ast.stmt) -> Statement:
    python = ast.unparse(node)
    return _describe(python, python)


def first_indent(source: str) -> str:
    """The indentation of the first line of code."""
    match = _INDENT.search(source)
    return match[1] if match else ""


def _as_python(source: str) -> tuple[str, str]:
    """The source to keep, and the Python that IPython makes of it, line for line."""
    from IPython.core.inputtransformer2 import TransformerManager

    # IPython takes prompts only if the cell opens with one, and a marker comment may be above it.
    source = _BARE_PIP.sub("%", _PROMPT.sub("", source)).strip("\n")
    python = TransformerManager().transform_cell(_TIMED_LINE.sub(r"\1", source)).rstrip("\n")
    in_step = python.count("\n") == source.count("\n")
    return source if in_step or source.startswith("%%") else python, python


def _split(source: str, python: str) -> tuple[Statement, ...]:
    lines, nodes = source.split("\n"), ast.parse(python).body
    found, start = [], 0
    for node, following in zip(nodes, [*nodes[1:], None], strict=False):
        end = (node.end_lineno or 0) if following else len(lines)
        shares_a_line = node.lineno <= start or (following and following.lineno == end)
        text = ast.unparse(node) if shares_a_line else "\n".join(lines[start:end])
        found.append(_describe(text, ast.unparse(node)))
        start = end
    return tuple(found)


@lru_cache(maxsize=4096)
def _describe(text: str, python: str) -> Statement:
    node = ast.parse(python).body[0]
    table = symtable.symtable(python, "cell", "exec")
    symbols = table.get_symbols()
    binds = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
    reads = {s.get_name() for s in symbols if s.is_referenced()}
    later = set(_globals_read(table))
    is_function = isinstance(node, _FUNCTIONS)
    parts = [] if is_function else list(ast.walk(node))
    if isinstance(node, ast.Delete) or any(isinstance(part, ast.AugAssign) for part in parts):
        reads |= binds
    only_saves_text = _call(node)[1:2] in (("'writefile'",), ("'file'",))
    for names in (reads, later):
        if names & _READ_NAMES_FROM_TEXT and not only_saves_text:
            names |= set(re.findall(r"\w+", python.replace("\\n", " "))) - binds
    is_constant = isinstance(node, ast.Assign) and not reads and not any(map(_is_container, parts))
    return Statement(
        text,
        key=ast.dump(node),
        binds=frozenset(binds),
        reads=frozenset(reads if is_function else reads | (later - binds)),
        reads_later=frozenset(later),
        changes=frozenset(() if isinstance(node, ast.ClassDef) else _changed(parts)),
        imports=tuple(_imported(parts)),
        call=_call(node),
        always_binds=isinstance(node, (ast.Assign, *_DECLARATIONS)),
        declares=is_constant or isinstance(node, _DECLARATIONS),
    )


def _is_container(node: ast.AST) -> bool:
    return isinstance(node, ast.List | ast.Dict | ast.Set | ast.comprehension)


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    for child in table.get_children():
        yield from (symbol.get_name() for symbol in child.get_symbols() if symbol.is_global())
        yield from _globals_read(child)


def _imported(parts: list[ast.AST]) -> Iterator[tuple[str, str]]:
    for part in parts:
        if isinstance(part, ast.Import):
            yield from ((a.asname or a.name.partition(".")[0], a.name) for a in part.names)
        elif isinstance(part, ast.ImportFrom):
            yield from ((a.asname or a.name, f"{part.module}.{a.name}") for a in part.names)


def _call(node: ast.stmt) -> tuple[str, ...]:
    match node:
        case ast.Expr(ast.Call(function, arguments, keywords)):
            values = [function, *arguments, *(keyword.value for keyword in keywords)]
            return tuple(map(ast.unparse, values))
    return ()


def _changed(parts: list[ast.AST]) -> Iterator[str]:
    for part in parts:
        match part:
            case ast.Attribute(ctx=context) | ast.Subscript(ctx=context):
                if not isinstance(context, ast.Load):
                    yield from _owner(part)
            case ast.Call(func=ast.Attribute(attr=method)) if _MUTATOR.fullmatch(method):
                yield from _owner(part.func)
            case ast.Expr(ast.Call(function, arguments)):
                # Called for its effect, as shuffle(rows) and model.zero_grad() are.
                if not _ONLY_LOOK.fullmatch(ast.unparse(function)):
                    yield from (item.id for item in arguments if isinstance(item, ast.Name))
                    yield from _owner(function) if isinstance(function, ast.Attribute) else ()


def _owner(node: ast.AST) -> Iterator[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id
