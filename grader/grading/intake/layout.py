"""Works out whose each file is: from folders, from file names, or from what an LMS wrote."""

import re
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from grader import course
from grader.errors import UserError
from grader.grading.intake.files import (
    CHECKPOINTS,
    CLASS_QUOTA,
    File,
    Unreadable,
    clean_name,
    disk_file,
    is_clutter,
    unpack,
    walk,
)

_MOODLE = re.compile(r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)")
_CANVAS = re.compile(r"(?=_([1-9]\d*)_(?:([1-9]\d*)_(.+)|((?:text|link)\.html)$))")
_CANVAS_ANONYMOUS = re.compile(r"(LATE_)?anon_([A-Za-z0-9]+)_(?:(\d+)_)?(.+)")
_GRADESCOPE_INDEX = "submission_metadata.yml"
_EXTENSIONS = re.compile(
    r"(\.(ipynb|txt|json|zip|tar|gz|tgz|bz2|xz|rar|7z|py|html?|pdf|docx?|md))+$", re.IGNORECASE
)
_COPY = re.compile(r"^Copy of |( ?\(\d+\)| - Copy| copy( \d+)?|-Copy\d+)+$")
_PAPERWORK = re.compile(r"readme.*|index\.html|.*\.(csv|tsv|xlsx?|ods|ya?ml|log)", re.IGNORECASE)
# Attachment ids are ranks, not times: set them further apart than any clock's resolution.
_ATTEMPT_GAP = 1000


@dataclass
class Handin:
    """Everything that one student handed in."""

    student: str
    name: str = ""
    late: bool = False
    files: list[File] = field(default_factory=list)


def find_handins(
    source: Path, stack: ExitStack, skip: Path | None = None, known_ids: Collection[str] = ()
) -> list[Handin]:
    """The hand-ins in a folder, an archive or one file, readable until `stack` closes."""
    if not source.exists():
        raise UserError(f"{source} doesn't exist.")
    try:
        if source.is_dir():
            files = _open_lms_archives(list(walk(source, skip)), stack)
            handins = _from_lms(files, known_ids) or _from_names(files, _folders(source, skip))
        else:
            handins = _from_one_file(disk_file(source.resolve(), (source.name,)), stack, known_ids)
    except Unreadable as problem:
        raise UserError(f"{source} {problem}.") from problem
    except OSError as error:
        raise UserError(f"{source} can't be read: {error.strerror}.") from error
    if not any(handin.files for handin in handins):
        raise UserError(f"{source} holds no hand-ins.")
    return sorted(handins, key=lambda handin: handin.student)


def _folders(source: Path, skip: Path | None) -> list[str]:
    """Students' folders, including empty ones."""
    return [
        clean_name(path.name)
        for path in source.iterdir()
        if path.is_dir() and path.resolve() != skip
        if not is_clutter(path.name) and path.name != CHECKPOINTS
    ]


def _from_one_file(file: File, stack: ExitStack, known_ids: Collection[str]) -> list[Handin]:
    if not file.is_archive():
        return _from_lms([file], known_ids) or [Handin(_owner(file.name), files=[file])]
    files = unpack(file, CLASS_QUOTA, stack)
    if handins := _from_lms(files, known_ids):
        return handins
    while _has_one_folder(files):
        inside = [entry.without(1) for entry in files]
        owners = {_owner(entry.parts[0]) for entry in inside if entry.parts[0] != CHECKPOINTS}
        students = [owner for owner in owners if not _is_lesson_name(owner)]
        if len(students) < 2 and not (students and files[0].parts[0] == _owner(file.name)):
            break
        files = inside
    handins = _from_names(files)
    if len(handins) == 1 and _is_lesson_name(handins[0].student):
        handins[0].student = _owner(file.name)
    return handins


def _has_one_folder(files: list[File]) -> bool:
    return len({file.parts[0] for file in files}) == 1 and all(file.parts[1:] for file in files)


def _open_lms_archives(files: list[File], stack: ExitStack) -> list[File]:
    """A folder may hold the LMS's download, still zipped. That is a class, not a student."""
    opened = []
    for file in files:
        inside: list[File] = []
        if len(file.parts) == 1 and file.suffix == ".zip" and not _from_lms([file], ()):
            with ExitStack() as trial:
                try:
                    inside = unpack(file, CLASS_QUOTA, trial)
                except Unreadable:
                    inside = []  # Reported later, as that student's.
                if _from_lms(inside, ()):
                    stack.push(trial.pop_all())
                else:
                    inside = []
        opened += inside or [file]
    return opened


