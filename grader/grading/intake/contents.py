"""Opens one student's files, and chooses the notebook to grade for each lesson."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from grader.grading.blueprint import blueprints, lessons_in, lessons_mentioned
from grader.grading.intake.files import (
    CHECKPOINTS,
    STUDENT_QUOTA,
    File,
    Unreadable,
    in_memory,
    unpack,
)
from grader.grading.intake.notebook import decode, read_notebook
from grader.grading.repair.rebuild import Rebuilt, rebuild

MAX_DEPTH = 3
MAX_NOTEBOOKS = 100
# More attempts than this are probably several students' work in one folder.
MAX_ATTEMPTS = 8
# Zip files keep times to two seconds, and files that were copied together differ by less.
SAME_TIME = 2.0
_EXPORTS = {".py", ".html", ".htm", ".md", ".txt", ".tex", ".rtf", ".mhtml", ".webarchive"}
_SEARCHED_BYTES = 5_000_000
_NOTEBOOK_KEYS = re.compile(r'"(cell_type|nbformat|kernelspec)"')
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


@dataclass(frozen=True)
class Choice:
    """The work to grade, if any. A `doubt` sends the hand-in to review."""

    work: Rebuilt | None = None
    notes: tuple[str, ...] = ()
    doubt: str = ""


@dataclass
class Contents:
    """What one student's files turned out to be."""

    attempts: dict[str, list[Attempt]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    others: list[str] = field(default_factory=list)

    @property
    def lessons(self) -> set[str]:
        return {*self.attempts, *(stem for problem in self.problems for stem in problem.lessons)}

    @property
    def unplaced(self) -> str:
        """Why a lesson that isn't among `lessons` may have been handed in all the same."""
        causes = [problem.text for problem in self.problems if not problem.lessons]
        if not causes and not self.lessons and self.others:
            causes = [f"no notebook was handed in, only {_listed(self.others)}"]
        return _listed(causes, "; ")

    def choose(self, lesson: str) -> Choice:
        """Real work before a blank, then the later attempt before the earlier."""
        attempts = self.attempts.get(lesson, [])
        problems = [found for found in self.problems if lesson in (found.lessons or {lesson})]
        saved = [attempt for attempt in attempts if CHECKPOINTS not in attempt.file.parts]
        worked = [attempt for attempt in saved or attempts if attempt.work.attempted]
        causes = _listed([problem.text for problem in problems], "; ")
        if not attempts:
            return Choice(doubt=causes)
        best, rule = _latest(worked or saved or attempts)
        name, doubt, notes = best.file.name, "", []
        damaged = [problem for problem in problems if problem.damaged]
        if not worked and problems:
            doubt = f"{name} is untouched, and {causes}"
        elif not worked and any(attempt.work.attempted for attempt in attempts):
            doubt = f"{name} is untouched, but its autosaved checkpoint holds work"
        elif len({attempt.work.digest for attempt in worked}) > MAX_ATTEMPTS:
            doubt = f"{len(worked)} different notebooks: is this folder more than one student's?"
        elif worked and not rule:
            names = _listed([attempt.file.name for attempt in worked])
            doubt = f"nothing shows which of these different attempts is the later: {names}"
        elif rest := [found.file.name for found in worked if _fills_gaps(found, best)]:
            doubt = f"{name} leaves out exercises that {_listed(rest)} answers"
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
        return Choice(best.work, tuple(notes), doubt)


def read_contents(files: list[File]) -> Contents:
    contents = Contents()
    with ExitStack() as stack:
        found = list(_opened(files, contents, stack))
        modules = frozenset(PurePosixPath(file.name).stem for file in found if file.suffix == ".py")
        notebooks = 0
        for file in found:
            try:
                notebooks += _read(file, contents, modules)
            except Unreadable as problem:
                _report(contents, file, str(problem))
            except Exception as error:  # Whatever one file provokes, the class is still graded.
                _report(contents, file, f"couldn't be made sense of ({error!r:.200})")
            if notebooks > MAX_NOTEBOOKS:
                text = f"more than {MAX_NOTEBOOKS} notebooks were handed in"
                return Contents(problems=[Problem(text, frozenset(), 0, damaged=True)])
    return contents


def _opened(files: list[File], contents: Contents, stack: ExitStack) -> Iterator[File]:
    """The files, with archives replaced by what they hold. One quota covers them all."""
    queue, count, size = [(file, 0) for file in files], 0, 0
    for file, depth in queue:
        try:
            if not file.is_archive():
                yield file
                continue
            if depth == MAX_DEPTH:
                raise Unreadable(f"is an archive inside {MAX_DEPTH} others")
            STUDENT_QUOTA.check(count, size)
            inside = unpack(in_memory(file), STUDENT_QUOTA, stack)
            count, size = count + len(inside), size + sum(entry.size for entry in inside)
            STUDENT_QUOTA.check(count, size)
        except Unreadable as problem:
            _report(contents, file, str(problem))
            continue
        newest = max((entry.order for entry in inside), default=0)
        for entry in inside:
            # An archive's newest file ranks as the archive does; older ones just below it.
            age = 10 * math.log1p((newest - entry.order) / 10)
            inner = replace(entry, parts=file.parts + entry.parts, order=file.order - age)
            queue.append((inner, depth + 1))
        if not inside:
            contents.others.append(file.name)


def _read(file: File, contents: Contents, modules: frozenset[str]) -> bool:
    """File one file under attempts, problems or others. True if it was a notebook."""
    head = decode(file.head()).lstrip()
    named = ".ipynb" in file.parts[-1].lower() and file.suffix not in {".pdf", ".html", ".py"}
    is_json = head.startswith(("{", "<<<<<<<"))
    if head.startswith(("%PDF", "Rar!", "7z")) or file.suffix in {".doc", ".docx"}:
        _report(contents, file, "is not a notebook, and can't be run", damaged=False)
    elif is_json and (named or _NOTEBOOK_KEYS.search(decode(file.head(_SEARCHED_BYTES)))):
        _read_notebook(file, contents, modules)
        return True
    elif named or file.suffix in _EXPORTS:
        text = decode(file.read()) if named else decode(file.head(_SEARCHED_BYTES))
        what = "a web page" if head.startswith("<") else "a script or other text"
        cause = f"is {what}, not a notebook" if text.strip("\0 \t\r\n") else "is empty"
        if named or lessons_mentioned(text):
            _report(contents, file, cause, text, damaged=named)
        else:
            contents.others.append(file.name)
    else:
        contents.others.append(file.name)
    return False


def _read_notebook(file: File, contents: Contents, modules: frozenset[str]) -> None:
    text = decode(file.read())
    try:
        versions = read_notebook(text)
    except Unreadable as problem:
        _report(contents, file, str(problem), text)
        return
    for side, cells in enumerate(versions):
        if len(versions) > 1:
            label = f"{file.parts[-1]} [side {side + 1} of a merge conflict]"
            version = replace(file, parts=(*file.parts[:-1], label))
        else:
            version = file
        found = lessons_in(cells)
        for stem in found:
            work = rebuild(blueprints()[stem], cells, modules)
            contents.attempts.setdefault(stem, []).append(Attempt(version, work))
        if not found:
            _report(contents, file, "is a notebook, but none of the lessons", damaged=False)


def _report(
    contents: Contents, file: File, cause: str, text: str = "", damaged: bool = True
) -> None:
    if CHECKPOINTS not in file.parts:
        lessons = lessons_mentioned(text) or {stem for stem in blueprints() if stem in file.name}
        problem = Problem(f"{file.name} {cause}", frozenset(lessons), file.order, damaged)
        contents.problems.append(problem)


def _latest(attempts: list[Attempt]) -> tuple[Attempt, str]:
    """The attempt to grade and the rule that chose it, which is empty if none could."""
    newest = max(attempts, key=lambda attempt: attempt.file.order)
    if _agree(attempts):
        return attempts[0], "they hold the same work" if newest.work.attempted else ""
    whole = [one for one in attempts if not any(_is_excerpt(one, other) for other in attempts)]
    if newest not in whole:
        best, rule = _latest(whole)
        return best, rule and "a later one holds only an excerpt"
    tied = [found for found in attempts if not _after(newest.file.order, found.file.order)]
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


def _fills_gaps(attempt: Attempt, other: Attempt) -> bool:
    return not other.work.absent.isdisjoint(attempt.work.attempted)


def _is_excerpt(part: Attempt, whole: Attempt) -> bool:
    """Such as a scratch notebook, into which an answer was copied."""
    return _fills_gaps(whole, part) and part.work.attempted.items() <= whole.work.attempted.items()


def _agree(attempts: list[Attempt]) -> bool:
    return len({attempt.work.digest for attempt in attempts}) == 1


def _after(first: float, second: float) -> bool:
    return first - second > SAME_TIME


def _copy_number(attempt: Attempt) -> int:
    name = attempt.file.parts[-1]
    if match := _COPY_NUMBER.search(name):
        return int(next(filter(None, match.groups())))
    return int("copy" in name.lower())


def _listed(items: Iterable[str], separator: str = ", ") -> str:
    items = list(dict.fromkeys(items))
    return separator.join(items[:4]) + (f" and {len(items) - 4} more" if items[4:] else "")
