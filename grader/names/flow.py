"""Follows names from statement to statement: the one answer to "what does this rest on?"."""

import builtins
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from grader.names.statements import Names, Statement


def reached(names: Iterable[str], made_from: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """`names`, those that their values were made from, and so on.

    A name is looked up after it has been yielded, so the caller may still add it to `made_from`.
    """
    queue = sorted(names)
    seen = set(queue)
    for name in queue:
        yield name
        new = set(made_from.get(name, ())) - seen
        seen |= new
        queue += sorted(new)


def definitions_behind(names: Iterable[str], code: Sequence[Statement]) -> list[Statement]:
    """The statements of `code` that bind `names`, or anything that those use, wherever they are."""
    made_from: dict[str, set[str]] = defaultdict(set)
    for statement in code:
        for name in statement.binds:
            made_from[name] |= statement.uses
    needed = set(reached(names, made_from))
    return [statement for statement in code if statement.binds & needed]


@dataclass(frozen=True)
class Effect:
    """A statement's part in the flow of names, given what ran before it."""

    needs: Names
    # The names that it visibly binds or changes, and those that it surely replaces.
    gives: Names
    replaces: Names
    # Every object that it can reach, and so might change in ways that don't show.
    handles: Names


class Namespace:
    """What is known about a kernel's names, as statements are added in the order that they run."""

    def __init__(self) -> None:
        # What a name's value was made from stays within its reach: a collator holds its tokenizer,
        # and a function reads its globals when it is called, many cells after its definition.
        self._made_from: dict[str, Names] = {}
        self._imported: set[str] = set()
        self._declared = set(dir(builtins))
        self._sure_imports: dict[str, str] = {}

    def add(self, statement: Statement, *, may_be_skipped: bool) -> Effect:
        origins = dict(statement.imports)
        imported_again = {n for n, origin in origins.items() if self._sure_imports.get(n) == origin}
        binds = statement.binds - imported_again
        needs = frozenset(reached(statement.uses, self._made_from))
        effect = Effect(
            needs,
            gives=binds | (statement.changes - self._imported),
            replaces=binds if statement.always_binds else frozenset(),
            handles=frozenset() if statement.declares else needs - self._declared - self._imported,
        )
        self._imported -= binds
        self._imported |= binds & origins.keys()
        if statement.declares:
            self._declared |= binds
        else:
            self._declared -= binds
        for name in binds:
            self._made_from[name] = statement.uses
            self._sure_imports.pop(name, None)
            if name in origins and statement.always_binds and not may_be_skipped:
                self._sure_imports[name] = origins[name]
        return effect
