"""Apache Kafka's jars, fetched once with Maven."""

import fcntl
import hashlib
import os
import tempfile
from pathlib import Path

from .programs import run_program

_POM = Path(__file__).with_name("pom.xml")


def kafka_classpath() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labelsieve"
    jars = cache / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            _fetch(jars)
    return str(jars / "*")


def _fetch(jars: Path) -> None:
    # Renamed into place, so that an interrupted download is never taken for a whole one.
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        fetched = Path(scratch) / "jars"
        run_program(
            "mvn",
            *("--batch-mode", "--quiet", "--file", _POM, "dependency:copy-dependencies"),
            *("-DincludeScope=runtime", f"-DoutputDirectory={fetched}"),
            purpose="fetch Kafka's jars",
        )
        fetched.rename(jars)
