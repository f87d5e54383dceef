"""Training goes on with a new worker in place of a dead one, and the others are not restarted."""

import importlib.util
import json
import os
import runpy
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from ranks import TIME_LIMIT, Rank, run, same
from torch import nn

EXAMPLE = Path(__file__).parents[2] / "examples/ddp_replacement.py"
LIMIT = timedelta(seconds=TIME_LIMIT / 2)


def test_the_example_ends_where_an_unbroken_run_would() -> None:
    command = ["ucc_run", "-n", "2", "--restart", "1", sys.executable, str(EXAMPLE)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=5 * TIME_LIMIT)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("ucc_run: replacing rank 0") == 1
    assert result.stderr.count("rank 1 waits for a replacement") == 1

    def unbroken(me: Rank) -> None:
        example = runpy.run_path(str(EXAMPLE))
        state, losses = example["State"](), []
        for step in range(example["STEPS"]):
            losses = [example["loss_on_batch"](state.network, step, rank) for rank in range(2)]
            state.optimizer.zero_grad()
            torch.stack(losses).mean().backward()
            state.optimizer.step()
        assert float(result.stdout.split()[-1]) == pytest.approx(losses[0].item(), abs=2e-8)

    run(unbroken, 1, backend=None)


def expect_sum(me: Rank, members: list[int], reduce: Callable[[torch.Tensor], Any]) -> None:
    tensor = me.values(me.index, 5000)
    reduce(tensor)
    same(tensor, torch.stack([me.values(member, 5000) for member in members]).sum(0))


def reconfigure_to(me: Rank, store: Any, uuid: int, members: list[int]) -> None:
    handles = [store.get(f"handle/{member}").decode() for member in members]
    dist._reconfigure(uuid, handles).wait()
    assert (dist.get_rank(), dist.get_world_size()) == (members.index(me.index), len(members))
    assert dist.get_process_group_ranks(dist.group.WORLD) == list(range(len(members)))
    expect_sum(me, members, dist.all_reduce)
    gathered = [None] * len(members)
    dist.all_gather_object(gathered, me.index)
    assert gathered == members


def expect_mean_gradient(me: Rank, model: Any, members: list[int]) -> None:
    model.zero_grad()
    model(me.values(me.index, 9).double()).backward()
    inputs = torch.stack([me.values(member, 9) for member in members]).double()
    torch.testing.assert_close(model.module.weight.grad[0], inputs.mean(0))


def shrink_grow_and_reorder(device: str) -> None:
    def body(me: Rank) -> None:
        store = dist.FileStore(me.store)
        dist.init_process_group("ucc", store=store, rank=0, world_size=1, enable_reconfigure=True)
        assert dist._supports_reconfigure()
        with pytest.raises(dist.DistBackendError, match="no members until it is reconfigured"):
            dist.barrier()
        store.set(f"handle/{me.index}", dist._get_reconfigure_handle())
        if me.index < 3:
            reconfigure_to(me, store, 1, [0, 1, 2])
            store.add("checked", 1)
            while me.index == 0:
                if store.add("checked", 0) == 3:
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(0.01)
            with pytest.raises(dist.DistBackendError, match="has died"):
                dist.barrier()
            reconfigure_to(me, store, 2, [1, 2])
            with pytest.raises(ValueError, match="uuid 2 before"):
                reconfigure_to(me, store, 2, [1, 2])
        with pytest.raises(ValueError, match="include this rank's"):
            dist._reconfigure(3, ["a stranger"])
        reconfigure_to(me, store, 3, members := [3, 2, 4, 1])
        model = nn.parallel.DistributedDataParallel(nn.Linear(9, 1).to(me.device).double())
        expect_mean_gradient(me, model, members)
        dist._reconfigure(4, {store.get(f"handle/{member}").decode() for member in members}).wait()
        expect_sum(me, members, dist.all_reduce)

    run(body, 5, device, backend=None, killed=0)


if hasattr(dist, "_reconfigure"):  # from PyTorch 2.14
    test_reconfigure = shrink_grow_and_reorder


def test_torchft_heals_a_new_replica(tmp_path: Path) -> None:
    """Rank 3 is the lighthouse. Replica 2 starts when replica 0 has died."""
    steps, fatal_step = 8, 4
    if not importlib.util.find_spec("torchft") and os.getenv("TUTTI_TEST_STRICT") != "1":
        pytest.skip("torchft is not installed")

    def await_files(*names: str) -> None:
        while not all((tmp_path / name).exists() for name in names):
            time.sleep(0.02)

    def body(me: Rank) -> None:
        import torchft
        from torchft.checkpointing.pg_transport import PGTransport
        from torchft.coordination import LighthouseServer
        from tutti_torch.torchft import ProcessGroupTutti

        addresses = dist.FileStore(me.store)
        if me.index == 3:
            lighthouse = LighthouseServer("127.0.0.1:0", 2, heartbeat_timeout_ms=1500)
            addresses.set("port", lighthouse.address().rpartition(":")[2])
            await_files("1", "2")
            return lighthouse.shutdown()
        if me.index == 2:
            await_files("0")
        torch.manual_seed(me.index)
        network, group = nn.Linear(9, 1).double(), ProcessGroupTutti(LIMIT)
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        manager = torchft.Manager(
            group,
            network.load_state_dict,
            network.state_dict,
            min_replica_size=2,
            use_async_quorum=False,
            rank=0,
            world_size=1,
            store_addr="127.0.0.1",
            store_port=store.port,
            lighthouse_addr=f"http://127.0.0.1:{addresses.get('port').decode()}",
            hostname="127.0.0.1",
            checkpoint_transport=PGTransport(group, LIMIT, torch.device("cpu")),
        )
        model = torchft.DistributedDataParallel(manager, network)
        optimizer = torchft.Optimizer(manager, torch.optim.SGD(network.parameters(), lr=1))
        while (step := manager.current_step()) < steps:
            optimizer.zero_grad()
            if me.index == 0 and step == fatal_step:
                (tmp_path / "0").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            model(me.values(me.index, 9).double()).backward()
            optimizer.step()
        (tmp_path / str(me.index)).write_text(json.dumps(network.weight[0].tolist()))
        await_files("1", "2")
        manager.shutdown()

    run(body, 4, backend=None, killed=0)
    first, second = (torch.tensor(json.loads((tmp_path / n).read_text())) for n in "12")
    same(first, second)
    inputs = [Rank(0, 1, "cpu", "").values(index, 9) for index in range(3)]
    descent = fatal_step * (inputs[0] + inputs[1]) + (steps - fatal_step) * (inputs[1] + inputs[2])
    torch.testing.assert_close(first, -descent / 2, rtol=0, atol=2)  # from a start within 1 of 0
