"""The store that the services share, in Redis. Each write is one atomic Lua script."""

import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from labelsieve.core.entries import Entry
from labelsieve.core.errors import FencedError
from labelsieve.ledger.format import FORMAT, check_format, decode_entry, encode_entry
from labelsieve.ledger.store import PAGE, Span, Store
from labelsieve.stores.redis_client import check_sizes, connect, redis_errors
from labelsieve.stores.redis_files import rewrite_files

SHORTLISTS, DEFERRALS = "shortlists", "deferrals"
"""The names of the lists in which scorers leave events for the trainer."""
MAX_WAITING_MESSAGES = 64
LOCK_SECONDS = 60
"""A lock that is not renewed for this long is free again, so a crash leaves none behind."""
_KEYS = ("named", "ledger", "index", "counters", "sources")

_PRELUDE = """
local named, ledger, index, counters, sources = unpack(KEYS)
local function fenced() return redis.call('HGET', named, 'trainer') ~= ARGV[1] end
"""
# ARGV: the writer's token, the ledger's expected length, the number of entries, the (key, entry) pairs, and
# the (counter, amount) pairs.
_APPEND = """
if fenced() then return 0 end
local after, count, length = tonumber(ARGV[2]), tonumber(ARGV[3]), redis.call('HLEN', ledger)
if length ~= after then
  local repeated = count > 0 and length == after + count
    and redis.call('HGET', ledger, length) == ARGV[3 + 2 * count]
  return repeated and 1 or 0
end
for i = 1, count do
  local key = ARGV[2 + 2 * i]
  redis.call('HSET', ledger, after + i, ARGV[3 + 2 * i])
  redis.call('HSET', index, key, (redis.call('HGET', index, key) or '') .. ' ' .. (after + i))
end
for i = 4 + 2 * count, #ARGV, 2 do redis.call('HINCRBY', counters, ARGV[i], ARGV[i + 1]) end
return 1
"""
_PUT = """
if fenced() then return 0 end
redis.call('HSET', named, unpack(ARGV, 2))
return 1
"""
_REPLACE = """
if fenced() then return 0 end
for i = 2, #ARGV, 2 do
  if redis.call('HEXISTS', ledger, ARGV[i]) == 0 then return 0 end
  redis.call('HSET', ledger, ARGV[i], ARGV[i + 1])
end
return 1
"""
# ARGV: the writer's token, the format, and the (counter, amount) pairs.
_UPGRADE = """
if fenced() then return 0 end
redis.call('HSET', named, 'format', ARGV[2])
for i = 3, #ARGV, 2 do redis.call('HINCRBY', counters, ARGV[i], ARGV[i + 1]) end
return 1
"""

# KEYS: the originals, and then their copies in the same order.
_COPY = """
if fenced() then return 0 end
for i = 1, #KEYS / 2 do redis.call('COPY', KEYS[i], KEYS[i + #KEYS / 2], 'REPLACE') end
return 1
"""

# ARGV: the source, the start, the stop, and the (counter, amount) pairs.
_COUNT = """
local start, stop = tonumber(ARGV[2]), tonumber(ARGV[3])
local new = stop - math.max(start, tonumber(redis.call('HGET', sources, ARGV[1]) or 0))
if new <= 0 then return redis.call('HSETNX', sources, ARGV[1], ARGV[3]) end
redis.call('HSET', sources, ARGV[1], ARGV[3])
for i = 4, #ARGV, 2 do
  redis.call('HINCRBY', counters, ARGV[i], math.floor(ARGV[i + 1] * new / (stop - start)))
end
return 1
"""


