"""Every kind of change to a task under load, with Redis lost in between."""

import random

from deploy.stack import Redis
from tests.support.amending import amendments
from tests.support.checker import settled_violations, violations
from tests.support.faults import Faults
from tests.support.rig import Rig
from tests.support.topics import read_topic, write_topic


def test_no_change_is_lost_and_the_checker_would_see_it(kafka_server, tmp_path):
    with Redis(tmp_path) as redis, Rig(tmp_path, kafka_server, redis) as rig:
        rig.services.remove(rig.learners.pop())
        rig.start()
        changes = amendments(rig, random.Random(0))
        for change in changes.values():
            change()
        changes["import"]()
        changes["pin"]()
        Faults(rig, outage=0).empty_redis()
        rig.wait_for_progress()
        assert settled_violations(rig, timeout=30) == {}
        changes["erase"]()
        assert settled_violations(rig, timeout=30) == {}

        rig.learners[0].stop()
        keys = [record.key for record in read_topic(kafka_server.bootstrap, rig.topic("ledger"))]
        erased = next(key for key in keys if b"/blank/" in key)
        write_topic(kafka_server.bootstrap, rig.topic("ledger"), [None], key=erased)
        write_topic(kafka_server.bootstrap, rig.topic("labels"), [{}], key=erased.partition(b"/")[0])
        assert violations(rig).keys() == {
            "an entry is not in the changelog",
            "an erased event is on the labels topic",
        }
