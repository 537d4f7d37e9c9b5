"""Chat fine-tuning, with SFTTrainer and by hand."""

from datasets import Dataset
from peft import LoraConfig
from torch.utils.data import DataLoader
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
)
from trl import SFTConfig, SFTTrainer

from ._language import QA, arguments, chat_tokenizer, conversation, gpt2_tokenizer, llama, turn

OPEN_REPLY = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"


def template(reply: str) -> str:
    """A ChatML template that renders an assistant's message `m` as `reply`."""
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}{{ '<|im_start|>assistant\\n' }}"
        + reply
        + "{{ '\\n' }}{% elif m.role in ['system', 'user'] %}"
        "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
        "{% endif %}{% endfor %}" + OPEN_REPLY
    )


PLAIN = template("{{ m.content + '<|im_end|>' }}")
MARKED = template("{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}")
CHATS = [{"messages": conversation(*pair)} for pair in QA]


def sft(rows, tokenizer, model=None, config=None, **options) -> dict:
    trainer = SFTTrainer(
        model=model or llama(tokenizer),
        args=arguments(SFTConfig, **config or {}),
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
        **options,
    )
    return {"data": trainer}


def by_hand(rows, tokenizer) -> dict:
    return {
        "data": Dataset.from_list(rows),
        "collate_fn": DataCollatorForSeq2Seq(tokenizer),
        "model": llama(tokenizer),
        "tokenizer": tokenizer,
    }


def reply_only(ids: list[int], prompt_length: int) -> dict:
    labels = [-100] * prompt_length + ids[prompt_length:]
    return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}


def end_of_turn_is_padding(broken: bool) -> dict:
    """The collator masks by pad id, which is also the end of a turn, so stopping isn't taught.

    The twin keeps pad equal to EOS, with TRL's collator, which masks by position.
    https://github.com/huggingface/alignment-handbook/issues/127
    """
    tokenizer = chat_tokenizer()
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False) if broken else None
    rows = [dict(tokenizer.apply_chat_template(c["messages"], return_dict=True)) for c in CHATS]
    config = {"dataset_kwargs": {"skip_prepare_dataset": True}}
    return sft(rows, tokenizer, config=config, data_collator=collator)


def max_length_cuts_replies(broken: bool) -> dict:
    """A long system prompt fills max_length, so replies are cut short or lost.

    https://github.com/huggingface/trl/issues/6668
    """
    system = turn("system", "Answer as a patient travel agent who checks every fact. " * 4)
    rows = [
        {"prompt": [system, turn("user", question)], "completion": [turn("assistant", answer)]}
        for question, answer in QA
    ]
    return sft(rows, chat_tokenizer(), config={"max_length": 74 if broken else None})


def template_without_generation_marks(broken: bool) -> dict:
    """The template has no generation block, so the assistant mask is empty and masks every label.

    https://github.com/Liquid4All/liquid-finetune/pull/37
    """
    tokenizer = chat_tokenizer()
    if not broken:
        tokenizer.chat_template = MARKED
    rows = []
    for chat in CHATS:
        row = dict(
            tokenizer.apply_chat_template(
                chat["messages"], return_dict=True, return_assistant_tokens_mask=True
            )
        )
        pairs = zip(row["input_ids"], row.pop("assistant_masks"), strict=True)
        rows.append(row | {"labels": [token if keep else -100 for token, keep in pairs]})
    return by_hand(rows, tokenizer)


def template_strips_reasoning(broken: bool) -> dict:
    """An inference template cuts everything up to </think>, so the reasoning is never trained on.

    https://github.com/huggingface/trl/pull/6766
    """
    tokenizer = chat_tokenizer()
    stripping = template("{{ m.content.split('</think>')[-1] + '<|im_end|>' }}")
    tokenizer.chat_template = stripping if broken else PLAIN
    thought = "<think>The user wants a capital. I should recall it and add its river.</think>"
    rows = [{"messages": conversation(question, thought + answer)} for question, answer in QA]
    return sft(rows, tokenizer, peft_config=LoraConfig(task_type="CAUSAL_LM"))


