"""The folder that holds all of a kernel's files: its working folder, home and caches."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

HOME = "home"


def enter(writable: Sequence[str]) -> None:
    """Empty the folders, then move into a new working folder in the first of them."""
    for folder in map(Path, writable):
        folder.chmod(0o700)
        for entry in folder.iterdir():
            if os.path.ismount(entry):
                continue
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            else:
                shutil.rmtree(entry)
    Path(writable[0], HOME).mkdir()
    Path(writable[0], "work").mkdir()
    os.chdir(Path(writable[0], "work"))
