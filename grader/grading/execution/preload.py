"""The slow part of starting a kernel, done once for all the hand-ins that are forked from it.

Nothing here may compute with torch, touch a device or start a thread: none survives a fork.
"""

import ast
import importlib
import pkgutil
from types import ModuleType

from grader import course, kit

_LEARNER_PACKAGES = ("grader.checks", "grader.diagnosis", "grader.display", "grader.kit")
# transformers imports these only when they are first named.
_LAZY_CLASSES = ("BertModel", "GPT2Model", "T5Model", "Trainer")


def load_course() -> None:
    """Import all of the learner's side, so that no file of a student's can stand in for a part."""
    for name in _LEARNER_PACKAGES:
        package: ModuleType = importlib.import_module(name)
        for module in pkgutil.walk_packages(package.__path__, name + "."):
            importlib.import_module(module.name)
    for name in _LAZY_CLASSES:
        getattr(importlib.import_module("transformers"), name)


def load_lesson(stem: str) -> None:
    """Run the imports of the lesson's set-up cells, and load the tokenizers."""
    for cell in course.find_lesson(stem).notebook()["cells"]:
        if cell["metadata"].get("batch_clinic", {}).get("role") == "setup":
            for statement in ast.parse("".join(cell["source"])).body:
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    exec(ast.unparse(statement), {})
    for load in (
        kit.gpt2_tokenizer,
        kit.bert_tokenizer,
        kit.t5_tokenizer,
        kit.small_gpt2_tokenizer,
    ):
        load()
