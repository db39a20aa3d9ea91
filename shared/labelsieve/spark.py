"""Scoring a Spark DataFrame with a model file. Install labelsieve on the executors as on the driver."""

import hashlib
import io
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from threadpoolctl import threadpool_limits

from labelsieve.core.errors import InputError
from labelsieve.inputs.frames import Frame
from labelsieve.serving.exported_model import ModelFile
from labelsieve.serving.prediction_list import columns_of, to_table
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.release import Release

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_loaded: dict[str, Release] = {}
"""In a worker, the latest model by its digest. Spark keeps a worker from one task to the next."""


def predict(
    frame: "DataFrame", model: str | Path, *, explain: int | None = None, probabilities: bool = False
) -> "DataFrame":
    """Return the DataFrame with the columns `label`, `confidence`, `sure` and `unfamiliar` added.

    `model` is a file from `labelsieve models export`. Only the driver reads it, and each worker loads it
    once. `explain` adds that many `reasons`, and `probabilities` adds each class's. A column of the frame
    that has one of these names is kept, with `input_` before its name.
    """
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    loaded = ModelFile.read(Path(model), model)
    loaded.warn_if_old(model)
    release, packed = loaded.release.explaining(explain), Path(model).read_bytes()
    top_classes = len(release.model.classes) if probabilities else release.top_classes
    release = replace(release, top_classes=top_classes)
    _check_columns(release, frame.columns)
    # The frame keeps its own id and the fields that would pass through.
    added = pa.schema(c for c in columns_of(release) if c.name != "id" and not c.metadata)
    # Spark ignores the case of a column's name.
    names = [f"input_{name}" if name.lower() in added.names else name for name in frame.columns]
    result = StructType([*frame.toDF(*names).schema, *from_arrow_schema(added)])
    # Spark broadcasts a function of this size to the executors, so the model travels once to each.
    about = hashlib.sha256(packed).hexdigest(), packed, release.explain, top_classes
    return frame.mapInArrow(partial(_predict_partition, *about, added, names), result)


def _check_columns(release: Release, names: list[str]) -> None:
    """Refuse the wrong frame on the driver, since an executor's error would come later and be buried."""
    schema = release.schema
    missing = schema.missing_columns(names)
    if missing and (not schema.spec.infer or len(missing) == len(schema.feature_paths)):
        raise InputError(f"the model reads {missing[0]!r}, but the columns are {', '.join(names)[:200]}")


def _predict_partition(
    digest: str,
    packed: bytes,
    explain: int,
    top_classes: int,
    added: pa.Schema,
    names: list[str],
    blocks: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    if digest not in _loaded:
        # Spark gives each core its own worker, so an encoder should not start a thread for every core.
        os.environ.setdefault("LOKY_MAX_CPU_COUNT", os.environ.get("OMP_NUM_THREADS", "1"))
        _loaded.clear()
        _loaded[digest] = ModelFile.read(io.BytesIO(packed), "the model file").release
    predictor = Predictor(replace(_loaded[digest], explain=explain, top_classes=top_classes))
    with threadpool_limits(1):
        for block in filter(len, blocks):
            found = to_table(predictor.predict(Frame(pa.table(block), name="a batch of the frame")), added)
            columns = [*block.columns, *(column.combine_chunks() for column in found.columns)]
            yield pa.record_batch(columns, [*names, *added.names])
