"""Findings that more than one stage can arrive at."""

from typing import Any

from grader.diagnosis.case import Case
from grader.diagnosis.findings import Finding, Severity, brief, count, listed, name_rows, quote
from grader.diagnosis.values import IDS, MASK, is_sequence

ANSWER_LABELS = (
    "input_ids = prompt_ids + answer_ids\nlabels = [-100] * len(prompt_ids) + answer_ids"
)


def unexplained(stage: str, rows: list[int], error: BaseException) -> Finding:
    where = f" on {name_rows(sorted(rows))}" if rows else ""
    return Finding(
        "unexplained",
        f"{stage} failed{where}, and no rule here explains why. The error was {quote(error)}",
        "# Run that step by itself, and read the whole traceback.",
        rows=rows,
        error=quote(error),
    )


def missing_values(case: Case, name: str, rows: list[int]) -> Finding:
    name = case.label_column if name == "labels" else name
    rows = case.everywhere(name, rows, lambda column: column.missing)
    return Finding(
        "missing-values",
        f"`{name}` is missing (None or NaN) in {name_rows(rows)}. Only a batch that holds "
        f"{'that row' if len(rows) == 1 else 'one of them'} goes wrong, so it can show late.",
        "import numpy as np\nimport pandas as pd\n\n"
        f'dataset = dataset.filter(lambda row: not np.any(pd.isna(row["{name}"])))',
        column=name,
        rows=rows,
    )


def empty_rows(case: Case, rows: list[int], severity: Severity = "error") -> Finding:
    rows = case.everywhere(IDS, rows, lambda column: (column.length == 0) & ~column.missing)
    size = f'sum(row["{MASK}"])' if MASK in case.example else f'len(row["{IDS}"])'
    return Finding(
        "empty-sequence",
        f"There are no tokens at all in {name_rows(rows)}, as happens when a text is empty. "
        "Beside longer rows such a row is nothing but padding; in a batch of its own it fails.",
        f"dataset = dataset.filter(lambda row: {size} > 0)",
        severity,
        IDS,
        rows,
    )


def extra_dimension(name: str, seen: str, rows: list[int], severity: Severity = "error") -> Finding:
    return Finding(
        "extra-dimension",
        f"{seen}. A row should be one flat sequence, "
        "but here each is wrapped in a batch of its own.",
        "row = tokenizer(text)  # one string, and no return_tensors\n"
        f'# Or unwrap each column: row["{name}"] = row["{name}"][0]',
        severity,
        name,
        rows,
    )


def no_pad_token() -> Finding:
    return Finding(
        "no-pad-token",
        "The rows have to be padded, but the tokenizer has no token to pad with: "
        "its `pad_token` is None.",
        "tokenizer.pad_token = tokenizer.eos_token\n"
        "model.config.pad_token_id = tokenizer.pad_token_id",
    )


def string_labels(case: Case, name: str, example: Any, rows: list[int]) -> Finding:
    task = case.model.task if case.model else None
    fix = f'dataset = dataset.class_encode_column("{name}")'
    if is_sequence(example):
        fix = (
            f'names = sorted({{tag for tags in dataset["{name}"] for tag in tags}})\n'
            "dataset = dataset.map(\n"
            f'    lambda row: {{"{name}": [names.index(tag) for tag in row["{name}"]]}}\n)'
        )
    elif task == "seq2seq" or (task is None and len(str(example).split()) > 3):
        fix = (
            "dataset = dataset.map(\n"
            f'    lambda row: {{"{name}": tokenizer(text_target=row["{name}"])["input_ids"]}}\n)'
        )
    return Finding(
        "string-labels",
        f"`{name}` holds text, such as {brief(example)} in row {rows[0]}. A tensor holds only "
        "numbers, so no loss can be computed from it.",
        fix,
        column=name,
        rows=rows,
    )


def string_column(name: str, example: Any) -> Finding:
    return Finding(
        "string-column",
        f"`{name}` holds text, such as {brief(example)}. The collator tries to make a tensor of "
        "every column that it is given, and text can't go in a tensor.",
        f'dataset = dataset.remove_columns("{name}")',
        column=name,
    )


def wants_tensors(name: str, value: Any) -> Finding:
    return Finding(
        "lists-not-tensors",
        f"The collator works on tensors, but `{name}` comes out of the dataset as a Python "
        f"{type(value).__name__}.",
        'dataset = dataset.with_format("torch")',
        column=name,
    )


def no_labels(wants: str, names: Any, source: str | None, wanted: str = "labels") -> Finding:
    aside = f" `{source}` looks like the labels, under another name." if source else ""
    return Finding(
        "no-labels",
        f"{wants}, but gets only {listed(names)}.{aside}",
        f'dataset = dataset.rename_column("{source}", "{wanted}")'
        if source
        else f'dataset = dataset.add_column("{wanted}", targets)',
        column=source,
    )


def miscounted(case: Case, rows: list[int], labels: int, tokens: int) -> Finding:
    align = (
        "encoded = tokenizer(words, is_split_into_words=True, truncation=True)\n"
        'encoded["labels"] = [-100 if word is None else tags[word] for word in encoded.word_ids()]'
    )
    return Finding(
        "labels-misaligned",
        f"Row {rows[0]} has {count(labels, 'label')} for {count(tokens, 'token')}. This task needs "
        "one label for each token, special tokens and pieces of words included; otherwise labels "
        "sit on the wrong tokens.",
        ANSWER_LABELS if case.model and case.model.task == "causal" else align,
        column=case.label_column,
        rows=rows,
    )
