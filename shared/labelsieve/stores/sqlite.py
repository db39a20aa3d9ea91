"""The embedded store: one SQLite file in a state folder, or memory."""

import json
import sqlite3
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from labelsieve.core.entries import Entry
from labelsieve.core.errors import FencedError, StoreError
from labelsieve.ledger.format import FORMAT, check_format, decode_entry, encode_entry
from labelsieve.ledger.store import PAGE, Span, Store

FILE_NAME = "labelsieve.sqlite"
LOCK_NAME = "labelsieve.lock"

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS ledger (number INTEGER PRIMARY KEY, key TEXT NOT NULL, entry BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS ledger_by_key ON ledger (key);
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS sources (name TEXT PRIMARY KEY, reached INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS named (name TEXT PRIMARY KEY, value BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class SqliteStore(Store):
    """A task's ledger, counters and model in SQLite. Use each instance from one thread at a time.

    A writer locks the folder, which keeps other writers out and never hinders a reader. Writers that are not
    `exclusive` share the lock, so the newest of them takes over and the others can no longer write.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        clock: Callable[[], float] = time.time,
        create: bool = True,
        exclusive: bool = True,
    ) -> None:
        self._clock = clock
        self._folder, self._exclusive = folder, exclusive
        self._lock: sqlite3.Connection | None = None
        self._token = uuid.uuid4().bytes
        self._where = ":memory:" if folder is None else str(Path(folder) / FILE_NAME)
        if not create and not Path(self._where).is_file():
            raise StoreError(
                f"{folder} holds no state; make one with `labelsieve simulate` or `labelsieve run`"
            )
        with self._errors():
            if folder is not None and create:
                # The ledger holds raw events, which are nobody else's to read.
                Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
                Path(self._where).touch(mode=0o600)
            self._db = sqlite3.connect(self._where, timeout=30, isolation_level=None, check_same_thread=False)
            if not self.format():
                self._db.executescript(_SCHEMA)

    def now(self) -> float:
        return self._clock()

    def lock(self) -> None:
        """Keep other writers out of the folder until this store is closed, or raise StoreError."""
        if self._folder is None or self._lock:
            return
        # The lock is an open transaction on an empty database. That works on every platform, and the
        # operating system releases it if the process dies.
        with self._errors():
            lock = sqlite3.connect(Path(self._folder, LOCK_NAME), timeout=0, check_same_thread=False)
            try:
                begin = "BEGIN EXCLUSIVE" if self._exclusive else "BEGIN; SELECT * FROM sqlite_master"
                lock.executescript(f"PRAGMA journal_mode = OFF; {begin}")
            except sqlite3.Error as error:
                lock.close()
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise StoreError(
                    f"{self._folder} is in use by `labelsieve run`, another command or an open Loop. "
                    "Stop that, and try again. `status`, `export` and `predict` work meanwhile"
                ) from None
        self._lock = lock

    def take_over(self) -> None:
        self.lock()
        with self._transaction():
            self._db.execute("REPLACE INTO named VALUES ('trainer', ?)", (self._token,))

    def append(self, entries: Sequence[Entry], counts: Mapping[str, int], *, after: int) -> None:
        rows = [(after + i, entry.key, encode_entry(entry)) for i, entry in enumerate(entries, 1)]
        with self._transaction():
            self._check_fence()
            if self.length() == after:
                self._db.executemany("INSERT INTO ledger VALUES (?, ?, ?)", rows)
                self._add(counts)
            elif not rows or self._query("SELECT * FROM ledger WHERE number > ?", after) != rows:
                raise FencedError("the ledger is not where this trainer left it")

    def replace(self, entries: Mapping[int, Entry]) -> None:
        rows = [(encode_entry(entry), number) for number, entry in entries.items()]
        with self._transaction():
            self._check_fence()
            self._db.executemany("UPDATE ledger SET entry = ? WHERE number = ?", rows)

    def scrub(self) -> None:
        self._query("VACUUM")

    def length(self) -> int:
        return int(self._query("SELECT coalesce(max(number), 0) FROM ledger")[0][0])

    def read(self, after: int, limit: int = PAGE) -> list[Entry]:
        rows = self._query("SELECT entry FROM ledger WHERE number > ? ORDER BY number LIMIT ?", after, limit)
        return [decode_entry.decode(entry) for (entry,) in rows]

    def about(self, keys: Collection[str]) -> dict[str, list[Entry]]:
        query = "SELECT key, entry FROM ledger WHERE key IN (SELECT value FROM json_each(?)) ORDER BY number"
        found: dict[str, list[Entry]] = {key: [] for key in keys}
        for key, entry in self._query(query, json.dumps(list(found))):
            found[key].append(decode_entry.decode(entry))
        return found

    def count(self, span: Span) -> None:
        with self._transaction():
            reached = self.reached(span.source) or 0
            self._db.execute("REPLACE INTO sources VALUES (?, ?)", (span.source, max(reached, span.stop)))
            if (new := span.stop - max(span.start, reached)) > 0:
                self._add({name: n * new // (span.stop - span.start) for name, n in span.counts.items()})

    def reached(self, source: str) -> int | None:
        rows = self._query("SELECT reached FROM sources WHERE name = ?", source)
        return rows[0][0] if rows else None

    def counters(self) -> dict[str, int]:
        return dict(self._query("SELECT name, value FROM counters"))

    def put(self, values: Mapping[str, bytes]) -> None:
        with self._transaction():
            self._check_fence()
            self._db.executemany("REPLACE INTO named VALUES (?, ?)", values.items())

    def get(self, name: str) -> bytes | None:
        rows = self._query("SELECT value FROM named WHERE name = ?", name)
        return bytes(rows[0][0]) if rows else None

    def names(self, prefix: str) -> list[str]:
        return [name for (name,) in self._query("SELECT name FROM named") if name.startswith(prefix)]

    def claim(self, name: str, value: bytes) -> bytes:
        with self._transaction():
            self._db.execute("INSERT OR IGNORE INTO named VALUES (?, ?)", (name, value))
            return self.get(name) or b""

    def format(self) -> int:
        return check_format(self._query("PRAGMA user_version")[0][0], self._where)

    def keep_copy(self, name: str) -> None:
        copy = self._copy(name)
        partial = copy.with_suffix(".partial")
        with self._errors():
            partial.unlink(missing_ok=True)
            partial.touch(mode=0o600)
            with closing(sqlite3.connect(partial)) as target:
                self._db.backup(target)
            partial.replace(copy)

    def copied(self, copy: str, name: str) -> bytes | None:
        if not self._copy(copy).is_file():
            return None
        with self._errors(), closing(sqlite3.connect(self._copy(copy))) as kept:
            row = kept.execute("SELECT value FROM named WHERE name = ?", (name,)).fetchone()
        return bytes(row[0]) if row else b""

    def drop_copy(self, name: str) -> None:
        with self._errors():
            self._copy(name).unlink(missing_ok=True)

    def upgrade(self, counts: Mapping[str, int], version: int) -> None:
        with self._transaction():
            self._check_fence()
            self._add(counts)
            self._db.execute(f"PRAGMA user_version = {version:d}")

    def close(self) -> None:
        self._db.close()
        if self._lock:
            self._lock.close()

    def _copy(self, name: str) -> Path:
        return Path(self._where).with_suffix(f".{name}.sqlite")

    def _check_fence(self) -> None:
        if self.get("trainer") != self._token:
            raise FencedError(f"another process has taken over {self._where}")

    def _add(self, counts: Mapping[str, int]) -> None:
        self._db.executemany(
            "INSERT INTO counters VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
            counts.items(),
        )

    def _query(self, sql: str, *values: object) -> list[Any]:
        with self._errors():
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            # SQLite calls a write that finds no room a "disk I/O error".
            unwritten = getattr(error, "sqlite_errorcode", 0) & 0xFF in (
                sqlite3.SQLITE_IOERR,
                sqlite3.SQLITE_FULL,
            )
            hint = "; the disk may be full. What was saved before is safe: make room, and go on" * unwritten
            raise StoreError(f"{self._where}: {error}{hint}") from error
