"""What student code can reach. All that it reaches for here is set up by the test."""

import os
import pickle
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from grader.grading.execution import sandbox
from grader.grading.execution.job import Limits, Settings
from tests.execution.support import LIMITS, handin, jobs, marks, run, shown
from tests.support import ROOT

pytestmark = pytest.mark.skipif(bool(sandbox.obstacle()), reason="no sandbox on this machine")

SLEEPER = "import subprocess\nsubprocess.Popen(['sleep', '{}'], start_new_session=True)"
TRY_WRITING = """\
import os, sys, grader, torch
from grader.kit import hub
for folder in (sys.prefix, *torch.__path__, *grader.__path__, hub.cached(hub.GPT2), "/", "/dev"):
    print(os.access(folder, os.W_OK))
"""


def unusual_duration():
    return f"600.{secrets.randbelow(10**9)}"


def sleepers(duration):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", duration]]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    gradebook = tmp_path_factory.mktemp("out") / "gradebook.db"
    gradebook.touch()
    private = [gradebook, *(ROOT / name for name in ("solutions", "tests", "pyproject.toml"))]
    assert all(path.exists() for path in private)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("COURSE_SECRET", "swordfish")
        probes = {
            "files": f"import os\n[p for p in {list(map(str, private))} if os.path.exists(p)]",
            "network": f"import socket\nsocket.create_connection({server.getsockname()})",
            "environment": "!cat /proc/*/environ /proc/*/cmdline 2>/dev/null | tr '\\0' '\\n'",
            "writing": TRY_WRITING,
            "pip": "!pip install no-such-package",
            "litter": SLEEPER.format(unusual_duration()) + "\nopen('/dev/shm/note', 'w').close()",
            "after litter": "import os, psutil\nprint(os.listdir('/dev/shm'), len(psutil.pids()))",
            "fills the disk": "with open('big', 'wb') as f:\n    while True: f.write(bytes(2**20))",
            "kills its parent": "import os\nos.kill(os.getppid(), 9)",
            "hampers its parent": "import os\nos.setpriority(os.PRIO_PROCESS, os.getppid(), 19)",
            "after hampering": "import os\nos.nice(0)",
        }
        handins = {name: handin(before=[probe], exercises=1) for name, probe in probes.items()}
        limits = Limits(memory_mb=LIMITS.memory_mb)
        outcomes = run(handins, Settings(seed=987654321, limits=limits, jobs=1))
    assert all(outcome.isolated and marks(outcome) == "+" for outcome in outcomes.values())
    return {name: shown(outcome) for name, outcome in outcomes.items()}


def test_solutions_and_results_are_out_of_sight(seen):
    assert seen["files"] == "[]"


def test_there_is_no_network(seen):
    assert seen["network"].startswith("ConnectionRefusedError")


def test_the_instructors_variables_and_seed_are_not_passed_on(seen):
    assert "HF_HUB_OFFLINE=1" in seen["environment"]
    assert "swordfish" not in seen["environment"]
    assert "987654321" not in seen["environment"]


def test_libraries_checks_and_models_are_read_only(seen):
    assert seen["writing"].split() == ["False"] * 6
    assert "No matching distribution" in seen["pip"] or "not found" in seen["pip"]


def test_a_hand_in_leaves_nothing_for_the_next(seen):
    assert seen["after litter"] == "[] 2\n"
    assert seen["after hampering"] == str(os.nice(0))


def test_files_count_as_memory(seen):
    assert "400 MB" in seen["fills the disk"]


def test_private_paths_stay_hidden_inside_and_around_shown_ones(tmp_path):
    for name in ("shown/a", "shown/handins/b", "shown/handins/venv/c", "shown/grades.csv", "d"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"<{Path(name).name}>", encoding="utf-8")
    wrapper = sandbox.command(
        show=[tmp_path / "shown", tmp_path / "shown/handins/venv"],
        hide=[tmp_path / "shown/handins", tmp_path / "shown/grades.csv"],
        disk_mb=1,
        cuda=False,
        as_init=False,
    )
    script = 'mv "$0" "$0-moved"; grep -rh "<" "$0" | sort'
    found = subprocess.run([*wrapper, "sh", "-c", script, tmp_path], capture_output=True, text=True)
    assert found.stdout.split() == ["<a>", "<c>"]


def test_no_process_outlives_a_killed_coordinator(tmp_path):
    duration = unusual_duration()
    cells = handin(before=[SLEEPER.format(duration), "import time\ntime.sleep(600)"])
    program = (
        "import pickle, sys\nfrom grader.grading.execution.runner import open_runner\n"
        "settings, jobs = pickle.load(sys.stdin.buffer)\n"
        "with open_runner(settings) as runner: list(runner.run(jobs))"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with psutil.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, env=environment) as p:
        try:
            p.stdin.write(pickle.dumps((Settings(), jobs({"waits": cells}))))
            p.stdin.close()
            wait_until(lambda: sleepers(duration))
            descendants = p.children(recursive=True)
        finally:
            p.kill()
    wait_until(lambda: not sleepers(duration) and not any(map(is_alive, descendants)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
