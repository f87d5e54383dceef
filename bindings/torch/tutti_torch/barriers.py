"""The calls that wait for other ranks or for other work, and move no data."""

import time
from typing import Any

import torch
import torch.distributed as dist
from tutti import _core

from tutti_torch import messages
from tutti_torch.call import Call
from tutti_torch.communicator import Communicator, operations_of
from tutti_torch.errors import USER_TAGS
from tutti_torch.operation import Operation
from tutti_torch.work import Work


def barrier(group: Communicator, opts: Any) -> Work:
    """As with Gloo and NCCL, a rank's earlier collectives have ended when its barrier has."""
    with Call(group, "barrier", (), (), opts) as call:
        pending = operations_of(group.collectives)
        for operation in pending:
            if operation.is_on_stream:
                operation.join()
        call.operation.earlier = [operation for operation in pending if not operation.is_on_stream]
        gpus = {index for index, _ in list(group.engines)}
        if group.bound_device and group.bound_device.type == "cuda":
            gpus.add(group.bound_device.index)
        for index in gpus:
            torch.cuda.current_stream(index).synchronize()
        call.post(_core.BARRIER)
    return call.work


def start_coalescing(group: Communicator) -> None:
    group.check("coalescing")
    if group.batch is not None:
        raise RuntimeError("Tutti: this group is already coalescing")
    group.batch = []


def end_coalescing(group: Communicator) -> Work:
    if group.batch is None:
        raise RuntimeError("Tutti: this group is not coalescing")
    parts, group.batch = group.batch, None
    with Call(group, "coalesced", (), ()) as call:
        call.operation.earlier = [part._operation for part in parts]
    call.work.parts = parts
    return call.work


def _signal(group: Communicator, name: str, peer: int) -> Operation:
    with Call(group, name, (), ()) as call:
        messages.post(call.operation, torch.empty(0, device="cpu"), peer, USER_TAGS)
    return call.operation


def _collect_ranks(group: Communicator, seconds: float, wait_all_ranks: bool) -> None:
    deadline = time.monotonic() + seconds
    receives = {peer: _signal(group, "recv", peer) for peer in range(1, group.size)}
    late = [
        peer
        for peer, receive in receives.items()
        if not receive.join(deadline - time.monotonic()) or receive.error
    ]
    if not late:
        for send in [_signal(group, "send", peer) for peer in receives]:
            Work(send, []).wait()
        return
    late, cause = late if wait_all_ranks else late[:1], receives[late[0]].error

    def verdict(ranks: list[int]) -> str:
        listed = f"Rank{'s' if wait_all_ranks else ''} {', '.join(map(str, ranks))}"
        return f"{listed} failed to pass monitoredBarrier in {seconds * 1000:g} ms"

    group.team.abort(verdict(late))
    raise dist.DistBackendError(
        f"Tutti: Rank {group.global_ranks[0]} timed out in monitoredBarrier. " * (cause is None)
        + verdict([group.global_ranks[peer] for peer in late])
        + (f": {cause}" if cause else "")
    )


def monitored_barrier(group: Communicator, seconds: float, wait_all_ranks: bool) -> None:
    """Every rank reports to the first, which answers when all have, or else names the absent.

    Programs search Gloo's errors for the phrases that these have too.
    """
    if group.rank == 0:
        return _collect_ranks(group, seconds, wait_all_ranks)
    try:
        answer = _signal(group, "recv", 0)
        _signal(group, "send", 0)
        answer.join(seconds)  # which may be longer than the group's timeout
        Work(answer, []).wait()
    except dist.DistBackendError as error:
        raise dist.DistBackendError(
            f"Rank {group.global_ranks[group.rank]} successfully reached monitoredBarrier, but "
            f"received errors while waiting for send/recv from rank {group.global_ranks[0]}. "
            f"{error}"
        ) from None
