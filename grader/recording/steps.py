"""Turn forward passes, backward passes and optimizer steps into a `Training`."""

import math
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from grader.recording import losses, passes
from grader.recording.history import CLOSE_STEPS, MAX_KEPT, MAX_POINTS, MAX_ROWS, Run, Training
from grader.recording.passes import Pass
from grader.recording.weights import FollowedWeights

# Reading a loss waits for the GPU, so they are read this many steps at a time.
STEPS_BETWEEN_READINGS = 16
_MAX_VALUES_COMPARED = 4096


@dataclass
class _Window:
    """What has happened since the last optimizer step."""

    models: "weakref.WeakSet[Any]" = field(default_factory=weakref.WeakSet)
    loss: Any = None
    # A few values of the batch: at the latest forward pass, and at the latest backward pass.
    batch: Any = None
    batch_of_gradients: Any = None
    began_on_old_gradients: bool = False
    lost_a_batch: bool = False
    in_training_mode: bool | None = None
    # The shape of each parameter, by its id.
    behind_the_loss: dict[int, tuple[int, ...]] = field(default_factory=dict)


class StepRecorder:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.window = _Window()
        # The first pass of a model that is yet to take a step.
        self.first_pass: Pass | None = None
        self.upcoming = FollowedWeights(Training())
        self.by_optimizer: weakref.WeakKeyDictionary[Any, FollowedWeights]
        self.by_optimizer = weakref.WeakKeyDictionary()
        self.followed: list[FollowedWeights] = []
        self.current: FollowedWeights | None = None
        self.seen: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self.stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self.unread: list[tuple[Training, int, Any]] = []
        self.unscaled_loss: Any = None

    @property
    def looks_closely(self) -> bool:
        return self._in_progress.steps < CLOSE_STEPS

    @property
    def _in_progress(self) -> Training:
        return (self.upcoming if self.first_pass or not self.current else self.current).training

    def forward(self, module: Any, args: Any, kwargs: Any, result: Any) -> None:
        """A pass with gradients."""
        model = passes.unwrapped(module)
        is_new = model not in self.seen
        if is_new:
            if not any(weight.requires_grad for weight in model.parameters()):
                return
            # Weak, because a model may itself be one of them.
            self.seen[model] = list(map(weakref.ref, passes.parts_that_heed_mode(model)))
            self.upcoming.follow(model)
        if is_new or (self.first_pass and model not in self.stepped):
            self._keep_if_first(model, passes.named_inputs(model, args, kwargs), result)
        window = self.window
        window.models.add(model)
        if parts := self.seen[model]:
            in_training_mode = any(getattr(part(), "training", False) for part in parts)
            window.in_training_mode = window.in_training_mode or in_training_mode
        if self.looks_closely:
            inputs = passes.named_inputs(model, args, kwargs)
            first = next(passes.tensors_in(inputs), None)
            if first is not None and not first.requires_grad:
                window.batch = first.flatten()[:_MAX_VALUES_COMPARED].tolist()
            _note_rows(self._in_progress, inputs, result)

    def _keep_if_first(self, model: Any, inputs: dict[str, Any], result: Any) -> None:
        """The largest model's last pass before a backward pass. Earlier ones were trials."""
        kept = self.first_pass
        if kept and kept.model is not None:
            is_smaller = kept.model in self.window.models and _size(model) < _size(kept.model)
            if kept.went_backward or is_smaller:
                return
        copies = {k: v.detach().clone() if torch.is_tensor(v) else v for k, v in inputs.items()}
        gave_a_loss = passes.output_of(result, "loss") is not None
        losses.listen_for_targets(self.upcoming.training, model, inputs, result)
        self.first_pass = Pass(weakref.ref(model), copies, gave_a_loss)

    def before_backward(self, loss: Any) -> None:
        window, run = self.window, self.run
        if self.unscaled_loss is not None:
            loss, self.unscaled_loss = self.unscaled_loss, None
        if torch.is_tensor(loss) and loss.numel() == 1:
            value = loss.detach().reshape(()).to(torch.float32, copy=True)
            window.loss = value if window.loss is None else window.loss + value.to(window.loss)
            if self.looks_closely:
                self._in_progress.loss_operations = losses.operations_behind(loss)
        if self.current and self.looks_closely and not self.first_pass:
            have_gradients = self.current.have_gradients()
            if not run.backward_passes_waiting:
                window.began_on_old_gradients = have_gradients
            elif not have_gradients and window.batch != window.batch_of_gradients:
                window.lost_a_batch = True
        if self.first_pass:
            if torch.is_tensor(loss) and not self.first_pass.went_backward:
                behind = losses.parameters_behind(loss)
                window.behind_the_loss = {id(each): tuple(each.shape) for each in behind}
            self.first_pass.went_backward = True
            if run.backward_passes_waiting and not self.upcoming.have_gradients():
                run.backward_passes_cleared += 1
                self.catch_up()
        window.batch_of_gradients = window.batch
        run.backward_passes_waiting += 1

    def before_step(self, optimizer: Any) -> None:
        if optimizer not in self.by_optimizer:
            for model in self.window.models:
                self.upcoming.follow(model)

    def after_step(self, optimizer: Any) -> Training:
        window, followed = self.window, self.by_optimizer.get(optimizer)
        if followed is None or (
            self.first_pass and not followed.shares_weights_with(window.models)
        ):
            followed = self._begin(optimizer)
        elif self.current and self.current is not followed:
            followed.training.takes_turns = self.current.training.takes_turns = True
        training = followed.training
        self.current, self.window = followed, _Window()
        self.stepped |= window.models
        if self.first_pass:
            self.upcoming = FollowedWeights(Training())
        if not training.steps:
            training.losses_per_step = max(1, self.run.backward_passes_waiting)
        self.run.backward_passes_waiting = self.run.backward_passes_cleared = 0
        training.steps += 1
        training.predictions.clear()
        training.confusion.clear()
        _note_rate(training, optimizer)
        training.steps_in_training_mode += window.in_training_mode is True
        training.steps_in_eval_mode += window.in_training_mode is False
        if window.loss is not None:
            self.unread.append((training, training.steps, window.loss))
        if training.steps <= CLOSE_STEPS:
            followed.measure_step(optimizer)
            training.steps_on_old_gradients += window.began_on_old_gradients
            training.steps_that_lost_a_batch += window.lost_a_batch
        elif training.steps.bit_count() == 1:
            followed.refresh()
        if training.steps <= CLOSE_STEPS or training.steps % STEPS_BETWEEN_READINGS == 0:
            self.read_losses()
        return training

    def _begin(self, optimizer: Any) -> FollowedWeights:
        followed, self.upcoming = self.upcoming, FollowedWeights(Training())
        training = followed.training
        training.optimizer = type(optimizer).__name__
        for model in sorted(self.window.models, key=_size):
            followed.follow(model)
            training.model, training.source = passes.name_of(model), passes.source_of(model)
        held = [weight for group in optimizer.param_groups for weight in group["params"]]
        held += [weight for model in self.window.models for weight in model.parameters()]
        strays = self.window.behind_the_loss.keys() - set(map(id, held))
        training.strays = sorted(self.window.behind_the_loss[each] for each in strays)
        self.by_optimizer[optimizer] = followed
        self.followed = [*self.followed, followed][-MAX_KEPT:]
        self.run.trainings.append(training)
        return followed

    def read_losses(self) -> None:
        unread, self.unread = self.unread, []
        for training, step, loss in unread:
            value = float(loss)
            if math.isfinite(value):
                training.losses.add(value)
                training.not_finite_since = None
            elif training.not_finite_since is None:
                training.not_finite_since = step
            if step <= 2 * STEPS_BETWEEN_READINGS:
                training.first_losses.append(value)

    def catch_up(self) -> None:
        """Bring the record up to the latest step."""
        self.read_losses()
        for followed in self.followed:
            followed.refresh()
        if self.current is None and self.run.backward_passes_waiting:
            self.upcoming.resample()
            weights = self.upcoming.training.weights.values()
            # With no weight to look at, there is no saying that none changed.
            self.run.changed_without_optimizer = not weights or any(w.changed for w in weights)


