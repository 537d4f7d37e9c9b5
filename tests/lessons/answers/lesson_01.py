import csv
import warnings

import pandas as pd
import torch
from datasets import Dataset, load_dataset
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    DataCollatorWithPadding,
)

from tests.lessons.answers import right, wrong

STARTERS = {
    "01.1": "wrong-separator",
    "01.2": "wrong-container",
    "01.3": "no-pad-token",
    "01.4": "extra-column",
    "01.5": "ragged-labels",
    "01.6": "no-padding",
}


@right("01.1")
def delimiter_keyword(path):
    return load_dataset("csv", data_files=path, delimiter=";")["train"]


@right("01.1")
def through_pandas(path):
    return Dataset.from_pandas(pd.read_csv(path, sep=";"))


@wrong("01.1", "wrong-type")
def all_splits(path):
    return load_dataset("csv", data_files=path, sep=";")


@wrong("01.1", "column-missing")
def bad_lines_skipped(path):
    return Dataset.from_pandas(pd.read_csv(path, on_bad_lines="skip"))


@wrong("01.1", "rows-dropped")
def quotes_ignored(path):
    return Dataset.from_pandas(
        pd.read_csv(path, sep=";", quoting=csv.QUOTE_NONE, on_bad_lines="skip")
    )


@wrong("01.1", "rows-changed")
def constant_table(path):
    return Dataset.from_dict({"sentence": ["Hello"] * 10, "topic": ["refund"] * 10})


@wrong("01.1", "header-as-row")
def names_given(path):
    return Dataset.from_pandas(pd.read_csv(path, sep=";", names=["sentence", "topic"]))


@wrong("01.2", "batch-not-a-dict")
def collator_class(dataset, tokenizer, batch_size):
    return DataLoader(dataset, batch_size, collate_fn=DataCollatorWithPadding)


@right("01.2")
def pad_method(dataset, tokenizer, batch_size):
    return DataLoader(
        dataset, batch_size, collate_fn=lambda r: tokenizer.pad(r, return_tensors="pt")
    )


@right("01.2")
def column_rewrapped_noisily(dataset, tokenizer, batch_size):
    warnings.warn("wrapping each row", stacklevel=1)
    rows = [{"input_ids": ids} for ids in tqdm(dataset["input_ids"])]
    return DataLoader(rows, batch_size, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer))


@wrong("01.2", "no-padding")
def no_collator(dataset, tokenizer, batch_size):
    return DataLoader(dataset.with_format("torch"), batch_size)


@wrong("01.2", "batch-size-one")
def one_at_a_time(dataset, tokenizer, batch_size):
    return DataLoader(dataset.with_format("torch"), batch_size=1)


@wrong("01.2", "padded-too-wide")
def fixed_width(dataset, tokenizer, batch_size):
    collator = DataCollatorWithPadding(tokenizer, padding="max_length", max_length=512)
    return DataLoader(dataset, batch_size, collate_fn=collator)


@wrong("01.2", "rows-dropped")
def last_batch_dropped(dataset, tokenizer, batch_size):
    collator = DataCollatorWithPadding(tokenizer)
    return DataLoader(dataset, batch_size, collate_fn=collator, drop_last=True)


@wrong("01.2", "rows-truncated")
def all_cut_short(dataset, tokenizer, batch_size):
    rows = [{name: torch.tensor(values[:4]) for name, values in row.items()} for row in dataset]
    return DataLoader(rows, batch_size)


@right("01.2")
def format_set_in_place(dataset, tokenizer, batch_size):
    dataset.set_format("torch", columns=["input_ids"])
    return DataLoader(dataset, batch_size, collate_fn=DataCollatorWithPadding(tokenizer))


@right("01.3")
def or_eos(tokenizer):
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return DataCollatorWithPadding(tokenizer)


@right("01.3")
def by_id_on_the_left(tokenizer):
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token_id = tokenizer.unk_token_id
    return lambda rows: tokenizer.pad(rows, return_tensors="pt", padding_side="left")


@wrong("01.3", "pad-token-replaced")
def always_eos(tokenizer):
    tokenizer.pad_token = tokenizer.eos_token
    return DataCollatorWithPadding(tokenizer)


@wrong("01.3", "token-id-out-of-range")
def new_token(tokenizer):
    if tokenizer.pad_token is None:
        tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    return DataCollatorWithPadding(tokenizer)


@wrong("01.3", "no-padding")
def padding_off(tokenizer):
    return DataCollatorWithPadding(tokenizer, padding=False)


@wrong("01.3", "lists-not-tensors")
def no_tensors(tokenizer):
    or_eos(tokenizer)
    return tokenizer.pad


@wrong("01.3", "wrong-type")
def tokenizer_returned(tokenizer):
    or_eos(tokenizer)
    return tokenizer


@right("01.4")
def selected_afterwards(dataset, tokenizer):
    encoded = dataset.map(lambda row: tokenizer(row["sentence"], truncation=True))
    return encoded.select_columns(["input_ids", "attention_mask"])


