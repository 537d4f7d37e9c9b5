"""SmolLM2, small chat tokenizers with the habits of three families, and a Llama to match."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from tokenizers import processors
from transformers import AutoModelForCausalLM

from grader.kit import house, hub
from grader.kit.models import seeded_model
from grader.kit.small_vocabulary import word_backend, word_pieces, wrapped
from grader.kit.tokenizers import fresh_tokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILIES = ("smollm", "headers", "brackets")

_HEADERS = (
    "{{ bos_token }}{% for turn in messages %}"
    "{{ '<|head|>' + turn['role'] + '<|body|>\n\n' + turn['content'] + '<|eot|>' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|head|>assistant<|body|>\n\n' }}{% endif %}"
)
_BRACKETS = (
    "{{ bos_token }}{% for turn in messages %}"
    "{% if turn['role'] == 'system' %}{{ '[SYS]' + turn['content'] + '[/SYS]' }}"
    "{% elif turn['role'] == 'user' %}{{ '[INST]' + turn['content'] + '[/INST]' }}"
    "{% elif turn['role'] == 'assistant' %}{{ turn['content'] + eos_token }}"
    "{% endif %}{% endfor %}"
)
_TEMPLATE_WORDS = (
    "system user assistant",
    "user",
    "assistant",
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face",
)


def smollm_tokenizer() -> Any:
    return fresh_tokenizer(SMOLLM)


def smollm() -> Any:
    """SmolLM2-135M-Instruct with its real weights, in float32, which every device can train."""
    return AutoModelForCausalLM.from_pretrained(hub.cached(SMOLLM), dtype=torch.float32)


def small_chat_tokenizer(family: str = "smollm") -> Any:
    """A tokenizer of a few hundred tokens, with a chat template.

    `smollm` has SmolLM2's own template. `headers` adds BOS to every text, and ends a turn with a
    token that isn't its EOS, as Llama 3 did. `brackets` gives answers no header, as Mistral does.
    """
    if family == "smollm":
        markers = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        named = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
        template = _smollm_template()
    elif family == "headers":
        markers = ["<|pad|>", "<|begin|>", "<|end|>", "<|head|>", "<|body|>", "<|eot|>"]
        named = {"bos_token": "<|begin|>", "eos_token": "<|end|>", "pad_token": "<|pad|>"}
        template = _HEADERS
    elif family == "brackets":
        markers = ["<pad>", "<s>", "</s>", "[SYS]", "[/SYS]", "[INST]", "[/INST]"]
        named = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
        template = _BRACKETS
    else:
        raise ValueError(f"family is one of {', '.join(FAMILIES)}, not {family!r}")
    backend = word_backend([*markers, *_pieces()], unknown=markers[0])
    backend.add_special_tokens(markers)
    if family != "smollm":
        start = named["bos_token"]
        backend.post_processor = processors.TemplateProcessing(
            single=f"{start} $A", special_tokens=[(start, markers.index(start))]
        )
    return wrapped(backend, chat_template=template, **named)


def small_llama(tokenizer: Any, *, seed: int = 0, head: str = "ForCausalLM", **config: Any) -> Any:
    """An untrained model of SmolLM2's architecture, with an embedding for each token."""
    size = {
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "initializer_range": 0.15,  # at the usual 0.02, so small a model barely learns to attend
    }
    fitted = {
        "vocab_size": len(tokenizer),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    return seeded_model(f"Llama{head}", size | fitted | config, seed)


def replies(
    model: Any, tokenizer: Any, conversations: Sequence[Any], max_new_tokens: int = 20
) -> list[str]:
    """The model's best next turn for each conversation, with its EOS if it wrote one."""
    batch = tokenizer.apply_chat_template(
        list(conversations),
        add_generation_prompt=True,
        padding=True,
        return_dict=True,
        return_tensors="pt",
        tokenizer_kwargs={"padding_side": "left"},
    ).to(model.device)
    end = tokenizer.eos_token_id
    written = model.eval().generate(
        **batch, max_new_tokens=max_new_tokens, do_sample=False, eos_token_id=end, use_cache=True
    )
    rows = written[:, batch["input_ids"].shape[1] :].tolist()
    return [tokenizer.decode(row[: row.index(end) + 1] if end in row else row) for row in rows]


@cache
def _pieces() -> tuple[str, ...]:
    return word_pieces([*house.phrases(), *_TEMPLATE_WORDS])


@cache
def _smollm_template() -> str:
    settings = Path(hub.cached(SMOLLM), "tokenizer_config.json").read_text(encoding="utf-8")
    return str(json.loads(settings)["chat_template"])
