"""More families of model, and models that aren't the library's."""

import torch
import transformers as tf
from torch import nn
from torch.nn import functional

from tests.diagnosis.parts import SMALL, bert

GPT2_IDS = {"vocab_size": 50257, "bos_token_id": 50256, "eos_token_id": 50256}


def roberta(head="SequenceClassification", **config):
    config = {"vocab_size": 30522, "num_labels": 3, "pad_token_id": 0} | config
    return getattr(tf, f"RobertaFor{head}")(tf.RobertaConfig(**SMALL | config))


def distilbert(head="SequenceClassification", **config):
    sizes = {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8, "num_labels": 3}
    return getattr(tf, f"DistilBertFor{head}")(tf.DistilBertConfig(**sizes | config))


def qwen(head="CausalLM", **config):
    config = tf.Qwen2Config(**SMALL | GPT2_IDS | {"num_key_value_heads": 1} | config)
    return getattr(tf, f"Qwen2For{head}")(config)


def bart(head="ConditionalGeneration", **config):
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
    }
    ids = {"vocab_size": 32128, "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    return getattr(tf, f"BartFor{head}")(tf.BartConfig(d_model=8, **sizes | ids | config))


class Bag(nn.Module):
    """Takes ids alone, and leaves the loss to the loop."""

    def __init__(self, vocabulary=30522, classes=3):
        super().__init__()
        self.words, self.out = nn.Embedding(vocabulary, 4, padding_idx=0), nn.Linear(4, classes)

    def forward(self, tokens):
        return self.out(self.words(tokens).mean(1))


class Tagger(nn.Module):
    """Skips the label `skip` in its own loss."""

    def __init__(self, skip=-100, classes=4, positions=64):
        super().__init__()
        self.words, self.places = nn.Embedding(30522, 4), nn.Embedding(positions, 4)
        self.out, self.skip = nn.Linear(4, classes), skip

    def forward(self, input_ids, attention_mask=None, labels=None):
        logits = self.out(self.words(input_ids) + self.places(torch.arange(input_ids.shape[1])))
        loss = functional.cross_entropy(logits.transpose(1, 2), labels, ignore_index=self.skip)
        return {"loss": loss, "logits": logits}


class NextToken(nn.Module):
    """Expects labels that are already shifted."""

    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(50257, 2), nn.Linear(2, 50257)

    def forward(self, input_ids, labels):
        logits = self.out(self.words(input_ids))
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten()), logits


class WithHead(nn.Module):
    def __init__(self, classes=3, **config):
        super().__init__()
        self.encoder, self.out = bert(None, **config), nn.Linear(8, classes)

    def forward(self, input_ids, attention_mask=None, labels=None):
        logits = self.out(self.encoder(input_ids, attention_mask).pooler_output)
        loss = None if labels is None else functional.cross_entropy(logits, labels)
        return tf.modeling_outputs.SequenceClassifierOutput(loss=loss, logits=logits)


class WeightedTrainer(tf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        weights, labels = inputs.pop("weight"), inputs.pop("labels")
        losses = functional.cross_entropy(model(**inputs).logits, labels, reduction="none")
        return (losses * weights).mean()