def _from_lms(files: list[File], known_ids: Collection[str]) -> list[Handin]:
    """The hand-ins if an LMS named these files, at the top or under wrapping folders."""
    found = _from_gradescope(files) or _from_moodle(files) or _from_canvas(files, known_ids)
    if found or not _has_one_folder(files):
        return found
    return _from_lms([file.without(1) for file in files], known_ids)


def _from_gradescope(files: list[File]) -> list[Handin]:
    index = next((file for file in files if file.parts == (_GRADESCOPE_INDEX,)), None)
    if index is None:
        return []
    try:
        # The base loader leaves ids such as 007 as text.
        listing = yaml.load(index.read(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        people = {
            folder: [
                (person.get(":sid") or person.get(":email"), person.get(":name", ""))
                for person in entry[":submitters"]
            ]
            for folder, entry in listing.items()
        }
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{_GRADESCOPE_INDEX} is damaged: export the submissions again.") from error
    return _collect(
        Handin(student or file.parts[0], name, files=[file.without(1)])
        for file in files
        if file.parts[1:]
        for student, name in people.get(file.parts[0]) or [("", "")]
    )


def _from_moodle(files: list[File]) -> list[Handin]:
    found, others = [], []
    for file in files:
        if match := _MOODLE.fullmatch(file.parts[0]):
            parts = tuple(filter(None, (match["file"], *file.parts[1:]))) or file.parts
            name = "" if match["name"] == "Participant" else match["name"]
            found.append(Handin(match["id"], name, files=[replace(file, parts=parts)]))
        else:
            others.append(file)
    return _collect([*found, *_from_names(others)]) if found else []


def _from_canvas(files: list[File], known_ids: Collection[str]) -> list[Handin]:
    found, others = [], []
    for file in files:
        if handin := len(file.parts) == 1 and _canvas_handin(file, known_ids):
            found.append(handin)
        else:
            others.append(file)
    rest = _from_names(others)
    # Names like ann_2026_10_hw.ipynb only look like Canvas's: there, each id has one name.
    named = {(handin.student, handin.name) for handin in found}
    if len(found) < max(1, len(rest)) or len(named) > len(dict(named)):
        return []
    return _collect([*found, *rest])


def _canvas_handin(file: File, known_ids: Collection[str]) -> Handin | None:
    text = file.name
    if anonymous := _CANVAS_ANONYMOUS.fullmatch(text):
        late, student, attachment, own_name = anonymous.groups()
        name = ""
    elif readings := list(_CANVAS.finditer(text)):
        # Both the student's name and the file's may hold numbers. A very short one isn't an id.
        best = max(
            readings,
            key=lambda match: (
                text[: match.start()].endswith("_LATE"),
                match[1] in known_ids,
                min(len(match[1]), len(match[2] or match[1])) > 2,
            ),
        )
        student, attachment, own_name = best[1], best[2], best[3] or best[4]
        name, late, _ = text[: best.start()].partition("_LATE")
    else:
        return None
    file = replace(file, parts=(own_name,), order=int(attachment or 0) * _ATTEMPT_GAP)
    return Handin(student, name, bool(late), [file])


def _from_names(files: list[File], folders: Iterable[str] = ()) -> list[Handin]:
    """A folder is a student. So is a loose file, unless it is the instructor's paperwork."""
    found = [Handin(folder) for folder in folders]
    for file in files:
        top = file.parts[0]
        if file.parts[1:] and top != CHECKPOINTS:
            found.append(Handin(top, files=[file.without(1)]))
        elif not file.parts[1:] and not _PAPERWORK.fullmatch(top):
            found.append(Handin(_owner(top), files=[file]))
    return _collect(found)


def _owner(file_name: str) -> str:
    """Who a loose file is named for: `ann (1).ipynb` and `ann_<lesson>.ipynb` are both ann's."""
    stem = _EXTENSIONS.sub("", file_name) or file_name
    owner = _COPY.sub("", stem)
    for lesson in course.lessons():
        owner = owner.replace(lesson.stem, "")
    # Numbered copies of a lesson's own file name may be different students' downloads.
    return owner.strip(" _-.") or stem


def _is_lesson_name(name: str) -> bool:
    return any(lesson.stem in name for lesson in course.lessons())


def _collect(parts: Iterable[Handin]) -> list[Handin]:
    handins: dict[str, Handin] = {}
    for part in parts:
        handin = handins.setdefault(part.student, Handin(part.student, part.name))
        handin.late |= part.late
        handin.files += part.files
    return list(handins.values())
