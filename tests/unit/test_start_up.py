"""Commands and services that hold no model start without the libraries that fit one."""

import shutil
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
from importlib import import_module
from labelsieve_services.cli import main

state, task = sys.argv[1:]
commands = [["--help"], ["status", "--state", state], ["status", "--state", state, "--task", task]]
for service in ("producer", "simulator", "llm_labeller", "label_studio"):
    import_module(f"labelsieve_services.{service}").serve = lambda *_: None
for service in ("producer", "expert-sim", "llm-labeller", "label-studio"):
    commands.append(["serve", service, "--task", task])
for command in commands:
    main(command, standalone_mode=False)
    assert not {"sklearn", "torch", "onnxruntime", "lightgbm", "matplotlib"} & sys.modules.keys(), command
"""


def test_help_status_and_the_services_without_a_model_load_no_learner(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-2", tmp_path / "stored")
    name = next(line for line in (stored / "task.toml").read_text().splitlines() if line.startswith("name"))
    # This learner imports scikit-learn as soon as it is made.
    (task := tmp_path / "task.toml").write_text(f'{name}\nlearner.name = "paper"')
    command = [sys.executable, "-c", PROGRAM, stored / "state", task]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Usage:" in done.stdout
