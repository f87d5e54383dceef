"""Lets the ranks meet through a key-value store that may hold keys of earlier attempts."""

import hashlib
import secrets
import time
from typing import Protocol

from tutti import _core


def subteam_id(parent_id: int, name: str) -> int:
    """A number by which the members of a new team find each other, without asking anyone."""
    digest = hashlib.blake2b(f"{parent_id}/{name}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


class Store(Protocol):
    """The part of torch.distributed.Store that is needed."""

    def set(self, key: str, value: bytes) -> None: ...
    def check(self, keys: list[str]) -> bool: ...
    def get(self, key: str) -> bytes: ...


class Meeting:
    """The store under a new key prefix, the same on all ranks.

    A store outlives restarts and destroyed groups, so any key may be left from an earlier attempt.
    Each rank therefore names a random mailbox, and believes only what rank 0 writes there.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self._store, self._timeout, self._start = store, timeout, time.monotonic()
        secret = secrets.token_hex(8)
        self.prefix = self._follow(secret, rank) if rank else self._lead(secret, size)

    def set(self, key: str, value: bytes) -> None:
        self._store.set(f"{self.prefix}/{key}", value)

    def get(self, key: str) -> bytes | None:
        return self._read(f"{self.prefix}/{key}")

    def _read(self, key: str) -> bytes | None:
        return self._store.get(key) if self._store.check([key]) else None

    def _pause(self, missing: list[int]) -> None:
        waited = time.monotonic() - self._start
        if waited > self._timeout:
            raise _core.Failure(_core.TIMED_OUT, f"ranks {missing} did not join within the timeout")
        time.sleep(min(0.001 + waited / 8, 0.1))

    def _follow(self, secret: str, rank: int) -> str:
        self._store.set(f"tutti/mailbox/{rank}", secret.encode())
        while (prefix := self._read(f"tutti/{secret}")) is None:
            self._pause([0])
        self._store.set(f"{prefix.decode()}/joined/{rank}", b"")
        return prefix.decode()

    def _lead(self, secret: str, size: int) -> str:
        prefix, missing = f"tutti/job/{secret}", list(range(1, size))
        while missing := [r for r in missing if not self._store.check([f"{prefix}/joined/{r}"])]:
            for rank in missing:
                if mailbox := self._read(f"tutti/mailbox/{rank}"):
                    self._store.set(f"tutti/{mailbox.decode()}", prefix.encode())
            self._pause(missing)
        return prefix
