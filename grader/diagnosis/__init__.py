"""Name the true cause of a fault in a Hugging Face data pipeline."""

from collections.abc import Callable
from typing import Any

from grader.diagnosis import pipeline
from grader.diagnosis.examine import examine_batch, examine_data
from grader.diagnosis.findings import Finding, Report

__all__ = ["Finding", "Report", "diagnose", "diagnose_batch"]


def diagnose(
    data: Any,
    collate_fn: Callable[..., Any] | None = None,
    model: Any = None,
    *,
    tokenizer: Any = None,
    batch_size: int = 8,
    use: str = "loop",
) -> Report:
    """Examine a dataset, a DataLoader or a Trainer, and report its faults, root cause first.

    `use` says what the batches are for: "loop" (a training loop of your own), "trainer" or
    "generate". A DataLoader or a Trainer brings its own collator and batch size.
    Nothing that is passed in is changed.
    """
    return examine_data(pipeline.for_data(data, collate_fn, model, tokenizer, batch_size, use))


def diagnose_batch(batch: Any, model: Any, *, tokenizer: Any = None) -> Report:
    """Examine one training batch exactly as the model gets it, device included."""
    return examine_batch(batch, pipeline.for_batch(batch, model, tokenizer))
