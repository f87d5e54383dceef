"""DDP, FSDP2, DTensor and functional collectives match a single process."""

import copy
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import Rank, run, same
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

pytestmark = pytest.mark.parametrize("size", [2, 3])


def whole(tensor: Any) -> Any:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def train(me: Rank, distribute: Callable[[Any], Any], split_batch: bool = True) -> None:
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(17, 300), nn.Tanh(), nn.Linear(300, 301), nn.Linear(301, 5))
    reference.to(me.device, torch.float64)
    model = distribute(copy.deepcopy(reference))
    optimizers = [
        torch.optim.SGD(m.parameters(), lr=0.1, foreach=False) for m in (reference, model)
    ]
    for _ in range(3):
        batch = torch.randn(me.size, 4, 17, dtype=torch.float64).to(me.device)
        reference(batch).square().mean().backward()
        model(batch[me.index] if split_batch else batch).square().mean().backward()
        for expected, got in zip(reference.parameters(), model.parameters(), strict=True):
            torch.testing.assert_close(whole(got.grad), expected.grad, rtol=1e-9, atol=1e-12)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for expected, got in zip(reference.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(whole(got), expected, rtol=1e-9, atol=1e-12)


def test_ddp(size: int, device: str) -> None:
    def with_hook(model: nn.Module) -> nn.Module:
        wrapped = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        wrapped.register_comm_hook(None, default_hooks.allreduce_hook)
        return wrapped

    def body(me: Rank) -> None:
        train(me, lambda model: nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01))
        train(me, with_hook)

    run(body, size, device)


def test_fsdp2(size: int, device: str) -> None:
    def shard(model: Any) -> Any:
        mesh = init_device_mesh(device, (size,))
        for layer in (model[0], model[2], model):
            fully_shard(layer, mesh=mesh)
        return model

    run(lambda me: train(me, shard), size, device)


def test_dtensor(size: int, device: str) -> None:
    def body(me: Rank) -> None:
        mesh = init_device_mesh(device, (size,))
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        train(me, lambda model: parallelize_module(model, mesh, plan), split_batch=False)
        tensor = distribute_tensor(me.values(me.index, 7, 11), mesh, [Shard(0)])
        for placement in (Shard(1), Replicate(), Shard(0)):
            tensor = tensor.redistribute(mesh, [placement])
            same(tensor.full_tensor(), me.values(0, 7, 11))

    run(body, size, device)


def test_functional_collectives(size: int, device: str) -> None:
    def body(me: Rank) -> None:
        world = dist.group.WORLD
        mine, total = me.values(me.index, 6, 4), me.total(6, 4)
        gathered = torch.cat([me.values(rank, 6, 4) for rank in me.all])
        exchanged = torch.cat([me.values(rank, 6, 4).chunk(size)[me.index] for rank in me.all])
        own = total.chunk(size)[me.index]
        pairs = [
            (functional.all_reduce(mine, "sum", world), total),
            (functional.broadcast(mine, 1, world), me.values(1, 6, 4)),
            (functional.all_gather_tensor(mine, 0, world), gathered),
            (functional.reduce_scatter_tensor(mine, "sum", 0, world), own),
            (functional.all_to_all_single(mine, None, None, world), exchanged),
            (functional.all_reduce_coalesced([mine, -mine], "sum", world)[1], -total),
            (functional.all_gather_into_tensor_coalesced([mine, -mine], world)[1], -gathered),
            (functional.reduce_scatter_tensor_coalesced([mine], "sum", [0], world)[0], own),
        ]
        for got, expected in pairs:
            same(got + 0, expected)
        mine.requires_grad_()
        (functional.all_gather_tensor_autograd(mine, 0, world) * gathered).sum().backward()
        same(mine.grad, size * mine.detach())

    run(body, size, device)
