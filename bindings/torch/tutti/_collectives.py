"""The collectives of a team. They check their arrays, and leave the running to a subclass."""

import abc
import itertools
import operator
from array import array
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar

from tutti import _core
from tutti._arrays import Array, Memory, readable, writable

Op = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"]
Counts = Sequence[int] | None
Result = TypeVar("Result")
Side = tuple[int | None, Any]  # an address, and a count or the blocks of a vector collective

_OPS = {name: getattr(_core, name.upper()) for name in Op.__args__}  # type: ignore[attr-defined]
_NUMBERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
_DATATYPES = {name: getattr(_core, name.upper()) for name in _NUMBERS.split()}
_DATATYPES |= {"complex64": _core.FLOAT32_COMPLEX, "complex128": _core.FLOAT64_COMPLEX}
# A sum or product of booleans stays 0 or 1.
ON_BOOLEANS = {_core.SUM: _core.MAX, _core.PROD: _core.MIN}
_NOTHING: Side = (0, 0)
_IN_PLACE: Side = (None, 0)


def _reduction(op: Op, memory: Memory) -> tuple[int, int]:
    if op not in _OPS:
        raise ValueError(f"op is {op!r}, and must be one of {', '.join(_OPS)}")
    if memory.dtype == "bool" and op != "avg":
        return ON_BOOLEANS.get(_OPS[op], _OPS[op]), _core.UINT8
    if memory.dtype not in _DATATYPES:
        raise TypeError(f"cannot take the {op} of arrays of type {memory.dtype}")
    return _OPS[op], _DATATYPES[memory.dtype]


def _check_length(name: str, memory: Memory, expected: int) -> None:
    if memory.length != expected:
        raise ValueError(f"{name} has {memory.length} elements, and must have {expected}")


def _bytes_of(memory: Memory) -> Side:
    return memory.address, memory.nbytes


def _blocks(memory: Memory, counts: Sequence[int], unit: int) -> Side:
    sizes = [count * unit for count in counts]
    starts = itertools.accumulate(sizes, initial=0)
    return memory.address, (array("Q", sizes).tobytes(), array("Q", starts).tobytes())


