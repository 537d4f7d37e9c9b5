"""Fixes that depend on the kind of pipeline, so that following one breaks nothing else."""

import datasets

from grader.diagnosis.case import MAX_TAGS, Case
from grader.diagnosis.findings import Finding
from grader.diagnosis.values import is_sequence, leaves


def padding_collator(case: Case) -> str:
    """A line that makes the library's collator for these rows: one that pads their labels too."""
    task, labels = case.model.task if case.model else None, case.example.get(case.label_column)
    masks = getattr(case.pipeline.collate, "mlm", None)
    if masks is not None or (task == "masked" and labels is None):
        return f"collator = DataCollatorForLanguageModeling(tokenizer, mlm={masks is not False})"
    numbers = [label for label in leaves(labels) if isinstance(label, int)]
    per_token = task in ("tag", "causal", "masked", "seq2seq") or (task is None and numbers)
    if not is_sequence(labels) or not per_token:
        return "collator = DataCollatorWithPadding(tokenizer)"
    tags = task == "tag" or (task is None and max(numbers) < MAX_TAGS)
    kind = "TokenClassification" if tags else "Seq2Seq"
    return f"collator = DataCollatorFor{kind}(tokenizer)  # pads labels with -100"


def pad_each_batch(case: Case) -> str:
    pipeline = case.pipeline
    use = (
        "# Give it to Trainer as data_collator=collator."
        if pipeline.use == "trainer"
        else f"loader = DataLoader(dataset, batch_size={pipeline.batch_size}, shuffle=True, "
        "collate_fn=collator)"
    )
    return f"{padding_collator(case)}\n{use}"


def suit_the_container(case: Case, finding: Finding) -> None:
    """Fixes are written with the methods of a datasets.Dataset, which other data lacks."""
    data = case.pipeline.data
    if "dataset = dataset." not in finding.fix:
        return
    if isinstance(data, datasets.Dataset | datasets.IterableDataset):
        return
    if finding.cause == "lists-not-tensors":
        finding.fix = (
            "# Where each row is made:\nrow = {k: torch.tensor(v) for k, v in row.items()}"
        )
    else:
        finding.fix = (
            f"# This is for a datasets.Dataset. Otherwise, do the same where rows are made.\n"
            f"{finding.fix}"
        )
