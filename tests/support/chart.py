"""The Helm chart, as Helm renders it."""

import json
import subprocess

import yaml

from tests.support.compose import ROOT, linter

CHART = ROOT / "deploy/helm/labelsieve"
TASK = """
name = "tickets"
classes = ["a", "b", "c"]

[labellers.llm]
url = "http://127.0.0.1:9/v1"
model = "stand-in"
key_env = "LLM_KEY"
total = 10

[label_studio]
url = "http://127.0.0.1:9"
"""
LEAST = {
    "image": {"repository": "registry.example.com/labelsieve"},
    "task": 'name = "tickets"\nclasses = ["a", "b"]\n',
    "kafka": {"bootstrap": "kafka:9092"},
    "redis": {"url": "redis://redis:6379/0"},
}
_PEERS = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "edge"}}}]
EVERYTHING = LEAST | {
    "task": TASK,
    "files": {"examples.csv": "x,label\n{{ 1 }},a\n"},
    "kafka": {
        "bootstrap": "kafka:9093",
        "loginSecret": "login",
        "caSecret": "ca",
        "certificateSecret": "cert",
    },
    "redis": {"url": "rediss://redis:6379/0", "passwordSecret": "redis", "caSecret": "redis-ca"},
    "registry": {"url": "https://schemas.example.com", "authSecret": "registry"},
    "env": {"OTEL_BSP_MAX_QUEUE_SIZE": 2_000_000},
    "learner": {"autoscaling": {"enabled": True, "triggerAuthentication": "kafka-login"}},
    "desk": {
        "oidc": {
            "issuer": "https://id.example.com",
            "clientId": "desk",
            "clientSecret": "oidc",
            "roles": "a=expert",
            "session": "1h",
        },
        "passwords": False,
        "ingress": {"enabled": True, "host": "desk.example.com", "tlsSecret": "desk-tls"},
    },
    "llmLabeller": {"keysSecret": "llm"},
    "labelStudio": {"tokenSecret": "studio"},
    "networkPolicy": {"enabled": True, "deskFrom": _PEERS, "metricsFrom": _PEERS, "egress": [{"to": _PEERS}]},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboards": True, "labels": {"release": "main"}},
}


def helm(*arguments, values):
    command = [*linter("helm"), *map(str, arguments), "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values):
    """The chart's objects, by kind and name."""
    result = helm("template", "tickets", CHART, values=values)
    assert result.returncode == 0, result.stderr
    return {
        (found["kind"], found["metadata"]["name"]): found
        for found in yaml.safe_load_all(result.stdout)
        if found
    }
