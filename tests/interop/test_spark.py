"""`labelsieve.spark` on real PySpark, with two executor processes."""

import importlib
import os
import shutil
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import labelsieve
from tests.support.spark import cluster
from tests.support.tickets import tickets

ROWS, TEAMS = tickets(2000)
TABLE = pa.Table.from_pylist([{"id": n, **row, "label": "old"} for n, row in enumerate(ROWS)])


@pytest.fixture(scope="module")
def spark():
    with cluster(executors=2) as session:
        yield session


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tickets.labelsieve"
    labelsieve.SieveClassifier().fit(ROWS[:200], TEAMS[:200]).export(path)
    return path


@pytest.fixture(scope="module")
def frame(spark, tmp_path_factory):
    pq.write_table(TABLE, path := tmp_path_factory.mktemp("rows") / "rows.parquet")
    return spark.read.parquet(str(path)).repartition(8)


def test_spark_gives_the_local_predictions_and_keeps_every_column(frame, model):
    found = labelsieve.spark.predict(frame, model, explain=1, probabilities=True).orderBy("id").collect()
    local = labelsieve.Predictor(model).predict(TABLE, explain=1)
    assert [row.label for row in found] == [each.label for each in local]
    assert [row.confidence for row in found] == pytest.approx([each.confidence for each in local], abs=2e-4)
    assert [row.reasons[0].value for row in found] == [each.reasons[0].value for each in local]
    assert found[0].probabilities.keys() == set(TEAMS)
    assert [(row.input_label, row.opened) for row in found] == [("old", row["opened"]) for row in ROWS]
    assert labelsieve.spark.predict(frame.filter("id < 0"), model).count() == 0


def test_each_worker_loads_the_model_once_and_needs_no_file(frame, model, tmp_path, monkeypatch):
    predict_partition = labelsieve.spark._predict_partition

    def naming_its_model(*arguments):
        """Runs in a worker, and puts in place of each label the process and the model that gave it."""
        for block in predict_partition(*arguments):
            (release,) = importlib.import_module("labelsieve.spark")._loaded.values()
            mark = vars(release.model).setdefault("mark", uuid.uuid4().hex)
            names = pa.array([f"{os.getppid()} {os.getpid()} {mark}"] * len(block))
            yield block.set_column(block.schema.get_field_index("label"), "label", names)

    shutil.copy(model, copy := tmp_path / model.name)
    with monkeypatch.context() as patch:
        patch.setattr(labelsieve.spark, "_predict_partition", naming_its_model)
        scored = labelsieve.spark.predict(frame, copy)
    copy.unlink()
    executors, workers, models = zip(*(row.label.split() for row in scored.collect()), strict=True)
    assert len(set(executors)) == len(set(workers)) == len(set(models)) == 2 < frame.rdd.getNumPartitions()


def test_the_wrong_frame_is_refused_on_the_driver(spark, frame, model):
    with pytest.raises(labelsieve.InputError, match="the model reads 'body', but the columns are id"):
        labelsieve.spark.predict(spark.range(3), model)
    with pytest.raises(labelsieve.InputError, match=r"score it with labelsieve\.spark\.predict"):
        labelsieve.Predictor(model).predict(frame)
