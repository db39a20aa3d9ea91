"""The files that `labelsieve run` has read events from, as a store remembers them."""

import hashlib
import io
from pathlib import Path

import msgspec
from msgspec import structs

from labelsieve.core.errors import InputError
from labelsieve.core.image_files import image_files
from labelsieve.core.messages import Event
from labelsieve.inputs.fields import as_paths
from labelsieve.inputs.files import read_file
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.erasure import Matcher
from labelsieve.ledger.store import Store
from labelsieve.task import Input
from labelsieve.training.purge import Remaining

_BLOCK_BYTES = 1 << 20


class _KnownFile(msgspec.Struct):
    source: str
    size: int
    digest: str
    path: str = ""
    """Where it was last read. Formats 1 and 2 did not store that."""


def source_name(store: Store, path: Path) -> str:
    """The name under which a file's rows are counted.

    A file is recognised by its content, so it keeps its name when it is moved or when rows are added.
    """
    known = _known_files(store)
    digests, digest = {}, hashlib.sha256()
    with io.BytesIO(_listing(path)) if path.is_dir() else path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        for stop in sorted({size, *(found.size for found in known if found.size < size)}):
            while block := file.read(min(_BLOCK_BYTES, stop - file.tell())):
                digest.update(block)
            digests[stop] = digest.hexdigest()
    for found in known:
        if digests.get(found.size) == found.digest:
            found.size, found.digest = size, digests[size]
            break
    else:
        # Format 1 knew a file only by its name, so the first file of each name keeps that form.
        taken = any(other.source == f"file:{path.name}" for other in known)
        known.append(found := _KnownFile(f"file:{path.name}" + f":{len(known)}" * taken, size, digests[size]))
    found.path = str(path.resolve())
    store.put({"files": msgspec.json.encode(known)})
    return found.source


def match_files(store: Store, spec: Input, matcher: Matcher) -> list[Remaining]:
    """Show the matcher every row of every file, read so far or not. Returns those that cannot be read."""
    # The condition may be about a field that is dropped as the rows are read.
    schema = Schema(structs.replace(spec, drop=(), ignore=(*as_paths(spec.ignore), *as_paths(spec.drop))))
    unreadable = []
    for path in dict.fromkeys(Path(known.path) for known in _known_files(store) if known.path):
        try:
            for chunk in read_file(path, schema):
                for name, record in zip(chunk.events.ids, chunk.events.records, strict=True):
                    matcher.take(Event(name, record), raw=True)
        except InputError as error:
            why = str(error).removeprefix(f"{path}: ")
            unreadable.append(Remaining(str(path), None, f"its unread rows were not searched ({why})"))
    return unreadable


def _listing(folder: Path) -> bytes:
    """What stands for the content of a folder of images: a line with the name and the size of each."""
    lines = (f"{file.relative_to(folder).as_posix()} {file.stat().st_size}\n" for file in image_files(folder))
    return "".join(lines).encode()


def _known_files(store: Store) -> list[_KnownFile]:
    return msgspec.json.decode(store.get("files") or b"[]", type=list[_KnownFile])
