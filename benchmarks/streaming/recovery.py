"""How soon scoring resumes after a replica dies, and how much memory the services take while they wait."""

import time
from collections import defaultdict
from itertools import pairwise

from benchmarks.streaming.bench import resident_megabytes
from tests.support.rig import Rig
from tests.support.topics import read_topic

DEATHS = 3
OUTAGE_SECONDS = 30


def recovery(bench):
    with Rig(
        bench.folder / "recovery", bench.kafka, bench.redis_server, rate=500, learner='name = "sieve"'
    ) as rig:
        for _ in range(DEATHS):
            rig.start()
            time.sleep(5)
            killed_at = time.time()
            rig.trainer().kill()
            time.sleep(20)
            ended_at, times = time.time(), defaultdict(list)
            for record in read_topic(bench.bootstrap, rig.topic("predictions")):
                times[record.partition].append(record.timestamp / 1000)
            gaps = [
                b - a for series in times.values() for a, b in pairwise([*series, ended_at]) if b > killed_at
            ]
            print(
                f"After kill -9 of the trainer's replica, the longest gap on a partition: {max(gaps):.1f} s"
            )
        for server in (bench.redis_server, bench.kafka):
            rig.start()
            before = [resident_megabytes(service) for service in rig.services]
            server.kill()
            time.sleep(OUTAGE_SECONDS)
            growth = [
                resident_megabytes(service) - was for service, was in zip(rig.services, before, strict=True)
            ]
            print(f"With {server.name} away for {OUTAGE_SECONDS} s, the most growth: {max(growth):.0f} MB")
            server.start()
