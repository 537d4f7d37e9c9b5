"""Faults that show only once the ids are read back as text, beside twins that look much alike."""

import pytest
import torch
import transformers as tf

from grader import diagnose, kit
from tests.diagnosis.parts import SMALL, bert, bert_tokenizer, t5, t5_tokenizer

MESSAGES = kit.messages(16)


def causal(rows, tokenizer, collator=None):
    collator = collator or tf.DataCollatorForSeq2Seq(tokenizer)
    return {
        "data": rows,
        "collate_fn": collator,
        "model": kit.small_llama(tokenizer),
        "tokenizer": tokenizer,
    }


def instructed(count=len, cue="\n### Response:\n", reply=lambda m: m.reply, limit=None):
    """`count` says, from a prompt's ids, how many labels are masked."""
    tokenizer, rows = kit.gpt2_tokenizer(pad=True), []
    for message in MESSAGES:
        prompt = tokenizer.encode(message.text[:40] + cue)
        ids = (prompt + tokenizer.encode(reply(message) + tokenizer.eos_token))[:limit]
        rows.append({"input_ids": ids, "labels": [-100] * count(prompt) + ids[count(prompt) :]})
    return causal(rows, tokenizer)


def first_word_masked(broken):
    return instructed(lambda ids: len(ids) + (1 if broken else -1))


def prompt_counted_short(broken):
    return instructed(lambda ids: len(ids) - (8 if broken else 4))


def several_words_masked(broken):
    if broken:
        return instructed(lambda ids: len(ids) + 3, reply=lambda m: m.text)
    return instructed(cue="\n### Response:\nThe desk says,\n")


def answers_cut(broken):
    def reply(message):
        return "Yes." if message is MESSAGES[0] else message.reply * 3

    return instructed(reply=reply, limit=26 if broken else None)


def one_answer_for_all(broken):
    return instructed(reply=lambda m: MESSAGES[0].reply if broken else "Yes")


def answers_empty(broken):
    return instructed(reply=lambda m: "" if broken and m in MESSAGES[::3] else m.reply)


def missing_value_printed(broken):
    gap = float("nan") if broken else "None"
    return instructed(reply=lambda m: f"{gap}" if m in MESSAGES[::3] else m.reply)


def turns_printed(broken):
    def reply(message):
        turn = {"role": "assistant", "content": message.reply}
        return str([turn]) if broken else f"{message.reply} {{order_id}}"

    return instructed(reply=reply)


