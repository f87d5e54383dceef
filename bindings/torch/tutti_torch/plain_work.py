"""Asynchronous work on one plain CPU tensor: a message, or DDP's all_reduce.

Programs post these by the thousand, or in every step, so each is a single object.
"""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.distributed import Work as BaseWork
from tutti import _core

from tutti_torch.communicator import Communicator
from tutti_torch.operation import Operation
from tutti_torch.work import Work, unwrap


class PlainWork(Work):
    """Makes its Operation only when it is asked for more than a future or a wait that succeeds."""

    _made: Operation | None = None
    _outcome: Any = None  # behind the future, until it is set

    def __init__(
        self,
        group: Communicator,
        name: str,
        tensor: Tensor,
        peer: int | None,
        post: Callable[..., _core.Request],
        *arguments: object,
    ) -> None:
        BaseWork.__init__(self)
        self._group, self._name, self._tensor, self._peer = group, name, tensor, peer
        self._pending: dict[Any, None] = group.collectives if peer is None else group.messages
        try:
            self._request = post(*arguments, self)
        except _core.Failure as failure:
            raise group.error(name, failure) from None
        group.job.completer.start()
        self._pending[self] = None
        if self._request.wait(0):
            self.poll()

    def poll(self) -> None:
        """For whoever sees that the request has ended."""
        if self._made:
            self._made.poll()
        if self._outcome is not None:
            with self._group.lock:
                outcome, self._outcome = self._outcome, None
            if outcome is not None:
                self._group.job.completer.run_callbacks(lambda: outcome.set_result(self._value()))
        self._pending.pop(self, None)

    def _value(self) -> list[Tensor] | Exception:
        try:
            self._request.result()
        except _core.Failure as failure:
            return self._group.error(self._name, failure)
        return [self._tensor]

    def _refuse_forked_child(self) -> None:
        if self._group.team.is_inherited():
            self._group.check(self._name)

    @property
    def _results(self) -> list[Tensor]:  # type: ignore[override]
        return [self._tensor]

    @property
    def _operation(self) -> Operation:  # type: ignore[override]
        self._refuse_forked_child()
        with self._group.lock:
            if self._made:
                return self._made
            self._made = operation = Operation(self._group, self._name)
            operation.peer, operation.requests = self._peer, [self._request]
            operation.seal()
        operation.then(self.poll)
        return operation

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout or self._made:
            return super().wait(timeout)
        try:
            if not self._request.wait(math.inf if self._peer is None else self._group.timeout):
                raise self._give_up()
            self.poll()
            self._request.result()
        except _core.Failure:
            return super().wait()
        if self._future is not None:
            self._future.wait()
        return True

    def get_future(self) -> Any:
        self._refuse_forked_child()
        with self._group.lock:
            if self._future is None:
                self._outcome = torch.futures.Future()
                self._future = self._outcome.then(unwrap)
        if self._request.wait(0):
            self.poll()
        else:
            self._request.hurry()
        return self._future
