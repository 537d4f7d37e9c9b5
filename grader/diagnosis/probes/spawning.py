"""Pickling as for a worker that starts as a new Python, without starting one."""

import pickle
import sys
from types import FunctionType
from typing import IO, Any


class NotImportable(pickle.PicklingError):
    """A function or a class is sent by its name, and a new Python couldn't find this one."""

    def __init__(self, sent: Any) -> None:
        self.sent, self.is_nested = sent, "<" in sent.__qualname__
        where = "isn't at the top level of a file" if self.is_nested else "is defined in a notebook"
        super().__init__(f"Can't pickle `{sent.__qualname__}`, which {where}")


class SpawnPickler(pickle.Pickler):
    """A worker imports a script's `__main__` again, but has no way to a notebook's."""

    def __init__(self, file: IO[bytes], *, in_notebook: bool) -> None:
        super().__init__(file)
        self.in_notebook = in_notebook

    def reducer_override(self, sent: Any) -> Any:
        if not isinstance(sent, FunctionType | type):
            return NotImplemented
        if "<" in sent.__qualname__ or (self.in_notebook and not _is_from_a_file(sent)):
            raise NotImportable(sent)
        return NotImplemented


def _is_from_a_file(sent: Any) -> bool:
    """Whatever `__module__` says, a function's globals tell where it was written."""
    members = vars(sent).values() if isinstance(sent, type) else [sent]
    homes = [f.__globals__.get("__name__") for f in members if isinstance(f, FunctionType)]
    has_file = getattr(sys.modules.get(sent.__module__), "__spec__", None) is not None
    return has_file and "__main__" not in (sent.__module__, *homes)
