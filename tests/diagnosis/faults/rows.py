"""Faults in the dataset and its rows."""

import pandas as pd
import torch
from datasets import Dataset, DatasetDict

from tests.diagnosis.faults.forms import form
from tests.diagnosis.parts import (
    CLASSES,
    FIXED,
    TEXTS,
    Rows,
    Setup,
    bert,
    bert_tokenizer,
    changed,
    classified,
    classifier,
    documents,
    gpt2,
    gpt2_tokenizer,
    masking,
    padding,
    table,
    trainer,
)


def _tokenize(rows):
    return bert_tokenizer()(rows["text"], padding=True) | {"labels": rows["labels"]}


@form("wrong-container")
def one_column(ok):
    return classifier(classified() if ok else classified()["input_ids"])


@form("wrong-container", fix_runs=True)
def all_the_splits(ok):
    return classifier(classified() if ok else DatasetDict(train=classified(), test=classified()))


@form("wrong-container")
def data_frame(ok):
    frame = pd.DataFrame(classified().to_dict())
    return classifier(Dataset.from_pandas(frame, preserve_index=False) if ok else frame)


@form("not-tokenized", fix_runs=True)
def map_result_lost(ok):
    setup = classifier(classified() if ok else table({}, text=TEXTS, labels=CLASSES))
    setup.tokenizer = bert_tokenizer()
    return setup


@form("not-tokenized")
def text_into_trainer(ok):
    dataset = classified(text=TEXTS) if ok else table({}, text=TEXTS, labels=CLASSES)
    return Setup(dataset, padding(), bert(), use="trainer")


@form("lists-not-tensors", fix_runs=True)
def lists_into_default_collate(ok):
    return Setup(classified(options=FIXED).with_format("torch" if ok else None), None, bert())


@form("lists-not-tensors")
def numpy_batches(ok):
    return Setup(classified(), padding(return_tensors="pt" if ok else "np"), bert())


@form("lists-not-tensors", fix_runs=True)
def stacking_lists(ok):
    def stack(rows):
        return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}

    return Setup(classified(options=FIXED).with_format("torch" if ok else None), stack, bert())


@form("extra-dimension")
def rows_of_one_batch(ok):
    rows = [dict(bert_tokenizer()(text if ok else [text])) for text in TEXTS]
    return Setup(Dataset.from_list(rows), masking(mlm_probability=0.5), bert("MaskedLM"))


@form("extra-dimension")
def unsqueezed_in_getitem(ok):
    rows = [bert_tokenizer()(text, return_tensors="pt", **FIXED) for text in TEXTS]
    rows = [
        {k: v[0] if ok else v for k, v in row.items()} | {"labels": n % 2}
        for n, row in enumerate(rows)
    ]
    return Setup(Rows(rows), None, bert())


@form("trainer-dropped-column")
def transform_loses_its_text(ok):
    dataset = table({}, text=TEXTS, labels=CLASSES).with_transform(_tokenize)
    return Setup(trainer(bert(), dataset, padding(), remove_unused_columns=not ok))


@form("trainer-dropped-column")
def collator_loses_its_text(ok):
    def collate(rows):
        batch = bert_tokenizer()([row["text"] for row in rows], padding=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor([row["labels"] for row in rows])}

    rows = Rows(table({}, text=TEXTS, labels=CLASSES))
    return Setup(trainer(bert(), rows, collate, remove_unused_columns=not ok))


@form("trainer-dropped-column")
def every_column_removed(ok):
    dataset = table({}, text=TEXTS, topic=CLASSES).with_transform(
        lambda rows: _tokenize({"text": rows["text"], "labels": rows["topic"]})
    )
    return Setup(trainer(bert(), dataset, padding(), remove_unused_columns=not ok))


@form("missing-values", fix_runs=True)
def one_label_is_none(ok):
    return classifier(classified(labels=CLASSES if ok else changed(CLASSES, 20, None)))


@form("missing-values", fix_runs=True)
def one_score_is_nan(ok):
    scores = changed([c / 2 for c in CLASSES], 20, 0.1 if ok else float("nan"))
    return classifier(classified(labels=scores), num_labels=1)


@form("missing-values", silent=True, fix_runs=True)
def empty_text_among_others(ok):
    dataset = documents(TEXTS if ok else changed(TEXTS, 13, ""), end="")
    model = gpt2("ForSequenceClassification", num_labels=3, pad_token_id=50256)
    return Setup(dataset.add_column("labels", CLASSES), padding(gpt2_tokenizer()), model)


@form("missing-values")
def empty_prompt_alone(ok):
    rows = [{"input_ids": torch.tensor([15496] * ok, dtype=torch.long)}]
    return Setup(rows, None, gpt2(), use="generate")
