"""The simulated expert."""

from labelsieve.streaming.simulator import serve_simulator
from labelsieve.task import Task

DEFAULT_PORT = 8003


def serve(task: Task) -> None:
    serve_simulator(task, "expert", DEFAULT_PORT)
