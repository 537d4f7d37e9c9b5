"""Random damage to every lesson's notebook must leave the same work to be graded."""

import json
import random
from itertools import pairwise

import pytest

from grader import course
from grader.grading.blueprint import blueprints, lessons_in
from grader.grading.intake.files import Unreadable
from grader.grading.intake.notebook import decode, read_notebook
from grader.grading.repair.code import first_indent, parses, statements
from grader.grading.repair.rebuild import rebuild
from tests.grading.handins import LESSON, Work

LESSONS = course.lessons()
EVERY_LESSON = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.number)
TRIALS = 30


def rebuilt(work, data=None):
    (cells,) = read_notebook(decode(data or work.bytes()))
    assert work.lesson.stem in lessons_in(cells)
    return rebuild(blueprints()[work.lesson.stem], cells)


def checked(work):
    return [n for n, exercise in enumerate(work.lesson.exercises, 1) if not exercise.manual]


def seen_by_tests(result):
    """For each test, the statement that last bound each name in the student's code before it."""
    seen, bound = {}, {}
    for cell in result.cells:
        if cell.role == "test":
            seen[cell.exercise] = dict(bound)
        elif cell.role != "demo":
            for statement in statements(cell.source):
                bound |= dict.fromkeys(statement.binds, statement.imports or statement.key)
    return seen


def assert_same_work(damaged, clean):
    ours = ("setup", "test")
    assert {c for c in damaged.cells if c.role in ours} == {
        c for c in clean.cells if c.role in ours
    }
    assert damaged.attempted.keys() == clean.attempted.keys()
    assert not damaged.rivals
    found, expected = seen_by_tests(damaged), seen_by_tests(clean)
    for answer in (cell for cell in clean.cells if cell.role == "answer"):
        for name in (name for statement in statements(answer.source) for name in statement.binds):
            assert found[answer.exercise].get(name) == expected[answer.exercise][name]


def duplicate(work, n, rng):
    work.duplicate(rng.choice([work.answer(n), work.test(n)]))


def starter_beside(work, n, rng):
    pair = [work.answer(n), work.duplicate(work.answer(n))]
    rng.choice(pair)["source"] = work.lesson.exercises[n - 1].starter


def split_at_a_line(work, n, rng):
    source = work.answer(n)["source"]
    work.split(work.answer(n), rng.choice([i for i, c in enumerate(source) if c == "\n"]))


def merge_with_test(work, n, rng):
    work.merge(work.answer(n), work.test(n))


def delete_test(work, n, rng):
    work.remove(work.test(n))


def answer_in_test(work, n, rng):
    work.test(n)["source"] = work.take_answer(n) + "\n" + work.test(n)["source"]


def answer_in_new_cell(work, n, rng):
    work.add(work.take_answer(n), after=rng.choice(work.with_role("demo")))


def answer_in_demo(work, n, rng):
    rng.choice(work.with_role("demo"))["source"] += "\n" + work.take_answer(n)


def into_text(work, n, rng):
    work.answer(n)["cell_type"] = rng.choice(["markdown", "raw"])


def marker_edited(work, n, rng):
    work.answer(n)["source"] = "# mine\n" + work.answer(n)["source"].partition("\n")[2]


def leftover(work, n, rng):
    junk = rng.choice(["x = (", "print(1", '"""', "!ls", "for", "print(2)", "   ", "def f(:"])
    work.add(junk, after=rng.choice([work.answer(n), work.test(n)]))


def moved(work, n, rng):
    cell = rng.choice([work.answer(n), work.test(n)])
    work.remove(cell)
    work.cells.insert(work.position(rng.choice(work.with_role("demo"))), cell)


def is_whole_code(cell):
    source = cell["source"]
    return cell["cell_type"] == "code" and parses(source) and not first_indent(source)


def shuffle_code(work, rng):
    """The parts of a split cell stay together: apart, nobody could tell how they fit."""
    if all(is_whole_code(cell) for cell in work.cells if cell["cell_type"] == "code"):
        rng.shuffle(work.cells)


def merge_neighbours(work, rng):
    for first, second in reversed(list(pairwise(work.cells))):
        if is_whole_code(first) and is_whole_code(second) and rng.random() < 0.5:
            work.merge(first, second)