def bos_before_the_answer(broken):
    tokenizer, rows = kit.small_chat_tokenizer("brackets"), []
    tokenizer.chat_template = None
    for *_, question, answer in kit.chats(16, exchanges=1):
        prompt, reply = (
            [tokenizer.bos_token_id, *tokenizer.encode(turn["content"], add_special_tokens=False)]
            for turn in (question, answer)
        )
        reply = [*reply[not broken :], tokenizer.eos_token_id]
        rows.append({"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply})
    return causal(rows, tokenizer)


def turn_ends_hidden(broken):
    tokenizer = kit.small_chat_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    rows = tokenizer.apply_chat_template(kit.chats(16), return_dict=True)["input_ids"]

    def collate(rows):
        batch = tf.DataCollatorForSeq2Seq(tokenizer)(rows)
        if broken:
            batch["attention_mask"] = (batch["input_ids"] != tokenizer.pad_token_id).long()
        return batch

    return causal([{"input_ids": ids, "labels": ids} for ids in rows], tokenizer, collate)


def reasoning_left_out(broken):
    tokenizer = kit.small_chat_tokenizer()
    chats = kit.chats(16, exchanges=2)
    for chat in chats:
        chat[-1 if broken else -3]["reasoning_content"] = "The lamp is meant."

    def collate(rows):
        rows = tokenizer.apply_chat_template([row["messages"] for row in rows], return_dict=True)[
            "input_ids"
        ]
        return tf.DataCollatorForSeq2Seq(tokenizer)([{"input_ids": r, "labels": r} for r in rows])

    return causal([{"messages": chat} for chat in chats], tokenizer, collate)


def square_mask_not_triangular(broken):
    """In the twin, the prompt sees all of itself, as in a prefix language model."""
    parts = instructed()

    def collate(rows):
        batch = parts["collate_fn"](rows)
        real = batch["attention_mask"].bool()
        before = torch.ones(real.shape[1], real.shape[1]).bool().tril()
        seen = real[:, None] & (before | (batch["labels"] == -100)[:, None] | broken)
        return {**batch, "attention_mask": seen[:, None]}

    return parts | {"collate_fn": collate}


def translated(rows, model=None):
    collator = tf.DataCollatorForSeq2Seq(t5_tokenizer())
    return {"data": [dict(row) for row in rows], "collate_fn": collator, "model": model or t5()}


def targets_cut(broken):
    tokenizer = t5_tokenizer()
    targets = ["Yes.", *(message.reply for message in MESSAGES[1:])]
    labels = tokenizer(targets, truncation=True, max_length=6 if broken else 64)["input_ids"]
    return translated(
        {**tokenizer(m.text), "labels": ids} for m, ids in zip(MESSAGES, labels, strict=True)
    )


def no_start_token(broken):
    sizes = SMALL | {"vocab_size": len(t5_tokenizer())}
    halves = tf.BertConfig(**sizes), tf.BertConfig(**sizes)
    model = tf.EncoderDecoderModel(tf.EncoderDecoderConfig.from_encoder_decoder_configs(*halves))
    model.config.pad_token_id = 0
    if not broken:
        model.config.decoder_start_token_id = 0
    return translated((t5_tokenizer()(m.text, text_target=m.reply) for m in MESSAGES), model)


def tagged(change):
    tokenizer, rows = bert_tokenizer(), []
    for row in kit.dataset(24, 0, ["words", "tags"]):
        encoded = tokenizer(row["words"], is_split_into_words=True)
        pairs = zip([None, *encoded.word_ids()], encoded.word_ids(), strict=False)
        labels = [-100 if word in (None, last) else row["tags"][word] for last, word in pairs]
        rows.append({**encoded, "labels": change(labels)})
    model = bert("TokenClassification", num_labels=len(kit.TAGS))
    model.config.id2label = dict(enumerate(kit.TAGS))
    collator = tf.DataCollatorForTokenClassification(tokenizer)
    return {"data": rows, "collate_fn": collator, "model": model}


def tags_one_early(broken):
    return tagged(lambda labels: [*labels[1:], -100] if broken else [0, *labels[1:]])


def special_tokens_tagged(broken):
    return tagged(lambda labels: [int(broken), *labels[1:-1], int(broken)])


def columns_printed(broken):
    def reply(message):
        texts, replies = [message.text[:30], MESSAGES[0].text[:30]], [message.reply] * 2
        return f"{texts}\nReply: {replies if broken else message.reply}"

    return instructed(reply=reply)


def start_token_hidden(broken):
    tokenizer, model = t5_tokenizer(), t5()
    pad = tf.DataCollatorForSeq2Seq(tokenizer, model)

    def collate(rows):
        batch = pad(rows)
        shown = batch["decoder_input_ids"] != 0 if broken else batch["labels"] != -100
        return {**batch, "decoder_attention_mask": shown.long()}

    rows = [dict(tokenizer(m.text[:40], text_target=m.reply)) for m in MESSAGES]
    return {"data": rows, "collate_fn": collate, "model": model, "tokenizer": tokenizer}


def segments_turn_early(broken):
    tokenizer, rows = bert_tokenizer(), []
    for number, message in enumerate(MESSAGES):
        row = dict(tokenizer(message.text[:40], message.reply), labels=number % 3)
        if broken:
            row["token_type_ids"] = [*row["token_type_ids"][2:], 1, 1]
        rows.append(row)
    return {"data": rows, "collate_fn": tf.DataCollatorWithPadding(tokenizer), "model": bert()}


class Preference(torch.nn.Module):
    def __init__(self, model, skips_padding):
        super().__init__()
        self.model, self.skips_padding = model, skips_padding

    def forward(self, **batch):
        losses = []
        for side in ("chosen", "rejected"):
            ids, mask = batch[f"{side}_input_ids"], batch[f"{side}_attention_mask"]
            labels = batch[f"{side}_labels"]
            if self.skips_padding:
                labels = labels.masked_fill(mask == 0, -100)
            losses.append(self.model(ids, mask, labels=labels).loss)
        return {"loss": -torch.nn.functional.logsigmoid(losses[1] - losses[0])}


def padding_scored_in_pairs(broken):
    """The twin has the same labels, and a loss that skips the padding by itself."""
    tokenizer = kit.small_chat_tokenizer()

    def collate(rows):
        batch = {}
        for side in ("chosen", "rejected"):
            text = tokenizer([row[side] for row in rows], padding=True, return_tensors="pt")
            batch |= {f"{side}_{name}": text[name] for name in ("input_ids", "attention_mask")}
            batch[f"{side}_labels"] = text["input_ids"].clone()
        return batch

    rows = [
        {"chosen": f"{m.text[:20]} {m.reply}", "rejected": f"{m.text[:20]} No."} for m in MESSAGES
    ]
    model = Preference(kit.small_llama(tokenizer), skips_padding=not broken)
    return {"data": rows, "collate_fn": collate, "model": model, "tokenizer": tokenizer}


def end_token_added_to_the_ids_alone(broken):
    tokenizer, rows = kit.gpt2_tokenizer(pad=True), []
    for message in MESSAGES:
        row = dict(tokenizer(message.text))
        row["input_ids"].append(tokenizer.eos_token_id)
        row["attention_mask"] += [] if broken else [1]
        rows.append(row | {"labels": row["input_ids"]})
    return causal(rows, tokenizer)


FAULTS = {
    end_token_added_to_the_ids_alone: "mask-length",
    first_word_masked: "mask-misplaced",
    prompt_counted_short: "mask-misplaced",
    several_words_masked: "mask-misplaced",
    answers_cut: "answers-truncated",
    targets_cut: "answers-truncated",
    one_answer_for_all: "targets-alike",
    answers_empty: "no-answer",
    missing_value_printed: "formatting-slip",
    turns_printed: "formatting-slip",
    bos_before_the_answer: "double-special-tokens",
    turn_ends_hidden: "text-hidden",
    reasoning_left_out: "turn-not-rendered",
    square_mask_not_triangular: "future-visible",
    no_start_token: "decoder-start",
    tags_one_early: "labels-misaligned",
    special_tokens_tagged: "piece-tags",
    columns_printed: "formatting-slip",
    start_token_hidden: "decoder-start",
    segments_turn_early: "segments-missing",
    padding_scored_in_pairs: "pad-in-labels",
}


@pytest.mark.parametrize("build", FAULTS, ids=lambda build: build.__name__)
def test_the_fault_is_named_and_its_twin_is_not(build):
    report, twin = diagnose(**build(True)), diagnose(**build(False))
    assert [finding.cause for finding in report.problems[:1]] == [FAULTS[build]], report
    assert twin.ok and not twin.unexamined, twin


def test_a_collator_that_chooses_the_targets_cures_a_misplaced_mask():
    tokenizer, rows = kit.small_chat_tokenizer(), []
    for chat in kit.chats(16, 0, exchanges=1):
        ids = tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]
        late = (
            len(
                tokenizer.apply_chat_template(
                    chat[:-1], add_generation_prompt=True, return_dict=True
                )["input_ids"]
            )
            + 2
        )
        rows.append({"input_ids": ids, "labels": [-100] * late + ids[late:]})
    report = diagnose(**causal(rows, tokenizer))
    assert [finding.cause for finding in report.problems] == ["mask-misplaced"], report
    assert report.fix_tried and report.fix.count("def collate") == 1, report.fix


@pytest.mark.parametrize(("swapped", "severities"), [(0, []), (5, ["advice"]), (16, ["warning"])])
def test_scores_against_the_choice_weigh_by_their_share(swapped, severities):
    tokenizer = kit.small_chat_tokenizer()

    def collate(rows):
        return {
            f"{side}_{name}": value
            for side in ("chosen", "rejected")
            for name, value in tokenizer(
                [row[side] for row in rows], padding=True, return_tensors="pt"
            ).items()
        }

    rows = [
        {
            "chosen": m.reply,
            "rejected": "No.",
            "score_chosen": 1 if n < swapped else 9,
            "score_rejected": 5,
        }
        for n, m in enumerate(MESSAGES)
    ]
    findings = diagnose(rows, collate, tokenizer=tokenizer).findings
    assert [each.severity for each in findings if each.cause == "pairs-swapped"] == severities


@pytest.mark.parametrize(
    ("cue", "severities"),
    [
        ("{answer}", ["warning"]),
        ("{row['x']} as {v3}", ["warning"]),
        ("{v3}", ["advice"]),
        ("in \\boxed{answer}, as x^{n} or \\frac{a}{b}", []),
    ],
)
def test_a_placeholder_of_any_name_is_reported_but_not_a_formula(cue, severities):
    report = diagnose(**instructed(cue=f" {cue}\n### Response:\n"))
    assert [f.severity for f in report.findings if f.cause == "formatting-slip"] == severities
