import inspect
import math

import torch
from datasets import ClassLabel, Dataset, Value
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    BertForSequenceClassification,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

from grader import kit
from tests.lessons.answers import right, wrong

STARTERS = {
    "07.1": "trainer-dropped-column",
    "07.2": "task-mismatch",
    "07.3": "keyword-swallowed",
    "07.4": "unknown-key",
    "07.5": "label-dtype",
    "07.6": "trainer-dropped-column",
}
KEEP = {"remove_unused_columns": False}


def _trainer(model, dataset, tokenizer, settings, **options):
    args = TrainingArguments(**settings, **options)
    return Trainer(model, args, train_dataset=dataset, processing_class=tokenizer)


def _tokenizing_collator(tokenizer):
    def collate(rows):
        batch = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor([row["label"] for row in rows])}

    return collate


@right("07.1")
def mapped_instead(model, dataset, tokenizer, settings):
    return _trainer(model, dataset.map(lambda row: tokenizer(row["text"])), tokenizer, settings)


@right("07.1")
def collator_tokenizes(model, dataset, tokenizer, settings):
    args = TrainingArguments(**settings, **KEEP)
    return Trainer(model, args, _tokenizing_collator(tokenizer), dataset)


@wrong("07.1", "no-labels")
def only_the_switch(model, dataset, tokenizer, settings):
    lazy = dataset.with_transform(lambda rows: tokenizer(rows["text"]))
    return _trainer(model, lazy, tokenizer, settings, **KEEP)


@wrong("07.1", "extra-column")
def everything_passed_on(model, dataset, tokenizer, settings):
    lazy = dataset.with_transform(lambda rows: {**rows, **tokenizer(rows["text"])})
    return _trainer(model, lazy, tokenizer, settings, **KEEP)


@wrong("07.1", "labels-changed")
def constant_labels(model, dataset, tokenizer, settings):
    lazy = dataset.with_transform(
        lambda rows: {**tokenizer(rows["text"]), "labels": [0] * len(rows["text"])}
    )
    return _trainer(model, lazy, tokenizer, settings, **KEEP)


@right("07.1")
def transform_set_in_place(model, dataset, tokenizer, settings):
    dataset.set_transform(lambda rows: {**tokenizer(rows["text"]), "labels": rows["label"]})
    return _trainer(model, dataset, tokenizer, settings, **KEEP)


@right("07.1")
def switch_added_to_the_dict(model, dataset, tokenizer, settings):
    settings.update(KEEP)
    return Trainer(model, TrainingArguments(**settings), _tokenizing_collator(tokenizer), dataset)


@wrong("07.1", "settings-dropped")
def own_settings(model, dataset, tokenizer, settings):
    return collator_tokenizes(model, dataset, tokenizer, kit.quiet_settings(use_cpu=True))


@wrong("07.1", "other-model")
def own_model(model, dataset, tokenizer, settings):
    return collator_tokenizes(kit.tiny_bert(num_labels=4), dataset, tokenizer, settings)


@wrong("07.2", "other-model")
def config_ignored(config, dataset, tokenizer, settings):
    return singular_label(kit.tiny_bert(num_labels=4).config, dataset, tokenizer, settings)


@right("07.2")
def singular_label(config, dataset, tokenizer, settings):
    renamed = dataset.rename_column("topic_id", "label")
    return _trainer(BertForSequenceClassification(config), renamed, tokenizer, settings)


@right("07.2")
def column_added(config, dataset, tokenizer, settings):
    model = AutoModelForSequenceClassification.from_config(config)
    labelled = dataset.add_column("labels", list(dataset["topic_id"]))
    return _trainer(model, labelled, tokenizer, settings)


@wrong("07.2", "task-mismatch")
def only_renamed(config, dataset, tokenizer, settings):
    renamed = dataset.rename_column("topic_id", "labels")
    return _trainer(AutoModel.from_config(config), renamed, tokenizer, settings)


@wrong("07.2", "no-labels")
def columns_kept(config, dataset, tokenizer, settings):
    return _trainer(BertForSequenceClassification(config), dataset, tokenizer, settings, **KEEP)


@wrong("07.2", "labels-changed")
def wrong_column(config, dataset, tokenizer, settings):
    renamed = dataset.rename_column("priority", "labels")
    return _trainer(BertForSequenceClassification(config), renamed, tokenizer, settings)


def _parameters(model):
    return set(inspect.signature(model.forward).parameters)


@right("07.3", remark="DataParallel")
def set_difference(model, batch):
    return batch.keys() - _parameters(model)


@right("07.3")
def from_the_argspec(model, batch):
    named = inspect.getfullargspec(inspect.unwrap(type(model).forward)).args
    return tuple(sorted(key for key in batch if key not in named))


@wrong("07.3", "keyword-swallowed")
def as_trainer_would(model, batch):
    return list(batch.keys() - _parameters(model) - {"label"})


