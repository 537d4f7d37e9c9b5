"""Feedback goes back under the names by which each LMS's importer finds a student."""

import re
import zipfile

import pytest

from tests.grading.handins import Work, feedback, write

RIGHT, ONE = Work().bytes(), Work([1]).bytes()


def moodle_reads(name):
    """As mod/assign/feedback/file/importziplib.php does, old or new."""
    _, participant, kind, plugin, _ = name.split("_", 4)
    assert (kind, plugin) == ("assignsubmission", "file") and "/" not in name
    return participant


def canvas_reads(name):
    """As infer_comment_context_from_filename does: the user and the attachment."""
    parts = [part for part in name.split("_") if part != "LATE"]
    return tuple(parts[1:3] if parts[0] == "anon" else filter(str.isdigit, parts))[:2]


def brightspace_reads(name):
    return name.rpartition("/")[0]


@pytest.mark.parametrize(
    ("lms", "reads", "files", "expected"),
    [
        (
            "moodle",
            moodle_reads,
            [
                "A_7 Lee_11_assignsubmission_file_/a.ipynb",
                "Participant_12_assignsubmission_file_a.ipynb",
            ],
            {"11": "11", "12": "12"},
        ),
        ("moodle", moodle_reads, ["Team A_3_assignsubmission_file/a.ipynb"], {"3": "Team A"}),
        (
            "canvas",
            canvas_reads,
            ["lee_2_11_500_a.ipynb", "lee_2_LATE_11_501_a.ipynb", "anon_aB3_502_a.ipynb"],
            {("11", "501"): "11", ("aB3", "502"): "aB3"},
        ),
        (
            "brightspace",
            brightspace_reads,
            [f"1-55 - Ann Lee - Oct {day}, 2026 1005 AM/a.ipynb" for day in (9, 10)],
            {"1-55 - Ann Lee - Oct 10, 2026 1005 AM": "1"},
        ),
    ],
)
def test_each_page_goes_to_its_own_student(command, tmp_path, lms, reads, files, expected):
    out = tmp_path / "out"
    command("grade", write(tmp_path / "in", dict.fromkeys(files, ONE)), "--out", out)
    command("feedback", out)
    with zipfile.ZipFile(out / f"feedback-{lms}.zip") as archive:
        pages = {reads(name): archive.read(name).decode() for name in archive.namelist()}
    assert pages == {key: feedback(out, student) for key, student in expected.items()}


def test_only_final_marks_go_out(command, tmp_path):
    files = {"ann_11_501_a.ipynb": RIGHT, "bo_12_502_a.pdf": b"%PDF", "13.ipynb": RIGHT}
    out = tmp_path / "out"
    command("grade", write(tmp_path / "in", files), "--out", out)
    printed = command("feedback", out)
    assert "1 page" in printed and "to review: 12" in printed
    assert re.search("in a download: 13", printed)
    command("mark", out, "12", "01", "0", "--comment", "Send the notebook.")
    assert "would overwrite" in command(
        "feedback", out, "--out", tmp_path / "in/13.ipynb", status=2
    )
    assert "kept as" not in command("feedback", out)
    with zipfile.ZipFile(out / "feedback-canvas.zip") as archive:
        assert len(archive.namelist()) == 2
        assert b"Send the notebook." in archive.read("bo_12_502_feedback-01.html")


def test_an_lms_without_a_bulk_upload_is_named(command, tmp_path):
    files, out = {"HW_ann_attempt_2026-10-01-10-00-00_a.ipynb": ONE}, tmp_path / "out"
    command("grade", write(tmp_path / "in", files), "--out", out)
    assert "no bulk upload of feedback files to Blackboard" in command("feedback", out)
    with zipfile.ZipFile(out / "feedback.zip") as archive:
        assert archive.namelist() == ["ann/feedback-01.html"]
