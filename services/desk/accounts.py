"""Who may use the desk. One SQLite file, which the desk and `labelsieve user` share."""

import hashlib
import hmac
import os
import re
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, Self

from msgspec import Struct

from labelsieve.core.errors import InputError, StoreError
from labelsieve.core.messages import Role
from labelsieve.ledger.format import check_format
from labelsieve.task import Task

AccountRole = Role | Literal["predictor"]

FORMAT = 1
DATA_VARIABLE = "LABELSIEVE_DESK_DATA"
MIN_PASSWORD_CHARS = 10
SESSION_SECONDS = 14 * 86400
_NAME = re.compile(r"[^\W_][\w.@-]{0,63}")
_SALT_BYTES = 16
_MAX_PROVIDED_NAME = 64

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS accounts (
    folded TEXT PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL, salt BLOB, hash BLOB
);
CREATE TABLE IF NOT EXISTS tokens (
    hash BLOB PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE, expires_at REAL
);
CREATE TABLE IF NOT EXISTS secret (one INTEGER PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS people (
    issuer TEXT, subject TEXT, folded TEXT NOT NULL UNIQUE, name TEXT NOT NULL, present_name TEXT NOT NULL,
    PRIMARY KEY (issuer, subject)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Account(Struct, frozen=True):
    name: str
    role: AccountRole
    script: bool = False
    """Whether the account is for a script, and so has an API token instead of a password."""
    subject: str | None = None
    """The OpenID provider's id for the person, if the account comes from single sign-on."""
    present_name: str | None = None
    """What the provider calls that person. It may change, and `name`, which the ledger records, does not."""

    @property
    def signs_in_with(self) -> Literal["single sign-on", "token", "password"]:
        return "single sign-on" if self.subject else "token" if self.script else "password"


class Identity(Struct, frozen=True):
    """A person as an OpenID provider describes them."""

    issuer: str
    subject: str
    name: str
    role: Role | None


class Accounts:
    """The desk's accounts and sessions.

    Each call reads the file, so a removal takes effect at once. Any thread may call.
    """

    def __init__(self, path: Path, option: str) -> None:
        self.path = path
        self.how_to_add = f"labelsieve user add NAME --role expert {option}"
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        except OSError as error:
            raise StoreError(f"cannot keep accounts in {path}: {error.strerror}") from None
        with self._transaction() as db:
            if found := db.execute("PRAGMA user_version").fetchone()[0]:
                check_format(found, str(path), FORMAT)
            # A file from before single sign-on lacks one table, which an earlier release ignores.
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'people'").fetchone():
                db.executescript(_SCHEMA)
            db.execute("INSERT OR IGNORE INTO secret VALUES (1, ?)", (secrets.token_bytes(),))
            self._secret: bytes = db.execute("SELECT value FROM secret").fetchone()[0]

    @classmethod
    def of_state(cls, state: Path) -> Self:
        return cls(state / "accounts.sqlite", "--state DIR")

    @classmethod
    def of_task(cls, task: Task) -> Self:
        folder = os.environ.get(DATA_VARIABLE) or (
            Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "labelsieve"
        )
        return cls(Path(folder) / f"{task.name}.accounts.sqlite", "--task FILE")

    def sign(self, text: str) -> str:
        """An HMAC of the text under this desk's secret, which stays the same after a restart."""
        return hmac.new(self._secret, _bytes(text), "sha256").hexdigest()[:32]

    def add_person(self, name: str, role: AccountRole, password: str) -> None:
        if len(password) < MIN_PASSWORD_CHARS:
            raise InputError(f"a password needs at least {MIN_PASSWORD_CHARS} characters")
        salt = secrets.token_bytes(_SALT_BYTES)
        hashed = _slow_hash(password, salt)
        with self._transaction() as db:
            _insert(db, name, role, salt, hashed)

    def add_script(self, name: str, role: AccountRole) -> str:
        """Add an account for a script, and return its API token. Only a hash of the token is kept."""
        with self._transaction() as db:
            _insert(db, name, role, None, None)
            return _issue(db, name, expires_at=None)

    def remove(self, name: str) -> None:
        with self._transaction() as db:
            if not db.execute("DELETE FROM accounts WHERE folded = ?", (_fold(name),)).rowcount:
                # The desk shows people from single sign-on by their present name, which several may share.
                alike = " or ".join(
                    repr(one.name)
                    for one in _select(db, "ORDER BY folded")
                    if _fold(name) in (_fold(one.name).partition("#")[0], _fold(one.present_name or one.name))
                )
                raise InputError(f"there is no account {name!r}" + f"; did you mean {alike}?" * bool(alike))

    def all(self) -> list[Account]:
        with self._transaction() as db:
            return _select(db, "ORDER BY folded")

    def sign_in(self, name: str, password: str) -> str | None:
        """A new session's token, if the password is right. An unknown name takes just as long."""
        with self._transaction() as db:
            query = "SELECT salt, hash FROM accounts WHERE folded = ? AND hash IS NOT NULL"
            salt, hashed = db.execute(query, (_fold(name),)).fetchone() or (bytes(_SALT_BYTES), b"")
        if not hmac.compare_digest(_slow_hash(password, salt), hashed):
            return None
        with self._transaction() as db:
            # The account may have been removed, or made anew, while the hash was worked out.
            if db.execute(query, (_fold(name),)).fetchone() != (salt, hashed):
                return None
            return _issue(db, name, expires_at=time.time() + SESSION_SECONDS)

    def sign_in_as(self, person: Identity, seconds: float) -> str | None:
        """A new session's token for somebody whom the provider vouches for, if they have a role.

        The account is named at the first sign-in. Its name has a `#`, so it is never a local account's.
        """
        key = person.issuer, person.subject
        present = re.sub(r"[^\w.@-]+", "_", person.name)[:_MAX_PROVIDED_NAME]
        name = f"{present}#{_hash(repr(key)).hex()[:8]}"
        with self._transaction() as db:
            if known := db.execute(
                "SELECT name FROM people WHERE issuer = ? AND subject = ?", key
            ).fetchone():
                name = known[0]
            if person.role is None:
                # This ends the sessions that they began while they had a role.
                if known:
                    db.execute("DELETE FROM accounts WHERE folded = ?", (_fold(name),))
                return None
            db.execute(
                "INSERT INTO people VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (issuer, subject) DO UPDATE SET present_name = excluded.present_name",
                (*key, _fold(name), name, present),
            )
            db.execute(
                "INSERT INTO accounts VALUES (?, ?, ?, NULL, NULL)"
                " ON CONFLICT (folded) DO UPDATE SET role = excluded.role",
                (_fold(name), name, person.role),
            )
            return _issue(db, name, expires_at=time.time() + seconds)

    def sign_out(self, token: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM tokens WHERE hash = ? AND expires_at IS NOT NULL", (_hash(token),))

    def holder(self, token: str) -> Account | None:
        """The account that a session or an API token belongs to, if any."""
        with self._transaction() as db:
            held = (
                "JOIN tokens ON account = folded"
                " WHERE tokens.hash = ? AND (expires_at IS NULL OR expires_at > ?)"
            )
            return next(iter(_select(db, held, _hash(token), time.time())), None)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as db, db:
                db.execute("PRAGMA foreign_keys = ON")
                yield db
        except sqlite3.Error as error:
            raise StoreError(f"{self.path}: {error}") from None


def _select(db: sqlite3.Connection, clause: str, *values: object) -> list[Account]:
    rows = db.execute(
        "SELECT accounts.name, role, accounts.hash IS NULL AND subject IS NULL, subject, present_name"
        f" FROM accounts LEFT JOIN people USING (folded) {clause}",
        values,
    )
    return [Account(name, role, bool(script), *person) for name, role, script, *person in rows]


def _insert(
    db: sqlite3.Connection, name: str, role: AccountRole, salt: bytes | None, hashed: bytes | None
) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} will not do as a name; use up to 64 letters, digits and . @ _ -")
    try:
        db.execute("INSERT INTO accounts VALUES (?, ?, ?, ?, ?)", (_fold(name), name, role, salt, hashed))
    except sqlite3.IntegrityError:
        raise InputError(
            f"{name!r} has an account; remove it first, to change its role or password"
        ) from None


def _issue(db: sqlite3.Connection, name: str, *, expires_at: float | None) -> str:
    db.execute("DELETE FROM tokens WHERE expires_at < ?", (time.time(),))
    token = secrets.token_hex()
    db.execute("INSERT INTO tokens VALUES (?, ?, ?)", (_hash(token), _fold(name), expires_at))
    return token


def _fold(name: str) -> str:
    return _bytes(name).decode().strip().casefold()


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _hash(token: str) -> bytes:
    """Hash a token. It is random and long, so a fast hash is enough."""
    return hashlib.sha256(_bytes(token)).digest()


def _slow_hash(password: str, salt: bytes) -> bytes:
    # One of OWASP's settings for scrypt: 16 MiB, five times over.
    return hashlib.scrypt(_bytes(password), salt=salt, n=2**14, r=8, p=5)
