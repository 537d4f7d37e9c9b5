"""The bubblewrap sandbox. It starts empty, and is shown only what Python and the course need."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from grader import course
from grader.package import PACKAGE

SCRATCH = Path("/tmp")
WRITABLE = (SCRATCH, Path("/dev/shm"))

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/sys/devices/system/cpu"),
)
_NAMESPACES = (
    *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--hostname", "grading", "--die-with-parent", "--new-session"),
    *("--proc", "/proc", "--dev", "/dev"),
)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))
_INSTALL = (
    "Install it: `sudo apt install bubblewrap`, `sudo dnf install bubblewrap`, or "
    "`conda install -c conda-forge bubblewrap`."
)
_ALLOW_IN_APPARMOR = """\
AppArmor restricts user namespaces here, as on Ubuntu 24.04. Give /usr/bin/bwrap its profile:
  sudo apt install bubblewrap apparmor-profiles
  sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""
_LEAVE_THE_CONTAINER = (
    "This is a container, and those forbid it by default. Grade on the host, or start the "
    "container with --privileged."
)
_ALLOW_NAMESPACES = (
    "It needs user namespaces. An administrator allows them with `sysctl "
    "user.max_user_namespaces=15000`, and on older Debian `kernel.unprivileged_userns_clone=1`."
)


def obstacle() -> str:
    """Starts Python in a sandbox. Returns why that failed and what to do about it, or ""."""
    if sys.platform == "win32":
        return "The sandbox needs Linux. On Windows, grade inside WSL 2 (`wsl --install`)."
    if sys.platform != "linux":
        return "The sandbox needs Linux. Grade on a Linux machine, or in a virtual one."
    if not shutil.which("bwrap"):
        return f"bubblewrap (bwrap) is not installed. {_INSTALL}"
    wrapper = command(show=[], hide=[], disk_mb=1, cuda=False, as_init=True)
    trial = subprocess.run(
        [*wrapper, sys.executable, "-S", "-c", ""],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if not trial.returncode:
        return ""
    return f"bubblewrap can't make a sandbox here ({' '.join(trial.stderr.split())}). {_remedy()}"


def _remedy() -> str:
    # A container sees its host's AppArmor switch, and can't change it.
    if any(mark.exists() for mark in _CONTAINER_MARKS):
        return _LEAVE_THE_CONTAINER
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_bytes().strip() == b"1":
        return _ALLOW_IN_APPARMOR
    return _ALLOW_NAMESPACES


def command(
    *, show: Iterable[Path], hide: Iterable[Path], disk_mb: int, cuda: bool, as_init: bool
) -> list[str]:
    """The words to put before a command to run it in the sandbox."""
    words = [str(shutil.which("bwrap")), *_NAMESPACES]
    if as_init:
        words.append("--as-pid-1")
    if _supports("--disable-userns"):
        words.append("--disable-userns")
    for folder in WRITABLE:
        size = ["--size", str(disk_mb * 2**20)] if _supports("--size") else []
        words += [*size, "--tmpfs", str(folder)]
    if cuda:
        words += ["--ro-bind", "/sys", "/sys"]
        for device in [*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")]:
            words += ["--dev-bind", str(device), str(device)]
    shown = [*map(Path, _SYSTEM), *_python(), PACKAGE, *show]
    shown += [path.absolute() for path in course.current().files().values()]
    # A checkout may lie under a shown folder, as /usr/src/app does in many containers.
    roots = (PACKAGE.parent, Path.cwd(), course.current().folder)
    checkouts = [root for root in roots if (root / "solutions").exists()]
    words += _mounts(shown, [*hide, *checkouts, Path.home()])
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]


def import_path() -> list[str]:
    """sys.path for a kernel: this one's, cut down to Python, the libraries and the package."""
    folders = library_folders()
    kept = [entry for entry in sys.path if Path(entry) in folders]
    return (
        [*kept, str(PACKAGE.parent)] if PACKAGE.parent in folders else [str(PACKAGE.parent), *kept]
    )


def library_folders() -> set[Path]:
    standard = Path(os.__file__).parent
    specs = map(importlib.util.find_spec, ("torch", "transformers", "datasets", "IPython"))
    homes = {Path(spec.origin).parent.parent for spec in specs if spec and spec.origin}
    return homes | {
        path
        for path in map(Path, sys.path)
        if path.name in ("site-packages", "dist-packages", "DLLs", "lib-dynload")
        or path.is_relative_to(standard)
    }


def _python() -> list[Path]:
    # Not the whole prefix: `python -m venv .` makes a course's own folder the prefix.
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    paths = [prefix / part for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    link = Path(sys.executable)
    paths.append(link)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        paths.append(link)
    paths += library_folders()
    return [*paths, *(path.resolve() for path in paths)]


def _mounts(show: Iterable[Path], hide: Iterable[Path]) -> list[str]:
    """Each path takes the state of the closest listed path above it; the rest is hidden."""
    wanted = {path.resolve(): False for path in hide} | dict.fromkeys(show, True)
    words: list[str] = []
    covers: list[Path] = []
    for path in sorted(path for path in wanted if path.exists()):
        inherited = next((wanted[parent] for parent in path.parents if parent in wanted), False)
        if wanted[path] == inherited:
            continue
        if not wanted[path] and not path.is_dir():
            words += ["--ro-bind", os.devnull, str(path)]
            continue
        cover = _cover(path) if wanted[path] else path
        if cover and cover not in covers:
            covers.append(cover)
            words += ["--tmpfs", str(cover)]
        if wanted[path]:
            words += ["--ro-bind", str(path), str(path)]
    return words + [word for cover in covers for word in ("--remount-ro", str(cover))]


def _cover(path: Path) -> Path | None:
    """The folder to make read-only so that a path under /tmp can't be renamed and replaced."""
    return next((parent for parent in path.parents if parent.parent in WRITABLE), None)


@functools.cache
def _supports(flag: str) -> bool:
    usage = subprocess.run(["bwrap", "--help"], capture_output=True, check=False).stdout
    return f"{flag} ".encode() in usage
