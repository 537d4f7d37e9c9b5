"""A roster reads the same however it was saved."""

import openpyxl
import pytest

from grader.errors import UserError
from grader.grading.intake.roster import match, read_roster
from grader.grading.intake.tables import read_tables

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


def test_a_file_that_a_form_named_after_its_sender(tmp_path):
    assert names(tmp_path, PLAIN, ["Untitled3 - Zoë One"])["Untitled3 - Zoë One"] == "Zoë One"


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


@pytest.mark.parametrize(
    "content",
    [
        "Student ID Number,Name\n101,Zoë One\n102,José Two\n",
        PLAIN + "Total students: 2,\n",
        PLAIN + "\nPrinted: 1 October\n",
        "Student,UIN\nZoë One,101\nJosé Two,102\n",
        "Student,Section ID,Banner ID\nZoë One,7,101\nJosé Two,7,102\n",
        "OrgDefinedId,First Name,Last Name\n#101,Zoë,One\n#102,José,Two\n",
        "LastName,FirstName,ID,Section\nPoints Possible,,,\nOne,Zoë,101,A\nTwo,José,102,A\n",
        "Identificativo,Nome completo\nPartecipante101,Zoë One\nPartecipante102,José Two\n",
        "Идентификатор;Имя;Максимум\nУчастник101;Zoë One;5,00\nУчастник102;José Two;5,00\n",
    ],
)
def test_ordinary_rosters(tmp_path, content):
    assert names(tmp_path, content) == NAMES


@pytest.mark.parametrize("surname", ["Mean", "Count", "Total", "Average"])
@pytest.mark.parametrize(
    "content",
    [
        "Last name,First name,ID\nOne,Zoë,101\n{},Bo,102\nMean,,\nTotal,,2\n",
        "Surname,ID,Quiz\nOne,101,4\n{},102,5\nMean,,4.5\nCount,2,\n",
    ],
)
def test_a_surname_is_no_summary_row(tmp_path, capsys, content, surname):
    found = names(tmp_path, content.format(surname))
    assert list(found) == ["101", "102"] and surname in found["102"]
    assert "not taken for students: Mean; " in capsys.readouterr().out


def test_a_sheet_of_notes_is_passed_over_and_formatting_costs_nothing(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes for the term"])
    book.active.append(["Ask about the room"])
    sheet = book.create_sheet("Class")
    for row in [["ID", "Name"], [101, "Zoë One"], [102, "José Two"]]:
        sheet.append(row)
    sheet["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "roster.xlsx")
    assert match(read_roster(tmp_path / "roster.xlsx"), []) == NAMES
    assert [len(row) for row in read_tables(tmp_path / "roster.xlsx")[1].rows] == [2, 2, 2]


LEGACY = {
    **dict.fromkeys(["cp1252", "mac_roman", "cp850"], "José Núñez"),
    **dict.fromkeys(["cp1250", "iso8859_2"], "Małgorzata Wiśniewska"),
    **dict.fromkeys(["cp1251", "koi8_r", "cp866"], "Анна Смирнова"),
    **{"cp1253": "Μαρία Νικολάου", "cp1254": "Ayşe Yılmaz", "cp1255": "שרה לוי"},
    **{"cp932": "山田 太郎", "gbk": "王伟", "big5": "陳大文", "cp949": "김민준"},
}


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_encoding_is_announced_and_can_be_given(tmp_path, capsys, encoding):
    path, name = tmp_path / "roster.csv", LEGACY[encoding]
    path.write_bytes(f"id,name\n101,{name}\n".encode(encoding))
    read_roster(path)
    assert "give --encoding" in capsys.readouterr().out
    assert read_roster(path, encoding)[0].name == name
    path.write_text(f"id,name\n101,{name}\n", encoding="utf-8")
    assert read_roster(path, encoding)[0].name == name


def test_an_id_that_two_people_could_have_matches_neither(tmp_path):
    roster = "email,name\nann@a.example,A\nann@b.example,B\n"
    assert "ann" not in names(tmp_path, roster, ["ann"])
    assert "102" not in names(tmp_path, "id,sid,name\n101,102,A\n5,6,B\n", ["101", "5", "102"])
