"""The Helm chart on an API server that enforces Pod Security, and its pods on real Kafka and Redis."""

import json
import re
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from deploy.stack import Stack
from deploy.stack.web import http_get
from tests.interop.control_plane import Cluster, Node
from tests.interop.neighbours import LabelStudio
from tests.support.chart import EVERYTHING, LEAST
from tests.support.endpoint import KEY, Endpoint
from tests.support.loops import blobs, truth
from tests.support.topics import read_values, write_topic
from tests.support.waiting import until

TASK = """
name = "{name}"
classes = {classes}
routing.defer = "llm"
labellers.llm = {{ url = "{url}", model = "stand-in", key_env = "LLM_KEY", total = 1000 }}
label_studio.url = "{studio}"
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Cluster(tmp_path_factory.mktemp("cluster"), cleanup)


def test_every_object_is_accepted_and_every_pod_is_restricted(cluster):
    refused = cluster.run("kubectl", "run", "plain", "--image=none", check=False)
    assert 'violates PodSecurity "restricted' in refused.stderr
    # The operators are not installed, so their kinds are declared with no schema.
    for group, version, kind in (
        ("keda.sh", "v1alpha1", "ScaledObject"),
        ("monitoring.coreos.com", "v1", "ServiceMonitor"),
        ("monitoring.coreos.com", "v1", "PrometheusRule"),
    ):
        plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        versions = [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": kind},
            "versions": versions,
        }
        about = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        cluster.run(
            "kubectl",
            "apply",
            "-f",
            "-",
            given={**about, "metadata": {"name": f"{plural}.{group}"}, "spec": spec},
        )
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    cluster.install("all", EVERYTHING)
    until(lambda: len(cluster.pods("all")) == 4, "the pods to be admitted")
    cluster.install("all", LEAST)
    cluster.run("helm", "uninstall", "all")
    assert cluster.get("persistentvolumeclaim/all-desk")["spec"]["accessModes"] == ["ReadWriteOnce"]


def test_the_pods_lose_nothing_in_an_update_and_stay_alive_in_an_outage(cluster, tmp_path):
    name, records = (
        f"k8s-{uuid.uuid4().hex[:8]}",
        [{"id": n, **record} for n, record in enumerate(blobs(2000))],
    )
    cluster.run("kubectl", "create", "secret", "generic", "llm", f"--from-literal=LLM_KEY={KEY}")
    with ExitStack() as cleanup:
        stack, endpoint = cleanup.enter_context(Stack(tmp_path)), cleanup.enter_context(Endpoint(truth))
        kafka, node, sent = stack.kafka.bootstrap, Node(cluster, "live", tmp_path, cleanup), 0
        studio = cleanup.enter_context(LabelStudio(tmp_path / "studio"))
        owner = cleanup.enter_context(closing(studio.sign_up("owner@example.org")))
        token = owner.post("/api/token/").raise_for_status().json()["token"]
        cluster.run("kubectl", "create", "secret", "generic", "studio", f"--from-literal=token={token}")
        secrets = {"llmLabeller": {"keysSecret": "llm"}, "labelStudio": {"tokenSecret": "studio"}}
        servers = {"kafka": {"bootstrap": kafka}, "redis": {"url": stack.redis.url}}

        def roll_out(classes, *, with_traffic):
            nonlocal sent
            task = TASK.format(name=name, classes=json.dumps(classes), url=endpoint.url, studio=studio.url)
            cluster.install("live", LEAST | servers | secrets | {"task": task})
            deadline = time.monotonic() + 400
            while not node.sync():
                assert time.monotonic() < deadline, "the rollout did not end"
                if with_traffic:
                    write_topic(kafka, f"{name}.events", batch := records[sent : sent + 10])
                    sent += len(batch)
                time.sleep(1)
            return set(node.running)

        first = roll_out(["a", "b", "c"], with_traffic=False)
        assert not first & roll_out(["a", "b", "c", "d"], with_traffic=True)
        until(
            lambda: len({p["id"] for p in read_values(kafka, f"{name}.predictions")}) == sent > 0,
            "predictions",
        )
        replies = [a for a in read_values(kafka, f"{name}.answers") if a.get("label")]
        assert len(replies) == len(endpoint.requests) > 0
        assert {headers["authorization"] for headers in endpoint.headers} == {f"Bearer {KEY}"}

        memory = Counter()
        for pod in node.running.values():
            used = re.search(
                r"\nprocess_resident_memory_bytes (\S+)",
                http_get(pod.port, "/metrics")[1],
            )
            memory[pod.container["name"]] = max(memory[pod.container["name"]], round(float(used[1]) / 2**20))
            request = pod.container["resources"]["requests"]["memory"]
            assert memory[pod.container["name"]] < int(request[:-2]) * (1024 if request.endswith("Gi") else 1)
        print("Resident memory in MiB:", dict(memory))

        stack.kafka.kill()
        learners = [pod for pod in node.running.values() if pod.container["name"] == "learner"]
        until(lambda: not any(pod.passes("readinessProbe") for pod in learners), "the outage to show")
        assert all(
            pod.passes("livenessProbe") and pod.passes("startupProbe") for pod in node.running.values()
        )
        stack.kafka.start()
        until(lambda: all(pod.passes("readinessProbe") for pod in node.running.values()), "the recovery")
