"""A roster reads the same however it was saved."""

import openpyxl
import pytest

from grader.errors import UserError
from grader.grading.intake.roster import match, read_roster

PLAIN = "id,name\n101,Zoë One\n102,José Two\n"
NAMES = {"101": "Zoë One", "102": "José Two"}


def names(tmp_path, content, students=("101",)):
    path = tmp_path / "roster.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return match(read_roster(path), students)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace(",", ";").encode("cp1252"),
        PLAIN.replace("\n", "\r"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "Class list,\n,\n Student ID , Full name ,,\n\n101.0, Zoë One\n'102,José Two\nTotal,2\n",
        "Last name,First name,ID number\nOne,Zoë,101\nTwo,José,102\n",
        "Student,ID,SIS User ID\n  Points Possible,,\nZoë One,101,a\nJosé Two,102,b\n",
        "Identifier,Full name\nParticipant 101,Zoë One\nParticipant 102,José Two\n",
        "id,username,name\n1,101,Zoë One\n2,102,José Two\n",
    ],
)
def test_saved_any_way(tmp_path, content):
    assert names(tmp_path, content) == NAMES


def test_a_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    for row in [["ID", "Name"], [101, "Zoë One"], [102.0, "José Two"]]:
        book.active.append(row)
    book.save(tmp_path / "roster.xlsx")
    assert match(read_roster(tmp_path / "roster.xlsx"), []) == NAMES


def test_ids_match_without_zeros_case_or_domain(tmp_path):
    roster = "id,email,name\n7,,A\n8,B.Two@example.org,B\n"
    assert names(tmp_path, roster, ["007", "b.two"]) == {"007": "A", "b.two": "B"}


def test_a_bare_list_of_ids(tmp_path):
    assert names(tmp_path, "101\n102\n") == {"101": "", "102": ""}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("id,name\n", "lists no students"),
        ("101,A\n102,B\n", "no column of student ids"),
        ("id,name\n101,A\n101,B\n", "gives the id 101 to 2"),
        ("id,name\n1.23457E+11,A\n", "rounded the id"),
        (b"\xd0\xcf\x11\xe0", "neither CSV nor .xlsx"),
    ],
)
def test_refusals_name_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        names(tmp_path, content)