class Collectives(abc.ABC, Generic[Result]):
    """Counts are in elements. Without them, a whole is divided equally among the ranks."""

    rank: int
    size: int

    @abc.abstractmethod
    def _submit(self, arguments: tuple[Any, ...], arrays: object) -> Result:
        """Takes the arguments of _core.Team.run(), but for the timeout."""

    def _call(
        self,
        kind: int,
        arrays: Sequence[Memory],
        src: Side = _NOTHING,
        dst: Side = _NOTHING,
        root: int = 0,
        op: Op | None = None,
    ) -> Result:
        if len({memory.dtype for memory in arrays}) > 1:
            raise TypeError(f"the arrays are of {arrays[0].dtype} and of {arrays[1].dtype}")
        if len({memory.kind for memory in arrays}) > 1:
            raise ValueError("one array is in host memory, and the other on a GPU")
        reduction = (_core.SUM, _core.UINT8) if op is None else _reduction(op, arrays[0])
        memory_kind = arrays[0].kind if arrays else _core.HOST
        return self._submit((kind, *reduction, root, memory_kind, *src, *dst), arrays)

    def _checked_rank(self, name: str, rank: int) -> int:
        if not 0 <= (rank := operator.index(rank)) < self.size:
            raise ValueError(f"{name} is {rank}, but the team has ranks 0 to {self.size - 1}")
        return rank

    def _is_root(self, root: int) -> bool:
        return self._checked_rank("root", root) == self.rank

    def _counts(self, name: str, whole: Memory, counts: Counts, own: Memory | None) -> list[int]:
        """How a whole is divided. This rank's share is as long as `own`."""
        if counts is None:
            if not own and whole.length % self.size:
                raise ValueError(f"{name}'s {whole.length} elements do not divide by {self.size}")
            counts = [own.length if own else whole.length // self.size] * self.size
        counts = [operator.index(count) for count in counts]
        if len(counts) != self.size or min(counts) < 0:
            raise ValueError(f"expected {self.size} counts of at least 0, not {counts}")
        _check_length(name, whole, sum(counts))
        if own:
            _check_length("this rank's part", own, counts[self.rank])
        return counts

    def barrier(self) -> Result:
        return self._call(_core.BARRIER, ())

    def broadcast(self, data: Array, root: int = 0) -> Result:
        memory = readable(data) if self._is_root(root) else writable(data)
        return self._call(_core.BCAST, [memory], _bytes_of(memory), root=root)

    def _reduce(self, kind: int, data: Array, out: Array | None, op: Op, root: int) -> Result:
        result = writable(data if out is None else out)
        source = result if out is None else readable(data)
        _check_length("out", result, source.length)
        src = _IN_PLACE if source.address == result.address else (source.address, source.length)
        return self._call(kind, [source, result], src, (result.address, result.length), root, op)

    def allreduce(self, data: Array, out: Array | None = None, *, op: Op = "sum") -> Result:
        """In place without `out`."""
        return self._reduce(_core.ALLREDUCE, data, out, op, 0)

    def reduce(
        self, data: Array, out: Array | None = None, *, op: Op = "sum", root: int = 0
    ) -> Result:
        """As allreduce(), but only the root gets the result."""
        if self._is_root(root):
            return self._reduce(_core.REDUCE, data, out, op, root)
        source = readable(data)
        return self._call(_core.REDUCE, [source], (source.address, source.length), root=root, op=op)

    def reduce_scatter(
        self, data: Array, out: Array, *, op: Op = "sum", counts: Counts = None
    ) -> Result:
        whole, own = readable(data), writable(out)
        shares = self._counts("data", whole, counts, own)
        kind, dst = _core.REDUCE_SCATTERV, _blocks(own, shares, 1)
        if counts is None:
            kind, dst = _core.REDUCE_SCATTER, (own.address, own.length)
        return self._call(kind, [whole, own], (whole.address, whole.length), dst, op=op)

    def _gather(self, kind: int, data: Array, out: Array, counts: Counts, root: int) -> Result:
        own, whole = readable(data), writable(out)
        shares = self._counts("out", whole, counts, own)
        dst = _bytes_of(whole) if kind == _core.ALLGATHER else _blocks(whole, shares, own.itemsize)
        in_place = own.address == whole.address + sum(shares[: self.rank]) * own.itemsize
        return self._call(kind, [own, whole], _IN_PLACE if in_place else _bytes_of(own), dst, root)

    def allgather(self, data: Array, out: Array, *, counts: Counts = None) -> Result:
        """`data` may be this rank's own part of `out`."""
        kind = _core.ALLGATHER if counts is None else _core.ALLGATHERV
        return self._gather(kind, data, out, counts, 0)

    def gather(
        self, data: Array, out: Array | None = None, *, root: int = 0, counts: Counts = None
    ) -> Result:
        """Only the root needs `out` and `counts`."""
        if not self._is_root(root):
            own = readable(data)
            return self._call(_core.GATHERV, [own], _bytes_of(own), root=root)
        if out is None:
            raise ValueError("the root of a gather needs out")
        return self._gather(_core.GATHERV, data, out, counts, root)

    def scatter(
        self, data: Array | None, out: Array, *, root: int = 0, counts: Counts = None
    ) -> Result:
        """Only the root needs `data` and `counts`."""
        own = writable(out)
        if not self._is_root(root):
            return self._call(_core.SCATTERV, [own], dst=_bytes_of(own), root=root)
        whole = readable(data)
        src = _blocks(whole, self._counts("data", whole, counts, own), own.itemsize)
        return self._call(_core.SCATTERV, [whole, own], src, _bytes_of(own), root)

    def alltoall(
        self, data: Array, out: Array, *, counts: Counts = None, out_counts: Counts = None
    ) -> Result:
        sent, received = readable(data), writable(out)
        src = _blocks(sent, self._counts("data", sent, counts, None), sent.itemsize)
        dst = _blocks(received, self._counts("out", received, out_counts, None), sent.itemsize)
        return self._call(_core.ALLTOALLV, [sent, received], src, dst)
