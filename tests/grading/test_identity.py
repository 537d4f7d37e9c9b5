"""Who is who is settled once, for the whole source, and shown."""

import json
from contextlib import ExitStack

import pytest

from grader.errors import UserError
from grader.grading.intake.layout import find_handins
from grader.grading.lms.gradescope import run_autograder
from grader.grading.results.marks import NAMELESS
from tests.grading.handins import (
    FULL,
    LESSON,
    NAME,
    POINTS,
    ROOT,
    Work,
    grades,
    mark_by_hand,
    read_csv,
    write,
    zipped,
)

RIGHT, ONE, BLANK = Work().bytes(), Work([1]).bytes(), Work(()).bytes()
SOLUTION = (ROOT / "solutions" / NAME).read_bytes()
WHEN = "attempt_2026-10-01-10-00-00"
WORKSHEET = """\
Identifier,Full name,Group,Grade,Maximum Grade
Participant 5,Ann Lee,{0},,12.00
Participant 6,Bo Kim,{0},,12.00
Participant 7,Cy Roy,{1},,12.00
"""


def students(folder, names, packed=False, **options):
    files = {name: RIGHT if "." in name[-7:] else b"" for name in names}
    write(folder, {"class.zip": zipped(files)} if packed else files)
    with ExitStack() as stack:
        handins = find_handins(folder / "class.zip" if packed else folder, stack, **options)
    return [handin.student for handin in handins]


def scores(out):
    return {student: row["score"] or row["status"] for student, row in grades(out).items()}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([f"HW_1_2026000{n}_{WHEN}_a.ipynb" for n in (1, 2)], ["20260001", "20260002"]),
        ([f"HW_1_ann_lee_{WHEN}_a.ipynb", f"HW_1_bo_{WHEN}_a.ipynb"], ["ann_lee", "bo"]),
        ([f"HW_1_ann_{WHEN}_a_11_222_b.ipynb", f"HW_1_ann_{WHEN}.txt"], ["ann"]),
        (["1-55 - A B - Oct 1, 2026 105 PM/a.ipynb", "1-55 - A B - Oct 2, 2026 905 AM/a"], ["1"]),
        (["1-55 - A B - Oct 1, 2026 1005 AM - a.ipynb", "index.html"], ["1"]),
        ([f"download/hw1/{name}/{NAME}" for name in ("ann", "bo", "cy")], ["ann", "bo", "cy"]),
        (["hw1/ann.ipynb", "hw1/bo.ipynb", "roster.csv"], ["ann", "bo"]),
        ([f"late/ann/{NAME}"], ["ann"]),
        ([f"ann/draft/{NAME}", f"ann/final v2/{NAME}"], ["ann"]),
        (["ann_2026_10_05.ipynb"], ["ann_2026_10_05"]),
        (["hw_1_2001_ann.ipynb", "hw_1_2002_bo.ipynb"], ["hw_1_2001_ann", "hw_1_2002_bo"]),
        (["ann_12_25_final.ipynb"], ["ann_12_25_final"]),
        (["ann_20261005_1430_a.ipynb"], ["ann_20261005_1430_a"]),
        (["ann_455_101_a.ipynb", "bo_455_101_a.ipynb"], ["ann_455_101_a", "bo_455_101_a"]),
        (["ann_2026_1005_a.ipynb", "bo_2027_5006_a.ipynb"], ["2026", "2027"]),
        (["ann_11_501_a.ipynb", "bo_12_502_a.ipynb", "12.ipynb", "13/a.ipynb"], ["11", "12", "13"]),
        (["ann.ipynb", "bo.ipynb", "cy_123_456_a.ipynb"], ["ann", "bo", "cy_123_456_a"]),
    ],
)
def test_the_layout_comes_from_all_the_names(tmp_path, names, expected, packed):
    assert students(tmp_path, names, packed) == expected


