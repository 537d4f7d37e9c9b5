"""Results that earlier releases made, with marks from the formgrader, open whole."""

import os
import zipfile
from datetime import datetime
from pathlib import Path

from grader import course
from tests.grading.handins import feedback, grades, read_csv, write

NINE = course.find_lesson("09")


def unpack(release, folder):
    with zipfile.ZipFile(Path(__file__).with_name(f"folder_{release}.zip")) as archive:
        for entry in archive.infolist():
            saved = datetime(*entry.date_time).timestamp()
            os.utime(archive.extract(entry, folder), (saved, saved))
    return folder / "results"


def marks(out, but=None):
    tables = read_csv(out / "grades.csv"), read_csv(out / "exercises.csv")
    return [
        [row | {"note": "", "mistake": ""} for row in table if row["student"] != but]
        for table in tables
    ]


def test_a_folder_of_1_0_0(command, tmp_path):
    out = unpack("1.0.0", tmp_path)
    before = marks(out)
    sheet = write(tmp_path, {"s.csv": b"Username,HW\nann,\nbo,\ncy,\ndi,\n"}) / "s.csv"
    command("export", out, sheet, "--lesson", "01", "--column", "HW")
    assert [row["HW"] for row in read_csv(out / "upload-grades.csv")] == ["12", "11.5", "5", ""]
    assert marks(out) == before
    printed = command("grade", tmp_path / "handins", "--out", out)
    assert "Notebooks run: 3." in printed and "Changed" not in printed
    assert marks(out) == before
    assert "changed" not in (out / "grades.csv").read_text(encoding="utf-8")
    assert "Name the stage." in feedback(out, "ann", NINE)
    assert "was 11.5 of 12, now 13.5 of 12" in command(
        "mark", out, "bo", "01.6", "--extra-credit", "2"
    )


def test_a_folder_of_1_1_0(command, tmp_path):
    """13's PDF and 14's damaged second file were settled by hand. 15 changed a marked answer."""
    out = unpack("1.1.0", tmp_path)
    before, uploaded = marks(out, but="15"), read_csv(out / "upload-moodle.csv")
    assert "to review: 15" in command("export", out, tmp_path / "worksheet.csv", "--lesson", "01")
    assert marks(out, but="15") == before
    assert read_csv(out / "upload-moodle.csv")[:4] == uploaded[:4]
    assert read_csv(out / "upload-moodle-edited-1.csv") == uploaded

    printed = command("grade", tmp_path / "handins", "--out", out)
    assert "Notebooks run: 4." in printed and "Changed" not in printed
    assert marks(out, but="15") == before
    assert "Name the <em>stage</em>." in feedback(out, "11", NINE)
    assert f"was review, now {uploaded[4]['Grade']} of 12" in command(
        "mark", out, "15", "01", "keep"
    )
    assert "5 pages" in command("feedback", out, "--lesson", "01")
    assert list(grades(out)) == ["11", "12", "13", "14", "15", "16"]
