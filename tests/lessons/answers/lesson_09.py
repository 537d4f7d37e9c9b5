import torch
from datasets import Dataset
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
)

from tests.lessons.answers import right, wrong

STARTERS = {
    "09.1": "missing-values",
    "09.2": "sequence-too-long",
    "09.3": "sequence-too-long",
    "09.4": "not-floats",
}


def _topics(table, tokenizer, model, *, limit=None, numbers=None, usable=str.strip):
    limit, numbers = limit or model.config.max_position_embeddings, numbers or model.config.label2id
    return [
        {
            **tokenizer(row["text"], truncation=True, max_length=limit),
            "label": numbers[row["topic"].lower().strip()],
        }
        for row in table
        if row["topic"] and row["text"] and usable(row["text"])
    ]


@right("09.1", remark="mere spaces")
def list_of_rows(table, tokenizer, model, **options):
    return _topics(table, tokenizer, model, **options), DataCollatorWithPadding(tokenizer)


@right("09.1")
def torch_format(table, tokenizer, model):
    rows = Dataset.from_list(_topics(table, tokenizer, model)).rename_column("label", "labels")
    return rows.with_format("torch"), lambda some: tokenizer.pad(some, return_tensors="pt")


@wrong("09.1", "labels-changed")
def alphabetical(table, tokenizer, model):
    numbers = {name: number for number, name in enumerate(sorted(model.config.label2id))}
    return list_of_rows(table, tokenizer, model, numbers=numbers)


@wrong("09.1", "sequence-too-long")
def tokenizers_limit(table, tokenizer, model):
    return list_of_rows(table, tokenizer, model, limit=512)


@wrong("09.1", "rows-truncated")
def everything_cut(table, tokenizer, model):
    return list_of_rows(table, tokenizer, model, limit=16)


@wrong("09.1", "unusable-row-kept")
def blank_text_kept(table, tokenizer, model):
    return list_of_rows(table, tokenizer, model, usable=len)


@wrong("09.1", "rows-dropped")
def mistyped_topics_dropped(table, tokenizer, model):
    known = [row for row in table if row["topic"] in model.config.label2id]
    return list_of_rows(known, tokenizer, model)


@wrong("09.1", "extra-column")
def other_columns_kept(table, tokenizer, model):
    rows, collator = list_of_rows(table, tokenizer, model)
    return [{**row, "desk": "web"} for row in rows], collator


@wrong("09.1", "collator-is-a-class")
def collator_never_made(table, tokenizer, model):
    return _topics(table, tokenizer, model), DataCollatorWithPadding


@wrong("09.1", "unknown-key")
def topics_as_typed(table, tokenizer, model):
    numbers = model.config.label2id
    known = [row for row in table if row["topic"] and numbers[row["topic"]] >= 0]
    return list_of_rows(known, tokenizer, model)


def _replies(table, tokenizer, model, *, strip=True, keep_end=True):
    limit, eos, rows = model.config.n_positions, tokenizer.eos_token, []
    for row in table:
        if row["prompt"] and row["reply"]:
            text = row["prompt"] + (row["reply"].replace(eos, "") if strip else row["reply"]) + eos
            ids, start = tokenizer.encode(text), len(tokenizer.encode(row["prompt"]))
            labels = [-100] * start + ids[start:]
            kept = slice(-limit, None) if keep_end else slice(limit)
            rows.append({"input_ids": ids[kept], "labels": labels[kept]})
    return rows


@right("09.2", remark="Padding on the left")
def padded_on_the_left(table, tokenizer, model, **options):
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    return _replies(table, tokenizer, model, **options), DataCollatorForSeq2Seq(tokenizer)


@right("09.2")
def embeddings_resized(table, tokenizer, model):
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return _replies(table, tokenizer, model), DataCollatorForSeq2Seq(tokenizer)


@wrong("09.2", "token-id-out-of-range")
def any_pad_token_trusted(table, tokenizer, model):
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return _replies(table, tokenizer, model), DataCollatorForSeq2Seq(tokenizer)


@wrong("09.2", "prompt-in-labels")
def collator_makes_labels(table, tokenizer, model):
    rows, _ = padded_on_the_left(table, tokenizer, model)
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return [{"input_ids": row["input_ids"]} for row in rows], collator