@pytest.mark.parametrize(
    ("names", "layout", "expected"),
    [
        (["CS101/ann/a.ipynb", "CS101/bo/a.ipynb"], "folders", ["ann", "bo"]),
        (["cs_45_701_ann.ipynb", "cs_45_702_bo.ipynb"], "files", ["cs_45_701_ann", "cs_45_702_bo"]),
        (["ann/ragged/a.ipynb", "ann/padded/a.ipynb"], "one", ["ann"]),
        (["draft.ipynb", "final.ipynb"], "files", ["draft", "final"]),
    ],
)
def test_two_readings_are_asked_about(tmp_path, names, layout, expected):
    with pytest.raises(UserError, match="--layout"):
        students(tmp_path, names)
    assert students(tmp_path, names, layout=layout) == expected


@pytest.mark.parametrize(
    ("names", "layout", "expected"),
    [
        (["ann_11_501_a.ipynb", "bo_12_502_a.ipynb", "hw.ipynb"], "canvas", ["11", "12", "hw"]),
        (["a_11_501_a.ipynb", "b_12_502_a.ipynb", "c_12_503_a.ipynb"], "canvas", ["11", "12"]),
        ([f"{name}_7_assignsubmission_file/a.ipynb" for name in ("Ann", "Bo")], "moodle", ["7"]),
    ],
)
def test_a_layout_overrules_no_doubt_about_a_person(tmp_path, names, layout, expected):
    with pytest.raises(UserError):
        students(tmp_path, names)
    with pytest.raises(UserError, match="--trust-ids"):
        students(tmp_path, names, layout=layout)
    assert students(tmp_path, names, layout=layout, trust_ids=True) == expected


@pytest.mark.parametrize("known", [(), {"11002"}, {"11001", "11002"}])
@pytest.mark.parametrize(
    "downloaded",
    [
        "kimbo_LATE_11002_40001_a.ipynb",
        "kimbo_11002_40001_a.ipynb",
        "LATE_anon_aB3_40001_a.ipynb",
        "Bo Kim_11002_assignsubmission_file_a.ipynb",
        "HW_11002_attempt_2026-09-01-10-00-00_a.ipynb",
        "11002-55 - Bo Kim - Oct 1, 2026 1005 AM - a.ipynb",
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        "{1}_{0}_50003_{2}",
        "{1}_{0}_assignsubmission_file_{2}",
        f"HW_{{0}}_{WHEN}_{{2}}",
        "{0}-55 - {1} - Oct 2, 2026 1005 AM - {2}",
    ],
)
def test_a_download_that_is_uploaded_again_is_the_uploaders(tmp_path, form, downloaded, known):
    files = {
        form.format(11001, "leeann", downloaded): b"",
        form.format(11003, "roycy", "a.ipynb"): b"",
    }
    with ExitStack() as stack:
        handins = find_handins(write(tmp_path, files), stack, known_ids=known)
    assert [(h.student, h.late) for h in handins] == [("11001", False), ("11003", False)]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("stem", [LESSON.stem, "Ragged"])
@pytest.mark.parametrize("copy", ["Copy of {}", "{}(2)"])
def test_a_shared_folder_of_copies_is_not_one_student(command, tmp_path, packed, stem, copy):
    names = [stem, f"{stem}(1)", copy.format(stem)]
    files = {f"{name}.ipynb": Work([n]).bytes() for n, name in enumerate(names, 1)}
    source = write(tmp_path / "Tuesday", files)
    if packed:
        archive = zipped({f"Tuesday/{name}": content for name, content in files.items()})
        source = write(tmp_path, {"Tuesday-20261001T1000Z-001.zip": archive})
        source /= "Tuesday-20261001T1000Z-001.zip"
    assert "--layout one" in command("grade", source, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "names",
    [[NAME, f"{LESSON.stem}-Copy1.ipynb"], [NAME, "data/a.csv"], ["old/a.ipynb", "final/a.ipynb"]],
)
def test_one_students_folder_is_not_taken_for_a_class(tmp_path, names):
    with pytest.raises(UserError, match="all ivy's work"):
        students(tmp_path / "ivy", names)
    assert students(tmp_path / "ivy", names, layout="one") == ["ivy"]
    assert len(students(tmp_path / "downloads", names)) == 2


