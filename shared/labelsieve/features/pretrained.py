"""What all pretrained encoders share: one instance in each process, a cache of vectors, and ONNX Runtime."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakSet, WeakValueDictionary

import numpy as np
from joblib import cpu_count  # noqa: TID251 (it respects a container's limit, and pickles nothing)
from numpy.typing import NDArray

from labelsieve.core.errors import TaskError
from labelsieve.core.progress import step
from labelsieve.features.model_files import DIGEST, GRAPH, Files, content

Vectors = NDArray[np.float32]
Item = TypeVar("Item", str, bytes)

CACHED_VECTORS = 20_000
PACKAGES = ("huggingface_hub", "onnxruntime", "tokenizers")

_by_name: dict[str, "PretrainedEncoder[Any]"] = {}
"""The encoders that were asked for by name. They stay for the life of the process."""
_in_use: "WeakValueDictionary[str, PretrainedEncoder[Any]]" = WeakValueDictionary()
"""Every encoder by its pinned name. A tuned one is only here, so it goes with the last model that uses it."""
_folders: set[str] = set()
_loading = threading.RLock()
_carried: ContextVar[set[str] | None] = ContextVar("carried", default=None)
"""While a model file is being loaded, the names of the encoders that it has brought so far."""


def key_of(item: str | bytes) -> bytes:
    """The hash under which the vector of a text or an image is cached and stored."""
    data = item.encode(errors="replace") if isinstance(item, str) else item
    return hashlib.blake2b(data, digest_size=16).digest()


class StoredVectors:
    """Vectors that were computed earlier and are kept outside the encoder's cache, by `key_of`."""

    def __init__(self) -> None:
        self.vectors: dict[bytes, NDArray[Any]] = {}


class PretrainedEncoder(ABC, Generic[Item]):
    """Gives each text or image a vector that depends on nothing else in its batch. Threads may share one."""

    probe: ClassVar[Any]
    """An input whose vector tells this model from any other."""
    width: int

    def __init__(self, name: str, files: Files) -> None:
        self.name = name
        """The name with its commit or digest, so that whoever loads it gets the same model."""
        self._files = files
        # Each core takes whole runs, because the matrices within a run are too small to share out.
        self._cores = ThreadPoolExecutor(cpu_count(), "encoding")
        self._cache: OrderedDict[bytes, NDArray[Any]] = OrderedDict()
        self._sources: WeakSet[StoredVectors] = WeakSet()
        self._lock = threading.Lock()

    def files(self) -> dict[str, bytes]:
        """All that `from_files` needs to make this encoder again, with no network and no PyTorch."""
        return {name: content(file) for name, file in self._files.items()}

    def add_source(self, kept: StoredVectors) -> None:
        """Look up vectors among these too, for as long as their owner keeps them."""
        with self._lock:
            self._sources.add(kept)

    def keep(self, items: Sequence[Item], kept: StoredVectors) -> None:
        """Add the vectors of these items to `kept`."""
        new = {key: item for item in items if (key := key_of(item)) not in kept.vectors}
        kept.vectors.update(zip(new, self.encode(list(new.values())).astype(np.float16), strict=True))

    def encode(self, items: Sequence[Item]) -> Vectors:
        """One row of length 1 for each item."""
        keys = list(map(key_of, items))
        with self._lock:
            sources = [self._cache, *(kept.vectors for kept in self._sources)]
            known = {key: source[key] for source in sources for key in keys if key in source}
        missing = {key: item for key, item in zip(keys, items, strict=True) if key not in known}
        if missing:
            # Vectors are rounded to the precision in which they are stored, so storing changes nothing.
            embedded = unit(self._embed(list(missing.values()))).astype(np.float16)
            known.update(zip(missing, map(np.copy, embedded), strict=True))
        with self._lock:
            for key in keys:
                if key in missing or key in self._cache:
                    self._cache[key] = known[key]
                    self._cache.move_to_end(key)
            while len(self._cache) > CACHED_VECTORS:
                self._cache.popitem(last=False)
        return np.array([known[key] for key in keys], dtype=np.float32).reshape(len(keys), self.width)

    def clear_cache(self) -> None:
        with self._lock:
            self._cache.clear()

    @abstractmethod
    def _embed(self, items: list[Item]) -> Vectors:
        """Run the model. The rows may have any length."""


