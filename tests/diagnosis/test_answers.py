"""Extractive question answering and multiple choice."""

import pytest
import transformers as tf
from datasets import Dataset

from grader import diagnose, kit
from tests.diagnosis.test_whole_data import found, trainer

ANSWER = "San Sebastián"


def questions(place, max_length=200, column="answers"):
    tokenizer, made = kit.bert_tokenizer(), []
    for number, text in enumerate(kit.texts(24)):
        context = f"{text} I write from {ANSWER} today."
        row = tokenizer("Where from?", context, truncation="only_second", max_length=max_length)
        whole, first = tokenizer("Where from?", context), context.rindex(ANSWER)
        ends = [
            whole.char_to_token(at, sequence_index=1) for at in (first, first + len(ANSWER) - 1)
        ]
        start, end = place(number, *ends)
        answers = {"text": [ANSWER], "answer_start": [first]}
        made.append({**row, "start_positions": start, "end_positions": end, column: answers})
    model = tf.AutoModelForQuestionAnswering.from_config(kit.tiny_bert().config)
    return diagnose(trainer(Dataset.from_list(made), model=model))


MISPLACED = {
    "the end one too far": lambda n, start, end: (start, end + 1),
    "counted in the context alone": lambda n, start, end: (start - 5, end - 5),
    "swapped in one late row": lambda n, start, end: (end, start) if n == 22 else (start, end),
    "past the row in one late row": lambda n, start, end: (start, 500 if n == 22 else end),
    "never found": lambda n, start, end: (0, 0),
}


@pytest.mark.parametrize("name", MISPLACED)
def test_misplaced_answers(name):
    assert found(questions(MISPLACED[name])) == [("answer-misplaced", "warning")]


def test_answers_are_known_by_their_form_under_any_name():
    report = questions(MISPLACED["the end one too far"], column="c0")
    assert "other words than the answer" in report.findings[0].message


def test_an_answer_that_truncation_cut_off():
    report = questions(lambda n, start, end: (start, end), max_length=24)
    assert found(report) == [("answer-misplaced", "warning")]


@pytest.mark.parametrize("answered", [1, 2, 6])
def test_some_rows_may_have_no_answer(answered):
    assert not found(questions(lambda n, *ends: (0, 0) if n % answered else ends))


def choosing(collator, counts=lambda n: 4, flat=False, **padding):
    tokenizer, made = kit.bert_tokenizer(), []
    for number, text in enumerate(kit.texts(24)):
        choices = ["a seat", "a very late train", "a bag", "money back"][: counts(number)]
        row = tokenizer([text] * len(choices), choices, **padding)
        made.append({name: cell[0] if flat else cell for name, cell in row.items()} | {"label": 1})
    model = tf.AutoModelForMultipleChoice.from_config(kit.tiny_bert().config)
    return diagnose(Dataset.from_list(made), collator(tokenizer), model)


BADLY_COLLATED = {
    "no padding at all": lambda: choosing(lambda _: tf.default_data_collator),
    "padded within each row": lambda: choosing(tf.DataCollatorWithPadding, padding=True),
    "one row with fewer": lambda: choosing(
        tf.DataCollatorForMultipleChoice, lambda n: 4 - (n == 22)
    ),
    "one row for each choice": lambda: choosing(tf.DataCollatorWithPadding, flat=True),
}


@pytest.mark.parametrize("name", BADLY_COLLATED)
def test_badly_collated_choices(name):
    assert [f.cause for f in BADLY_COLLATED[name]().problems] == ["choices-not-collated"]


def test_choices_of_one_width_need_no_special_collator():
    fixed = {"padding": "max_length", "max_length": 24, "truncation": "only_first"}
    assert choosing(lambda _: tf.default_data_collator, **fixed).ok
