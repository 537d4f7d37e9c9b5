"""A rerun loses nothing."""

import json
from pathlib import Path

import pytest

from grader import course
from grader.grading import grade_class
from grader.package import package_files
from tests.grading.handins import (
    FULL,
    NAME,
    POINTS,
    Work,
    feedback,
    grades,
    mark_by_hand,
    read_csv,
    write,
)

RIGHT, ONE, BLANK = Work().bytes(), Work([1]).bytes(), Work(()).bytes()
NINE = course.find_lesson("09")


@pytest.fixture
def hand_in(command, tmp_path):
    """Grades a new folder of these files into the same results, and returns the only row."""

    def run(files, *flags):
        folder = write(tmp_path / f"in-{len(list(tmp_path.iterdir()))}", files)
        command("grade", folder, "--out", tmp_path / "out", *flags)
        (row,) = grades(tmp_path / "out").values()
        return row

    return run


@pytest.mark.parametrize(
    ("first", "second", "again"),
    [
        ({"a_11_501_a.ipynb": ONE}, {"a_LATE_11_502_a.ipynb": (RIGHT, 600)}, None),
        ({"ann.ipynb": (ONE, 600)}, {"ann.ipynb": RIGHT}, None),
        # Unpacked again, so that it has the newest time.
        ({"ann.ipynb": (ONE, 600)}, {"ann.ipynb": (RIGHT, 300)}, {"ann.ipynb": ONE}),
        (
            {"HW_ann_attempt_2026-10-01-10-00-00_a.ipynb": ONE},
            {"HW_ann_attempt_2026-10-02-09-00-00_a.ipynb": RIGHT},
            None,
        ),
    ],
)
def test_an_older_attempt_replaces_nothing_unless_asked(hand_in, first, second, again):
    hand_in(first)
    later = hand_in(second)
    row = hand_in(again or first)
    assert (row["score"], row["late"]) == (later["score"], later["late"])
    assert row["score"] == str(FULL)
    assert "an older attempt was passed over" in row["note"]
    assert hand_in(again or first, "--allow-older")["score"] == str(POINTS[1])


def test_a_student_may_go_back_to_an_earlier_version(hand_in):
    for attachment, content in enumerate([ONE, RIGHT, ONE], 501):
        row = hand_in({f"a_11_{attachment}_a.ipynb": content})
    assert (row["score"], row["note"]) == (str(POINTS[1]), f"replaced a result of {FULL}")


def test_a_file_with_no_work_replaces_nothing(hand_in):
    hand_in({"ann.ipynb": (RIGHT, 600)})
    row = hand_in({"ann.ipynb": BLANK})
    assert (row["score"], "no work in it" in row["note"]) == (str(FULL), True)


def excerpt():
    work = Work([2])
    work.cells[:] = [work.answer(2)]
    return work.bytes()


@pytest.mark.parametrize(
    "later",
    [
        {"ann.ipynb": RIGHT[:9000]},
        {"ann.ipynb": b""},
        {"ann.pdf": b"%PDF"},
        {"ann.ipynb": excerpt()},
    ],
)
def test_a_later_file_that_cannot_stand_alone_is_reviewed_beside_the_result(hand_in, later):
    hand_in({"ann.ipynb": (RIGHT, 600)})
    row = hand_in(later)
    assert (row["status"], f"scored {FULL}, is kept" in row["note"]) == ("review", True)
    assert hand_in({"ann.ipynb": (RIGHT, 600)})["score"] == str(FULL)


def test_an_unreadable_file_that_was_replaced_stays_replaced(hand_in):
    download = {"ann_11_501_hw.pdf": b"%PDF"}
    assert hand_in(download, "--lesson", "01", "--layout", "canvas")["status"] == "review"
    hand_in({"11.ipynb": ONE})
    row = hand_in(download, "--lesson", "01", "--layout", "canvas")
    assert (row["score"], "an older attempt" in row["note"]) == (str(POINTS[1]), True)


def test_a_second_part_does_not_replace_the_first(hand_in):
    hand_in({"ann.ipynb": (ONE, 600)})
    row = hand_in({"ann.ipynb": Work([2]).bytes()})
    assert (row["status"], "leaves out 01.1" in row["note"]) == ("review", True)


