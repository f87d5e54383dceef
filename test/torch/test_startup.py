"""The installed package: its names, groups, launchers and bundled library."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import TIME_LIMIT, Rank, run, same

HERE = Path(__file__).resolve().parent
EXAMPLE = str(HERE.parents[1] / "examples" / "ddp.py")
ALONE = """
import torch.distributed as dist, torch
dist.init_process_group("ucc", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(ones := torch.ones(2))
print(ones.tolist())
"""


def python(*arguments: str, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=2 * TIME_LIMIT,
        check=False,
    )


@pytest.mark.parametrize(
    ("backend", "on_cpu"),
    [
        ("tutti", "tutti"),
        ("cpu:ucc", "ucc"),
        ("cpu:ucc,cuda:gloo", "ucc"),
        ("cpu:gloo,cuda:tutti", "gloo"),
        ("cpu:gloo", "gloo"),
    ],
)
def test_backend_strings(backend: str, on_cpu: str) -> None:
    def body(me: Rank) -> None:
        for group in (dist.group.WORLD, dist.new_group(), dist.new_group(backend="ucc")):
            assert group.name() != "undefined"
            dist.all_reduce(got := me.values(me.index, 3), group=group)
            same(got, me.total(3))
        assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == on_cpu
        assert dist.new_group(backend="ucc").name() == "ucc"
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            dist.destroy_process_group()

    run(body, 2, backend=backend)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_beside_nccl(device: str) -> None:
    def body(me: Rank) -> None:
        os.environ["NCCL_HOSTID"] = str(me.index)  # or NCCL refuses ranks that share a GPU
        for place in ("cpu", device):
            dist.all_reduce(got := me.values(me.index, 3).to(place))
            same(got, me.total(3).to(place))

    run(body, 2, device, "cpu:ucc,cuda:nccl")


def test_subgroups(device: str) -> None:
    def body(me: Rank) -> None:
        for members in ([0, 2], [1], [1, 2], [0, 2], [0, 1, 2]):
            group = dist.new_group(members)
            if me.index in members:
                got = me.poison(len(members), 4)
                dist.all_gather_into_tensor(got.view(-1), me.values(me.index, 4), group)
                same(list(got), [me.values(rank, 4) for rank in members])
                dist.broadcast(got := me.values(me.index, 4), members[-1], group)
                same(got, me.values(members[-1], 4))
                dist.destroy_process_group(group)

    run(body, 3, device)


def test_a_forked_child_leaves_the_group_alone() -> None:
    def body(me: Rank) -> None:
        loader = torch.utils.data.DataLoader(list(range(4)), num_workers=1)
        for batch in [*loader, *loader]:
            dist.all_reduce(got := batch + me.index)
            same(got, 2 * batch + 1)

    run(body, 2)


def test_example_under_torchrun() -> None:
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    done = python(*launch, "--nproc-per-node", "2", EXAMPLE)
    assert done.returncode == 0, done.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]
    assert len(losses) == 5 and losses[-1] < losses[0] / 50


def test_importing_the_package_registers_it() -> None:
    done = python("-c", "import tutti_torch" + ALONE, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert (done.returncode, done.stdout) == (0, "[1.0, 1.0]\n"), done.stderr


def test_another_libucc_in_the_process(tmp_path: Path) -> None:
    source, library = tmp_path / "other.c", tmp_path / "libucc.so.1"
    names = ["ucc_init_version", "ucc_collective_init", "uccx_init_with"]
    source.write_text("".join(f"int {name}(void) {{ return -1; }}\n" for name in names))
    subprocess.run(["cc", "-shared", "-Wl,-soname,libucc.so.1", "-o", library, source], check=True)
    done = python("-c", "import tutti_torch" + ALONE, LD_PRELOAD=str(library))
    assert (done.returncode, done.stdout) == (0, "[1.0, 1.0]\n"), done.stderr


def test_sample_of_pytorchs_own_suite() -> None:
    sample = """all_gather_coalesced_with_empty all_gather_object_subgroup all_reduce_coalesced_sum
        all_reduce_group_product broadcast_group gather_group ddp_logging_data_cpu
        DistributedDataParallelCPU_grad_is_view sparse_all_reduce_sum
        scatter_complex send_recv_any_source_torch_profiler send_recv_with_tag"""
    names = [f"test_{name}" for name in sample.split()]
    done = python(str(HERE / "pytorch_suite.py"), "ucc", *names)
    assert done.stdout.endswith(f"{len(names)} passed, 0 failed, 0 skipped\n"), done.stdout
