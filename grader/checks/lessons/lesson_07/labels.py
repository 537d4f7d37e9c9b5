"""Class labels from a messy file."""

from typing import Any

from datasets import Dataset, load_dataset
from transformers import DataCollatorWithPadding

import grader
from grader import kit
from grader.checks import expect
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.columns import plain

ROWS = 24
OLD_TYPE = (
    "If your function does return integers, `map` has put them back into the column's old type. "
    "Write them under a new name and remove the old column, or use `cast_column` afterwards."
)
ADVICE = {
    "string-labels": OLD_TYPE,
    "label-dtype": OLD_TYPE,
    "missing-values": "A row with no label has nothing to teach, and must go.",
    "label-out-of-range": "A model counts its classes from 0 to `num_labels - 1`, and one stray "
    "number is enough to end a run.",
}


def _table(texts: list[str], labels: list[Any]) -> Dataset:
    """Through a real file, since the reader is what makes the `None`s and the floats."""
    path = kit.write_csv({"text": texts, "label": labels})
    with kit.scratch_cache():
        return load_dataset("csv", data_files=path, split="train")


@exercise(
    "07.4",
    title="Names into numbers",
    points=3,
    answer="number_topics",
    hints=(
        "Try your function on `typed`, with `list(kit.TOPICS)`. Which values does it trip over? "
        "Once it runs, print the result's `features`.",
        "Three things: `None` has no topic, a name may differ in case or spacing, and `map` turns "
        "numbers back into text when it writes them to a text column.",
        "`filter` out the `None`s first. Look up `name.strip().lower()`, return it under the new "
        'name `labels`, and pass `remove_columns="label"` to `map`.',
    ),
    why="Each topic has one number, fixed by your list rather than by what a file happens to "
    "hold, and the column really stores integers.",
)
def _names(trial: Trial) -> None:
    topics = list(kit.TOPICS)
    while topics == sorted(topics):
        trial.rng.shuffle(topics)
    texts = kit.texts(ROWS, trial.seed())
    classes = [index % len(topics) for index in range(ROWS)]
    trial.rng.shuffle(classes)
    wanted = dict(zip(texts, classes, strict=True))
    names = [topics[number] for number in classes]
    slips = ("{} ".format, " {}".format, str.upper, str.title)
    for row, slip in zip(trial.rng.sample(range(ROWS // 2), len(slips)), slips, strict=True):
        names[row] = slip(names[row])
    for row, blank in zip(trial.rng.sample(range(ROWS // 2, ROWS), 2), ("", "N/A"), strict=True):
        names[row] = blank
        del wanted[texts[row]]
    spelling = (
        "unknown-spelling",
        "Some names have capitals or stray spaces, and some are `None`.",
    )
    blank_cell = ("missing-values", "A blank cell is read as `None`, which is not a string.")
    table = _table(texts, names)
    cleaned = trial.call(
        table, topics, known={ValueError: spelling, KeyError: spelling, AttributeError: blank_cell}
    )
    rule = f"A label is the name's position in `topics`, which here is `{topics}`."
    _expect_cleaned(cleaned, table, wanted, len(topics), rule)


@exercise(
    "07.5",
    title="Codes into classes",
    points=3,
    answer="number_codes",
    hints=(
        "Try your function on `from_csv([1, 4, '', 99])` with 4 classes, and print the labels "
        "that come back. Check their type, their smallest value and their largest.",
        "`int()` is undone, because the column stores floats. The file's class 1 is the model's "
        "class 0. And a code outside 1 to `num_labels` is no class at all.",
        'Filter on `row["label"] in range(1, num_labels + 1)`, subtract 1 in `map`, and end with '
        '`cast_column("label", Value("int64"))`.',
    ),
    why="Every label is now an integer from 0 to `num_labels - 1`, in every row, so no late batch "
    "holds a surprise.",
)
def _codes(trial: Trial) -> None:
    classes = trial.rng.choice([5, 6])  # more than the lesson's four, which an answer may assume
    texts = kit.texts(ROWS, trial.seed())
    codes: list[Any] = [1 + index % classes for index in range(ROWS - 4)]
    codes += ["", "", 0]
    trial.rng.shuffle(codes)
    codes.append(trial.rng.choice([9, 77, 999]))
    wanted = {
        text: code - 1
        for text, code in zip(texts, codes, strict=True)
        if code in range(1, classes + 1)
    }
    table = _table(texts, codes)
    blank_cell = ("missing-values", "A blank cell is read as `None`, which is not a number.")
    cleaned = trial.call(table, classes, known={TypeError: blank_cell})
    _expect_cleaned(cleaned, table, wanted, classes, "The file's class 1 is the model's class 0.")


def _expect_cleaned(
    cleaned: Any, table: Dataset, wanted: dict[str, int], classes: int, rule: str
) -> None:
    expect.kind(cleaned, Dataset, "a `Dataset`")
    if {"label", "labels"} <= set(cleaned.column_names):
        raise Mistake(
            "two-label-columns",
            "The old `label` is still there beside your `labels`.",
            expected="a single label column",
            suggests="Trainer keeps both, and the collator then overwrites `labels` with `label`.",
        )
    column = "label" if "label" in cleaned.column_names else "labels"
    expect.columns(cleaned.column_names, ["text", column])
    rows = cleaned[:]
    texts, labels = list(rows["text"]), plain(list(rows[column]))
    if not all(type(label) is int and 0 <= label < classes for label in labels):
        _name_the_fault(texts, labels, classes)
    in_file = dict(zip(table["text"], table["label"], strict=True))
    _expect_rows(texts, list(wanted), in_file)
    for text, label in zip(texts, labels, strict=True):
        if type(label) is not int or label != wanted[text]:
            raise Mistake(
                "labels-changed",
                "A row has the wrong class.",
                seen=f"`{in_file[text]!r}` became `{label!r}`",
                expected=f"`{wanted[text]}`",
                suggests=rule,
            )


def _name_the_fault(texts: list[str], labels: list[Any], classes: int) -> None:
    tokenizer = kit.bert_tokenizer()
    rows = Dataset.from_dict({**tokenizer(texts), "label": labels})
    model = kit.tiny_bert(num_labels=classes, hidden_size=2)
    for finding in grader.diagnose(rows, DataCollatorWithPadding(tokenizer), model).problems:
        if finding.cause in ADVICE:
            raise Mistake(
                finding.cause,
                finding.message,
                seen=f"the labels {expect.names(sorted(set(map(repr, labels))))}",
                expected=f"integers from 0 to {classes - 1}",
                suggests=ADVICE[finding.cause],
            )


def _expect_rows(texts: list[str], wanted: list[str], in_file: dict[str, Any]) -> None:
    if invented := [text for text in texts if text in in_file and text not in wanted]:
        raise Mistake(
            "label-invented",
            "A row whose class nobody knows has been kept.",
            seen=f"a row whose label in the file is `{in_file[invented[0]]!r}`",
            expected="that row dropped",
            suggests="Giving it some class stops the error, and teaches the model a guess as if "
            "it were a fact.",
        )
    if set(texts) <= set(in_file) and (lost := [text for text in wanted if text not in texts]):
        raise Mistake(
            "rows-dropped",
            "Rows with a usable label have been dropped.",
            seen=f"{len(texts)} rows; one of the lost ones had `{in_file[lost[0]]!r}`",
            expected=f"{len(wanted)} rows",
            suggests="The filter is too strict: this label does name one of the classes.",
        )
    if texts != wanted:
        tokenizer = kit.bert_tokenizer()
        expect.same_rows(tokenizer(texts)["input_ids"], tokenizer(wanted)["input_ids"], tokenizer)
