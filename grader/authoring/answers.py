"""An answer cell in a source notebook holds the starter, commented out, above the solution."""

import re

BEGIN_STARTER, END_STARTER = "### BEGIN STARTER", "### END STARTER"
BEGIN_SOLUTION, END_SOLUTION = "### BEGIN SOLUTION", "### END SOLUTION"
WRITTEN_STARTER = "*Double-click here, and replace this line with your answer.*"

_STARTER = re.compile(rf"^{BEGIN_STARTER}\n(.*?)^{END_STARTER}\n", re.DOTALL | re.MULTILINE)
_SOLUTION = re.compile(rf"^{BEGIN_SOLUTION}\n(.*?)^{END_SOLUTION}", re.DOTALL | re.MULTILINE)


def join(heading: str, starter: str, solution: str) -> str:
    commented = "\n".join(f"# {line}".rstrip() for line in starter.splitlines())
    return "\n".join(
        [heading, BEGIN_STARTER, commented, END_STARTER, BEGIN_SOLUTION, solution, END_SOLUTION]
    )


def join_written(heading: str, solution: str) -> str:
    return "\n".join([heading, "", BEGIN_SOLUTION, solution, END_SOLUTION])


def has_starter(source: str) -> bool:
    return _STARTER.search(source) is not None


def as_starter(source: str) -> str:
    """What the learner gets."""
    if not has_starter(source):
        return _SOLUTION.sub(WRITTEN_STARTER, source)
    restored = _STARTER.sub(lambda m: re.sub(r"(?m)^# ?", "", m[1]), _SOLUTION.sub("", source))
    return restored.rstrip()


def as_solved(source: str) -> str:
    """What a learner who got it right would hand in."""
    return _SOLUTION.sub(lambda m: m[1], _STARTER.sub("", source)).rstrip()
