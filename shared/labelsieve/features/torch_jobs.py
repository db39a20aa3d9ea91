"""Running a function that needs PyTorch in a process of its own.

That process can be stopped at any moment, gives its memory back, and ends when its parent does.
"""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from labelsieve.core.cache import cache_folder
from labelsieve.core.errors import TaskError
from labelsieve.features.model_files import GRAPH, SETTINGS, Files

INSTALL = 'in a clone, run: pip install ".[torch]"'
_PACKAGES = ("onnx", "sentence_transformers", "torch")
_NICENESS = 10

log = logging.getLogger(__name__)


def is_installed() -> bool:
    return all(map(find_spec, _PACKAGES))


class TorchJob:
    """Calls "module:function" with plain arguments. `result` gets the files that the function returns."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self.result: Future[dict[str, bytes]] = Future()
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        request = msgspec.json.encode((function, arguments)) + b"\n"
        threading.Thread(target=self._exchange, args=(request,), name="torch-job", daemon=True).start()

    def stop(self) -> None:
        self._process.kill()

    def _exchange(self, request: bytes) -> None:
        process, reply = self._process, b""
        assert process.stdin
        assert process.stdout
        # The input stays open until the end, because its closing tells the job that this process has died.
        with suppress(OSError), process:
            process.stdin.write(request)
            process.stdin.flush()
            reply = process.stdout.read()
        found: dict[str, bytes] | str = f"its process ended with status {process.wait()}"
        with suppress(msgspec.DecodeError):
            found = msgspec.msgpack.decode(reply, type=dict[str, bytes] | str)
        if isinstance(found, str):
            self.result.set_exception(TaskError(found))
        else:
            self.result.set_result(found)


def converted(name: str, reason: str, function: str, *arguments: Any) -> Files:
    """A model's files as a function of `conversion` makes them. `reason` says why the model needs that."""

    def convert() -> dict[str, bytes]:
        if not is_installed():
            raise TaskError(f"encoder {name!r} needs PyTorch, because {reason}; {INSTALL}")
        log.info("converting %s to ONNX, which is done once", name)
        try:
            return TorchJob(f"labelsieve.features.conversion:{function}", *arguments).result.result()
        except TaskError as error:
            raise TaskError(f"encoder {name!r} is not a usable model: {error}") from None

    return cached(name, convert)


def cached(name: str, make: Callable[[], dict[str, bytes]]) -> Files:
    """The files that `make` gives for a pinned name. They are kept in the cache folder, if it is writable."""
    folder = cache_folder() / "encoders" / hashlib.sha256(name.encode()).hexdigest()[:32]
    if not (folder / SETTINGS).is_file():
        if GRAPH not in (files := make()):
            return files
        draft = None
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            # The folder gets its name only when it is whole, so a crash leaves nothing half written.
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            for file, data in files.items():
                (draft / file).write_bytes(data)
            draft.chmod(0o755)
            draft.rename(folder)
        except OSError:
            if draft:
                shutil.rmtree(draft, ignore_errors=True)
            return files
    return {path.name: path for path in folder.iterdir()}


def _exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(1)


def _serve() -> None:
    # Libraries may print, so the reply gets the standard output to itself.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    function, arguments = msgspec.json.decode(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    module, _, name = function.partition(":")
    try:
        reply = getattr(import_module(module), name)(*arguments)
    except Exception as error:
        reply = f"{type(error).__name__}: {error}"
    output.write(msgspec.msgpack.encode(reply))
    output.close()
    os._exit(0)


if __name__ == "__main__":
    _serve()
