"""Other forms of each fault in chats and pairs. Each is proved without `diagnose`."""

import copy
import json
import math

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import DataCollatorForLanguageModeling, DataCollatorForSeq2Seq

from grader import kit
from grader.diagnosis import diagnose_names
from grader.diagnosis.probes import trl_trainer
from tests.diagnosis.chat.parts import (
    as_text,
    by_hand,
    chats,
    completions,
    dpo,
    ids_of,
    implicit,
    labelled,
    needs_trl_1,
    raw,
    reward,
    sft,
    tokenizer_for,
)

CHATS, PAIRS = kit.chats(24), kit.preference_pairs(24)
SHAREGPT = {"system": "system", "user": "human", "assistant": "gpt"}
FAULTS = {}


def fault(cause, proof, *variants):
    """`build(broken, variant)` makes a pipeline. `proof(names)` is true of the broken one alone."""

    def register(build):
        for variant in variants or [None]:
            name = build.__name__ + (f"-{variant}" if variants else "")
            FAULTS[name] = (
                cause,
                proof,
                lambda broken, v=variant: build(broken, *[v] * bool(variants)),
            )
        return build

    return register


def batches(names):
    if "trainer" in names:
        trainer = names["trainer"]
        return list(trainer.get_train_dataloader()) if len(trainer.train_dataset) else []
    return [names["collator"]([names["dataset"][n] for n in range(len(names["dataset"]))])]


def tokenizer_in(names):
    return names["trainer"].processing_class if "trainer" in names else names["tokenizer"]


def rows_of(batch, field):
    if field in batch:
        return batch[field]
    # TRL 0.24 keeps the parts of a pair apart.
    prompts = batch[f"prompt_{field}"]
    sides = (torch.cat([prompts, batch[f"{side}_{field}"]], 1) for side in ("chosen", "rejected"))
    return [row for side in sides for row in side]


def texts(names, field="input_ids"):
    rows = [row for batch in batches(names) for row in rows_of(batch, field)]
    return [tokenizer_in(names).decode(row[row != -100]) for row in rows]


def shows(words, field="input_ids"):
    return lambda names: any(words in text for text in texts(names, field))


def trains_other_than_the_answers(names):
    end = tokenizer_in(names).eos_token
    wanted = [
        "".join(t["content"] + end for t in chat if t["role"] == "assistant") for chat in CHATS
    ]
    return sorted(text.replace("\n", "") for text in texts(names, "labels")) != sorted(wanted)


