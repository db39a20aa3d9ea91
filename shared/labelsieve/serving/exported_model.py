"""A release as one file, which predicts anywhere with no store and no network.

It is a ZIP archive of `manifest.json`, the release as a store holds it, and the files of its encoders. All of
that is arrays, text, JSON and ONNX, so loading runs no code from it.
"""

import logging
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
from msgspec import Struct, structs

from labelsieve.core.errors import InputError, LabelsieveError, ModelError
from labelsieve.core.paths import replacing
from labelsieve.ledger.format import FORMAT
from labelsieve.serving.release import Release
from labelsieve.serving.storage import pack, unpack_alone
from labelsieve.task import Task
from labelsieve.task.settings import seconds

SUFFIX = ".labelsieve"
_MANIFEST, _RELEASE = "manifest.json", "release.npz"

log = logging.getLogger(__name__)


class DatedCertificate(Struct, frozen=True):
    """What a model file's sure predictions promise, and until when its task would have counted the audits."""

    precision: float
    classes: dict[str, float]
    """The classes that are certified by themselves, each with its precision."""
    reference: str
    """Who answered the audits."""
    checked_at: float
    expires_at: float


class _Format(Struct):
    """The one key that the manifest of every format will have."""

    format: int


class Manifest(Struct, frozen=True):
    """What a model file says about itself."""

    format: int
    task: str
    version: int
    made_at: float
    classes: tuple[str, ...]
    certificate: DatedCertificate | None
    """None if no prediction of the model is sure."""
    encoders: tuple[tuple[str, str], ...] = ()
    """For each pretrained encoder in the file, the kind of field that it reads and its name."""


@dataclass(frozen=True, slots=True)
class ModelFile:
    """The contents of a model file."""

    manifest: Manifest
    release: Release

    @classmethod
    def of(cls, release: Release, task: Task) -> Self:
        policy, routing, certificate = release.policy, task.routing, None
        if policy.has_threshold and not policy.suspended:
            checked_at = policy.checked_at or release.made_at
            dates = checked_at, checked_at + seconds(task.audit.window)
            certificate = DatedCertificate(routing.precision, routing.classes, routing.reference, *dates)
        about = task.name, release.version, release.made_at, release.model.classes
        return cls(Manifest(FORMAT, *about, certificate), release)

    def save(self, path: Path) -> None:
        """Write the file. A failure leaves any earlier one in place."""
        if path.suffix != SUFFIX:
            raise InputError(f"{path}: a model file's name should end in {SUFFIX}")
        with replacing(path) as partial, partial.open("wb") as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        encoders = [(each, model) for each in self.release.model.encoders() if (model := each.model())]
        manifest = structs.replace(self.manifest, encoders=tuple((e.kind, e.name) for e, _ in encoders))
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
            for number, (_, model) in enumerate(encoders):
                for name, content in model.files().items():
                    archive.writestr(_folder(number) + name, content)
            # The audits' keys are of no use outside the task, and could be tested against a guess.
            archive.writestr(_RELEASE, pack(replace(self.release, audited={})))

    @classmethod
    def read(cls, file: Path | BinaryIO, name: str | Path) -> Self:
        """Load a model file. Any fault in it raises a ModelError that starts with its `name`."""
        from labelsieve.features.pretrained import carried_only  # joblib is slow to import.

        try:
            with zipfile.ZipFile(file) as archive, carried_only():
                # Members are written as they are, so a small file can never fill the memory.
                if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                    raise ValueError("its members are compressed")
                written = archive.read(_MANIFEST)
                if (found := msgspec.json.decode(written, type=_Format).format) > FORMAT:
                    raise ModelError(
                        f"it has format {found}, and this release reads up to {FORMAT}; upgrade labelsieve"
                    )
                manifest = msgspec.json.decode(written, type=Manifest)
                encoders = tuple(_open_encoders(archive, manifest))
                release = replace(unpack_alone(archive.read(_RELEASE)), encoders=encoders)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise ModelError(f"{name}: {error.strerror}") from None
        except LabelsieveError as error:
            raise ModelError(f"{name}: {error}") from None
        except Exception as error:  # zipfile, NumPy and ONNX Runtime each have several, with no common base.
            raise ModelError(f"{name} is damaged, or is no model file ({error}); export it again") from error
        return cls(manifest, release)

    def warn_if_old(self, name: str | Path) -> None:
        if (certificate := self.manifest.certificate) and certificate.expires_at < time.time():
            log.warning(
                "%s was certified on %s, so `sure` holds for events like those of that time. "
                "For today's events, export the model again",
                name,
                day(certificate.checked_at),
            )


def _open_encoders(archive: zipfile.ZipFile, manifest: Manifest) -> Iterator[object]:
    """Load each encoder from memory, so that no member's name is ever taken for a path."""
    from labelsieve.features.space import VECTOR_ENCODERS  # SciPy is slow to import.

    kinds = {each.kind: each for each in VECTOR_ENCODERS}
    for number, (kind, name) in enumerate(manifest.encoders):
        members = (member for member in archive.namelist() if member.startswith(_folder(number)))
        files = {member.removeprefix(_folder(number)): archive.read(member) for member in members}
        yield kinds[kind].open_pretrained(name, files)


def _folder(number: int) -> str:
    return f"encoders/{number}/"


def is_model_file(path: Path) -> bool:
    """Whether a path is meant as a model file, and not as a state folder."""
    return path.is_file() or (path.suffix == SUFFIX and not path.is_dir())


def day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))
