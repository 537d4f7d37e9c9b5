"""Decides which of the student's code is the answer to an exercise."""

from dataclasses import dataclass, field, replace

from grader.grading.blueprint import Blueprint, LessonCell
from grader.grading.repair.survey import Landmark, Piece, Survey
from grader.names.flow import definitions_behind
from grader.names.statements import Statement, statements

MAX_RIVALS = 2


@dataclass(frozen=True)
class Version:
    """A piece that defines the answer. `name` is what the student called it."""

    piece: Piece
    name: str
    # The statements that the definition rests on.
    signature: tuple[str, ...]


@dataclass
class Answer:
    """`rivals` are other versions that the student may have meant. `unused` includes them."""

    chosen: Version | None = None
    rivals: list[Version] = field(default_factory=list)
    unused: list[Version] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def swapped(self, index: int) -> "Answer":
        """The same, with a rival in place of the chosen version."""
        if index >= len(self.rivals):
            return self
        others = [version for version in self.unused if version is not self.rivals[index]]
        return replace(
            self, chosen=self.rivals[index], unused=[*others, *filter(None, [self.chosen])]
        )


def find_answer(blueprint: Blueprint, found: Survey, starter: LessonCell) -> Answer:
    """Work before the starter; then the version that Run All would give to the last check."""
    exercise, target = starter.exercise, blueprint.targets[starter.exercise]
    pieces = [item for item in found.items if isinstance(item, Piece)]
    checks = [
        item
        for item in found.items
        if isinstance(item, Landmark) and item.cell.exercise == exercise and item.checked
    ]
    versions = [
        _version(piece, target, starter)
        for piece in pieces
        if _defines(piece, target) and _may_answer(blueprint, found, piece, exercise)
    ]
    renamed = checks[-1].checked if checks else target
    if renamed not in blueprint.targets.values():
        versions += [_version(p, renamed, starter) for p in pieces if _defines(p, renamed)]
    last_check = max((i for i, item in enumerate(found.items) if item in checks), default=-1)

    def is_work(version: Version) -> bool:
        return not set(version.signature) <= set(starter.keys)

    def rank(version: Version) -> tuple[int, ...]:
        piece, position = version.piece, found.items.index(version.piece)
        other_target = blueprint.targets.get(piece.owner) if piece.owner != exercise else None
        return (
            is_work(version),
            any(statement.key not in starter.keys for statement in piece.statements),
            not any(statement.syntax_error for statement in piece.statements),
            not piece.was_text,
            other_target not in piece.binds,
            version.name == renamed,
            position < last_check,
            position < last_check or piece.owner == exercise,
            position,
        )

    versions.sort(key=rank, reverse=True)
    if not versions:
        return _without_definition(pieces, starter, target)
    chosen, *unused = versions
    distinct = {
        version.signature: version
        for version in reversed(unused)
        if is_work(version) and version.signature != chosen.signature
    }
    answer = Answer(chosen, [*reversed(distinct.values())][:MAX_RIVALS], unused)
    if chosen.piece.was_text:
        answer.notes.append("the answer was in a text cell")
    if chosen.piece.was_split:
        answer.notes.append("joined an answer that was split over cells")
    if chosen.name != target:
        answer.notes.append(f"took {chosen.name} for {target}, as the student's check did")
    if answer.rivals:
        answer.notes.append(f"of {len(distinct) + 1} versions, graded the last above the check")
    elif chosen.piece.owner != exercise and is_work(chosen):
        answer.notes.append("found the answer outside its marked cell")
    elif unused:
        answer.notes.append("ignored a second copy of the answer cell")
    return answer


def _without_definition(pieces: list[Piece], starter: LessonCell, target: str) -> Answer:
    """The marked cell is still run, and a function with another name may be what was meant."""
    own = [piece for piece in pieces if piece.owner == starter.exercise]
    from_a_file = any(s.may_bind_anything for piece in pieces for s in piece.statements)
    if not own:
        return Answer(notes=[] if from_a_file else [f"no answer found: nothing defines {target}"])
    piece = own[-1]
    functions = [
        name
        for s in piece.statements
        if s.reads_later or "def " in s.text
        for name in sorted(s.binds)
    ]
    rivals = [_version(piece, name, starter) for name in reversed(functions)][:MAX_RIVALS]
    may_be_defined = from_a_file or any(s.syntax_error for s in piece.statements)
    notes = [] if may_be_defined else [f"nothing defines {target}"]
    return Answer(Version(piece, target, tuple(s.key for s in piece.statements)), rivals, [], notes)


def _defines(piece: Piece, name: str) -> bool:
    """`f = wrap(f)` builds on a definition, and is not one. Nor is `import f`, a module."""
    return any(
        name in s.binds and name not in s.reads and (name, name) not in s.imports
        for s in piece.statements
    )


def _may_answer(blueprint: Blueprint, found: Survey, piece: Piece, exercise: str) -> bool:
    """Where exercises ask for the same name, a piece goes with its marker or its next check."""
    sharing = [
        key for key, name in blueprint.targets.items() if name == blueprint.targets[exercise]
    ]
    if piece.owner in sharing or len(sharing) == 1:
        return piece.owner == exercise or len(sharing) == 1
    position = found.items.index(piece)
    nearby = [*found.items[position:], *reversed(found.items[:position])]
    checks = (item.cell.exercise for item in nearby if isinstance(item, Landmark))
    return next((key for key in checks if key in sharing), exercise) == exercise


def _version(piece: Piece, name: str, starter: LessonCell) -> Version:
    used = definitions_behind({name, *starter.binds}, piece.statements)
    return Version(piece, name, tuple(statement.key for statement in used))


def answer_code(version: Version, starter: LessonCell, target: str) -> Piece:
    """The answer cell, which ends with the name that our test uses."""
    code: list[Statement] = []
    rewritten: set[str] = set()
    for statement in version.piece.statements:
        # A starter left below its replacement would undo it.
        if statement.key not in starter.keys:
            rewritten |= statement.binds & starter.binds
        elif statement.binds & rewritten and not statement.binds & statement.reads:
            continue
        code.append(statement)
    if version.name != target:
        code += statements(f"\n{target} = {version.name}")
    return replace(version.piece, statements=tuple(code))
