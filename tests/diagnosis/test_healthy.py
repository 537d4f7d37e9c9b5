"""Pipelines that work as their owners mean them to: none may get an error or a warning."""

import collections
import dataclasses
import functools
import tempfile

import numpy as np
import pytest
import torch
import transformers as tf
from datasets import ClassLabel, concatenate_datasets
from torch.utils import data
from torch.utils.data import DataLoader

from grader import diagnose, diagnose_batch
from tests.diagnosis.models import (
    Bag,
    NextToken,
    Tagger,
    WeightedTrainer,
    WithHead,
    bart,
    distilbert,
    qwen,
    roberta,
)
from tests.diagnosis.parts import (
    ANSWERS,
    CLASSES,
    FIXED,
    SMALL,
    TEXTS,
    answers,
    bert,
    bert_tokenizer,
    blocks,
    by_hand,
    by_position,
    causal,
    changed,
    choices,
    classified,
    documents,
    gpt2,
    gpt2_tokenizer,
    instructions,
    keeping_labels,
    llama,
    masking,
    padded_to,
    padding,
    raw,
    t5,
    t5_tokenizer,
    table,
    tagged,
    tagging,
    tensors,
    then,
    tokenizing,
    trainer,
    translated,
    with_labels,
)


def first_pieces():
    words = [text.split() for text in TEXTS]
    encoded = bert_tokenizer()(words, is_split_into_words=True)
    places = [encoded.word_ids(number) for number in range(len(words))]
    tags = [
        [-100 if w is None or w == row[i - 1] else w % 3 for i, w in enumerate(row)]
        for row in places
    ]
    return table(encoded, labels=tags)


def aligning(rows):
    encoded = bert_tokenizer()(
        [row["words"] for row in rows], is_split_into_words=True, padding=True, return_tensors="pt"
    )
    tags = [
        [-100 if w is None else row["labels"][w] for w in encoded.word_ids(n)]
        for n, row in enumerate(rows)
    ]
    return {**encoded, "labels": torch.tensor(tags)}


def chats():
    tokenizer, rows = gpt2_tokenizer(), []
    for text, answer in zip(TEXTS, ANSWERS, strict=True):
        ids, labels = [], []
        for _ in range(2):
            asked = tokenizer(f"User: {text}<|endoftext|>\nBot:")["input_ids"]
            said = tokenizer(f" {answer}<|endoftext|>")["input_ids"]
            ids, labels = [*ids, *asked, *said, 198], [*labels, *[-100] * len(asked), *said, -100]
        rows.append({"input_ids": ids, "labels": labels})
    return rows


def appending_the_end(rows):
    rows = [{"input_ids": [*row["input_ids"], 50256]} for row in rows]
    return by_position(dict(padding(gpt2_tokenizer())(rows)))


def masking_the_prompt(rows):
    batch = by_position(
        dict(padding(gpt2_tokenizer())([{"input_ids": row["input_ids"]} for row in rows]))
    )
    for place, row in enumerate(rows):
        batch["labels"][place, : row["prompt_length"]] = -100
    return batch


def same_length_batches(dataset):
    groups = {}
    for number, ids in enumerate(dataset["input_ids"]):
        groups.setdefault(len(ids), []).append(number)
    return list(groups.values())


@dataclasses.dataclass
class Features:
    input_ids: list
    attention_mask: list
    label: int


Named = collections.namedtuple("Named", "input_ids attention_mask labels")


class Stream(data.IterableDataset):
    def __iter__(self):
        yield from classified()


class OnTheFly(data.Dataset):
    def __init__(self):
        self.tokenizer = bert_tokenizer()

    def __len__(self):
        return len(TEXTS)

    def __getitem__(self, number):
        encoded = self.tokenizer(TEXTS[number], return_tensors="pt", **FIXED)
        return {k: v.flatten() for k, v in encoded.items()} | {
            "text": TEXTS[number],
            "labels": torch.tensor(CLASSES[number]),
        }


