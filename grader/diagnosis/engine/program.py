"""Join passages into one program that is safe to paste: in the caller's names, and to run twice."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator
from textwrap import indent

from grader.diagnosis.engine.new_loader import new_loader
from grader.diagnosis.engine.passages import Edit, Passage
from grader.diagnosis.engine.renaming import for_caller, names_in, renamed
from grader.diagnosis.engine.writing import imports
from grader.diagnosis.probes.pipeline import Pipeline
from grader.diagnosis.probes.variables import Variables

# Where a tokenizer or a processor that has no name may be found: an object, and its attributes.
_HOLDERS = (
    ("trainer", "processing_class"),
    ("trainer", "processing_class.tokenizer"),
    ("collator", "tokenizer"),
    ("collator", "processor"),
    ("collator", "processor.tokenizer"),
    ("dataset", "tokenizer"),
)


def commented(code: str) -> str:
    return indent(code, "# ", lambda line: not line.startswith("#"))


class Writer:
    def __init__(self, pipeline: Pipeline, variables: Variables) -> None:
        self.pipeline, self.variables = pipeline, variables
        # The caller's expression for each role.
        self.roles = {role: str(variable) for role, variable in variables.by_role.items()}
        if trainer := self.roles.get("trainer"):
            self.roles |= {"model": f"{trainer}.model", "collator": f"{trainer}.data_collator"}
        elif loader := self.roles.get("loader"):
            for part in ("dataset", "collator"):
                self.roles[part] = variables.unused_name(f"{_as_a_name(loader)}_{part}")
        elif "collator" not in self.roles:
            self.roles["collator"] = variables.name_to_bind("collator")

    def missing(self, passage: Passage) -> set[str]:
        """The objects that it needs, which weren't passed and can't be reached."""
        needed = passage.names_read & {"tokenizer", "processor", "model", "trainer", "loader"}
        return {role for role in needed - set(self.roles) if not self._look_up(role)}

    def program(self, passages: list[Passage]) -> str:
        if not passages:
            return ""
        opening = list(self._opening({name for each in passages for name in each.names_read}))
        edits = [*opening, *(edit for each in passages for edit in each.edits)]
        parts = [self._guarded(opening), *map(self._passage, passages), self._memory(edits)]
        code = self._around_a_loader("\n\n".join(filter(None, parts)), passages)
        named = for_caller(imports(code) + code, self.roles, self.variables)
        return "\n".join([*self._what_to_bind(code), named, *self._what_to_rebuild(code)])

    def _passage(self, passage: Passage) -> str:
        code, upstream = self._guarded(passage.edits), commented(passage.fix.upstream)
        return "\n".join(filter(None, [f"# {passage.title}.", code, upstream]))

    def _guarded(self, edits: Iterable[Edit]) -> str:
        """The edits, each skipped for an object that an earlier run of the program has left."""
        blocks = []
        for subjects, same in itertools.groupby(edits, lambda edit: edit.once_for):
            code = "\n".join(edit.code for edit in same)
            tests = [f'{s} is not globals().get("{self._remembered_as(s)}")' for s in subjects]
            blocks.append(f"if {' or '.join(tests)}:\n{indent(code, '    ')}" if tests else code)
        return "\n".join(blocks)

    def _memory(self, edits: list[Edit]) -> str:
        subjects = dict.fromkeys(subject for edit in edits for subject in edit.once_for)
        lines = [f"{self._remembered_as(subject)} = {subject}" for subject in subjects]
        return "\n".join(["# So that running this again changes nothing.", *lines]) if lines else ""

    def _remembered_as(self, subject: str) -> str:
        return self.variables.unused_name(f"fixed_{_as_a_name(renamed(subject, self.roles))}")

    def _opening(self, needed: set[str]) -> Iterator[Edit]:
        """Statements that name what the user passed only inside another object, or not at all."""
        for role in sorted(needed & {"tokenizer", "processor"} - set(self.roles)):
            if edit := self._look_up(role):
                yield edit
        given = self.pipeline.given
        if "collator" in needed and "dataset" in given and "collator" not in given:
            default = "torch.utils.data.default_collate"
            if self.pipeline.use == "trainer":
                pads = "tokenizer" in given
                default = "DataCollatorWithPadding(tokenizer)" if pads else "DefaultDataCollator()"
            yield Edit(f"collator = {default}")

    def _look_up(self, role: str) -> Edit | None:
        pipeline = self.pipeline
        wanted = pipeline.objects.get(role)
        if wanted is None:
            return None
        if pipeline.given.get("tokenizer") is wanted:
            return Edit(f"{role} = tokenizer")
        holders = {"trainer": pipeline.trainer, "collator": pipeline.collate}
        if pipeline.trainer is None:
            holders["dataset"] = pipeline.data
        for holder, path in _HOLDERS:
            value = holders.get(holder)
            for attribute in path.split("."):
                value = getattr(value, attribute, None)
            if value is wanted:
                # What the program puts in a collator's or a dataset's place may not hold it.
                return Edit(f"{role} = {holder}.{path}", () if holder == "trainer" else (holder,))
        return None

    def _around_a_loader(self, code: str, passages: list[Passage]) -> str:
        loader = self.pipeline.loader
        options = {name: value for each in passages for name, value in each.fix.loader.items()}
        if loader is None or not (options or names_in(code) & {"dataset", "collator"}):
            return code
        opening = "dataset, collator = loader.dataset, loader.collate_fn"
        return "\n\n".join([opening, code, new_loader(loader, options)])

    def _what_to_bind(self, code: str) -> Iterator[str]:
        names = names_in(code, ast.Load)
        if self.pipeline.trainer is not None and names_in(code) & {"model", "collator"}:
            names = names - {"model", "collator"} | {"trainer"}
        for role in self.variables.unbound:
            if role in names:
                yield f"# First bind `{self.roles[role]}` to the {role} that you passed."
                # So that a paste without it stops here, and not with half of the edits made.
                yield f"assert {self.roles[role]} is not None"

    def _what_to_rebuild(self, code: str) -> Iterator[str]:
        rebound = sorted(names_in(code, ast.Store) & {"dataset", "collator"}, reverse=True)
        if rebound and "dataset" in self.pipeline.given:
            names = " and ".join(f"`{self.roles[role]}`" for role in rebound)
            yield f"# Build your DataLoader or Trainer after this, with {names}."


def _as_a_name(expression: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", expression))
