"""Before the first row: is this a dataset of rows at all, and does it hold token ids?"""

from collections.abc import Iterator, Mapping
from typing import Any

import datasets

from grader.diagnosis.case import Case
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.findings import Finding, brief, listed
from grader.diagnosis.values import (
    IDS,
    INPUT_NAMES,
    LABEL_NAMES,
    is_sequence,
    is_text,
    sounds_like_labels,
)


def wrong_container(data: Any) -> Finding | None:
    kind = type(data).__name__
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Finding(
            "wrong-container",
            f"The data is a {kind}. A DataLoader asks for `data[0]`, and a {kind} takes that "
            "for the name of a column, not the number of a row.",
            "dataset = datasets.Dataset.from_pandas(frame, preserve_index=False)",
        )
    if not isinstance(data, Mapping) or not data or not all(isinstance(k, str) for k in data):
        return None
    first = next(iter(data.values()))
    splits = datasets.Dataset | datasets.IterableDataset
    of_rows = isinstance(first, list) and any(isinstance(row, Mapping) for row in first[:1])
    if isinstance(first, splits) or of_rows:
        return Finding(
            "wrong-container",
            f"The data is a {kind} that holds splits ({listed(data)}), not rows. "
            "A DataLoader asks it for row 0, and it has no such key.",
            f'dataset = dataset["{"train" if "train" in data else next(iter(data))}"]',
        )
    return Finding(
        "wrong-container",
        f"The data is a {kind} of columns ({listed(data)}), not a sequence of rows. Its length "
        f"is {len(data)}, the number of columns, and `data[0]` isn't the first example.",
        "dataset = datasets.Dataset.from_dict(dict(columns))",
    )


def no_rows() -> Finding:
    return Finding(
        "wrong-container",
        "The data has no rows. A filter may have removed them all, or an iterator was used up.",
        "print(len(dataset))  # after each step, to find the one that loses the rows",
    )


def bare_rows(case: Case, row: Any) -> Finding:
    """For rows without names, given to a collator that looks its cells up by name."""
    column = getattr(case.pipeline.data, "column_name", None)
    what = f"The data is the column `{column}` alone, so each" if column else "Each"
    return Finding(
        "wrong-container",
        f"{what} row is a bare {type(row).__name__}, such as {brief(row)}. The collator and the "
        "model expect named values: a dict with keys such as `input_ids`.",
        f'loader = DataLoader(dataset, collate_fn=collator)  # not dataset["{column}"]'
        if column
        else '# Make each row a dict:\n{"input_ids": ids, "attention_mask": mask, "labels": label}',
        column=column,
    )


def column_alone(case: Case) -> Iterator[Finding]:
    """One column can do as a dataset. Where it doesn't, that is why."""
    data = case.pipeline.data
    tokenized = IDS in (getattr(getattr(data, "source", None), "column_names", None) or ())
    echoes = CAUSES["wrong-container"].explains
    if isinstance(data, datasets.Column) and tokenized and case.found(*echoes):
        finding = bare_rows(case, data[0])
        if not any(other.severity == "error" for other in case.findings):
            finding.severity = "warning"
            finding.message = (
                f"The data is the column `{finding.column}` alone. Batches can be made of it, but "
                "the other columns, such as `attention_mask`, never reach the model."
            )
        yield finding


def not_tokenized(case: Case) -> Finding:
    cells = case.example
    texts = [
        name
        for name, value in cells.items()
        if is_text(value) and name not in LABEL_NAMES and not sounds_like_labels(name)
    ]
    text = max(texts, key=lambda name: len(str(cells[name])), default=None)
    data = case.pipeline.data
    if IDS in cells and is_text(cells[IDS]):
        return Finding(
            "not-tokenized",
            f"`input_ids` holds text, such as {brief(cells[IDS])}, where the model needs numbers.",
            "encoded = tokenizer(text)  # not tokenizer.tokenize(text)",
            column=IDS,
        )
    if isinstance(data, datasets.Dataset) and IDS in data.column_names and IDS not in cells:
        return Finding(
            "not-tokenized",
            f"The dataset stores `input_ids`, but its format shows only {listed(cells)}, "
            "so no token ids reach the collator.",
            'dataset = dataset.with_format("torch")  # without columns=[...]',
            column=IDS,
        )
    numbers = [
        name
        for name, value in cells.items()
        if is_sequence(value) and not is_text(value) and name not in (*LABEL_NAMES, *INPUT_NAMES)
        if "id" in str(name) or "token" in str(name)
    ]
    if numbers and IDS not in cells:
        return Finding(
            "not-tokenized",
            f"Nothing is called `input_ids`, the name under which collators and models look for "
            f"token ids. The rows hold {listed(cells)}.",
            f'dataset = dataset.rename_column("{numbers[0]}", "input_ids")',
            column=numbers[0],
        )
    held = f"hold {listed(cells)}, and no `input_ids`"
    if "row" in cells or "[0]" in cells:
        held = f"hold plain text, such as {brief(cells.get(text or 'row'))}"
        texts, text = ["text"], None
    return Finding(
        "not-tokenized",
        f"The rows {held}. The text was never turned into token ids, "
        "or the result of doing so was thrown away.",
        "def tokenize(batch):\n"
        f'    return tokenizer(batch["{text or "text"}"], truncation=True)\n\n'
        f"dataset = dataset.map(tokenize, batched=True, remove_columns={texts!r})",
        column=text,
    )


def dropped_column(names: list[str], needed_by: str, *, silent: bool = False) -> Finding:
    effect = "quietly builds a different batch" if silent else "fails"
    return Finding(
        "trainer-dropped-column",
        f"Trainer removes {listed(names)}, because the model's `forward` has no argument of that "
        f"name. Without {'it' if len(names) == 1 else 'them'}, {needed_by} {effect}.",
        "args = TrainingArguments(..., remove_unused_columns=False)",
        "warning" if silent else "error",
        names[0],
    )
