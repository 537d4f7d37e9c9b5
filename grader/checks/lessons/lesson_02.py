"""Lists from map."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import datasets
import torch
from datasets import Dataset
from pyarrow import ArrowInvalid
from torch.utils.data import DataLoader

import grader
from grader import kit
from grader.checks import expect
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import describe, plain
from grader.display.style import verbatim

# Other people's tables have other columns.
ID_COLUMNS = ("case", "customer", "reference", "ticket", "thread")


def _batches(trial: Trial, loader: Any, tokenizer: Any) -> list[Any]:
    expect.kind(loader, DataLoader, "a `DataLoader`")
    return expect.batches(
        trial, loader, diagnosis=lambda: grader.diagnose(loader, tokenizer=tokenizer)
    )


def _label_of(item: Mapping[str, Any], suggests: str) -> Any:
    name = "labels" if "labels" in item else "label"
    expect.columns(item, [name], suggests=suggests)
    return plain(item[name])


def _expect_labels(got: list[Any], wanted: list[int]) -> None:
    if got != wanted:
        raise Mistake(
            "labels-changed",
            "The rows don't carry their own labels.",
            seen=str(got),
            expected=str(wanted),
            suggests="A label has to travel with its row, wherever that row goes.",
        )


@exercise(
    "02.1",
    title="Tensors on the way out",
    points=1,
    answer="as_tensors",
    hints=(
        "The starter does make tensors. Follow one: where does `map` put it, and what is built "
        "when the row is read?",
        "Whatever `map` returns is stored as bare numbers. Only the format decides what a read "
        "gives, and one of the two methods that set it leaves the original alone.",
        '`with_format("torch", columns=...)` picks the columns to convert, and hides the rest '
        "unless you add `output_all_columns=True`.",
    ),
    why="The table is untouched. Your view of it builds tensors for the chosen columns at each "
    "read, while the caller's view still builds lists.",
)
def _on_the_way_out(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer()
    table = kit.dataset(6, trial.seed()).to_dict()
    table |= tokenizer(table["text"])
    chosen = ["input_ids", trial.rng.choice(["attention_mask", "label"])]
    result = trial.call(Dataset.from_dict(table), list(chosen))
    expect.kind(result, Dataset, "a `Dataset`")
    with trial.attempt("Reading the rows of your dataset"):
        rows = [result[index] for index in range(len(result))]
    for row in rows:
        hidden = "A format that names some columns hides the others, unless it is told not to."
        expect.columns(row, table, suggests=hidden)
        for name in table:
            _expect_tensor_if_chosen(name, row[name], chosen)
    expect.same_rows([row["input_ids"] for row in rows], table["input_ids"], tokenizer)
    _expect_labels([plain(row["label"]) for row in rows], table["label"])
    trial.picture = draw(rows[0], tokenizer, title="Row 0 of your dataset")


def _expect_tensor_if_chosen(name: str, value: Any, chosen: Sequence[str]) -> None:
    if name in chosen and not isinstance(value, torch.Tensor):
        raise Mistake(
            "lists-not-tensors",
            f"A row's `{name}` is not a torch tensor.",
            seen=describe(value),
            expected=f"tensors for {expect.names(chosen)}",
            suggests="Arrow stores only the numbers. What a row is made of depends on the format "
            "of the dataset that you return, and not on what was put into it.",
        )
    if name not in chosen and not isinstance(value, list | int | str):
        raise Mistake(
            "every-column-converted",
            f"`{name}` was converted too, though it isn't in `columns`.",
            seen=describe(value),
            expected=f"plain Python for all but {expect.names(chosen)}",
            suggests="A format converts every column that it can, unless it is told which.",
        )


@exercise(
    "02.2",
    title="Rows that read across",
    points=2,
    answer="block_loader",
    hints=(
        "Try `block_loader(blocks, 3)`, and print a batch's shape. Which number counts the rows?",
        "The default collate takes lists apart, position by position, and stacking the pieces "
        "keeps them that way. It would have stacked whole rows, had they been tensors.",
        'Give the loader `dataset.with_format("torch")`. It then needs no `collate_fn` at all.',
    ),
    why="Each row now stays in one piece, so the batch has the shape (rows, positions) and the "
    "model reads each message from left to right.",
)
def _read_across(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    size, width = trial.rng.choice([3, 4, 5]), trial.rng.choice([7, 8, 9])
    count = 2 * size + 2
    texts = kit.texts(2 * count, trial.seed())
    pairs = [" ".join(pair) for pair in zip(texts[:count], texts[count:], strict=True)]
    encoded = tokenizer(pairs, truncation=True, max_length=width)
    found = _batches(trial, trial.call(Dataset.from_dict(dict(encoded)), size), tokenizer)
    for batch in found[:1]:
        expect.tensors(batch)
        _expect_not_transposed(batch, torch.tensor(encoded["input_ids"][:size]), tokenizer)
    expect.padded_epoch(found, encoded["input_ids"], tokenizer, size)
    trial.picture = draw(found[0], tokenizer, title="Your first batch")


def _expect_not_transposed(batch: Any, wanted: torch.Tensor, tokenizer: Any) -> None:
    ids = batch["input_ids"]
    if plain(ids.flatten()) != plain(wanted.T.flatten()):
        return
    if ids.shape == wanted.shape:
        raise Mistake(
            "reshaped-not-transposed",
            "The batch has the right shape, but its rows mix tokens from several messages.",
            suggests="`reshape` and `view` keep the numbers in their order and only cut them into "
            "new rows. They can't undo a transposition.",
            picture=draw(batch, tokenizer),
        )
    raise Mistake(
        "batch-transposed",
        "The batch is transposed: each message runs down a column.",
        seen=f"shape {list(ids.shape)}",
        expected=f"shape {list(wanted.shape)}, which is (rows, positions)",
        suggests="The default collate was given lists, and gathered them position by position.",
        picture=draw(batch, tokenizer),
    )


@exercise(
    "02.3",
    title="A loader that survives shuffling",
    points=2,
    answer="shuffled_loader",
    hints=(
        "The error names two lengths. Print the length of each row of `tokenized`: where do they "
        "change, and which line decided them?",
        "`map` pads each 16 rows to a width of their own, before the loader has chosen which rows "
        "go together. Padding that is already stored stays, even if a collator follows.",
        "Call the tokenizer without `padding` and `return_tensors`, and give the loader a "
        "`DataCollatorWithPadding` as its `collate_fn`.",
    ),
    why="The padding is now made after the loader has picked the rows, so any rows can share a "
    "batch, and no batch is wider than it needs to be.",
)
def _survives_shuffling(trial: Trial) -> None:
    tokenizer = kit.gpt2_tokenizer(pad=True)
    size = trial.rng.choice([3, 5, 6])
    table = kit.dataset(32, trial.seed()).to_dict()
    # One long text, so that the first map batch is certainly the wider.
    table["text"][trial.rng.randrange(16)] = " ".join(sorted(table["text"], key=len)[-2:])
    ids = tokenizer(table["text"])["input_ids"]
    loader = trial.call(Dataset.from_dict(table), tokenizer, size)
    groupings = []
    for _ in range(2):
        found = _batches(trial, loader, tokenizer)
        expect.padded_epoch(found, ids, tokenizer, size, ordered=False)
        groups = [[ids.index(row) for row in expect.real_rows(batch)] for batch in found]
        for batch, group in zip(found, groups, strict=True):
            labels = _label_of(batch, "`label` is a number, so it can stay in the dataset.")
            _expect_labels(labels, [table["label"][index] for index in group])
        groupings.append({frozenset(group) for group in groups})
    if groupings[0] == groupings[1]:
        raise Mistake(
            "not-shuffled",
            "The same rows share a batch on every pass.",
            expected="new companions on each pass",
            suggests="Batches that line up with the map batches hide the fault, but training "
            "needs `shuffle=True`.",
        )
    narrowest = min(found[:-1], key=lambda batch: batch["input_ids"].shape[1])
    trial.picture = draw(narrowest, tokenizer, title="One of your batches")


class _Typist:
    """Swaps two letters. The place depends on the pass, however often the answer calls it."""

    def __init__(self) -> None:
        self.epoch = 0

    def __call__(self, text: Any) -> str:
        if not isinstance(text, str):
            raise Mistake(
                "batch-taken-for-row",
                "`add_typo` takes one string, and was given something else.",
                seen=describe(text),
                suggests='A transform always gets a batch: `rows["text"]` is a list, even when '
                "a single row is read.",
            )
        places = [i for i in range(len(text) - 1) if text[i] != text[i + 1]]
        at = places[(3 * self.epoch + 2) % len(places)]
        return text[:at] + text[at + 1] + text[at] + text[at + 2 :]


@exercise(
    "02.4",
    title="Fresh typos on every pass",
    points=2,
    answer="with_typos",
    hints=(
        "Put a `print` in `encode`. Does it run when you build the dataset, or when you read it?",
        "`map` runs once and stores the outcome, typos and all. Work that must differ from read "
        "to read belongs in a transform, and a transform gives back only what it returns.",
        "`with_transform` is to `set_transform` as `with_format` is to `set_format`. Have "
        '`encode` return `{**encoded, "label": rows["label"]}`.',
    ),
    why="The table keeps the clean texts, and your transform misspells and tokenizes them at each "
    "read. The model never meets the same fixed set of typos twice.",
)
def _fresh_typos(trial: Trial) -> None:
    tokenizer, typist = kit.gpt2_tokenizer(pad=True), _Typist()
    table = kit.dataset(6, trial.seed()).to_dict()
    result = trial.call(Dataset.from_dict(table), tokenizer, typist)
    expect.kind(result, Dataset | torch.utils.data.Dataset | list, "a `Dataset`")
    passes, wanted = [], []
    for typist.epoch in (1, 2):
        passes.append(_one_pass(trial, result, table["label"]))
        wanted.append(tokenizer([typist(text) for text in table["text"]])["input_ids"])
    picture = draw([rows[0] for rows in passes], tokenizer, title="Your first row, read twice")
    if passes[0] == tokenizer(table["text"])["input_ids"]:
        raise Mistake("no-typos", "The rows have no typos at all.", picture=picture)
    if passes[0] == passes[1]:
        raise Mistake(
            "frozen-by-map",
            "Two passes gave the very same typos.",
            expected="`add_typo` is called again at each read",
            suggests="The typos were made once and stored. Reading only fetches them.",
            picture=picture,
        )
    for got, want in zip(passes, wanted, strict=True):
        expect.same_rows(got, want, tokenizer)
    trial.picture = picture


def _one_pass(trial: Trial, dataset: Any, labels: list[int]) -> list[list[int]]:
    """Each row's real tokens, read as a loader reads them: several rows at a time."""
    with trial.attempt("Reading the rows of your dataset, three at a time"):
        rows = [row for some in DataLoader(dataset, 3, collate_fn=list) for row in some]
    if rows and "input_ids" not in rows[0]:
        raise Mistake(
            "not-tokenized",
            "The rows have no `input_ids`.",
            seen=expect.names(rows[0]),
            suggests="Either the transform doesn't return the tokens, or it was replaced: a "
            "dataset has one format at a time, and a transform counts as one.",
        )
    only_returned = "A read gives only what the transform returns. Old columns aren't added to it."
    tokens = []
    for row in rows:
        expect.columns(row, ["input_ids", "attention_mask"], suggests=only_returned)
        pairs = zip(plain(row["input_ids"]), plain(row["attention_mask"]), strict=True)
        tokens.append([token for token, real in pairs if real])
    if len(rows) == len(labels):
        _expect_labels([_label_of(row, only_returned) for row in rows], labels)
    return tokens


