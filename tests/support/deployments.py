"""Servers as they are deployed, each with the faults that it can have. The services come through relays."""

import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from deploy.stack import Kafka, KafkaCluster, Redis, SentinelGroup
from labelsieve.stores.redis_client import connect
from tests.support.faults import Faults
from tests.support.network import Relay
from tests.support.rig import DEFAULT_LEARNER, Rig
from tests.support.waiting import until


class Deployment(NamedTuple):
    kafka: Kafka | KafkaCluster
    redis: Redis | SentinelGroup
    env: dict
    faults: partial

    def rig(self, folder, env=None, **options):
        """The default learner on a slow stream, with budgets so small that each of their limits binds."""
        slow = {
            "rate": 4,
            "share": 0.3,
            "pace": "3/3s",
            "reviews": 40,
            "learner": DEFAULT_LEARNER,
            "forked": True,
        }
        return Rig(folder, self.kafka, self.redis, env=self.env | (env or {}), **slow | options)


@contextmanager
def single(folder, program="redis-server"):
    """One broker and one Redis."""
    with Relay() as to_kafka, Relay() as to_redis:
        kafka, redis = Kafka(folder, relay=to_kafka.address), Redis(folder, program=program)
        to_kafka.target, to_redis.target = kafka.listeners["RELAYED"], redis.address
        env = {"LABELSIEVE_KAFKA": to_kafka.address, "LABELSIEVE_REDIS": f"redis://{to_redis.address}/0"}
        with kafka, redis:
            yield Deployment(kafka, redis, env, partial(NetworkFaults, relays=[to_kafka, to_redis]))


@contextmanager
def replicated(folder, program="redis-server", settings=None):
    """Three brokers with min.insync.replicas=2, and Redis with a replica and three Sentinels."""
    with ExitStack() as stack:
        relays = [stack.enter_context(Relay()) for _ in range(3)]
        kafka = KafkaCluster(folder, settings=settings, relays=[relay.address for relay in relays])
        for relay, broker in zip(relays, kafka.brokers, strict=True):
            relay.target = broker.listeners["RELAYED"]
        redis = stack.enter_context(SentinelGroup(folder, program=program))
        env = {"LABELSIEVE_KAFKA": ",".join(relay.address for relay in relays)}
        yield Deployment(stack.enter_context(kafka), redis, env, partial(ReplicatedFaults, relays=relays))


@contextmanager
def cut_off(replica):
    """The replica hears nothing from its primary. A paused one would still find it all in its socket."""
    with connect(replica.url, None) as client:
        client.config_set("masterauth", "wrong")
        client.client_kill_filter(_type="master")
        yield
        client.config_set("masterauth", "")


class NetworkFaults(Faults):
    def __init__(self, rig, *, relays=(), **options):
        super().__init__(rig, **options)
        self._relays = relays

    def slow_network(self):
        """A round trip takes 0.1 s, and a connection carries 2 Mbit/s. The loop must keep turning."""
        with self._network(self._relays, delay=0.05, bytes_a_second=250_000):
            time.sleep(self.outage / 2)
            self.rig.wait_for_progress()

    def network_falls_silent(self):
        """To one server. Requests whose senders have given up arrive afterwards."""
        with self._network([self.random.choice(self._relays)], silent=("requests", "replies")):
            time.sleep(self.outage)

    def replies_are_lost(self):
        """The servers act, and the services never hear of it."""
        with self._network(self._relays, silent=("replies",)):
            time.sleep(2)
            for relay in self._relays:
                relay.cut()
            time.sleep(0.2)

    @contextmanager
    def _network(self, relays, **state):
        before = {name: getattr(relays[0], name) for name in state}
        for relay in relays:
            vars(relay).update(state)
        try:
            yield
        finally:
            for relay in relays:
                vars(relay).update(before)