def test_other_lessons_stay_until_they_are_removed(command, tmp_path):
    files = {
        f"ann/{NAME}": ONE,
        "ann/nine.ipynb": Work([1], NINE).bytes(),
        f"cy/{NINE.stem}.pdf": b"%PDF",
    }
    out = tmp_path / "out"

    def rows():
        return {(r["student"], r["lesson"][:2]): r["status"] for r in read_csv(out / "grades.csv")}

    command("grade", write(tmp_path / "a", files), "--out", out)
    late = write(tmp_path / "b", {"bo.ipynb": ONE, "cy.ipynb": ONE})
    command("grade", late, "--out", out, "--lesson", "01")
    assert [rows()[student, "09"] for student in ("ann", "bo", "cy")] == [
        "graded",
        "missing",
        "review",
    ]
    command("remove", out, "--lesson", "09")
    assert rows() == dict.fromkeys([("ann", "01"), ("bo", "01"), ("cy", "01")], "graded")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_folder_that_has_lost_its_gradebook_is_refused(command, tmp_path, damage):
    handins, out = write(tmp_path / "in", {"ann.ipynb": ONE}), tmp_path / "out"
    command("grade", handins, "--out", out)
    before = (out / "grades.csv").read_bytes()
    damage(out / "gradebook.db")
    assert "lost its gradebook.db" in command("grade", handins, "--out", out, status=2)
    assert "lost its gradebook.db" in command("export", out, "sheet.csv", status=2)
    assert (out / "grades.csv").read_bytes() == before


def test_a_change_to_the_marking_code_regrades(command, tmp_path, monkeypatch):
    assert "grader/grading/results/record.py" in package_files(tools=True)
    handins, out = write(tmp_path / "in", {"ann.ipynb": ONE, "bo.ipynb": ONE}), tmp_path / "out"
    command("grade", handins, "--out", out)
    monkeypatch.setattr(grade_class, "course_fingerprint", lambda: "another")
    assert "Notebooks run: 1." in command("grade", handins / "ann.ipynb", "--out", out)
    assert "marked under an earlier" in grades(out)["bo"]["note"]
    assert not grades(out)["ann"]["note"]


def test_a_folder_of_another_course_is_refused(command, tmp_path):
    handins, out = write(tmp_path / "in", {"ann.ipynb": ONE}), tmp_path / "out"
    command("grade", handins, "--out", out)
    facts = json.loads((out / "run.json").read_bytes()) | {"course_title": "Other"}
    write(out, {"run.json": json.dumps(facts).encode()})
    assert '"Other"' in command("grade", handins, "--out", out, status=2)


def test_a_comment_on_an_earlier_answer_says_so(hand_in, tmp_path):
    out = tmp_path / "out"
    hand_in({"ann.ipynb": (ONE, 600)})
    mark_by_hand(out, "ann", 1, comment="Fine")
    mark_by_hand(out, "ann", 2, comment="Try this one")
    hand_in({"ann.ipynb": RIGHT})
    assert feedback(out, "ann").count("for an earlier version") == 1
    mark_by_hand(out, "ann", 2, comment="Now it is right")
    hand_in({"ann.ipynb": RIGHT})
    assert "for an earlier version" not in feedback(out, "ann")


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("later", "late"), [(ONE, ""), (ONE + b"\n", ""), (RIGHT, "yes")], ids=range(3)
)
def test_the_same_work_again_is_not_late(hand_in, together, later, late):
    on_time = {"a_11_501_a.ipynb": ONE}
    if not together:
        hand_in(on_time)
    for _ in range(2):
        assert (
            hand_in((on_time if together else {}) | {"a_LATE_11_502_a.ipynb": later})["late"]
            == late
        )


def test_a_late_file_that_is_not_the_work_makes_nothing_late(hand_in):
    assert hand_in({"a_11_501_a.ipynb": ONE, "a_LATE_11_502_data.csv": b"a"})["late"] == ""


@pytest.mark.parametrize("flags", [[], ["--lesson", "09"]])
def test_the_wrong_lesson_is_noted_in_a_folder_that_has_both(command, tmp_path, flags):
    out, nine = tmp_path / "out", Work([1], NINE).bytes()
    command("grade", write(tmp_path / "a", {"ann.ipynb": ONE, "cy.ipynb": ONE}), "--out", out)
    command(
        "grade", write(tmp_path / "b", {"ann.ipynb": ONE, "bo.ipynb": nine}), "--out", out, *flags
    )
    command("grade", write(tmp_path / "c", {"bo.ipynb": nine}), "--out", out)
    notes = {
        r["student"]: r["note"] for r in read_csv(out / "grades.csv") if r["lesson"] == NINE.stem
    }
    assert (notes["ann"], notes["cy"]) == (f"handed in {NAME[:-6]}, but not this lesson", "")
