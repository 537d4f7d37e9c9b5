"""In words: what a watch saw, and what it didn't."""

import os
from collections.abc import Iterator
from statistics import fmean

from grader.diagnosis.cause import NotExamined
from grader.diagnosis.wording import CUDA_HAS_FAILED, count
from grader.display.style import Picture, paragraph
from grader.kit.devices import cuda_has_failed
from grader.recording.frames import is_first_process
from grader.recording.history import Run

# Full blocks would make a flat loss look like a blacked-out word.
_BARS = "▁▂▃▄▅"
_MAX_BARS = 32


def coverage(run: Run) -> str:
    seen = [
        count(number, noun)
        for number, noun in (
            (run.steps, "optimizer step"),
            (run.evaluation_passes, "evaluation batch"),
            (run.saves, "saved file"),
            (len(run.replies), "generated text"),
        )
        if number
    ]
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    which = "the first" if is_first_process() else "one"
    where = f", in {which} of {ranks} processes" if ranks > 1 else ""
    return f"Watched {', '.join(seen) or 'no step'}{where}."


def gaps(run: Run) -> Iterator[NotExamined]:
    if run.saw_nothing and run.error is None:
        yield NotExamined("anything", "No torch model was trained or run in this process.")
    elif not run.finished and run.error is None:
        why = "How the run ends, and how it evaluates, saves and loads, wasn't seen."
        yield NotExamined("the rest of the run", why)
    elif run.changed_without_optimizer:
        yield NotExamined("the updates", "The weights were changed by no optimizer of torch's.")
    elif not (run.steps or run.backward_passes_waiting or run.error):
        yield NotExamined("training", "A model was run, but none was trained while we watched.")
    if not is_first_process():
        yield NotExamined("the data", "Only the process of rank 0 examines it. Read its report.")
    if any(not training.weights for training in run.trainings):
        why = "An optimizer took steps, but no model was seen to run before them."
        yield NotExamined("the weights", why)
    for part, error in run.faults.items():
        why = f"Watching {part} failed, through no fault of yours, with {error}"
        # An assert in the user's own step surfaces at the next read of the GPU, which may be ours.
        yield NotExamined(part, CUDA_HAS_FAILED if cuda_has_failed() else why)


def curve(run: Run) -> list[Picture]:
    """The loss of the last training, as one line of bars."""
    points = run.trainings[-1].losses.points if run.trainings else []
    if len(points) < 2 or run.trainings[-1].takes_turns:
        return []
    size = len(points) // _MAX_BARS + 1
    means = [fmean(points[at : at + size]) for at in range(0, len(points), size)]
    low, high = min(0, *means), max(means)
    bars = (_BARS[round((mean - low) / (high - low or 1) * (len(_BARS) - 1))] for mean in means)
    return [paragraph(f"Loss: {means[0]:.3g} {''.join(bars)} {means[-1]:.3g}", muted=True)]