def _size(model: Any) -> int:
    return sum(weight.numel() for weight in model.parameters())


def _note_rate(training: Training, optimizer: Any) -> None:
    groups = [group for group in optimizer.param_groups if group.get("lr") is not None]
    if not groups:  # Adafactor may choose its own
        return
    rate = max(float(group["lr"]) for group in groups)
    training.rates.add(rate)
    training.peak_rate = max(training.peak_rate, rate)
    training.latest_steps_at_rate_zero = 0 if rate else training.latest_steps_at_rate_zero + 1
    if training.steps == 1:
        training.set_rate = max(float(group.get("initial_lr", group["lr"])) for group in groups)


def _note_rows(training: Training, inputs: dict[str, Any], result: Any) -> None:
    logits = passes.output_of(result, "logits")
    labels: Any = inputs.get("labels")
    if torch.is_tensor(logits) and logits.ndim > 1:
        training.classes = logits.shape[-1]
        one_class_a_row = torch.is_tensor(labels) and labels.ndim == 1
        if one_class_a_row and not labels.is_floating_point() and training.classes <= MAX_POINTS:
            training.labels.update(labels.tolist())
    training.spreads.append(passes.spread(inputs))
    if len(training.rows) < MAX_ROWS:
        training.rows = [*training.rows, *passes.token_rows(inputs)][:MAX_ROWS]
