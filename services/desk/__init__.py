"""The desk: a web service at which people and scripts answer a task's questions."""

from labelsieve.task import Task


def serve(task: Task) -> None:
    # Imported here, as `labelsieve run` and `labelsieve user` use this package with no Kafka or Redis.
    from .streamed import serve_streamed

    serve_streamed(task)
