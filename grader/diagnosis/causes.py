"""The catalogue of causes, in pipeline order: an earlier one is the likelier root."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    title: str
    lesson: str
    cure: str
    # Causes that would only be this one's echo, were they seen beside it.
    explains: tuple[str, ...] = ()


_RAGGED = "01_ragged_batches"
_LISTS = "02_lists_from_map"
_DEVICE = "03_cpu_bound_tensors"
_MASKED = "04_masked_lm_batches"
_STOPS = "05_model_that_never_stops"
_LABELS = "06_labels_that_dont_line_up"
_TRAINER = "07_what_trainer_does"
_FAST = "08_fast_batches"

_UNPADDED = ("lists-not-tensors", "attention-mask-missing", "padding-side", "wasteful-padding")
_TARGETS = ("pad-in-labels", "eos-masked", "eos-missing")

CAUSES = {
    "wrong-container": Cause(
        "This isn't a dataset of rows",
        _RAGGED,
        "Pass one split, whole, so each row is a dict.",
        ("not-tokenized", "no-padding", "lists-not-tensors", "no-labels", "attention-mask-missing"),
    ),
    "not-tokenized": Cause(
        "There are no token ids", _LISTS, "Return the tokenizer's output from `map`, and keep it."
    ),
    "trainer-dropped-column": Cause(
        "Trainer removes a column that is needed", _TRAINER, "Set `remove_unused_columns=False`."
    ),
    "missing-values": Cause("Some values are missing", _TRAINER, "Filter those rows out."),
    "extra-dimension": Cause(
        "Rows have a dimension too many", _MASKED, "Tokenize without `return_tensors`."
    ),
    "no-pad-token": Cause(
        "There is no padding token",
        _RAGGED,
        "Set `tokenizer.pad_token` and `model.config.pad_token_id`.",
    ),
    "string-labels": Cause(
        "The labels are text",
        _TRAINER,
        "Turn names into ids: `class_encode_column`.",
        ("no-labels",),
    ),
    "string-column": Cause("A text column reaches the collator", _RAGGED, "Remove the column."),
    "padded-per-map-batch": Cause(
        "Rows were padded to different widths",
        _LISTS,
        "Don't pad in `map`; pad in the collator.",
        _UNPADDED,
    ),
    "no-padding": Cause("Nothing pads the rows", _RAGGED, "Use a padding collator.", _UNPADDED),
    "ragged-labels": Cause(
        "The collator doesn't pad the labels", _RAGGED, "Use a collator that pads labels too."
    ),
    "ragged-extra-column": Cause("An extra column can't be batched", _RAGGED, "Remove the column."),
    "lists-not-tensors": Cause(
        "Lists stand where tensors should",
        _LISTS,
        'Use `with_format("torch")`, or a collator that returns tensors.',
    ),
    "device-mismatch": Cause(
        "Batch and model are on different devices", _DEVICE, "Move each batch inside the loop."
    ),
    "empty-sequence": Cause("Some rows have no tokens", _TRAINER, "Filter out empty texts."),
    "task-mismatch": Cause(
        "Model and data are for different tasks",
        _TRAINER,
        "Load the `AutoModelFor...` class that fits the labels.",
        (
            "label-out-of-range",
            "label-dtype",
            "labels-misaligned",
            "labels-overwritten",
            "double-shift",
            "all-labels-masked",
            *_TARGETS,
        ),
    ),
    "token-id-out-of-range": Cause(
        "A token id has no embedding",
        _STOPS,
        "Use the model's own tokenizer; after adding tokens, resize the embeddings.",
    ),
    "sequence-too-long": Cause(
        "Rows are longer than the model allows", _LABELS, "Tokenize with `truncation=True`."
    ),
    "no-labels": Cause("The model gets no labels", _TRAINER, "Name the column `labels`."),
    "label-dtype": Cause(
        "The labels have the wrong type",
        _TRAINER,
        "Class ids are int64, multi-label targets float; reset `config.problem_type`.",
    ),
    "label-out-of-range": Cause(
        "A label has no class", _TRAINER, "Number classes from 0, and set `num_labels`."
    ),
    "labels-overwritten": Cause(
        "The collator replaces your labels",
        _STOPS,
        "Use `DataCollatorForSeq2Seq`, which keeps them.",
        ("double-shift", "eos-masked"),
    ),
    "double-shift": Cause(
        "The labels are shifted twice",
        _STOPS,
        "Copy `input_ids` into `labels` unshifted.",
        ("labels-misaligned", *_TARGETS),
    ),
    "labels-misaligned": Cause(
        "Labels and tokens don't line up",
        _LABELS,
        "Build one label for each token; for tags, use `word_ids()`.",
        _TARGETS,
    ),
    "all-labels-masked": Cause(
        "Some rows have nothing to learn from",
        _STOPS,
        "Truncate the prompt rather than the answer, or drop those rows.",
    ),
    "pad-in-labels": Cause(
        "Padding counts as a target", _LABELS, "Pad labels with -100.", ("eos-missing",)
    ),
    "padding-side": Cause(
        "Prompts are padded on the right", _STOPS, 'Set `tokenizer.padding_side = "left"`.'
    ),
    "attention-mask-missing": Cause(
        "The model attends to padding", _LABELS, "Pass an `attention_mask` that is 0 on padding."
    ),
    "double-special-tokens": Cause(
        "A special token is added twice", _LABELS, "Let the text or the tokenizer add it, not both."
    ),
    "packing-leak": Cause(
        "Packed rows can see each other",
        _FAST,
        "Pass `position_ids`, no `attention_mask`, and `use_cache=False`.",
    ),
    "eos-masked": Cause(
        "The end-of-text token is never a target",
        _STOPS,
        "Mask labels by `attention_mask`, not by token id.",
    ),
    "eos-missing": Cause(
        "Rows have no end-of-text token", _STOPS, "Append `tokenizer.eos_token` to each text."
    ),
    "unexplained": Cause("An error that no rule explains", "", "Read the original error."),
    "wasteful-padding": Cause(
        "Most of each batch is padding", _FAST, "Pad in the collator, and batch similar lengths."
    ),
}