def test_a_file_that_names_nobody_is_brought_to_attention(command, tmp_path):
    handins, out = write(tmp_path / "in", {NAME: ONE, "ann.ipynb": ONE}), tmp_path / "out"
    command("grade", handins, "--out", out)
    assert [row["note"] for row in grades(out).values()] == [NAMELESS, ""]
    assert "Needs your attention" in (out / "class.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("flags", [[], ["--layout", "moodle-groups"]])
def test_each_members_copy_of_a_groups_work_is_that_members(command, tmp_path, flags):
    copies = {"Team A-Ann Lee_5": ONE, "Team A-Bo Kim_6": ONE, "Team B-Cy Roy_7": BLANK}
    files = {f"in/{name}_assignsubmission_file_/{NAME}": work for name, work in copies.items()}
    write(tmp_path, files | {"w.csv": WORKSHEET.format("Team A", "Team B").encode()})
    command("grade", tmp_path / "in", "--out", tmp_path / "out", *flags)
    assert flags or list(scores(tmp_path / "out")) == ["5", "6", "7"]
    command("export", tmp_path / "out", tmp_path / "w.csv")
    rows = read_csv(tmp_path / "out" / "upload-moodle.csv")
    assert [row["Grade"] for row in rows] == [str(POINTS[1]), str(POINTS[1]), "0"]


def test_a_roster_settles_what_a_wrapping_folder_is(tmp_path):
    names = ["CS101/ann/a.ipynb", "CS101/bo/a.ipynb"]
    assert students(tmp_path, names, known_ids={"bo"}) == ["ann", "bo"]


def test_blackboards_receipt_tells_the_username_from_the_title(tmp_path):
    stem = f"HW_1_ann_lee_{WHEN}"
    write(tmp_path, {f"{stem}.txt": b"Name: Ann Lee (ann_lee)\nAssignment: HW_1\n"})
    assert students(tmp_path, [f"{stem}_a.ipynb"]) == ["ann_lee"]


@pytest.mark.parametrize(
    ("earlier", "later", "score"),
    [
        ("Oct 1, 2026 1005 AM", "Oct 1, 2026 105 PM", str(POINTS[1])),
        ("29 mar 2026 1005", "2 abr 2026 0905", str(POINTS[1])),
        ("1 de oct. de 2026 1005 a. m.", "1 de oct. de 2026 105 p. m.", str(POINTS[1])),
        ("28 juil. 2026 10h05", "2 août 2026 9h05", str(POINTS[1])),
        ("30 novembre 2026 23 h 05", "Dec 1, 2026 1205 AM", str(POINTS[1])),
        ("2026年9月30日 1005", "2026年10月2日 0905", str(POINTS[1])),
        ("05-03-2026 1005", "02-04-2026 0905", "review"),
        ("29 mar 2026 1005", "2 xyz 2026 0905", "review"),
    ],
)
def test_the_later_attempt_is_the_one_that_the_lms_dates_later(
    command, tmp_path, earlier, later, score
):
    other = Work([1])
    other.answer(1)["source"] += "\nmine = 1"
    files = {
        f"1-55 - Ann Lee - {earlier}/a.ipynb": RIGHT,
        f"1-55 - Ann Lee - {later}/a.ipynb": (other.bytes(), 600),
    }
    printed = command("grade", write(tmp_path / "in", files), "--out", tmp_path / "out")
    assert "Read as a download from Brightspace: 1 student (1)" in printed
    assert scores(tmp_path / "out") == {"1": score}


def test_a_folder_of_several_students_goes_to_review(command, tmp_path):
    files = {"ann/mine.ipynb": (ONE, 600), "ann/ragged.ipynb": RIGHT}
    files |= {"late/bo.ipynb": (ONE, 600), "late/cy.ipynb": RIGHT}
    files |= {"Monday.zip": zipped({f"{name}/{NAME}": RIGHT for name in ("di", "ed", "fay")})}
    command("grade", write(tmp_path / "in", files), "--out", tmp_path / "out")
    assert scores(tmp_path / "out") == {"Monday": "review", "ann": str(FULL), "late": "review"}


def test_our_own_solution_is_nobodys_work(command, tmp_path):
    clone = {
        f"solutions/{NAME}": SOLUTION,
        f"solutions/{LESSON.stem}.md": (ROOT / "solutions" / f"{LESSON.stem}.md").read_bytes(),
        f"tests/releases/1.0.0/{NAME}": RIGHT,
        "notebooks/02.ipynb": (ROOT / "notebooks" / "02_lists_from_map.ipynb").read_bytes(),
    }
    files = {
        "ann.zip": zipped(clone | {f"notebooks/{NAME}": BLANK}),
        "bo.zip": zipped(clone | {f"notebooks/{NAME}": BLANK, f"my-lessons/{NAME}": ONE}),
        f"cy/solutions/{NAME}": RIGHT,
        "di/mine.ipynb": SOLUTION,
        f"ed/solutions/{NAME}": SOLUTION,
    }
    command("grade", write(tmp_path / "in", files), "--out", tmp_path / "out")
    expected = {"ann": "0", "bo": str(POINTS[1]), "cy": str(FULL), "di": "review", "ed": "review"}
    assert scores(tmp_path / "out") == expected
    assert "the course's own solution" in grades(tmp_path / "out")["ann"]["note"]


def test_dated_files_in_turn_are_different_students(command, tmp_path):
    for name, content in {"ann_2026_10_05": RIGHT, "cy_2026_10_06": BLANK}.items():
        write(tmp_path, {f"{name}.ipynb": content})
        command("grade", tmp_path / f"{name}.ipynb", "--out", tmp_path / "out")
    assert scores(tmp_path / "out") == {"ann_2026_10_05": str(FULL), "cy_2026_10_06": "0"}


def test_files_without_a_name_in_turn_stop_the_run(command, tmp_path):
    write(tmp_path, {f"ann/{NAME}": RIGHT, f"bo/{NAME}": ONE})
    command("grade", tmp_path / "ann", "--out", tmp_path / "out")
    printed = command("grade", tmp_path / "bo", "--out", tmp_path / "out", status=2)
    assert "bears no student's name" in printed


def test_a_person_on_the_roster_has_one_row_and_one_cell(command, tmp_path):
    roster = b"id,username,name\n101,ann,Ann Lee\n102,bo,Bo Kim\n"
    sheet = b"Student,ID,Lesson 1 (5)\nAnn Lee,101,\nBo Kim,102,\n"
    write(tmp_path, {"r.csv": roster, "s.csv": sheet, "a/ann.ipynb": (ONE, 600)})
    write(tmp_path, {"b/ANN_final_2026-10-05.ipynb": RIGHT, "b/ann_smith.ipynb": BLANK})
    out = tmp_path / "out"
    command("grade", tmp_path / "a", "--out", out, "--roster", tmp_path / "r.csv")
    command("grade", tmp_path / "b", "--out", out)
    assert scores(out) == {"ann": str(FULL), "ann_smith": "0", "bo": "missing"}
    command("export", out, tmp_path / "s.csv")
    assert [row["Lesson 1 (5)"] for row in read_csv(out / "upload-canvas.csv")] == [str(FULL), ""]


@pytest.mark.parametrize("with_roster", [False, True])
@pytest.mark.parametrize("groups", [("Team A", "Team B"), ("Falcons", "Owls")])
def test_a_moodle_groups_mark_goes_to_its_members(command, tmp_path, groups, with_roster):
    files = {f"in/{groups[0]}_7_assignsubmission_file/{NAME}": RIGHT}
    write(tmp_path, files | {"w.csv": WORKSHEET.format(*groups).encode()})
    roster = ["--roster", tmp_path / "w.csv"] * with_roster
    command("grade", tmp_path / "in", "--out", tmp_path / "out", *roster)
    command("export", tmp_path / "out", tmp_path / "w.csv")
    rows = read_csv(tmp_path / "out" / "upload-moodle.csv")
    assert [row["Grade"] for row in rows] == [str(FULL), str(FULL), ""]
    if with_roster:
        assert scores(tmp_path / "out") == {groups[0]: str(FULL), "7": "missing"}


@pytest.mark.parametrize(
    "later",
    [
        "Bo Kim_7_assignsubmission_file/a.ipynb",
        "Ann Lee_8_assignsubmission_file/a.ipynb",
        "annlee_7_501_a.ipynb",
    ],
)
@pytest.mark.parametrize("with_layout", [False, True])
def test_an_id_that_means_someone_else_stops_the_run(command, tmp_path, later, with_layout):
    flags = ["--layout", "moodle" if "/" in later else "canvas"] * with_layout
    write(tmp_path, {"a/Ann Lee_7_assignsubmission_file/a.ipynb": RIGHT, f"b/{later}": ONE})
    command("grade", tmp_path / "a", "--out", tmp_path / "out")
    again = ["grade", tmp_path / "b", "--out", tmp_path / "out", *flags]
    assert "new folder" in command(*again, status=2)
    assert scores(tmp_path / "out") == {"7": str(FULL)}
    command(*again, "--trust-ids")
    assert later.partition("_")[0] in [row["name"] for row in grades(tmp_path / "out").values()]


def test_two_students_of_one_name_stay_two(command, tmp_path):
    files = {f"in/{n}-55 - Ann Lee - Oct 1, 2026 1005 AM/a.ipynb": RIGHT for n in (1, 2)}
    sheet = write(tmp_path, files | {"s.csv": b"Username,Name,HW\nalee,Ann Lee,\n"}) / "s.csv"
    command("grade", tmp_path / "in", "--out", tmp_path / "out", "--roster", sheet)
    assert list(scores(tmp_path / "out")) == ["1", "2"]
    assert "several hand-ins" in command("export", tmp_path / "out", sheet, "--column", "HW")


def test_a_good_copy_settles_a_review_and_a_false_student_can_be_removed(command, tmp_path):
    files = {"ann_11_501_hw.ipynb": ONE, "bo_12_90000502_hw.ipynb": RIGHT[:9000], "hw.ipynb": RIGHT}
    handins, out = write(tmp_path / "in", files), tmp_path / "out"
    assert "such as 11.ipynb" in command("grade", handins, "--out", out, status=2)
    command("grade", handins, "--out", out, "--trust-ids")
    mark_by_hand(out, "hw", 1, score=0)
    assert "--force" in command("remove", out, "hw", status=2)
    assert "no student" in command("remove", out, "nobody", status=2)
    command("remove", out, "hw", "--force")
    assert scores(out) == {"11": str(POINTS[1]), "12": "review"}
    assert not list(out.glob("*/hw"))
    (handins / "hw.ipynb").rename(handins / "12.ipynb")
    command("grade", handins, "--out", out)
    assert scores(out) == {"11": str(POINTS[1]), "12": str(FULL)}


def test_a_notebook_of_another_course_goes_to_review(command, tmp_path):
    work = Work()
    work.notebook["metadata"]["batch_clinic"]["course"] = "Other"
    handins = write(tmp_path / "in", {"ann.ipynb": work.bytes()})
    command("grade", handins, "--out", tmp_path / "out")
    assert "another course, Other" in grades(tmp_path / "out")["ann"]["note"]


@pytest.mark.parametrize(
    ("files", "score", "words"),
    [
        ({"ann_12_25_final.ipynb": RIGHT}, FULL, ""),
        ({"ann_123_456_a.ipynb": RIGHT, "data.csv": b""}, FULL, ""),
        ({".DS_Store": b"\0"}, 0, "no file was submitted"),
        ({"data.csv": b"a"}, 0, "NOT"),
        ({}, 0, "the autograder failed"),
    ],
)
def test_gradescope_always_gets_its_results(command, tmp_path, files, score, words):
    write(tmp_path / "submission", files)
    run_autograder(tmp_path, LESSON.stem, 7)
    results = json.loads((tmp_path / "results" / "results.json").read_text(encoding="utf-8"))
    assert results["score"] == score
    assert words in results["output"] and NAMELESS not in results["output"]
