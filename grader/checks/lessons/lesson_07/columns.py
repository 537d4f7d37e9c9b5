"""Which names reach the model, and which it reads."""

import math
from collections.abc import KeysView
from typing import Any

import torch
from datasets import Dataset

import grader
from grader import kit
from grader.checks import expect, trainers
from grader.checks.registry import exercise
from grader.checks.trial import Mistake, Trial
from grader.display.batch import draw

BATCH_SIZE = 8  # Trainer's default
TEXT_COLUMNS = ("channel", "desk", "note", "source")
SLIPS = ("attention_masks", "attn_mask", "input_mask", "target", "topic_id", "token_types")


def _classifier() -> Any:
    return kit.tiny_bert(num_labels=len(kit.TOPICS), hidden_size=2)


def _built(trial: Trial, model: Any, *arguments: Any) -> Any:
    """The answer's Trainer, which must be for `model` (or its config) and keep the settings."""
    settings = kit.quiet_settings(use_cpu=True) | {"learning_rate": 0.003}
    trainer = trial.call(model, *arguments, dict(settings), may_change=True)
    trainers.untrained(trainer)
    if isinstance(model, torch.nn.Module):
        name, same = "model", trainer.model is model
    else:
        name, same = "config", trainer.model.config.hidden_size == model.hidden_size
    if not same:
        raise Mistake(
            "other-model",
            "The Trainer would train another model.",
            expected=f"the one that the argument `{name}` stands for",
            suggests="The model was built afresh, or comes from a cell above.",
        )
    if trainer.args.learning_rate != settings["learning_rate"]:
        raise Mistake(
            "settings-dropped",
            "The Trainer doesn't have the `settings` that you were given.",
            seen=f"`learning_rate={trainer.args.learning_rate}`",
            expected=f"`learning_rate={settings['learning_rate']}`",
            suggests="Your own keywords go beside `**settings`, not in its place.",
        )
    return trainer


def _labelled_batches(
    trial: Trial, trainer: Any, table: dict[str, Any], tokenizer: Any
) -> list[Any]:
    """One pass, which yields a loss and holds each of the table's texts with its own label."""
    found = trainers.epoch(trial, trainer)
    with trial.attempt("Computing the loss", diagnosis=lambda: grader.diagnose(trainer)):
        for batch in found[:1]:
            trainer.compute_loss(trainer.model, dict(batch))
    for batch in found:
        expect.tensors(batch, ["input_ids", "attention_mask", "labels"])
    ids = tokenizer(table["text"])["input_ids"]
    expect.batch_sizes(found, BATCH_SIZE)
    rows = [row for batch in found for row in expect.real_rows(batch)]
    expect.same_rows(rows, ids, tokenizer, ordered=False)
    label_of = dict(zip(map(tuple, ids), table["label"], strict=True))
    for batch in found:
        for index, row in enumerate(expect.real_rows(batch)):
            if (label := batch["labels"][index].tolist()) != label_of[tuple(row)]:
                raise Mistake(
                    "labels-changed",
                    "There is a loss, but a text has the wrong label.",
                    seen=f"{label} in row {index}",
                    expected=f"{label_of[tuple(row)]}, its topic",
                    suggests="Any numbers called `labels` will silence the error. These come "
                    "from the wrong column, or from none.",
                    picture=draw(batch, tokenizer, mark=[(index, 0)]),
                )
    return found


def _show_first(trial: Trial, found: list[Any], tokenizer: Any) -> None:
    rows = {name: found[0][name][:3] for name in ("input_ids", "attention_mask", "labels")}
    title = "Three rows, as the model gets them"
    trial.picture = draw(rows, tokenizer, title=title, label_names=kit.TOPICS)


