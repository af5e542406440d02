"""What the process may use of its machine, and where it cannot run."""

import subprocess
import sys

from dist_lp.execution.machine import cgroup_limits


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_the_limits_of_nested_cgroups_are_read(tmp_path):
    files = {
        "proc/self/cgroup": "0::/jobs/one",
        "sys/fs/cgroup/jobs/memory.max": "9000",
        "sys/fs/cgroup/jobs/one/memory.max": "max",
        "sys/fs/cgroup/jobs/one/memory.high": "5000",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert sorted(cgroup_limits(tmp_path)) == [5000, 9000]


def test_the_default_budget_heeds_a_limit_on_addresses():
    found = python(
        "import resource; from dist_lp.execution.machine import memory_limit;"
        "resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)); print(memory_limit())"
    )
    assert int(found.stdout) == 500_000_000


def test_windows_is_pointed_to_wsl():
    found = python("import sys; sys.platform = 'win32'; import dist_lp")
    assert "does not run on Windows" in found.stderr
    assert "WSL" in found.stderr