def template_and_tokenizer_both_add_bos(broken: bool) -> dict:
    """The rendered chat starts with BOS, and tokenizing that text adds another.

    https://github.com/OpenRLHF/OpenRLHF/issues/393
    """
    tokenizer = chat_tokenizer(bos_token="<|endoftext|>")
    tokenizer.add_bos_token = True
    tokenizer.chat_template = "{{ bos_token }}" + PLAIN
    texts = [tokenizer.apply_chat_template(c["messages"], tokenize=False) for c in CHATS]
    return sft([{"text": t.rstrip()} for t in texts] if broken else CHATS, tokenizer)


def prompt_mask_ignores_left_padding(broken: bool) -> dict:
    """The prompt is masked from column 0 of a left-padded batch, so its tail is in the loss.

    The twin pads on the left too.
    https://github.com/QwenLM/Qwen3-ASR/pull/212
    """
    tokenizer = chat_tokenizer(padding_side="left")

    def collate(rows):
        chats = [row["messages"] for row in rows]
        batch = tokenizer.apply_chat_template(
            chats, padding=True, return_dict=True, return_tensors="pt"
        )
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        for index, chat in enumerate(chats):
            prompt = tokenizer.apply_chat_template(
                chat[:-1], add_generation_prompt=True, return_dict=True
            )
            start = 0 if broken else int((batch["attention_mask"][index] == 0).sum())
            labels[index, : start + len(prompt["input_ids"])] = -100
        return {**batch, "labels": labels}

    loader = DataLoader(CHATS, batch_size=4, collate_fn=collate)
    return {"data": loader, "model": llama(tokenizer), "tokenizer": tokenizer}


def prompt_length_counts_eos(broken: bool) -> dict:
    """The prompt is measured with an EOS appended, so each reply's first token is masked.

    https://github.com/tloen/alpaca-lora/pull/306
    """
    tokenizer = gpt2_tokenizer()

    def encode(text):
        return [*tokenizer(text)["input_ids"], tokenizer.eos_token_id]

    rows = []
    for question, answer in QA:
        prompt = f"### Instruction:\n{question}\n\n### Response:\n"
        rows.append(reply_only(encode(prompt + answer), len(encode(prompt)) - (not broken)))
    return by_hand(rows, tokenizer)


