"""The environment variables and Hub models that student code is given, sandboxed or not."""

import os
import sys
from pathlib import Path

from grader import course
from grader.lesson import number_of

# Python can't start, or can't find a GPU, without these. No other variable is passed on.
_NEEDED = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_NEEDED_ON_WINDOWS = ("SYSTEMROOT", "COMSPEC", "PATH", "PATHEXT", "PROCESSOR_ARCHITECTURE")
_THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "RAYON")


def variables(home: Path, scratch: Path, hub: Path, device: str) -> dict[str, str]:
    given = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "HOME": str(home),
        "USERPROFILE": str(home),
        "USER": "student",
        "USERNAME": "student",
        "TMPDIR": str(scratch),
        "TEMP": str(scratch),
        "LANG": "C.UTF-8",
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "HF_HUB_CACHE": str(hub),
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "PIP_NO_INDEX": "1",
        "PIP_DRY_RUN": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        course.COURSE_SETTING: str(course.current().folder),
        "BATCH_CLINIC_NOTEBOOKS": str(_our_notebooks().absolute()),
        "BATCH_CLINIC_DEVICE": device,
        # For a student's own calls of grader.check. The instructor's seed is never put here.
        "BATCH_CLINIC_SEED": "0",
        **{f"{pool}_NUM_THREADS": "1" for pool in _THREAD_POOLS},
    }
    needed = _NEEDED + (_NEEDED_ON_WINDOWS if os.name == "nt" else ())
    given |= {name: os.environ[name] for name in needed if name in os.environ}
    if device == "cpu":
        given["CUDA_VISIBLE_DEVICES"] = ""
    return given


def _our_notebooks() -> Path:
    return (course.current() if course.current().is_ours else course.ours()).notebook_dir


def fetch_models(lesson: str) -> set[Path]:
    """Download what a lesson needs, since its kernels are offline. Returns where that lies."""
    from grader.kit import hub

    number = number_of(lesson)
    hub.fetch_missing(number)
    return {cached_models()[repo] for repo in course.current().models(number)}


def cached_models() -> dict[str, Path]:
    """Where each of the course's Hub repositories is cached."""
    # Imported late: a rerun with nothing to do shouldn't wait for the Hub client.
    from huggingface_hub.constants import HF_HUB_CACHE

    repos = course.current().models()
    return {repo: Path(HF_HUB_CACHE, _cache_name(repo)).resolve() for repo in repos}


def make_hub(folder: Path) -> Path:
    """A Hub cache that holds the course's models alone, under their full and their short names."""
    models = cached_models()
    folder.mkdir()
    try:
        for repo, cached in models.items():
            for name in {repo, repo.rpartition("/")[2]}:
                if not (link := folder / _cache_name(name)).is_symlink():
                    link.symlink_to(cached, target_is_directory=True)
    except OSError:
        # Windows allows links only in developer mode.
        return next(iter(models.values())).parent
    return folder


def _cache_name(repo: str) -> str:
    return "models--" + repo.replace("/", "--")
