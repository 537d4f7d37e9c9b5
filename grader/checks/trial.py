"""One run of a check: the learner's function, a seed, and the ways in which it can end."""

import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from grader.checks.snapshot import snapshot
from grader.display.style import Picture
from grader.errors import UserError

if TYPE_CHECKING:
    from grader.diagnosis import Report

Diagnosis = Callable[[], "Report"]


class Mistake(Exception):
    """Ends a check as failed. `slug` names the misconception; `suggests` explains it."""

    def __init__(
        self,
        slug: str,
        headline: str,
        *,
        seen: str = "",
        expected: str = "",
        suggests: str = "",
        picture: Picture | None = None,
        error: BaseException | None = None,
    ) -> None:
        super().__init__(headline)
        self.slug, self.headline = slug, headline
        self.seen, self.expected, self.suggests = seen, expected, suggests
        self.picture, self.error = picture, error


class Skip(Exception):
    """Ends a check as neither passed nor failed. Only for exercises without points."""


class Trial:
    def __init__(self, answer: Callable[..., Any], name: str, seed: str) -> None:
        self.answer = answer
        self.name = name
        self.rng = random.Random(seed)
        self.picture: Picture | None = None  # shown after a pass

    def seed(self) -> int:
        """The next seed for a corpus or a model."""
        return self.rng.randrange(2**31)

    def call(
        self,
        *args: Any,
        may_change: bool = False,
        in_place: str = "Something in your code works in place.",
        diagnosis: Diagnosis | None = None,
        known: dict[type[BaseException], tuple[str, str]] | None = None,
    ) -> Any:
        """Call the answer. Changing a dataset, container or tensor in `args` is a mistake."""
        names = self._parameter_names(args)
        before = [None if may_change else snapshot(arg) for arg in args]
        with self.attempt(f"Calling `{self.name}`", diagnosis=diagnosis, known=known):
            returned = self.answer(*args)
        for name, arg, was in zip(names, args, before, strict=True):
            if was is not None and snapshot(arg) != was:
                raise Mistake(
                    "input-changed",
                    f"`{self.name}` changed the `{name}` that it was given.",
                    expected=f"A new object comes back, and `{name}` stays as it was.",
                    suggests=f"{in_place} The caller still holds that object, and would find it "
                    "altered the next time they use it.",
                )
        return returned

    @contextmanager
    def attempt(
        self,
        doing: str,
        *,
        diagnosis: Diagnosis | None = None,
        known: dict[type[BaseException], tuple[str, str]] | None = None,
    ) -> Iterator[None]:
        """Turn an exception in the block into feedback.

        The cause comes from `diagnosis`, which runs only then, or else from `known`:
        a slug and an explanation for each type of exception.
        """
        try:
            yield
        except (Mistake, Skip, UserError):
            raise
        except (Exception, SystemExit) as error:
            slug, suggests = _cause(error, diagnosis, known or {})
            headline = f"{doing} raised `{type(error).__name__}`."
            raise Mistake(slug, headline, suggests=suggests, error=error) from None

    def _parameter_names(self, args: tuple[Any, ...]) -> list[str]:
        unnamed = ["input"] * len(args)
        try:
            signature = inspect.signature(self.answer)
        except (TypeError, ValueError):
            return unnamed
        try:
            bound = signature.bind(*args)
        except TypeError as error:
            raise Mistake(
                "wrong-signature",
                f"`{self.name}` can't be called the way this exercise calls it ({error}).",
                seen=f"`{self.name}({', '.join(signature.parameters)})`",
                expected=f"The starter's {len(args)} parameter{'s' * (len(args) != 1)}, in order.",
            ) from None
        return [*bound.arguments, *unnamed][: len(args)]


def _cause(
    error: BaseException,
    diagnosis: Diagnosis | None,
    known: dict[type[BaseException], tuple[str, str]],
) -> tuple[str, str]:
    if isinstance(error, NameError):
        return "undefined-name", "A typo, a missing import, or a cell above that hasn't been run."
    if diagnosis is not None:
        try:
            problems = diagnosis().problems
        except TypeError:  # the answer returned something that is no pipeline at all
            problems = []
        for finding in problems:
            if finding.lesson:
                return finding.cause, finding.message
    for kind, cause in known.items():
        if isinstance(error, kind):
            return cause
    return f"raised-{type(error).__name__}", ""
