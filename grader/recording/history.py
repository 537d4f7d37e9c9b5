"""What a run did. Its size doesn't grow with the run, and it keeps no model alive."""

from collections import Counter, deque
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

# The steps at which every weight and gradient is looked at.
CLOSE_STEPS = 8
MAX_POINTS = 256
MAX_KEPT = 8
MAX_ROWS = 64


@dataclass
class Series:
    """One number for each step. In a long run, each point is the mean of `stride` steps."""

    points: list[float] = field(default_factory=list)
    stride: int = 1
    waiting: int = 0
    waiting_sum: float = 0.0

    def add(self, value: float) -> None:
        self.waiting, self.waiting_sum = self.waiting + 1, self.waiting_sum + value
        if self.waiting < self.stride:
            return
        self.points.append(self.waiting_sum / self.stride)
        self.waiting, self.waiting_sum = 0, 0.0
        if len(self.points) == MAX_POINTS:
            self.points = [fmean(self.points[at : at + 2]) for at in range(0, MAX_POINTS, 2)]
            self.stride *= 2


@dataclass
class Weight:
    """One parameter. `initial` and `latest` are the same few of its values, then and now."""

    shape: tuple[int, ...]
    dtype: Any
    trainable: bool
    initial: Any
    latest: Any
    in_optimizer: bool = False
    got_gradient: bool = False
    # The most that one step moved it, as a share of its size, for each unit of the rate.
    move_per_rate: float = 0.0
    # Of the sampled values: how often one had a gradient and a rate, and how often it then changed.
    pushed: int = 0
    yielded: int = 0
    saved: bool = False

    @property
    def changed(self) -> bool:
        return not self.initial.equal(self.latest)


@dataclass
class TokenRow:
    """Without its padding. `prompt_length` is known only where labels mask the prompt."""

    ids: list[int]
    prompt_length: int | None = None
    answer_length: int | None = None


@dataclass
class Targets:
    """Of the positions that a loop's loss counts in one batch: all, and those that are odd."""

    counted: int
    own_input: int
    next_input: int
    at_padding: int
    # Whether the model is one of the library's decoders.
    is_a_decoder: bool


@dataclass
class Training:
    """The steps of one optimizer."""

    model: str = "The model"
    optimizer: str = ""
    # Where the weights were loaded from, if the model says.
    source: str = ""
    # True where other optimizers step in between, as in a GAN, so that losses can't be told apart.
    takes_turns: bool = False
    steps: int = 0
    losses: Series = field(default_factory=Series)
    # How many losses the first step added up: one for each backward pass.
    losses_per_step: int = 1
    first_losses: list[float] = field(default_factory=list)
    # The first step whose loss wasn't finite, unless a finite one has come since.
    not_finite_since: int | None = None
    # The highest rate of any group: at each step, and as it was set before any schedule.
    rates: Series = field(default_factory=Series)
    peak_rate: float = 0.0
    set_rate: float = 0.0
    latest_steps_at_rate_zero: int = 0
    weights: dict[str, Weight] = field(default_factory=dict)
    # Of the close steps: those that found no gradient, that began on the last one's gradients,
    # and that lost the gradient of an earlier batch.
    steps_without_gradient: int = 0
    steps_on_old_gradients: int = 0
    steps_that_lost_a_batch: int = 0
    # Counted only where the model has dropout or batch norm.
    steps_in_training_mode: int = 0
    steps_in_eval_mode: int = 0
    # The size of the last axis of the logits, and how often each class was a row's label.
    classes: int = 0
    labels: Counter[int] = field(default_factory=Counter)
    # How often each class was predicted since the last step.
    predictions: Counter[int] = field(default_factory=Counter)
    # Likewise for each pair of a label and a prediction, where the model was given labels.
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)
    rows: list[TokenRow] = field(default_factory=list)
    # The standard deviation of the first input of each close step; 0 if it holds no floats.
    spreads: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_KEPT))
    # The operations that lead from the model's output to the loss, last first.
    loss_operations: list[str] = field(default_factory=list)
    targets: Targets | None = None
    # Whether a next-token model's prediction depends on the token that it is to predict.
    sees_its_targets: bool = False
    # The shapes of weights that the loss depends on, and that no model or optimizer holds.
    strays: list[tuple[int, ...]] = field(default_factory=list)
    # Where files that hold some of its trained weights went.
    saved_to: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_KEPT))


@dataclass
class NearestSave:
    """Of the saves with different outputs, counted from 1: the one most like a model in use."""

    number: int
    of: int
    # Between their logits, as a share of the spread of the save's.
    difference: float
    # Only the latest saves are remembered, and a model may give no logits for our rows.
    compared_with_all: bool


@dataclass
class Use:
    """A model that was run without gradients after a training, beside that training's weights."""

    model: str
    source: str
    training: Training
    # The trained weights that it holds, and those for which it has other values.
    holds: list[str]
    lacks: list[str]
    # Whether a state dict was loaded into it, and whether the training had been saved by then.
    had_a_load: bool
    after_a_save: bool = False
    evaluations_before: int = 0
    nearest_save: NearestSave | None = None


@dataclass
class Load:
    """One `load_state_dict` that let keys go unmatched."""

    model: str
    keys: int
    unexpected: list[str]
    missing: list[str]


@dataclass
class Reply:
    """One row of one `generate`, by the user's own code."""

    prompt: list[int]
    new_tokens: list[int]
    ended: bool
    limit_was_given: bool
    # The training that the model came from, if it did.
    training: Training | None


@dataclass
class Run:
    trainings: deque[Training] = field(default_factory=lambda: deque(maxlen=MAX_KEPT))
    # Backward passes since the last optimizer step, those whose gradients were cleared unused,
    # and whether the weights changed all the same.
    backward_passes_waiting: int = 0
    backward_passes_cleared: int = 0
    changed_without_optimizer: bool = False
    # Models that the user's code ran without gradients but with dropout on, and at how many steps.
    evaluated_in_training_mode: Counter[str] = field(default_factory=Counter)
    evaluation_passes: int = 0
    # The first rows that the user's code gave a trained model, since the last step.
    evaluated_rows: list[TokenRow] = field(default_factory=list)
    evaluated_spreads: list[float] = field(default_factory=list)
    # Outputs with a graph behind them, from passes in eval mode, that were alive at one time.
    most_graphs_kept: int = 0
    # A model that was given its own tensors to load.
    loaded_into_itself: str = ""
    saves: int = 0
    uses: deque[Use] = field(default_factory=lambda: deque(maxlen=MAX_KEPT))
    loads: deque[Load] = field(default_factory=lambda: deque(maxlen=MAX_KEPT))
    replies: deque[Reply] = field(default_factory=lambda: deque(maxlen=MAX_POINTS))
    # False while it goes on, and where it was stopped early: then its end can't be judged.
    finished: bool = False
    # The rate of every step that the real run will take, where this is only its rehearsal.
    planned_rates: list[float] | None = None
    # True where the number of steps is known to follow from the epochs, and not to be chosen.
    counted_in_epochs: bool = False
    error: BaseException | None = None
    # What the recorder itself raised, by the part that it then gave up.
    faults: dict[str, str] = field(default_factory=dict)

    @property
    def saw_nothing(self) -> bool:
        return not (
            self.steps or self.backward_passes_waiting or self.evaluation_passes or self.replies
        )

    @property
    def steps(self) -> int:
        return sum(training.steps for training in self.trainings)
