"""Small pipelines to diagnose, and the means to run one for real."""

import copy
import random
import tempfile
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import transformers as tf
from datasets import Dataset
from torch.utils.data import DataLoader

import grader
from grader import kit

TRANSFORMERS_4 = tf.__version__.startswith("4.")
WORDS = "the a parcel refund card was is never quickly unbelievably late café tokenization today"


def sentences(count=24, seed=0):
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(WORDS.split(), k=rng.randint(3, 9))).capitalize() for _ in range(count)
    ]


TEXTS = sentences()
ANSWERS = sentences(seed=1)
FIXED = {"padding": "max_length", "max_length": 20, "truncation": True}
CLASSES = [number % 3 for number in range(len(TEXTS))]
LONG = [*TEXTS[:20], "late " * 40, *TEXTS[21:]]
NAMES = ["abc"[c] for c in CLASSES]


@cache
def bert_tokenizer():
    return kit.bert_tokenizer()


@cache
def t5_tokenizer():
    return kit.t5_tokenizer()


@cache
def _gpt2_tokenizer():
    return kit.gpt2_tokenizer()


def gpt2_tokenizer(pad="<|endoftext|>", side="right"):
    # A shallow copy shares the large vocabulary, and has special tokens of its own.
    tokenizer = copy.copy(_gpt2_tokenizer())
    tokenizer._special_tokens_map = dict(tokenizer._special_tokens_map)
    tokenizer.pad_token, tokenizer.padding_side = pad, side
    return tokenizer


SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def bert(head="SequenceClassification", **config):
    config = tf.BertConfig(**SMALL | {"num_labels": 3} | config)
    return getattr(tf, f"BertFor{head}" if head else "BertModel")(config)


def gpt2(head="LMHeadModel", **config):
    return getattr(tf, f"GPT2{head}")(tf.GPT2Config(n_embd=8, n_layer=1, n_head=2, **config))


def llama(**config):
    ids = {"vocab_size": 50257, "bos_token_id": 50256, "eos_token_id": 50256}
    return tf.LlamaForCausalLM(tf.LlamaConfig(**SMALL | ids | config))


def t5(**config):
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    return tf.T5ForConditionalGeneration(tf.T5Config(**sizes, decoder_start_token_id=0, **config))


def table(encoded, **columns):
    return Dataset.from_dict({k: v for k, v in (dict(encoded) | columns).items() if v is not None})


def classified(texts=TEXTS, labels=CLASSES, options=None, **columns):
    return table(bert_tokenizer()(texts, **options or {}), labels=labels, **columns)


def documents(texts=TEXTS, end="<|endoftext|>", **options):
    return table(gpt2_tokenizer()([text + end for text in texts], **options))


def with_labels(dataset, make=list):
    return dataset.add_column("labels", [make(ids) for ids in dataset["input_ids"]])


def instructions(limit=None):
    tokenizer, rows = gpt2_tokenizer(), []
    for text, answer in zip(TEXTS, ANSWERS, strict=True):
        prompt = tokenizer(f"{text}\nAnswer:")["input_ids"]
        reply = tokenizer(f" {answer}{tokenizer.eos_token}")["input_ids"]
        ids, labels = prompt + reply, [-100] * len(prompt) + reply
        rows.append({"input_ids": ids[:limit], "labels": labels[:limit]})
    return Dataset.from_list(rows)


def tagged(aligned=True, **options):
    words = [text.split() for text in TEXTS]
    encoded = bert_tokenizer()(words, is_split_into_words=True, **options)
    tags = [[len(word) % 3 for word in row] for row in words]
    if aligned:
        tags = [
            [-100 if word is None else row[word] for word in encoded.word_ids(number)]
            for number, row in enumerate(tags)
        ]
    return table(encoded, labels=tags)


def translated(**options):
    return table(t5_tokenizer()(TEXTS, text_target=ANSWERS, **options))


def padding(tokenizer=None, **options):
    return tf.DataCollatorWithPadding(tokenizer or bert_tokenizer(), **options)


def keeping_labels(tokenizer=None, **options):
    return tf.DataCollatorForSeq2Seq(tokenizer or gpt2_tokenizer(), **options)


def causal(tokenizer=None):
    return tf.DataCollatorForLanguageModeling(tokenizer or gpt2_tokenizer(), mlm=False)


def masking(**options):
    return tf.DataCollatorForLanguageModeling(bert_tokenizer(), **options)


