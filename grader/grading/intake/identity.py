"""Gives each hand-in the one id that its student has in a results folder, run after run."""

import re
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

from grader.errors import UserError
from grader.grading.intake.contents import read_contents
from grader.grading.intake.downloads import READERS, Handin
from grader.grading.intake.files import CHECKPOINTS
from grader.grading.intake.layout import merged
from grader.grading.intake.naming import is_nameless, may_be_one_person, words
from grader.grading.intake.people import Person, match, owners
from grader.grading.text import counted, listed

LAYOUTS = {
    "folders": "a folder for each student",
    "files": "a file for each student",
    "one": "one student's work",
    "canvas": "a download from Canvas",
    "moodle": "a download from Moodle",
    "moodle-groups": "a download of groups' work from Moodle",
    "blackboard": "a download from Blackboard",
    "brightspace": "a download from Brightspace",
    "gradescope": "an export from Gradescope",
}
# Their numbers mean nothing on another list, and their names are whole.
_KNOWN_BY_NAME = ("moodle", "brightspace")
_GROUP = re.compile(r"(?i)(team|group|groupe|gruppe|grupo|gruppo|équipe|equipo|группа)(\b|[\d_])")

# Older versions of Moodle give each member a copy, under their own number: "Team A-Ann Lee".
_MEMBERS_COPY = re.compile(r".+-\D+ \D+")


