"""What the compose files promise, read from Compose's own rendering of them."""

import subprocess
import tomllib
from pathlib import Path
from typing import Any

import pytest
import yaml

from labelsieve.task import Task
from tests.support import command
from tests.support.compose import DEMO, OWN_TASK, ROOT, config, is_ours, linter, run_config

DATA_FOLDERS = {
    "kafka": "/var/lib/kafka/data",
    "redis": "/data",
    "prometheus": "/prometheus",
    "grafana": "/var/lib/grafana",
    "desk": "/desk",
}


@pytest.fixture(scope="module", params=[DEMO, OWN_TASK])
def services(request: pytest.FixtureRequest) -> dict[str, Any]:
    variables = {"TASK_FOLDER": "./deploy/tasks"} if request.param == OWN_TASK else {}
    return config(request.param, **variables)["services"]


def test_ports_are_on_loopback_and_redis_has_none(services: dict[str, Any]) -> None:
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert set(published) == {"kafka", "desk", "prometheus", "grafana"}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}


def test_there_is_no_password_to_know(services: dict[str, Any]) -> None:
    assert not [
        key for service in services.values() for key in service.get("environment", ()) if "PASS" in key
    ]
    grafana = services["grafana"]["environment"]
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_others_images_are_pinned_and_ours_is_built_once(services: dict[str, Any]) -> None:
    for name, service in services.items():
        if not is_ours(service):
            assert service["image"].partition(":")[2].count(".") == 2, name
        elif name != "topics":
            assert (service["image"], "build" in service) == (services["topics"]["image"], False)
    assert (ROOT / services["topics"]["build"]["dockerfile"]).is_file()


def test_every_service_is_checked_restarted_and_started_in_order(services: dict[str, Any]) -> None:
    assert services["topics"]["depends_on"]["kafka"]["condition"] == "service_healthy"
    for name in services.keys() - {"topics"}:
        service = services[name]
        assert service["healthcheck"]["test"], name
        assert service["restart"] == "unless-stopped", name
        if is_ours(service):
            assert service["depends_on"]["topics"]["condition"] == "service_completed_successfully", name


def test_named_volumes_cover_the_folders_that_are_written(services: dict[str, Any]) -> None:
    for name, folder in DATA_FOLDERS.items():
        assert {"type": "volume", "source": name, "target": folder, "volume": {}} in services[name]["volumes"]
    assert services["kafka"]["environment"]["KAFKA_LOG_DIRS"] == DATA_FOLDERS["kafka"]
    assert services["desk"]["environment"]["LABELSIEVE_DESK_DATA"] == DATA_FOLDERS["desk"]
    assert f"--dir {DATA_FOLDERS['redis']} --appendonly yes" in " ".join(services["redis"]["command"])
    assert f"--storage.tsdb.path={DATA_FOLDERS['prometheus']}" in services["prometheus"]["command"]


def test_mounted_folders_exist_and_are_read_only(services: dict[str, Any]) -> None:
    binds = [
        mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"
    ]
    assert binds
    assert all(Path(mount["source"]).is_dir() and mount["read_only"] for mount in binds)


def test_prometheus_looks_where_every_replica_listens(services: dict[str, Any]) -> None:
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())["scrape_configs"]
    (lookup,) = job["dns_sd_configs"]
    for name, service in services.items():
        if is_ours(service) and name != "topics":
            assert service["networks"]["default"]["aliases"] == lookup["names"]
            assert service["environment"]["LABELSIEVE_PORT"] == str(lookup["port"])
        if name.endswith("learner"):
            assert not {"ports", "container_name"} & service.keys(), "either would stop --scale"


def test_kafka_advertises_the_port_that_is_published() -> None:
    kafka = config(DEMO, KAFKA_PORT="29092")["services"]["kafka"]
    assert kafka["ports"][0]["published"] == "29092"
    assert "HOST://127.0.0.1:29092" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_an_own_task_has_no_simulators_and_none_of_the_demos_data(tmp_path: Path) -> None:
    own, demo = config(OWN_TASK, TASK_FOLDER=str(tmp_path)), config(DEMO)
    assert {name for name, service in own["services"].items() if is_ours(service)} == {
        "topics",
        "learner",
        "desk",
    }
    volumes = [{volume["name"] for volume in project["volumes"].values()} for project in (own, demo)]
    assert not volumes[0] & volumes[1]


def test_only_the_language_models_service_is_given_their_keys(tmp_path: Path) -> None:
    (tmp_path / "llm.env").write_text("LLM_API_KEY=secret\n")
    services = config(OWN_TASK, TASK_FOLDER="/task", KEYS_FOLDER=str(tmp_path), COMPOSE_PROFILES="llm")[
        "services"
    ]
    assert [name for name, service in services.items() if "secret" in str(service)] == ["llm-labeller"]
    assert services["llm-labeller"]["command"] == ["labelsieve", "serve", "llm-labeller"]
    assert services["llm-labeller"]["environment"]["LABELSIEVE_REDIS"] == "redis://redis:6379/0"


