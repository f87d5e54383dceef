"""What ProcessGroup._get_backend() returns. From PyTorch 2.14 on, its C++ code can call this."""

from collections.abc import Callable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch

from tutti_torch import barriers
from tutti_torch.communicator import Communicator
from tutti_torch.methods import METHODS, Method
from tutti_torch.work import Work

_c10d = torch._C._distributed_c10d


def _can_subclass_backend() -> bool:
    try:
        type("Probe", (_c10d.Backend,), {})(0, 1)
    except TypeError:
        return False
    return True


IS_DISPATCHED = _can_subclass_backend()
_Base: Any = _c10d.Backend if IS_DISPATCHED else object


class Backend(_Base):  # type: ignore[misc]
    supports_splitting = supports_shrinking = property(lambda self: True)
    supports_coalescing = property(lambda self: False)
    supports_abort_hooks = property(lambda self: True)

    def __init__(self, communicator: Communicator) -> None:
        super().__init__(*((communicator.rank, communicator.size) if IS_DISPATCHED else ()))
        self.communicator = communicator

    def rank(self) -> int:
        return self.communicator.rank

    def size(self) -> int:
        return self.communicator.size

    def name(self) -> str:
        return self.communicator.name

    getBackendName = name

    @property
    def options(self) -> Any:
        timeout = timedelta(seconds=self.communicator.timeout)
        if not IS_DISPATCHED:
            return SimpleNamespace(backend=self.name(), _timeout=timeout)
        options = _c10d.Backend.Options(self.name(), timeout)
        options.global_ranks_in_group = list(self.communicator.global_ranks)
        return options

    def set_timeout(self, timeout: timedelta) -> None:
        self.communicator.timeout = timeout.total_seconds()

    _set_default_timeout = set_timeout

    def get_error(self) -> Any:
        errors = _c10d.ErrorType
        return errors.COMM_ERROR if self.communicator.has_failed() else errors.SUCCESS

    def register_abort_hook(self, hook_id: int, hook: Callable[[], None]) -> None:
        self.communicator.abort_hooks[hook_id] = hook

    def unregister_abort_hook(self, hook_id: int) -> None:
        self.communicator.abort_hooks.pop(hook_id, None)

    def _get_sequence_number_for_group(self) -> int:
        return self.communicator.calls

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from zero."""

    def eager_connect_single_device(self, device: torch.device) -> None:
        """The ranks are connected already."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Only its members take part in making a group."""

    def start_coalescing(self) -> None:
        barriers.start_coalescing(self.communicator)

    def end_coalescing(self) -> Work:
        return barriers.end_coalescing(self.communicator)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        timeout = getattr(timeout, "timeout", timeout)  # C++ passes options
        unset = timeout is None or timeout < timedelta(0)
        seconds = self.communicator.timeout if unset else timeout.total_seconds()
        barriers.monitored_barrier(self.communicator, seconds, wait_all_ranks)

    def shrink(self, ranks_to_exclude: list[int], flags: int = 0, options: Any = None) -> "Backend":
        """Only the ranks that stay call this. The others may be dead."""
        old = self.communicator
        if flags & torch.distributed.distributed_c10d.SHRINK_ABORT:
            old.team.abort("the application shrinks the process group")
        ranks = [rank for rank in range(old.size) if rank not in ranks_to_exclude]
        return Backend(old.subgroup(ranks, f"shrunk to {ranks}", old.timeout))

    def abort(self) -> None:
        self.communicator.abort("the application aborted the process group")

    def shutdown(self) -> None:
        self.communicator.close()


def _forward(method: Method) -> Callable[..., Work]:
    def forward(self: Backend, *args: Any, **named: Any) -> Work:
        return method.function(self.communicator, *method.spell_out(args, named))

    return forward


for _method in METHODS:
    for _name in _method.names:
        setattr(Backend, _name, _forward(_method))
