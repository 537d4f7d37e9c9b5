"""What is installed where student code runs, as far as that can decide a mark."""

import contextlib
import hashlib
import os
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from grader.grading.execution import sandbox

_LIBRARIES = (
    *("torch", "transformers", "tokenizers", "datasets", "accelerate", "trl", "peft"),
    *("numpy", "pyarrow", "pillow", "ipython"),
)


@dataclass(frozen=True)
class Installation:
    # Of Python and the libraries that the checks run on. Any mark may depend on them.
    versions: tuple[str, ...]
    # A digest of the other packages and the programs. An answer may fail for want of one.
    extras: str


def installed_here() -> Installation:
    versions = [f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    # A package's version is in the name of its dist-info folder.
    names = set()
    for folder in (*sandbox.library_folders(), *map(Path, os.defpath.split(os.pathsep))):
        with contextlib.suppress(OSError):
            names |= set(os.listdir(folder)) - {"__pycache__"}
    return Installation(tuple(versions), hashlib.sha256(ascii(sorted(names)).encode()).hexdigest())