def tagging(**options):
    return tf.DataCollatorForTokenClassification(bert_tokenizer(), **options)


def by_hand(**fills):
    """A collator of the kind people write: pads the named columns, and stacks the labels."""

    def collate(rows):
        batch = {
            name: torch.nn.utils.rnn.pad_sequence(
                [torch.as_tensor(row[name]) for row in rows], batch_first=True, padding_value=fill
            )
            for name, fill in fills.items()
        }
        if "labels" not in fills and "labels" in rows[0]:
            batch["labels"] = torch.tensor([row["labels"] for row in rows])
        return batch

    return collate


def then(collator, change):
    return lambda rows: change(dict(collator(rows)))


def raw():
    return table({}, text=TEXTS, labels=CLASSES)


def tokenizing(rows, tokenizer=None):
    batch = (tokenizer or bert_tokenizer())(
        [row["text"] for row in rows], padding=True, return_tensors="pt"
    )
    return {**batch, "labels": torch.tensor([row["labels"] for row in rows])}


def blocks(end="<|endoftext|>", size=16, remainder=False):
    ids = [token for row in documents(end=end)["input_ids"] for token in row]
    stop = len(ids) if remainder else len(ids) - len(ids) % size
    return with_labels(table({}, input_ids=[ids[i : i + size] for i in range(0, stop, size)]))


def tensors():
    encoded = bert_tokenizer()(TEXTS, return_tensors="pt", **FIXED)
    return encoded["input_ids"], encoded["attention_mask"], torch.tensor(CLASSES)


def choices():
    rows = [dict(bert_tokenizer()([text] * 3, ANSWERS[:3])) for text in TEXTS]
    return Dataset.from_list([row | {"label": n % 3} for n, row in enumerate(rows)])


def answers():
    encoded = bert_tokenizer()(TEXTS, ANSWERS)
    return table(encoded, start_positions=[0, 5] * 12, end_positions=[0, 6] * 12)


def padded_to(dataset, width=40, pad=50256):
    def widen(row):
        gap = width - len(row["input_ids"])
        mask = [1] * (width - gap) + [0] * gap
        return {
            "input_ids": row["input_ids"] + [pad] * gap,
            "attention_mask": mask,
            "labels": row["labels"] + [-100] * gap,
        }

    return [widen(row) for row in dataset]


def by_position(batch):
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def changed(values, row, value):
    return [value if number == row else old for number, old in enumerate(values)]


class Rows(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = list(rows)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        return self.rows[number]


def trainer(model, dataset, collator=None, kind=None, tokenizer=None, **options):
    defaults = {"max_steps": 3, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    args = tf.TrainingArguments(tempfile.gettempdir(), use_cpu=True, **defaults | options)
    return (kind or tf.Trainer)(model, args, collator, dataset, processing_class=tokenizer)


@dataclass
class Setup:
    """The names are those that a finding's fix uses."""

    dataset: Any
    collator: Any = None
    model: Any = None
    tokenizer: Any = None
    use: str = "loop"

    def diagnose(self):
        return grader.diagnose(
            self.dataset, self.collator, self.model, tokenizer=self.tokenizer, use=self.use
        )

    def run(self):
        """Use the pipeline as its owner would, with no help from the diagnoser."""
        torch.manual_seed(0)
        if self.use == "trainer":
            trainer(self.model, self.dataset, self.collator).train()
            return
        if isinstance(self.dataset, tf.Trainer):
            self.dataset.train()
            return
        shuffle = not isinstance(self.dataset, torch.utils.data.IterableDataset)
        for batch in DataLoader(self.dataset, 8, shuffle, collate_fn=self.collator):
            with torch.no_grad():
                if self.use == "generate":
                    self.model.generate(**batch, max_new_tokens=1)
                else:
                    assert self.model(**batch).loss.isfinite()


def classifier(dataset, **config):
    return Setup(dataset, padding(), bert(**config))


def renamed(old, new):
    return lambda batch: {new if name == old else name: value for name, value in batch.items()}


def many(**last):
    rows = list(classified()) * 125
    return [*rows[:2717], rows[2717] | last, *rows[2718:]]


class Columns(torch.utils.data.Dataset):
    def __init__(self, labels):
        self.encoded, self.targets = bert_tokenizer()(TEXTS, padding=True), labels

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, number):
        row = {name: torch.tensor(values[number]) for name, values in self.encoded.items()}
        return row | {"labels": torch.tensor(self.targets[number])}