@exercise(
    "02.5",
    title="One row for each line",
    points=2,
    answer="one_row_per_line",
    hints=(
        "The error gives two lengths. Which is the number of rows, which the number of lines, and "
        "which columns still have the first?",
        "Every column that leaves `map` must have one value for each line. The old ones have one "
        "for each row, so their values have to be repeated.",
        "Return every name in `rows`. For each line of row `index`, append `rows[name][index]` "
        "to each of the other columns.",
    ),
    why="Every column that you return is as long as the new number of rows, so Arrow can build "
    "the table, and each line still knows where it came from.",
)
def _row_per_line(trial: Trial) -> None:
    counts = trial.rng.sample([1, 1, 2, 3, 4], 5)
    lines = iter(kit.texts(sum(counts), trial.seed()))
    id_column = trial.rng.choice(ID_COLUMNS)
    table: dict[str, list[Any]] = {
        "text": ["\n".join(next(lines) for _ in range(count)) for count in counts],
        "label": [trial.rng.randrange(len(kit.TOPICS)) for _ in counts],
        id_column: trial.rng.sample(range(1000, 9999), len(counts)),
    }
    uneven = (
        "row-count-changed",
        f"{len(counts)} rows became {sum(counts)} lines, but not every column grew to match. "
        f"This table's columns are {expect.names(table)}.",
    )
    result = trial.call(Dataset.from_dict(table), known={ArrowInvalid: uneven})
    expect.kind(result, Dataset, "a `Dataset`")
    lost = "Removing a column silences the error, and parts the lines from what is known of them."
    expect.columns(result.column_names, table, suggests=lost)
    got = result.with_format(None)[:]
    if not all(isinstance(text, str) for text in got["text"]):
        raise Mistake(
            "lines-in-one-row",
            "`text` should hold one string in each row.",
            seen=describe(got["text"]),
            suggests="Only a batched function that returns flat lists can add rows. Otherwise a "
            "list of lines is stored as one row's value.",
        )
    tokenizer = kit.gpt2_tokenizer()
    wanted = tokenizer("\n".join(table["text"]).splitlines())["input_ids"]
    expect.same_rows([tokenizer.encode(text) for text in got["text"]], wanted, tokenizer)
    origins = [index for index, count in enumerate(counts) for _ in range(count)]
    for name in (id_column, "label"):
        if got[name] != (repeated := [table[name][index] for index in origins]):
            raise Mistake(
                "columns-misaligned",
                f"Some lines have another row's `{name}`.",
                seen=str(got[name]),
                expected=str(repeated),
                suggests="The column has the right length, but each value must be repeated as "
                f"often as its own row has lines: here {', '.join(map(str, counts))}.",
            )
    shown = zip(got[id_column], got["text"], strict=True)
    trial.picture = verbatim("\n".join(f"{id_column} {n}: {text:.70}" for n, text in shown))


