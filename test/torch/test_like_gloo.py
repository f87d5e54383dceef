"""Scripts that were written for Gloo run unchanged, and their errors make sense."""

import os
import signal
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same


def is_tutti(group: object) -> bool:
    return type(group).__module__.startswith("tutti_torch")


def test_a_standing_receive_outlasts_the_timeout() -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.1), group)
        work = dist.irecv(got := me.poison(3), 0, group, tag=9) if me.index else None
        time.sleep(0.5)
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=30), group)
        dist.all_reduce(total := me.values(me.index, 4), group=group)
        same(total, me.total(4))
        if work:
            work.wait()
            same(got, me.values(7, 3))
        else:
            time.sleep(0.3)
            dist.send(me.values(7, 3), 1, group, tag=9)

    run(body, 2)


def test_a_wait_has_its_own_timeout() -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        if me.index == 1:
            group.set_timeout(timedelta(seconds=0.05))
            work = dist.irecv(got := me.poison(3), 0, group)
            with pytest.raises(dist.DistBackendError, match="recv was still running"):
                work.wait(timedelta(seconds=0.01))
        dist.barrier()
        if me.index == 1:
            work.wait(timedelta(seconds=30))
            same(got, me.values(7, 3))
        else:
            time.sleep(0.4)
            dist.send(me.values(7, 3), 1, group)

    run(body, 2)


@pytest.mark.parametrize("call", ["all_reduce", "barrier", "wait", "recv", "new_group"])
def test_ctrl_c_interrupts(call: str) -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        calls: dict[str, Callable[[], object]] = {
            "all_reduce": lambda: dist.all_reduce(me.poison(3), group=group),
            "barrier": lambda: dist.barrier(group),
            "wait": lambda: dist.all_reduce(me.poison(3), group=group, async_op=True).wait(),
            "recv": lambda: dist.recv(me.poison(3), 1, group),
            "new_group": dist.new_group,
        }
        dist.barrier()  # or the abort could fail the making of the group
        if me.index == 0:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                calls[call]()
            group.abort()
        dist.barrier()

    run(body, 2)


def test_the_names_are_available() -> None:
    assert dist.is_backend_available("ucc") and dist.is_backend_available("tutti")
    assert not dist.is_backend_available("succulent")


@pytest.mark.parametrize("wait_all_ranks", [False, True])
def test_monitored_barrier(wait_all_ranks: bool) -> None:
    def body(me: Rank) -> None:
        dist.monitored_barrier()
        group = dist.new_group([1, 2, 3])
        dist.barrier()
        if me.index == 1:
            absent = "Ranks 2, 3" if wait_all_ranks else "Rank 2"
            with pytest.raises(RuntimeError, match=f"{absent} failed to pass monitoredBarrier"):
                dist.monitored_barrier(group, timedelta(seconds=0.2), wait_all_ranks)
        dist.monitored_barrier(timeout=timedelta(seconds=30))

    run(body, 4)


@pytest.mark.parametrize(("value", "serves"), [("1", True), ("0", False), ("", False)])
@pytest.mark.parametrize("backend", ["gloo", "cpu:gloo"])
def test_as_gloo(backend: str, value: str, serves: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    def body(me: Rank) -> None:
        assert dist.get_backend() == backend
        for group in (dist.group.WORLD, dist.new_group(), dist.new_group([0, 1], backend="gloo")):
            assert (is_tutti(group), group.name()) == (serves, "gloo")
            dist.all_reduce(got := me.values(me.index, 3), group=group)
            same(got, me.total(3))
        dist.monitored_barrier(group)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
        model(me.values(me.index, 3)).backward()
        same(model.module.weight.grad[0], me.total(3) / 2)

    monkeypatch.setenv("TUTTI_AS_GLOO", value)
    run(body, 2, backend=backend)


def test_as_gloo_beside_a_default_group_of_another_backend() -> None:
    def body(me: Rank) -> None:
        os.environ["TUTTI_AS_GLOO"] = "1"
        group = dist.new_group([1, 2], backend="gloo")
        if me.index:
            assert is_tutti(group) and not is_tutti(dist.group.WORLD)
            dist.broadcast_object_list(got := [me.index], 2, group)
            assert got == [2]
        dist.barrier()

    run(body, 3, backend="gloo")


def test_as_gloo_refuses_other_values(monkeypatch: pytest.MonkeyPatch) -> None:
    def body(me: Rank) -> None:
        with pytest.raises(ValueError, match="TUTTI_AS_GLOO is 'maybe'"):
            me.join("gloo")

    monkeypatch.setenv("TUTTI_AS_GLOO", "maybe")
    run(body, 1, backend=None)


def test_errors_name_global_ranks_and_the_users_call() -> None:
    def count(me: Rank, group: dist.ProcessGroup) -> None:
        dist.all_reduce(me.poison(me.index), group=group)

    def root(me: Rank, group: dist.ProcessGroup) -> None:
        dist.broadcast(me.poison(1), 5 - me.index, group)

    def length(me: Rank, group: dist.ProcessGroup) -> None:
        if me.index == 2:
            dist.send(me.poison(2), 3, group, tag=-9)
        dist.recv(me.poison(1), None, group, tag=-9)

    cases = {
        count: r"all_reduce failed on rank ME: .* rank 2 passed 2 .* rank 3 passed 3",
        root: r"broadcast failed on rank ME: broadcast #0: .* rank 2 passed 3, rank 3 passed 2",
        length: r"(recv|send) failed on rank ME: recv with tag -9: .* rank 2 sends 8 .* rank 3 exp",
    }

    def body(me: Rank) -> None:
        for call, message in cases.items():
            group = dist.new_group([2, 3])
            if me.index >= 2:
                with pytest.raises(RuntimeError, match=message.replace("ME", str(me.index))) as got:
                    call(me, group)
                assert not any(word in str(got.value) for word in ("team", "bcast", "rank 0"))

    run(body, 4)


def test_compiled_collectives() -> None:
    def step(tensor: torch.Tensor) -> torch.Tensor:
        whole = torch.empty(2 * len(tensor))
        dist.all_gather_into_tensor(whole, 2 * tensor)
        dist.all_reduce(whole)
        return whole + 1

    def body(me: Rank) -> None:
        got = torch.compile(step, backend="aot_eager", fullgraph=True)(me.values(me.index, 5))
        same(got, 4 * torch.cat([me.values(rank, 5) for rank in me.all]) + 1)

    run(body, 2)