def test_nothing_starts_while_keys_lie_in_the_tasks_folder(tmp_path: Path) -> None:
    (tmp_path / "llm.env").write_text("LLM_API_KEY=secret\n")
    (tmp_path / "task.toml").write_text('name = "t"\n')
    services = config(OWN_TASK, TASK_FOLDER=str(tmp_path), COMPOSE_PROFILES="llm")["services"]
    assert "secret" not in str(services)
    refusal = command.run(*services["topics"]["command"][1:], "--task", tmp_path / "task.toml", code=1)
    assert "llm.env is in the task's folder" in refusal.output


def test_keys_are_in_no_folder_that_a_service_mounts(tmp_path: Path) -> None:
    (task := tmp_path / "task").mkdir()
    (tmp_path / "llm.env").write_text("LLM_API_KEY=secret\n")
    (tmp_path / "label-studio.env").write_text("LABELSIEVE_LABEL_STUDIO_TOKEN=hidden\n")
    (tmp_path / "desk.env").write_text("LABELSIEVE_OIDC_CLIENT_SECRET=unsaid\n")
    services = config(
        OWN_TASK, TASK_FOLDER=str(task), KEYS_FOLDER=str(tmp_path), COMPOSE_PROFILES="llm,label-studio"
    )["services"]
    assert [name for name, service in services.items() if "secret" in str(service)] == ["llm-labeller"]
    assert [name for name, service in services.items() if "hidden" in str(service)] == ["label-studio"]
    assert [name for name, service in services.items() if "unsaid" in str(service)] == ["desk"]
    mounted = {mount["source"] for service in services.values() for mount in service["volumes"]}
    assert not [source for source in mounted for keys in (tmp_path, ROOT) if keys.is_relative_to(source)]
    assert "host-gateway" in str(services["llm-labeller"]["extra_hosts"])


def test_only_label_studios_service_is_given_its_token(tmp_path: Path) -> None:
    (tmp_path / "label-studio.env").write_text("LABELSIEVE_LABEL_STUDIO_TOKEN=secret\n")
    services = config(
        OWN_TASK, TASK_FOLDER="/task", KEYS_FOLDER=str(tmp_path), COMPOSE_PROFILES="llm,label-studio"
    )["services"]
    assert [name for name, service in services.items() if "secret" in str(service)] == ["label-studio"]
    assert services["label-studio"]["command"] == ["labelsieve", "serve", "label-studio"]


def test_an_own_task_runs_as_the_demo_does_and_extends_nothing_that_waits(tmp_path: Path) -> None:
    own, demo = config(OWN_TASK, TASK_FOLDER=str(tmp_path))["services"], config(DEMO)["services"]
    apart = dict.fromkeys(("image", "environment", "volumes"))
    assert own["desk"] | apart == demo["desk"] | apart
    for name, service in yaml.safe_load((ROOT / OWN_TASK).read_text())["services"].items():
        assert not ("extends" in service and "depends_on" in own[name]), name


def test_an_own_task_takes_its_file_and_its_settings_from_its_folder(tmp_path: Path) -> None:
    (tmp_path / "labelsieve.env").write_text(
        "LABELSIEVE_KAFKA=broker.example:9093\nLABELSIEVE_KAFKA_USER=me\n"
    )
    services = config(OWN_TASK, TASK_FOLDER=str(tmp_path), TASK_FILE="tickets.toml")["services"]
    for service in filter(is_ours, services.values()):
        assert service["environment"].items() >= {
            ("LABELSIEVE_TASK", "/tasks/tickets.toml"),
            ("LABELSIEVE_KAFKA", "broker.example:9093"),
            ("LABELSIEVE_KAFKA_USER", "me"),
            ("LABELSIEVE_REDIS", "redis://redis:6379/0"),
        }
        assert [mount["source"] for mount in service["volumes"] if mount["target"] == "/tasks"] == [
            str(tmp_path)
        ]
        assert "--task" not in " ".join(service["command"])


def test_an_own_task_asks_for_its_folder() -> None:
    result = run_config(OWN_TASK)
    assert result.returncode
    assert "set it to the folder that holds your task file" in result.stderr


@pytest.mark.parametrize("path", sorted((ROOT / "deploy/tasks").glob("*.toml")), ids=lambda path: path.stem)
def test_a_demo_that_runs_for_ever_has_a_bounded_ledger(path: Path) -> None:
    task = Task.from_dict(tomllib.loads(path.read_text()))
    assert task.name == path.stem
    assert task.budget.labeller.total
    assert task.budget.expert.total


def test_the_workflows_pass_actionlint() -> None:
    workflows = list((ROOT / ".github/workflows").glob("*.yml"))
    assert workflows
    result = subprocess.run([*linter("actionlint"), *workflows], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
