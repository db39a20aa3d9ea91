"""Fine-tuning in the learner service, which is killed while it tunes and again afterwards."""

import json
import sys
import uuid
from contextlib import closing
from pathlib import Path

from deploy.stack import Service
from labelsieve.serving.storage import load_model
from labelsieve.stores.redis import RedisStore
from tests.support.tiny_models import is_running, jobs, sentence_folder, texts
from tests.support.topics import read_values, write_topic
from tests.support.waiting import until

TASK = """
name = "{name}"
examples = "examples.jsonl"

[learner]
encoder = "model"
fine_tune = true
classifiers = ["gaussian-process"]
"""
WITH_THE_TINY_TUNER = """
from labelsieve.features import torch_jobs
from labelsieve.learners.tuning import tuner
from labelsieve_services.cli import main
torch_jobs.is_installed, tuner.JOB = lambda: True, "tests.support.tiny_models:tune"
main()
"""


class Learner(Service):
    def _prepare(self):
        return [sys.executable, "-c", WITH_THE_TINY_TUNER, *self._args]


def test_tuning_holds_up_no_answer_and_survives_kills(kafka_server, redis_server, tmp_path):
    sentence_folder(tmp_path / "model")
    rows = (json.dumps({**record, "label": label}) for record, label in zip(*texts(450, 0), strict=True))
    (tmp_path / "examples.jsonl").write_text("\n".join(rows))
    name, kafka = f"tuned-{uuid.uuid4().hex[:8]}", kafka_server.bootstrap
    (task := tmp_path / "task.toml").write_text(TASK.format(name=name))
    env = {"LABELSIEVE_KAFKA": kafka, "LABELSIEVE_REDIS": redis_server.url}
    env["PYTHONPATH"] = str(Path(__file__).parents[2])
    learner = Learner(tmp_path, "learner", ["serve", "learner", "--task", task], env)

    def accuracy(seed):
        records, labels = texts(200, seed)
        write_topic(kafka, f"{name}.events", records)

        def predicted():
            found = {each["id"]: each["label"] for each in read_values(kafka, f"{name}.predictions")}
            return all(record["id"] in found for record in records) and found

        found = until(predicted, "predictions")
        return sum(found[record["id"]] == label for record, label in zip(records, labels, strict=True)) / 200

    (tmp_path / "hold").touch()
    with learner, closing(RedisStore(redis_server.url, name)) as store:
        until(lambda: jobs(tmp_path) and load_model(store), "the first job")
        assert accuracy(1) < 0.8
        question, before = (
            until(lambda: read_values(kafka, f"{name}.questions"), "a question")[0],
            store.length(),
        )
        write_topic(kafka, f"{name}.answers", [{"question": question["id"], "labeller": "ann", "label": "a"}])
        until(lambda: load_model(store).entry > before, "the answer to be learned while the job is held")
        learner.kill()
        until(lambda: not is_running(jobs(tmp_path)[0]), "the job to end")
        (tmp_path / "hold").unlink()
        learner.start()
        until(lambda: load_model(store).model.tuned and store.get("tuned_encoder"), "the tuned model")
        version = load_model(store).version
        learner.kill()
        learner.start()
        until(lambda: load_model(store).version > version, "a new model")
        assert (accuracy(2) > 0.95, len(jobs(tmp_path))) == (True, 2)
