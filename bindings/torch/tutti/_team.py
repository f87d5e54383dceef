"""A team: its blocking and nonblocking calls, its subteams and its end."""

import atexit
import collections
import contextlib
import operator
import weakref
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tutti import _completer, _core
from tutti._arrays import Array, Memory, readable, writable
from tutti._collectives import Collectives
from tutti._meeting import subteam_id
from tutti._request import Error, Received, Request

_teams: "weakref.WeakKeyDictionary[Team, None]" = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def public_errors() -> Iterator[None]:
    try:
        yield
    except _core.Failure as failure:
        raise Error(*failure.args) from None


class Nonblocking(Collectives[Request]):
    def __init__(self, team: "Team") -> None:
        self._team, self.rank, self.size = team, team.rank, team.size

    def _submit(self, arguments: tuple[Any, ...], arrays: object) -> Request:
        handle, timeout = self._team._handle, self._team.timeout or 0
        return self._team._start(lambda owner: handle.post(*arguments, timeout, 0, owner), arrays)


class Team(Collectives[None]):
    """Comes from init(), subteam() or split(). All its ranks call collectives in the same order."""

    timeout: float | None
    """The seconds after which a collective or a blocking message fails. It may be changed."""

    def __init__(self, handle: _core.Team, timeout: float | None, parent: "Team | None") -> None:
        self._handle, self.timeout = handle, timeout
        self.rank, self.size = handle.place()
        self._completer: _completer.Completer = (
            parent._completer if parent else _completer.Completer(handle)
        )
        self._job_ranks: Sequence[int] = range(self.size)
        self._id = 0
        self._subteams: collections.Counter[tuple[int, ...]] = collections.Counter()
        self._pending: set[Request] = set()
        _teams[self] = None

    def __repr__(self) -> str:
        return f"<tutti.Team: rank {self.rank} of {self.size}>"

    def _submit(self, arguments: tuple[Any, ...], arrays: object) -> None:
        try:
            self._handle.run(*arguments, self.timeout or 0)  # type: ignore[call-arg]
        except _core.Failure as failure:
            raise Error(*failure.args) from None

    def _start(self, post: Callable[[Request], _core.Request], arrays: object) -> Request:
        with public_errors():
            request = Request(post, arrays, self._pending)
        self._completer.start()
        return request

    @property
    def nonblocking(self) -> Collectives[Request]:
        """The same collectives, which return a Request at once."""
        return Nonblocking(self)

    # ---- Messages ----

    def _message(self, receives: bool, memory: Memory, peer: int, tag: int) -> Request:
        if not 0 <= (tag := operator.index(tag)) < 1 << 64:
            raise ValueError(f"the tag is {tag}, and must be from 0 to 2**64 - 1")
        message = (receives, memory.address, memory.nbytes, memory.kind, peer, tag, False)
        return self._start(lambda owner: self._handle.message(*message, owner), memory)

    def isend(self, data: Array, to: int, *, tag: int = 0) -> Request:
        return self._message(False, readable(data), self._checked_rank("to", to), tag)

    def irecv(self, out: Array, source: int | None = None, *, tag: int = 0) -> Request:
        """From any rank, without `source`. `out` may be longer than the message."""
        peer = _core.ANY_SOURCE if source is None else self._checked_rank("source", source)
        return self._message(True, writable(out), peer, tag)

    def send(self, data: Array, to: int, *, tag: int = 0) -> None:
        """May wait for the receive. If it times out or is interrupted, it fails the team."""
        self._finish(self.isend(data, to, tag=tag))

    def recv(self, out: Array, source: int | None = None, *, tag: int = 0) -> Received:
        """If it times out or is interrupted before a message has matched it, it is taken back."""
        return self._finish(self.irecv(out, source, tag=tag))

    def _finish(self, request: Request) -> Received:
        try:
            return request.wait(self.timeout)
        finally:
            if not request.poll() and not request.cancel():
                self.abort("it gave up a message")

    # ---- Subteams ----

    def subteam(self, ranks: Sequence[int]) -> "Team":
        """A team of these ranks, in this order. They call this, and the others do not."""
        members = tuple(self._checked_rank("a rank", rank) for rank in ranks)
        if self.rank not in members or len(set(members)) < len(members):
            raise ValueError(f"{list(members)} must hold rank {self.rank}, and no rank twice")
        self._subteams[members] += 1
        new_id = subteam_id(self._id, f"{members} {self._subteams[members]}")
        job_ranks = array("Q", [self._job_ranks[rank] for rank in members])
        with public_errors():
            handle = self._handle.subteam(
                job_ranks.tobytes(), members.index(self.rank), new_id, self.timeout or 0
            )
        team = Team(handle, self.timeout, self)
        team._job_ranks, team._id = job_ranks, new_id
        return team

    def split(self, color: int, key: int = 0) -> "Team":
        """All ranks call this. Those of one color make a team, in the order of their keys."""
        pairs = array("q", [0, 0] * self.size)
        self.allgather(array("q", [color, key]), pairs)
        ranks = [rank for rank in range(self.size) if pairs[2 * rank] == color]
        return self.subteam(sorted(ranks, key=lambda rank: pairs[2 * rank + 1]))

    # ---- The end ----

    def abort(self, reason: str) -> None:
        """Fails the team on every rank, and with it all its pending requests."""
        self._handle.abort(reason)

    def close(self) -> None:
        """Cancels the pending receives, and waits for the other requests. Subteams live on."""
        if not self._handle.is_inherited():
            self._handle.close()
            pending = list(self._pending)
            for request in pending:
                request.cancel()
            for request in pending:
                with contextlib.suppress(Error):
                    request.wait()

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(error, SystemExit):
            self.abort(f"it raised {type(error).__name__}")
        self.close()


@atexit.register
def _close_all() -> None:
    _completer.end_at_exit([(team._handle, team.close) for team in _teams])
