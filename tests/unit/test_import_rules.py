"""Who may import whom. docs/architecture.md gives the reasons."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {"labelsieve": ROOT / "shared/labelsieve", "labelsieve_services": ROOT / "services"}
SERVERS = {"aiohttp", "aiokafka", "confluent_kafka", "faust", "kafka", "prometheus_client", "redis"}


def imports(package):
    """Each module of a package, with each name that it imports."""
    for path in PACKAGES[package].rglob("*.py"):
        parts = (package, *path.relative_to(PACKAGES[package]).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((parts, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield from ((parts, [*source.split("."), alias.name]) for alias in node.names)


def test_the_library_imports_no_service():
    assert [module for module, name in imports("labelsieve") if name[0] == "labelsieve_services"] == []


def test_services_do_not_import_each_other():
    """The command line starts them, so it alone may."""
    crossings = [
        (module, name)
        for module, name in imports("labelsieve_services")
        if name[0] == "labelsieve_services" and module[1] not in ("cli", "__main__", name[1])
    ]
    assert crossings == []


@pytest.mark.parametrize("package", PACKAGES)
def test_nothing_is_unpickled(package):
    assert [module for module, name in imports(package) if name[0] in ("pickle", "joblib", "shelve")] == []


def test_the_loop_and_the_learners_load_no_server_library():
    program = (
        "import sys, labelsieve.evaluation.simulate; from labelsieve.learners import LEARNERS, learner_type;"
        "[learner_type(name) for name in LEARNERS]; print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    ).stdout.split()
    assert "labelsieve.loop.trainer" in loaded
    assert not SERVERS & set(loaded)
