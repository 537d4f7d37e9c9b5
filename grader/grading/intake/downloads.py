"""The names that each LMS gives to the files in its download.

A reader gets all the files, and returns a hand-in for each that the LMS named, by its index.
An LMS puts its part first. The rest is the student's, and may be the name of another download.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import yaml

from grader.errors import UserError
from grader.grading.intake.dates import read_times
from grader.grading.intake.files import File
from grader.grading.text import decode

GRADESCOPE_INDEX = "submission_metadata.yml"
_MOODLE = re.compile(r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)")
_CANVAS = re.compile(r"(?=_([1-9]\d*)_(?:([1-9]\d*)_(.+)|((?:text|link)\.html)$))")
_CANVAS_ANONYMOUS = re.compile(r"(LATE_)?anon_([A-Za-z0-9]+)_(?:(\d+)_|(?=\w+\.html$))(.+)")
# Two numbers that are a day and a month, a year and what follows it, or a date and a time.
_DATE = re.compile(
    r"_(?:([12]?\d|3[01])_([12]?\d|3[01])|20[23]\d_(\d|1[012])(\d\d)?|20[23]\d{5}_\d{1,6})_"
)
_BLACKBOARD = re.compile(r"(?P<stem>.+?_.+?)_attempt_(?P<time>\d{4}(-\d\d){5})_?(?P<file>.*)")
_RECEIPT = re.compile(r"\A[^:\n]+: (?P<name>.*) \((?P<id>[^()\s]+)\)\s*$", re.MULTILINE)
_BRIGHTSPACE = re.compile(
    r"(?P<id>\d+)-\d+ - (?P<name>.+?) - (?P<time>(?:(?! - ).)*\d{4}.*?)(?: - (?P<file>.+))?"
)
# Attachment ids are ranks, not times: set them further apart than any clock's resolution.
_ATTEMPT_GAP = 1000


@dataclass
class Handin:
    """Everything that one student handed in. `layout` is how that was found out."""

    student: str
    name: str = ""
    files: list[File] = field(default_factory=list)
    layout: str = ""

    @property
    def late(self) -> bool:
        return any(file.late for file in self.files)


Claims = dict[int, list[Handin]]


def gradescope(files: list[File], known_ids: Collection[str]) -> Claims:
    index = next((file for file in files if file.parts == (GRADESCOPE_INDEX,)), None)
    if index is None:
        return {}
    try:
        # The base loader leaves ids such as 007 as text.
        listing = yaml.load(index.read(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        people = {
            folder: [
                (person.get(":sid") or person.get(":email") or folder, person.get(":name", ""))
                for person in entry[":submitters"]
            ]
            for folder, entry in listing.items()
        }
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{GRADESCOPE_INDEX} is damaged: export the submissions again.") from error
    return {
        number: [Handin(*person, files=[file.without(1)]) for person in people[file.parts[0]]]
        for number, file in enumerate(files)
        if file.parts[1:] and people.get(file.parts[0])
    }


def moodle(files: list[File], known_ids: Collection[str]) -> Claims:
    claims = {}
    for number, file in enumerate(files):
        if match := _MOODLE.fullmatch(file.parts[0]):
            name = "" if match["name"] == "Participant" else match["name"]
            # Moodle takes what follows the first underscore for the id.
            reply_to = f"{match['name'].replace('_', ' ')}_{match['id']}_assignsubmission_file_"
            own = replace(_renamed(file, match["file"]), reply_to=reply_to)
            claims[number] = [Handin(match["id"], name, files=[own])]
    return claims


def brightspace(files: list[File], known_ids: Collection[str]) -> Claims:
    matches = {n: m for n, file in enumerate(files) if (m := _BRIGHTSPACE.fullmatch(file.parts[0]))}
    times = read_times(match["time"] for match in matches.values()) if matches else {}
    claims = {}
    for number, match in matches.items():
        own = _renamed(files[number], match["file"])
        own = replace(
            own,
            # With its date, so that a note can tell one attempt from another.
            parts=(match["time"], *own.parts),
            order=times[match["time"]],
            clock="lms",
            reply_to=f"{match.string[: match.end('time')]}/",
        )
        claims[number] = [Handin(match["id"], match["name"], files=[own])]
    return claims


def blackboard(files: list[File], known_ids: Collection[str]) -> Claims:
    """The assignment's title and a username may both hold underscores. A receipt tells which."""
    matches = {n: m for n, file in enumerate(files) if (m := _BLACKBOARD.fullmatch(file.parts[0]))}
    people = {
        match["stem"]: (receipt["id"], receipt["name"])
        for number, match in matches.items()
        if match["file"] == ".txt" and (receipt := _RECEIPT.match(decode(files[number].head())))
        if match["stem"].endswith(f"_{receipt['id']}")
    }
    titles = {stem.removesuffix(student) for stem, (student, _) in people.items()}
    stems = {match["stem"] for match in matches.values()}
    claims = {}
    for number, match in matches.items():
        stem = match["stem"]
        endings = [stem[gap.end() :] for gap in re.finditer("_", stem)]
        readings = [
            *(ending for ending in endings if stem.removesuffix(ending) in titles),
            *(ending for ending in endings if ending in known_ids),
            *(e for e in endings[::-1] if all(s.startswith(stem.removesuffix(e)) for s in stems)),
            endings[-1],
        ]
        time = datetime.strptime(match["time"], "%Y-%m-%d-%H-%M-%S").replace(tzinfo=UTC)
        name = "the receipt.txt" if match["file"] == ".txt" else match["file"]
        own = replace(_renamed(files[number], name), order=time.timestamp(), clock="lms")
        claims[number] = [Handin(*people.get(stem, (readings[0], "")), files=[own])]
    return claims


