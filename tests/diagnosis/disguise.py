"""A cause's example as a stranger might have written it: other names, and rows in another order."""

import ast
import random
import re

import datasets

from grader import kit

# The columns that the examples' authors named. The test fails for one that is missing here.
_OWN_COLUMNS = [
    *("text", "topic", "words", "tags", "summary", "reply", "image", "corners", "classes"),
    *("audio", "patient_id", "public", "score_chosen", "score_rejected"),
]
COLUMNS = {name: f"c{number}" for number, name in enumerate(_OWN_COLUMNS)}
_MAKE_ROWS = {
    *("dataset", "messages", "texts", "chats", "preference_pairs"),
    *("pictures", "scenes", "recordings", "long_recording"),
}


def shuffled(rows):
    if isinstance(rows, datasets.Dataset):
        return rows.shuffle(seed=7)
    return random.Random(7).sample(rows, len(rows)) if isinstance(rows, list) else rows


def _with_other_columns(value):
    if isinstance(value, datasets.Dataset):
        return value.rename_columns({k: v for k, v in COLUMNS.items() if k in value.column_names})
    if isinstance(value, dict):
        return {COLUMNS.get(name, name): _with_other_columns(cell) for name, cell in value.items()}
    return list(map(_with_other_columns, value)) if isinstance(value, list) else value


class _Kit:
    """`grader.kit`, with its rows renamed and shuffled."""

    def __getattr__(self, name):
        make = getattr(kit, name)
        if name not in _MAKE_ROWS:
            return make
        return lambda *args, **options: shuffled(_with_other_columns(make(*args, **options)))


class _Renamer(ast.NodeTransformer):
    def __init__(self, variables):
        self.variables = variables

    def visit_Name(self, node):
        node.id = self.variables.get(node.id, node.id)
        return node

    def visit_FunctionDef(self, node):
        node.name = self.variables.get(node.name, node.name)
        return self.generic_visit(node)

    visit_ClassDef = visit_FunctionDef

    def visit_Constant(self, node):
        if isinstance(node.value, str):
            whole = COLUMNS.get(node.value, node.value)
            node.value = re.sub(
                r"(?<={)\w+(?=})", lambda slot: COLUMNS.get(slot[0], slot[0]), whole
            )
        return node

    def visit_Call(self, node):
        # The kit is asked for its columns by their own names, and renames them afterwards.
        return node if _asks_for_columns(node) else self.generic_visit(node)

    def visit_Dict(self, node):
        # The keys of a turn's part, {"type": "text", "text": ...}, are the chat template's.
        is_part = any(getattr(key, "value", None) == "type" for key in node.keys)
        return node if is_part else self.generic_visit(node)

    def visit_ImportFrom(self, node):
        return None if ast.unparse(node) == "from grader import kit" else node


def _asks_for_columns(call):
    return ast.unparse(call.func) == "kit.dataset"


def _variables(program):
    """Other names for all that the program binds, but for what a library may ask for by name."""
    nodes = list(ast.walk(program))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    members = [line for node in nodes if isinstance(node, ast.ClassDef) for line in node.body]
    attributes = {getattr(line, "name", None) for line in members}
    attributes |= _bound(line for line in members if isinstance(line, ast.Assign))
    names = sorted(_bound([program]) - parameters - attributes)
    return {name: f"v{number}" for number, name in enumerate(names)}


def _bound(statements):
    nodes = [node for statement in statements for node in ast.walk(statement)]
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}


class Disguised:
    """The example, run. Where order is the fault, the example sorts the shuffled rows itself."""

    def __init__(self, example, healthy=False):
        program = ast.parse(example.source(healthy))
        self.use, self.variables = example.use, _variables(program)
        self.names = {"__name__": "example", "kit": _Kit()}
        exec(ast.unparse(_Renamer(self.variables).visit(program)), self.names)
        # Once more, to move the rows that the example spoils by their number.
        if trainer := self.get("trainer"):
            trainer.train_dataset = shuffled(trainer.train_dataset)
        elif self.get("dataset") is not None and self.get("loader") is None:
            self.names[self.variables["dataset"]] = shuffled(self.get("dataset"))

    def get(self, name):
        """What the example calls `name`, or None."""
        return self.names.get(self.variables.get(name, name))

    def _code(self, *names):
        found = (self.variables.get(name, name) for name in names if self.get(name) is not None)
        return next(found, "None")

    def diagnose(self):
        """Call it from the example's own namespace, where the fix looks for its names."""
        model, tokenizer = self._code("model"), self._code("tokenizer", "processor")
        options = f"tokenizer={tokenizer}, use={self.use!r}"
        if self.get("trainer") is not None:
            call = f"diagnose({self._code('trainer')}, {options})"
        elif self.get("loader") is not None:
            call = f"diagnose({self._code('loader')}, None, {model}, {options})"
        elif self.get("dataset") is not None:
            call = (
                f"diagnose({self._code('dataset')}, {self._code('collator')}, {model}, {options})"
            )
        else:
            call = f"diagnose_batch({self._code('batch')}, {model}, tokenizer={tokenizer})"
        exec(f"import grader\nreport = grader.{call}", self.names)
        return self.names.pop("report")

    def columns(self):
        """The names in the first row, where the rows are a table or a list of dicts."""
        trainer, loader = self.get("trainer"), self.get("loader")
        data = self.get("dataset") if loader is None else loader.dataset
        data = data if trainer is None else trainer.train_dataset
        if isinstance(data, datasets.Dataset):
            return data.column_names
        return list(data[0]) if isinstance(data, list) and isinstance(data[0], dict) else []
