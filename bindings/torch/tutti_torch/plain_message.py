"""A send or receive of a plain CPU tensor. Programs post thousands, so it is a single object."""

from datetime import timedelta

from torch import Tensor
from torch.distributed import Work as BaseWork
from tutti import _core

from tutti_torch.communicator import Communicator
from tutti_torch.operation import Operation
from tutti_torch.work import Work


class PlainMessage(Work):
    """Makes its Operation only when it is asked for more than a wait that succeeds."""

    _made: Operation | None = None

    def __init__(self, group: Communicator, name: str, tensor: Tensor, peer: int, tag: int) -> None:
        BaseWork.__init__(self)
        self._group, self._name, self._tensor, self._peer = group, name, tensor, peer
        try:
            self._request = group.team.message(
                name != "send", tensor.data_ptr(), tensor.nbytes, _core.HOST, peer, tag, False, self
            )
        except _core.Failure as failure:
            raise group.error(name, failure) from None
        group.job.completer.start()
        group.messages[self] = None
        if self._request.wait(0):
            self.poll()

    def poll(self) -> None:
        """For whoever sees that the request has ended."""
        self._group.messages.pop(self, None)
        if self._made:
            self._made.poll()

    @property
    def _results(self) -> list[Tensor]:  # type: ignore[override]
        return [self._tensor]

    @property
    def _operation(self) -> Operation:  # type: ignore[override]
        if self._group.team.is_inherited():
            self._group.check(self._name)
        with self._group.lock:
            if not self._made:
                self._made = operation = Operation(self._group, self._name)
                operation.peer, operation.requests = self._peer, [self._request]
                operation.seal()
                self._group.messages.pop(self, None)
            return self._made

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout or self._made:
            return super().wait(timeout)
        try:
            if not self._request.wait(self._group.timeout):
                raise self._give_up()
            self.poll()
            self._request.result()
        except _core.Failure:
            return super().wait()
        return True

    # ---- For a group that is closing ----

    def join(self, seconds: float = float("inf")) -> bool:
        return self._operation.join(seconds)

    def cancel(self) -> bool:
        return self._request.cancel()
