"""Finding a pretrained model's files, on the Hugging Face hub or in a folder."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from labelsieve.core.errors import TaskError

Files = Mapping[str, Path | bytes]
"""All that an encoder needs to run, by file name: each file's place on disk, or its content."""

GRAPH, SETTINGS = "model.onnx", "encoder.json"
"""The two files that every encoder has: its ONNX graph, and how to feed that graph and read its output."""
DIGEST = "@sha256-"
"""Separates a folder's path from the digest of its files, as "@" separates a hub name from its commit."""


@dataclass(frozen=True, slots=True)
class ModelFolder:
    """A folder that holds a model: the user's own, or the hub's copy of one commit."""

    path: Path
    name: str
    """A hub name with its commit, or the folder's path as it was given."""
    is_local: bool
    expected_digest: str = ""

    @classmethod
    def find(cls, name: str, patterns: Sequence[str]) -> "ModelFolder":
        """Locate a folder, or download the files that match `patterns` from a hub name with any @revision."""
        name, _, digest = name.partition(DIGEST)
        if (path := Path(name).expanduser()).is_dir():
            return cls(path, name, True, digest)
        if digest or path.exists() or name.startswith((".", "/", "~")):
            raise TaskError(
                f"encoder {name!r} is not a folder: there is none at {path.absolute()}. "
                "If it was moved, set learner.encoder in the task file to its new place"
            )
        path = _download(name, patterns)
        return cls(path, f"{name.partition('@')[0]}@{path.name}", False)

    @property
    def source(self) -> str:
        """The name by which another process, in any directory, finds the same files."""
        return str(self.path.absolute()) if self.is_local else self.name

    def fetch(self, *patterns: str) -> None:
        """Download further files of the same commit."""
        if not self.is_local:
            # The hub's client warns if nothing matches, and every model has one of these two.
            _download(self.name, (*patterns, "config.json", "modules.json"))

    def settings(self, file: str, kind: Any = dict[str, Any]) -> Any:
        """The content of a JSON file, which is empty if there is no such file."""
        path = self.path / file
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind) if path.is_file() else kind()
        except msgspec.DecodeError as error:
            raise TaskError(f"encoder: {path}: {error}") from None

    def graph(self, file: str) -> dict[str, Path]:
        """An ONNX file under the name `GRAPH`, with its external weights. It is empty if there is none."""
        self.fetch(f"onnx/{file}*")
        for path in (self.path / "onnx" / file, self.path / file):
            if path.is_file():
                return {GRAPH: path} | {each.name: each for each in sorted(path.parent.glob(f"{file}?*"))}
        return {}

    def all_files(self) -> list[Path]:
        found = (path for path in sorted(self.path.rglob("*")) if path.is_file())
        return [path for path in found if not str(path.relative_to(self.path)).startswith(".")]

    def pinned_name(self, files: Iterable[Path | bytes]) -> str:
        """A name under which anyone gets the same model. A folder's name has the digest of these files."""
        if not self.is_local:
            return self.name
        if self.expected_digest not in ("", digest := digest_of(files)):
            raise TaskError(
                f"encoder {self.name!r} now holds another model than {DIGEST[1:]}{self.expected_digest}"
            )
        return self.name + DIGEST + digest


def content(file: Path | bytes) -> bytes:
    return file if isinstance(file, bytes) else file.read_bytes()


def digest_of(files: Iterable[Path | bytes]) -> str:
    digest = hashlib.sha256()
    for each in files:
        if isinstance(each, bytes):
            digest.update(hashlib.sha256(each).digest())
        elif each.is_file():
            with each.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _download(name: str, patterns: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    repository, at, revision = name.partition("@")
    if at and not revision:
        raise TaskError(f"encoder {name!r} has no revision after its @")
    try:
        with disable_progress_bars():
            return Path(snapshot_download(repository, revision=revision or None, allow_patterns=[*patterns]))
    except (OSError, ValueError) as error:
        raise TaskError(
            f"encoder {name!r} is not a folder, and the Hugging Face hub did not give it "
            f"({type(error).__name__}); check the name, {'the revision, ' * bool(at)}and the connection"
        ) from error
