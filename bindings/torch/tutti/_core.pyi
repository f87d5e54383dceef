"""The library's teams and requests, on addresses and counts. csrc/ implements this."""

from typing import Any, Protocol

ALLGATHER: int
ALLGATHERV: int
ALLREDUCE: int
ALLTOALL: int
ALLTOALLV: int
BARRIER: int
BCAST: int
GATHER: int
GATHERV: int
REDUCE: int
REDUCE_SCATTER: int
REDUCE_SCATTERV: int
SCATTER: int
SCATTERV: int
SUM: int
PROD: int
MIN: int
MAX: int
BAND: int
BOR: int
BXOR: int
AVG: int
INT8: int
INT16: int
INT32: int
INT64: int
UINT8: int
UINT16: int
UINT32: int
UINT64: int
FLOAT16: int
BFLOAT16: int
FLOAT32: int
FLOAT64: int
FLOAT32_COMPLEX: int
FLOAT64_COMPLEX: int
HOST: int
CUDA: int
TIMED_OUT: int
NOT_FOUND: int
ANY_SOURCE: int

# A number of elements, or the counts and displacements of a vector collective as 64-bit arrays.
_Count = int | tuple[bytes, bytes | None]

class Failure(Exception):
    args: tuple[int, str]  # the library's status and reason

class _Store(Protocol):
    def set(self, key: str, value: bytes) -> None: ...
    def get(self, key: str) -> bytes | None: ...

class Request:
    def wait(self, seconds: float, /) -> bool:
        """Whether it has ended. A signal handler may interrupt this; the request goes on."""
    def wait_on(self, engine: int, seconds: float, /) -> bool:
        """Likewise for a message on a GPU: whether the engine's stream now comes after it."""
    def result(self) -> tuple[int, int]:
        """Raises its failure. Of a receive, returns the sender and the bytes."""
    def cancel(self) -> bool:
        """Takes back a receive that no message has matched."""
    def hurry(self) -> None:
        """Has the queue give out its owner as soon as it ends."""

class Queue:
    def take(self) -> Any:
        """Waits for a request to end unseen, and returns its owner. None after the last team."""

class Team:
    def run(
        self,
        kind: int,
        op: int,
        datatype: int,
        root: int,
        memory: int,
        src: int | None,
        src_count: _Count,
        dst: int,
        dst_count: _Count,
        timeout: float,
        /,
    ) -> None:
        """A blocking collective; in place if src is None. An interrupt aborts the team."""
    def post(self, *args: Any) -> Request:
        """Takes run()'s arguments, an engine or 0, and an owner, which it keeps until the end."""
    def message(
        self,
        receives: bool,
        address: int,
        size: int,
        memory: int,
        peer: int,
        tag: int,
        exact: bool,
        owner: object,
        engine: int = 0,
        /,
    ) -> Request:
        """With an engine, it follows the work that is on that stream."""
    def subteam(self, members: bytes, rank: int, name: int, timeout: float, /) -> Team:
        """Only the members call this. They are ranks of the first team, as a 64-bit array."""
    def engine(self, cuda_stream: int, /) -> int: ...
    def abort(self, reason: str, /) -> None: ...
    def error(self) -> str | None: ...
    def place(self) -> tuple[int, int]:
        """The rank and the size."""
    def check(self) -> None:
        """Raises if the team is closed or inherited."""
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the team's."""
    def queue(self) -> Queue: ...
    def close(self) -> None:
        """The team is destroyed once its requests and subteams have ended."""

def start(
    rank: int, size: int, store: _Store | None, timeout: float, prefix: str | None, /
) -> Team:
    """A size of 0, no store and a timeout of 0 leave those to the environment."""

def address_of(view: memoryview, /) -> int: ...
def open_capsule(capsule: object, /) -> tuple[str | None, int]:
    """Its name and its pointer."""