@right("01.4")
def without_map(dataset, tokenizer):
    return Dataset.from_dict(dict(tokenizer(list(dataset["sentence"]), truncation=True)))


@right("01.4")
def hidden_by_format(dataset, tokenizer):
    encoded = dataset.map(lambda rows: tokenizer(rows["sentence"], truncation=True), batched=True)
    return encoded.with_format("torch", columns=["input_ids", "attention_mask"])


def _encoded(dataset, tokenizer, remove, **options):
    return dataset.map(
        lambda rows: tokenizer(rows["sentence"], **options), batched=True, remove_columns=remove
    )


@wrong("01.4", "extra-column")
def advice_taken(dataset, tokenizer):
    return _encoded(dataset, tokenizer, ["sentence"], padding=True, truncation=True)


@wrong("01.4", "column-by-name")
def topic_by_name(dataset, tokenizer):
    return _encoded(dataset, tokenizer, ["sentence", "topic"])


@wrong("01.4", "padded-in-advance")
def padded_as_well(dataset, tokenizer):
    return _encoded(dataset, tokenizer, dataset.column_names, padding=True)


@wrong("01.4", "rows-truncated")
def cut_at_128(dataset, tokenizer):
    return _encoded(dataset, tokenizer, dataset.column_names, truncation=True, max_length=128)


@wrong("01.4", "rows-reordered")
def sorted_first(dataset, tokenizer):
    return without_map(dataset.sort("sentence"), tokenizer)


@wrong("01.4", "tensors-in-map")
def tensors_asked_for(dataset, tokenizer):
    return _encoded(dataset, tokenizer, dataset.column_names, return_tensors="pt")


@wrong("01.4", "column-missing")
def new_columns_removed_too(dataset, tokenizer):
    encoded = without_map(dataset, tokenizer)
    return encoded.remove_columns(encoded.column_names)


@right("01.5")
def seq2seq_collator(rows, tokenizer):
    return DataCollatorForSeq2Seq(tokenizer)(rows)


def _padded_by_hand(rows, fillers):
    return {
        name: pad_sequence([torch.tensor(row[name]) for row in rows], True, filler)
        for name, filler in fillers.items()
    }


@right("01.5")
def by_hand(rows, tokenizer):
    return _padded_by_hand(rows, {"input_ids": 0, "attention_mask": 0, "labels": -100})


@wrong("01.5", "labels-changed")
def labels_made_again(rows, tokenizer):
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return collator([{"input_ids": row["input_ids"]} for row in rows])


@wrong("01.5", "pad-in-labels")
def pad_id_as_label(rows, tokenizer):
    return DataCollatorForSeq2Seq(tokenizer, label_pad_token_id=tokenizer.pad_token_id)(rows)


@wrong("01.5", "column-missing")
def labels_dropped(rows, tokenizer):
    return _padded_by_hand(rows, {"input_ids": 0, "attention_mask": 0})


@wrong("01.5", "padding-as-text")
def mask_of_ones(rows, tokenizer):
    fillers = {"input_ids": tokenizer.pad_token_id, "attention_mask": 1, "labels": -100}
    return _padded_by_hand(rows, fillers)


@wrong("01.5", "input-changed")
def labels_extended_in_place(rows, tokenizer):
    width = max(len(row["labels"]) for row in rows)
    for row in rows:
        row["labels"] += [-100] * (width - len(row["labels"]))
    return DataCollatorWithPadding(tokenizer)(rows)


@wrong("01.5", "negative-id")
def ids_filled_like_labels(rows, tokenizer):
    return _padded_by_hand(rows, {"input_ids": -100, "attention_mask": 0, "labels": -100})


def _text_loader(texts, tokenizer, batch_size, *, hide_padding=True, **options):
    def to_batch(some):
        batch = tokenizer(some, return_tensors="pt", **{"padding": True, **options})
        batch["labels"] = batch["input_ids"].clone()
        if hide_padding:
            batch["labels"][batch["attention_mask"] == 0] = -100
        return batch

    return DataLoader(texts, batch_size=batch_size, collate_fn=to_batch)


@right("01.6")
def labels_by_index(texts, tokenizer, batch_size):
    return _text_loader(texts, tokenizer, batch_size)


@wrong("01.6", "eos-masked")
def ready_made_collator(texts, tokenizer, batch_size):
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return DataLoader([tokenizer(text) for text in texts], batch_size, collate_fn=collator)


@wrong("01.6", "pad-in-labels")
def only_padded(texts, tokenizer, batch_size):
    return _text_loader(texts, tokenizer, batch_size, hide_padding=False)


@wrong("01.6", "padded-too-wide")
def always_400_wide(texts, tokenizer, batch_size):
    return _text_loader(texts, tokenizer, batch_size, padding="max_length", max_length=400)


@wrong("01.6", "rows-reordered")
def sorted_by_length(texts, tokenizer, batch_size):
    return _text_loader(sorted(texts, key=len), tokenizer, batch_size)


