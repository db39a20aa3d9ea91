"""What every service does first: logs, the /health and /metrics pages, and the topics."""

import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest

from labelsieve.core.errors import TaskError
from labelsieve.kafka.topics import Topics, ensure_topics, watch_topics
from labelsieve.runtime.health import Health
from labelsieve.runtime.logs import start_logging
from labelsieve.runtime.settings import listen_address
from labelsieve.runtime.tracing import start_tracing
from labelsieve.task import Task


@dataclass(frozen=True, slots=True)
class Host:
    """What a running service has: its name, its task, the task's topics, its health and its metrics."""

    service: str
    task: Task
    topics: Topics
    health: Health
    metrics: CollectorRegistry

    @classmethod
    def of(cls, service: str, task: Task) -> "Host":
        """Start logging and tracing, and make the service's health and its metrics."""
        start_logging(service, task.name)
        start_tracing(service, task.name)
        health, metrics = Health(), CollectorRegistry()
        ProcessCollector(registry=metrics)
        healthy = Gauge(
            "labelsieve_healthy", "1 while the service makes progress.", ["task", "service"], registry=metrics
        )
        healthy.labels(task.name, service).set_function(lambda: not health.problems())
        return cls(service, task, Topics(task), health, metrics)

    def page(self, path: str) -> tuple[int, str, bytes]:
        """The status, content type and body of /health, /live or /metrics. The metrics may wait for Redis."""
        if path == "/metrics":
            return 200, CONTENT_TYPE_LATEST, generate_latest(self.metrics)
        if path == "/health":
            problems = self.health.problems()
            body = msgspec.json.encode({"healthy": not problems, "problems": problems})
            return 503 if problems else 200, "application/json", body
        if path == "/live":
            return 200 if self.health.is_alive() else 503, "text/plain", b""
        return 404, "text/plain", b"The pages are /health, /live and /metrics.\n"


def start_host(service: str, task: Task, default_port: int) -> Host:
    """Serve /health and /metrics from a thread, and return once the task's topics exist."""
    host = Host.of(service, task)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    class MonitoringHandler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            # A scraper that gives up would otherwise put a traceback among the JSON logs.
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            status, content_type, body = host.page(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    address = listen_address(default_port)
    try:
        server = ThreadingHTTPServer(address, MonitoringHandler)
    except OSError as error:
        raise TaskError(
            f"cannot listen on {address[0]}:{address[1]} ({error.strerror}); set LABELSIEVE_PORT"
        ) from None
    threading.Thread(target=server.serve_forever, name="pages", daemon=True).start()
    host = replace(host, topics=ensure_topics(task, host.health))
    watch_topics(task, host.topics, host.health)
    return host