@wrong("07.3", "false-alarm")
def signature_of_the_module(model, batch):
    return [key for key in batch if key not in inspect.signature(model).parameters]


@wrong("07.3", "false-alarm")
def fixed_names(model, batch):
    return list(batch.keys() - {"input_ids", "attention_mask", "token_type_ids", "labels"})


@wrong("07.3", "not-in-batch")
def the_other_way_round(model, batch):
    return list(_parameters(model) - batch.keys())


@wrong("07.3", "read-keys-returned")
def the_keys_that_are_read(model, batch):
    return list(batch.keys() & _parameters(model))


@wrong("07.3", "keyword-swallowed")
def signature_as_text(model, batch):
    return [key for key in batch if key not in str(inspect.signature(model.forward))]


def _labelled(table):
    return table.filter(lambda row: row["label"] is not None)


def _tidied(table):
    return _labelled(table).map(lambda row: {"label": row["label"].strip().lower()})


def _relabelled(table, number):
    return table.map(lambda row: {"labels": number(row["label"])}, remove_columns="label")


@right("07.4")
def class_label_feature(table, topics):
    names = ClassLabel(names=topics)
    return _relabelled(_tidied(table), names.str2int).cast_column("labels", names)


@right("07.4")
def through_pandas(table, topics):
    frame = table.to_pandas().dropna(subset="label")
    frame["label"] = [topics.index(name.strip().lower()) for name in frame["label"]]
    return Dataset.from_pandas(frame).with_format("torch")


@wrong("07.4", "labels-changed")
def numbered_alphabetically(table, topics):
    return _tidied(table).class_encode_column("label")


@wrong("07.4", "label-out-of-range")
def each_spelling_a_class(table, topics):
    return _labelled(table).class_encode_column("label")


@wrong("07.4", "string-labels")
def digits_as_text(table, topics):
    return _tidied(table).map(lambda row: {"label": str(topics.index(row["label"]))})


@wrong("07.4", "rows-dropped")
def odd_spellings_dropped(table, topics):
    return _relabelled(table.filter(lambda row: row["label"] in topics), topics.index)


@wrong("07.4", "unusable-row-kept")
def blanks_as_class_zero(table, topics):
    return _relabelled(table, lambda name: topics.index(name.strip().lower()) if name else 0)


@wrong("07.4", "missing-values")
def blanks_forgotten(table, topics):
    return _relabelled(table, lambda name: topics.index(name.strip().lower()))


@wrong("07.4", "two-label-columns")
def old_column_left(table, topics):
    return _tidied(table).map(lambda row: {"labels": topics.index(row["label"])})


def _in_range(table, num_labels):
    return _labelled(table).filter(lambda row: 1 <= row["label"] <= num_labels)


@right("07.5")
def into_a_new_column(table, num_labels):
    return _relabelled(_in_range(table, num_labels), lambda code: int(code) - 1)


@right("07.5")
def cast_first(table, num_labels):
    whole = _in_range(table, num_labels).cast_column("label", Value("int32"))
    return whole.map(lambda rows: {"label": [code - 1 for code in rows["label"]]}, batched=True)


@wrong("07.5", "label-dtype")
def cast_undone(table, num_labels):
    return _in_range(table, num_labels).map(lambda row: {"label": int(row["label"]) - 1})


@wrong("07.5", "label-out-of-range")
def still_from_one(table, num_labels):
    return _relabelled(_in_range(table, num_labels), int)


@wrong("07.5", "unusable-row-kept")
def clamped(table, num_labels):
    return _relabelled(_labelled(table), lambda code: min(max(int(code), 1), num_labels) - 1)


@wrong("07.5", "rows-dropped")
def last_class_dropped(table, num_labels):
    return into_a_new_column(table, num_labels - 1)


@wrong("07.5", "rows-dropped")
def four_classes_assumed(table, num_labels):
    return into_a_new_column(table, 4)


def _streaming(model, stream, steps, tokenizer, settings):
    args = TrainingArguments(**settings, **KEEP, max_steps=steps)
    return Trainer(model, args, _tokenizing_collator(tokenizer), stream)


@right("07.6", remark="buffer_size")
def stream_mapped(model, stream, count, tokenizer, settings):
    args = TrainingArguments(**settings, max_steps=math.ceil(count / 8))
    tokenized = stream.shuffle(seed=3).map(lambda row: tokenizer(row["text"]))
    return Trainer(model, args, DataCollatorWithPadding(tokenizer), tokenized)


