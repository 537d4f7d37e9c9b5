"""Flags, refusals, and how the runner takes its jobs."""

import argparse
import itertools
import subprocess
import sys

import psutil
import pytest

from grader.errors import UserError
from grader.grading.execution import machine, options
from grader.grading.execution.job import Job, Limits, Settings
from grader.grading.execution.runner import open_runner
from tests.execution.cases import STUBBORN
from tests.execution.support import LESSON, doing, handin, jobs, marks, run


def parse(*words):
    parser = argparse.ArgumentParser()
    options.add_arguments(parser)
    return options.settings_from(parser.parse_args(words), 0, {})


def test_flags_become_settings():
    assert parse() == parse("--require-isolation") == Settings(isolated=True)
    flags = "--jobs 3 --cold --no-isolation --cell-timeout 1.5 --timeout 9 --memory 8"
    assert parse(*flags.split(), "--max-output", "7") == Settings(
        limits=Limits(1.5, 9, 8, 7), jobs=3, warm=False, isolated=False
    )


@pytest.mark.parametrize("flag", ["--jobs=0", "--timeout=nan", "--memory=2G", "--timeout=-1"])
def test_a_bad_number_is_refused(flag, capsys):
    with pytest.raises(SystemExit):
        parse(flag)
    assert "above 0" in capsys.readouterr().err


def test_jobs_are_bounded_by_memory():
    total_mb = psutil.virtual_memory().total // 2**20
    assert machine.job_count(Settings(jobs=8, limits=Limits(memory_mb=total_mb))) == 1


def test_with_nothing_to_run_nothing_heavy_is_loaded():
    program = (
        "import sys\nfrom grader.grading.execution.runner import open_runner, Settings\n"
        "with open_runner(Settings()) as runner: list(runner.run([]))\n"
        "print({'torch', 'IPython', 'distributed', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_without_bubblewrap_no_job_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="can't be isolated"):
        run({"a": handin()}, Settings())


@pytest.mark.skipif(sys.platform == "darwin", reason="this machine may have the device")
def test_a_missing_device_stops_the_run():
    with pytest.raises(UserError, match="--device mps"):
        run({"a": handin()}, Settings(device="mps"))


@pytest.fixture(scope="module")
def short_of_time():
    with open_runner(Settings(limits=Limits(notebook_seconds=8), jobs=1)) as runner:
        yield runner


def test_a_hang_leaves_some_of_the_notebooks_time_for_other_exercises(short_of_time):
    (outcome,) = short_of_time.run(jobs({"a": handin(doing(STUBBORN))}))
    assert marks(outcome) == "-+"


def test_running_out_of_time_is_an_error_and_not_a_zero(short_of_time):
    (outcome,) = short_of_time.run(jobs({"a": handin(before=[STUBBORN] * 10)}))
    assert "--timeout" in outcome.error


def test_jobs_are_taken_only_as_they_are_needed(short_of_time):
    taken = itertools.count()
    endless = (Job(str(n), LESSON.stem, handin(exercises=1)) for n in taken)
    assert len(list(itertools.islice(short_of_time.run(endless), 3))) == 3
    assert next(taken) <= 5
