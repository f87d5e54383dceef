"""A group whose members can be exchanged, for init_process_group(enable_reconfigure=True)."""

import os
import secrets
import socket
from typing import Any, NoReturn

import torch.distributed as dist
from tutti import _core

from tutti_torch.communicator import Communicator, Job
from tutti_torch.process_group import ProcessGroup
from tutti_torch.work import FINISHED


class _AbsentTeam:
    """Stands for the team until the first reconfigure(), and refuses to communicate."""

    def __init__(self, rank: int, size: int, timeout: float) -> None:
        self._place, self._alone = (rank, size), _core.start(0, 1, None, timeout, "TORCH")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._alone, name)

    def place(self) -> tuple[int, int]:
        return self._place

    def check(self, *args: Any) -> NoReturn:
        raise _core.Failure(_core.NOT_FOUND, "the group has no members until it is reconfigured")

    run = post = message = subteam = check


def unconnected(store: Any, rank: int, size: int, timeout: float) -> Communicator:
    team: Any = _AbsentTeam(rank, size, timeout)
    return Communicator(team, Job(team, store), range(size), range(size), timeout)


class Reconfigurable(ProcessGroup):
    """Each configuration is a job of its own, whose ranks meet in the group's store."""

    def __init__(self, communicator: Communicator, store: Any) -> None:
        super().__init__(communicator, store)
        self._handle = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(8)}"
        self._used_ids: set[int] = set()

    def getRank(self) -> int:
        return self.communicator.rank

    def getSize(self) -> int:
        return self.communicator.size

    @property
    def supports_reconfigure(self) -> bool:
        return self.foreign is None

    def get_reconfigure_handle(self) -> str:
        return self._handle

    def reconfigure(self, opts: Any) -> Any:
        """Has ended when it returns. After an error the group can be reconfigured again."""
        handles = opts.handles if isinstance(opts.handles, list) else sorted(opts.handles)
        if not self.supports_reconfigure:
            raise RuntimeError("Tutti: a group with several backends cannot be reconfigured")
        if self._handle not in handles or len(set(handles)) < len(handles):
            raise ValueError("Tutti: the handles must all differ, and include this rank's")
        if opts.uuid in self._used_ids:
            raise ValueError(f"Tutti: the group has been reconfigured with uuid {opts.uuid} before")
        self._used_ids.add(opts.uuid)

        old, ranks = self.communicator, range(len(handles))
        old.retire("the process group is being reconfigured")
        store = dist.PrefixStore(f"reconfigure/{opts.uuid}", self._store)
        seconds = opts.timeout.total_seconds() if opts.timeout else old.timeout
        new = Communicator.connect(
            store, handles.index(self._handle), ranks, seconds, "reconfigure"
        )
        for setting in ("name", "device_types", "bound_device", "timeout", "abort_hooks"):
            setattr(new, setting, getattr(old, setting))
        self.communicator = self.backend.communicator = new
        if self in (tables := dist.distributed_c10d._world.pg_group_ranks):
            tables[self] = {rank: rank for rank in ranks}
        return FINISHED
