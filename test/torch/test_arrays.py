"""The package tutti, on NumPy arrays, buffers and DLPack."""

import array
import functools
import itertools
import os
import signal
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
import tutti
from numpy.testing import assert_array_equal as equal
from ranks import Rank, run, same


def on_teams(body: Callable[[tutti.Team], None], size: int = 3, killed: int | None = None) -> None:
    def start(me: Rank) -> None:
        os.environ.update(UCC_RANK=str(me.index), UCC_SIZE=str(size), UCC_STORE=me.store)
        with tutti.init(timeout=50) as world:
            assert (world.rank, world.size) == (me.index, size)
            body(world)

    run(start, size, backend=None, killed=killed)


def values(seed: int, count: int) -> Any:
    return np.random.default_rng(seed).integers(1 << 20, size=count).astype(np.float32)


def poison(count: int) -> Any:
    return np.full(count, -77, np.float32)


def each_collective(world: tutti.Team, calls: Any, counts: list[int], is_even: bool) -> None:
    def gives(expected: Any, name: str, data: Any, **options: Any) -> None:
        guarded = poison(len(expected) + 2)
        if request := getattr(calls, name)(data, guarded[1:-1], **options):
            request.wait()
        equal(guarded, np.r_[-77, expected, -77])

    rank, ranks, total = world.rank, range(world.size), sum(counts)
    given = None if is_even else counts
    parts, wholes = [values(r, counts[r]) for r in ranks], [values(9 + r, total) for r in ranks]
    own = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
    gives(sum(wholes), "allreduce", wholes[rank])
    gives(np.concatenate(parts), "allgather", parts[rank], counts=given)
    gives(sum(wholes)[own], "reduce_scatter", wholes[rank], counts=given)
    incoming = np.concatenate([whole[own] for whole in wholes])
    out_counts = given and [counts[rank]] * world.size
    gives(incoming, "alltoall", wholes[rank], counts=given, out_counts=out_counts)
    for root in ranks:
        untouched = poison(total)
        gives(sum(wholes) if rank == root else untouched, "reduce", wholes[rank], root=root)
        gathered = np.concatenate(parts) if rank == root else untouched
        gives(gathered, "gather", parts[rank], root=root, counts=given)
        sent = wholes[root] if rank == root else None
        gives(wholes[root][own], "scatter", sent, root=root, counts=given)
        world.broadcast(got := wholes[rank].copy(), root)
        equal(got, wholes[root])
    world.allreduce(got := wholes[rank].copy())
    equal(got, sum(wholes))
    (got := poison(total))[own] = parts[rank]
    world.allgather(got[own], got, counts=given)
    equal(got, np.concatenate(parts))


@pytest.mark.parametrize("size", [1, 3])
def test_collectives(size: int) -> None:
    def body(world: tutti.Team) -> None:
        for calls, count in itertools.product([world, world.nonblocking], [0, 1, 100_003]):
            each_collective(world, calls, [count] * size, True)
            each_collective(world, calls, [count * rank for rank in range(size)], False)
        world.barrier()

    on_teams(body, size)


