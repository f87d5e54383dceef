"""The handle on a nonblocking call, and the library's errors."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tutti import _core


class Error(RuntimeError):
    """The library refused a call, or a team has failed. `status` is a ucc_status_t."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


class Received(NamedTuple):
    source: int
    nbytes: int


class Request:
    """Goes on in the background, and keeps its arrays until it has ended, even if it is dropped."""

    def __init__(
        self, post: Callable[["Request"], _core.Request], arrays: object, pending: "set[Request]"
    ) -> None:
        self._arrays, self._pending = arrays, pending
        self._handle: _core.Request | None = None
        self._handle = post(self)
        pending.add(self)
        self.poll()

    def _ends_within(self, seconds: float) -> bool:
        if has_ended := self._handle is not None and self._handle.wait(seconds):
            self._arrays = None
            self._pending.discard(self)
        return has_ended

    def poll(self) -> bool:
        """Whether it has ended, so that wait() would return or raise at once."""
        return self._ends_within(0)

    def wait(self, timeout: float | None = None) -> Received:
        """Raises TimeoutError after `timeout` seconds; the request then goes on.

        The result means something only for a receive.
        """
        if not self._ends_within(math.inf if timeout is None else timeout) or not self._handle:
            raise TimeoutError(f"the request was still running after {timeout} s")
        try:
            return Received(*self._handle.result())
        except _core.Failure as failure:
            status, reason = failure.args
            cancelled = status == _core.NOT_FOUND
            raise Error(status, "the receive was cancelled" if cancelled else reason) from None

    def cancel(self) -> bool:
        """Takes back a receive that no message has matched. False for anything else."""
        return self._handle is not None and self._handle.cancel()