@wrong("01.6", "batch-size-one")
def single_texts(texts, tokenizer, batch_size):
    return _text_loader(texts, tokenizer, 1)


@wrong("01.6", "negative-id")
def labels_not_copied(texts, tokenizer, batch_size):
    def to_batch(some):
        batch = tokenizer(some, padding=True, return_tensors="pt")
        batch["labels"] = batch["input_ids"]
        batch["labels"][batch["attention_mask"] == 0] = -100
        return batch

    return DataLoader(texts, batch_size=batch_size, collate_fn=to_batch)


@wrong("01.1", "rows-changed")
def wrong_encoding(path):
    return load_dataset("csv", data_files=path, sep=";", encoding="latin-1", split="train")


@wrong("01.1", "rows-changed")
def lines_split_by_hand(path):
    with open(path, encoding="utf-8") as file:
        _, *rows = (line.rstrip("\n").rsplit(";", 1) for line in file)
    return Dataset.from_list([{"sentence": sentence, "topic": topic} for sentence, topic in rows])


@wrong("01.3", "pad-token-replaced")
def id_zero_taken_for_none(tokenizer):
    return DataCollatorWithPadding(tokenizer) if tokenizer.pad_token_id else always_eos(tokenizer)


@wrong("01.4", "raised-ValueError")
def sentence_removed_twice(dataset, tokenizer):
    return _encoded(dataset, tokenizer, dataset.column_names).remove_columns("sentence")


@wrong("01.5", "eos-masked")
def own_labels_masked_by_id(rows, tokenizer):
    batch = pad_id_as_label(rows, tokenizer)
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    return batch


@wrong("01.5", "batch-transposed")
def positions_first(rows, tokenizer):
    return {name: values.T for name, values in by_hand(rows, tokenizer).items()}


@right("01.6")
def each_text_ended(texts, tokenizer, batch_size):
    return _text_loader([text + tokenizer.eos_token for text in texts], tokenizer, batch_size)


@right("01.3", remark="wider")
def rounded_up(tokenizer):
    or_eos(tokenizer)
    return DataCollatorWithPadding(tokenizer, pad_to_multiple_of=200)


@right("01.4", remark="stays whole")
def never_cut(dataset, tokenizer):
    return _encoded(dataset, tokenizer, dataset.column_names)


@right("01.4", remark="512 tokens")
def cut_at_512(dataset, tokenizer):
    return _encoded(dataset, tokenizer, dataset.column_names, truncation=True, max_length=512)


@wrong("01.5", "gap-not-attended")
def mask_made_from_the_ids(rows, tokenizer):
    batch = seq2seq_collator(rows, tokenizer)
    return {**batch, "attention_mask": (batch["input_ids"] != tokenizer.pad_token_id).long()}


@wrong("01.5", "extra-column")
def a_fourth_tensor(rows, tokenizer):
    return by_hand(rows, tokenizer) | {"length": torch.tensor([len(r["labels"]) for r in rows])}


def _relabelled(loader, change):
    return [{**batch, "labels": change(batch)} for batch in loader]


@wrong("01.6", "labels-erased")
def closing_eos_taken_for_padding(texts, tokenizer, batch_size):
    def change(batch):
        is_word = batch["input_ids"] != tokenizer.pad_token_id
        return batch["input_ids"].masked_fill(is_word.flip(1).cumsum(1).flip(1) == 0, -100)

    return _relabelled(_text_loader(texts, tokenizer, batch_size), change)


@wrong("01.6", "labels-wrong-shape")
def int32_labels(texts, tokenizer, batch_size):
    return _relabelled(_text_loader(texts, tokenizer, batch_size), lambda b: b["labels"].int())


@right("01.6", remark="on the left")
def padded_on_the_left(texts, tokenizer, batch_size):
    return _text_loader(texts, tokenizer, batch_size, padding_side="left")


@right("01.6")
def ended_unless_it_is(texts, tokenizer, batch_size):
    bare = [text.removesuffix(tokenizer.eos_token) for text in texts]
    return each_text_ended(bare, tokenizer, batch_size)


@wrong("01.2", "wrong-batch-size")
def batch_size_capped(dataset, tokenizer, batch_size):
    return pad_method(dataset, tokenizer, min(batch_size, 16))


@right("01.1", remark="streamed")
def streamed(path):
    return load_dataset("csv", data_files=path, split="train", sep=";", streaming=True)


@wrong("01.1", "wrong-separator")
def streamed_and_cut_at_commas(path):
    return load_dataset("csv", data_files=path, split="train", streaming=True)


@wrong("01.4", "wrong-shape")
def ids_cut_without_their_mask(dataset, tokenizer):
    def encode(row):
        encoded = tokenizer(row["sentence"], verbose=False)
        return {**encoded, "input_ids": encoded["input_ids"][: tokenizer.model_max_length]}

    return dataset.map(encode, remove_columns=dataset.column_names)
