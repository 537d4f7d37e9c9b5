"""One case on each side of the thresholds that judge a dataset as a whole."""

import pytest
import transformers as tf
from datasets import Dataset

from grader import diagnose, kit
from tests.diagnosis.test_answers import questions
from tests.diagnosis.test_whole_data import classifier, found, loader, trainer


def made(labels, first=2000, words=lambda number: []):
    return [
        {"input_ids": [101, first + number, *words(number), 102], "label": label}
        for number, label in enumerate(labels)
    ]


def in_runs(rows, runs):
    return diagnose(loader(made(number * runs // rows % 2 for number in range(rows))))


def one_class_stream(rows):
    return diagnose(loader(Dataset.from_list(made([1] * rows)).to_iterable_dataset()))


def unknown(rows, known):
    data = made([0, 1] * 10, words=lambda number: [100 if number < rows else 1500] + [1501] * known)
    return diagnose(loader(data))


def all_alike(rows):
    return diagnose(loader([{**row, "input_ids": [101, 2000, 102]} for row in made(range(rows))]))


def unseen(rows, of):
    scored = made([2] * rows + [number % 2 for number in range(of - rows)], first=5000)
    return diagnose(trainer(made([0, 1] * 50), scored, classifier(num_labels=3)))


def logits(rows):
    tokenizer = kit.gpt2_tokenizer(pad=True)
    texts = [
        [*range(number + 1, number + 10), tokenizer.eos_token_id] for number in range(rows + 8)
    ]
    data = [{"input_ids": ids, "labels": ids} for ids in texts]
    parts = kit.tiny_gpt2(n_embd=4), tf.DataCollatorForSeq2Seq(tokenizer), lambda _: {}
    return diagnose(trainer(data[:8], data[8:], *parts))


def misplaced(rows):
    return questions(lambda number, start, end: (start, end + (number < rows)))


def answered(rows):
    return questions(lambda number, *ends: ends if number < rows else (0, 0))


EDGES = {
    "changes of class": ("sorted-by-class", in_runs, (80, 10), (80, 12)),
    "rows in order": ("sorted-by-class", in_runs, (16, 2), (14, 2)),
    "a stream's opening": ("sorted-by-class", one_class_stream, (1000,), (999,)),
    "unknown share": ("unknown-tokens", unknown, (20, 8), (20, 9)),
    "unknown count": ("unknown-tokens", unknown, (10, 0), (9, 0)),
    "rows alike": ("duplicate-rows", all_alike, (8,), (7,)),
    "unseen share": ("split-lacks-classes", unseen, (5, 20), (5, 21)),
    "unseen by chance": ("split-lacks-classes", unseen, (3, 11), (3, 12)),
    "logits": ("logits-kept", logits, (50,), (49,)),
    "misplaced share": ("answer-misplaced", misplaced, (5,), (4,)),
    "answered share": ("answer-misplaced", answered, (2,), (3,)),
}


@pytest.mark.parametrize("name", EDGES)
def test_just_past_and_just_short(name):
    cause, build, past, short = EDGES[name]
    assert [found_cause for found_cause, _ in found(build(*past))] == [cause]
    assert not found(build(*short))


def test_logits_are_a_warning_from_2_gb():
    assert [found(logits(rows))[0][1] for rows in (994, 995)] == ["advice", "warning"]
