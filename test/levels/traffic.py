#!/usr/bin/env python3
"""Counts what passes between the ranks of a large host that is only described to hwloc.

With a build directory in which test/run has run, it prints the tables of docs/many-cores.md.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

# Two sockets of 96 cores, with four NUMA domains each, and 24 caches in all.
SERVER = "package:2 group:4 [numa] l3:3 l2:8 core:1 pu:1"
ONE_CACHE = "package:1 [numa] l3:1 l2:192 core:1 pu:1"
CORES_PER_CACHE, CORES_PER_DOMAIN, CORES_PER_SOCKET = 8, 24, 96
LINE, FIRST_LINE_DATA = 64, 32
MIB = 1 << 20


@dataclass
class Counts:
    """Of one call, over all ranks."""

    chain: int = 0  # the most flags of which each was written after the one before was read
    flags: int = 0
    copied: int = 0  # bytes, into shared memory and out of it
    # Lines that a cache fetches from another of its NUMA domain, of its socket, and from the other.
    crossing: list[int] = field(default_factory=lambda: [0, 0, 0])


@dataclass
class Job:
    """What run() found."""

    counts: dict[str, Counts]
    most_mapped: int  # bytes, by one rank
    memory: int  # bytes that all ranks have in memory, with their page tables


def count(log: str, core_of: dict[str, int]) -> Counts:
    """Each cache fetches a line once, however many of its ranks read it."""
    counts = Counts()
    rank_depth: dict[str, int] = {}
    flag_depth: dict[tuple[str, str], int] = {}
    seen: set[tuple[object, ...]] = set()

    def is_new(*key: object) -> bool:
        known = key in seen
        seen.add(key)
        return not known

    for event, writer, reader, name, place, length in map(str.split, log.splitlines()):
        if event == "write":
            flag_depth[writer, name] = rank_depth.get(writer, 0) + 1
            counts.flags += 1
            continue
        rank_depth[reader] = max(rank_depth.get(reader, 0), flag_depth[writer, name])
        source, target, size = core_of[writer], core_of[reader], int(length)
        flag = (writer, name, None if event == "read-slot" else reader)
        data = (writer, name, None) if place == "bounce" else flag
        data_lines = int(size > FIRST_LINE_DATA) if place == "record" else -(-size // LINE)
        counts.copied += size * (1 + (place != "sender" and is_new("written", data)))

        widths = (CORES_PER_CACHE, CORES_PER_DOMAIN, CORES_PER_SOCKET)
        if level := sum(source // width != target // width for width in widths):
            cache = target // CORES_PER_CACHE
            lines = is_new("flag", flag, cache) + data_lines * is_new("data", data, cache)
            counts.crossing[level - 1] += lines
    counts.chain = max(rank_depth.values())
    return counts


def run(
    build: Path, ranks: int, cases: list[str], *, observed: bool = True, **settings: str
) -> Job:
    """Runs the cases, such as "allreduce:8", on the first cores of SERVER."""
    env = {"HWLOC_SYNTHETIC": SERVER, "UCC_TLS": "shm,self", "UCC_WAIT": "sleep"}
    if observed:
        env["UCC_COMPONENT_PATH"] = str(build / "test/levels/.libs")
    launcher = ["nice", "timeout", "300", str(build / "bin/ucc_run"), "-n", str(ranks)]
    with tempfile.TemporaryDirectory() as logs:
        output = subprocess.check_output(
            [*launcher, build / "test/levels/rank", logs, *cases],
            env=os.environ | env | settings,
            text=True,
        )
        rows = [line.split() for line in output.splitlines()]
        core_of = {pid: int(rank) for rank, pid, _, _ in rows}
        return Job(
            {case: count(Path(logs, case).read_text(), core_of) for case in cases if observed},
            1024 * max(int(row[2]) for row in rows),
            1024 * sum(int(row[3]) for row in rows),
        )


def print_row(title: str, counts: Counts, *first: int) -> None:
    numbers = (*first, counts.flags, *counts.crossing, counts.copied)
    print("|", " | ".join([title, *(f"{number:,}" for number in numbers)]), "|")


def print_tables(build: Path) -> None:
    """First a small allreduce by team size, and then several calls on all cores."""
    for ranks in (8, 16, 24, 48, 96, 192):
        counts = run(build, ranks, ["allreduce:8"]).counts["allreduce:8"]
        print_row(str(ranks), counts, counts.chain)
    print()
    calls = [(kind, size) for kind in ("allreduce", "bcast") for size in (8, MIB)]
    cases = [f"{kind}:{size}" for kind, size in calls]
    jobs = {"by levels": run(build, 192, cases), "flat": run(build, 192, cases, UCC_CLS="basic")}
    for (kind, size), case in zip(calls, cases, strict=True):
        for name, job in jobs.items():
            print_row(f"{kind} {'8 B' if size < MIB else '1 MiB'}, {name}", job.counts[case])


if __name__ == "__main__":
    print_tables(Path(sys.argv[1]).resolve())
