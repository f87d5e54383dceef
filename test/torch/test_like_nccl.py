"""What PyTorch offers for NCCL: splitting, shrinking, aborting and the flight recorder."""

import os
import pickle
import signal
import threading
import time

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same
from torch.distributed.device_mesh import init_device_mesh

c10d = dist.distributed_c10d


def check_sum(me: Rank, group: dist.ProcessGroup | None, members: list[int]) -> None:
    dist.all_reduce(got := me.values(me.index, 5), group=group)
    same(got, sum(me.values(rank, 5) for rank in members))


def join_with_device(me: Rank) -> None:
    device = torch.device(me.device, 0)
    store = f"file://{me.store}"
    dist.init_process_group("ucc", store, world_size=me.size, rank=me.index, device_id=device)


def test_split_group(device: str) -> None:
    def body(me: Rank) -> None:
        if device == "cuda":
            join_with_device(me)
        else:
            me.join()
        for parts in ([[0, 2], [1, 3]], [[0, 2], [1, 3]], [[1, 2, 3]]):
            # On CPU, older versions of dist.split_group() refuse every backend.
            if device == "cuda" or torch.__version__ >= "2.15":
                group = dist.split_group(split_ranks=parts)
            else:
                own = next((part for part in parts if me.index in part), parts[0])
                group = dist.group.WORLD.split_group(own)
            if members := next((part for part in parts if me.index in part), None):
                assert (group.rank(), group.size()) == (members.index(me.index), len(members))
                check_sum(me, group, members)
            else:
                assert group in (None, dist.GroupMember.NON_GROUP_MEMBER)

    run(body, 4, device, backend=None)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_mesh_on_a_bound_device(device: str) -> None:
    def body(me: Rank) -> None:
        join_with_device(me)
        mesh = init_device_mesh(device, (2, 2))
        check_sum(me, mesh.get_group(0), [me.index % 2, me.index % 2 + 2])
        check_sum(me, mesh.get_group(1), [me.index // 2 * 2, me.index // 2 * 2 + 1])

    run(body, 4, device, backend=None)


@pytest.mark.parametrize("dies", [False, True])
def test_shrink_the_default_group(dies: bool, device: str) -> None:
    def body(me: Rank) -> None:
        check_sum(me, None, [0, 1, 2, 3])
        if me.index == 1:
            dist.barrier()
            return os.kill(os.getpid(), signal.SIGKILL) if dies else None
        with pytest.raises(dist.DistBackendError, match="rank 1 "):
            dist.barrier()
            dist.barrier()
        group = dist.shrink_group([1], shrink_flags=c10d.SHRINK_ABORT if dies else 0)
        assert (group.rank(), dist.get_world_size()) == ([0, 2, 3].index(me.index), 3)
        check_sum(me, None, [0, 2, 3])
        check_sum(me, dist.new_group(), [0, 2, 3])

    run(body, 4, device, killed=1 if dies else None)


def test_shrink_a_subgroup() -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        if me.index != 0:
            check_sum(me, shrunk := dist.shrink_group([0], group), [1, 2])
            assert dist.get_process_group_ranks(shrunk) == [1, 2]
        check_sum(me, None, [0, 1, 2])

    run(body, 3)


def test_abort_ends_a_call_of_another_thread(device: str) -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        check_sum(me, group, [0, 1])
        if me.index == 0:
            threading.Timer(0.2, group.abort).start()
            with pytest.raises(dist.DistBackendError, match="aborted the process group|destroyed"):
                dist.all_reduce(me.poison(3), group=group)
                dist.barrier(group)
        check_sum(me, None, [0, 1])

    run(body, 2, device)


if hasattr(c10d, "_maybe_attach_flight_recorder"):

    def test_flight_recorder(monkeypatch: pytest.MonkeyPatch) -> None:
        def recorded() -> list[object]:
            dump = pickle.loads(torch._C._distributed_c10d._dump_fr_trace(backend="ucc"))
            return [(e["profiling_name"], e["input_sizes"], e["state"]) for e in dump["entries"]]

        def body(me: Rank) -> None:
            check_sum(me, None, [0, 1])
            dist.broadcast(me.poison(2, 3), 0, dist.new_group(), async_op=True).wait()
            expected = [
                ("ucc:all_reduce", [[5]], "completed"),
                ("ucc:broadcast", [[2, 3]], "completed"),
            ]
            deadline = time.monotonic() + 20
            while (got := recorded()) != expected:  # another thread may be telling the recorder
                assert time.monotonic() < deadline, got
                time.sleep(0.01)

        monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "100")
        run(body, 2)
