"""The package works away from its checkout: from a wheel, and from a git URL.

Dependencies come from this environment, so nothing is downloaded.
"""

import os
import shutil
import subprocess
import sys

import pytest

from dist_lp.kernels.cache import writable_folder
from tests.conftest import ROOT, lacking

PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")

# Runs the installed command, and then says where each of the package's modules came from.
DEMO = """
import runpy, sys
sys.argv = [sys.argv[1], "demo"]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "dist_lp":
            print("module", module.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def package_files(folder):
    paths = (path for path in (folder / "dist_lp").rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in paths if "__pycache__" not in path.parts}


def wheel(folder):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    [built] = folder.glob("dist_lp-*-py3-none-any.whl")
    return built


def git_url(folder):
    """Commit the files as they are now, so that the test needs no history and sees edits."""
    if shutil.which("git") is None:
        lacking("git is not installed")
    shutil.copytree(ROOT / "dist_lp", folder / "dist_lp", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    unconfigured = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ("git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.org")
    for words in (("init",), ("add", "."), ("commit", "-m", "Snapshot")):
        run(*git, *words, env=unconfigured)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_an_installed_copy(source, tmp_path):
    site = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source(tmp_path / "source"))
    assert package_files(site) == package_files(ROOT)
    kernels = tmp_path / "kernels"  # these go by their source, so the checkout's will do
    kernels.mkdir()
    (kernels / "dist-lp").symlink_to(writable_folder())
    environment = os.environ | {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(kernels)}
    output = run(
        sys.executable, "-c", DEMO, site / "bin" / "dist-lp", cwd=tmp_path, env=environment
    )
    assert output.count("  accuracy ") == 3
    modules = [line for line in output.splitlines() if line.startswith("module ")]
    assert modules
    assert all(line.startswith(f"module {site}{os.sep}") for line in modules)