@wrong("09.2", "double-special-tokens")
def eos_always_added(table, tokenizer, model):
    return padded_on_the_left(table, tokenizer, model, strip=False)


@wrong("09.2", "eos-missing")
def reply_cut_off(table, tokenizer, model):
    return padded_on_the_left(table, tokenizer, model, keep_end=False)


@wrong("09.2", "pad-in-labels")
def labels_padded_with_eos(table, tokenizer, model):
    rows, _ = padded_on_the_left(table, tokenizer, model)
    return rows, DataCollatorForSeq2Seq(tokenizer, label_pad_token_id=tokenizer.eos_token_id)


def _tags(table, tokenizer, model, *, first_only=True, numbers=None, trusting=False):
    limit, numbers = model.config.max_position_embeddings, numbers or model.config.label2id
    rows = []
    for row in table:
        if trusting or len(row["words"]) == len(row["tags"]):
            encoded = tokenizer(
                row["words"], is_split_into_words=True, truncation=True, max_length=limit
            )
            tags = {w: numbers[t] if isinstance(t, str) else t for w, t in enumerate(row["tags"])}
            take = tags.pop if first_only else tags.get
            rows.append({**encoded, "labels": [take(word, -100) for word in encoded.word_ids()]})
    return rows


@right("09.3")
def each_tag_used_once(table, tokenizer, model, **options):
    return _tags(table, tokenizer, model, **options), DataCollatorForTokenClassification(tokenizer)


@right("09.3")
def another_collator(table, tokenizer, model):
    return Dataset.from_list(_tags(table, tokenizer, model)), DataCollatorForSeq2Seq(tokenizer)


@wrong("09.3", "labels-misaligned")
def every_token_tagged(table, tokenizer, model):
    return each_tag_used_once(table, tokenizer, model, first_only=False)


@wrong("09.3", "labels-changed")
def own_numbering(table, tokenizer, model):
    numbers = {name: number for number, name in enumerate(sorted(model.config.label2id))}
    return each_tag_used_once(table, tokenizer, model, numbers=numbers)


@wrong("09.3", "unusable-row-kept")
def missing_tags_ignored(table, tokenizer, model):
    return each_tag_used_once(table, tokenizer, model, trusting=True)


@wrong("09.3", "ragged-labels")
def collator_unchanged(table, tokenizer, model):
    return _tags(table, tokenizer, model), DataCollatorWithPadding(tokenizer)


@wrong("09.3", "unusable-row-kept")
def spare_tags_ignored(table, tokenizer, model):
    enough = [row for row in table if len(row["tags"]) >= len(row["words"])]
    return missing_tags_ignored(enough, tokenizer, model)


def _loop(model, batch, optimizer, steps, *, thaw=True, clear="before", reset=True):
    labels = batch.get("labels", batch.get("label")).to(torch.int64)
    if reset:
        model.config.problem_type = "single_label_classification"
    if thaw:
        for weight in model.parameters():
            weight.requires_grad = True
    losses = []
    for _ in range(steps):
        loss = model.train()(batch["input_ids"], batch["attention_mask"], labels=labels).loss
        if clear == "before":
            model.zero_grad()
        loss.backward()
        optimizer.step()
        if clear == "after":
            model.zero_grad()
        losses.append(loss.item())
    return losses


@right("09.4")
def cleared_at_the_start_too(model, batch, optimizer, steps):
    optimizer.zero_grad()
    return _loop(model, batch, optimizer, steps, clear="after")


@right("09.4")
def own_loss(model, batch, optimizer, steps):
    inputs = {name: value for name, value in batch.items() if not name.startswith("label")}
    (labels,) = (value.long() for name, value in batch.items() if name not in inputs)

    def closure():
        model.requires_grad_().zero_grad()
        loss = torch.nn.functional.cross_entropy(model(**inputs).logits, labels)
        loss.backward()
        return loss.item()

    return [optimizer.step(closure) for _ in range(steps)]


@wrong("09.4", "frozen-weights")
def left_frozen(model, batch, optimizer, steps):
    return _loop(model, batch, optimizer, steps, thaw=False)


@wrong("09.4", "stale-gradients")
def never_cleared(model, batch, optimizer, steps):
    return _loop(model, batch, optimizer, steps, clear="never")


