"""Three brokers with min.insync.replicas=2, whose default is nevertheless one replica."""

from contextlib import closing, suppress

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from deploy.stack import Service
from labelsieve.kafka.admin import existing_topics
from tests.support.checker import settled_violations
from tests.support.deployments import replicated
from tests.support.waiting import until

PAID = ("questions", "reviews", "answers", "changes", "labels", "ledger")
UNSAFE = {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with replicated(tmp_path_factory.mktemp("cluster")) as deployment:
        yield deployment


def admin_of(cluster):
    running = [broker.bootstrap for broker in cluster.kafka.brokers if broker.running]
    return closing(KafkaAdminClient(bootstrap_servers=running))


def create_topics(cluster, folder, name, **env):
    """Returns the service's log."""
    (folder / "task.toml").write_text(f'name = "{name}"\nclasses = ["a", "b"]')
    service = Service(folder, name, ["serve", "topics", "--task", folder / "task.toml"], cluster.env | env)
    service.run()
    return service.log_text()


def safety(cluster, name):
    """The distinct settings among the task's topics."""

    def found():
        with suppress(KafkaError, KeyError, IndexError), admin_of(cluster) as admin:
            names = {topic for topic in admin.list_topics() if topic.startswith(f"{name}.")}
            resources = [ConfigResource("topic", topic) for topic in names]
            configs = admin.describe_configs(resources, config_filter="all")["topic"]
            return names >= {f"{name}.{topic}" for topic in PAID} and {
                (len(t["partitions"][0]["replica_nodes"]), *(configs[t["name"]][k]["value"] for k in UNSAFE))
                for t in admin.describe_topics(list(names))
            }

    return until(found, "the topics")


def test_topics_are_created_safe_even_while_a_broker_restarts(cluster, tmp_path):
    cluster.kafka.brokers[0].stop()
    try:
        assert "can lose" not in create_topics(cluster, tmp_path, "early")
    finally:
        cluster.kafka.start()
    assert safety(cluster, "early") == {(3, "2", "false")}


def test_the_owner_may_choose_the_replicas(cluster, tmp_path):
    options = "replication.factor=2,min.insync.replicas=1"
    create_topics(cluster, tmp_path, "thrifty", LABELSIEVE_KAFKA_OPTIONS=options)
    assert safety(cluster, "thrifty") == {(2, "1", "false")}


def test_a_topic_with_one_replica_is_named(cluster, tmp_path):
    with admin_of(cluster) as admin:
        admin.create_topics(["old.answers"], wait_for_metadata=True)
    warnings = [line for line in create_topics(cluster, tmp_path, "old").splitlines() if "can lose" in line]
    assert ["old.answers" in line for line in warnings] == [True]


def test_a_command_gets_past_a_silent_broker(cluster, monkeypatch):
    def brokers_known():
        with closing(KafkaAdminClient(bootstrap_servers=other.bootstrap)) as admin:
            return admin._manager.cluster.brokers()

    silent, other, _ = cluster.kafka.brokers
    monkeypatch.setenv("LABELSIEVE_KAFKA", f"{silent.bootstrap},{other.bootstrap}")
    monkeypatch.setenv("LABELSIEVE_KAFKA_OPTIONS", "request.timeout.ms=2000")
    with admin_of(cluster) as admin:
        admin.create_topics({"seen": {"replication_factor": 3}}, wait_for_metadata=True)
    silent.pause()
    try:
        until(lambda: len(brokers_known()) == 2, "the cluster to notice")
        # The client picks its first broker at random.
        assert all("seen" in existing_topics() for _ in range(6))
    finally:
        silent.resume()


def test_nothing_is_lost_when_brokers_die_or_restart(cluster, tmp_path):
    with cluster.rig(tmp_path) as rig:
        rig.start()
        assert safety(cluster, rig.task.name) == {(3, "2", "false")}
        faults = cluster.faults(rig, outage=1)
        for fault in (faults.kill_leader, faults.kill_coordinator, faults.rolling_restart):
            fault()
            rig.wait_for_progress()
        assert settled_violations(rig) == {}
        assert not any('"level":"error"' in service.log_text() for service in rig.services)


def test_unsafe_defaults_are_overruled(tmp_path):
    with replicated(tmp_path, settings=UNSAFE) as careless:
        create_topics(careless, tmp_path, "careful")
        assert safety(careless, "careful") == {(3, "2", "false")}