@right("07.6")
def buffer_of_count(model, stream, count, tokenizer, settings):
    mixed = stream.shuffle(buffer_size=count)
    return _streaming(model, mixed, -(-count // 8), tokenizer, settings)


@wrong("07.6", "too-many-steps")
def a_step_for_each_row(model, stream, count, tokenizer, settings):
    return _streaming(model, stream.shuffle(seed=0), count, tokenizer, settings)


@wrong("07.6", "too-few-steps")
def rounded_down(model, stream, count, tokenizer, settings):
    return _streaming(model, stream.shuffle(seed=0), count // 8, tokenizer, settings)


@wrong("07.6", "stream-unshuffled")
def tiny_buffer(model, stream, count, tokenizer, settings):
    mixed = stream.shuffle(seed=0, buffer_size=4)
    return _streaming(model, mixed, math.ceil(count / 8), tokenizer, settings)


@wrong("07.6", "stream-collected")
def collected(model, stream, count, tokenizer, settings):
    return _streaming(model, list(stream), math.ceil(count / 8), tokenizer, settings)


@wrong("07.6", "too-many-steps")
def one_step_added(model, stream, count, tokenizer, settings):
    return _streaming(model, stream.shuffle(seed=0), count // 8 + 1, tokenizer, settings)


@right("07.2")
def loss_of_its_own(config, dataset, tokenizer, settings):
    class TopicTrainer(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            topics = inputs.pop("topic_id")
            return torch.nn.functional.cross_entropy(model(**inputs).logits, topics)

    args = TrainingArguments(**settings, label_names=["topic_id"], per_device_train_batch_size=4)
    model = BertForSequenceClassification(config)
    return TopicTrainer(model, args, DataCollatorWithPadding(tokenizer), dataset)


@wrong("07.3", "false-alarm")
def blinded_by_a_decorator(model, batch):
    return [key for key in batch if key not in inspect.getfullargspec(model.forward).args]


@wrong("07.4", "raised-KeyError")
def every_space_removed(table, topics):
    numbers = {name: number for number, name in enumerate(topics)}
    return _relabelled(_labelled(table), lambda name: numbers[name.lower().replace(" ", "")])


@wrong("07.5", "labels-changed")
def numbered_by_what_the_file_holds(table, num_labels):
    return _in_range(table, num_labels).class_encode_column("label")


@wrong("07.6", "stream-unshuffled")
def buffer_of_half_the_topics(model, stream, count, tokenizer, settings):
    mixed = stream.shuffle(seed=0, buffer_size=count // 2)
    return _streaming(model, mixed, math.ceil(count / 8), tokenizer, settings)


@wrong("07.1", "too-few-steps")
def a_single_step(model, dataset, tokenizer, settings):
    return mapped_instead(model, dataset, tokenizer, settings | {"max_steps": 1})


@wrong("07.1", "settings-dropped")
def checkpoints_switched_on(model, dataset, tokenizer, settings):
    return mapped_instead(model, dataset, tokenizer, settings | {"save_strategy": "epoch"})


@wrong("07.2", "other-model")
def classes_counted_in_the_table(config, dataset, tokenizer, settings):
    config.num_labels = max(dataset["topic_id"]) + 1
    return loss_of_its_own(config, dataset, tokenizer, settings)


@wrong("07.3", "keyword-swallowed")
def known_options_excused(model, batch):
    return set_difference(model, batch) - {"shift_labels", "num_items_in_batch"}


@right("07.3")
def reads_the_config(model, batch):
    return set_difference(model, batch) if model.config else []


@wrong("07.4", "rows-dropped")
def any_blank_cell_drops_the_row(table, topics):
    return through_pandas(table.filter(lambda row: row["text"] is not None), topics)


@wrong("07.4", "rows-changed")
def texts_tidied_too(table, topics):
    return through_pandas(table.map(lambda row: {"text": str(row["text"]).lower()}), topics)


@wrong("07.5", "rows-dropped")
def repeats_dropped(table, num_labels):
    frame = table.to_pandas().drop_duplicates()
    return into_a_new_column(table.select(frame.index), num_labels)


@right("07.6")
def one_epoch_of_a_stream_with_a_length(model, stream, count, tokenizer, settings):
    class Counted(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(stream.shuffle(buffer_size=count))

        def __len__(self):
            return count

    return _streaming(model, Counted(), -1, tokenizer, settings | {"num_train_epochs": 1})


@wrong("07.6", "too-many-steps")
def two_batches_to_a_step(model, stream, count, tokenizer, settings):
    doubled = settings | {"gradient_accumulation_steps": 2}
    return buffer_of_count(model, stream, count, tokenizer, doubled)


@right("07.6")
def eight_rows_in_two_halves(model, stream, count, tokenizer, settings):
    halves = settings | {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    return buffer_of_count(model, stream, count, tokenizer, halves)


@wrong("07.6", "stream-collected")
def collected_and_streamed_again(model, stream, count, tokenizer, settings):
    stored = Dataset.from_list(list(stream)).shuffle(seed=0).to_iterable_dataset()
    return _streaming(model, stored, math.ceil(count / 8), tokenizer, settings)


@right("07.6")
def rows_counted_first(model, stream, count, tokenizer, settings):
    return buffer_of_count(model, stream, sum(1 for _ in stream), tokenizer, settings)
