"""What the caller's own code calls the objects of a pipeline, so that a fix can use those names."""

import inspect
import linecache
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from grader.diagnosis.probes.pipeline import Pipeline

# A dict of splits or of loaders is short.
_MAX_KEYS = 100


@dataclass(frozen=True)
class Variable:
    """A name, or one item of the dict that has that name."""

    name: str
    key: str | None = None

    def __str__(self) -> str:
        return self.name if self.key is None else f"{self.name}[{self.key!r}]"

    def bind(self, namespace: dict[str, Any], value: Any) -> None:
        if self.key is None:
            namespace[self.name] = value
        else:
            namespace.setdefault(self.name, {})[self.key] = value

    def read(self, namespace: Mapping[str, Any]) -> Any:
        return namespace[self.name] if self.key is None else namespace[self.name][self.key]


@dataclass(frozen=True)
class Caller:
    namespace: Mapping[str, Any]
    # The words in the call. Of several names for one object, the one that was written is meant.
    words: Collection[str] = ()


@dataclass(frozen=True)
class Variables:
    """A role is what a `Fix` calls an object: `dataset`, `collator`, `model` and so on."""

    namespace: Mapping[str, Any]
    by_role: dict[str, Variable] = field(default_factory=dict)
    # The roles of objects that were passed without a name. Theirs are yet to be bound.
    unbound: list[str] = field(default_factory=list)

    def name_to_bind(self, role: str) -> str:
        """The role's own name, unless a fix could mistake what has that name for its object."""
        held = self.namespace.get(role)
        is_code = inspect.isfunction(held) and role != "collator"
        free = (held is None or is_code) and Variable(role) not in self.by_role.values()
        return role if free else self.unused_name(role)

    def unused_name(self, wanted: str, also_used: Collection[str] = ()) -> str:
        used = {*self.namespace, *also_used, *(each.name for each in self.by_role.values())}
        name, number = wanted, 1
        while name in used:
            number += 1
            name = f"{wanted}_{number}"
        return name


def caller() -> Caller:
    """The nearest code on the stack that isn't this package's."""
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).startswith("grader."):
        frame = frame.f_back
    if frame is None:
        return Caller({})
    return Caller({**frame.f_globals, **frame.f_locals}, _words_of_the_call(frame))


def _words_of_the_call(frame: FrameType) -> Collection[str]:
    place = inspect.getframeinfo(frame, context=0).positions
    lines = linecache.getlines(frame.f_code.co_filename)
    if not (lines and place and place.lineno):
        return frame.f_code.co_names
    return re.findall(r"\w+", "".join(lines[place.lineno - 1 : place.end_lineno]))


def variables_of(pipeline: Pipeline, caller: Caller) -> Variables:
    found = Variables(caller.namespace)
    for role, value in pipeline.objects.items():
        candidates = list(_holding(value, role, caller.namespace))
        if candidates:
            found.by_role[role] = min(candidates, key=lambda each: _rank(each, role, caller))
        elif role in pipeline.given:
            found.by_role[role] = Variable(found.name_to_bind(role))
            found.unbound.append(role)
    return found


def _rank(variable: Variable, role: str, caller: Caller) -> tuple[bool, ...]:
    return variable.name not in caller.words, variable.key is not None, variable.name != role


def _holding(value: Any, role: str, namespace: Mapping[str, Any]) -> Iterator[Variable]:
    for name, held in namespace.items():
        # IPython keeps each cell's result under a name such as `_3`.
        if not name.isidentifier() or re.fullmatch(r"_+\d*", name):
            continue
        if held is value:
            yield Variable(name)
        elif isinstance(held, dict) and len(held) <= _MAX_KEYS and not name.startswith("_"):
            keys = (key for key, item in held.items() if item is value)
            # A dict with the roles as its keys is a namespace, for the fix to be run in.
            yield from (Variable(name, key) for key in keys if isinstance(key, str) and key != role)
