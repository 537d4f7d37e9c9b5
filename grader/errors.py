"""Errors that are the user's to fix, and so are shown without a traceback."""

from importlib.util import find_spec


class UserError(Exception):
    """Bad input or a missing prerequisite. The message names the cause."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of the traceback.
        return [str(self)]


def require(module: str, *, extra: str) -> None:
    """Stop with the name of the extra to install, unless `module` is there."""
    if find_spec(module) is None:
        raise UserError(
            f"This needs {module}, which comes with the '{extra}' extra. "
            f'In the project\'s folder, run: python -m pip install ".[{extra}]"'
        )