class ReplicatedFaults(NetworkFaults):
    """While one broker or one Redis is away, the loop must keep turning."""

    kill_redis = empty_redis = restore_old_backup = start_without_redis = None
    restart_kafka = start_without_kafka = None

    def kill_leader(self):
        self._without(self._leader(self.random.choice(["answers", "questions"])))

    def kill_coordinator(self):
        group = self.rig.topic(self.random.choice(["trainer", "scorer"]))
        self._without(self._broker(self._ask(lambda admin: _coordinator(admin, group))))

    def pause_leader(self):
        """Its connections stay open, and it wakes believing that it leads."""
        (leader := self._leader("answers")).pause()
        try:
            until(lambda: self._leader("answers", besides=leader) is not leader, "another leader")
            self.rig.wait_for_progress()
        finally:
            leader.resume()
        self._wait_in_sync()

    def rolling_restart(self):
        for broker in self.rig.kafka.brokers:
            broker.stop()
            broker.start()
            self._wait_in_sync()

    def kill_two_brokers(self):
        """The survivor leads the fewest events, or a learner might have no outage to report."""
        (events,) = self._ask(lambda admin: admin.describe_topics([self.rig.topic("events")]))
        leaders = [self._broker(part["leader_id"]) for part in events["partitions"]]
        for broker in sorted(self.random.sample(self.rig.kafka.brokers, 3), key=leaders.count)[1:]:
            broker.kill()
        self._wait_out("Kafka")
        self.rig.kafka.start()
        self._wait_in_sync()

    def kill_primary(self):
        """And a Sentinel with it, as when they share a machine."""
        group = self.rig.redis
        primary, sentinel = group.primary, self.random.choice(group.sentinels)
        sentinel.kill()
        primary.kill()
        self._wait_for_failover(primary)
        sentinel.start()
        group.restart(primary)
        group.wait_ready()

    def fail_over_losing_writes(self):
        """The replica hears nothing while questions are charged and answered, and is then promoted."""
        group = self.rig.redis
        primary = group.primary
        with cut_off(group.replica):
            known = self.rig.total("label_questions")
            until(lambda: self.rig.total("label_questions") > known, "a question that the replica lacks")
            self.rig.wait_for_progress()
            primary.kill()
        self._wait_for_failover(primary)
        group.restart(primary)
        group.wait_ready()

    def switch_primary(self):
        """As for maintenance. The old primary takes writes, which are lost, until it is made read-only."""
        group = self.rig.redis
        primary = group.primary
        group.ask("FAILOVER")
        until(lambda: group.primary is not primary, "a failover")
        group.wait_ready()

    def _wait_for_failover(self, primary):
        until(lambda: self.rig.redis.primary is not primary, "a failover")
        self.rig.wait_for_progress()

    def _without(self, broker):
        broker.kill()
        until(lambda: self._leader("answers") is not broker, "another leader")
        self.rig.wait_for_progress()
        broker.start()
        self._wait_in_sync()

    def _ask(self, question, besides=None):
        def answer():
            brokers = [b.bootstrap for b in self.rig.kafka.brokers if b.running and b is not besides]
            limits = {"request_timeout_ms": 2000, "bootstrap_timeout_ms": 2000}
            with (
                suppress(KafkaError),
                closing(KafkaAdminClient(bootstrap_servers=brokers, **limits)) as admin,
            ):
                return question(admin)

        return until(answer, "the cluster")

    def _broker(self, node_id):
        return self.rig.kafka.brokers[node_id - 1]

    def _leader(self, topic, besides=None):
        def leader(admin):
            return max(0, admin.describe_topics([self.rig.topic(topic)])[0]["partitions"][0]["leader_id"])

        return self._broker(self._ask(leader, besides))

    def _wait_in_sync(self):
        def in_sync(admin):
            time.sleep(0.5)
            parts = [part for topic in admin.describe_topics() for part in topic["partitions"]]
            return all(len(part["isr_nodes"]) == len(part["replica_nodes"]) for part in parts)

        self._ask(in_sync)


def _coordinator(admin, group):
    return admin._manager.run(admin._find_coordinator_id, group)
