"""One torch.distributed call in flight: its requests, its tensors, and its futures."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tutti import _core

from tutti_torch.communicator import Communicator
from tutti_torch.streams import OnStream, current_stream


class Operation:
    """Ends when its requests and the earlier operations that it includes have ended.

    Whichever thread first sees that settles it: a waiting caller, or else the completer. It keeps
    tensors only until then; the results after that belong to the caller's Work.
    """

    # Most operations leave most of these as they are.
    is_sealed = has_ended = False
    error: Exception | None = None
    last_steps: Sequence[Callable[[], object]] = ()
    earlier: Sequence["Operation"] = ()
    _listeners: Sequence[Callable[[], object]] = ()
    caller_stream: "torch.cuda.Stream | None" = None  # of a collective on a GPU
    stream: "torch.cuda.Stream | None" = None  # which runs it, if that is not the caller's
    is_on_stream = False
    event: "torch.cuda.Event | None" = None  # on that stream, behind the operation
    profiled: Any = None
    peer: int | None = None  # of a message
    follows: "torch.cuda.Stream | None" = None  # of a message on a GPU: current at its call
    is_ordered = False  # a stream waits for that message
    source = received_bytes = 0

    def __init__(self, communicator: Communicator, name: str) -> None:
        self.communicator, self.name = communicator, name
        self.requests: Sequence[_core.Request] = ()
        self.kept: list[torch.Tensor] = []
        self._lock = threading.Lock()

    def choose_stream(self, current: "torch.cuda.Stream", blocks: bool) -> "torch.cuda.Stream":
        """The stream for a collective, whose next work comes after the current one's.

        Processes take turns on a GPU, and one whose stream waits for an event wastes its turn.
        So ranks that share one reduce their gradients on the stream that computes them.
        """
        self.caller_stream, index = current, current.device_index
        if blocks or (_is_in_backward() and self.communicator.job.shares_gpu(index)):
            return current
        self.stream = self.communicator.side_stream(index)
        self.stream.wait_stream(current)
        return self.stream

    def _pending(self) -> dict[Any, None]:
        return self.communicator.collectives if self.peer is None else self.communicator.messages

    def seal(self) -> None:
        """Ends the building."""
        self._pending()[self] = None
        self.is_sealed = True
        if self.requests:
            self.communicator.job.completer.start()
        if not self.poll():
            for operation in self.earlier:
                operation.then(self.poll)
            if self.last_steps or self.earlier or self.profiled:
                self._hurry()

    def _hurry(self) -> None:
        for request in self.requests:
            request.hurry()

    def then(self, listener: Callable[[], object]) -> None:
        """Calls the listener once the operation has ended, whether or not anybody waits."""
        with self._lock:
            if waits := not self.has_ended:
                self._listeners = [*self._listeners, listener]
        if not waits:
            listener()
        elif not self.poll():
            self._hurry()

    def poll(self) -> bool:
        """Whether it has ended."""
        if self.has_ended or not self.is_sealed:
            return self.has_ended
        for request in self.requests:
            if not request.wait(0):
                return False
        for operation in self.earlier:
            if not operation.has_ended:
                return False
        self._settle()
        return True

    def join(self, seconds: float = math.inf) -> bool:
        """Blocks this thread, for CUDA work too. False if the time ran out."""
        if self.has_ended:
            return True
        deadline = time.monotonic() + seconds
        for operation in self.earlier:
            if not operation.join(deadline - time.monotonic()):
                return False
        for request in self.requests:
            if not request.wait(deadline - time.monotonic()):
                return False
        self._settle()
        return True

    def await_message(self, seconds: float) -> bool:
        """As join(), but on a GPU it is enough that the current stream comes after the message."""
        needs_host = self.last_steps or self.peer == _core.ANY_SOURCE
        if not self.follows or needs_host or self.poll():
            return self.join(seconds)
        current = current_stream(self.follows.device_index)
        engine = self.communicator.engine(self.name, current)
        try:
            with OnStream(current):
                if not all(request.wait_on(engine, seconds) for request in self.requests):
                    return False
        except _core.Failure as failure:
            raise self.communicator.error(self.name, failure) from None
        self.is_ordered = True
        if not self.poll() and current is self.follows:
            self.kept = []
        return True

    def cancel(self) -> bool:
        """Takes back a receive that no message has matched."""
        return any(request.cancel() for request in self.requests)

    def _conclude(self) -> Exception | None:
        try:
            for request in self.requests:
                self.source, self.received_bytes = request.result()
            for operation in self.earlier:
                if operation.error:
                    return operation.error
            for step in self.last_steps:
                step()
        except _core.Failure as failure:
            if failure.args[0] == _core.NOT_FOUND and self.peer is not None:
                failure = _core.Failure(_core.NOT_FOUND, "the group was destroyed first")
            return self.communicator.error(self.name, failure)
        except Exception as error:
            return error.with_traceback(None)
        return None

    def _settle(self) -> None:
        with self._lock:
            if self.has_ended:
                return
            self.error = self._conclude()
            if self.stream:
                # The stream may still be copying into results that no other stream has waited for.
                for tensor in self.kept:
                    tensor.record_stream(self.stream)
            if self.profiled:
                self.profiled.end()
            self.kept, self.requests, self.last_steps, self.earlier = [], (), (), ()
            listeners, self._listeners = self._listeners, ()
            self.has_ended = True
        if listeners:
            self.communicator.job.completer.run_callbacks(lambda: _call_each(listeners))
        del self._pending()[self]


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def _call_each(listeners: Sequence[Callable[[], object]]) -> None:
    for listener in listeners:
        listener()
