"""What the calls of one process group share: its team, its pending operations, and its end."""

import atexit
import threading
import time
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from tutti import _completer, _core
from tutti._meeting import Meeting, subteam_id

from tutti_torch.errors import backend_error
from tutti_torch.streams import OnStream

if TYPE_CHECKING:
    from tutti_torch.operation import Operation
    from tutti_torch.plain_work import PlainWork
    from tutti_torch.work import Work

# How long a group that is being closed waits for messages that nobody waited for, in seconds.
MESSAGE_GRACE = 1.0
# Ranks come to a GPU at about the same time, so the store is asked only at first.
MAX_CENSUS_QUERIES = 16

_communicators: "weakref.WeakKeyDictionary[Communicator, None]" = weakref.WeakKeyDictionary()


def operations_of(pending: "dict[Operation | PlainWork, None]") -> "list[Operation]":
    entries: list[Any] = list(pending)
    return list(dict.fromkeys(getattr(entry, "_operation", entry) for entry in entries))


class Job:
    """What a group shares with the groups that are made from it."""

    def __init__(self, team: _core.Team, store: Any) -> None:
        self.completer = _completer.Completer(team)
        self._store = store
        self._queries: dict[int, int] = {}
        self._shared: set[int] = set()

    def shares_gpu(self, index: int) -> bool:
        """Whether another rank of the job is known to use this GPU too."""
        queries = self._queries.get(index, 0)
        if index not in self._shared and queries < MAX_CENSUS_QUERIES:
            self._queries[index] = queries + 1
            key = f"gpu/{torch.cuda.get_device_properties(index).uuid}"
            if self._store.add(key, int(queries == 0)) > 1:
                self._shared.add(index)
        return index in self._shared


class Communicator:
    def __init__(
        self,
        team: _core.Team,
        job: Job,
        job_ranks: Sequence[int],
        global_ranks: Sequence[int],
        timeout: float,
    ) -> None:
        """For each rank, job_ranks has its rank in the job's first team."""
        self.team, self.job, self.timeout = team, job, timeout
        self.job_ranks, self.global_ranks = job_ranks, global_ranks
        self.rank, self.size = team.place()
        self.identity = 0  # the same on its ranks, and different for their other groups
        self.name = "tutti"  # of the backend
        self.device_types: Sequence[str] = ("cpu", "cuda")
        self.bound_device: torch.device | None = None
        self.calls = 0
        # In the order of their calls; apart, since a barrier looks only at the former.
        self.collectives: dict[Operation | PlainWork, None] = {}
        self.messages: dict[Operation | PlainWork, None] = {}
        self.lock = threading.Lock()  # for what plain work makes late
        self.batch: list[Work] | None = None  # while coalescing
        self.engines: dict[tuple[int, int], int] = {}  # by device and stream
        self.abort_hooks: dict[int, Callable[[], None]] = {}
        self._side_streams: dict[int, torch.cuda.Stream] = {}
        _communicators[self] = None

    @staticmethod
    def connect(
        store: Any, rank: int, global_ranks: Sequence[int], timeout: float, call: str
    ) -> "Communicator":
        """Makes a job, with connections and threads of its own."""
        size = len(global_ranks)
        try:
            meeting = Meeting(store, rank, size, timeout)
            team = _core.start(rank, size, meeting, timeout, "TORCH")
        except _core.Failure as failure:
            raise backend_error(call, failure, rank, global_ranks) from None
        job = Job(team, dist.PrefixStore(meeting.prefix, store))
        return Communicator(team, job, range(size), global_ranks, timeout)

    def subgroup(self, ranks: Sequence[int], name: str, timeout: float) -> "Communicator":
        """Only `ranks` of this group call it, all with one name that is new to them."""
        members = [self.job_ranks[rank] for rank in ranks]
        global_ranks, rank = [self.global_ranks[rank] for rank in ranks], ranks.index(self.rank)
        identity = subteam_id(self.identity, name)
        try:
            team = self.team.subteam(array("Q", members).tobytes(), rank, identity, timeout)
        except _core.Failure as failure:
            status, reason = failure.args
            named = _core.Failure(status, f"could not make a group: {reason}")
            raise backend_error("new_group", named, rank, global_ranks) from None
        group = Communicator(team, self.job, members, global_ranks, timeout)
        group.identity, group.name, group.device_types = identity, self.name, self.device_types
        return group

    def error(self, operation: str, failure: _core.Failure) -> Exception:
        """The exception for a failure. The first that fails the team runs the abort hooks."""
        if self.abort_hooks and self.has_failed():
            self._run_abort_hooks()
        return backend_error(operation, failure, self.rank, self.global_ranks)

    def _run_abort_hooks(self) -> None:
        hooks, self.abort_hooks = self.abort_hooks, {}
        for hook in hooks.values():
            hook()

    def has_failed(self) -> bool:
        try:
            return self.team.error() is not None
        except _core.Failure:
            return False

    def check(self, operation: str) -> None:
        """Raises once the group is closed, and in a forked child."""
        try:
            self.team.check()
        except _core.Failure as failure:
            raise self.error(operation, failure) from None

    def engine(self, operation: str, stream: "torch.cuda.Stream") -> int:
        key = (stream.device_index, stream.cuda_stream)
        if key not in self.engines:
            try:
                with OnStream(stream):  # the default stream's handle does not name its GPU
                    self.engines.setdefault(key, self.team.engine(key[1]))
            except _core.Failure as failure:
                raise self.error(operation, failure) from None
        return self.engines[key]

    def side_stream(self, index: int) -> "torch.cuda.Stream":
        # PyTorch hands out the same few streams again and again; programs seldom take urgent ones.
        if index not in self._side_streams:
            self._side_streams.setdefault(index, torch.cuda.Stream(index, priority=-1))
        return self._side_streams[index]

    def abort(self, reason: str) -> None:
        self.team.abort(reason)
        self.close()

    def retire(self, reason: str) -> None:
        """Closes without waiting for other ranks. Only pending work makes that a failure."""
        if not all(operation.poll() for operation in [*self.collectives, *self.messages]):
            self.team.abort(reason)
        self.close()

    def close(self) -> None:
        """Takes no more calls, and waits for the pending ones."""
        if self.team.is_inherited():
            return
        self.team.close()
        for operation in operations_of(self.collectives):
            operation.join()
        for operation in operations_of(self.messages):
            if operation.is_ordered:
                operation.join(self.timeout)
        deadline = time.monotonic() + MESSAGE_GRACE
        for operation in operations_of(self.messages):
            if not operation.join(deadline - time.monotonic()) and not operation.cancel():
                self.team.abort("the group was destroyed with a message unmatched")
            operation.join()
        self.job.completer.drain()


@atexit.register
def _close_all() -> None:
    _completer.end_at_exit([(group.team, group.close) for group in _communicators])
