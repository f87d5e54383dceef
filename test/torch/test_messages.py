"""Sends and receives: tags, lengths, sources, and thousands at once."""

import itertools
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Rank, run, same, strided


def test_messages(device: str) -> None:
    def body(me: Rank) -> None:
        peers = [rank for rank in me.all if rank != me.index]
        for count, layout in itertools.product([0, 5, 400_003], [torch.clone, strided]):
            got = {peer: layout(me.poison(count)) for peer in peers}
            sends = [layout(me.values(10 * me.index + peer, count)) for peer in peers]
            batch = [
                dist.P2POp(dist.isend, tensor, peer)
                for tensor, peer in zip(sends, peers, strict=True)
            ]
            batch += [dist.P2POp(dist.irecv, got[peer], peer) for peer in reversed(peers)]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
            same(got, {peer: me.values(10 * peer + me.index, count) for peer in peers})

    run(body, 3, device)


def test_receive_from_any_rank(device: str) -> None:
    def body(me: Rank) -> None:
        if me.index == 0:
            tensors = [strided(me.poison(50_000)) for _ in range(6)]
            works = [dist.irecv(tensor, tag=3) for tensor in tensors[:3]]
            senders = [work.wait() and work._source_rank() for work in works]
            senders += [dist.recv(tensor, tag=3) for tensor in tensors[3:]]
            for sender in (1, 2):
                got = [
                    tensor for tensor, rank in zip(tensors, senders, strict=True) if rank == sender
                ]
                same(got, [me.values(10 * sender + turn, 50_000) for turn in range(3)])
        else:
            for turn in range(3):
                dist.send(me.values(10 * me.index + turn, 50_000), 0, tag=3)
        dist.barrier()
        if me.index == 0:
            for sender in (2, 1):
                dist.recv(tensor := me.poison(4), sender, tag=3)
                same(tensor, me.values(sender, 4))
        else:
            dist.send(me.values(me.index, 4), 0, tag=3)

    run(body, 3, device)


def test_tags_are_whole(device: str) -> None:
    def body(me: Rank) -> None:
        tags = list(enumerate([0, 5, 5 + 2**15, 5 + 2**16, 5 + 2**30, 5 - 2**31, 2**31 - 1, -1]))
        if me.index == 0:
            for work in [dist.isend(me.values(seed, 100), 1, tag=tag) for seed, tag in tags]:
                work.wait()
        else:
            for seed, tag in reversed(tags):
                assert dist.recv(got := me.poison(100), 0 if seed % 2 else None, tag=tag) == 0
                same(got, me.values(seed, 100))

    run(body, 2, device)


def test_a_longer_tensor_keeps_its_tail() -> None:
    layouts: list[Callable[[torch.Tensor], torch.Tensor]] = [
        torch.clone,
        strided,
        lambda tensor: tensor.view(100, -1).t().contiguous().t(),
    ]

    def body(me: Rank) -> None:
        for size, layout, source in itertools.product([300, 400_000], layouts, [0, None]):
            for length in (0, 7, 4 * size - 404, 4 * size - 1, 4 * size):
                sent = me.values(length, length, dtype=torch.uint8)
                if me.index == 0:
                    dist.send(sent, 1)
                else:
                    expected = me.values(size, size)
                    dist.recv(got := layout(expected), source)
                    expected.view(torch.uint8)[:length] = sent
                    same(got.contiguous().view(torch.int32).flatten(), expected.view(torch.int32))

    run(body, 2)


@pytest.mark.parametrize(
    ("device", "count"), [("cpu", 4), ("cuda", 4), ("cuda", 6)], indirect=["device"]
)
def test_a_message_that_does_not_fit(device: str, count: int) -> None:
    def body(me: Rank) -> None:
        group, guarded = dist.new_group(), me.poison(8)
        if me.index == 0:
            dist.send(me.values(0, 5), 1, group)
        else:
            with pytest.raises(dist.DistBackendError, match="recv failed on rank 1: .*20"):
                dist.recv(guarded[:count], 0, group)
            same(guarded[count:], me.poison(8 - count))
        dist.barrier()

    run(body, 2, device)


@pytest.mark.parametrize("size", [1, 2])
def test_messages_to_oneself(size: int, device: str) -> None:
    def body(me: Rank) -> None:
        for count, source in itertools.product([0, 5, 400_003], [me.index, None]):
            sent = [me.values(2 * me.index + turn, count) for turn in range(2)]
            got = [me.poison(count), strided(me.poison(count))]
            early = dist.irecv(got[0], source)
            for tensor in sent:
                dist.isend(tensor, me.index).wait()
            for work in (early, dist.irecv(got[1], source)):
                assert work.wait() and work._source_rank() == me.index
            same(got, sent)

    run(body, size, device)


def test_a_receive_from_any_rank_outlasts_the_timeout_and_a_sender() -> None:
    def body(me: Rank) -> None:
        group = dist.new_group()
        if me.index == 0:
            group.set_timeout(timedelta(seconds=0.2))
            got = [me.poison(3), me.poison(3)]
            works = [dist.irecv(tensor, group=group) for tensor in got]
            for sender, work in enumerate(works, 1):
                assert work.wait(timedelta(seconds=30)) and work._source_rank() == sender
            same(got, [me.values(1, 3), me.values(2, 3)])
            return
        if me.index == 2:
            with pytest.raises(dist.DistBackendError, match="rank 1 "):
                dist.recv(me.poison(1), 1)  # until it has left
            time.sleep(0.5)
        dist.send(me.values(me.index, 3), 0, group)

    run(body, 3)


@pytest.mark.parametrize("count", [1, 400_003])
def test_a_receive_ends_without_a_wait(count: int) -> None:
    def body(me: Rank) -> None:
        got = [me.poison(count) for _ in range(3)]
        if me.index == 0:
            polled, watched, _ = (dist.irecv(got[tag], 1, tag=tag) for tag in range(3))
            future = watched.get_future()
        dist.barrier()
        if me.index == 1:
            for tag in reversed(range(3)):
                dist.send(me.values(tag, count), 0, tag=tag)
            return
        while not polled.is_completed():
            time.sleep(0.001)
        same([got[0], *future.wait(), got[2]], [me.values(tag, count) for tag in range(3)])

    run(body, 2)


@pytest.mark.parametrize("first", ["receives", "sends"])
def test_thousands_outstanding(first: str) -> None:
    count = 8000

    def body(me: Rank) -> None:
        expected = me.values(0, count, 3)
        rows = expected if me.index else me.poison(3, count).t()

        def post() -> list[dist.Work]:
            if me.index:
                return [dist.isend(rows[row], 0, tag=row << 15) for row in reversed(range(count))]
            sources = itertools.cycle([1, None])
            return [dist.irecv(rows[row], next(sources), tag=row << 15) for row in range(count)]

        works = post() if me.index == (first == "sends") else []
        dist.barrier()
        for work in works or post():
            work.wait()
        same(rows, expected)

    run(body, 2)


@pytest.mark.usefixtures("network")
def test_over_a_network() -> None:
    test_messages("cpu")
    test_receive_from_any_rank("cpu")
    test_a_longer_tensor_keeps_its_tail()
    test_thousands_outstanding("sends")
