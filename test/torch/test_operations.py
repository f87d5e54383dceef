"""Every torch.distributed operation gives the values that one process computes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same, strided
from torch.distributed.distributed_c10d import _coalescing_manager

Op = dist.ReduceOp
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
REDUCTIONS: list[tuple[Any, Callable[..., torch.Tensor], list[torch.dtype]]] = [
    (Op.SUM, torch.add, [*FLOATS, *INTEGERS, *COMPLEX, torch.bool]),
    (Op.PRODUCT, torch.mul, [*FLOATS, *INTEGERS, torch.bool]),
    (Op.MIN, torch.minimum, [*FLOATS, *INTEGERS, torch.bool]),
    (Op.MAX, torch.maximum, [*FLOATS, *INTEGERS, torch.bool]),
    (Op.BAND, torch.bitwise_and, [*INTEGERS, torch.bool]),
    (Op.BOR, torch.bitwise_or, [*INTEGERS, torch.bool]),
    (Op.BXOR, torch.bitwise_xor, [*INTEGERS, torch.bool]),
    (Op.AVG, torch.add, [*FLOATS, *COMPLEX]),
]


def each_collective(me: Rank, count: int, layout: Callable[..., Any], async_op: bool) -> None:
    def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        work = function(*args, **kwargs, async_op=async_op)
        assert not async_op or work.wait()

    def values(seed: int, blocks: int = 1) -> Any:
        return layout(me.values(seed, blocks * count))

    def poison(blocks: int = 1) -> Any:
        return layout(me.poison(blocks * count))

    mine, everyone = values(me.index), [values(rank) for rank in me.all]
    for root in me.all:
        call(dist.broadcast, got := values(root) if root == me.index else poison(), root)
        same(got, everyone[root])
        call(dist.reduce, got := values(me.index), root)
        same(got, me.total(count) if root == me.index else mine)
        call(
            dist.gather, mine, got := [poison() for _ in me.all] if root == me.index else None, root
        )
        same(got, everyone if root == me.index else None)
        call(dist.scatter, got := poison(), everyone if root == me.index else None, root)
        same(got, mine)
    call(dist.all_reduce, got := values(me.index))
    same(got, me.total(count))
    call(dist.all_gather, got := [poison() for _ in me.all], mine)
    same(got, everyone)
    call(dist.all_gather_into_tensor, got := poison(me.size), mine)
    same(got, torch.cat(everyone))

    own = slice(me.index * count, (me.index + 1) * count)
    whole = values(me.index, me.size)
    parts = [whole[rank * count : (rank + 1) * count] for rank in me.all]
    call(dist.reduce_scatter_tensor, got := poison(), whole)
    same(got, me.total(me.size * count)[own])
    call(dist.reduce_scatter, got := poison(), parts)
    same(got, me.total(me.size * count)[own])
    incoming = [values(rank, me.size)[own] for rank in me.all]
    call(dist.all_to_all_single, got := poison(me.size), whole)
    same(got, torch.cat(incoming))
    call(dist.all_to_all, got := [poison() for _ in me.all], parts)
    same(got, incoming)
    call(dist.barrier)
    same([mine, whole], [values(me.index), values(me.index, me.size)])


@pytest.mark.parametrize("size", [1, 2, 3])
def test_collectives(size: int, device: str) -> None:
    def body(me: Rank) -> None:
        for case in itertools.product([0, 1, 1001, 300_007], [torch.clone, strided], [False, True]):
            each_collective(me, *case)

    run(body, size, device)


@pytest.mark.usefixtures("network")
def test_over_a_network() -> None:
    test_collectives(2, "cpu")


def test_every_type_and_reduction(device: str) -> None:
    def body(me: Rank) -> None:
        def values(rank: int, dtype: torch.dtype) -> torch.Tensor:
            small = me.values(rank, 2, 33 * me.size, dtype=torch.int64) % 7 - 3
            return (small[0] + 1j * small[1] if dtype.is_complex else small[0]).to(dtype)

        for op, combine, dtypes in REDUCTIONS:
            for dtype in dtypes:
                expected = functools.reduce(combine, [values(rank, dtype) for rank in me.all])
                check: Any = same
                if op == Op.AVG:
                    expected, check = expected / me.size, torch.testing.assert_close
                dist.all_reduce(got := values(me.index, dtype), op)
                check(got, expected)
                dist.reduce(got := values(me.index, dtype), 1, op)
                check(got, expected if me.index == 1 else values(me.index, dtype))
                got = me.poison(33, dtype=dtype)
                dist.reduce_scatter_tensor(got, values(me.index, dtype), op)
                check(got, expected.chunk(me.size)[me.index])
        for dtype in (torch.float8_e4m3fn, torch.uint16, torch.bool):
            dist.broadcast(got := values(me.index, dtype), 0)
            same(got.view(torch.uint8), values(0, dtype).view(torch.uint8))

    run(body, 3, device)


def test_premultiplied_sum(device: str) -> None:
    def body(me: Rank) -> None:
        for factor in (0.5, torch.tensor([0.5], device=device)):
            op = dist._make_nccl_premul_sum(factor)
            dist.all_reduce(got := me.values(me.index, 9), op)
            same(got, me.total(9) / 2)
            dist.reduce_scatter_tensor(got := me.poison(3), whole := me.values(me.index, 9), op)
            same([got, whole], [me.total(9).chunk(3)[me.index] / 2, me.values(me.index, 9)])

    run(body, 3, device)


def test_uneven_sizes(device: str) -> None:
    def body(me: Rank) -> None:
        def block(source: int, target: int) -> torch.Tensor:
            return me.values(10 * source + target, (2 * source + target) % 4, 5)

        sent, incoming = [block(me.index, r) for r in me.all], [block(r, me.index) for r in me.all]
        got: Any = me.poison(sum(map(len, incoming)), 5)
        dist.all_to_all_single(got, torch.cat(sent), [*map(len, incoming)], [*map(len, sent)])
        same(got, torch.cat(incoming))
        dist.all_to_all(got := [me.poison(*part.shape) for part in incoming], sent)
        same(got, incoming)
        dist.all_gather(got := [me.poison(rank) for rank in me.all], me.values(me.index, me.index))
        same(got, [me.values(rank, rank) for rank in me.all])
        parts = [me.values(10 * rank + me.index, rank) for rank in me.all]
        dist.reduce_scatter(got := me.poison(me.index), parts)
        same(got, me.total(me.index, seed=10 * me.index))

    run(body, 3, device)


def test_inputs_that_overlap_outputs(device: str) -> None:
    def body(me: Rank) -> None:
        count = 70_001
        everyone = [me.values(rank, count) for rank in me.all]
        for place in (me.index, (me.index + 1) % me.size):
            whole = me.poison(me.size, count)
            dist.all_gather_into_tensor(whole.view(-1), whole[place].copy_(everyone[me.index]))
            same(list(whole), everyone)
            whole = me.poison(me.size, count)
            dist.all_gather(list(whole), whole[place].copy_(everyone[me.index]))
            same(list(whole), everyone)
            whole = me.values(me.index, me.size, count)
            dist.reduce_scatter_tensor(whole[place], whole.view(-1))
            same(whole[place], me.total(me.size, count)[me.index])
        whole = me.values(me.index, me.size, count)
        dist.all_to_all_single(whole, whole)
        same(list(whole), [me.values(rank, me.size, count)[me.index] for rank in me.all])

    run(body, 3, device)


def test_layouts_may_differ_between_ranks(device: str) -> None:
    def body(me: Rank) -> None:
        layout = torch.channels_last if me.index else torch.contiguous_format
        with torch.inference_mode():
            got = me.values(me.index, 2, 3, 4, 5).contiguous(memory_format=layout)
            work = dist.all_reduce(got, async_op=True)
        work.get_future().wait()
        same(got, me.total(2, 3, 4, 5))
        leaf = torch.nn.Parameter(me.values(me.index, 3, 4).t())
        dist.broadcast(leaf, 1)
        same(leaf.data, me.values(1, 3, 4).t())

    run(body, 2, device)


@pytest.mark.parametrize("with_device", [False, True])
def test_coalesced(with_device: bool, device: str) -> None:
    def body(me: Rank) -> None:
        def batch(function: Callable[..., Any], *columns: list[torch.Tensor]) -> None:
            target = torch.device(device) if with_device else None
            with _coalescing_manager(device=target, async_ops=True) as manager:
                for row in zip(*columns, strict=True):
                    function(*row)
            manager.wait()

        counts = [3, 0, 3000]
        batch(dist.all_reduce, got := [me.values(me.index, count) for count in counts])
        same(got, [me.total(count) for count in counts])
        inputs = [me.values(me.index, count) for count in counts]
        batch(dist.all_gather_into_tensor, got := [me.poison(3 * n) for n in counts], inputs)
        same(got, [torch.cat([me.values(rank, count) for rank in me.all]) for count in counts])
        batch(dist.reduce_scatter_tensor, got := [me.poison(n // 3) for n in counts], inputs)
        same(got, [me.total(count).view(3, count // 3)[me.index] for count in counts])
        lists = [[me.poison(count) for count in counts] for _ in me.all]
        dist.all_gather_coalesced(lists, inputs)
        same(lists, [[me.values(rank, count) for count in counts] for rank in me.all])

    run(body, 3, device)


def test_sparse_all_reduce(device: str) -> None:
    def body(me: Rank) -> None:
        def sparse(rank: int) -> torch.Tensor:
            rows = me.values(rank, 1, 4 * rank, dtype=torch.int64) % 9
            return torch.sparse_coo_tensor(rows, me.values(rank, 4 * rank, 2), (9, 2))

        dist.all_reduce(got := sparse(me.index), async_op=True).wait()
        same(got.to_dense(), sum(sparse(rank).to_dense() for rank in me.all))
        with pytest.raises(dist.DistBackendError, match="differ in shape"):
            dist.all_reduce(me.values(0, 2 + me.index).to_sparse())

    run(body, 3, device)


def test_objects(device: str) -> None:
    def body(me: Rank) -> None:
        everyone = [{"rank": rank, "text": "x" * 1000 * rank} for rank in me.all]
        got: Any = [None] * me.size
        dist.all_gather_object(got, everyone[me.index])
        assert got == everyone
        dist.broadcast_object_list(got := [everyone[me.index]], 2, device=torch.device(device))
        assert got == [everyone[2]]
        dist.gather_object(everyone[me.index], got := None if me.index else [None] * me.size)
        assert me.index or got == everyone
        dist.scatter_object_list(got := [None], None if me.index else everyone)
        assert got == [everyone[me.index]]
        if me.index == 2:
            dist.send_object_list(everyone, 0)
        elif me.index == 0:
            assert dist.recv_object_list(got := [None] * me.size, 2) == 2
            assert got == everyone

    run(body, 3, device)


def test_bad_arguments_leave_the_group_usable(device: str) -> None:
    def body(me: Rank) -> None:
        four, eight, integers = me.poison(4), me.poison(8), me.poison(8, dtype=torch.int32)
        cases: list[tuple[str, Callable[[], object]]] = [
            ("do not make one of 4", lambda: dist.all_gather_into_tensor(four, four)),
            ("of one type", lambda: dist.reduce_scatter_tensor(four, integers)),
            ("a list of 2 tensors", lambda: dist.all_gather([four], four)),
            ("its place in the list has 8", lambda: dist.all_gather([eight, eight], four)),
            ("do not divide 4 rows", lambda: dist.all_to_all_single(four, four, [5, -1], [2, 2])),
            ("do not divide equally", lambda: dist.all_to_all_single(four[:3], four[:3])),
            ("invalid root rank 2", lambda: dist.broadcast(four, group_src=2)),
            ("with rank 2", lambda: dist.send(four, group_dst=2)),
            ("band.*float32|float32.*band", lambda: dist.all_reduce(four, Op.BAND)),
            ("cannot average booleans", lambda: dist.all_reduce(four.bool(), Op.AVG)),
            ("cannot reduce", lambda: dist.all_reduce(four.to(torch.float8_e5m2))),
            ("single memory location", lambda: dist.all_reduce(four[:1].expand(3))),
        ]
        for message, call in cases:
            with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
                call()
        dist.all_reduce(got := me.values(me.index, 4))
        same(got, me.total(4))

    run(body, 2, device)
