"""What the class page and the feedback pages say."""

import pytest
from bs4 import BeautifulSoup

from grader import course
from grader.grading.results.safe import clean_html
from tests.grading.habits import WRONG
from tests.grading.handins import POINTS, Work, feedback, mark_by_hand, write

NINE = course.find_lesson("09")


def table_under(out, title):
    page = BeautifulSoup((out / "class.html").read_text(encoding="utf-8"), "html.parser")
    table = page.find("h3", string=title).find_next("tbody")
    return [[cell.get_text(" ").split() for cell in row("td")] for row in table("tr")]


def test_the_pages_of_a_class_with_work_settled_by_hand(command, tmp_path):
    work = Work([1])
    work.answer(2)["source"] = WRONG[2]
    work.add("def my_helper(): ...", after=work.test(1))
    files = {
        "ann.ipynb": work.bytes(),
        "bo.pdf": b"%PDF",
        "cy.pdf": b"%PDF",
        "ed.ipynb": work.bytes(),
    }
    handins, out = write(tmp_path / "in", files), tmp_path / "out"
    roster = write(tmp_path, {"r.csv": b"ann\nbo\ncy\ndi\n"}) / "r.csv"
    command("grade", handins, "--out", out, "--roster", roster)
    for exercise, points in POINTS.items():
        mark_by_hand(out, "bo", exercise, score=points)
    mark_by_hand(out, "cy", 1, comment="Send the notebook itself.")
    command("grade", handins, "--out", out)

    attention = {row[0][0] for row in table_under(out, "Needs your attention")}
    assert attention == {"cy", "di", "ed"}
    counts = {row[0][0]: row[2:] for row in table_under(out, "Exercises, hardest first")}
    assert counts["01.2"] == [["1"], ["2"], ["0"]]
    assert "def my_helper" in feedback(out, "ann")
    assert "cell again" not in feedback(out, "ann")
    assert "grader.hint" not in feedback(out, "ann")
    assert "Send the notebook itself." in feedback(out, "cy")


def test_an_answer_that_a_limit_stopped_is_brought_to_attention(command, tmp_path):
    work, out = Work(()), tmp_path / "out"
    hoard = "hoard = []\n    while True:\n        hoard.append(b'x' * 2**20)"
    work.answer(3)["source"] = f"def make_collator(tokenizer):\n    {hoard}"
    command("grade", write(tmp_path / "in", {"ann.ipynb": work.bytes()}), "--out", out)
    ((_, status, why),) = table_under(out, "Needs your attention")
    assert (status, why[0], why[-1]) == (["graded"], "01.3:", "--memory")


def test_the_mean_is_of_like_totals(command, tmp_path):
    files = dict.fromkeys(["ann.ipynb", "bo.ipynb"], Work(None, NINE).bytes())
    handins, out = write(tmp_path / "in", files), tmp_path / "out"
    command("grade", handins, "--out", out)
    for student, words in {"ann": "<b>12</b>mean, of 12", "bo": "<b>15</b>mean, of 15"}.items():
        mark_by_hand(out, student, 5, score=3, lesson=NINE)
        command("grade", handins, "--out", out)
        assert words in (out / "class.html").read_text(encoding="utf-8")


def test_a_check_that_a_person_has_overruled_is_not_shown(command, tmp_path):
    work, out = Work([1, 3]), tmp_path / "out"
    work.answer(2)["source"] = WRONG[2]
    command("grade", write(tmp_path / "in", {"ann.ipynb": work.bytes()}), "--out", out)
    assert [feedback(out, "ann").count(words) for words in ("✗ Not yet", "✓ Passed")] == [1, 2]
    command("mark", out, "ann", "01.2", "0.5")
    assert "✗ Not yet" in feedback(out, "ann")
    command("mark", out, "ann", "01.2", "full", "--overwrite")
    command("mark", out, "ann", "01.1", "0")
    assert [feedback(out, "ann").count(words) for words in ("✗ Not yet", "✓ Passed")] == [0, 1]
    assert "0 of 1 point," in feedback(out, "ann")


def test_feedback_keeps_the_pictures_and_sounds_of_the_checks(command, tmp_path):
    lessons = {"img": course.find_lesson("14"), "audio": course.find_lesson("15")}
    files = {f"ann/{lesson.path.name}": Work([1], lesson).bytes() for lesson in lessons.values()}
    command("grade", write(tmp_path / "in", files), "--out", tmp_path / "out")
    for tag, lesson in lessons.items():
        page = BeautifulSoup(feedback(tmp_path / "out", "ann", lesson), "html.parser")
        assert page.select(f".picture {tag}[src]")
        assert all(found["src"].startswith("data:") for found in page.select("[src]"))


@pytest.mark.parametrize(
    "markup",
    [
        '<img src="https://example.org/a.png" alt="a > b">',
        '<img src="a.png" onerror="alert(1)" title=\' src="x"\'>',
        '<img src="data:image/svg+xml;base64,PHN2Zz4=">',
        '<img srcset="a.png 2x">',
        '<audio controls autoplay src="data:text/html;base64,PHA+"></audio>',
        '<audio><source src="a.mp3"></audio><video poster="a.png"></video>',
    ],
)
def test_no_other_picture_or_sound_gets_through(markup):
    assert clean_html(markup) == ""