DAMAGE = [
    *(duplicate, starter_beside, split_at_a_line, merge_with_test, delete_test, answer_in_test),
    *(answer_in_new_cell, answer_in_demo, into_text, marker_edited, leftover, moved),
]


@EVERY_LESSON
def test_an_undamaged_notebook_needs_no_repair(lesson):
    solved, blank = rebuilt(Work(lesson=lesson)), rebuilt(Work((), lesson))
    assert solved.notes == blank.notes == ()
    assert sorted(solved.attempted) == [exercise.id for exercise in lesson.exercises]
    assert not blank.attempted
    assert not [cell for cell in solved.cells if cell.role == "helper"]


@EVERY_LESSON
def test_random_damage_changes_no_answer(lesson):
    for seed in range(TRIALS):
        rng = random.Random(seed)
        everything = range(1, len(lesson.exercises) + 1)
        work = Work(rng.sample(everything, rng.randint(1, len(everything))), lesson)
        clean = rebuilt(work)
        done = [(rng.choice(DAMAGE), n) for n in checked(work)]
        for damage, n in done:
            damage(work, n, rng)
        for cell in work.with_role("setup") + work.with_role("demo"):
            if (
                rng.random() < 0.2
                and cell["source"] in blueprints()[lesson.stem].by_id[cell["id"]].source
            ):
                work.remove(cell)
        if rng.random() < 0.3:
            shuffle_code(work, rng)
        if rng.random() < 0.3:
            merge_neighbours(work, rng)
        if rng.random() < 0.5:
            work.strip(comments=rng.random() < 0.5)
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
        try:
            assert_same_work(rebuilt(work, work.text().encode(encoding)), clean)
        except AssertionError as error:
            error.add_note(f"seed {seed}: {[(damage.__name__, n) for damage, n in done]}")
            raise


@EVERY_LESSON
def test_two_lessons_in_one_notebook(lesson):
    work = Work(lesson=lesson)
    clean = rebuilt(work)
    for other in LESSONS:
        if other is not lesson:
            mixed = Work(lesson=lesson)
            foreign = Work(lesson=other).cells
            mixed.cells[:] = (
                foreign + mixed.cells if other.stem < lesson.stem else mixed.cells + foreign
            )
            assert_same_work(rebuilt(mixed), clean)


def test_mangled_json_is_read_or_refused_but_never_crashes():
    odd = [None, 3, "x", [], {}, [None], {"id": []}, [["a"]], "\ud800\0", True]
    for seed in range(150):
        rng = random.Random(seed)
        work = Work()
        for cell in rng.sample(work.cells, 5):
            cell[rng.choice(["id", "metadata", "source", "cell_type"])] = rng.choice(odd)
        work.cells.append(rng.choice(odd))
        text = json.dumps(work.notebook)
        cut = rng.randrange(len(text))
        text = rng.choice(
            [text, text[:cut], text[:cut] + text[cut + 9 :], json.dumps(rng.choice(odd))]
        )
        try:
            (cells,) = read_notebook(text)
        except Unreadable:
            continue
        result = rebuild(blueprints()[LESSON.stem], cells)
        assert sum(cell.role == "test" for cell in result.cells) == len(LESSON.exercises)


@pytest.mark.parametrize("place", ["own cell", "code cell", "next cell", "bare cell"])
def test_a_written_answer_is_found(place):
    work = Work((), course.find_lesson("09"))
    (cell,) = work.with_role("written")
    if place == "next cell":
        work.add("Because of padding.", cell, "markdown")
    else:
        cell["source"] = "Because of padding."
        cell["cell_type"] = "code" if place == "code cell" else "markdown"
    if place == "bare cell":
        work.strip()
    assert list(rebuilt(work).written.values()) == ["Because of padding."]


def test_an_earlier_releases_prose_is_not_a_written_answer():
    work = Work((), course.find_lesson("09"))
    (cell,) = work.with_role("written")
    work.add("Words that the lesson once had.", cell, "markdown")
    added = work.notebook["cells"][work.position(cell) + 1]
    added["id"] = course.prose_id(added["source"])
    assert list(rebuilt(work).written.values()) == [""]
