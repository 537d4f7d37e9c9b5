"""The errors that a cause raises elsewhere than in its example: with another model or call."""

import tempfile
from functools import cache

import torch
import transformers as tf
from datasets import Dataset
from PIL import Image
from torch.nn import functional
from torch.utils.data import default_collate

from grader import kit
from tests.diagnosis.parts import TEXTS, bert, bert_tokenizer, gpt2, t5_tokenizer

IDS = torch.ones(2, 5, dtype=torch.long)
SCORES, CLASSES = torch.zeros(2, 3), torch.tensor([0, 1])
TOKENIZED = {"input_ids": [[1, 2]] * 4, "labels": [0, 1] * 2}


def _trainer(rows, model=None, **more):
    args = tf.TrainingArguments(**kit.quiet_settings(use_cpu=True))
    return tf.Trainer(model or bert(), args, train_dataset=rows, eval_dataset=rows, **more)


def _raw_rows():
    return Dataset.from_dict({"text": TEXTS})


def _load_from_empty_folder(load):
    with tempfile.TemporaryDirectory() as folder:
        load(folder)


def _load_config_alone(folder):
    bert().config.save_pretrained(folder)
    tf.AutoModel.from_pretrained(folder)


def _load_adapter(folder):
    from peft import PeftConfig

    PeftConfig.from_pretrained(folder, local_files_only=True)


def _adapt_an_unknown_model():
    from peft import LoraConfig, get_peft_model

    get_peft_model(torch.nn.Sequential(torch.nn.Linear(2, 2)), LoraConfig())


def _unpack(pair):
    first, _ = pair
    return first


def _frozen_weights():
    return [w for w in bert().requires_grad_(False).parameters() if w.requires_grad]


def _sample_from_nan():
    model = gpt2()
    model.transformer.ln_f.weight.data.fill_(float("nan"))
    model.generate(IDS, do_sample=True, max_new_tokens=1, pad_token_id=0)


def _evaluate_without_labels():
    rows = Dataset.from_dict({"input_ids": TOKENIZED["input_ids"]})
    return _trainer(rows).evaluate()["eval_loss"]


class _Headless(torch.nn.Linear):
    def forward(self, input_ids):
        return super().forward(input_ids.float())


class _OwnLoss(tf.Trainer):
    def compute_loss(self, model, inputs, **_):
        labels = inputs.pop("labels")
        return functional.cross_entropy(model(**inputs), labels)


def _train_with_own_loss():
    args = tf.TrainingArguments(**kit.quiet_settings(use_cpu=True))
    _OwnLoss(_Headless(2, 2), args, train_dataset=Dataset.from_dict(TOKENIZED)).train()


def _evaluate_by_decoding_logits():
    def decode(prediction):
        return t5_tokenizer().batch_decode([prediction.predictions.tolist()])

    _trainer(Dataset.from_dict(TOKENIZED), compute_metrics=decode).evaluate()


def _evaluate_by_decoding_labels():
    rows = [{"input_ids": [1, 2], "labels": [2, -100]}] * 2

    def decode(prediction):
        return t5_tokenizer().batch_decode(prediction.label_ids)

    _trainer(rows, gpt2(), compute_metrics=decode).evaluate()


