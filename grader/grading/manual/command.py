"""Does what the arguments of `grader mark` ask for, and brings the tables and pages up to date."""

import argparse

from grader.errors import UserError
from grader.grading.blueprint import blueprints
from grader.grading.manual import show
from grader.grading.manual.enter import enter
from grader.grading.manual.entries import Entry, read_entries
from grader.grading.manual.lookup import Lookup
from grader.grading.results import changes
from grader.grading.results.folder import Folder, open_results
from grader.grading.results.gradebook import Gradebook, open_gradebook
from grader.grading.results.marks import Mark
from grader.grading.results.report import current_marks, write_reports


def mark(args: argparse.Namespace) -> list[str]:
    """Returns what to tell the instructor."""
    entries = _entries(args)
    with open_results(args.results) as folder, open_gradebook(args.results) as book:
        folder.require_finished()
        marks = list(current_marks(folder, book))
        lookup = Lookup(folder, marks, {args.student or "", *(entry.student for entry in entries)})
        if args.void or args.unvoid:
            told = _void(book, lookup, args)
        elif args.table or entries:
            told = enter(book, lookup, entries, args.overwrite) or ["That changes nothing."]
        else:
            return _shown(folder, book, marks, lookup, args)
        counts = write_reports(folder, book)
        told += changes.between(changes.standings(marks), current_marks(folder, book))
    return [*told, f"Still waiting: {counts['review']} to review, {counts['to mark']} to mark."]


def _entries(args: argparse.Namespace) -> list[Entry]:
    gives_points = args.mark is not None or args.extra_credit is not None
    if args.table or args.void or args.unvoid:
        if args.student or gives_points or (args.comment and not args.void):
            raise UserError("--from, --void and --unvoid take no STUDENT, MARK or other entry.")
        return read_entries(args.table, args.encoding) if args.table else []
    if not gives_points and args.comment is None:
        return []
    if not args.exercise:
        raise UserError("Name the student and the exercise: grader mark DIR STUDENT EXERCISE.")
    mark, extra_credit = args.mark or "", args.extra_credit or ""
    return [Entry(args.student, args.exercise, mark, extra_credit, args.comment)]


def _void(book: Gradebook, lookup: Lookup, args: argparse.Namespace) -> list[str]:
    lesson, exercise = lookup.part(args.void or args.unvoid)
    if exercise is None:
        raise UserError("Name one exercise. `grader remove --lesson` takes out a whole lesson.")
    void = book.void(lesson)
    if args.unvoid:
        book.set_void(blueprints()[lesson.stem], exercise, None)
        return [f"{exercise.id} counts {'again' if exercise.id in void else 'already'}."]
    if not any(e.points for e in lesson.exercises if e.id not in (*void, exercise.id)):
        raise UserError(f"That would leave {lesson.stem} with no points.")
    book.set_void(blueprints()[lesson.stem], exercise, args.comment or void.get(exercise.id, ""))
    return [f"{exercise.id} is void: it is in nobody's score, and not in the maximum."]


def _shown(
    folder: Folder, book: Gradebook, marks: list[Mark], lookup: Lookup, args: argparse.Namespace
) -> list[str]:
    if not args.student:
        return list(show.waiting(folder, marks))
    if not args.exercise:
        own = [mark for mark in marks if mark.student.student == lookup.student(args.student)]
        return [line for mark in own for line in show.lesson_result(mark)]
    mark, exercise = lookup.result(args.student, args.exercise)
    return list(show.answer(folder, book, mark, exercise) if exercise else show.lesson_result(mark))
