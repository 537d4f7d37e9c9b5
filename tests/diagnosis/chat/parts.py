"""Small chat pipelines, in TRL's trainers and by hand."""

import re
from pathlib import Path

import pytest
import trl
from datasets import Dataset
from packaging.version import Version
from transformers import DataCollatorForSeq2Seq

from grader import kit
from tests.diagnosis.parts import TRANSFORMERS_4

TEMPLATES = Path(trl.__file__).with_name("chat_templates")


def needs_trl_1(why):
    if Version(trl.__version__).major < 1:
        pytest.skip(why)


def tokenizer_for(family):
    """A kit tokenizer, or a small one with a real model's template from TRL, and its markers."""
    if family in ("smollm", "headers", "brackets"):
        tokenizer = kit.small_chat_tokenizer(family)
        tokenizer.eos_token = "<|eot|>" if family == "headers" else tokenizer.eos_token
        return tokenizer
    needs_trl_1("TRL 0.24 has no templates of its own")
    tokenizer = kit.small_chat_tokenizer("brackets")
    tokenizer.chat_template = (TEMPLATES / f"{family}.jinja").read_text(encoding="utf-8")
    text = tokenizer.apply_chat_template(chats(1, exchanges=2)[0], tokenize=False)
    tokenizer.add_tokens(sorted(set(re.findall(r"<[^<>\s]+>|\[/?[A-Z_]+\]", text))), True)
    last = tokenizer.encode(text.rstrip(), add_special_tokens=False)[-1]
    if last in tokenizer.added_tokens_decoder:
        tokenizer.eos_token = tokenizer.convert_ids_to_tokens(last)
    return tokenizer


def chats(count=24, **options):
    """Without system turns, which some templates refuse."""
    return [chat[1:] for chat in kit.chats(count, **options)]


def table(rows):
    if isinstance(rows, list):
        return Dataset.from_list([{"messages": r} if isinstance(r, list) else r for r in rows])
    return rows


def completions(count=24):
    return [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in kit.chats(count)]


def as_text(rows, space=""):
    """Prompts and answers as plain strings."""
    return [
        {
            name: f"{turns[-1]['content']} Command:{space}"
            if name == "prompt"
            else f" {turns[0]['content']}".removeprefix(space)
            for name, turns in row.items()
        }
        for row in rows
    ]


def implicit(pairs):
    return [{side: p["prompt"] + p[side] for side in ("chosen", "rejected")} for p in pairs]


def trainer(method, rows, *, tokenizer=None, model=None, more=None, **options):
    tokenizer = tokenizer or kit.small_chat_tokenizer()
    if options.get("assistant_only_loss") and "{% generation %}" not in tokenizer.chat_template:
        needs_trl_1("TRL 0.24 can't mark the answers in a template")
    if options.get("packing_strategy") == "bfd_split":
        needs_trl_1("TRL 0.24 has no such strategy")
    if method == "Reward" and not TRANSFORMERS_4 and not isinstance(rows[0]["chosen"], str):
        needs_trl_1("on transformers 5, TRL 0.24's RewardTrainer fails on turns")
    head = {"head": "ForSequenceClassification", "num_labels": 1} if method == "Reward" else {}
    more = dict(more or {})
    if method in ("DPO", "KTO") and "peft_config" not in more:
        more["ref_model"] = kit.small_llama(tokenizer)
    settings = getattr(trl, f"{method}Config")(**kit.trl_settings() | {"use_cpu": True} | options)
    return getattr(trl, f"{method}Trainer")(
        model or kit.small_llama(tokenizer, **head),
        args=settings,
        train_dataset=table(rows),
        processing_class=tokenizer,
        **more,
    )


def sft(rows, **options):
    return {"trainer": trainer("SFT", rows, **options)}


def dpo(rows, **options):
    return {"trainer": trainer("DPO", rows, **options)}


def reward(rows, **options):
    return {"trainer": trainer("Reward", rows, **options)}


def ids_of(turns, tokenizer, cue=False):
    return tokenizer.apply_chat_template(turns, add_generation_prompt=cue, return_dict=True)[
        "input_ids"
    ]


def labelled(chat, tokenizer, *, late=0, short=0, answers=slice(None)):
    """Targets on the answers. They begin `late` tokens late, and end `short` too soon."""
    ids = ids_of(chat, tokenizer)
    labels = [-100] * len(ids)
    for index in [n for n, turn in enumerate(chat) if turn["role"] == "assistant"][answers]:
        start = len(ids_of(chat[:index], tokenizer, cue=True)) + late
        end = len(ids_of(chat[: index + 1], tokenizer)) - short
        labels[start:end] = ids[start:end]
    return {"input_ids": ids, "labels": labels}


def by_hand(rows, tokenizer, collator=None, model=None):
    return {
        "dataset": rows,
        "collator": collator or DataCollatorForSeq2Seq(tokenizer),
        "model": model or kit.small_llama(tokenizer),
        "tokenizer": tokenizer,
    }


def raw(rows, tokenizer=None):
    tokenizer = tokenizer or kit.small_chat_tokenizer()
    return {"dataset": table(rows), "tokenizer": tokenizer, "model": kit.small_llama(tokenizer)}