@exercise(
    "02.6",
    title="The edit that changed nothing",
    points=3,
    answer="redact",
    hints=(
        "List the outside variables that `hide` uses. Which of their values is different after "
        "the file is edited?",
        "None is: the fingerprint sees the file's name, and never its contents. So `map` finds "
        "the old result, and `hide` doesn't run.",
        "Read the words in `redact`, before `hide` is defined, and let `hide` use that list. Its "
        "value then counts towards the fingerprint.",
    ),
    why="The words are now a value that the function uses, so they are part of the fingerprint: "
    "new words give a new result, and the same words find the stored one.",
)
def _edit_takes_effect(trial: Trial) -> None:
    names = trial.rng.sample(["Amara", "Bodil", "Cyrus", "Dagny", "Emeka", "Farid", "Greta"], 3)
    texts = [f"{name} here. {kit.texts(1, trial.seed())[0]}" for name in names]
    folder = kit.scratch_folder()
    Dataset.from_dict({"text": texts}).save_to_disk(folder / "table")
    dataset, path = datasets.load_from_disk(folder / "table"), folder / "private.txt"

    def run(private: list[str]) -> Dataset:
        with _caching_on():
            result = trial.call(dataset, str(path))
        expect.kind(result, Dataset, "a `Dataset`")
        expect.columns(result.column_names, ["text"])
        _expect_redacted(list(result["text"]), texts, private)
        return result

    path.write_text(f"{names[0]}\n", encoding="utf-8")
    first = run(names[:1])
    stored = _files_of(first)
    if not stored or _files_of(run(names[:1])) != stored:
        raise Mistake(
            "cache-unused",
            "The file hadn't changed, and the work was done all over again.",
            expected="the stored result, until the file is edited",
            suggests="Switching the cache off cures the symptom, and costs a full `map` on every "
            "run. Let the fingerprint see the words instead.",
        )
    path.write_text(f"{names[0]}\n{names[1]}\n", encoding="utf-8")
    trial.picture = verbatim("\n".join(f"{text:.80}" for text in run(names[:2])["text"]))


