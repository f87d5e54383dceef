"""CUDA graphs, allocators, and messages that are ordered on streams."""

import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from conftest import PLUGINS
from ranks import Rank, run, same

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)
MIB = 1 << 20


@pytest.fixture(params=["cuda", "nccl"])
def transport(request: pytest.FixtureRequest, device: str, monkeypatch: pytest.MonkeyPatch) -> str:
    if not (PLUGINS / f"libtutti_tl_{request.param}.so").exists():
        pytest.skip(f"it needs tl/{request.param}, which is missing here")
    monkeypatch.setenv("UCC_TLS", f"shm,self,{request.param}")
    return str(request.param)


def disguise(me: Rank) -> None:
    """Lets NCCL take ranks on one GPU for ranks on different hosts."""
    pytest.MonkeyPatch().setenv("NCCL_HOSTID", f"host{me.index}")


@pytest.mark.usefixtures("transport")
def test_a_graph_is_replayed(device: str) -> None:
    def body(me: Rank) -> None:
        disguise(me)
        tensor, gathered, graph = me.poison(1000), me.poison(2, 1000), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_gather_into_tensor(gathered, tensor, async_op=True).wait()
            dist.all_reduce(tensor)
        for turn in range(20):
            tensor.copy_(me.values(turn + me.index, 1000))
            graph.replay()
            same(tensor, me.total(1000, seed=turn))
            same(list(gathered), [me.values(turn + rank, 1000) for rank in me.all])
            dist.all_reduce(tensor.copy_(me.values(me.index, 1000)))
            same(tensor, me.total(1000))

    run(body, 2, device)


@pytest.mark.usefixtures("transport")
def test_compile_with_graphs(device: str) -> None:
    def body(me: Rank) -> None:
        disguise(me)
        double_and_sum = torch.compile(
            lambda tensor: functional.all_reduce(tensor * 2, "sum", dist.group.WORLD) + 1,
            mode="reduce-overhead",
            fullgraph=True,
        )
        for turn in range(5):
            got = double_and_sum(me.values(turn + me.index, 1000))
            same(got, 2 * me.total(1000, seed=turn) + 1)
        assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]

    run(body, 2, device)


def test_a_refused_capture_leaves_the_group_usable(
    device: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    def body(me: Rank) -> None:
        tensor = me.values(me.index, 5)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            tensor.add_(1)
            with pytest.raises(dist.DistBackendError, match="being captured.*through the host"):
                dist.all_reduce(tensor)
            with pytest.raises(dist.DistBackendError, match="being captured.*a message"):
                dist.send(tensor, 1 - me.index)
        dist.all_reduce(tensor)
        same(tensor, me.total(5))

    monkeypatch.setenv("UCC_TLS", "shm,self")
    run(body, 2, device)


@pytest.mark.usefixtures("transport")
def test_messages_do_not_wait_for_the_gpu(device: str) -> None:
    def body(me: Rank) -> None:
        disguise(me)
        peer, count = 1 - me.index, 100_003
        sent, got = me.values(me.index, count), []
        for turn in range(8):
            if turn == 2:
                torch.cuda._sleep(1 << 31)
                (busy := torch.cuda.Event()).record()
            tensor = me.poison(count)
            batch = [
                dist.P2POp(dist.isend, sent + turn, peer),
                dist.P2POp(dist.irecv, tensor, peer),
            ]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
            got.append(tensor * 2)
            del batch, work, tensor
        assert not busy.query(), "the host waited for the GPU"
        same(got, [2 * (me.values(peer, count) + turn) for turn in range(8)])

    run(body, 2, device)


def in_use() -> int:
    """On the whole GPU."""
    dist.barrier()
    unused, total = torch.cuda.mem_get_info()
    dist.barrier()
    return int(total - unused)


@pytest.mark.parametrize("expandable", [False, True])
def test_memory_is_bounded_and_comes_back(expandable: bool, device: str) -> None:
    def body(me: Rank) -> None:
        torch.cuda.memory._set_allocator_settings(f"expandable_segments:{expandable}")
        small = me.values(me.index, 1024)
        dist.all_reduce(small, dist.ReduceOp.MAX)
        expected = small.clone()
        same(small.repeat(2)[:1024], expected)
        torch.cuda._sleep(1)
        before = in_use()
        tensor = me.values(me.index, 1024).repeat(64 * 1024)  # 256 MiB
        torch.cuda._sleep(1 << 30)
        for _ in range(20):
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        unused, total = torch.cuda.mem_get_info()
        assert total - unused < before + 1200 * MIB
        same(tensor[-1024:], expected)
        del tensor
        torch.cuda.empty_cache()
        time.sleep(1)
        assert in_use() < before + 128 * MIB

    run(body, 2, device)