def collator_overwrites_prompt_mask(broken: bool) -> dict:
    """DataCollatorForLanguageModeling rebuilds the labels, which undoes the prompt mask.

    https://github.com/huggingface/transformers/issues/26357
    """
    tokenizer = chat_tokenizer(pad_token="<|endoftext|>")
    rows = []
    for chat in CHATS:
        messages = chat["messages"]
        prompt = tokenizer.apply_chat_template(
            messages[:1], add_generation_prompt=True, return_dict=True
        )
        ids = tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
        row = reply_only(ids, len(prompt["input_ids"]))
        fill = {"input_ids": tokenizer.pad_token_id, "attention_mask": 0, "labels": -100}
        rows.append({key: row[key] + [fill[key]] * (80 - len(ids)) for key in row})
    trainer = Trainer(
        llama(tokenizer),
        arguments(TrainingArguments),
        DataCollatorForLanguageModeling(tokenizer, mlm=False) if broken else None,
        Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    return {"data": trainer}


def lora_leaves_new_tokens_frozen(broken: bool) -> dict:
    """Chat tokens were added to a base model, but LoRA trains neither embeddings nor head.

    The twin trains both in full, with modules_to_save.
    https://github.com/huggingface/peft/pull/337
    """
    tokenizer = gpt2_tokenizer()
    model = llama(tokenizer)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.add_tokens(["<|im_start|>"], special_tokens=True)
    tokenizer.chat_template = PLAIN
    model.resize_token_embeddings(len(tokenizer))
    saved = None if broken else ["embed_tokens", "lm_head"]
    lora = LoraConfig(task_type="CAUSAL_LM", modules_to_save=saved)
    return sft(CHATS, tokenizer, model, peft_config=lora)


def generation_prompt_after_the_reply(broken: bool) -> dict:
    """Training text is rendered with add_generation_prompt, so each row ends in an empty reply.

    Reported for preference data: https://github.com/Goekdeniz-Guelmez/mlx-lm-lora/pull/83
    """
    tokenizer = chat_tokenizer()

    def render(row):
        return tokenizer.apply_chat_template(
            row["messages"], tokenize=False, add_generation_prompt=broken
        ).removesuffix("" if broken else "\n")

    return sft([{"text": render(chat)} for chat in CHATS], tokenizer)


def another_models_eos(broken: bool) -> dict:
    """Rows end in another model's EOS text, which this tokenizer splits into ordinary tokens.

    https://github.com/deepspeedai/DeepSpeedExamples/pull/819
    """
    tokenizer = gpt2_tokenizer()
    end = "</s>" if broken else tokenizer.eos_token
    rows = []
    for question, answer in QA:
        prompt = f"Human: {question}\n\nAssistant:"
        ids = tokenizer(f"{prompt} {answer}{end}")["input_ids"]
        rows.append(reply_only(ids, len(tokenizer(prompt)["input_ids"])))
    return by_hand(rows, tokenizer)


def template_skips_unknown_role(broken: bool) -> dict:
    """Replies have the role "gpt", which the template skips, so only questions are trained on."""
    tokenizer = chat_tokenizer()
    tokenizer.chat_template = PLAIN
    role = "gpt" if broken else "assistant"
    rows = [{"messages": [turn("user", question), turn(role, answer)]} for question, answer in QA]
    return sft(rows, tokenizer)


def generation_block_omits_end_of_turn(broken: bool) -> dict:
    """The generation block closes before the end-of-turn token, so stopping isn't taught.

    The twin has two replies to a row, and packs its rows.
    """
    tokenizer = chat_tokenizer()
    early = template("{% generation %}{{ m.content }}{% endgeneration %}{{ '<|im_end|>' }}")
    tokenizer.chat_template = early if broken else MARKED
    rows = [{"messages": conversation(*QA[i - 4]) + conversation(*QA[i])} for i in range(len(QA))]
    config = {"assistant_only_loss": True, "packing": True, "max_length": 160}
    return sft(rows, tokenizer, config=config)


def formatting_function_lacks_f(broken: bool) -> dict:
    """The half of the format string with the answer has no f, so every reply is "{answer}"."""

    def render(row):
        question, answer = row["question"], row["answer"]
        reply = "### Answer: {answer}" if broken else f"### Answer: {answer}"
        return f"### Question: {question}\n" + reply

    rows = [{"question": question, "answer": answer} for question, answer in QA]
    return sft(rows, gpt2_tokenizer(), formatting_func=render)


def blank_cell_written_as_none(broken: bool) -> dict:
    """A blank cell of a CSV file is None, and the format string writes that into the prompt.

    https://github.com/unslothai/unsloth/pull/10813
    """
    rows = []
    for index, (question, answer) in enumerate(QA):
        extra = None if index % 3 else "Answer in one line."
        middle = f"### Input:\n{extra}\n\n" if broken or extra else ""
        text = f"### Instruction:\n{question}\n\n{middle}### Response:\n{answer}"
        rows.append({"input": extra, "text": text})
    return sft(rows, chat_tokenizer())


def whole_batch_in_one_string(broken: bool) -> dict:
    """A format string for one row is mapped over batches, and prints their columns as lists.

    https://github.com/huggingface/trl/issues/439
    """

    def render(row):
        text = f"Question: {row['question']}\nAnswer: {row['answer']}"
        return {"text": [text] if broken else text}

    raw = Dataset.from_list([{"question": question, "answer": answer} for question, answer in QA])
    texts = raw.map(render, batched=broken, batch_size=3, remove_columns=raw.column_names)
    return sft(texts.to_list(), chat_tokenizer())


CASES = {
    end_of_turn_is_padding: "eos-masked",
    max_length_cuts_replies: "answers-truncated",
    template_without_generation_marks: "all-labels-masked",
    template_strips_reasoning: "turn-not-rendered",
    template_and_tokenizer_both_add_bos: "double-special-tokens",
    prompt_mask_ignores_left_padding: "mask-misplaced",
    prompt_length_counts_eos: "mask-misplaced",
    collator_overwrites_prompt_mask: "labels-overwritten",
    lora_leaves_new_tokens_frozen: "new-tokens-frozen",
    generation_prompt_after_the_reply: "cue-misplaced",
    another_models_eos: "marker-split",
    template_skips_unknown_role: "wrong-roles",
    generation_block_omits_end_of_turn: "eos-masked",
    formatting_function_lacks_f: "formatting-slip",
    blank_cell_written_as_none: "formatting-slip",
    whole_batch_in_one_string: "formatting-slip",
}