class RedisStore(Store):
    """A task's ledger, counters and model in Redis.

    Threads may share an instance. No call is retried, so the caller decides what a failure means.
    """

    def __init__(self, url: str, task: str, *, password: str | None = None) -> None:
        self._client = connect(url, password)
        self._token = uuid.uuid4().hex
        self._prefix = f"labelsieve:{{{task}}}:"
        self._keys = [self._prefix + name for name in _KEYS]
        self._named, self._ledger, self._index, self._counters, self._sources = self._keys
        self._append, self._put, self._count, self._copy, self._upgrade = (
            self._client.register_script(_PRELUDE + script)
            for script in (_APPEND, _PUT, _COUNT, _COPY, _UPGRADE)
        )
        self._replace = self._client.register_script(_PRELUDE + _REPLACE)

    def format(self) -> int:
        return check_format(int(self.get("format") or FORMAT), "Redis")

    def keep_copy(self, name: str) -> None:
        self._fenced(self._copy, also=[f"{self._prefix}{name}:{key}" for key in _KEYS])

    def copied(self, copy: str, name: str) -> bytes | None:
        with redis_errors():
            trainer, value = self._client.hmget(f"{self._prefix}{copy}:named", ["trainer", name])
        return (value or b"") if trainer else None

    def drop_copy(self, name: str) -> None:
        with redis_errors():
            self._client.delete(*(f"{self._prefix}{name}:{key}" for key in _KEYS))

    def upgrade(self, counts: Mapping[str, int], version: int) -> None:
        self._fenced(self._upgrade, version, *_flat(counts))

    def now(self) -> float:
        with redis_errors():
            seconds, microseconds = self._client.time()
        return float(seconds + microseconds / 1e6)

    def take_over(self) -> None:
        check_format(int(self.claim("format", b"%d" % FORMAT)), "Redis")
        with redis_errors():
            self._client.hset(self._named, "trainer", self._token)
        self._client.stay_on_this_server()

    def append(self, entries: Sequence[Entry], counts: Mapping[str, int], *, after: int) -> None:
        rows = chain.from_iterable((entry.key, encode_entry(entry)) for entry in entries)
        self._fenced(self._append, after, len(entries), *rows, *_flat(counts))

    def replace(self, entries: Mapping[int, Entry]) -> None:
        self._fenced(self._replace, *_flat({str(n): encode_entry(entry) for n, entry in entries.items()}))

    def scrub(self) -> str | None:
        with redis_errors():
            self._client.delete(self._prefix + SHORTLISTS, self._prefix + DEFERRALS)
            return rewrite_files(self._client)

    def length(self) -> int:
        with redis_errors():
            return int(self._client.hlen(self._ledger))

    def read(self, after: int, limit: int = PAGE) -> list[Entry]:
        return self._entries(range(after + 1, min(after + limit, self.length()) + 1))

    def about(self, keys: Collection[str]) -> dict[str, list[Entry]]:
        if not keys:
            return {}
        with redis_errors():
            numbers = [(listed or b"").split() for listed in self._client.hmget(self._index, list(keys))]
        entries = iter(self._entries(list(chain.from_iterable(numbers))))
        return {key: [next(entries) for _ in listed] for key, listed in zip(keys, numbers, strict=True)}

    def count(self, span: Span) -> None:
        with redis_errors():
            self._count(self._keys, [span.source, span.start, span.stop, *_flat(span.counts)])

    def reached(self, source: str) -> int | None:
        with redis_errors():
            reached = self._client.hget(self._sources, source)
        return None if reached is None else int(reached)

    def sources(self) -> dict[str, int]:
        """The offset that counting has reached, for every source."""
        return self._numbers(self._sources)

    def counters(self) -> dict[str, int]:
        return self._numbers(self._counters)

    def put(self, values: Mapping[str, bytes]) -> None:
        check_sizes(self._client, values)
        self._fenced(self._put, *_flat(values))

    def get(self, name: str) -> bytes | None:
        with redis_errors():
            value: bytes | None = self._client.hget(self._named, name)
        return value

    def names(self, prefix: str) -> list[str]:
        with redis_errors():
            return [
                name for name in map(bytes.decode, self._client.hkeys(self._named)) if name.startswith(prefix)
            ]

    def claim(self, name: str, value: bytes) -> bytes:
        with redis_errors():
            self._client.hsetnx(self._named, name, value)
        return self.get(name) or value

    def post(self, inbox: str, message: bytes) -> None:
        """Leave a message for the trainer. If it falls behind, the oldest are dropped."""
        key = self._prefix + inbox
        # A pipeline's errors quote their arguments, which would put events in the log.
        with redis_errors():
            if self._client.rpush(key, message) > MAX_WAITING_MESSAGES:
                self._client.ltrim(key, -MAX_WAITING_MESSAGES, -1)

    def collect(self, inbox: str) -> list[bytes]:
        with redis_errors():
            return self._client.lpop(self._prefix + inbox, MAX_WAITING_MESSAGES) or []

    @contextmanager
    def locked(self, job: str) -> Iterator[Callable[[], None]]:
        """Wait until no other process runs this job. Call the yielded function to keep the lock."""
        lock = self._client.lock(f"{self._prefix}lock:{job}", timeout=LOCK_SECONDS, thread_local=False)
        with redis_errors(), lock:
            yield lock.reacquire

    def close(self) -> None:
        self._client.close()

    def _numbers(self, key: str) -> dict[str, int]:
        with redis_errors():
            return {name.decode(): int(value) for name, value in self._client.hgetall(key).items()}

    def _entries(self, numbers: Sequence[Any]) -> list[Entry]:
        with redis_errors():
            stored = self._client.hmget(self._ledger, list(numbers)) if numbers else []
        if None in stored:
            raise FencedError("the ledger has gone back in time")
        return [decode_entry.decode(entry) for entry in stored]

    def _fenced(self, script: Any, *arguments: Any, also: Sequence[str] = ()) -> None:
        with redis_errors():
            if not script([*self._keys, *also], [self._token, *arguments]):
                raise FencedError("another trainer took over, or Redis has lost what this one wrote")


def _flat(values: Mapping[str, Any]) -> list[Any]:
    return list(chain.from_iterable(values.items()))
