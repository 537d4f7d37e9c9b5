"""Exercises on what `map` stores: the number of rows, and the cache."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import datasets
from datasets import Dataset
from pyarrow import ArrowInvalid

from grader import kit
from grader.checks import expect
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.columns import describe
from grader.display.style import verbatim

# Other people's tables have other columns.
ID_COLUMNS = ("case", "customer", "reference", "ticket", "thread")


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
    if len(got["text"]) > sum(counts):
        raise Mistake(
            "more-rows-than-lines",
            "There are more rows than the texts have lines.",
            seen=f"{len(got['text'])} rows, beginning {got['text'][:3]}",
            expected=f"{sum(counts)} rows",
            suggests="The texts were cut at more than their line ends, or lines were repeated.",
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
    why="The fingerprint now changes when the file does: new words give a new result, and the "
    "same words find the stored one.",
)
def _edit_takes_effect(trial: Trial) -> None:
    cards = [f"RC{number}" for number in trial.rng.sample(range(1000, 9999), 3)]
    texts = [f"My railcard is {card}. {kit.texts(1, trial.seed())[0]}" for card in cards]
    folder = kit.scratch_folder()
    Dataset.from_dict({"text": texts}).save_to_disk(folder / "table")
    dataset, path = datasets.load_from_disk(folder / "table"), folder / "private.txt"

    def run(private: list[str]) -> Dataset:
        with _caching_on():
            result = trial.call(dataset, str(path))
        expect.kind(result, Dataset, "a `Dataset`")
        expect.columns(result.column_names, ["text"])
        _expect_redacted(list(result["text"]), texts, private)
        if any(private[0] in text for text in result.with_format(None)["text"]):
            raise Mistake(
                "only-hidden-when-read",
                "The private words are hidden when a row is read, but the table still holds them.",
                suggests="A transform stores nothing. It does the work again at every read, and a "
                "later format would bring the words back.",
            )
        return result

    path.write_text(f"{cards[0]}\n", encoding="utf-8")
    first = run(cards[:1])
    stored = _files_of(first)
    if not stored or _files_of(run(cards[:1])) != stored:
        raise Mistake(
            "cache-unused",
            "The file hadn't changed, and the work was done all over again.",
            expected="the stored result, until the file is edited",
            suggests="Switching the cache off cures the symptom, and costs a full `map` on every "
            "run. Let the fingerprint see the words instead.",
        )
    path.write_text(f"{cards[0]}\n{cards[1]}\n", encoding="utf-8")
    trial.picture = verbatim("\n".join(f"{text:.80}" for text in run(cards[:2])["text"]))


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
