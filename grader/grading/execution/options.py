"""The flags of `grader grade` that say how student code is run."""

import argparse
import math
from collections.abc import Callable

from grader.grading.execution.job import Limits, Settings


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = 0
        if not 0 < value < math.inf:
            noun = "whole number" if kind is int else "number"
            raise argparse.ArgumentTypeError(f"expected a {noun} above 0, got {text!r}")
        return value

    return parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `settings_from` reads."""
    group = parser.add_argument_group("running student code")
    group.add_argument(
        "--jobs",
        type=_positive(int),
        metavar="N",
        help="hand-ins to run at once (default: one for each core, as far as memory allows)",
    )
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler"
    )
    group.add_argument(
        "--device",
        choices=["cpu", "cuda", "mps"],
        default="cpu",
        help="the device that checks use (default: %(default)s)",
    )
    group.add_argument(
        "--cell-timeout",
        type=_positive(float),
        default=Limits.cell_seconds,
        metavar="SECONDS",
        help="time for one cell or check (default: %(default)s)",
    )
    group.add_argument(
        "--timeout",
        type=_positive(float),
        default=Limits.notebook_seconds,
        metavar="SECONDS",
        help="time for a whole hand-in (default: %(default)s)",
    )
    group.add_argument(
        "--memory",
        type=_positive(int),
        default=Limits.memory_mb,
        metavar="MB",
        help="memory that a hand-in may add to the loaded libraries (default: %(default)s)",
    )
    group.add_argument(
        "--max-output",
        type=_positive(int),
        default=Limits.output_bytes,
        metavar="BYTES",
        help="output kept from each cell; more costs no marks (default: %(default)s)",
    )
    group.add_argument(
        "--cold",
        action="store_true",
        help="start a new Python for each hand-in (slow; the marks are the same)",
    )
    isolation = group.add_mutually_exclusive_group()
    isolation.add_argument(
        "--require-isolation",
        dest="isolation",
        action="store_const",
        const="required",
        default="auto",
        help="stop if student code can't be sandboxed",
    )
    isolation.add_argument(
        "--no-isolation",
        dest="isolation",
        action="store_const",
        const="off",
        help="run student code with your own rights, without a sandbox",
    )


def settings_from(args: argparse.Namespace, seed: int) -> Settings:
    """Turn parsed flags into settings."""
    return Settings(
        seed=seed,
        device=args.device,
        limits=Limits(args.cell_timeout, args.timeout, args.memory, args.max_output),
        jobs=args.jobs,
        warm=not args.cold,
        isolation=args.isolation,
        scheduler=args.scheduler,
    )
