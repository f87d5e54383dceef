"""A forked child cannot act as its parent, and does it no harm."""

import multiprocessing
import threading
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same


def in_child(body: Callable[[], None]) -> None:
    child = multiprocessing.get_context("fork").Process(target=body)
    child.start()
    child.join(20)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0, f"the child ended with {exit_code}"


def refused(*calls: Callable[[], object]) -> None:
    for call in calls:
        with pytest.raises(dist.DistBackendError, match="forked child"):
            call()


def check_sums(me: Rank) -> None:
    for seed in range(3):
        dist.all_reduce(got := me.values(seed + me.index, 5))
        same(got, me.total(5, seed=seed))


def test_data_loader_worker_gets_an_error(device: str) -> None:
    def collate(batch: Any) -> None:
        dist.all_reduce(torch.full((5,), 100.0))

    def body(me: Rank) -> None:
        check_sums(me)
        if me.index == 0:
            loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate)
            refused(lambda: next(iter(loader)))
        check_sums(me)

    run(body, 2, device)


def test_every_call_is_refused_and_pending_work_goes_on() -> None:
    def body(me: Rank) -> None:
        side, tensor = dist.new_group(), me.values(me.index, 5)

        def misuse() -> None:
            other = me.poison(5)
            refused(
                lambda: dist.all_reduce(other),
                lambda: dist.all_reduce(other.to_sparse()),
                lambda: dist.broadcast(other, 0, side, async_op=True),
                lambda: dist.all_gather_object([None, None], 1),
                lambda: dist.send(other, 1),
                lambda: dist.recv(other, 1),
                lambda: dist.recv(other),
                lambda: side._start_coalescing(other.device),
                dist.barrier,
                dist.new_group,
                work.wait,
                work.is_completed,
                work.get_future,
            )
            side.abort()
            dist.destroy_process_group()

        if me.index == 0:
            work = dist.all_reduce(tensor, async_op=True)
            in_child(misuse)
        dist.barrier(side)
        if me.index == 1:
            work = dist.all_reduce(tensor, async_op=True)
        work.wait()
        same(tensor, me.total(5))
        check_sums(me)

    run(body, 2)


def test_a_child_takes_no_lock_of_a_busy_parent() -> None:
    def body(me: Rank) -> None:
        warm, stop = threading.Event(), threading.Event()
        right: list[bool] = []

        def misuse() -> None:
            refused(lambda: dist.recv(me.poison(1), 1), dist.barrier)
            dist.destroy_process_group()

        def exchange() -> None:
            stopping = torch.zeros(1)
            while not stopping:
                sent, got = me.values(len(right), 3), me.poison(3)
                works = [dist.irecv(got, 1 - me.index), dist.isend(sent, 1 - me.index)]
                dist.all_reduce(stopping.fill_(stop.is_set()))
                for work in works:
                    work.wait()
                right.append(torch.equal(got, sent))
                warm.set()

        thread = threading.Thread(target=exchange, daemon=True)
        thread.start()
        if me.index == 0:
            assert warm.wait(30)  # PyTorch's first use of an operator holds a lock of libc's
            for _ in range(20):
                in_child(misuse)
            stop.set()
        thread.join()
        assert set(right) == {True}
        check_sums(me)

    run(body, 2)


def test_a_child_may_make_a_group_of_its_own() -> None:
    def body(me: Rank) -> None:
        def start_afresh() -> None:
            dist.destroy_process_group()
            child = Rank(me.index, me.size, me.device, f"{me.store}-children")
            child.join()
            check_sums(child)
            dist.destroy_process_group()

        in_child(start_afresh)
        check_sums(me)

    run(body, 2)