RUNS = {
    "no-padding": [
        lambda: bert_tokenizer()(TEXTS, return_tensors="pt"),
    ],
    "not-tokenized": [
        lambda: bert()(labels=CLASSES),
        lambda: gpt2()(labels=IDS),
        lambda: kit.tiny_t5()(labels=IDS),
        lambda: _trainer(_raw_rows()).train(),
        lambda: _raw_rows()[0]["input_ids"],
    ],
    "no-labels": [
        lambda: kit.tiny_t5()(input_ids=IDS),
        lambda: bert()(IDS).loss.backward(),
        lambda: bert_tokenizer()("Hello")["labels"],
        _evaluate_without_labels,
    ],
    "task-mismatch": [lambda: _Headless(5, 2)(input_ids=IDS, labels=CLASSES)],
    "trainer-dropped-column": [
        _train_with_own_loss,
        lambda: _trainer([{"ids": [1, 2], "target": 0}] * 4).train(),
        lambda: _raw_rows().remove_columns("text")[3],
    ],
    "missing-values": [
        lambda: bert_tokenizer()(["Hello", None]),
        lambda: default_collate([{"label": None}, {"label": 1}]),
    ],
    "texts-not-strings": [lambda: bert_tokenizer()(["Hello", float("nan")])],
    "not-processed": [
        lambda: default_collate([{"image": Image.new("RGB", (8, 8))}]),
    ],
    "extra-column": [
        lambda: _Headless(5, 2)(input_ids=IDS, text=TEXTS[:2]),
        lambda: default_collate([{"word_ids": [None, 0]}] * 2),
        lambda: default_collate([{"text": "Hello"}] * 2)["text"].to("cpu"),
        lambda: tf.default_data_collator([{"words": ["a", "b"]}] * 2),
    ],
    "lists-not-tensors": [
        lambda: default_collate([{"input_ids": [1, 2]}] * 2)["input_ids"].to("cpu"),
        lambda: gpt2().generate(**bert_tokenizer()(["Hello"], return_token_type_ids=False)),
    ],
    "string-labels": [lambda: torch.tensor("positive")],
    "sequence-too-long": [lambda: bert()(torch.ones(1, 600, dtype=torch.long))],
    "label-dtype": [
        lambda: bert(problem_type="single_label_classification")(IDS, labels=CLASSES.float())
    ],
    "loss-arguments": [
        lambda: functional.cross_entropy(SCORES, functional.one_hot(CLASSES, 3)),
        lambda: functional.cross_entropy(bert()(IDS), CLASSES),
        lambda: functional.cross_entropy(SCORES, torch.zeros(5, dtype=torch.long)),
        lambda: functional.binary_cross_entropy_with_logits(SCORES, CLASSES.float()),
        lambda: functional.cross_entropy(SCORES, CLASSES.float()),
        lambda: functional.mse_loss(SCORES, torch.zeros(2)),
    ],
    "input-dtype": [
        lambda: torch.nn.Linear(3, 2)(SCORES.double()),
        lambda: bert()(IDS.float()),
    ],
    "image-channels": [lambda: torch.nn.Conv2d(3, 4, 3)(torch.zeros(1, 1, 8, 8))],
    "channels-last": [lambda: torch.nn.Conv2d(3, 4, 3)(torch.zeros(1, 8, 8, 3))],
    "no-gradient": [lambda: torch.optim.AdamW(_frozen_weights())],
    "loss-not-finite": [_sample_from_nan],
    "reply-cut-short": [lambda: gpt2().generate(IDS, max_length=3, pad_token_id=0)],
    "ignored-label-decoded": [lambda: t5_tokenizer().decode([5, -100])],
    "metric-fails": [_evaluate_by_decoding_logits, _evaluate_by_decoding_labels],
    "checkpoint-misfit": [
        lambda: bert().load_state_dict(bert("").state_dict()),
    ],
    "files-missing": [
        lambda: _load_from_empty_folder(_load_config_alone),
        lambda: _load_from_empty_folder(_load_adapter),
        lambda: _load_from_empty_folder(tf.AutoTokenizer.from_pretrained),
        lambda: _load_from_empty_folder(tf.AutoImageProcessor.from_pretrained),
    ],
    "tensor-to-numpy": [lambda: bert()(IDS).logits.numpy()],
    "adapter-targets": [_adapt_an_unknown_model],
    "batch-dimension-missing": [
        lambda: gpt2()(IDS[0]),
        lambda: gpt2().generate(IDS[0], max_new_tokens=1, pad_token_id=0),
        lambda: kit.small_llama(kit.small_chat_tokenizer())(IDS[0]),
    ],
    "keys-for-values": [
        lambda: _unpack(bert()(IDS, labels=CLASSES)).backward(),
        lambda: _unpack(bert()(IDS)),
        lambda: _unpack(bert_tokenizer()("Hello")),
    ],
    "batch-not-unpacked": [
        lambda: bert()({"input_ids": IDS}),
        lambda: gpt2().generate({"input_ids": IDS}),
    ],
}


@cache
def other_errors_of(cause):
    return "\n".join(map(_raised_by, RUNS.get(cause, [])))


def _raised_by(run):
    try:
        run()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""
