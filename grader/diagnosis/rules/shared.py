"""Findings that more than one stage can arrive at."""

from typing import Any

import numpy as np

from grader.diagnosis.case import Case
from grader.diagnosis.findings import Evidence, Finding, Severity, brief, name_rows, quote
from grader.diagnosis.rules.container import listed
from grader.diagnosis.values import IDS, MASK, is_sequence

PAD_IN_COLLATOR = (
    "loader = DataLoader(dataset, batch_size=8, collate_fn=DataCollatorWithPadding(tokenizer))"
)


def unexplained(stage: str, rows: list[int], error: BaseException) -> Finding:
    where = f" on {name_rows(rows)}" if rows else ""
    return Finding(
        "unexplained",
        f"{stage} failed{where}, and no rule here explains why. The error was {quote(error)}",
        "# Run that step on these rows alone, and read the whole traceback.",
        rows=rows,
        error=quote(error),
    )


def missing_values(case: Case, name: str, rows: list[int]) -> Finding:
    name = case.label_column if name == "labels" else name
    rows = case.everywhere(name, rows, lambda column: column.missing)
    return Finding(
        "missing-values",
        f"`{name}` is missing (None or NaN) in {name_rows(rows)}. Batches without "
        f"{'that row' if len(rows) == 1 else 'those rows'} work, so the failure can come late.",
        "import numpy as np\nimport pandas as pd\n\n"
        f'dataset = dataset.filter(lambda row: not np.any(pd.isna(row["{name}"])))',
        column=name,
        rows=rows,
    )


def empty_rows(case: Case, rows: list[int], severity: Severity) -> Finding:
    rows = case.everywhere(IDS, rows, lambda column: (column.length == 0) & ~column.missing)
    return Finding(
        "empty-sequence",
        f"There are no tokens at all in {name_rows(rows)}, as happens when a text is empty. "
        "Beside longer rows such a row is nothing but padding; in a batch of its own it fails.",
        'dataset = dataset.filter(lambda row: sum(row["attention_mask"]) > 0)'
        if MASK in case.example
        else 'dataset = dataset.filter(lambda row: len(row["input_ids"]) > 0)',
        severity,
        IDS,
        rows,
    )


def extra_dimension(name: str, seen: str, rows: list[int], severity: Severity = "error") -> Finding:
    return Finding(
        "extra-dimension",
        f"{seen}. A row should be a flat sequence of tokens, but here each is wrapped in a batch "
        "of its own.",
        "row = tokenizer(text)  # one string, and no return_tensors\n"
        f'# or unwrap what is there: row["{name}"] = row["{name}"][0], and so for each column',
        severity,
        name,
        rows,
    )


def no_pad_token() -> Finding:
    return Finding(
        "no-pad-token",
        "The collator has to pad, but the tokenizer has no token to pad with: "
        "its `pad_token` is None.",
        "tokenizer.pad_token = tokenizer.eos_token\n"
        "model.config.pad_token_id = tokenizer.pad_token_id",
    )


def string_labels(name: str, example: Any, rows: list[int]) -> Finding:
    fix = f'dataset = dataset.class_encode_column("{name}")'
    if is_sequence(example):
        fix = (
            f'names = sorted({{tag for tags in dataset["{name}"] for tag in tags}})\n'
            f'dataset = dataset.map(lambda row: {{"{name}": [names.index(t) for t in row["{name}"]]}})'
        )
    elif len(str(example).split()) > 3:
        fix = f'dataset = dataset.map(lambda row: {{"{name}": tokenizer(text_target=row["{name}"])["input_ids"]}})'
    return Finding(
        "string-labels",
        f"`{name}` holds text, such as {brief(example)} in row {rows[0]}. A tensor holds only "
        "numbers, and a loss needs the number of each class.",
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


def uneven_rows(case: Case, name: str, lengths: dict[int, int], rows: list[Any]) -> Finding:
    """Rows of different widths that nothing pads: never padded, or padded too early?"""
    short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
    spread = f"row {short} has {lengths[short]} tokens and row {long} has {lengths[long]}"
    pair = {number: cells for number, cells in rows if number in (short, long)}
    caption = f"{name_rows(list(pair)).capitalize()}, as the collator gets them"
    evidence = Evidence(list(pair.values()), caption) if pair else None
    widths = _padded_widths(case, name)
    if len(widths) == 1 and not _in_blocks(case, name):
        return Finding(
            "no-padding",
            f"Short rows were padded to {widths[0]} tokens, but longer ones weren't cut to that "
            f"length: {spread}. Rows of different lengths can't be stacked into one tensor.",
            f'tokenizer(texts, padding="max_length", max_length={widths[0]}, truncation=True)',
            "error", name, [short, long], evidence=evidence,
        )
    if len(widths) or _in_blocks(case, name):
        return Finding(
            "padded-per-map-batch",
            f"The rows are already padded, but in groups, each to its own width: {spread}. "
            "A batch works while its rows come from one group, and fails once it mixes two.",
            f"# Leave padding=True out of the map function, and pad each batch:\n{PAD_IN_COLLATOR}",
            "error", name, [short, long], evidence=evidence,
        )
    return Finding(
        "no-padding",
        f"The rows differ in length ({spread}) and the collator doesn't pad them. "
        "A tensor is a rectangle, so they can't be stacked into one.",
        PAD_IN_COLLATOR, "error", name, [short, long], evidence=evidence,
    )


def _padded_widths(case: Case, name: str) -> list[int]:
    """The stored lengths of the rows that hold padding."""
    ids, mask = case.columns.get(name), case.columns.get(MASK)
    pad = case.special("pad")
    if ids is None:
        return []
    if mask is not None:
        return np.unique(ids.length[mask.low == 0]).tolist()
    if pad is None or pad in case.ends:
        return []
    return np.unique(ids.length[(ids.low == pad) | (ids.high == pad)]).tolist()


def _in_blocks(case: Case, name: str) -> bool:
    """Whether the width changes only at multiples of some block size, as padding in map does."""
    if name not in case.columns:
        return False
    changes = np.flatnonzero(np.diff(case.columns[name].length)) + 1
    if not len(changes) or np.gcd.reduce(changes) < 4:
        return False
    return len(changes) > 2 or bool(_padded_widths(case, name)) or MASK not in case.columns


def rows_on_device(name: str, device: Any, needs_cpu: str) -> Finding:
    return Finding(
        "device-mismatch",
        f"`{name}` is on {device} before it is batched, and {needs_cpu} works only on the CPU.",
        'dataset = dataset.with_format("torch")  # without device=\n'
        "for batch in loader:\n"
        "    batch = {name: value.to(model.device) for name, value in batch.items()}",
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


ALIGN_TAGS = (
    "encoded = tokenizer(words, is_split_into_words=True, truncation=True)\n"
    'encoded["labels"] = [-100 if word is None else tags[word] for word in encoded.word_ids()]'
)


def miscounted(name: str, rows: list[int], labels: int, tokens: int, severity: Severity) -> Finding:
    return Finding(
        "labels-misaligned",
        f"Row {rows[0]} has {labels} labels for {tokens} tokens. This task needs one label for "
        "each token, special tokens and pieces of words included; otherwise labels sit on the "
        "wrong tokens.",
        ALIGN_TAGS,
        severity,
        name,
        rows,
    )


MOVE_BATCH = "batch = {name: value.to(model.device) for name, value in batch.items()}"
