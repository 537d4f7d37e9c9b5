import re
from collections import Counter
from unittest.mock import Mock

import IPython
import pytest

import grader
from grader import course
from grader.diagnosis.causes import CAUSES
from grader.errors import UserError
from grader.practice import admission, memory, rounds


def number_of(patient, *, right=True):
    return next(n for n, c in enumerate(patient._choices, 1) if (c is patient._cause) == right)


def test_a_patient_is_shown_checked_named_and_cured(capsys):
    patient = grader.patient("01")
    shown = capsys.readouterr().out
    assert "def patient_" in shown and patient._cause.id not in shown
    assert len(re.findall(r"(?m)^  \d\. ", shown)) == 5

    exec(patient.code, {"patient": patient, "__name__": "__main__"})
    shown = capsys.readouterr().out
    assert "Not cured" in shown and patient._cause.title not in shown

    patient.check(patient._notes.twin())
    patient.name(number_of(patient))
    assert "Discharged" in capsys.readouterr().out and not memory.FILE.exists()


def test_no_second_choice_is_half_right():
    for _ in range(20):
        offered = {choice.id for choice in admission.admit(CAUSES["no-labels"])._choices}
        assert "no-labels" in offered and not offered & {"trainer-dropped-column", "string-labels"}
    assert set().union(*admission._LOOKALIKES) <= set(CAUSES)


@pytest.mark.parametrize(
    ("cell", "replaces"), [("patient.edit()\n", True), ("mine = 1\npatient.edit()", False)]
)
def test_edit_never_replaces_a_cell_that_holds_work(monkeypatch, cell, replaces):
    patient, shell = grader.patient(), Mock(user_ns={"In": [cell]})
    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)
    patient.edit()
    shell.set_next_input.assert_called_once_with(patient.code, replace=replaces)


def test_an_earlier_patients_cell_does_not_stop_run_all(capsys):
    earlier = grader.patient("05")
    exec(earlier.code, {"patient": grader.patient("05")})
    assert "an earlier patient's code" in capsys.readouterr().out


def test_patients_keep_to_their_lessons_and_vary():
    def lessons(*named, **limit):
        return Counter(grader.patient(*named, **limit)._cause.lesson[:2] for _ in range(60))

    assert set(lessons("05", 8)) == {"05", "08"}
    assert set(lessons(up_to="03")) == {"01", "02", "03"}
    assert lessons("06", up_to="05").most_common(1)[0][0] == "06"
    assert len({grader.patient("03").code for _ in range(5)}) == 5


BEFORE_THE_PROJECT = [lesson for lesson in course.lessons() if lesson.number != "19"]


@pytest.mark.parametrize("lesson", BEFORE_THE_PROJECT, ids=lambda lesson: lesson.number)
def test_each_lesson_ends_with_a_patient_that_it_has_taught(lesson):
    cells = [cell for cell in lesson.notebook()["cells"] if cell["cell_type"] == "code"]
    assert cells[-2]["metadata"]["batch_clinic"]["role"] == "demo"
    for _ in range(10):
        exec(cells[-2]["source"], names := {"grader": grader})
        assert "01" <= names["patient"]._cause.lesson[:2] <= lesson.number


def test_a_missed_cause_comes_back_until_it_is_named_at_once():
    patient = grader.patient()
    patient.name(number_of(patient, right=False))
    patient.name(number_of(patient))
    admission._seen.clear()  # a new kernel
    again = [p for p in (grader.patient() for _ in range(40)) if p._cause is patient._cause]
    assert len(again) >= 5
    again[-1].name(patient._cause.id)
    assert memory.missed() == set()


def placed(ward):
    return [ward.next() for _ in range(ward._size)]


def test_placement_says_which_lessons_to_take(capsys):
    ward = grader.placement(up_to="10")
    patients = {patient._cause.lesson[:2]: patient for patient in placed(ward)}
    assert sorted(map(int, patients)) == list(range(1, 11))
    patients["02"].reveal()
    for lesson, patient in patients.items():
        patient.cured = lesson != "06"
        patient.name(number_of(patient))
    capsys.readouterr()
    ward.next()
    advice = dict(re.findall(r"(?m)^([\w ]+): (.*)", capsys.readouterr().out))
    assert re.findall(r"\d\d", advice["Take"]) == ["02", "06"]
    assert "05 " in advice["Got right"] and "11 " in advice["Not tested"]


def test_placement_tries_every_lesson_that_has_a_patient_and_nothing_untaught():
    lessons = {cause.lesson for cause in admission.teachable()}
    assert sorted(p._cause.lesson for p in placed(grader.placement())) == sorted(lessons - {""})


def test_placement_in_a_few_lessons_tries_each_and_no_fault_twice():
    causes = [patient._cause for patient in placed(grader.placement("10", up_to="15"))]
    assert len(set(causes)) == 10 and {int(c.lesson[:2]) for c in causes} == set(range(10, 16))
    few = sorted(patient._cause.id for patient in placed(grader.placement("03", up_to="04")))
    assert few == ["device-mismatch", "extra-dimension", "tensor-to-numpy"]


def test_a_missed_fault_that_no_lesson_teaches_sends_nobody_to_a_lesson(capsys):
    ward = rounds.Round(1, lambda: CAUSES["rows-overwritten"], places=False)
    ward.next().reveal()
    ward.result()
    shown = capsys.readouterr().out
    assert "Missed, and in no lesson" in shown and "Take:" not in shown and ".ipynb" not in shown


def test_the_practice_notebook_runs_from_top_to_bottom_and_has_no_points(capsys):
    [practice] = [each for each in course.ours().notebooks() if each.stem == "practice"]
    names = {}
    for cell in practice.notebook()["cells"]:
        if cell["metadata"].get("batch_clinic", {}).get("role") in ("setup", "demo"):
            exec(cell["source"], names)
    shown = capsys.readouterr().out
    # After Run All, `patient` must be the only one on the page.
    assert re.findall(r"✚ (Patient \d+)", shown) == [repr(names["patient"])]
    assert not practice.exercises


def test_a_round_judges_no_patient_that_was_only_shown(capsys):
    ward = grader.mixed_round(up_to="02", size=2)
    ward.next()
    ward.result()
    assert "No result yet" in capsys.readouterr().out
    ward.next(), ward.next()
    assert "0 right  of 2 seen" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: grader.patient("42"), "These have some: 01"),
        (lambda: grader.patient(["01"]), "by its number"),
        (lambda: grader.placement("42"), "no patient"),
        (lambda: grader.placement("05", up_to="03"), "no lesson from 05"),
        (lambda: grader.mixed_round("five"), "by its number"),
        (lambda: grader.mixed_round(size=0), "1 to 100"),
        (lambda: grader.patient().name(6), "1 to 5"),
        (lambda: grader.patient().check(None), "function itself"),
    ],
)
def test_bad_input_gets_a_sentence(call, cause):
    with pytest.raises(UserError, match=cause):
        call()
