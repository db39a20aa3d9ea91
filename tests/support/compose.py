"""The compose files as Compose itself reads them, and their services as local processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from deploy.stack import Kafka, Redis, Service, free_port

ROOT = Path(__file__).resolve().parents[2]
DEMO, OWN_TASK = "docker-compose.yml", "docker-compose.task.yml"

_LINTERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labelsieve/linters/bin"
_SEARCH_PATH = os.pathsep.join([os.environ["PATH"], str(_LINTERS)])

Settings = Mapping[str, Any]


def linter(*choices: str) -> list[str]:
    """The first of these commands that is installed. Without any, the test is skipped."""
    for choice in choices:
        name, *words = choice.split()
        path = shutil.which(name, path=_SEARCH_PATH)
        # Docker may be there without its plugin.
        if path and not (words and subprocess.run([path, *words, "version"], capture_output=True).returncode):
            return [path, *words]
    pytest.skip(f"{choices[-1]} is not installed: run deploy/install-linters.sh")


def run_config(file: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """`config`, with only these variables: neither the shell's nor those of a .env file."""
    compose = linter("docker compose", "docker-compose")
    return subprocess.run(
        [*compose, "--env-file", os.devnull, "--file", ROOT / file, "config", "--format", "json"],
        env={"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables},
        capture_output=True,
        text=True,
    )


def config(file: str, **variables: str) -> dict[str, Any]:
    result = run_config(file, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def is_ours(service: Settings) -> bool:
    return service["image"].startswith("labelsieve:")


class ComposedKafka(Kafka):
    """A broker with the compose file's settings. `bootstrap` is its listener for the host."""

    def __init__(self, folder: Path, service: Settings) -> None:
        super().__init__(folder)
        self._service = service
        self.internal = f"127.0.0.1:{free_port()}"

    def _settings(self) -> dict[str, object]:
        addresses = {"19092": self.internal, "9092": self.bootstrap, "9093": self._controller}
        settings: dict[str, object] = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): re.sub(
                r"[\w.]*:(\d+)", lambda found: addresses[found[1]], value
            )
            for name, value in self._service["environment"].items()
            if name.startswith("KAFKA_") and name != "KAFKA_HEAP_OPTS"
        }
        return settings | {"log.dirs": self._data}


class ComposedRedis(Redis):
    def __init__(self, folder: Path, service: Settings) -> None:
        super().__init__(folder)
        self._service = service

    def _prepare(self) -> Sequence[str | Path]:
        self.data_folder.mkdir(exist_ok=True)
        command = [self.data_folder if word == "/data" else word for word in self._service["command"]]
        return [*command, "--bind", "127.0.0.1", "--port", str(self.port)]


class Container(Service):
    """One of our services, from its own command and environment. Only mounts and addresses are changed."""

    def __init__(self, name: str, service: Settings, kafka: ComposedKafka, redis: ComposedRedis) -> None:
        self._service = service
        self._local = {"kafka:19092": kafka.internal, "redis:6379": redis.address, "0.0.0.0": "127.0.0.1"}
        for mount in service["volumes"]:
            source = kafka.folder / "volumes" / mount["source"]  # A bind mount's is absolute already.
            source.mkdir(parents=True, exist_ok=True)
            self._local[mount["target"]] = str(source)
        env = {key: self._localised(value) for key, value in service["environment"].items()}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        super().__init__(kafka.folder, name, (), env)

    def passes_health_check(self) -> bool:
        _, *command = self._service["healthcheck"]["test"]
        return subprocess.run(command, env=self.env, capture_output=True).returncode == 0

    def _prepare(self) -> Sequence[str | Path]:
        return [self._localised(word) for word in self._service["command"]]

    def _localised(self, text: str) -> str:
        return re.sub("|".join(map(re.escape, self._local)), lambda found: self._local[found[0]], text)
