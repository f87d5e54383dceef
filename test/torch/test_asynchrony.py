"""Work ends by itself, in stream order, and costs nothing when there is none."""

import os
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same, strided


def other_threads_switches() -> int:
    """How often the threads of this process, but for this one, have been switched out."""
    return sum(
        int(line.split()[1])
        for task in Path("/proc/self/task").iterdir()
        if int(task.name) != threading.get_native_id()
        for line in (task / "status").read_text().splitlines()
        if "ctxt_switches" in line
    )


def test_work_ends_without_polling(device: str) -> None:
    def body(me: Rank) -> None:
        tensor, ended = me.values(me.index, 1 << 20), threading.Event()
        work = dist.all_reduce(tensor, async_op=True)
        work.get_future().then(lambda _: ended.set())
        assert ended.wait(30)
        while device == "cuda" and not work.is_completed():
            time.sleep(0.001)
        assert work.is_completed()
        same([tensor, *work.get_future().value()], 2 * [me.total(1 << 20)])

    run(body, 2, device)


def test_callbacks_may_wait_for_collectives(device: str) -> None:
    def body(me: Rank) -> None:
        def again(future: Any) -> Any:
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

        time.sleep(0.1 * me.index)
        future = dist.all_reduce(me.values(me.index, 9), async_op=True).get_future()
        same(future.then(again).then(again).wait(), [4 * me.total(9)])

    run(body, 2, device)


def test_many_callbacks_may_wait_for_each_other() -> None:
    def body(me: Rank) -> None:
        tags, together = range(50), threading.Barrier(50, timeout=30)
        if me.index == 0:
            futures = [dist.irecv(me.poison(1), 1, tag=tag).get_future() for tag in tags]
            futures = [future.then(lambda _: together.wait()) for future in futures]
        dist.barrier()
        if me.index == 0:
            assert sorted(torch.futures.wait_all(futures)) == list(tags)
        else:
            for tag in tags:
                dist.send(me.values(tag, 1), 0, tag=tag)

    run(body, 2)


def test_waiting_releases_the_gil() -> None:
    def body(me: Rank) -> None:
        if me.index == 0:
            sender = threading.Timer(0.1, dist.send, (me.values(5, 1), 1))
            sender.start()
        else:
            dist.recv(me.poison(1), 0)
        dist.all_reduce(got := me.values(me.index, 3))
        same(got, me.total(3))

    run(body, 2)


def test_threads_use_their_own_groups() -> None:
    def body(me: Rank) -> None:
        right = []

        def repeat(group: dist.ProcessGroup, seed: int) -> None:
            for turn in range(seed, seed + 50):
                tensor = me.values(turn + me.index, 1 + turn % 7 * 3000)
                dist.all_reduce(tensor, group=group, async_op=True).wait()
                right.append(torch.equal(tensor, me.total(len(tensor), seed=turn)))

        threads = [threading.Thread(target=repeat, args=(dist.new_group(), s)) for s in (0, 50, 99)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert right == 150 * [True]

    run(body, 2)


def test_dropped_work_keeps_its_tensors_and_precedes_a_barrier(device: str) -> None:
    def body(me: Rank) -> None:
        time.sleep(0.1 * me.index)
        outputs = [me.poison(2 * 100_000) for _ in range(40)]
        for seed, output in enumerate(outputs):
            dist.all_gather_into_tensor(output, me.values(seed + me.index, 100_000), async_op=True)
        dist.barrier()
        for seed, output in enumerate(outputs):
            same(output, torch.cat([me.values(seed + rank, 100_000) for rank in me.all]))

    run(body, 2, device)


def test_blocking_calls_and_idle_groups_wake_no_thread() -> None:
    def body(me: Rank) -> None:
        dist.all_reduce(me.poison(1), async_op=True).get_future().wait()
        time.sleep(0.3)
        before = other_threads_switches()
        for _ in range(1000):
            dist.all_reduce(me.poison(1))
        time.sleep(0.5)
        assert other_threads_switches() - before < 30

    run(body, 2)


def test_wait_with_a_timeout(device: str) -> None:
    def body(me: Rank) -> None:
        host_group, tensor = dist.new_group(), me.values(me.index, 3)
        dist.all_reduce(me.poison(3))
        if me.index == 0:
            work = dist.all_reduce(tensor, async_op=True)
            with pytest.raises(dist.DistBackendError, match="still running"):
                work.wait(timedelta(milliseconds=50))
            assert not work.is_completed()
        dist.barrier(host_group)
        if me.index == 1:
            work = dist.all_reduce(tensor, async_op=True)
        work.wait(timedelta(seconds=30))
        same(tensor, me.total(3))

    run(body, 2, device)


def test_profiler_shows_operations() -> None:
    def body(me: Rank) -> None:
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(me.poison(2, 5))
        events = [event for event in profile.function_events if event.name == "ucc:all_reduce"]
        assert [event.input_shapes for event in events] == [[[2, 5]]]
        assert events[0].is_async and events[0].time_range.elapsed_us() > 0

    run(body, 2)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_stream_order(device: str) -> None:
    def body(me: Rank) -> None:
        inputs = [me.values(seed + me.index, 1 << 18) for seed in range(40)]
        tensor, results = me.poison(1 << 18), []
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(1 << 30)
            for turn, source in enumerate(inputs):
                if work := dist.all_reduce(tensor.copy_(source), async_op=turn % 2 == 1):
                    work.wait()
                assert turn > 1 or not stream.query(), "the call waited for the stream"
                results.append(tensor.clone())
        stream.synchronize()
        same(results, [me.total(1 << 18, seed=seed) for seed in range(40)])

    run(body, 2, device)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("layout", [torch.clone, strided])
def test_asynchronous_calls_follow_a_slow_producer(layout: Any, device: str) -> None:
    def body(me: Rank) -> None:
        mine, first, peer = me.values(me.index, 2, 999), me.values(0, 2, 999), 1 - me.index
        total, both = me.total(2, 999), torch.stack([first, me.values(1, 2, 999)])
        calls = [
            (lambda a, _: dist.all_reduce(a, async_op=True), None, total),
            (lambda a, _: dist.broadcast(a, 0, async_op=True), None, first),
            (lambda a, b: dist.all_gather_into_tensor(b, a, async_op=True), (2, 2, 999), both),
            (lambda a, b: dist.reduce_scatter_tensor(b, a, async_op=True), (999,), total[me.index]),
            (lambda a, _: (dist.irecv if me.index else dist.isend)(a, peer), None, first),
        ]
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            for call, shape, expected in calls * 2:  # the first round loads the kernels
                source = layout(me.poison(2, 999))
                result = layout(me.poison(*shape)) if shape else source
                torch.cuda._sleep(1 << 26)
                work = call(source.copy_(mine), result)
                assert torch.cuda.current_stream() == stream
                work.wait()
                same(result.clone(), expected)

    run(body, 2, device)


def test_destroying_groups_frees_threads_and_files() -> None:
    def body(me: Rank) -> None:
        store, counts = dist.FileStore(me.store, me.size), []
        for _ in range(4):  # each finds the keys of the one before
            dist.init_process_group("ucc", store=store, rank=me.index, world_size=me.size)
            group = dist.new_group()
            work = dist.all_reduce(got := me.values(me.index, 5), group=group, async_op=True)
            dist.destroy_process_group()
            assert work.is_completed()
            same(got, me.total(5))
            with pytest.raises(dist.DistBackendError, match="has been destroyed"):
                group.allreduce([got])
            time.sleep(0.1)
            counts.append([len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")])
        assert counts[1:] == counts[:-1]

    run(body, 2, backend=None)
