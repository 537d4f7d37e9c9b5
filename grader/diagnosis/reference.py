"""docs/errors.md: from an error message to its causes. The tests make each message happen."""

from grader.diagnosis.causes import CAUSES

MESSAGES = {
    "Unable to create tensor, you should probably activate truncation and/or padding": (
        "missing-values",
        "extra-dimension",
        "string-labels",
        "string-column",
        "ragged-labels",
        "ragged-extra-column",
    ),
    "stack expects each tensor to be equal size": ("no-padding", "padded-per-map-batch"),
    "each element in list of batch should be of equal size": ("no-padding",),
    "expected sequence of length": ("no-padding", "padded-per-map-batch"),
    "Asking to pad but the tokenizer does not have a padding token": ("no-pad-token",),
    "Cannot handle batch sizes > 1 if no padding token is defined": ("no-pad-token",),
    "'list' object has no attribute 'keys'": ("wrong-container",),
    "Please first select a split": ("wrong-container",),
    "You should supply an encoding or a list of encodings": ("not-tokenized",),
    "'list' object has no attribute 'size'": ("lists-not-tensors",),
    "expected Tensor as element 0 in argument 0, but got list": ("lists-not-tensors",),
    "too many values to unpack": ("extra-dimension",),
    "too many dimensions 'str'": ("string-labels",),
    "index out of range in self": ("token-id-out-of-range", "sequence-too-long"),
    "must match the size of tensor b": ("sequence-too-long",),
    "cannot reshape tensor of 0 elements": ("empty-sequence",),
    "to match target batch_size": ("task-mismatch", "labels-misaligned"),
    "The model did not return a loss from the inputs": (
        "no-labels",
        "task-mismatch",
        "string-labels",
    ),
    "No columns in the dataset match the model's forward method signature": (
        "trainer-dropped-column",
    ),
    "KeyError: 'text'": ("trainer-dropped-column",),
    "must be the same as input size": ("label-dtype",),
    "result type Float can't be cast to the desired output type Long": ("label-dtype",),
    "Target 3 is out of bounds": ("label-out-of-range",),
}
CUDA_MESSAGES = {
    "Expected all tensors to be on the same device": ("device-mismatch",),
    "device-side assert triggered": (
        "token-id-out-of-range",
        "label-out-of-range",
        "sequence-too-long",
    ),
}
SYMPTOMS = {
    "The model never stops generating": ("eos-masked", "eos-missing"),
    "The loss is NaN, or Trainer reports 0": ("all-labels-masked", "missing-values"),
    "The loss falls, but the model is poor": (
        "labels-overwritten",
        "double-shift",
        "labels-misaligned",
        "pad-in-labels",
        "double-special-tokens",
        "packing-leak",
    ),
    "A row's result depends on the rest of its batch": ("attention-mask-missing", "padding-side"),
    "Training is slow": ("wasteful-padding",),
}

_INTRODUCTION = """\
# Errors and their causes

<!-- Written by `grader build` from grader/diagnosis. Don't edit. -->

Search this page for a few words of your error; its numbers and column names will differ.
One message often has several causes, and [`grader.diagnose`](diagnose.md) tells you which is yours.
"""


def render() -> str:
    parts = [_INTRODUCTION]
    for heading, entries, mark in (
        ("Error messages", MESSAGES, "`"),
        ("Error messages on a GPU", CUDA_MESSAGES, "`"),
        ("No error message", SYMPTOMS, ""),
    ):
        parts.append(f"## {heading}\n")
        for text, causes in entries.items():
            table = [
                "| cause | what is wrong | fix | lesson |",
                "|---|---|---|---|",
                *map(_row, causes),
            ]
            parts.append(f"### {mark}{text}{mark}\n\n" + "\n".join(table) + "\n")
    return "\n".join(parts)


def _row(name: str) -> str:
    cause = CAUSES[name]
    lesson = f"[{cause.lesson[:2]}](../solutions/{cause.lesson}.ipynb)"
    return f"| `{name}` | {cause.title}. | {cause.cure} | {lesson} |"
