"""All of fine-tuning but PyTorch's own part, which tests/interop/test_pytorch.py covers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from labelsieve import Loop, Predictor, Task
from labelsieve.core.errors import TaskError
from labelsieve.core.messages import Vote
from labelsieve.features import pretrained, torch_jobs
from labelsieve.learners import make_learner
from labelsieve.learners.base import Case
from labelsieve.learners.tuning import tuner
from labelsieve.serving.exported_model import ModelFile
from tests.support.learning import events
from tests.support.loops import release_of
from tests.support.tiny_models import CLASSES, is_running, jobs, sentence_folder, texts
from tests.support.waiting import until


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_jobs, "is_installed", lambda: True)
    monkeypatch.setattr(tuner, "JOB", "tests.support.tiny_models:tune")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    encoder = str(sentence_folder(tmp_path / "model"))
    return {"encoder": encoder, "fine_tune": True, "classifiers": ["gaussian-process"]}


def taught(options, records, said, audited=0):
    learner, batch = make_learner("sieve", options, np.random.default_rng(0)), events(records)
    cases = [
        Case(str(n), batch.take([n]), 0, (Vote("ann", s),), audited=n < audited) for n, s in enumerate(said)
    ]
    learner.learn(cases, CLASSES)
    learner.finish()
    return learner


def accuracy(model):
    records, labels = texts(300, 99)
    return np.mean(np.array(model.classes)[model.probabilities(events(records)).argmax(axis=1)] == labels)


def test_a_better_encoder_is_served_and_judges_no_label(options, tmp_path):
    records, labels = texts(500, 0)
    said = [CLASSES[CLASSES.index(label) - 1] if n % 10 == 0 else label for n, label in enumerate(labels)]
    learner = taught(options, records, said, audited=40)
    frozen = taught({**options, "fine_tune": False}, records, said, audited=40)
    assert accuracy(frozen.model()) < 0.8 < 0.95 < accuracy(learner.model())
    result = learner.insight().tuning
    assert result.is_better
    assert (result.tuned, result.compared) == (pytest.approx(0.9, abs=0.06), pytest.approx(150, abs=5))
    # The tuned encoder would be all but certain of every label.
    ours, theirs = ([each.verdicts()[str(n)].suspicion for n in range(500)] for each in (learner, frozen))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.98
    tuned_on, _, weights = json.loads((tmp_path / "examples.json").read_text())
    assert not {record["text"] for record in records[:40]} & set(tuned_on)
    rows = {record["text"]: n for n, record in enumerate(records)}
    wrong = np.array([rows[text] % 10 == 0 for text in tuned_on])
    assert np.mean(weights, where=wrong) < np.mean(weights, where=~wrong) - 0.1
    seen, audits = [str(rows[text]) for text in tuned_on], list(map(str, range(40)))
    right = [
        np.mean([found[0] == labels[int(key)] for key, found in learner.out_of_sample(keys).items()])
        for keys in (seen, audits)
    ]
    assert right[0] < 0.8 < 0.95 < right[1]


def test_a_tuned_model_runs_no_other_encoder(options, monkeypatch):
    monkeypatch.setattr("labelsieve.learners.classifiers.centroid.MAX_ROWS_PER_CLASS", 1000)
    monkeypatch.setattr("labelsieve.learners.committee.MIN_ROWS_TO_DROP", 1000)
    learner = taught({**options, "classifiers": ["gaussian-process", "centroid"]}, *texts(450, 0))
    assert "centroid" in learner.insight().classifiers
    assert (bool(learner.model().tuned), learner.model().encoders()) == (True, [])


def test_an_encoder_that_only_memorises_its_labels_is_not_served(options):
    learner = taught(options, *texts(500, 0, telling=False))
    assert not learner.insight().tuning.is_better
    assert learner.model().tuned is None


def test_tuning_holds_up_nothing_outlives_its_death_and_is_made_again_after_an_erasure(
    options, tmp_path, monkeypatch
):
    task, state = Task.from_dict({"name": "t", "learner": options}), tmp_path / "state"
    records, labels = texts(450, 0)
    (tmp_path / "hold").touch()
    with Loop(task, state) as loop:
        loop.add_examples(records, labels)
        assert loop.predict(records[:1])
        until(lambda: jobs(tmp_path), "the job")
        assert "being tuned" in loop.status().report.tuning
        os.kill(jobs(tmp_path)[0], signal.SIGKILL)
        until(lambda: loop.predict(records[:1]) and len(jobs(tmp_path)) == 2, "the job")
        (tmp_path / "hold").unlink()
        until(lambda: loop.predict(records[:1]) and release_of(loop).model.tuned, "the job")
        first = release_of(loop).model.tuned.encoder.name
    with Loop(task, state) as loop:
        loop.finish()
        assert (release_of(loop).model.tuned.encoder.name, len(jobs(tmp_path))) == (first, 2)
        assert "is in use" in loop.status().report.tuning
        gone = json.loads((tmp_path / "examples.json").read_text())[0][0]
        old_weights = release_of(loop).model.tuned.encoder.files()["model.onnx"][500:1500]
        loop.maintenance.erase("text", gone)
        assert release_of(loop).model.tuned.encoder.name != first
    assert gone not in json.loads((tmp_path / "examples.json").read_text())[0]
    assert not any(old_weights in file.read_bytes() for file in state.iterdir())
    # A scorer needs neither PyTorch nor the frozen model.
    monkeypatch.undo()
    monkeypatch.setattr(pretrained, "_by_name", {})
    monkeypatch.setattr(pretrained, "_in_use", {})
    (tmp_path / "model/model.onnx").unlink()
    with Predictor(state) as predictor:
        assert accuracy(predictor.release.model) > 0.95
        ModelFile.of(predictor.release, task).save(exported := tmp_path / "tuned.labelsieve")
    assert accuracy(Predictor(exported).release.model) > 0.95


def test_a_job_ends_when_its_parent_is_killed(options, tmp_path):
    (tmp_path / "hold").touch()
    arguments = tuner.JOB, options["encoder"], "", [], [], [], 0
    code = f"from labelsieve.features.torch_jobs import TorchJob; TorchJob(*{arguments!r}).result.result()"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        until(lambda: jobs(tmp_path), "the job")
        parent.kill()
    until(lambda: not is_running(jobs(tmp_path)[0]), "the job")


def test_a_job_that_fails_leaves_the_frozen_model_and_says_why(options, monkeypatch):
    monkeypatch.setattr(tuner, "JOB", "json:loads")
    with Loop(Task.from_dict({"name": "t", "learner": options})) as loop:
        loop.add_examples(*texts(450, 0))
        loop.finish()
        assert "TypeError" in loop.status().report.tuning
        assert accuracy(release_of(loop).model) > 0.5


def test_fine_tuning_says_what_it_needs(options, monkeypatch):
    with pytest.raises(TaskError, match="needs a sentence model"):
        Loop(Task.from_dict({"name": "t", "learner": {"fine_tune": True}}))
    monkeypatch.setattr(torch_jobs, "is_installed", lambda: False)
    with pytest.raises(TaskError, match=r"\[torch\]"):
        Loop(Task.from_dict({"name": "t", "learner": options}))
