"""Work keeps its tensors for as long as it needs them, and no longer."""

import time
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same
from torch.multiprocessing.reductions import StorageWeakRef

COUNT = 1 << 18
on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)

# Each takes two tensors of one size on two ranks, and async_op.
CALLS: dict[str, Callable[[torch.Tensor, torch.Tensor, bool], Any]] = {
    "all_reduce": lambda a, _, later: dist.all_reduce(a, async_op=later),
    "strided": lambda a, _, later: dist.all_reduce(a[::2], async_op=later),
    "broadcast": lambda a, _, later: dist.broadcast(a, 0, async_op=later),
    "all_gather": lambda a, b, later: dist.all_gather([*a.chunk(2)], b[::2], async_op=later),
    "reduce_scatter": lambda a, b, later: dist.reduce_scatter_tensor(
        a.chunk(2)[0], b, async_op=later
    ),
    "all_to_all": lambda a, b, later: dist.all_to_all_single(a, b, async_op=later),
}


def watched(me: Rank) -> tuple[list[torch.Tensor], list[StorageWeakRef]]:
    tensors = [me.poison(COUNT), me.poison(COUNT)]
    return tensors, [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors]


def await_freed(storages: list[StorageWeakRef], what: str) -> None:
    """The thread that ended a work may be the last to drop it."""
    deadline = time.monotonic() + 10
    while not all(storage.expired() for storage in storages):
        assert time.monotonic() < deadline, f"{what} still holds a tensor"
        time.sleep(0.001)


def hold_up_stream() -> torch.cuda.Event:
    """Keeps the current stream busy for about a second, until the event."""
    torch.cuda._sleep(1 << 31)
    (event := torch.cuda.Event()).record()
    return event


@pytest.mark.parametrize("ending", ["wait", "future", "drop"])
def test_finished_work_frees_its_tensors(ending: str, device: str) -> None:
    def body(me: Rank) -> None:
        for name, call in CALLS.items():
            tensors, storages = watched(me)
            time.sleep(0.03 * me.index)
            work = call(tensors[0], tensors[1], True)
            if ending == "wait":
                work.wait()
            elif ending == "future":
                work.get_future().wait()
            del tensors, work
            await_freed(storages, name)

    run(body, 2, device)


@pytest.mark.parametrize("source", [1, None])
def test_finished_messages_free_their_tensors(source: int | None, device: str) -> None:
    def body(me: Rank) -> None:
        tensors, storages = watched(me)
        time.sleep(0.1 * me.index)
        (dist.isend(tensors[0], 0) if me.index else dist.irecv(tensors[0], source)).wait()
        del tensors
        await_freed(storages, "a message")

    run(body, 2, device)


def test_a_barrier_does_not_keep_earlier_tensors() -> None:
    def body(me: Rank) -> None:
        tensors, storages = watched(me)
        time.sleep(0.1 * me.index)
        dist.all_reduce(tensors[0], async_op=True)
        barrier = dist.barrier(async_op=True)
        barrier.wait()
        del tensors
        await_freed(storages, "the barrier")

    run(body, 2)


def test_a_handle_keeps_only_the_results(device: str) -> None:
    def body(me: Rank) -> None:
        source = me.values(me.index, COUNT)
        storage = StorageWeakRef(source.untyped_storage())
        work = dist.all_gather_into_tensor(me.poison(2 * COUNT), source, async_op=True)
        work.wait()
        del source
        await_freed([storage], "the handle")
        expected = [torch.cat([me.values(rank, COUNT) for rank in me.all])]
        same([work.result(), work.get_future().wait()], [expected, expected])

    run(body, 2, device)


@on_cuda
@pytest.mark.parametrize("later", [False, True])
def test_memory_is_reused_while_the_gpu_is_behind(later: bool, device: str) -> None:
    def every_call(me: Rank) -> None:
        for name, call in CALLS.items():
            tensors, storages = watched(me)
            if work := call(tensors[0], tensors[1], later):
                work.wait()
            del tensors, work
            assert all(storage.expired() for storage in storages), name

    def body(me: Rank) -> None:
        every_call(me)
        dist.barrier()
        reserved, busy = torch.cuda.memory_reserved(), hold_up_stream()
        for _ in range(5):
            every_call(me)
        assert not busy.query(), "the GPU was not behind"
        assert torch.cuda.memory_reserved() == reserved

    run(body, 2, device)


@on_cuda
@pytest.mark.parametrize("ending", ["blocking", "wait", "wait_elsewhere", "drop", "empty_cache"])
def test_reused_memory_does_not_reach_a_late_rank(ending: str, device: str) -> None:
    def body(me: Rank) -> None:
        elsewhere, source = torch.cuda.Stream(), me.values(me.index, 16 * COUNT)
        gathered = me.poison(2, 16 * COUNT)
        for delay in (0, 0.3):  # the first round loads the kernels
            gathered.fill_(-1)
            dist.barrier()
            time.sleep(delay * me.index)
            work = dist.all_gather_into_tensor(
                gathered, source.clone(), async_op=ending != "blocking"
            )
            if work and ending != "drop":
                with torch.cuda.stream(elsewhere if ending == "wait_elsewhere" else None):
                    work.wait()
            del work
            if ending == "empty_cache":
                torch.cuda.empty_cache()
            others = [torch.full_like(source, -5) for _ in range(3)]
            dist.barrier()
            same(gathered, torch.stack([me.values(rank, 16 * COUNT) for rank in me.all]))
            assert all(other.eq(-5).all() for other in others)
            del others

    run(body, 2, device)