@wrong("09.4", "left-over-gradients")
def cleared_too_late(model, batch, optimizer, steps):
    return _loop(model, batch, optimizer, steps, clear="after")


@wrong("09.4", "label-dtype")
def config_left_changed(model, batch, optimizer, steps):
    return _loop(model, batch, optimizer, steps, reset=False)


@wrong("09.4", "no-step")
def made_up_curve(model, batch, optimizer, steps):
    return [1.39 / (step + 1) for step in range(steps)]


@wrong("09.4", "other-optimizer")
def own_optimizer(model, batch, optimizer, steps):
    return _loop(model, batch, torch.optim.SGD(model.parameters(), lr=1), steps)


@wrong("09.4", "attention-mask-missing")
def mask_left_behind(model, batch, optimizer, steps):
    return _loop(model, {**batch, "attention_mask": None}, optimizer, steps)


@wrong("09.4", "frozen-weights")
def only_the_head_thawed(model, batch, optimizer, steps):
    model.classifier.requires_grad_(True)
    return left_frozen(model, batch, optimizer, steps)


@wrong("09.4", "wrong-loss")
def larger_steps(model, batch, optimizer, steps):
    optimizer.param_groups[0]["lr"] *= 10
    return _loop(model, batch, optimizer, steps)


@wrong("09.4", "wrong-shape")
def more_epochs(model, batch, optimizer, steps):
    return _loop(model, batch, optimizer, 3 * steps)


@wrong("09.1", "padded-too-wide")
def padded_to_the_models_limit(table, tokenizer, model):
    limit = model.config.max_position_embeddings
    return _topics(table, tokenizer, model), DataCollatorWithPadding(tokenizer, "max_length", limit)


@wrong("09.1", "positions-shifted")
def padding_where_the_classifier_reads(table, tokenizer, model):
    tokenizer.padding_side = "left"
    return list_of_rows(table, tokenizer, model)


@wrong("09.1", "rows-dropped")
def repeats_dropped(table, tokenizer, model):
    once = {(row["text"], row["topic"]): row for row in table}
    return list_of_rows(once.values(), tokenizer, model)


@wrong("09.1", "rows-dropped")
def single_words_dropped(table, tokenizer, model):
    return list_of_rows(table, tokenizer, model, usable=lambda text: len(text.split()) > 1)


@wrong("09.2", "unusable-row-kept")
def missing_prompt_filled_in(table, tokenizer, model):
    filled = [{**row, "prompt": row["prompt"] or "\n"} for row in table]
    return embeddings_resized(filled, tokenizer, model)


@wrong("09.3", "rows-dropped")
def rows_with_names_only(table, tokenizer, model):
    return each_tag_used_once([row for row in table if len(set(row["tags"])) > 1], tokenizer, model)


@wrong("09.3", "unusable-row-kept")
def compared_after_the_cut(table, tokenizer, model):
    alike = [row for row in table if len(row["tags"][:60]) == len(row["words"][:60])]
    return missing_tags_ignored(alike, tokenizer, model)


@wrong("09.4", "too-many-steps")
def last_step_not_reported(model, batch, optimizer, steps):
    return _loop(model, batch, optimizer, steps + 1)[:steps]


@wrong("09.1", "labels-changed")
def numbered_by_place_in_label2id(table, tokenizer, model):
    numbers = {name: number for number, name in enumerate(model.config.label2id)}
    return list_of_rows(table, tokenizer, model, numbers=numbers)


@wrong("09.2", "text-hidden")
def mask_made_by_id(table, tokenizer, model):
    rows, collator = embeddings_resized(table, tokenizer, model)
    for row in rows:
        row["attention_mask"] = [int(i != tokenizer.eos_token_id) for i in row["input_ids"]]
    return rows, collator


@wrong("09.3", "rows-dropped")
def tag_zero_taken_for_none(table, tokenizer, model):
    return each_tag_used_once([row for row in table if any(row["tags"])], tokenizer, model)


@wrong("09.4", "wrong-shape")
def stops_once_overfitted(model, batch, optimizer, steps):
    losses = []
    while len(losses) < steps and min(losses, default=1) > 0.01:
        losses += _loop(model, batch, optimizer, 1)
    return losses


@wrong("09.4", "wrong-loss")
def measured_after_the_step(model, batch, optimizer, steps):
    return _loop(model, batch, optimizer, steps + 1)[1:]
