"""The caller's handle on an operation."""

import contextlib
import copy
import functools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from tutti import _core

from tutti_torch.operation import Operation
from tutti_torch.streams import OnStream, current_stream

_c10d = torch._C._distributed_c10d


def unwrap(outcome: Any) -> Any:
    """Only a callback can give a future an error that PyTorch's C++ code sees as one."""
    if isinstance(value := outcome.value(), Exception):
        raise copy.copy(value)
    return value


def _fulfil(outcome: Any, operation: Operation, results: list[torch.Tensor]) -> None:
    outcome.set_result(operation.error or results)


class Work(dist.Work):  # type: ignore[misc]
    """On CUDA the host may be many training steps ahead of an operation.

    So the results belong to this handle, and the operation keeps its tensors only until the stream
    of the call has been ordered behind it. PyTorch's allocator reuses memory in that order.
    """

    _future: Any = None
    parts: Sequence["Work"] = ()  # of coalesced work

    def __init__(self, operation: Operation, results: list[torch.Tensor]) -> None:
        super().__init__()
        self._operation, self._results = operation, results

    def _own(self) -> Operation:
        """A forked child is refused before it takes a lock that another thread may have held."""
        operation = self._operation
        if operation.communicator.team.is_inherited():
            operation.communicator.check(operation.name)
        return operation

    def wait(self, timeout: timedelta | None = None) -> bool:
        operation = self._own()
        if timeout:
            if not operation.join(timeout.total_seconds()):
                raise dist.DistBackendError(
                    f"Tutti: {operation.name} was still running when the timeout of wait() expired"
                )
        elif operation.peer is not None:
            if not operation.await_message(operation.communicator.timeout):
                raise self._give_up()
        elif operation.is_on_stream or self.parts:
            for part in self.parts:
                part.wait()
            operation.poll()
        else:
            operation.join()
        if operation.error:
            raise copy.copy(operation.error)
        if self._future:
            self._future.wait()
        self.synchronize()
        return True

    def _give_up(self) -> Exception:
        """Fails the group: the message could still come, and pair with a later call."""
        operation, communicator = self._operation, self._operation.communicator
        peer = "any rank" if operation.peer == _core.ANY_SOURCE else f"rank {operation.peer}"
        reason = f"timed out after {communicator.timeout:g} s, waiting for {peer}"
        communicator.team.abort(f"a message {reason}")
        operation.join()
        return communicator.error(operation.name, _core.Failure(_core.TIMED_OUT, reason))

    def synchronize(self) -> None:
        """Makes the current stream wait for the work."""
        operation = self._own()
        if operation.caller_stream:
            current = current_stream(operation.caller_stream.device_index)
            if operation.event:
                current.wait_event(operation.event)
            if current is operation.caller_stream:
                operation.kept = []
        for part in self.parts:
            part.synchronize()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        operation = self._own()
        return operation.poll() and (not operation.event or operation.event.query())

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self._own().poll()
        return self._operation.error

    def abort(self) -> None:
        if not self._own().poll():
            self._operation.communicator.team.abort("the application aborted a work")

    def source_rank(self) -> int:
        operation = self._own()
        if operation.name == "recv" and operation.peer is not None:
            return operation.peer
        if operation.name != "recvAnySource" or not operation.poll() or operation.error:
            raise RuntimeError("Tutti: only a receive that has been matched has a source rank")
        return operation.source

    _source_rank = source_rank

    def result(self) -> list[torch.Tensor]:
        if not self._own().poll() and not self._operation.is_on_stream:
            raise RuntimeError("Tutti: wait for the work before asking for its result")
        return self._results

    def get_future(self) -> Any:
        """On CUDA, as with NCCL, the future is complete at once, and its users' streams wait."""
        operation = self._own()
        if self._future is None:
            stream = operation.stream or operation.caller_stream
            outcome = torch.futures.Future(devices=[stream.device] if stream else None)
            is_decided = operation.poll() or stream is not None
            if is_decided and operation.error is None:
                with OnStream(stream) if stream else contextlib.nullcontext():
                    outcome.set_result(self._results)
                self._future = outcome
            else:
                self._future = outcome.then(unwrap)
                operation.then(functools.partial(_fulfil, outcome, operation, self._results))
        return self._future

    def get_future_result(self) -> Any:
        operation, future = self._own(), torch.futures.Future()
        results = _c10d.WorkResult

        def report() -> None:
            failed = results.TIMEOUT if "timeout" in str(operation.error) else results.COMM_ERROR
            future.set_result(int(failed if operation.error else results.SUCCESS))

        operation.then(report)
        return future


class Finished(dist.Work):  # type: ignore[misc]
    """What the quick blocking calls return: making a Work would take longer than they do."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def result(self) -> Any:
        raise RuntimeError("Tutti: only the work of an asynchronous call has results and a future")

    get_future = result


FINISHED = Finished()
