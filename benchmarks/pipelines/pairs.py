"""Preference pairs, with DPOTrainer and RewardTrainer."""

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import LlamaForSequenceClassification
from trl import DPOConfig, DPOTrainer, RewardConfig, RewardTrainer

from ._language import QA, arguments, chat_tokenizer, conversation, llama, turn

# The worse answer is the one about the previous country.
TRIPLES = [(question, answer, QA[index - 3][1]) for index, (question, answer) in enumerate(QA)]


def explicit(question: str, better: str, worse: str) -> dict:
    return {
        "prompt": [turn("user", question)],
        "chosen": [turn("assistant", better)],
        "rejected": [turn("assistant", worse)],
    }


def implicit(question: str, better: str, worse: str) -> dict:
    return {"chosen": conversation(question, better), "rejected": conversation(question, worse)}


def dpo(rows, tokenizer, model=None, reference=None, **config) -> dict:
    trainer = DPOTrainer(
        model=model or llama(tokenizer),
        ref_model=reference or llama(tokenizer),
        args=arguments(DPOConfig, **config),
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    return {"data": trainer}


def reward(rows, lora=None) -> dict:
    tokenizer = chat_tokenizer(pad_token="<|endoftext|>")
    model = llama(tokenizer, LlamaForSequenceClassification, num_labels=1)
    trainer = RewardTrainer(
        model=get_peft_model(model, lora) if lora else model,
        args=arguments(RewardConfig),
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    return {"data": trainer}


def most_pairs_are_identical(broken: bool) -> dict:
    """Two thirds of the pairs have the same answer on both sides, and give no gradient.

    In the twin, those pairs differ in their last character only.
    https://github.com/camel-ai/owl/issues/592
    """
    rows = []
    for index, (question, better, worse) in enumerate(TRIPLES):
        close = better if broken else better[:-1] + "?"
        rows.append(explicit(question, better, close if index % 3 else worse))
    return dpo(rows, chat_tokenizer())


def bos_before_each_answer(broken: bool) -> dict:
    """Each answer was formatted as a whole text, so a BOS stands between prompt and answer.

    https://github.com/axolotl-ai-cloud/axolotl/issues/1616
    """
    tokenizer = chat_tokenizer(bos_token="<|endoftext|>")
    start = tokenizer.bos_token if broken else ""
    rows = [
        {
            "prompt": f"{tokenizer.bos_token}Question: {question}\nAnswer:\n",
            "chosen": start + better,
            "rejected": start + worse,
        }
        for question, better, worse in TRIPLES
    ]
    return dpo(rows, tokenizer)


def prompt_repeated_in_answers(broken: bool) -> dict:
    """Chosen and rejected are whole conversations beside a prompt column, so it comes twice."""
    rows = [implicit(*triple) for triple in TRIPLES]
    if broken:
        rows = [row | {"prompt": row["chosen"][:1]} for row in rows]
    return dpo(rows, chat_tokenizer())


def max_length_cuts_the_difference(broken: bool) -> dict:
    """Both answers open alike and max_length ends them before they differ."""
    opening = "Thank you for asking, I am glad to help with that. " * 4
    rows = [explicit(q, opening + better, opening + worse) for q, better, worse in TRIPLES]
    return dpo(rows, chat_tokenizer(), max_length=72 if broken else 160, loss_type="ipo")


def reference_model_not_resized(broken: bool) -> dict:
    """A token was added and the policy resized, but not the reference model."""
    tokenizer = chat_tokenizer()
    model, reference = llama(tokenizer), llama(tokenizer)
    tokenizer.add_tokens(["<cite>"])
    model.resize_token_embeddings(len(tokenizer))
    if not broken:
        reference.resize_token_embeddings(len(tokenizer))
        reference.load_state_dict(model.state_dict())
    rows = [explicit(question, better + "<cite>", worse) for question, better, worse in TRIPLES]
    return dpo(rows, tokenizer, model, reference)


def reward_head_frozen_by_lora(broken: bool) -> dict:
    """LoraConfig has no task type, so the new, random score head is frozen and never saved."""
    lora = LoraConfig(task_type=None if broken else "SEQ_CLS")
    return reward([implicit(*triple) for triple in TRIPLES], lora)


def ranking_sorted_the_wrong_way(broken: bool) -> dict:
    """Answers were sorted by rising score and the first taken as chosen; margins are negative."""
    rows = []
    for index, (question, better, worse) in enumerate(TRIPLES):
        scored = [(4.0 + index % 2, better), (1.0 + index % 3, worse)]
        (high, chosen), (low, rejected) = sorted(scored, reverse=not broken)
        scores = {"score_chosen": high, "score_rejected": low, "margin": high - low}
        rows.append(implicit(question, chosen, rejected) | scores)
    return reward(rows)


def ratings_compared_as_text(broken: bool) -> dict:
    """As text, "10" comes before "4", so a third of the pairs choose the worse answer."""
    rows = []
    for index, (question, better, worse) in enumerate(TRIPLES):
        rated = {8 + index % 3: better, 2 + index % 4: worse}
        low, high = sorted(rated, key=str if broken else int)
        scores = {"score_chosen": high, "score_rejected": low}
        rows.append(explicit(question, rated[high], rated[low]) | scores)
    return dpo(rows, chat_tokenizer())


def reference_is_another_checkpoint(broken: bool) -> dict:
    """The reference isn't the model that the policy starts as, so the rewards don't start at 0.

    https://github.com/huggingface/trl/issues/1236
    """
    tokenizer = chat_tokenizer()
    reference = llama(tokenizer, initializer_range=0.5) if broken else None
    return dpo([explicit(*triple) for triple in TRIPLES], tokenizer, reference=reference)


class Preference(torch.nn.Module):
    def __init__(self, model) -> None:
        super().__init__()
        self.model = model

    def forward(self, **batch) -> dict:
        names = ("input_ids", "attention_mask", "labels")
        good, bad = (
            self.model(**{name: batch[f"{side}_{name}"] for name in names}).loss
            for side in ("chosen", "rejected")
        )
        return {"loss": -torch.nn.functional.logsigmoid(bad - good)}


def labels_of_pairs_copy_the_padding(broken: bool) -> dict:
    """In a loop written by hand, each side's labels are its padded ids.

    https://github.com/eric-mitchell/direct-preference-optimization/issues/20
    """
    tokenizer = chat_tokenizer(pad_token="<|endoftext|>")

    def collate(rows):
        batch = {}
        for side in ("chosen", "rejected"):
            text = tokenizer([row[side] for row in rows], padding=True, return_tensors="pt")
            ids, padding = text["input_ids"], text["attention_mask"] == 0
            text["labels"] = ids.clone() if broken else ids.masked_fill(padding, -100)
            batch |= {f"{side}_{name}": value for name, value in text.items()}
        return batch

    end = tokenizer.eos_token
    rows = [
        {"chosen": f"{question} {better}{end}", "rejected": f"{question} {worse}{end}"}
        for question, better, worse in TRIPLES
    ]
    model = Preference(llama(tokenizer))
    return {"data": rows, "collate_fn": collate, "model": model, "tokenizer": tokenizer}


CASES = {
    most_pairs_are_identical: "pairs-identical",
    bos_before_each_answer: "templated-twice",
    prompt_repeated_in_answers: "templated-twice",
    max_length_cuts_the_difference: "answers-truncated",
    reference_model_not_resized: "token-id-out-of-range",
    reward_head_frozen_by_lora: "no-gradient",
    ranking_sorted_the_wrong_way: "pairs-swapped",
    ratings_compared_as_text: "pairs-swapped",
    reference_is_another_checkpoint: None,
    labels_of_pairs_copy_the_padding: "pad-in-labels",
}