def loses_answers(names):
    found = sum(text.count(" = o") for text in texts(names, "labels"))
    return found < sum(len(chat) // 2 for chat in CHATS)


def loses_rows(names):
    return len(names["trainer"].train_dataset) < 24


def stuck_at_ln_2(names):
    trainer = names["trainer"]
    with torch.no_grad():
        for weight in trainer.model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    loss = trainer.compute_loss(trainer.model, batches(names)[0]).item()
    return loss == pytest.approx(math.log(2), abs=1e-5)


def raises(names):
    try:
        for row in names["dataset"]:
            names["tokenizer"].apply_chat_template(row[next(iter(row))])
    except Exception:
        return True
    return False


def renamed(chat):
    return [{**turn, "role": SHAREGPT[turn["role"]]} for turn in chat]


@fault("wrong-roles", shows("<|im_start|>gpt"), False, True)
def exported_roles(broken, packing):
    return sft([renamed(c) if broken else c for c in CHATS], packing=packing, max_length=128)


@fault("wrong-roles", shows("<|im_start|>gpt"))
def sharegpt_columns(broken):
    turns = [renamed(chat) if broken else chat for chat in CHATS]
    return sft(
        [{"conversations": [{"from": t["role"], "value": t["content"]} for t in c]} for c in turns]
    )


@fault("wrong-roles", shows("<|im_start|>Assistant"))
def one_late_row(broken):
    rows = kit.chats(400, exchanges=1)
    rows[371][2]["role"] = "Assistant" if broken else "assistant"
    return sft(rows)


@fault("wrong-roles", loses_answers)
def roles_that_the_template_drops(broken):
    return sft([renamed(c) if broken else c for c in CHATS], tokenizer=tokenizer_for("brackets"))


@fault("wrong-roles", raises)
def roles_that_the_template_refuses(broken):
    return raw([renamed(chat) if broken else chat for chat in chats()], tokenizer_for("gemma"))


@fault("template-refuses", raises, "system", "twice", "none", "json")
def turns_that_the_template_refuses(broken, how):
    rows = chats()
    if broken and how == "json":
        names = raw([{"messages": json.dumps(chat)} for chat in rows])
        template = names["tokenizer"].apply_chat_template
        return names | {"collator": lambda rows: template([list(r["messages"]) for r in rows])}
    if broken:
        odd = {"system": CHATS[0], "twice": [rows[0][0], *rows[0]]}
        rows[19] = odd.get(how, [rows[0][0], {"role": "assistant", "content": None}])
    return raw(rows, tokenizer_for("smollm" if how == "none" else "gemma"))


@fault("no-answer", shows("assistant\n<|im_end|>"))
def empty_answers(broken):
    rows = kit.chats(300)
    if broken:
        rows[288][-1]["content"] = ""
    return sft(rows)


@fault("no-answer", loses_answers)
def only_questions(broken):
    return sft([chat[:2] if broken else chat for chat in CHATS])


@fault("answers-truncated", loses_answers, 12, 22, 28)
def short_max_length(broken, limit):
    return sft(CHATS, max_length=limit if broken else 128)


@fault("answers-truncated", loses_answers)
def packing_cuts_too(broken):
    return sft(CHATS, packing=True, max_length=28 if broken else 128)


@fault("answers-truncated", loses_answers, "smollm", "headers", "brackets")
def cut_by_hand(broken, family):
    tokenizer = tokenizer_for(family)
    rows = [labelled(chat, tokenizer) for chat in CHATS]
    return by_hand(
        [{k: v[: 17 if broken else None] for k, v in row.items()} for row in rows], tokenizer
    )


@fault("answers-truncated", loses_rows, 12, 44)
def long_prompts(broken, limit):
    if broken:
        needs_trl_1("TRL 0.24 drops no rows here")
    return sft(completions(), max_length=limit if broken else 128)


@fault("answers-truncated", loses_rows, "dpo", "reward")
def long_pairs(broken, method):
    if broken and method == "dpo":
        needs_trl_1("TRL 0.24 drops no rows here")
    pairs = PAIRS[:12] + kit.preference_pairs(12, exchanges=3)
    return {"dpo": dpo, "reward": reward}[method](pairs, max_length=50 if broken else 128)


@fault("foreign-chat-format", shows("[INST]"))
def another_models_template(broken):
    writer = tokenizer_for("brackets" if broken else "smollm")
    return sft([{"text": text} for text in writer.apply_chat_template(CHATS, tokenize=False)])


@fault("cue-misplaced", shows("assistant\n<|im_end|>", "labels"))
def cue_in_the_text(broken):
    template = kit.small_chat_tokenizer().apply_chat_template
    return sft(
        [{"text": text} for text in template(CHATS, tokenize=False, add_generation_prompt=broken)]
    )


@fault("templated-twice", shows("user\n<|im_start|>"))
def templated_content(broken):
    rows = copy.deepcopy(CHATS)
    for chat in rows if broken else ():
        chat[1]["content"] = kit.small_chat_tokenizer().apply_chat_template(
            chat[1:2], tokenize=False
        )
    return sft(rows)


@fault("eos-masked", trains_other_than_the_answers)
def generation_block_too_short(broken):
    tokenizer = kit.small_chat_tokenizer()
    end = "{% endgeneration %}<|im_end|>" if broken else "<|im_end|>{% endgeneration %}"
    tokenizer.chat_template = (
        "{% for t in messages %}<|im_start|>{{ t.role }}\n{% if t.role == 'assistant' %}"
        "{% generation %}{{ t.content }}" + end + "{% else %}{{ t.content }}<|im_end|>{% endif %}"
        "{{ '\n' }}{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    return sft(CHATS, tokenizer=tokenizer, assistant_only_loss=True)


@fault("eos-masked", trains_other_than_the_answers, "headers", "brackets")
def one_token_short(broken, family):
    tokenizer = tokenizer_for(family)
    return by_hand([labelled(chat, tokenizer, short=broken) for chat in CHATS], tokenizer)


@fault("eos-masked", lambda names: not shows("<|im_end|>", "labels")(names))
def pad_is_the_end_of_turn(broken):
    tokenizer = kit.small_chat_tokenizer()
    tokenizer.pad_token = "<|im_end|>" if broken else "<|endoftext|>"
    rows = [tokenizer.apply_chat_template(chat, return_dict=True) for chat in CHATS]
    return by_hand(rows, tokenizer, DataCollatorForLanguageModeling(tokenizer, mlm=False))


@fault("mask-misplaced", trains_other_than_the_answers, "late", "early", "short", "first")
def miscounted(broken, how):
    options = {
        "late": {"late": 1},
        "early": {"late": -8},
        "short": {"short": 3},
        "first": {"answers": slice(1)},
    }
    tokenizer = tokenizer_for("headers")
    return by_hand(
        [labelled(c, tokenizer, **options[how] if broken else {}) for c in CHATS], tokenizer
    )


@fault("all-labels-masked", lambda names: not any(texts(names, "labels")), "chat", "plain")
def marker_out_of_context(broken, kind):
    tokenizer = kit.small_chat_tokenizer() if kind == "chat" else kit.gpt2_tokenizer(pad=True)
    marker = {"chat": (" assistant\n", "assistant\n"), "plain": ("### Reply:", " ### Reply:")}[kind]
    marker = tokenizer.encode(marker[not broken])
    if kind == "chat":
        rows = [ids_of(chat, tokenizer) for chat in kit.chats(24, exchanges=1)]
    else:
        rows = [
            tokenizer.encode(f"{m.text} ### Reply: {m.reply}<|endoftext|>")
            for m in kit.messages(24)
        ]

    def collator(rows):
        labelled = []
        for ids in (row["input_ids"] for row in rows):
            ends = (n + len(marker) for n in range(len(ids)) if ids[n : n + len(marker)] == marker)
            start = next(ends, len(ids))
            labelled.append({"input_ids": ids, "labels": [-100] * start + ids[start:]})
        return DataCollatorForSeq2Seq(tokenizer)(labelled)

    return by_hand([{"input_ids": ids} for ids in rows], tokenizer, collator)


def prompt_is_no_prefix(names):
    row, tokenizer = names["trainer"].train_dataset[0], tokenizer_in(names)
    alone = tokenizer.encode(row["prompt"])
    return (trl_trainer.ids_of(row, "prompt") or row["input_ids"])[: len(alone)] != alone


@fault("prompt-seam", prompt_is_no_prefix, "sft", "dpo")
def trailing_space(broken, method):
    if broken and method == "dpo":
        needs_trl_1("TRL 0.24 tokenizes the prompt apart, so nothing merges")
    build, rows = (sft, completions()) if method == "sft" else (dpo, PAIRS)
    return build(as_text(rows, " " * broken))


def a_new_row_gets_no_gradient(names):
    model = names["model"]
    ids = torch.tensor([len(names["tokenizer"]) - 1])

    def rows():
        return model.get_input_embeddings()(ids).clone(), model.get_output_embeddings()(
            torch.eye(48)
        )[:, ids]

    before = rows()
    kit.train(model, batches(names), 2)
    return any(torch.equal(*pair) for pair in zip(before, rows(), strict=True))


@fault("new-tokens-frozen", a_new_row_gets_no_gradient, "tied", "other rows", "no head", "reloaded")
def new_tokens(broken, how):
    tokenizer = kit.small_chat_tokenizer()
    model = kit.small_llama(tokenizer, tie_word_embeddings=how != "no head")
    tokenizer.add_tokens(["<set>"])
    model.resize_token_embeddings(len(tokenizer))
    if how == "reloaded":
        tokenizer.save_pretrained(folder := kit.scratch_folder())
        tokenizer = type(tokenizer).from_pretrained(folder)
    new = [len(tokenizer) - 1]
    right = {"embed_tokens": new, "lm_head": new} if how == "no head" else new
    indices = {"other rows": [7], "no head": new}.get(how) if broken else right
    model = get_peft_model(
        model, LoraConfig(target_modules=["q_proj"], trainable_token_indices=indices)
    )
    rows = [labelled([*c[:2], {**c[2], "content": "<set> hall"}], tokenizer) for c in CHATS]
    return by_hand(rows, tokenizer, model=model)


@fault("pairs-identical", stuck_at_ln_2, "dpo", "implicit", "reward", "text")
def the_same_twice(broken, how):
    pairs = [{**pair, "rejected": pair["chosen"]} for pair in PAIRS] if broken else PAIRS
    pairs = {"implicit": implicit, "text": as_text}.get(how, list)(pairs)
    return reward(pairs) if how == "reward" else dpo(pairs)


@fault("answers-truncated", lambda names: len({text[:20] for text in texts(names)}) > 1)
def prompts_cut_unequally(broken):
    needs_trl_1("TRL 0.24 cuts inside its loss, where this proof can't look")
    return dpo(PAIRS, max_length=24 if broken else 128, truncation_mode="keep_end")


def scores(words):
    def proof(names):
        row = names["trainer"].train_dataset[0]
        return words in tokenizer_in(names).decode(trl_trainer.ids_of(row, "chosen"))

    return proof


@fault("templated-twice", scores("assistant"), "smollm", "headers")
def templated_apart_after_a_cue(broken, family):
    tokenizer = tokenizer_for(family)
    texts = [
        {
            k: tokenizer.apply_chat_template(v, tokenize=False, add_generation_prompt=k == "prompt")
            for k, v in p.items()
        }
        for p in PAIRS
    ]
    return dpo(texts if broken else PAIRS, tokenizer=tokenizer)


@fault("templated-twice", scores("porch lamp"), "turns", "text")
def the_prompt_in_the_answers(broken, form):
    pairs = PAIRS if form == "turns" else as_text(PAIRS)
    return dpo(
        [p | whole for p, whole in zip(pairs, implicit(pairs), strict=True)] if broken else pairs
    )


@fault("prompts-differ", scores("user"))
def another_question(broken):
    if broken:
        needs_trl_1("TRL 0.24 refuses these rows")
    rows = implicit(PAIRS)
    others = rows[1:] + rows[:1] if broken else rows
    return dpo(
        [{**row, "rejected": other["rejected"]} for row, other in zip(rows, others, strict=True)]
    )


@fault("no-answer", shows("assistant\n<|im_end|>"), "dpo", "reward")
def silence_is_chosen(broken, method):
    pairs = [p | {"chosen": [{"role": "assistant", "content": ""}]} for p in PAIRS[:6]] + PAIRS[6:]
    return {"dpo": dpo, "reward": reward}[method](pairs if broken else PAIRS)


@fault("wrong-roles", shows("<|im_start|>gpt"), "dpo", "reward")
def exported_pairs(broken, method):
    if broken and method == "dpo":
        needs_trl_1("TRL 0.24 refuses these rows")
    pairs = [{name: renamed(turns) for name, turns in pair.items()} for pair in implicit(PAIRS)]
    return {"dpo": dpo, "reward": reward}[method](pairs if broken else PAIRS)


def cue_is_no_prefix(names):
    row = names["trainer"].train_dataset[0]
    asked = ids_of(row["prompt"], tokenizer_in(names), cue=True)
    return row["input_ids"][: len(asked)] != asked


@fault("prompt-seam", cue_is_no_prefix, "assistant\n<think>\n", "bot: ")
def another_cue(broken, cue):
    tokenizer = kit.small_chat_tokenizer()
    if broken:
        needs_trl_1("TRL 0.24 masks by the prompt's length, which makes this another fault")
        tokenizer.chat_template = tokenizer.chat_template.replace("assistant\n'", cue + "'")
    return sft(completions(), tokenizer=tokenizer)


def by_hand_pairs_are_equal(names):
    batch = batches(names)[0]
    return torch.equal(batch["input_ids_chosen"], batch["input_ids_rejected"])


@fault("answers-truncated", by_hand_pairs_are_equal)
def a_reward_loop_of_ones_own(broken):
    tokenizer = kit.small_chat_tokenizer()

    def collator(rows):
        options = {"padding": True, "truncation": True, "max_length": 26 if broken else 128}
        return {
            f"{name}_{side}": values
            for side in ("chosen", "rejected")
            for name, values in tokenizer.apply_chat_template(
                [r[side] for r in rows], return_tensors="pt", return_dict=True, **options
            ).items()
        }

    return {"dataset": implicit(PAIRS), "collator": collator, "tokenizer": tokenizer}


@pytest.mark.parametrize("name", FAULTS)
def test_the_cause_comes_first(name):
    cause, proof, build = FAULTS[name]
    names = build(True)
    report = diagnose_names(names)
    assert proof(names)
    assert [finding.cause for finding in report.problems[:1]] == [cause], report.to_text()
    assert len({finding.cause for finding in report.problems}) == 1, report.to_text()


@pytest.mark.parametrize("name", FAULTS)
def test_the_twin_is_sound(name):
    _, proof, build = FAULTS[name]
    names = build(False)
    report = diagnose_names(names)
    assert report.ok, report.to_text()
    assert not proof(names)
