"""A column of sources is told from a category or a measure by its values."""

import random

import pytest
from datasets import Dataset

from grader import diagnose, kit
from tests.diagnosis.test_whole_data import classifier, found, rows, trainer

WARNED, ADVISED = [("groups-shared", "warning")], [("groups-shared", "advice")]
PEOPLE = [f"{a} {b}" for a in ("Ada", "Chen", "Emil", "Hana") for b in ("Roy", "Sato", "Diaz")]


def report_with(value, name="c0", count=60, container=Dataset.from_list, shuffle=True):
    """`value` gives the column's cell from a row's number, and the row."""
    some = [{**row, name: value(number, row)} for number, row in enumerate(rows(count))]
    if shuffle:
        random.Random(0).shuffle(some)
    cut = count * 2 // 3
    return diagnose(trainer(container(some[:cut]), container(some[cut:])))


@pytest.mark.parametrize("name", ["patient_id", "customer", "user_id", "author"])
def test_the_name_makes_no_difference(name):
    report = report_with(lambda n, _: n // 5, name)
    assert found(report) == WARNED and "is a guess" in report.findings[0].message
    assert not found(report_with(lambda n, _: n // 5, name, shuffle=False))


COLUMNS = {
    "codes": (lambda n, _: f"P{n // 4:03}", WARNED),
    "long numbers": (lambda n, _: 48_213 + 977 * (n // 3), WARNED),
    "ids with gaps": (lambda n, _: None if n % 20 == 19 else n // 4, WARNED),
    "people's names": (lambda n, _: PEOPLE[n // 5], ADVISED),
    "languages": (lambda n, _: ["en", "de", "fr", "sw", "hi", "ja"][n % 6], []),
    "numbered categories": (lambda n, _: n % 7, []),
    "topics": (lambda _, row: kit.TOPICS[row["label"]], []),
    "one source that has half of the rows": (lambda n, _: f"site{n % 2 and n // 6}", []),
    "lengths": (lambda _, row: 100 + len(row["input_ids"]), []),
    "ages": (lambda n, _: 30 + n % 15, []),
    "years": (lambda n, _: 2001 + n % 15, []),
    "dates": (lambda n, _: f"2024-03-{1 + n % 15:02}", []),
    "row numbers": (lambda n, _: n, []),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_sources_categories_and_measures(kind):
    value, expected = COLUMNS[kind]
    assert found(report_with(value)) == expected


def test_a_list_of_rows_is_read_too():
    assert found(report_with(lambda n, _: n // 5, container=list)) == WARNED


def test_a_few_large_groups_are_a_category_unless_named_as_sources():
    assert not found(report_with(lambda n, _: n % 12, "language", count=240))
    assert found(report_with(lambda n, _: n % 12, "speaker", count=240)) == WARNED


def test_names_that_give_the_label_away_are_a_warning():
    some = [{**row, "c0": PEOPLE[n % 12], "label": n % 2} for n, row in enumerate(rows(60))]
    report = diagnose(trainer(Dataset.from_list(some[:40]), Dataset.from_list(some[40:])))
    assert found(report) == WARNED and "give the label away" in report.findings[0].message


def test_the_inbox_of_lesson_12_split_by_row():
    tokenizer = kit.bert_tokenizer()
    inbox = kit.signed_messages(40).map(lambda row: tokenizer(row["text"]))
    splits = inbox.train_test_split(0.25, seed=0)
    report = diagnose(trainer(splits["train"], splits["test"], classifier(num_labels=2)))
    assert ("groups-shared", "customer") in [(f.cause, f.column) for f in report.problems]
