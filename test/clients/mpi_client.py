"""An ordinary mpi4py program that checks every collective which Open MPI can hand to UCC."""

from typing import Any

import numpy as np
from mpi4py import MPI


def check(comm: Any, count: int, blocking: bool) -> None:
    rank, size = comm.rank, comm.size
    root = size - 1

    def run(name: str, *args: Any, **options: Any) -> None:
        if blocking:
            getattr(comm, name.capitalize())(*args, **options)
        else:
            getattr(comm, "I" + name)(*args, **options).Wait()

    def expect(name: str, source: Any, want: Any, counts: Any = None, **options: Any) -> None:
        got = np.full(len(want), -1.0)
        run(name, source, got if counts is None else [got, counts], **options)
        if name not in ("gather", "gatherv", "reduce") or rank == root:
            np.testing.assert_array_equal(got, want, name)

    # Row r is rank r's input.
    data = np.arange(size * size * (count + size), dtype=float).reshape(size, -1)
    mine, sums = data[rank], data.sum(axis=0)
    own = slice(rank * count, (rank + 1) * count)
    counts = [count + peer for peer in range(size)]
    own_v = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
    joined = np.concatenate([data[peer, : counts[peer]] for peer in range(size)])

    run("barrier")
    copy = mine.copy()
    run("bcast", copy, root=root)
    np.testing.assert_array_equal(copy, data[root])
    expect("allreduce", mine, sums)
    expect("reduce", mine, data[0], op=MPI.MIN, root=root)
    expect("allgather", mine, data.ravel())
    expect("gather", mine, data.ravel(), root=root)
    expect("scatter", mine[: size * count], data[root, own], root=root)
    expect("alltoall", mine[: size * count], data[:, own].ravel())
    expect("reduce_scatter_block", mine[: size * count], sums[own])
    expect("reduce_scatter", mine[: sum(counts)], sums[own_v], recvcounts=counts)
    expect("allgatherv", mine[: counts[rank]], joined, counts)
    expect("gatherv", mine[: counts[rank]], joined, counts, root=root)
    expect("scatterv", [mine, counts], data[root, own_v], root=root)
    expect("alltoallv", [mine, counts], data[:, own_v].ravel(), [counts[rank]] * size)


def main() -> None:
    world = MPI.COMM_WORLD
    made = [world.Dup(), world.Split(world.rank // 2, -world.rank)]
    for comm in [world, *made]:
        for count in (3, 20000):
            check(comm, count, blocking=True)
            check(comm, count, blocking=False)
    for comm in made:
        comm.Free()
    print("all right")


main()
