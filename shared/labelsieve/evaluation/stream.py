"""A labelled set as a stream: its order, and the examples that it starts from."""

from collections import Counter
from pathlib import Path

import numpy as np

from labelsieve.errors import InputError, TaskError
from labelsieve.evaluation.datasets import Dataset, load_dataset
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.files import load_file
from labelsieve.inputs.labelled import Labelled
from labelsieve.messages import fingerprint
from labelsieve.task import Task


def load_source(source: str, fields: Fields) -> Dataset:
    """A file, or a dataset if `source` is a bare name."""
    path = Path(source)
    if path.suffix or path.exists() or len(path.parts) > 1:
        return Dataset(load_file(path, fields), None)
    return load_dataset(source)


def arrange(data: Labelled, task: Task) -> tuple[Labelled, list[int]]:
    """The data in the order of the stream, and the rows that serve as examples: the first few of each class."""
    if not any(data.labels):
        raise InputError(
            f"no row has a {task.input.label!r}; name the label's column with input.label or --label"
        )
    if task.simulation.shuffle:
        order = np.random.default_rng([task.seed, 3]).permutation(len(data)).tolist()
        labels, answers = [data.labels[row] for row in order], [data.answers[row] for row in order]
        data = Labelled(data.events.pick(order), labels, answers)
    wanted = Counter(dict.fromkeys(filter(None, set(data.labels)), task.simulation.examples_per_class))
    examples = []
    for row, label in enumerate(data.labels):
        if not wanted.total():
            break
        if label and wanted[label]:
            wanted[label] -= 1
            examples.append(row)
    return data, examples


def simulated_stream(task: Task) -> tuple[Labelled, list[int], list[str]]:
    """What the producer and the simulated labellers agree on: the stream, its examples, and its opaque ids."""
    if task.simulation.data is None:
        raise TaskError("simulation.data: this key is missing; name a labelled file or a dataset")
    data, examples = arrange(load_source(task.simulation.data, Fields(task.input)).train, task)
    return data, examples, [fingerprint(task.name, task.seed, row) for row in range(len(data))]