def canvas(files: list[File], known_ids: Collection[str]) -> Claims:
    return {
        number: [handin]
        for number, file in enumerate(files)
        if not file.parts[1:] and (handin := _canvas_handin(file, known_ids))
    }


def is_dated(file: File, handin: Handin) -> bool:
    """Whether what would be Canvas's two ids may be a date, as in ann_2026_10_05.ipynb."""
    return bool(_DATE.match(file.name, len(handin.name))) and not handin.late


def _canvas_handin(file: File, known_ids: Collection[str]) -> Handin | None:
    text = file.name
    if anonymous := _CANVAS_ANONYMOUS.fullmatch(text):
        late, student, attachment, own_name = anonymous.groups()
        name, label = "", "anon"
    elif readings := list(_CANVAS.finditer(text)):
        best = _canvas_ids(readings, known_ids)
        student, attachment, own_name = best[1], best[2], best[3] or best[4]
        name, late, _ = text[: best.start()].partition("_LATE")
        # In an upload, Canvas takes the first two numbers for the ids.
        label = re.sub(r"[\d_]", "", name) or "student"
    else:
        return None
    own = replace(
        file,
        parts=(own_name,),
        order=int(attachment or 0) * _ATTEMPT_GAP,
        clock="canvas",
        late=bool(late),
        reply_to=f"{label}_{student}_{attachment}_" if attachment else "",
    )
    return Handin(student, name, [own])


def _canvas_ids(readings: list[re.Match[str]], known_ids: Collection[str]) -> re.Match[str]:
    """Both the student's name and the file's may hold numbers. Canvas's come first."""
    text = readings[0].string

    def is_likely(reading: re.Match[str]) -> bool:
        if reading[1] in known_ids or text.endswith("_LATE", 0, reading.start()):
            return True
        return len(reading[1]) > 1 and not _DATE.match(text, reading.start())

    first = next(filter(is_likely, readings), readings[0])
    for reading in readings:
        if text[first.end(2) : reading.start()] == "_LATE":
            return reading  # The first two were the end of the name.
    # In team_12_1101_5001_a.ipynb, a name that ends in a number runs into the ids.
    following = (reading for reading in readings if reading.start() == first.end(1))
    second = next(following, first)
    return second if first[1] not in known_ids and second[1] in known_ids else first


def _renamed(file: File, own_name: str | None) -> File:
    """Without what the LMS put before the student's own name for it."""
    return replace(file, parts=tuple(filter(None, (own_name, *file.parts[1:]))) or file.parts)


# Canvas is last, as its names are the only ones that a student might hit upon.
READERS: dict[str, Callable[[list[File], Collection[str]], Claims]] = {
    reader.__name__: reader for reader in (gradescope, moodle, blackboard, brightspace, canvas)
}
