"""Predicting every row of a file, or of many Parquet files, in order and in level memory.

This process reads blocks of rows and hands them to one worker for each core. It reads on only as results
are taken, so the memory does not depend on the number of rows.
"""

import glob
import multiprocessing
import os
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Generic, Self, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from joblib import cpu_count  # noqa: TID251 (it respects a container's limit, and pickles nothing)
from threadpoolctl import threadpool_limits

from labelsieve.core.batch import Batch, in_parts
from labelsieve.core.errors import InputError, LabelsieveError, TaskError
from labelsieve.core.image_files import holds_images
from labelsieve.core.messages import Prediction
from labelsieve.inputs.files import naming, read_file
from labelsieve.inputs.files.parquet import parquet_blocks
from labelsieve.inputs.frames import Frame
from labelsieve.inputs.schema import Schema
from labelsieve.serving.exported_model import ModelFile
from labelsieve.serving.predictor import Predictor

T = TypeVar("T")
Encode = Callable[[list[Prediction]], T]
"""Turns a block's predictions into what is written. It runs in the workers, so it must be importable."""

PARQUET = ".parquet"
SECONDS_ALONE = 1.0
"""Workers take about this long to start, so they start only if the job is still running by then."""
BLOCKS_PER_WORKER = 4
"""How many blocks may be on their way for each worker, so that none waits while another's is slow."""
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Scored(Generic[T]):
    """The predictions for some consecutive rows of one file."""

    path: Path
    rows: int
    encoded: T
    warning: str | None
    """Says which of the model's features none of these rows has."""


@dataclass(frozen=True, slots=True)
class InputFiles:
    """The files that a path names: itself, the Parquet files under a folder, or those that match a glob."""

    paths: list[Path]
    folder: Path | None
    """The folder that holds them all, or None if the path named one file."""

    @classmethod
    def find(cls, source: str) -> Self:
        path = Path(source)
        if not path.is_dir() and (path.exists() or not glob.has_magic(source)):
            return cls([path], None)
        folder = next(part for part in (path, *path.parents) if part.is_dir())
        matches = [path] if path.is_dir() else map(Path, glob.glob(source, recursive=True))  # noqa: PTH207
        found = {file for match in matches for file in (match.rglob("*") if match.is_dir() else [match])}
        # Spark and Hive keep their own files, and unfinished work, under names that start with "_" or ".".
        paths = [
            file
            for file in sorted(found)
            if file.suffix.lower() == PARQUET
            and file.is_file()
            and not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
        ]
        if not paths and path.is_dir() and holds_images(path):
            return cls([path], None)
        if not paths:
            raise InputError(f"{source}: there are no {PARQUET} files or images there")
        return cls(paths, folder)

    @property
    def are_parquet(self) -> bool:
        return self.paths[0].suffix.lower() == PARQUET and self.paths[0].is_file()

    def count_rows(self) -> int | None:
        """How many rows there are, if the format says so. This also finds a broken file before the work."""
        if not self.are_parquet:
            return None
        rows = 0
        for path in self.paths:
            with naming(path):
                rows += pq.read_metadata(path).num_rows
        return rows


def predict_files(
    model: ModelFile, files: InputFiles, encode: Encode[T], workers: int | None = None
) -> Iterator[Scored[T]]:
    """Predict the files' rows in order, a block at a time."""
    predictor, workers, started = Predictor(model.release), workers or cpu_count(), monotonic()
    if not files.are_parquet:
        for chunk in read_file(path := files.paths[0], model.release.schema, warn=False):
            yield from (_predict(predictor, path, part, encode) for part in in_parts(chunk.events))
        return
    frames = _frames(files, model.release.schema)
    for frame in frames:
        if workers > 1 and monotonic() - started > SECONDS_ALONE:
            yield from _in_workers(model, chain([frame], frames), encode, workers)
        else:
            yield _predict_frame(predictor, frame, encode)


def _frames(files: InputFiles, schema: Schema) -> Iterator[Frame]:
    """The files' rows in blocks. A folder called "key=value" gives its files that column, as in Hive."""
    for path in files.paths:
        folders = (part.partition("=") for part in path.parts[:-1]) if files.folder else ()
        keys = {
            unquote(key): None if value == _HIVE_NULL else unquote(value)
            for key, is_key, value in folders
            if is_key
        }
        with naming(path):
            used, rows = set(schema.used_columns([*pq.read_schema(path).names, *keys])), 0
            for block in parquet_blocks(path, wanted=used):
                for key in (key for key in keys if key in used and key not in block.schema.names):
                    block = block.append_column(key, pa.repeat(pa.scalar(keys[key], pa.string()), len(block)))
                yield Frame(pa.table(block), name=str(path), rows_before=rows, folder=path.parent)
                rows += len(block)


def _predict(predictor: Predictor, path: Path, events: Batch, encode: Encode[T]) -> Scored[T]:
    release = predictor.release
    warning = release.schema.lacks(events, release.features) if events.features else None
    if warning and release.schema.named:
        known = {path.partition(".")[0] for path in release.schema.paths} | release.schema.paths
        if new := [key for key in events.records[0] if key not in known]:
            warning += f"; the model does not know {', '.join(map(repr, new[:5]))}"
    return Scored(path, len(events), encode(predictor.predict_batch(events)), warning)


def _predict_frame(predictor: Predictor, frame: Frame, encode: Encode[T]) -> Scored[T]:
    return _predict(predictor, Path(frame.name), predictor.read(frame, warn=False), encode)


def _in_workers(
    model: ModelFile, frames: Iterable[Frame], encode: Encode[T], workers: int
) -> Iterator[Scored[T]]:
    waiting: deque[Future[Scored[T]]] = deque()
    with tempfile.TemporaryDirectory(prefix="labelsieve-") as folder:
        try:
            model.save(path := Path(folder) / "model.labelsieve")
        except TaskError:  # Its encoder runs in PyTorch, which uses every core by itself.
            yield from (_predict_frame(Predictor(model.release), frame, encode) for frame in frames)
            return
        # A forked process would inherit the locks of Arrow's and ONNX Runtime's threads.
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (path,))
        try:
            for frame in frames:
                waiting.append(pool.submit(_predict_in_worker, frame, encode))
                if len(waiting) >= BLOCKS_PER_WORKER * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except BrokenProcessPool:
            raise LabelsieveError(
                "a worker was ended, perhaps for lack of memory; try fewer --workers"
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)


_predictor = Predictor(None)
"""In a worker, the predictor of the job."""


def _start_worker(path: Path) -> None:
    global _predictor
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # An encoder would otherwise start a thread for every core.
    _predictor = Predictor(ModelFile.read(path, path).release)
    threadpool_limits(1)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _predict_in_worker(frame: Frame, encode: Encode[T]) -> Scored[T]:
    return _predict_frame(_predictor, frame, encode)