Encoder = TypeVar("Encoder", bound=PretrainedEncoder[Any])


def is_installed(*others: str) -> bool:
    """Whether the packages that run a pretrained encoder are there, and these others too."""
    return all(map(find_spec, (*PACKAGES, *others)))


def look_in(folder: str) -> None:
    """Note a folder that a task names as an encoder, in case a stored model's encoder was moved there."""
    _folders.add(folder.partition("#")[0])


def shared_encoder(name: str, find: Callable[[str], tuple[str, Files]], kind: Callable[..., Encoder]) -> Any:
    """The process's one encoder of this name. `find` gives its pinned name and its files, if it is new."""
    # Loading one encoder may take a minute, and must not hold up those that are ready.
    if found := _by_name.get(name) or _in_use.get(name):
        return found
    with _loading:
        if (found := _by_name.get(name)) is None:
            check_installed(name)
            with step(f"Loading {name}"):
                found = _by_name[name] = from_files(*_find_even_if_moved(name, find), kind)
        return found


@contextmanager
def carried_only() -> Iterator[None]:
    """Within this, a model may name only those encoders that are made from the files that came with it."""
    token = _carried.set(set())
    try:
        yield
    finally:
        _carried.reset(token)


def check_carried(name: str) -> None:
    """Under `carried_only`, refuse an encoder that would have to come from the hub or from a folder."""
    if (carried := _carried.get()) is not None and name not in carried:
        raise TaskError(
            f"it needs the encoder {name[:200]!r} but does not hold it, and nothing is downloaded for a "
            "model file; export it again"
        )


def in_use(name: str) -> Any:
    """The encoder with this pinned name, or None unless it is loaded. A model file must bring its own."""
    return _in_use.get(name) if _carried.get() is None else None


def from_files(name: str, files: Files, kind: Callable[..., Encoder]) -> Encoder:
    """Make an encoder from the result of its `files`. Its name finds it for as long as anyone holds it."""
    # Without its graph, an encoder is fetched by its library.
    if (carried := _carried.get()) is not None and GRAPH in files:
        carried.add(name)
    check_carried(name)
    with _loading:
        found: Any = _in_use.get(name)
        if found is None:
            check_installed(name)
            try:
                found = _in_use[name] = kind(name, files)
            except Exception as error:  # onnxruntime's errors have no narrower base
                raise TaskError(f"encoder {name!r} is not a usable model: {error}") from error
        encoder: Encoder = found
        return encoder


def open_session(files: Files) -> Any:
    """An ONNX Runtime session for the graph among these files. Each of its runs takes one core."""
    import onnxruntime

    options, graph = onnxruntime.SessionOptions(), files[GRAPH]
    options.intra_op_num_threads = 1
    if isinstance(graph, bytes) and (
        external := {n: content(f) for n, f in files.items() if ".onnx" in n[:-1]}
    ):
        sizes = list(map(len, external.values()))
        options.add_external_initializers_from_files_in_memory([*external], [*external.values()], sizes)
    source = graph if isinstance(graph, bytes) else str(graph)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def unit(vectors: NDArray[Any]) -> Vectors:
    """Scale each row to length 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), dtype=np.float32)


def check_installed(name: str, *others: str) -> None:
    if not is_installed(*others):
        raise TaskError(f'encoder {name!r} needs an extra; in a clone, run: pip install ".[embeddings]"')


def _find_even_if_moved(name: str, find: Callable[[str], tuple[str, Files]]) -> tuple[str, Files]:
    """A stored model names its folder with a digest. If that is gone, try the folders that tasks name."""
    place, _, digest = name.partition(DIGEST)
    if not digest or Path(place).expanduser().is_dir():
        return find(name)
    for folder in sorted(_folders):
        with suppress(TaskError):
            return find(folder + DIGEST + digest)
    raise TaskError(
        f"the encoder's folder {place} is gone; if it was moved, set learner.encoder in the task file to its "
        "new place, and give that file to the command"
    )
