"""Chooses which of a student's notebooks for a lesson to grade, or says why a person must."""

import re
from dataclasses import dataclass

from grader.grading.intake.files import CHECKPOINTS, SAME_TIME, File
from grader.grading.intake.naming import personal
from grader.grading.repair.rebuild import Rebuilt, digest
from grader.grading.text import listed

# More attempts than this are probably several students' work in one folder.
MAX_ATTEMPTS = 8
_COPY_NUMBER = re.compile(r"(?:\((\d+)\)|-Copy(\d+)|-(\d+)|[ _-]v(\d+))(?:\.\w+)*$")


@dataclass(frozen=True)
class Attempt:
    file: File
    work: Rebuilt


@dataclass(frozen=True)
class Problem:
    """A file that can't be graded. `lessons` is empty if nothing shows which one it is."""

    text: str
    lessons: frozenset[str]
    order: float
    # True for a damaged notebook or archive, false for an export that may merely accompany one.
    damaged: bool
    clock: str = "file"
    # A notebook that never uses the grader, and so is no lesson in disguise.
    is_scratch: bool = False
    late: bool = False
    # A digest of the file, to tell when another has taken its place.
    content: str = ""


@dataclass(frozen=True)
class Choice:
    """The work to grade, if any. A `doubt` sends the hand-in to review."""

    work: Rebuilt | None = None
    notes: tuple[str, ...] = ()
    doubt: str = ""
    # When it was handed in: a file's `clock` and `order`.
    clock: str = ""
    order: float = 0
    late: bool = False
    # A digest of the files that couldn't be read, if the doubt may be about them.
    unread: str = ""


def choose(attempts: list[Attempt], problems: list[Problem], folder: str | None) -> Choice:
    """Real work before a blank, then the later attempt before the earlier."""
    saved = [attempt for attempt in attempts if CHECKPOINTS not in attempt.file.parts]
    worked = [attempt for attempt in saved or attempts if attempt.work.attempted]
    causes = listed([problem.text for problem in problems], "; ")
    unread = digest(sorted(problem.content for problem in problems)) if problems else ""
    if not attempts:
        last = max(problems, key=lambda problem: problem.order, default=None)
        return (
            Choice(None, (), causes, last.clock, last.order, last.late, unread)
            if last
            else Choice()
        )
    best, rule = _latest(worked or saved or attempts)
    name, doubt, notes = best.file.name, "", []
    damaged = [problem for problem in problems if problem.damaged]
    if not worked and problems:
        doubt = f"{name} is untouched, and {causes}"
    elif not worked and any(attempt.work.attempted for attempt in attempts):
        doubt = f"{name} is untouched, but its autosaved checkpoint holds work"
    elif len({attempt.work.digest for attempt in worked}) > MAX_ATTEMPTS:
        doubt = f"{len(worked)} different notebooks: is this folder more than one student's?"
    elif folder is not None and (people := _several_people(folder, worked)):
        doubt = f"this looks like the work of several students: {listed(people)}"
    elif worked and not rule:
        names = listed([attempt.file.name for attempt in worked])
        doubt = f"nothing shows which of these different attempts is the later: {names}"
    elif rest := [found.file.name for found in worked if _would_be_lost(found, best)]:
        doubt = f"{name} leaves out exercises that {listed(rest)} answers"
    elif later := [p for p in damaged if p.lessons and _after(p.order, best.file.order)]:
        doubt = f"{later[0].text}, and is later than {name}"
    elif damaged and not saved:
        doubt = f"{damaged[0].text}, and only an autosaved checkpoint can be read"
    else:
        notes += [f"passed over: {problem.text}" for problem in damaged[:3]]
    if not saved:
        notes.append(f"only an autosaved checkpoint was found: {name}")
    elif len(saved) > 1 and not doubt:
        rule = "the only one with work in it" if len(worked) == 1 else rule
        notes.append(f"graded {name}, of {len(saved)} notebooks: {rule or 'all are blank'}")
        fullest = max(saved, key=lambda attempt: len(attempt.work.attempted))
        if len(fullest.work.attempted) > len(best.work.attempted):
            notes.append(f"{fullest.file.name}, which is earlier, answers more exercises")
    same = [attempt for attempt in attempts if attempt.work.source == best.work.source]
    order = max(attempt.file.order for attempt in same)
    # Handing the same work in again doesn't make it late.
    late = all(a.file.late for a in attempts if a in same or a.work.digest == best.work.digest)
    return Choice(
        best.work, tuple(notes), doubt, best.file.clock, order, late, unread if doubt else ""
    )