def _expect_redacted(got: list[str], texts: list[str], private: list[str]) -> None:
    def redacted(words: list[str]) -> list[str]:
        result = texts
        for word in words:
            result = [text.replace(word, "***") for text in result]
        return result

    wanted = redacted(private)
    if got == wanted:
        return
    if len(private) > 1 and got == redacted(private[:-1]):
        raise Mistake(
            "stale-cache",
            f"`{private[-1]}` was added to the file, and is still in the data.",
            seen=got[1],
            expected=wanted[1],
            suggests="This is the result from before the edit. Nothing that the fingerprint can "
            "see has changed, so `map` handed back its cache.",
        )
    seen, expected = next(
        ((a, b) for a, b in zip(got, wanted, strict=False) if a != b),
        (f"{len(got)} rows", f"{len(wanted)} rows"),
    )
    raise Mistake(
        "not-redacted",
        f"The result isn't the same texts with {expect.names(private)} replaced by `***`.",
        seen=str(seen),
        expected=expected,
    )


def _files_of(dataset: Dataset) -> list[tuple[str, int]]:
    # A forced rerun writes a new file under the old name, which the inode gives away.
    return [(file["filename"], os.stat(file["filename"]).st_ino) for file in dataset.cache_files]


@contextmanager
def _caching_on() -> Iterator[None]:
    """The switch is global: neither the notebook's setting nor the answer's may leak."""
    restore = datasets.enable_caching if datasets.is_caching_enabled() else datasets.disable_caching
    datasets.enable_caching()
    try:
        yield
    finally:
        restore()
