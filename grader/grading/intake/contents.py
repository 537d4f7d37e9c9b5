"""Opens one student's files, and sorts them into attempts at lessons, and problems."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from grader.grading.blueprint import blueprints, is_our_solution, lessons_in, lessons_mentioned
from grader.grading.intake.choice import Attempt, Choice, Problem, choose
from grader.grading.intake.files import (
    CHECKPOINTS,
    STUDENT_QUOTA,
    File,
    Unreadable,
    in_memory,
    unpack,
)
from grader.grading.intake.notebook import read_notebook
from grader.grading.repair.rebuild import rebuild
from grader.grading.text import decode, listed

MAX_DEPTH = 3
MAX_NOTEBOOKS = 100
_OUR_SOLUTION = "is the course's own solution"
_COURSE_FOLDERS = ("tests", "grader", "docs", "checks", "benchmarks", "README.md")
_EXPORTS = {".py", ".html", ".htm", ".md", ".txt", ".tex", ".rtf", ".mhtml", ".webarchive"}
_SEARCHED_BYTES = 5_000_000
_NOTEBOOK_KEYS = re.compile(r'"(cell_type|nbformat|kernelspec)"')


@dataclass
class Contents:
    """What one student's files turned out to be."""

    attempts: dict[str, list[Attempt]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    # For each lesson, a copy of its notebook from the course's solutions/ folder.
    solutions: dict[str, str] = field(default_factory=dict)

    @property
    def lessons(self) -> set[str]:
        return {*self.attempts, *(stem for problem in self.problems for stem in problem.lessons)}

    @property
    def unplaced(self) -> str:
        """Why a lesson that isn't among `lessons` may have been handed in all the same."""
        causes = [
            problem.text
            for problem in self.problems
            if not problem.lessons and not (problem.is_scratch and self.attempts)
        ]
        if not causes and not self.lessons:
            causes = [f"{name} {_OUR_SOLUTION}" for name in self.solutions.values()]
        if not causes and not self.lessons and self.others:
            causes = [f"no notebook was handed in, only {listed(self.others)}"]
        return listed(causes, "; ")

    def choose(self, lesson: str, folder: str | None = None) -> Choice:
        """`folder` is the student's id if that is only a folder's name, unknown to any LMS."""
        problems = [found for found in self.problems if lesson in (found.lessons or {lesson})]
        choice = choose(self.attempts.get(lesson, []), problems, folder)
        if lesson in self.solutions:
            note = f"passed over: {self.solutions[lesson]} {_OUR_SOLUTION}"
            return replace(choice, notes=(*choice.notes, note))
        return choice


def read_contents(files: list[File]) -> Contents:
    contents = Contents()
    with ExitStack() as stack:
        notebooks = 0
        for file in _without_the_course(list(_opened(files, contents, stack))):
            try:
                notebooks += _read(file, contents)
            except Unreadable as problem:
                _report(contents, file, str(problem))
            except Exception as error:  # Whatever one file provokes, the class is still graded.
                _report(contents, file, f"couldn't be made sense of ({error!r:.200})")
            if notebooks > MAX_NOTEBOOKS:
                text = f"more than {MAX_NOTEBOOKS} notebooks were handed in"
                return Contents(problems=[Problem(text, frozenset(), 0, damaged=True)])
    return contents


def _without_the_course(files: list[File]) -> list[File]:
    """A copy of the whole course has solved notebooks, and exports, that are no student's."""
    masters = {("solutions", f"{stem}.md") for stem in blueprints()}
    roots = {file.parts[:-2] for file in files if file.parts[-2:] in masters}

    def is_the_courses(file: File, root: tuple[str, ...]) -> bool:
        folder = file.parts[len(root)] if file.parts[: len(root)] == root else ""
        # The solutions' notebooks are known by their content, as a student may have worked there.
        return folder in _COURSE_FOLDERS or (folder == "solutions" and file.suffix != ".ipynb")

    return [file for file in files if not any(is_the_courses(file, root) for root in roots)]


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


def _read(file: File, contents: Contents) -> bool:
    """File one file under attempts, problems or others. True if it was a notebook."""
    head = _ascii(file.head()).lstrip()
    named = ".ipynb" in file.parts[-1].lower() and file.suffix not in {".pdf", ".html", ".py"}
    is_json = head.startswith(("{", "<<<<<<<"))
    if head.startswith(("%PDF", "Rar!", "7z")) or file.suffix in {".doc", ".docx"}:
        _report(contents, file, "is not a notebook, and can't be run", damaged=False)
    elif is_json and (named or _NOTEBOOK_KEYS.search(_ascii(file.head(_SEARCHED_BYTES)))):
        _read_notebook(file, contents)
        return True
    elif named or file.suffix in _EXPORTS:
        text = _ascii(file.read() if named else file.head(_SEARCHED_BYTES))
        what = "a web page" if head.startswith("<") else "a script or other text"
        cause = f"is {what}, not a notebook" if text.strip() else "is empty"
        if named or lessons_mentioned(text):
            _report(contents, file, cause, text, damaged=named)
        else:
            contents.others.append(file.name)
    else:
        contents.others.append(file.name)
    return False


def _ascii(data: bytes) -> str:
    """Enough to tell what a file is, since all the signs that we look for are ASCII."""
    return data.replace(b"\0", b"").decode("ascii", "ignore")


def _read_notebook(file: File, contents: Contents) -> None:
    text = decode(file.read(), file.name, file.encoding)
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
            if not is_our_solution(blueprints()[stem], cells):
                work = rebuild(blueprints()[stem], cells)
                contents.attempts.setdefault(stem, []).append(Attempt(version, work))
            elif file.parts[-2:-1] == ("solutions",):
                contents.solutions.setdefault(stem, file.name)
            else:
                _report(contents, file, _OUR_SOLUTION, stem, damaged=False)
        if not found:
            cause = "is a notebook, but none of the lessons"
            is_scratch = not any("grader" in cell.source for cell in cells)
            _report(contents, file, cause, damaged=False, is_scratch=is_scratch)


def _report(
    contents: Contents,
    file: File,
    cause: str,
    text: str = "",
    damaged: bool = True,
    is_scratch: bool = False,
) -> None:
    if CHECKPOINTS not in file.parts:
        lessons = lessons_mentioned(text) or {
            stem for stem in blueprints() if stem in file.name or stem == text
        }
        problem = Problem(
            f"{file.name} {cause}",
            frozenset(lessons),
            file.order,
            damaged,
            file.clock,
            is_scratch,
            file.late,
            file.digest(),
        )
        contents.problems.append(problem)
