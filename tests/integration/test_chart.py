"""What the Helm chart renders. tests/interop/test_kubernetes.py installs it, and runs its pods' commands."""

import base64
import json
import re

import pytest
import yaml
from labelsieve_services.desk.sign_in_settings import OpenIdSettings, passwords_allowed

from labelsieve.runtime import health
from tests.support.chart import CHART, EVERYTHING, LEAST, TASK, helm, rendered
from tests.support.compose import ROOT


@pytest.fixture(scope="module")
def everything():
    return rendered(EVERYTHING)


def pods(objects):
    return {
        name: found["spec"]["template"] for (kind, name), found in objects.items() if kind == "Deployment"
    }


def test_each_secret_goes_only_to_the_pods_that_need_it(everything):
    def secrets(pod):
        return set(re.findall(r'"(?:secretKeyRef": {"name|secretName)": "([\w-]+)"', json.dumps(pod)))

    kafka, redis = {"login", "ca", "cert"}, {"redis", "redis-ca"}
    assert {name: secrets(pod) for name, pod in pods(everything).items()} == {
        "tickets-learner": kafka | redis | {"registry"},
        "tickets-desk": kafka | redis | {"registry", "oidc"},
        "tickets-llm-labeller": kafka | redis | {"llm"},
        "tickets-label-studio": kafka | {"studio"},
    }
    assert not [kind for kind, _ in everything if kind == "Secret"]


def test_a_changed_task_rolls_every_pod_and_another_value_rolls_none(everything):
    before = pods(everything)
    changed = pods(rendered(EVERYTHING | {"task": TASK.replace('"c"', '"d"')}))
    assert all(changed[name] != pod for name, pod in before.items())
    assert pods(rendered(EVERYTHING | {"monitoring": {}})) == before


def test_files_and_settings_reach_the_pods_as_they_were_written(everything, tmp_path):
    assert everything["ConfigMap", "tickets-task"]["data"] == {"task.toml": TASK}
    (file := tmp_path / "examples.csv").write_bytes("café {{ 1 }}".encode("cp1252"))
    result = helm("template", "tickets", CHART, "--set-file", f"files.examples\\.csv={file}", values=LEAST)
    assert base64.b64encode(file.read_bytes()).decode() in result.stdout
    env = pods(everything)["tickets-learner"]["spec"]["containers"][0]["env"]
    assert {"name": "OTEL_BSP_MAX_QUEUE_SIZE", "value": "2000000"} in env


def test_the_desk_gets_its_address_from_the_ingress_and_reads_its_sign_in_settings(everything, monkeypatch):
    for variable in pods(everything)["tickets-desk"]["spec"]["containers"][0]["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value", "from a Secret"))
    found = OpenIdSettings.from_environment()
    assert (found.desk_url, found.roles_claim, found.session_seconds) == (
        "https://desk.example.com",
        "groups",
        3600,
    )
    assert not passwords_allowed()


def test_the_alerts_and_the_dashboards_are_those_of_compose(everything):
    alerts = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert everything["PrometheusRule", "tickets"]["spec"] == alerts
    shown = everything["ConfigMap", "tickets-dashboards"]["data"]
    assert {name: json.loads(text) for name, text in shown.items()} == {
        f"labelsieve-{path.name}": json.loads(path.read_text())
        for path in (ROOT / "deploy/grafana/dashboards").iterdir()
    }


def test_keda_follows_the_lag_of_the_scorers_group(everything):
    (trigger,) = everything["ScaledObject", "tickets-learner"]["spec"]["triggers"]
    assert (trigger["metadata"]["consumerGroup"], trigger["metadata"]["topic"]) == (
        "tickets.scorer",
        "tickets.events",
    )
    assert "replicas" not in everything["Deployment", "tickets-learner"]["spec"]


def test_a_plain_task_runs_a_learner_and_a_desk():
    assert set(pods(rendered(LEAST | {"task": "\ufeff" + LEAST["task"]}))) == {
        "tickets-learner",
        "tickets-desk",
    }


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"learner": {"replica": 3}}, "replica"),
        ({"kafka": {}}, "bootstrap"),
        ({"redis": {"url": "redis://:secret@redis:6379"}}, "redis.passwordSecret"),
        ({"redis": {"url": "redis://redis:6379", "caSecret": "ca"}}, "rediss"),
        ({"task": 'name = "t"\nexamples = "examples.csv"'}, "the task's examples"),
        ({"env": {"LABELSIEVE_PORT": 9000}}, "the probes"),
        ({"desk": {"oidc": {"roles": "staff=admin"}}}, "roles"),
        ({"task": "name = "}, "task: "),
        ({"task": TASK}, "llmLabeller.keysSecret: name a Secret with the key LLM_KEY"),
        ({"desk": {"ingress": {"enabled": True}}}, "desk.ingress.host"),
        ({"desk": {"oidc": EVERYTHING["desk"]["oidc"]}}, "desk.url"),
        ({"desk": {"passwords": False}}, "desk.oidc.issuer"),
    ],
)
def test_a_mistake_stops_the_install_and_is_named(values, cause):
    result = helm("template", "tickets", CHART, values=LEAST | values)
    assert result.returncode != 0
    assert cause in result.stderr
    assert ":secret@" not in result.stderr


def test_only_a_hung_process_fails_its_liveness_probe(monkeypatch):
    state = health.Health()
    state.beat()
    state.waiting("scorer", "Kafka")
    assert state.problems()
    assert state.is_alive()
    monkeypatch.setattr(health, "HUNG_AFTER_SECONDS", 0)
    assert not state.is_alive()