@dataclass
class Register:
    """Who is who in a results folder. `names` are those that the LMS gave, by student."""

    lms: str = ""
    names: dict[str, str] = field(default_factory=dict)
    roster: list[Person] = field(default_factory=list)
    # Where each file came from whose name is only the lesson's, or the like.
    origins: dict[str, str] = field(default_factory=dict)
    # How the LMS knows each student's latest hand-in when feedback is uploaded.
    reply_to: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "Register":
        # 1.0.0 kept only the ids of a roster.
        people = facts.get("people") or [[[key], "", []] for key in facts.get("roster", [])]
        roster = [Person(tuple(ids), name, tuple(groups)) for ids, name, groups in people]
        return cls(
            facts.get("lms", ""),
            dict(facts.get("names", {})),
            roster,
            dict(facts.get("origins", {})),
            dict(facts.get("reply_to", {})),
        )

    def facts(self) -> dict[str, Any]:
        return {
            "lms": self.lms,
            "names": self.names,
            "people": list(map(astuple, self.roster)),
            "origins": self.origins,
            "reply_to": self.reply_to,
        }

    def full_names(self, students: Collection[str]) -> dict[str, str]:
        names = self.names if self.lms in _KNOWN_BY_NAME else {}
        return {student: names.get(student, "") for student in students}

    def enrolled(self, students: Collection[str]) -> dict[str, str]:
        """The name of everyone on the roster, by id."""
        return match(self.roster, self.full_names(students))

    def admit(self, handins: list[Handin], earlier: Collection[str], trust: bool) -> list[Handin]:
        """The hand-ins under their lasting ids. `trust` is the flag --trust-ids."""
        if not trust:
            self._refuse_other_people(handins)
        if (lms := handins[0].layout.removesuffix("-groups")) in READERS:
            self.lms = lms
        handins = [self._as_group(handin, earlier) for handin in handins]
        self.names |= {handin.student: handin.name for handin in handins if handin.name}
        students = [*sorted(earlier), *(handin.student for handin in handins)]
        rows = owners(self.roster, self.full_names(students))
        first = {tuple(rows[student]): student for student in reversed(students) if student in rows}

        def lasting(student: str) -> str:
            same = first[tuple(rows[student])] if student in rows else student
            # Two whom an LMS tells apart are two, even under one name.
            return student if student in earlier or {student, same} <= self.names.keys() else same

        handins = merged(replace(handin, student=lasting(handin.student)) for handin in handins)
        for handin in handins:
            if from_lms := [file for file in handin.files if file.reply_to]:
                self.reply_to[handin.student] = max(from_lms, key=lambda file: file.order).reply_to
        return handins

    def note_origin(self, handins: list[Handin], source: Path, earlier: Collection[str]) -> None:
        """Two students' downloads of a lesson have one name, and mustn't replace each other."""
        for handin in handins:
            student, origin = handin.student, str(source.resolve())
            if handin.layout != "files" or not is_nameless(student):
                continue
            if student in earlier and self.origins.get(student, origin) != origin:
                raise UserError(
                    f"{handin.files[0].name} bears no student's name, and one like it was graded "
                    f"from {self.origins[student]}. Name each after its student, or give "
                    "--trust-ids if they are one person's."
                )
            self.origins[student] = origin

    def _as_group(self, handin: Handin, earlier: Collection[str]) -> Handin:
        """Moodle numbers groups as it numbers participants, so a group goes by its name."""
        groups = {words(group) for person in self.roster for group in person.groups}
        sounds_like_one = _GROUP.match(handin.name) and not _MEMBERS_COPY.fullmatch(handin.name)
        is_group = sounds_like_one or words(handin.name) in groups
        if handin.layout != "moodle-groups" and not (handin.layout == "moodle" and is_group):
            return handin
        keeps_its_number = handin.student in earlier and handin.name not in earlier
        student = handin.student if keeps_its_number else handin.name or handin.student
        return replace(handin, student=student, layout="moodle-groups")

    def _refuse_other_people(self, handins: list[Handin]) -> None:
        layout = handins[0].layout
        advice = "Use a new folder, or give --trust-ids if they are the same people."
        if (lms := layout.removesuffix("-groups")) in READERS and self.lms not in ("", lms):
            raise UserError(
                f"These hand-ins look like {LAYOUTS[layout]}, and the results so far are from "
                f"{self.lms.title()}, whose ids mean other people. {advice}"
            )
        for handin in handins:
            if not may_be_one_person(before := self.names.get(handin.student, ""), handin.name):
                raise UserError(
                    f"Student {handin.student} is {handin.name} in these hand-ins, and was "
                    f"{before} in the results so far. {advice}"
                )
        renumbered = self._renumbered(handins) if layout == "moodle" else []
        # One or two among many may be namesakes.
        if 2 * len(renumbered) > len(handins):
            raise UserError(
                f"The results so far have {listed(renumbered)} under other numbers, as in another "
                "Moodle assignment. Use a new folder, or give --trust-ids to add them as "
                "other people."
            )

    def _renumbered(self, handins: list[Handin]) -> list[str]:
        """The names that come with a new number, and without the one that they had."""
        present = {handin.student for handin in handins}
        gone = {name for key, name in self.names.items() if key.isdigit() and key not in present}
        return [h.name for h in handins if h.student not in self.names and h.name in gone]


def refuse_a_class_taken_for_one(
    handins: list[Handin], source: Path, known: Collection[str]
) -> None:
    """Students who all kept the lesson's file name look like one student with several copies."""
    if len(handins) != 1:
        return
    (handin,) = handins
    has_own_folder = source.is_dir() and (source / handin.student).is_dir()
    is_named = handin.student in known or (has_own_folder and not is_nameless(handin.student))
    if is_named or handin.layout not in ("folders", "files"):
        return
    for attempts in read_contents(handin.files).attempts.values():
        # Both sides of a merge conflict are one file.
        files = {a.file.open: a.file for a in attempts if a.work.attempted}.values()
        if len(names := [file.name for file in files if CHECKPOINTS not in file.parts]) > 1:
            raise UserError(
                f"All of {source} reads as the work of one student, {handin.student}, but it "
                f"holds {len(names)} notebooks of one lesson: {listed(names)}. If they are one "
                "student's, give --layout one. If not, name each file after its student."
            )


def describe(handins: Sequence[Handin]) -> str:
    layouts = " and ".join(dict.fromkeys(LAYOUTS[handin.layout] for handin in handins))
    count = counted(len(handins), "student")
    students = listed(handin.student for handin in handins)
    return f"Read as {layouts}: {count} ({students}). If that is wrong, give --layout."
