"""What real optimizer steps did to the weights and to the loss."""

import math
from dataclasses import dataclass
from statistics import fmean, median

from grader.recording.history import Run, Training, Weight

# Fewer steps than these say nothing of a pattern, and of a trend.
STEPS_FOR_A_PATTERN, STEPS_FOR_A_TREND = 3, 30
# A loss that ends above this share of another hasn't fallen below it.
_HARDLY_LOWER = 0.93


def settled(run: Run) -> list[Training]:
    """The trainings that have gone far enough for their first steps to be judged."""
    enough = 1 if run.finished or run.error else STEPS_FOR_A_PATTERN
    return [training for training in run.trainings if training.steps >= enough]


def alone(run: Run) -> list[Training]:
    """Those of them in which every loss and gradient is known to be the one optimizer's."""
    return [training for training in settled(run) if not training.takes_turns]


def is_pretrained(training: Training) -> bool:
    """In a new model, each bias and each norm starts with one value throughout."""
    vectors = [w.initial for w in training.weights.values() if len(w.shape) == 1]
    learnt = sum(bool(vector.min() != vector.max()) for vector in vectors if vector.numel())
    return bool(training.source) and learnt > len(vectors) / 2


def highest_rate(run: Run, training: Training) -> float:
    """Reached so far, or still to come after a warm-up."""
    if run.planned_rates:
        return max(run.planned_rates)
    return training.peak_rate if run.finished else max(training.peak_rate, training.set_rate)


def trained_matrices(training: Training) -> dict[str, Weight]:
    """Without adapters, which start small and are meant to move far."""
    return {
        name: weight
        for name, weight in training.weights.items()
        if len(weight.shape) > 1 and weight.move_per_rate and "lora_" not in name
    }


def move_of_a_step(training: Training, rate: float) -> float:
    """How far one step at this rate moves a typical matrix, as a share of its size."""
    moves = [weight.move_per_rate for weight in trained_matrices(training).values()]
    return median(moves) * rate if moves else 0.0


def blow_up(training: Training) -> tuple[float, float] | None:
    """The first loss and what it became, if the first steps took it far up or made it infinite."""
    first, *later = training.first_losses or [math.nan]
    if not math.isfinite(first) or first <= 0:
        return None
    if training.not_finite_since:
        return first, math.nan
    later = [loss for loss in later[1:] if math.isfinite(loss)]
    # One batch may be harder than the next, so look at a few in a row.
    worst = max((min(later[at : at + 2]) for at in range(len(later) - 1)), default=0)
    # A smaller rise counts if the loss doesn't come back.
    stays_up = (
        len(later) >= STEPS_FOR_A_PATTERN and min(later[:STEPS_FOR_A_PATTERN]) > 1.2 * first + 0.5
    )
    return (first, worst) if worst > 1.5 * first + 1 or stays_up else None


@dataclass(frozen=True)
class Standstill:
    start: float
    end: float
    # The loss of a model that only knows how common each class is; None if that is unknown.
    guessing: float | None

    def __str__(self) -> str:
        went = f"The loss went from {self.start:.3g} to {self.end:.3g}"
        if self.guessing is None:
            return f"{went}."
        return f"{went}, and a model that never looks at its input gets {self.guessing:.3g}."


def standstill(training: Training) -> Standstill | None:
    """Whether the loss ended no lower than it began, or than guessing would give."""
    points = training.losses.points
    if len(points) < 2 or min(points) <= 0 or training.takes_turns:
        return None
    start, end = fmean(points[: len(points) // 10 + 1]), _ending(points)
    guessing = _loss_of_guessing(training)
    if guessing is not None:
        guessing *= _undivided_losses(training, points[0])
        # A loss with further terms may learn much, and still end above that of guessing.
        as_high = _HARDLY_LOWER * guessing <= end and end > 0.5 * min(start, points[0])
        return Standstill(start, end, guessing) if as_high else None
    return Standstill(start, end, None) if end > _HARDLY_LOWER * start else None


def shows_a_trend(run: Run, training: Training) -> bool:
    """Of training in stages, only the last has to arrive somewhere."""
    is_over = run.finished and not run.planned_rates and training is run.trainings[-1]
    return is_over and training.steps >= STEPS_FOR_A_TREND


def has_learnt(run: Run, training: Training) -> bool:
    """Whether the loss ended far below where it began."""
    points = training.losses.points
    if not run.finished or run.planned_rates or len(points) < 2:
        return False
    return _ending(points) < 0.3 * points[0]


def _ending(points: list[float]) -> float:
    return fmean(points[-(len(points) // 5 + 1) :])


def _undivided_losses(training: Training, first: float) -> int:
    """How many batches' losses a step adds up without dividing them, judged by the first step."""
    batches, untrained = training.losses_per_step, math.log(training.classes)
    # Nearer, as a ratio, to the sum of that many untrained losses than to their mean.
    return batches if first > math.sqrt(batches) * untrained else 1


def _loss_of_guessing(training: Training) -> float | None:
    if "NllLoss" not in training.loss_operations or training.classes < 2:
        return None
    shares = [count / training.labels.total() for count in training.labels.values()]
    if len(shares) > 1:
        return -sum(share * math.log(share) for share in shares)
    return math.log(training.classes) if len(shares) == 0 else None
