"""Everything that the rules may look at."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.batch import Line, Trial, read_lines
from grader.diagnosis.columns import Column
from grader.diagnosis.findings import Finding, Severity, quote
from grader.diagnosis.pipeline import Pipeline
from grader.diagnosis.values import IGNORE, LABEL_NAMES

# Labels above this are taken for token ids.
MAX_TAGS = 200


@dataclass
class Case:
    pipeline: Pipeline
    columns: dict[str, Column] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # One row as the dataset gives it, before Trainer removes anything.
    example: dict[str, Any] = field(default_factory=dict)
    passes: int = 0

    def __post_init__(self) -> None:
        self.model, self.tokenizer = self.pipeline.model, self.pipeline.tokenizer
        self.trains = self.pipeline.use != "generate"

    def found(self, *causes: str) -> bool:
        return any(f.cause in causes and f.severity != "advice" for f in self.findings)

    def report(self, finding: Finding, error: Exception | None = None) -> None:
        finding.error = quote(error) if error else finding.error
        self.findings.append(finding)

    def about(
        self,
        cause: str,
        lines: list[Line],
        message: str,
        fix: str,
        marks: Any = (),
        severity: Severity = "warning",
    ) -> Finding:
        """A finding about the labels of some lines, with the first of them drawn."""
        rows, evidence = [line.number for line in lines], lines[0].evidence(marks)
        return Finding(cause, message, fix, severity, self.label_column, rows, evidence=evidence)

    @property
    def pads_left(self) -> bool:
        return getattr(self.tokenizer, "padding_side", "right") == "left"

    def starts_a_word(self, token: Any) -> bool:
        # Decoded after a copy of itself, a piece that starts a word brings a space with it.
        twice = self.tokenizer.decode([int(token)] * 2, clean_up_tokenization_spaces=False)
        return " " in twice.strip()

    @property
    def label_column(self) -> str:
        return next((name for name in LABEL_NAMES if name in self.example), "labels")

    def special(self, name: str) -> int | None:
        """A special token's id, from the tokenizer or, failing one, the model's config."""
        if self.tokenizer is not None:
            return getattr(self.tokenizer, f"{name}_token_id", None)
        value = self.model.setting(f"{name}_token_id") if self.model else None
        return value if isinstance(value, int) else None

    @cached_property
    def ends(self) -> set[int]:
        """The ids at which generation stops."""
        ids = [self.special("eos")]
        if self.tokenizer is None and self.model:
            ids += np.ravel(self.model.setting("eos_token_id")).tolist()
        return {token for token in ids if token is not None}

    @cached_property
    def specials(self) -> set[int]:
        if self.tokenizer is None:
            return set(self.ends)
        return {*self.tokenizer.all_special_ids, *self.tokenizer.added_tokens_decoder}

    def token(self, number: Any) -> str:
        known = self.tokenizer is not None and 0 <= number < len(self.tokenizer)
        return f"`{self.tokenizer.decode([int(number)])}`" if known else f"id {int(number)}"

    @cached_property
    def lines(self) -> list[Line]:
        pad = self.special("pad")
        return read_lines(
            self.trials, min(self.ends, default=None) if pad is None else pad, self.ends
        )

    @cached_property
    def labelled(self) -> list[Line]:
        """Lines that have tokens and a sequence of whole-number labels."""
        return [
            line
            for line in self.lines
            if line.labels is not None
            and line.labels.ndim == 1
            and line.labels.dtype.kind == "i"
            and line.real.any()
        ]

    def agreement(self, shift: int = 0) -> float:
        """The share of targets that equal the token `shift` places to their right."""
        same = total = 0
        for line in self.labelled:
            places = np.flatnonzero(line.labels != IGNORE)
            places = places[(places + shift >= 0) & (places + shift < len(line.ids))]
            places = places[line.real[places + shift]]
            same += int((line.labels[places] == line.ids[places + shift]).sum())
            total += len(places)
        return same / total if total else 0.0

    @cached_property
    def data_task(self) -> str | None:
        """The task that the labels look made for."""
        lines = self.labelled
        if not lines or not any(len(line.targets) for line in lines):
            return None
        targets = np.concatenate([line.targets for line in lines])
        ended = (
            np.mean([bool(self.ends.intersection(x.targets[-1:].tolist())) for x in lines]) > 0.9
        )
        text = targets.max() > MAX_TAGS or (ended and self.tokenizer is not None)
        if not all(line.per_token for line in lines):
            flags = set(targets.tolist()) <= {0, 1} or all(len(line.targets) <= 1 for line in lines)
            return None if flags else "seq2seq" if text else "tag"
        # What the model is shown where the label is some other token.
        shown = np.concatenate(
            [x.ids[(x.labels != IGNORE) & (x.labels != x.ids) & x.real] for x in lines]
        )
        tokens, counts = np.unique(shown, return_counts=True)
        mask = self.special("mask")
        if mask is not None and counts[tokens == mask].sum() > len(shown) / 4:
            return "masked"
        if any(self.agreement(shift) > 0.9 for shift in (0, 1, -1)):
            return "causal"
        if self.tokenizer is None and len(shown) and counts.max() > max(3, len(shown) / 2):
            return "masked"
        return "seq2seq" if text else "tag"

    @cached_property
    def task(self) -> str | None:
        """The task whose conventions the labels must follow; None if the loss is the user's."""
        if self.model and self.model.task:
            return self.model.task
        if self.model and "labels" not in self.model.parameters:
            return None
        return None if any(trial.guessed for trial in self.trials) else self.data_task

    def everywhere(
        self, name: str, rows: list[int], test: Callable[[Column], np.ndarray]
    ) -> list[int]:
        """Widen rows seen in batches to the whole column, if the column shows the same fault."""
        if name in self.columns:
            column = self.columns[name]
            stored = column.index[test(column)]
            if np.isin(rows, stored).all():
                return stored.tolist()
        return sorted(set(rows))
