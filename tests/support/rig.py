"""One task under load on real servers: a producer, two learner replicas, and the simulated labellers."""

import json
import os
import sys
import threading
import time
import uuid
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from deploy.stack import Service
from deploy.stack.web import http_get
from labelsieve import Task
from labelsieve.core.errors import StoreError
from labelsieve.reporting.status import read_status
from labelsieve.stores.redis import RedisStore
from tests.support.endpoint import Endpoint
from tests.support.forking import Fork
from tests.support.streams import CLASSES, STREAMS
from tests.support.topics import read_values
from tests.support.waiting import until

ROOT = Path(__file__).resolve().parents[2]

# The paper's learner stores its rows, so the checker can see each answer in the model itself.
TRANSPARENT_LEARNER = 'name = "paper"\nstrategy = "trust"'
DEFAULT_LEARNER = ""

TASK = """
name = "{name}"
classes = ["a", "b", "c"]
{files}

[input]
{stream.input}

[learner]
{learner}
{stream.learner}

[budget.labeller]
total = {labels}
share = {share}
rate = "{pace}"
open = 10
expiry = "3s"

[budget.expert]
total = {reviews}
share = {expert_share:g}
open = 5
expiry = "3s"

[simulation]
data = "events.jsonl"
rate = {rate}
repeat = true
labellers = 3
delay = 0.2
expert_delay = 0.2
"""

CASCADE = """
[labellers.llm]
url = "{url}"
model = "stand-in"
total = {labels}
rate = "{call_pace}"

[routing]
defer = "llm"
wait = "3s"
{routing}
"""


class Saboteur(Service):
    """A service whose next start may have a fault built in."""

    fault = None
    exits = ()
    """For each start, the exit code of the run before it."""

    def _prepare(self):
        self.exits += (self.exit_code,)
        command, fault, self.fault = super()._prepare(), self.fault, None
        return [sys.executable, "-m", "tests.support.sabotage", fault or "when-told", *command[3:]]

    def problems(self):
        """What /health says is wrong."""
        with suppress(OSError, HTTPException):
            return str(http_get(self.port, "/health")[1])
        return ""


class ForkedSaboteur(Saboteur):
    def _launch(self, command, log, group):
        return Fork(list(map(str, command[3:])), os.environ | self.env, self.log_file, group)


class Rig:
    def __init__(
        self,
        folder,
        kafka,
        redis,
        *,
        labels=100_000,
        rate=100,
        events=10_000,
        learner=TRANSPARENT_LEARNER,
        cascade=False,
        stream="numbers",
        routing="",
        pace="40/10s",
        call_pace=None,
        share=0.05,
        expert_share=None,
        reviews=None,
        env=None,
        forked=False,
    ):
        """`pace` and `share` limit the labellers, and `reviews` the expert. `env` is for the services.

        A `cascade` makes its calls at `call_pace`, and `routing` holds more keys for that table.
        """
        self.env = {"LABELSIEVE_KAFKA": kafka.bootstrap, "LABELSIEVE_REDIS": redis.url, **(env or {})}
        self.kafka, self.redis = kafka, redis
        self.folder = folder
        self._kind = ForkedSaboteur if forked else Saboteur
        folder.mkdir(parents=True, exist_ok=True)
        self.stream = STREAMS[stream]
        self.stream.write(folder / "events.jsonl", events)
        self.task_file = folder / "task.toml"
        name = f"rig-{uuid.uuid4().hex[:8]}"
        budgets = {"labels": labels, "reviews": reviews or labels, "pace": pace}
        budgets |= {"share": share, "expert_share": expert_share or share / 5, "call_pace": call_pace or pace}
        files = self.stream.prepare(folder)
        tables = TASK.format(
            name=name, rate=rate, learner=learner, stream=self.stream, files=files, **budgets
        )
        self.paid = []
        """For each label that the endpoint gave: what it was shown, which run asked, and when."""
        self.endpoint = Endpoint(self._sell_label) if cascade else None
        if self.endpoint:
            tables += CASCADE.format(url=self.endpoint.url, routing=routing, **budgets)
        self.task_file.write_text(tables)
        self.task = Task.load(self.task_file)
        self.store = RedisStore(redis.url, name)
        self.learners = [self.service("learner", f"learner-{number}") for number in (1, 2)]
        self.simulators = [self.service("labeller-sim"), self.service("expert-sim")]
        self.producer = self.service("producer")
        self.llm_labellers = [self.service("llm-labeller")] if cascade else []
        self.services = [*self.learners, *self.simulators, *self.llm_labellers, self.producer]
        self.versions = set()
        """The time and the model version of each report that was seen."""
        self._stopped = threading.Event()

    def service(self, kind, name=None):
        env = self.env | {"PYTHONPATH": str(ROOT)}
        return self._kind(self.folder, name or kind, ["serve", kind, "--task", self.task_file], env)

    def __enter__(self):
        threading.Thread(target=self._watch_versions, daemon=True).start()
        if self.endpoint:
            self.endpoint.__enter__()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for service in self.services:
            service.kill()
        if self.endpoint:
            self.endpoint.__exit__()

    def topic(self, name):
        return f"{self.task.name}.{name}"

    def new_event(self, rng):
        """Like those of the stream. `rng` is a `random.Random`."""
        return self.stream.event(rng.choice(CLASSES), rng)

    def start(self, *, wait=True):
        """Start whatever is not running and, unless told otherwise, wait until the whole loop turns."""
        for service in self.services:
            if not service.running:
                service.start(wait=False)
        if wait:
            self.wait_for_progress()

    def status(self):
        with suppress(StoreError):
            return read_status(self.task, self.store)

    def total(self, name):
        """A counter, or 0 while Redis is away."""
        return getattr(status.totals, name) if (status := self.status()) else 0

    def wait_for_progress(self):
        """Every service is healthy, and new events are scored and new answers learned."""
        for service in self.services:
            service.wait_ready()
        before = until(self.status, "Redis").totals

        def progressed():
            for service in self.services:
                assert service.running, service.log_text()
            return (
                self.total("events") > before.events
                and self.total("labeller_answers") > before.labeller_answers
            )

        until(progressed, "new events and answers")

    def wait_for_a_decision(self):
        """The language model decides a new event."""

        def decided():
            found = read_values(self.kafka.bootstrap, self.topic("predictions"))
            return len({str(p["position"]) for p in found if p["source"] == "llm"})

        before = decided()
        until(lambda: decided() > before, "the language model to decide an event")

    def trainer(self):
        """The running replica that took over last."""

        def took_over(learner):
            lines = [line for line in learner.log_text().splitlines() if "took over as trainer" in line]
            return json.loads(lines[-1])["time"] if lines else ""

        return max((learner for learner in self.learners if learner.running), key=took_over)

    def _sell_label(self, shown):
        self.paid.append((json.dumps(shown), len(self.llm_labellers[0].exits), time.monotonic()))
        return self.stream.likeliest(shown)

    def _watch_versions(self):
        while not self._stopped.wait(0.5):
            if (status := self.status()) and status.report and status.report.model_version:
                self.versions.add((status.report.at, status.report.model_version))
