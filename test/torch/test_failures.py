"""Failures raise exceptions that carry the library's message."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same


def on_host(call: Callable[[], object]) -> None:
    """CUDA work fails after its call has returned, and the barrier reports that."""
    call()
    dist.barrier()


def test_killed_rank_stops_training(device: str) -> None:
    killed_at = multiprocessing.get_context("fork").Value("d", 0.0)

    def body(me: Rank) -> None:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(300, 300).to(device))
        with pytest.raises(RuntimeError, match="Tutti: .*rank 1 "):
            for step in range(1_000_000):
                loss = model(me.values(step, 4, 300)).sum()
                if me.index == 1 and step == 5:
                    killed_at.value = time.monotonic()
                    os.kill(os.getpid(), signal.SIGKILL)
                loss.backward()
                loss.item()
        print(f"rank {me.index} raised after {time.monotonic() - killed_at.value:.3f} s")

    run(body, 3, device, killed=1)


@pytest.mark.parametrize("field", ["count", "operation", "collective"])
def test_mismatched_calls(field: str, device: str) -> None:
    calls: dict[str, tuple[str, Callable[[Rank], object]]] = {
        "count": ("4.*5|5.*4|16.*20|20.*16", lambda me: dist.all_reduce(me.poison(4 + me.index))),
        "operation": (
            "sum.*max|max.*sum",
            lambda me: dist.all_reduce(
                me.poison(4), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][me.index]
            ),
        ),
        "collective": (
            "passed all_reduce.*passed all_gather|passed all_gather.*passed all_reduce",
            lambda me: dist.all_reduce(me.poison(4))
            if me.index
            else dist.all_gather_into_tensor(me.poison(8), me.poison(4)),
        ),
    }

    def body(me: Rank) -> None:
        message, call = calls[field]
        with pytest.raises(dist.DistBackendError, match=message):
            on_host(lambda: call(me))

    run(body, 2, device)


def test_timeout_fails_only_its_group(device: str) -> None:
    def body(me: Rank) -> None:
        group = dist.new_group(timeout=timedelta(seconds=5))
        if me.index == 0:
            group.set_timeout(timedelta(seconds=0.2))
            work = dist.all_reduce(me.poison(4), group=group, async_op=True)
            with pytest.raises(dist.DistBackendError, match="timeout on rank 0: .*rank 1"):
                work.wait(timedelta(seconds=30))
            with pytest.raises(RuntimeError, match="timeout"):
                work.get_future().wait()
            with pytest.raises(dist.DistBackendError, match="timeout"):
                dist.barrier(group)
        dist.all_reduce(got := me.values(me.index, 4))
        same(got, me.total(4))

    run(body, 2, device)


@pytest.mark.parametrize("source", [1, None])
def test_receive_times_out(source: int | None) -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        dist.barrier()
        if me.index == 0:
            group.set_timeout(timedelta(seconds=0.2))
            with pytest.raises(dist.DistBackendError, match="timeout"):
                dist.recv(me.poison(1), source, group)
        dist.barrier()

    run(body, 2)


def test_abort_reaches_the_other_ranks() -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        dist.barrier()  # or the abort could fail the making of the group
        if me.index == 0:
            dist.distributed_c10d._abort_process_group(group)
        else:
            with pytest.raises(dist.DistBackendError, match="aborted the process group"):
                dist.barrier(group)
        dist.barrier()

    run(body, 3)


def test_unmatched_messages_do_not_block_teardown() -> None:
    def body(me: Rank) -> None:
        work = dist.irecv(me.poison(1), 1 - me.index)
        dist.destroy_process_group()
        with pytest.raises(dist.DistBackendError):
            work.wait()

    run(body, 2)


@pytest.mark.parametrize("absent", [0, 1])
def test_rank_that_never_joins(absent: int) -> None:
    def body(me: Rank) -> None:
        if me.index != absent:
            with pytest.raises(dist.DistBackendError, match=rf"ranks \[{absent}\] did not join"):
                me.join(timeout=0.3)

    run(body, 2, backend=None)


def test_member_that_never_makes_the_group() -> None:
    def body(me: Rank) -> None:
        if me.index == 0:
            with pytest.raises(dist.DistBackendError, match="could not make a group"):
                dist.new_group(timeout=timedelta(seconds=0.3))
        dist.barrier()

    run(body, 2)