def test_every_type_and_reduction() -> None:
    integers = [f"{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)]
    numbers = [*integers, "f2", "f4", "f8", "?"]
    cases: list[tuple[tutti.Op, Any, list[str]]] = [
        ("sum", np.add, [*numbers, "c8", "c16"]),
        ("prod", np.multiply, numbers),
        ("min", np.minimum, numbers),
        ("max", np.maximum, numbers),
        ("band", np.bitwise_and, integers),
        ("bor", np.bitwise_or, integers),
        ("bxor", np.bitwise_xor, integers),
        ("avg", lambda a, b: (a + b) / 2, ["f4", "f8"]),
    ]

    def body(world: tutti.Team) -> None:
        for op, combine, dtypes in cases:
            for dtype in dtypes:
                inputs = [(values(r, 35).astype(int) % 7 - 3).astype(dtype) for r in range(2)]
                world.allreduce(got := inputs[world.rank].reshape(5, 7).copy(), op=op)
                equal(got.ravel(), functools.reduce(combine, inputs))

    on_teams(body, 2)


class OnlyDLPack:
    def __init__(self, array: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_buffers_and_dlpack(device: str) -> None:
    def body(world: tutti.Team) -> None:
        text = b"hello" if world.rank == 1 else bytearray(5)
        world.broadcast(text, root=1)
        world.allreduce(numbers := array.array("h", [world.rank, 5]))
        assert (text, numbers.tolist()) == (b"hello", [1, 10])
        world.allreduce(OnlyDLPack((got := values(world.rank, 9))[2:]))
        equal(got, np.r_[values(world.rank, 9)[:2], (values(0, 9) + values(1, 9))[2:]])
        for dtype in (torch.bfloat16, torch.int64):
            inputs = [torch.arange(6, device=device).to(dtype).view(2, 3) * k for k in (2, 3)]
            world.allreduce(tensor := inputs[world.rank].clone())
            same(tensor, inputs[0] + inputs[1])
            request = world.irecv(tensor)
            world.send(inputs[world.rank], 1 - world.rank)
            request.wait()
            same(tensor, inputs[1 - world.rank])

    on_teams(body, 2)


def test_messages() -> None:
    def body(world: tutti.Team) -> None:
        tags = list(enumerate([0, 1 << 32, (1 << 64) - 1]))
        if world.rank:
            for request in [world.isend(values(i, 70_000 * i), 0, tag=tag) for i, tag in tags]:
                request.wait()
            return world.barrier()
        for i, tag in reversed(tags):
            assert world.recv(got := poison(200_000), tag=tag) == (1, 280_000 * i)
            equal(got, np.r_[values(i, 70_000 * i), poison(200_000 - 70_000 * i)])
        request = world.irecv(poison(1), 1)
        with pytest.raises(TimeoutError):
            request.wait(0.01)
        assert not request.poll() and request.cancel()
        with pytest.raises(tutti.Error, match="cancelled"):
            request.wait()
        world.timeout = 0.01
        with pytest.raises(TimeoutError):
            world.recv(poison(1))
        world.timeout = None
        world.irecv(poison(1))  # which close() takes back
        world.barrier()

    on_teams(body, 2)


def test_a_dropped_request_keeps_its_array_only_until_it_ends() -> None:
    def body(world: tutti.Team) -> None:
        time.sleep(0.1 * world.rank)
        alive = weakref.ref(data := values(world.rank, 1 << 20))
        world.nonblocking.allreduce(data, got := poison(1 << 20))
        del data
        while alive() is not None:
            time.sleep(0.01)
        equal(got, values(0, 1 << 20) + values(1, 1 << 20))

    on_teams(body, 2)


def test_subteams() -> None:
    def members_of(team: tutti.Team, own: int) -> Any:
        team.allgather(np.array([own]), got := np.full(team.size, -1))
        return got.tolist()

    def body(world: tutti.Team) -> None:
        for _ in range(2):
            with world.split(int(world.rank > 0), key=-world.rank) as part:
                assert members_of(part, world.rank) == ([3, 2, 1] if world.rank else [0])
                if world.rank in (1, 3):
                    assert members_of(part.subteam([2, 0]), world.rank) == [1, 3]

    on_teams(body, 4)


def test_bad_arguments_leave_the_team_usable() -> None:
    def body(world: Any) -> None:
        four, frozen = poison(4), poison(4)
        frozen.flags.writeable = False
        cases: list[tuple[str, Callable[[], object]]] = [
            ("DLPack or the buffer protocol", lambda: world.allreduce([1.0])),
            ("contiguous", lambda: world.allreduce(four[::2])),
            ("contiguous", lambda: world.allreduce(torch.ones(2, 3).t())),
            ("read-only", lambda: world.allreduce(frozen)),
            ("read-only", lambda: world.irecv(OnlyDLPack(frozen))),
            ("Python objects", lambda: world.broadcast(np.array([None]))),
            ("of type >f", lambda: world.allreduce(four.astype(">f4"))),
            ("op is 'mean'", lambda: world.allreduce(four, op="mean")),
            ("band.*float32|float32.*band", lambda: world.allreduce(four, op="band")),
            ("of float32 and of int32", lambda: world.allreduce(four, four.astype(np.int32))),
            ("out has 4 elements, and must have 8", lambda: world.allgather(four, poison(4))),
            ("counts of at least 0", lambda: world.alltoall(four, poison(4), counts=[5, -1])),
            ("do not divide", lambda: world.alltoall(poison(3), poison(3))),
            ("root is 2", lambda: world.broadcast(four, 2)),
            ("the tag is -1", lambda: world.send(four, 0, tag=-1)),
            ("no rank twice", lambda: world.subteam([0, 1, 1])),
        ]
        for message, call in cases:
            with pytest.raises((ValueError, TypeError, tutti.Error), match=message):
                call()
        world.allreduce(got := values(world.rank, 4))
        equal(got, values(0, 4) + values(1, 4))
        world.close()
        with pytest.raises(tutti.Error, match="destroyed"):
            world.barrier()

    on_teams(body, 2)


def test_the_survivors_of_a_death_go_on() -> None:
    def body(world: tutti.Team) -> None:
        with pytest.raises(tutti.Error, match="rank 1 .* has died"):
            world.barrier()
            if world.rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            world.barrier()
        world.subteam([0, 2]).allreduce(got := values(world.rank, 4))
        equal(got, values(0, 4) + values(2, 4))

    on_teams(body, 3, killed=1)