@exercise(
    "07.1",
    title="Keep what the transform needs",
    points=2,
    answer="make_trainer",
    hints=(
        "Follow one row through the four stages in the table. What is left of it after stage 1? "
        "If all of it survived, what would be left after stage 2?",
        "There are two faults. `text` is removed before the transform can read it. And a "
        "transform's output replaces the row, so the label is lost unless it is passed on.",
        "Add `remove_unused_columns=False` to `TrainingArguments`. Have the transform return the "
        'tokenizer\'s fields and `"labels": rows["label"]`, and no text.',
    ),
    why="The text is still there when it is tokenized, and only the ids, masks and label go on to "
    "the collator.",
)
def _transform(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    table = kit.dataset(19, trial.seed())[:]
    extra = {trial.rng.choice(TEXT_COLUMNS): ["web"] * len(table["text"])}
    trainer = _built(trial, _classifier(), Dataset.from_dict(table | extra), tokenizer)
    _show_first(trial, _labelled_batches(trial, trainer, table, tokenizer), tokenizer)


@exercise(
    "07.2",
    title="Get a loss",
    points=2,
    answer="topic_trainer",
    hints=(
        "Read both lists in the error. Is `logits` among the outputs? Is `labels` among the "
        "inputs?",
        "Both are missing. The model has no head, so it can't compute any loss; and `topic_id` "
        "is not a name that a model looks for.",
        "Import `AutoModelForSequenceClassification` from transformers, and use its "
        "`from_config`. `dataset.rename_column(old, new)` returns a renamed dataset.",
    ),
    why="A loss needs both: a head that makes logits, and answers under the one name that the "
    "model reads.",
)
def _a_loss(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    table = kit.dataset(19, trial.seed())[:]
    priority = [(label + trial.rng.randint(1, 3)) % len(kit.TOPICS) for label in table["label"]]
    dataset = Dataset.from_dict(
        {**tokenizer(table["text"]), "priority": priority, "topic_id": table["label"]}
    )
    trainer = _built(trial, _classifier().config, dataset, tokenizer)
    _show_first(trial, _labelled_batches(trial, trainer, table, tokenizer), tokenizer)


@exercise(
    "07.3",
    title="Find the keywords that nobody reads",
    points=2,
    answer="unread_keys",
    hints=(
        "The starter waits for a `TypeError`. Did the two typing slips above raise one?",
        "`**kwargs` accepts anything, so calling the model tells you nothing. Do as Trainer does "
        "in stage 1, and compare names. But make no exception for `label`: no model reads it.",
        "After `import inspect`, `inspect.signature(model.forward).parameters` holds the "
        "parameters' names. Keep the batch's keys that aren't among them.",
    ),
    why="The signature names the model's inputs, and a call that succeeds doesn't. Run this on "
    "one batch whenever you write a collator. (A few options, such as `output_attentions`, are "
    "read from `**kwargs` on purpose.)",
)
def _unread(trial: Trial) -> None:
    slip, other = trial.rng.sample(SLIPS, 2)
    ids, classes = torch.ones(2, 3, dtype=torch.int64), torch.tensor([0, 1])
    classifier, t5 = kit.tiny_bert(vocab_size=8), kit.tiny_t5(vocab_size=8)
    cases: tuple[tuple[Any, dict[str, Any], dict[str, Any]], ...] = (
        (classifier, {"labels": classes, "token_type_ids": ids}, {slip: ids}),
        (classifier, {"attention_mask": ids}, {"label": classes, other: ids}),
        (t5, {"labels": ids, "decoder_attention_mask": ids}, {"token_type_ids": ids}),
        (kit.tiny_bert("encoder", vocab_size=8), {"position_ids": ids}, {"labels": classes}),
        (classifier, {"attention_mask": ids, "labels": classes}, {}),
    )
    for model, read, unread in cases:
        batch = {"input_ids": ids, **unread, **read}
        got = trial.call(model, batch)
        expect.kind(got, list | tuple | set | frozenset | KeysView, "a list of keys")
        _expect_keys(set(map(str, got)), set(unread), list(batch), type(model).__name__)


def _expect_keys(got: set[str], wanted: set[str], keys: list[str], model: str) -> None:
    if got == wanted:
        return
    if foreign := sorted(got - set(keys)):
        slug, headline = "not-in-batch", f"`{foreign[0]}` is not in the batch at all."
        why = "These look like parameters that the batch lacks. The question is the reverse."
    elif got and got == set(keys) - wanted:
        slug, headline = "read-keys-returned", "These are the keys that the model does read."
        why = "The test is the wrong way round: keep the keys that are not among the parameters."
    elif accused := sorted(got - wanted):
        slug, headline = "false-alarm", f"`{model}` does read `{accused[0]}`."
        why = (
            "Each model has its own parameters, and they are those of `model.forward`. The "
            "signature of `model` itself is only `*args, **kwargs`."
        )
    else:
        slug = "keyword-swallowed"
        headline = f"`{model}` would ignore `{min(wanted - got)}`, and your guard lets it through."
        why = (
            "An unknown keyword raises nothing. A key is read only if it is exactly the name of "
            "one of this model's parameters; what Trainer keeps, or another model takes, is no "
            "guide."
        )
    raise Mistake(
        slug,
        headline,
        seen=f"{expect.names(sorted(got)) or 'no keys'}, for a batch of {expect.names(keys)}",
        expected=expect.names(sorted(wanted)) or "no keys",
        suggests=why,
    )


@exercise(
    "07.6",
    title="One good pass over a stream",
    points=3,
    answer="stream_trainer",
    hints=(
        "The rows have a `text`, and the collator can't find it. What stands between the two? "
        "Then ask what `max_steps` counts, and in which order the rows arrive.",
        "Trainer strips unknown names from a stream's rows too, just before the collator. A step "
        "is a batch, not a row. And nobody shuffles a stream unless you do.",
        "Set `remove_unused_columns=False`, make `max_steps` the number of batches, rounded up, "
        "and train on `stream.shuffle(...)` with a buffer that is large enough.",
    ),
    why="The collator gets whole rows, the batches mix the topics, and the run ends just as the "
    "last row has been seen.",
)
def _one_pass(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    count = BATCH_SIZE * trial.rng.randint(6, 8) + trial.rng.randint(1, 3)
    messages = sorted(kit.messages(count, trial.seed()), key=lambda message: message.label)
    table: dict[str, Any] = {
        "text": [message.text for message in messages],
        "label": [message.label for message in messages],
    }
    rows, model = Dataset.from_dict(table), _classifier()
    trainer = _built(trial, model, rows.to_iterable_dataset(), count, tokenizer)
    if not isinstance(trainer.train_dataset, torch.utils.data.IterableDataset):
        raise Mistake(
            "stream-collected",
            "The Trainer's data is no longer a stream.",
            seen=f"`{type(trainer.train_dataset).__name__}`",
            expected="an `IterableDataset`",
            suggests="Collecting the rows works on this sample, but a real stream won't fit.",
        )
    found = _labelled_batches(trial, trainer, table, tokenizer)
    _expect_steps(trainer.args.max_steps, count)
    _expect_mixed(found, tokenizer(table["text"])["input_ids"])
    full = 2 * BATCH_SIZE  # no smaller batch at the end, so nothing to round up
    trainer = _built(trial, model, rows.take(full).to_iterable_dataset(), full, tokenizer)
    _expect_steps(trainer.args.max_steps, full)
    _show_first(trial, found, tokenizer)


def _expect_steps(steps: int, count: int) -> None:
    if steps == (wanted := math.ceil(count / BATCH_SIZE)):
        return
    over = steps > wanted
    raise Mistake(
        "too-many-steps" if over else "too-few-steps",
        "The run makes more than one pass." if over else "The run stops before the last rows.",
        seen=f"`max_steps={steps}`",
        expected=f"{wanted} steps, for {count} rows at {BATCH_SIZE} a step",
        suggests="A step takes a whole batch, and one pass needs one step for each batch. When a "
        "stream runs out, Trainer starts it again."
        if over
        else "A last, smaller batch is a step too, so round up to a whole number.",
    )


def _expect_mixed(found: list[Any], in_order: list[list[int]]) -> None:
    # A full shuffle of 49 rows fails this about once in a hundred million runs.
    rows = [row for batch in found for row in expect.real_rows(batch)]
    last_third = in_order[-math.ceil(len(rows) / 3) :]
    if not any(row in last_third for row in rows[: len(rows) // 2 + 1]):
        labels = ("".join(map(str, batch["labels"].tolist())) for batch in found)
        raise Mistake(
            "stream-unshuffled",
            "The topics still arrive one after another.",
            seen=f"labels, batch by batch: `{' '.join(labels)}`",
            expected="all topics mixed from the start",
            suggests="Trainer doesn't shuffle a stream. `shuffle` returns a new stream, and mixes "
            "only rows that are in its buffer at the same time.",
        )
