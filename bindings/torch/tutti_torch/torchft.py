"""Tutti as the process group of a torchft Manager."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from torchft.process_group import ProcessGroupWrapper
from tutti import _core

from tutti_torch.communicator import Communicator
from tutti_torch.errors import backend_error
from tutti_torch.groups import make_group


class _QuietWork(dist.Work):  # type: ignore[misc]
    """Leaves a failure to errored(). `work` is None if the group had failed before."""

    def __init__(self, work: Any, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self._work, self._tensors = work, tensors

    def wait(self, timeout: Any = None) -> bool:
        with contextlib.suppress(dist.DistBackendError):
            return self._work is None or bool(self._work.wait(timeout))
        return False

    def block_current_stream(self, timeout: Any = None) -> None:
        if self._work is not None:
            self._work.synchronize()

    synchronize = block_current_stream

    def get_future(self) -> Any:
        tensors = self._tensors
        if self._work is not None:
            return self._work.get_future().then(lambda _: tensors)
        future = torch.futures.Future()
        future.set_result(tensors)
        return future


class ProcessGroupTutti(ProcessGroupWrapper):  # type: ignore[misc]
    """Takes the place of torchft.ProcessGroupGloo or ProcessGroupNCCL."""

    _pg: Any

    def _create_pg(self, store: Any, rank: int, world_size: int) -> Any:
        seconds = self._timeout.total_seconds()
        communicator = Communicator.connect(store, rank, range(world_size), seconds, "configure")
        return make_group(communicator, store)

    def getBackendName(self) -> str:
        return "torchft-tutti"

    def allreduce(self, tensors: list[torch.Tensor], opts: Any) -> Any:
        """Fails as with NCCL, since torchft's DDP cannot bear an error during a backward pass."""
        try:
            return _QuietWork(super().allreduce(tensors, opts), tensors)
        except dist.DistBackendError:
            if self.errored() is None:
                raise
            return _QuietWork(None, tensors)

    def errored(self) -> Exception | None:
        """The manager asks before it commits a step."""
        group = self._pg.communicator if self._pg else None
        if group is None or not group.has_failed():
            return None
        failure = _core.Failure(_core.NOT_FOUND, group.team.error())
        return backend_error("a collective", failure, group.rank, group.global_ranks)

    def abort(self, errored: bool = True) -> None:
        if errored:
            super().abort(errored)
        else:  # a new quorum, which is no failure
            self.shutdown()

    def shutdown(self) -> None:
        group, self._pg = self._pg, None
        if group:
            group.communicator.retire("torchft has replaced the process group")