def seq2seq_trainer():
    model = t5()
    args = tf.Seq2SeqTrainingArguments(
        tempfile.gettempdir(), use_cpu=True, report_to=[], predict_with_generate=True
    )
    collator = keeping_labels(t5_tokenizer(), model=model)
    return tf.Seq2SeqTrainer(model, args, collator, translated().add_column("source", TEXTS))


def pairs(rows):
    sides = {"left": [row["text"] for row in rows], "right": [row["text"][::-1] for row in rows]}
    return {
        side: bert_tokenizer()(texts, padding=True, return_tensors="pt")
        for side, texts in sides.items()
    }


def left():
    return gpt2_tokenizer(side="left")


def hiding_one_token(batch):
    batch = by_position(batch)
    batch["input_ids"][:, 2] = bert_tokenizer().mask_token_id
    return batch


HEALTHY = {
    "masked LM with a loss on every token": lambda: diagnose(
        classified(labels=None), then(padding(), hiding_one_token), bert("MaskedLM")
    ),
    "named tuples": lambda: diagnose(
        [Named(*row) for row in zip(*tensors(), strict=True)], None, bert()
    ),
    "a loss that masks padding itself": lambda: diagnose(
        with_labels(classified(labels=None), lambda ids: [x % 2 for x in ids]),
        tagging(label_pad_token_id=0),
        tf.ElectraForPreTraining(tf.ElectraConfig(**SMALL, embedding_size=8)),
    ),
    "a batch to predict on": lambda: diagnose_batch(
        bert_tokenizer()(TEXTS, padding=True, return_tensors="pt"), bert()
    ),
    "sentence pairs": lambda: diagnose(
        table(bert_tokenizer()(TEXTS, ANSWERS), label=CLASSES), padding(), bert()
    ),
    "pairs, a few without a second text": lambda: diagnose(
        table(bert_tokenizer()(TEXTS, changed(ANSWERS, 3, "")), label=CLASSES), padding(), bert()
    ),
    "ClassLabel": lambda: diagnose(
        classified().cast_column("labels", ClassLabel(names=list("abc"))), padding(), roberta()
    ),
    "segments into DistilBERT": lambda: diagnose(classified(), padding(), distilbert()),
    "regression": lambda: diagnose(
        classified(labels=[c / 3 - 0.5 for c in CLASSES]), padding(), bert(num_labels=1)
    ),
    "regression on whole numbers": lambda: diagnose(
        classified(labels=[c - 7 for c in CLASSES]), padding(), bert(num_labels=1)
    ),
    "regression on three targets": lambda: diagnose(
        classified(labels=[[-1.5, 9.0, c] for c in CLASSES]),
        padding(),
        bert(problem_type="regression"),
    ),
    "many labels": lambda: diagnose(
        classified(labels=[[1.0, 0.0, float(c > 0)] for c in CLASSES]), padding(), bert()
    ),
    "many labels, no model": lambda: diagnose(
        classified(labels=[[1, 0, c % 2] for c in CLASSES]), padding()
    ),
    "labels in a column of one": lambda: diagnose(
        classified(labels=[[c] for c in CLASSES]), padding(), bert()
    ),
    "a class to ignore": lambda: diagnose(
        classified(labels=changed(CLASSES, 4, -100)), padding(), bert()
    ),
    "multiple choice": lambda: diagnose(
        choices(),
        tf.DataCollatorForMultipleChoice(bert_tokenizer()),
        bert("MultipleChoice", num_labels=2),
    ),
    "multiple choice, no model": lambda: diagnose(
        choices(), tf.DataCollatorForMultipleChoice(bert_tokenizer())
    ),
    "question answering": lambda: diagnose(
        answers(), padding(), bert("QuestionAnswering", num_labels=2)
    ),
    "question answering in Trainer": lambda: diagnose(
        trainer(
            distilbert("QuestionAnswering", num_labels=2),
            answers().add_column("id", TEXTS),
            tokenizer=bert_tokenizer(),
        )
    ),
    "tags on first pieces": lambda: diagnose(
        first_pieces(), tagging(pad_to_multiple_of=8), roberta("TokenClassification")
    ),
    "tags, no model": lambda: diagnose(first_pieces(), tagging()),
    "tags, no tokenizer": lambda: diagnose(
        first_pieces(),
        by_hand(input_ids=0, attention_mask=0, labels=-100),
        bert("TokenClassification"),
    ),
    "tags aligned by the collator": lambda: diagnose(
        [{"words": t.split(), "labels": [1] * len(t.split())} for t in TEXTS],
        aligning,
        bert("TokenClassification"),
    ),
    "tags, the model skips its own padding label": lambda: diagnose(
        tagged().map(lambda r: {"labels": [max(x, 0) for x in r["labels"]]}),
        by_hand(input_ids=0, attention_mask=0, labels=3),
        Tagger(skip=3),
    ),
    "masked LM": lambda: diagnose(
        classified(labels=None, options={"return_special_tokens_mask": True}),
        masking(),
        bert("MaskedLM"),
    ),
    "masked LM, no model": lambda: diagnose(classified(labels=None), masking()),
    "masked LM on bare lists": lambda: diagnose(
        [[101, *ids[1:3], 2000, 2001, 102] for ids in classified()["input_ids"]],
        masking(),
        bert("MaskedLM"),
    ),
    "masked LM, a copy of the ids as labels": lambda: diagnose(
        with_labels(classified(labels=None, options=FIXED)), masking(), roberta("MaskedLM")
    ),
    "masked LM in Trainer": lambda: diagnose(
        trainer(
            distilbert("MaskedLM"),
            classified(labels=None, text=TEXTS, options={"return_special_tokens_mask": True}),
            masking(seed=3),
        )
    ),
    "masked LM on three rows": lambda: diagnose(
        classified(TEXTS[:3], None), masking(), bert("MaskedLM"), batch_size=1
    ),
    "blocks": lambda: diagnose(
        blocks(), tf.default_data_collator, gpt2(), tokenizer=gpt2_tokenizer()
    ),
    "blocks without ends": lambda: diagnose(
        blocks("\n").remove_columns("labels"), causal(), gpt2()
    ),
    "blocks and a remainder": lambda: diagnose(blocks("\n", 17, True), keeping_labels(), qwen()),
    "blocks with both ends and starts": lambda: diagnose(
        blocks("<|endoftext|>" * 2, 8),
        tf.default_data_collator,
        llama(),
        tokenizer=gpt2_tokenizer(),
    ),
    "a padding token of its own": lambda: diagnose(
        documents(), causal(gpt2_tokenizer(pad="~")), gpt2()
    ),
    "start and end are one token": lambda: diagnose(
        with_labels(documents([f"<|endoftext|>{t}" for t in TEXTS])), keeping_labels(), gpt2()
    ),
    "some ends truncated away": lambda: diagnose(
        with_labels(documents(truncation=True, max_length=9)), keeping_labels(), gpt2()
    ),
    "prompt masks": lambda: diagnose(instructions(), keeping_labels(pad_to_multiple_of=8), qwen()),
    "prompt masks, no model": lambda: diagnose(instructions(), keeping_labels()),
    "prompt masks, padded on the left": lambda: diagnose(
        instructions(), keeping_labels(left()), llama()
    ),
    "prompt masks, padded beforehand": lambda: diagnose(
        padded_to(instructions()), tf.default_data_collator, llama(), tokenizer=gpt2_tokenizer()
    ),
    "prompt masks by the collator": lambda: diagnose(
        documents().add_column("prompt_length", [2] * 24), masking_the_prompt, gpt2()
    ),
    "chats of two turns": lambda: diagnose(chats(), keeping_labels(), qwen(), use="trainer"),
    "the collator appends the end": lambda: diagnose(documents(end=""), appending_the_end, gpt2()),
    "right padding needs no mask": lambda: diagnose(
        instructions(), by_hand(input_ids=50256, labels=-100), gpt2(), tokenizer=gpt2_tokenizer()
    ),
    "a dimension that GPT-2 copes with": lambda: diagnose(
        [
            {"input_ids": torch.tensor([ids]), "labels": torch.tensor([ids])}
            for ids in blocks()["input_ids"]
        ],
        None,
        gpt2(),
    ),
    "flattened in Trainer": lambda: diagnose(
        trainer(llama(), documents(), tf.DataCollatorWithFlattening())
    ),
    "flattened prompt masks": lambda: diagnose(
        instructions(),
        tf.DataCollatorWithFlattening(),
        qwen(use_cache=False),
        tokenizer=gpt2_tokenizer(),
    ),
    "positions under left padding": lambda: diagnose(
        instructions(),
        then(
            keeping_labels(left()),
            lambda b: (
                b
                | {
                    "position_ids": (b["attention_mask"].cumsum(1) - 1).masked_fill(
                        b["attention_mask"] == 0, 1
                    )
                }
            ),
        ),
        llama(),
    ),
    "shifted for a model that doesn't shift": lambda: diagnose(
        [{"input_ids": ids[:-1], "labels": ids[1:]} for ids in blocks()["input_ids"]],
        tf.default_data_collator,
        NextToken(),
    ),
    "shifted pairs for a loss of one's own": lambda: diagnose(
        [(torch.tensor(ids[:-1]), torch.tensor(ids[1:])) for ids in blocks()["input_ids"]],
        None,
        gpt2(),
    ),
    "bfloat16": lambda: diagnose(instructions(), keeping_labels(), llama().bfloat16()),
    "float16": lambda: diagnose(classified(), padding(), bert().half()),
    "decoder as a classifier": lambda: diagnose(
        documents(end="").add_column("label", CLASSES),
        padding(gpt2_tokenizer()),
        qwen("SequenceClassification", num_labels=3, pad_token_id=50256),
    ),
    "Trainer tells the model its padding": lambda: diagnose(
        trainer(
            gpt2("ForSequenceClassification", num_labels=3),
            documents(end="").add_column("label", CLASSES),
            tokenizer=gpt2_tokenizer(),
        )
    ),
    "prompts on the left": lambda: diagnose(
        documents(end=""), padding(left()), qwen(), use="generate"
    ),
    "prompts one at a time": lambda: diagnose(
        documents(end=""), padding(gpt2_tokenizer()), gpt2(), batch_size=1, use="generate"
    ),
    "T5 prompts on the right": lambda: diagnose(
        translated().remove_columns("labels"), padding(t5_tokenizer()), t5(), use="generate"
    ),
    "T5 prompts, no model": lambda: diagnose(
        translated(), keeping_labels(t5_tokenizer()), use="generate"
    ),
    "T5 beyond 512": lambda: diagnose(
        table(t5_tokenizer()(["late " * 600, "a"], text_target=ANSWERS[:2])),
        keeping_labels(t5_tokenizer()),
        t5(n_positions=512),
    ),
    "T5 with one-word targets": lambda: diagnose(
        table(t5_tokenizer()(TEXTS, text_target=["yes", "no"] * 12)),
        keeping_labels(t5_tokenizer()),
        t5(),
    ),
    "T5 copying its input": lambda: diagnose(
        table(t5_tokenizer()(TEXTS, text_target=TEXTS)), keeping_labels(t5_tokenizer()), t5()
    ),
    "seq2seq of one width, no model": lambda: diagnose(
        translated(), keeping_labels(t5_tokenizer(), padding="max_length", max_length=32)
    ),
    "BART": lambda: diagnose(
        translated(), keeping_labels(t5_tokenizer(), model=(model := bart())), model
    ),
    "BART as a classifier": lambda: diagnose(
        table(t5_tokenizer()(TEXTS), labels=CLASSES),
        padding(t5_tokenizer()),
        bart("SequenceClassification", num_labels=3),
    ),
    "Seq2SeqTrainer": lambda: diagnose(seq2seq_trainer()),
    "Trainer drops the text": lambda: diagnose(
        trainer(
            bert(),
            classified(text=TEXTS, options={"return_offsets_mapping": True}),
            tokenizer=bert_tokenizer(),
        )
    ),
    "Trainer with a loss of its own": lambda: diagnose(
        trainer(
            bert(),
            classified(weight=[0.5] * 24),
            padding(),
            WeightedTrainer,
            remove_unused_columns=False,
        )
    ),
    "Trainer with label smoothing": lambda: diagnose(
        trainer(gpt2(), instructions(), keeping_labels(), label_smoothing_factor=0.1)
    ),
    "Trainer with a model of one's own": lambda: diagnose(
        trainer(WithHead(), classified(text=TEXTS), padding())
    ),
    "Trainer with a stream": lambda: diagnose(
        trainer(bert(), classified(text=TEXTS).to_iterable_dataset(), padding())
    ),
    "Trainer, no model": lambda: diagnose(classified(text=TEXTS), padding(), use="trainer"),
    "collator that tokenizes": lambda: diagnose(
        raw(), functools.partial(tokenizing, tokenizer=bert_tokenizer()), bert()
    ),
    "collator that skips bad rows": lambda: diagnose(
        table({}, text=changed(TEXTS, 5, None), labels=CLASSES),
        lambda rows: tokenizing([r for r in rows if r["text"]]),
        bert(),
    ),
    "collator that truncates": lambda: diagnose(
        classified(changed(TEXTS, 9, "late " * 60)),
        then(padding(), lambda b: {k: v[:, :16] if v.ndim > 1 else v for k, v in b.items()}),
        bert(max_position_embeddings=16),
    ),
    "collator that encodes class names": lambda: diagnose(
        classified(labels=["abc"[c] for c in CLASSES]),
        lambda rows: padding()([r | {"labels": "abc".index(r["labels"])} for r in rows]),
        bert(),
    ),
    "collator that pops and passes text on": lambda: diagnose(
        list(classified(text=TEXTS)),
        lambda rows: {"text": [r.pop("text") for r in rows], **padding()(rows)},
        bert(),
    ),
    "collator of two encodings": lambda: diagnose(raw(), pairs, bert(None)),
    "collator of encodings and labels": lambda: diagnose(
        raw(), lambda rows: (pairs(rows)["left"], torch.tensor([r["labels"] for r in rows])), bert()
    ),
    "transform that pads": lambda: diagnose(
        DataLoader(
            raw().with_transform(
                lambda b: {
                    **bert_tokenizer()(b["text"], padding=True, return_tensors="pt"),
                    "labels": b["labels"],
                }
            ),
            5,
            True,
        ),
        model=bert(),
    ),
    "NumPy rows": lambda: diagnose(classified().with_format("numpy"), padding(), bert()),
    "format hides the text": lambda: diagnose(
        classified(text=TEXTS).with_format("torch", ["input_ids", "attention_mask", "labels"]),
        padding(),
        bert(),
    ),
    "bad row filtered out": lambda: diagnose(
        classified(labels=changed(CLASSES, 3, None))
        .filter(lambda r: r["labels"] is not None)
        .shuffle(seed=1),
        padding(),
        bert(),
    ),
    "concatenated": lambda: diagnose(
        concatenate_datasets([classified(), classified(ANSWERS)]), padding(), bert()
    ),
    "stream that maps": lambda: diagnose(
        raw()
        .to_iterable_dataset(2)
        .shuffle(0)
        .map(lambda r: bert_tokenizer()(r["text"]), remove_columns="text"),
        padding(),
        bert(),
    ),
    "torch stream": lambda: diagnose(DataLoader(Stream(), 4, collate_fn=padding()), model=bert()),
    "stream of ready batches": lambda: diagnose(
        DataLoader([padding()(list(classified())[i : i + 4]) for i in range(3)], batch_size=None),
        model=bert(),
    ),
    "tokenizing in getitem": lambda: diagnose(DataLoader(OnTheFly(), 4, True), model=bert()),
    "dataclass rows": lambda: diagnose(
        [Features(r["input_ids"], r["attention_mask"], 1) for r in classified(options=FIXED)],
        tf.default_data_collator,
        bert(),
    ),
    "TensorDataset": lambda: diagnose(data.TensorDataset(*tensors()), None, bert()),
    "TensorDataset, a plain module": lambda: diagnose(
        data.TensorDataset(*tensors()[::2]), None, Bag()
    ),
    "tuples with lengths": lambda: diagnose(
        [(r["labels"], r["input_ids"]) for r in classified()],
        lambda rows: (
            torch.tensor([y for y, _ in rows]),
            torch.tensor([t for _, x in rows for t in x]),
            torch.tensor([len(x) for _, x in rows]),
        ),
        Bag(),
    ),
    "names of one's own": lambda: diagnose(
        [{"tokens": x, "y": y} for x, _, y in zip(*tensors(), strict=True)], None, Bag()
    ),
    "no text at all": lambda: diagnose(
        data.TensorDataset(torch.ones(9, 4), torch.ones(9)), None, torch.nn.Linear(4, 1)
    ),
    "images": lambda: diagnose(
        [{"pixel_values": np.ones((3, 8, 8), "f"), "labels": 1, "file": "a.png"}] * 9,
        tf.default_data_collator,
        tf.ViTForImageClassification(
            tf.ViTConfig(
                image_size=8,
                patch_size=4,
                hidden_size=8,
                num_hidden_layers=1,
                num_attention_heads=2,
            )
        ),
    ),
    "embedding with a bare encoder": lambda: diagnose(
        classified(labels=None), padding(), bert(None)
    ),
    "Subset": lambda: diagnose(
        data.Subset(classified(labels=changed(CLASSES, 0, 9)), range(1, 24)), padding(), bert()
    ),
    "sampler that avoids a bad row": lambda: diagnose(
        DataLoader(
            classified(labels=changed(CLASSES, 0, 9)),
            4,
            sampler=data.SubsetRandomSampler(range(1, 24)),
            collate_fn=padding(),
        ),
        model=bert(),
    ),
    "weighted sampler": lambda: diagnose(
        DataLoader(
            classified(),
            4,
            sampler=data.WeightedRandomSampler([1.0] * 24, 50),
            collate_fn=padding(),
        ),
        model=bert(),
    ),
    "batches of one length": lambda: diagnose(
        DataLoader(
            classified().with_format("torch"), batch_sampler=same_length_batches(classified())
        ),
        model=bert(),
    ),
    "batches of one row": lambda: diagnose(
        DataLoader(classified().with_format("torch")), model=bert()
    ),
    "map batches that line up": lambda: diagnose(
        DataLoader(
            raw()
            .map(
                lambda b: bert_tokenizer()(b["text"], padding=True),
                batched=True,
                batch_size=8,
                remove_columns="text",
                new_fingerprint="p",
            )
            .with_format("torch"),
            4,
        ),
        model=bert(),
    ),
    "sampler that fetches whole batches": lambda: diagnose(
        DataLoader(
            classified(options=FIXED).with_format("torch"),
            None,
            sampler=data.BatchSampler(range(24), 4, False),
        ),
        model=bert(),
    ),
    "DataParallel": lambda: diagnose(classified(), padding(), torch.nn.DataParallel(bert())),
    "random ids": lambda: diagnose(
        [{"input_ids": (ids := torch.randint(9, (12,))), "labels": ids} for _ in range(40)],
        None,
        llama(vocab_size=9, eos_token_id=2, bos_token_id=1, pad_token_id=0),
    ),
    "one batch": lambda: diagnose_batch(padding()(list(classified())), bert()),
    "one masked batch": lambda: diagnose_batch(
        masking()(list(classified(labels=None))), bert("MaskedLM")
    ),
    "one causal batch": lambda: diagnose_batch(keeping_labels()(list(instructions())[:4]), gpt2()),
    "one tuple": lambda: diagnose_batch(tensors(), bert()),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_no_false_alarm(name):
    torch.manual_seed(0)
    report = HEALTHY[name]()
    assert report.ok, report.to_text()
