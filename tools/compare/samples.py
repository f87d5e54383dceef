"""Turns the contenders' timed batches into rows that compare like with like.

A virtual machine's two cores may share a cache in one second and not in the next, which changes any
library's time severalfold. So a batch is near or far, by a cache line's round trip before and after
it, and a row compares only batches at one distance.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from results import Row

LEAST_BATCHES = 3
FAR_FACTOR = 2.5  # round trips that differ by less are one distance, with noise


class Batch(NamedTuple):
    microseconds: float
    trip_before: float = 0
    trip_after: float = 0

    def distance(self, border: float) -> str | None:
        """None if the cores moved meanwhile."""
        if (self.trip_before < border) != (self.trip_after < border):
            return None
        return "near" if self.trip_before < border else "far"


Batches = dict[str, list[Batch]]  # by contender


def by_distance(batches: Batches, border: float) -> dict[str, Batches]:
    """Only the distances at which every contender has enough batches."""
    found = {}
    for distance in ("near", "far"):
        alike = {
            name: [batch for batch in each if batch.distance(border) == distance]
            for name, each in batches.items()
        }
        if min(map(len, alike.values())) >= LEAST_BATCHES:
            found[distance] = alike
    return found


class Samples:
    def __init__(self) -> None:
        self.cases: dict[str, Batches] = defaultdict(lambda: defaultdict(list))

    def add(self, contender: str, lines: Iterable[str]) -> Counter[str]:
        """Reads lines as mpi_latency.c prints them, and returns the calls of each collective."""
        calls: Counter[str] = Counter()
        for line in lines:
            case, median, count, *batches = line.split("\t")
            for batch in batches or [median]:
                self.cases[case][contender].append(Batch(*map(float, batch.split(","))))
            calls[case.split(":")[0]] += int(count)
        return calls

    def border(self) -> float | None:
        """The round trip between near and far, if the cores were seen at both."""
        trips = sorted(
            batch.trip_before
            for batches in self.cases.values()
            for each in batches.values()
            for batch in each
        )
        near, far = trips[len(trips) // 20], trips[-1 - len(trips) // 20]
        return math.sqrt(near * far) if far > FAR_FACTOR * near else None

    def rows(self) -> list[Row]:
        """A case whose contenders have no distance in common gets one row, marked as mixed."""
        rows, border = [], self.border()
        for case, batches in self.cases.items():
            collective, size, datatype, *form = case.split(":")
            groups = by_distance(batches, border) or {"mixed": batches} if border else {"": batches}
            for distance, alike in groups.items():
                medians = {
                    name: round(statistics.median(batch.microseconds for batch in each), 3)
                    for name, each in alike.items()
                }
                row: Row = {"collective": collective, "bytes": int(size), "datatype": datatype}
                row |= {"in_place": form == ["in_place"], "microseconds": medians}
                row |= {"form": form[0]} if form and not row["in_place"] else {}
                rows.append(row | ({"distance": distance} if distance else {}))
        return rows
