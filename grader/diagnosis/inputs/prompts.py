"""Prompts whose answers the model writes itself, and the rewards that those get."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from grader.diagnosis.inputs.base import Input
from grader.diagnosis.inputs.tokens import IDS
from grader.diagnosis.probes import trl_trainer

_PROMPTS, _MAX_GROUP = 4, 4
# Multiplications to spend on writing completions: a few seconds of one core.
_BUDGET = 3e10


@dataclass(frozen=True)
class Rewards:
    """What one reward function gave: a row for each prompt, or else the error that it raised."""

    name: str
    values: Any = None
    error: Exception | None = None


class Prompts(Input):
    name = "prompts"
    fields = (IDS,)

    @property
    def present(self) -> bool:
        online = trl_trainer.method(self.exam.pipeline.trainer) in ("GRPO", "RLOO")
        return online and not self.exam.split and "prompt" in self.exam.example

    @property
    def group(self) -> int:
        return int(min(self.exam.pipeline.trainer.num_generations, _MAX_GROUP))

    @cached_property
    def obstacle(self) -> str | None:
        """Why no completions are written and rewarded."""
        trainer, model = self.exam.pipeline.trainer, self.exam.model
        if any(
            hasattr(f, "parameters") or inspect.iscoroutinefunction(f) for f in trainer.reward_funcs
        ):
            return "they come from a model or a coroutine"
        own_loop = any(
            getattr(trainer, name, None) for name in ("tools", "environments", "rollout_func")
        )
        if own_loop or trainer.args.use_vllm or {"image", "images"} & self.exam.example.keys():
            return "the completions need more than a prompt and `generate`"
        tokens = _PROMPTS * self.group * (trainer.args.max_completion_length or np.inf)
        if model is None or not model.runnable or tokens * model.cost_of_a_token > _BUDGET:
            return "writing completions with this model would take too long"
        return None

    @cached_property
    def rewards(self) -> list[Rewards]:
        if self.obstacle:
            return []
        source, trainer = self.exam.source, self.exam.pipeline.trainer
        numbers = np.unique(np.linspace(0, source.size - 1, _PROMPTS).astype(int)).tolist()
        rows = [row for row in source.fetch(numbers) for _ in range(self.group)]
        written = [ids for row in rows[:: self.group] for ids in self._complete(row["prompt"])]
        texts: list[Any] = self.exam.tokenizer.batch_decode(written, skip_special_tokens=True)
        if not isinstance(rows[0]["prompt"], str):
            texts = [[{"role": "assistant", "content": text}] for text in texts]
        arguments = {name: [row[name] for row in rows] for name in rows[0] if name != "completion"}
        arguments |= {
            "prompts": arguments.pop("prompt"),
            "completions": texts,
            "completion_ids": written,
        }
        extras = {"trainer_state": trainer.state, "log_extra": _ignore, "log_metric": _ignore}
        functions = zip(trainer.reward_func_names, trainer.reward_funcs, strict=True)
        return [self._judged(name, judge, arguments | extras) for name, judge in functions]

    def _complete(self, prompt: Any) -> list[list[int]]:
        tokenizer, model, trainer = self.exam.tokenizer, self.exam.model, self.exam.pipeline.trainer
        assert model is not None
        if isinstance(prompt, str):
            asked = tokenizer(prompt, return_tensors="pt")
        else:
            asked = tokenizer.apply_chat_template(
                prompt, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
        batch = {
            name: asked[name].repeat(self.group, 1).to(model.device)
            for name in (IDS, "attention_mask")
        }
        with model.trying():
            written = model.module.generate(**batch, generation_config=trainer.generation_config)
        end = tokenizer.eos_token_id
        rows = written[:, batch[IDS].shape[1] :].tolist()
        return [row[: row.index(end) + 1] if end in row else row for row in rows]

    def _judged(self, name: str, judge: Any, arguments: dict[str, Any]) -> Rewards:
        count = len(arguments["prompts"])
        try:
            values = [np.nan if value is None else float(value) for value in judge(**arguments)]
            if len(values) != count:
                raise ValueError(f"it returned {len(values)} rewards for {count} completions")
        except Exception as error:
            return Rewards(name, error=error)
        return Rewards(name, np.reshape(values, (-1, self.group)))


def _ignore(*_: Any, **__: Any) -> None:
    """Stands in for the trainer's logging, which would keep what it is given."""
