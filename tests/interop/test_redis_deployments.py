"""Redis behind Sentinel or behind a name, Valkey, and Redis Cluster. It needs valkey-server on the PATH."""

import re
import time
from contextlib import closing

import pytest

from deploy.stack import Redis, SentinelGroup, free_port
from deploy.stack.sentinel import Sentinel
from labelsieve.core.errors import StoreError, StoreUnavailableError
from labelsieve.stores.redis import RedisStore
from labelsieve.stores.redis_client import connect
from tests.support.checker import settled_violations
from tests.support.deployments import Deployment, ReplicatedFaults, cut_off
from tests.support.faults import Faults
from tests.support.network import Relay
from tests.support.topics import read_values
from tests.support.waiting import until


@pytest.fixture(params=["redis-server", "valkey-server"])
def program(request):
    return request.param


def rig_on(kafka, redis, folder, **options):
    return Deployment(kafka, redis, {}, None).rig(folder, **options)


def wait_for_every_scorer(rig):
    """Each partition's events are counted, and predicted by a model that is newer than any so far."""
    newest, events = rig.store.number("model_version"), rig.total("events")

    def partitions():
        predictions = read_values(rig.kafka.bootstrap, rig.topic("predictions"))
        return {found["position"]["partition"] for found in predictions if (found["model"] or 0) > newest}

    until(lambda: len(partitions()) == 4 and rig.total("events") > events, "a new model on every scorer")
    assert all(learner.healthy for learner in rig.learners)


def test_the_task_follows_sentinel_and_catches_up_on_lost_writes(kafka_server, tmp_path, program):
    with SentinelGroup(tmp_path, program=program) as group, rig_on(kafka_server, group, tmp_path) as rig:
        rig.start()
        faults = ReplicatedFaults(rig, outage=0)
        for fault in (faults.fail_over_losing_writes, faults.switch_primary, faults.kill_primary):
            fault()
            rig.wait_for_progress()
            wait_for_every_scorer(rig)
        assert settled_violations(rig) == {}


def test_a_total_that_the_lost_writes_spent_stays_spent(kafka_server, tmp_path):
    total = 15
    with SentinelGroup(tmp_path) as group, rig_on(kafka_server, group, tmp_path, labels=total) as rig:
        rig.services.remove(rig.learners.pop())
        rig.start()
        primary = group.primary
        with cut_off(group.replica):
            behind = RedisStore(group.replica.url, rig.task.name).counters()["label_questions"]
            assert behind < total
            until(lambda: rig.total("label_questions") == total, "the budget to be spent")
            primary.kill()
        until(lambda: group.primary is not primary, "a failover")
        until(lambda: rig.total("label_questions") == total, "the budget to catch up")
        events = rig.total("events")
        until(lambda: rig.total("events") > events + 20, "events that would earn more questions")
        assert settled_violations(rig) == {}
        assert (
            len({question["id"] for question in read_values(kafka_server.bootstrap, rig.topic("questions"))})
            == total
        )


def test_a_trainer_hears_of_a_failover_that_came_between_two_of_its_calls(tmp_path, program):
    with SentinelGroup(tmp_path, program=program) as group:
        trainer, reader, primary = RedisStore(group.url, "task"), RedisStore(group.url, "task"), group.primary
        trainer.take_over()
        trainer.put({"model": b"old"})
        until(lambda: RedisStore(group.replica.url, "task").get("model"), "the replica")
        with cut_off(group.replica):
            trainer.put({"model": b"new"})
            assert reader.get("model") == b"new"
            primary.kill()
        until(lambda: group.primary is not primary, "a failover")
        until(lambda: all(group.ask("MASTER", s)["flags"] == "master" for s in group.sentinels), "agreement")
        assert reader.get("model") == b"old"
        with pytest.raises(StoreUnavailableError, match="may have lost the last writes"):
            trainer.append([], {}, after=0)


def test_an_erasure_reaches_the_replicas_files_or_says_that_it_did_not(tmp_path, program):
    def holds(node):
        return any(b"MARKER" in path.read_bytes() for path in node.data_folder.rglob("*") if path.is_file())

    with SentinelGroup(tmp_path, program=program) as group:
        store, replica = RedisStore(group.url, "task"), group.replica
        store.take_over()
        store.put({"sample": b"MARKER"})
        until(lambda: holds(replica), "the replica")
        store.put({"sample": b""})
        assert "it has replicas" in RedisStore(group.primary.url, "task").scrub()
        assert store.scrub() is None
        assert not any(map(holds, group.nodes))
        replica.kill()
        assert "a replica is away" in store.scrub()


