"""Look inside a Trainer that an answer returned, without the cost of `train()`."""

from itertools import islice
from typing import Any

from transformers import Trainer

import grader
from grader.checks import expect
from grader.checks.trial import Mistake, Trial


def untrained(trainer: Any) -> None:
    expect.kind(trainer, Trainer, "a `Trainer`")
    if trainer.state.global_step:
        raise Mistake(
            "already-trained",
            "The Trainer has already been run.",
            expected="a Trainer on which `train()` hasn't been called",
            suggests="Return it as it is built, so that its batches can be looked at first.",
        )


def epoch(trial: Trial, trainer: Any) -> list[Any]:
    """The batches of one pass, as the model would get them."""
    with trial.attempt(
        "Fetching your Trainer's batches", diagnosis=lambda: grader.diagnose(trainer)
    ):
        return list(islice(trainer.get_train_dataloader(), expect.MAX_BATCHES))
