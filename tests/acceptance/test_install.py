"""Installed outside the checkout, with no extra, the demo runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The project's files as they are now, committed to a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("shared", "services"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m."],
    ):
        run("git", *step, cwd=folder)
    return folder


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(repository, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    install = [*uv, "pip", "install", "--python", "env", "--constraint", ROOT / "deploy/constraints.txt"]
    run(*uv, "build", "--wheel", "--out-dir", "dist", repository, cwd=tmp_path)
    for source in (next((tmp_path / "dist").glob("*.whl")), f"git+{repository.as_uri()}"):
        run(*install, "--reinstall-package", "labelsieve", source, cwd=tmp_path)
        assert json.loads(run("env/bin/labelsieve", "demo", "--json", cwd=tmp_path))["test_accuracy"] > 0.95

    installed = {path.name for path in tmp_path.glob("env/lib/*/site-packages/*")}
    assert not installed & {"shared", "services", "deploy", "tests", "faust", "redis"}
    (tmp_path / "task.toml").write_text('name = "t"')
    command = [tmp_path / "env/bin/labelsieve", "serve", "learner", "--task", tmp_path / "task.toml"]
    assert (
        "need the `services` extra"
        in subprocess.run(command, capture_output=True, text=True, check=False).stderr
    )