def _latest(attempts: list[Attempt]) -> tuple[Attempt, str]:
    """The attempt to grade and the rule that chose it, which is empty if none could."""
    newest = max(attempts, key=lambda attempt: attempt.file.order)
    if _agree(attempts):
        return attempts[0], "they hold the same work" if newest.work.attempted else ""
    whole = [one for one in attempts if not any(_is_excerpt(one, other) for other in attempts)]
    if newest not in whole:
        best, rule = _latest(whole)
        return best, rule and "a later one holds only an excerpt"
    # A file whose time is unknown may be the latest.
    tied = [a for a in attempts if a.file.order == 0 or not _after(newest.file.order, a.file.order)]
    if _agree(tied):
        return tied[0], "the latest"
    highest = max(map(_copy_number, tied))
    tied = [attempt for attempt in tied if _copy_number(attempt) == highest]
    if _agree(tied):
        return tied[0], "the highest-numbered copy"
    fullest = max(tied, key=lambda attempt: len(attempt.work.attempted))
    if all(found.work.attempted.items() <= fullest.work.attempted.items() for found in tied):
        return fullest, "it holds every answer that the others hold"
    return fullest, ""


def _several_people(folder: str, attempts: list[Attempt]) -> list[str]:
    """The paths, if they bear different people's names, or many lie in a folder that bears none."""
    own = set(personal(folder).split())

    def by_name(parts: slice) -> dict[frozenset[str], str]:
        found = {}
        for file in (attempt.file for attempt in attempts):
            words = " ".join(map(personal, file.parts[parts])).split()
            if name := frozenset(words) - own:
                found[name] = file.name
        return found

    if not own and not folder.isdigit() and len({a.work.digest for a in attempts}) > 2:
        return [attempt.file.name for attempt in attempts]
    folders, files = by_name(slice(-1)), by_name(slice(None))
    # A person's own two files may have any names. Not so three, or different work in two folders.
    are_two = len(files) == 2 and (not own or (len(folders) == 2 and not _agree(attempts)))
    return list(files.values()) if are_two or len(files) > 2 else []


def _would_be_lost(attempt: Attempt, best: Attempt) -> bool:
    """A file's time doesn't show a step back on purpose, since a backup may have any."""
    answered = attempt.work.attempted.keys()
    if best.file.clock == "file" and _copy_number(best) <= _copy_number(attempt):
        return bool(answered - best.work.attempted.keys())
    return bool(best.work.leaves_out(answered))


def _is_excerpt(part: Attempt, whole: Attempt) -> bool:
    """Such as a scratch notebook, into which an answer was copied."""
    answers = whole.work.attempted
    lacks_some = not part.work.absent.isdisjoint(answers)
    return lacks_some and part.work.attempted.items() <= answers.items()


def _agree(attempts: list[Attempt]) -> bool:
    return len({attempt.work.digest for attempt in attempts}) == 1


def _after(first: float, second: float) -> bool:
    return first - second > SAME_TIME


def _copy_number(attempt: Attempt) -> int:
    name = attempt.file.parts[-1]
    if match := _COPY_NUMBER.search(name):
        return int(next(filter(None, match.groups())))
    return int("copy" in name.lower())