def test_a_large_value_gets_through_a_slow_link_and_a_silent_one_is_noticed(redis_server):
    with Relay(redis_server.address) as link:
        store = RedisStore(f"redis://{link.address}/0?socket_timeout=1", "slow")
        store.take_over()
        link.bytes_a_second = 3_000_000
        store.put({"model": (model := bytes(range(256)) * 30_000)})
        assert RedisStore(redis_server.url, "slow").get("model") == model
        link.silent = ("replies",)
        started = time.monotonic()
        with pytest.raises(StoreUnavailableError, match="Timeout"):
            store.get("format")
        assert time.monotonic() - started < 30


def test_scorers_leave_a_demoted_node_when_its_name_moves(kafka_server, tmp_path):
    """As with a managed service's primary endpoint. The old connections stay open."""
    with Redis(tmp_path / "old") as old, Relay(old.address) as name:
        following = {"replicaof": tuple(old.address.split(":"))}
        env = {"LABELSIEVE_REDIS": f"redis://{name.address}/0"}
        with (
            Redis(tmp_path / "new", settings=following) as new,
            rig_on(kafka_server, new, tmp_path, env=env) as rig,
        ):
            rig.start()
            connect(new.url, None).replicaof("NO", "ONE")
            connect(old.url, None).replicaof(*new.address.split(":"))
            until(lambda: all("read only" in learner.problems() for learner in rig.learners), "the demotion")
            name.target = new.address
            rig.wait_for_progress()
            wait_for_every_scorer(rig)
            assert settled_violations(rig) == {}


def test_valkey_is_killed_filled_emptied_and_restored(kafka_server, tmp_path):
    with Redis(tmp_path, program="valkey-server") as valkey, rig_on(kafka_server, valkey, tmp_path) as rig:
        assert re.search("Valkey version=", valkey.log_text())
        rig.start()
        faults = Faults(rig, outage=1)
        for fault in (faults.kill_redis, faults.fill_redis, faults.empty_redis, faults.restore_old_backup):
            fault()
            rig.wait_for_progress()
        assert settled_violations(rig) == {}


def test_redis_cluster_is_refused_by_name(kafka_server, tmp_path, program):
    settings = {"cluster-enabled": "yes", "cluster-port": free_port()}
    with (
        Redis(tmp_path, program=program, settings=settings) as node,
        rig_on(kafka_server, node, tmp_path) as rig,
    ):
        learner = rig.learners[0].start(wait=False)
        assert learner.wait() == 1
        assert "Redis Cluster is not supported" in learner.log_text().splitlines()[-1]


@pytest.mark.parametrize("own", [None, "p@ss/word", "another"])
def test_sentinels_have_no_password_the_same_or_their_own(tmp_path, own):
    with SentinelGroup(tmp_path, "p@ss/word", sentinel_password=own) as group:
        bare = re.sub(r"//.*@|\?.*", lambda found: "//" * found[0].startswith("//"), group.url)
        with closing(RedisStore(group.url, "task")) as store:
            assert store.claim("name", b"first") == b"first"
        store = RedisStore(bare, "task", password="p@ss/word")
        if own == "another":
            with pytest.raises(StoreError, match="Sentinel refused the login"):
                store.get("name")
        else:
            assert store.get("name") == b"first"
        with pytest.raises(StoreUnavailableError, match="no Sentinel knows") as unknown:
            RedisStore(group.url.replace("/sieve", "/misspelt"), "task").get("name")
        assert "word" not in str(unknown.value)
        with pytest.raises(StoreError, match="names a Sentinel"):
            RedisStore(f"redis://{group.sentinels[0].address}", "task", password=own).get("name")


def test_sentinel_over_tls(tmp_path):
    with Redis(tmp_path, tls=True) as node:
        pem = node.ca_file.with_name("server.pem")
        settings = {"port": 0, "tls-port": (port := free_port()), "tls-cert-file": pem, "tls-key-file": pem}
        settings |= {"tls-ca-cert-file": node.ca_file, "tls-auth-clients": "no", "tls-replication": "yes"}
        with Sentinel(
            tmp_path, "redis-server", settings | {"sentinel monitor": ("main", *node.address.split(":"), 1)}
        ):
            url = f"rediss+sentinel://127.0.0.1:{port}/main/3"
            RedisStore(f"{url}?ssl_ca_certs={node.ca_file}", "task").claim("name", b"first")
            assert RedisStore(node.url.replace("/0?", "/3?"), "task").get("name") == b"first"
            with pytest.raises(StoreUnavailableError):
                RedisStore(url, "task").get("name")
