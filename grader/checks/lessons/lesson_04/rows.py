"""What a masked-LM dataset stores."""

from typing import Any

from datasets import Dataset, DatasetDict
from transformers import DataCollatorForLanguageModeling

import grader
from grader import kit
from grader.checks import expect
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw
from grader.display.columns import plain

TOKENIZER_COLUMNS = ("input_ids", "token_type_ids", "attention_mask", "special_tokens_mask")
NUMBER_COLUMNS = ("coach", "platform", "priority", "ticket")
MESSAGES_IN_LONG_TEXT = 80  # at 7 tokens for the shortest, always past BERT's 512
COLUMNS_AS_ROWS = (
    "columns-as-rows",
    "For several texts the tokenizer returns a dict of columns, which is for `Dataset.from_dict`. "
    "`Dataset.from_list` takes a list of rows.",
)
OWN_LABELS = (
    "ragged-labels",
    "Your rows bring `labels` of their own. This collator can't pad them, and doesn't need them.",
)


@exercise(
    "04.1",
    title="One flat row for each text",
    points=2,
    answer="to_dataset",
    hints=(
        'Call your function on three texts and print `[0]["input_ids"]` of the result. Count the '
        "opening brackets.",
        "Two things in the starter each turn a row into a batch of one: the list around `text`, "
        "and `return_tensors`. Both must go.",
        "`tokenizer(text)` is one row, for `Dataset.from_list`. Or tokenize all of `texts` in one "
        "call, which gives a dict of columns, for `Dataset.from_dict`.",
    ),
    why="Each row is now a flat list, so its length is its number of tokens, and the collator can "
    "see how much padding it needs.",
)
def _flat_rows(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    texts = kit.texts(18, trial.seed())
    texts[6:] = [" ".join(texts[6:])]
    trial.rng.shuffle(texts)
    with expect.explained({"Encoding' object is not iterable": COLUMNS_AS_ROWS}):
        dataset = trial.call(texts, tokenizer)
    rows = _collatable_rows(trial, dataset, tokenizer)
    _expect_ids(rows, tokenizer(texts)["input_ids"], tokenizer)
    trial.picture = draw(rows[:4], tokenizer, title="Your first rows")


@exercise(
    "04.2",
    title="From Parquet, with nothing extra",
    points=2,
    answer="read_parquet",
    hints=(
        "List the columns that your result would have, and ask of each: did the tokenizer make "
        "it? Then ask what the tokenizer does with a very long text.",
        "The collator makes the labels itself, and can't pad yours. The file's other columns are "
        "of no use to the model. And nothing is cut to BERT's length unless you ask.",
        "Return just `tokenizer(..., truncation=True)` from `encode`. Keep the table in a "
        "variable, so that you can pass `remove_columns=table.column_names`.",
    ),
    why="The dataset holds only what the tokenizer made, cut to what BERT can read. Padding, gaps "
    "and labels are all left to the collator.",
)
def _from_parquet(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    texts = kit.texts(6 + MESSAGES_IN_LONG_TEXT, trial.seed())
    texts[6:] = [" ".join(texts[6:])]
    trial.rng.shuffle(texts)
    others = {name: range(len(texts)) for name in trial.rng.sample(NUMBER_COLUMNS, 2)}
    path = str(kit.scratch_folder() / "messages.parquet")
    Dataset.from_dict({"text": texts, **others}).to_parquet(path)
    with kit.scratch_cache():
        dataset = trial.call(path, tokenizer)
    rows = _collatable_rows(trial, dataset, tokenizer)
    limit = tokenizer.model_max_length
    if (longest := max(len(row["input_ids"]) for row in rows)) > limit:
        raise Mistake(
            "sequence-too-long",
            "One row is longer than BERT can read.",
            seen=f"{longest} tokens",
            expected=f"at most {limit}",
            suggests="The tokenizer knows the limit, but cuts nothing unless it is asked to. "
            "Training would fail when this row's turn came.",
        )
    _expect_ids(rows, tokenizer(texts, truncation=True)["input_ids"], tokenizer)


def _collatable_rows(trial: Trial, dataset: Any, tokenizer: Any) -> list[dict[str, Any]]:
    splits = '`load_dataset` returns a dict of tables unless you ask for one: `split="train"`.'
    why = splits if isinstance(dataset, DatasetDict) else ""
    expect.kind(dataset, Dataset, "a `Dataset`", suggests=why)
    rows = [{name: plain(value) for name, value in row.items()} for row in dataset]
    if len(rows) < 2:
        raise Mistake(
            "rows-dropped",
            "The dataset has a single row." if rows else "The dataset has no rows.",
            expected="a row for each text",
            suggests=COLUMNS_AS_ROWS[1] if rows else "",
        )
    collator = DataCollatorForLanguageModeling(tokenizer)
    # diagnose would suggest padding the labels; here they shouldn't exist at all.
    diagnosis = None if "labels" in rows[0] else lambda: grader.diagnose(rows, collator)
    with trial.attempt(
        "Giving your rows to the masked-LM collator",
        diagnosis=diagnosis,
        known={ValueError: OWN_LABELS} if diagnosis is None else None,
    ):
        collator([dict(row) for row in rows])
    expect.columns(rows[0], ["input_ids", "attention_mask"])
    if extra := [name for name in rows[0] if name not in TOKENIZER_COLUMNS]:
        raise Mistake(
            "extra-column",
            f"The rows still hold {expect.names(extra)}.",
            seen=expect.names(rows[0]),
            expected="only the tokenizer's own columns",
            suggests="The collator makes the labels, and the model has no use for the file's "
            "other columns. Those have other names in each check.",
        )
    return rows


def _expect_ids(rows: list[dict[str, Any]], wanted: expect.Rows, tokenizer: Any) -> None:
    ids = [row["input_ids"] for row in rows]
    if any(0 in row["attention_mask"] for row in rows):
        raise Mistake(
            "padded-in-advance",
            "The rows are stored with padding in them.",
            expected="each row as long as its own text",
            suggests="Padding here fixes the width before anyone knows which rows will share a "
            "batch. Leave it to the collator.",
            picture=draw(rows[:4], tokenizer),
        )
    ends = (tokenizer.cls_token_id, tokenizer.sep_token_id)
    for row in ids:
        if row and not isinstance(row[0], list) and (row[0], row[-1]) != ends:
            raise Mistake(
                "special-tokens-missing",
                "A row doesn't run from `[CLS]` to `[SEP]`.",
                suggests="BERT was trained with both on every row. The tokenizer adds them, and "
                "keeps them when it truncates; slicing the ids yourself doesn't.",
                picture=draw([row], tokenizer, mark=[(0, 0), (0, len(row) - 1)]),
            )
    expect.same_rows(ids, wanted, tokenizer)
