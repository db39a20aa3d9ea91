"""The simulated labeller."""

from labelsieve.streaming.simulator import serve_simulator
from labelsieve.task import Task

DEFAULT_PORT = 8002


def serve(task: Task) -> None:
    serve_simulator(task, "labeller", DEFAULT_PORT)
