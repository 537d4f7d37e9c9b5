"""Every cause's example keeps its verdict when its model is wrapped, and under other keys."""

import inspect
from collections.abc import Mapping

import pytest
import torch
from torch.utils.data import default_collate

from grader.diagnosis import diagnose_names
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.probes import trl_trainer

KEYS = {"input_ids": "k1", "attention_mask": "k2", "labels": "k3", "pixel_values": "k4"}
EXAMPLES = [cause.id for cause in CAUSES.values() if cause.example and cause.example.available]
# No batch can be made, so nothing can be followed into the model. The error is passed on.
UNEXPLAINED_WHEN_WRAPPED = {"not-processed"}


class Wrapper(torch.nn.Module):
    """Takes what `inner` takes, with some arguments under other names."""

    def __init__(self, inner, keys):
        super().__init__()
        self.net = inner
        names = {key: name for name, key in keys.items()}
        self.forward = lambda **given: self.net(**{names.get(k, k): v for k, v in given.items()})
        core = inner.get_base_model() if hasattr(inner, "get_base_model") else inner
        signature = inspect.signature(core.forward)
        renamed = [p.replace(name=keys.get(p.name, p.name)) for p in signature.parameters.values()]
        self.forward.__signature__ = signature.replace(parameters=renamed)


def wrapped(names, keys):
    trainer = names.get("trainer")
    if trl_trainer.method(trainer):
        pytest.skip("TRL's trainers take only the library's models")
    if trainer is not None:
        trainer.model = trainer.model_wrapped = Wrapper(trainer.model, keys)
    else:
        names["model"] = Wrapper(names["model"], keys)
    return names


def rekeyed(collate):
    def collate_under_other_keys(rows):
        batch = collate(rows)
        return (
            {KEYS.get(k, k): v for k, v in batch.items()} if isinstance(batch, Mapping) else batch
        )

    return collate_under_other_keys


def first_cause(names, use):
    report = diagnose_names(names, use)
    return [finding.cause for finding in report.findings[:1]], report


@pytest.mark.thorough
@pytest.mark.parametrize("cause", EXAMPLES)
def test_a_wrapped_healthy_twin_stays_healthy(cause):
    example = CAUSES[cause].example
    report = diagnose_names(wrapped(example.run(healthy=True), {}), example.use)
    assert report.ok, report


@pytest.mark.parametrize("cause", EXAMPLES)
def test_a_wrapped_model_gets_the_same_verdict(cause):
    example = CAUSES[cause].example
    found, report = first_cause(wrapped(example.run(), {}), example.use)
    assert found == ["unexplained" if cause in UNEXPLAINED_WHEN_WRAPPED else cause], report


@pytest.mark.thorough
@pytest.mark.parametrize("cause", EXAMPLES)
def test_other_keys_get_the_same_verdict(cause):
    example = CAUSES[cause].example
    if cause in UNEXPLAINED_WHEN_WRAPPED:
        pytest.skip("its rows can't be collated")
    names = example.run()
    if "trainer" in names or "loader" in names or "dataset" not in names or example.use != "loop":
        pytest.skip("only a collator for a loop of one's own is free to choose its keys")
    names["collator"] = rekeyed(names.get("collator", default_collate))
    found, report = first_cause(wrapped(names, KEYS), example.use)
    assert found == [cause], report
