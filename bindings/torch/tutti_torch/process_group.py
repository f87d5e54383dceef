"""The ProcessGroup that programs hold: its names, its devices, its subgroups and its end."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from tutti_torch.backend import IS_DISPATCHED, Backend
from tutti_torch.communicator import Communicator

_TYPE = dist.ProcessGroup.BackendType.UCC


def _idle_gloo() -> Any:
    """It has one rank, and will serve no tensor."""
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    return dist.ProcessGroupGloo(dist.HashStore(), 0, 1, options)


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """Tutti serves some types of device. For the others, `stock` has PyTorch's own backends.

    Where PyTorch can dispatch to a Python backend, both groups have all the backends.
    """

    _has_idle_gloo = False

    def __init__(self, communicator: Communicator, store: Any) -> None:
        super().__init__(communicator.rank, communicator.size)
        self.communicator, self.backend = communicator, Backend(communicator)
        self.stock = dist.ProcessGroup(store, communicator.rank, communicator.size)
        self.served = communicator.device_types
        self.foreign: Any = None  # a group of only the other backends
        self._store, self._name, self._description, self._splits = store, "", "", 0
        for device in self.served if IS_DISPATCHED else ():
            self._add_backend(torch.device(device), _TYPE, self.backend)

    def _add_backend(self, device: torch.device, kind: Any, backend: Any) -> None:
        for group in (self, self.stock):
            group._register_backend(device, kind, backend)
            group._set_default_backend(kind)

    def adopt(self, foreign: Any) -> None:
        """Takes in the backends of a group of the same ranks."""
        self.foreign = foreign
        self.bound_device_id = self.stock.bound_device_id = foreign.bound_device_id
        for device in foreign._device_types:
            backend = foreign._get_backend(device)
            kind = dist.Backend.backend_type_map.get(backend.name(), self.BackendType.CUSTOM)
            self._add_backend(device, kind, backend)
        self.setGroupName(self._name)
        self.setGroupDesc(self._description)

    # ---- Names. PyTorch's own group keeps them in its backends. ----

    def name(self) -> str:
        is_nccl = self.foreign and self.foreign.name() == "nccl"
        return "nccl" if is_nccl else self.communicator.name

    _get_backend_name = name

    def getBackendName(self) -> str:
        """For C++, where DDP's logger takes the name "gloo" as leave to inspect a real Gloo."""
        if (name := self.name()) == "gloo" and not self._has_idle_gloo:
            self._has_idle_gloo = True
            self._register_backend(torch.device("meta"), self.BackendType.GLOO, _idle_gloo())
        return name

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name
        self.stock._set_group_name(name)

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        self.stock._set_group_desc(description)

    def get_group_store(self) -> Any:
        return self._store

    # ---- Devices ----

    @property
    def _device_types(self) -> list[torch.device]:
        foreign = self.foreign._device_types if self.foreign else []
        return [*map(torch.device, self.served), *foreign]

    def _get_backend(self, device: torch.device | str) -> Any:
        device = torch.device(device)
        return self.backend if device.type in self.served else self.stock._get_backend(device)

    get_backend = _get_backend

    @property
    def bound_device_id(self) -> torch.device | None:
        return self.communicator.bound_device

    @bound_device_id.setter
    def bound_device_id(self, device: torch.device | None) -> None:
        dist.ProcessGroup.bound_device_id.fset(self, device)
        self.communicator.bound_device = device

    # ---- What goes to one backend, or to all ----

    def _start_coalescing(self, device: torch.device) -> None:
        if torch.device(device).type in self.served:
            self.backend.start_coalescing()
        else:
            self.stock._start_coalescing(device)

    def _end_coalescing(self, device: torch.device) -> Any:
        if torch.device(device).type in self.served:
            return self.backend.end_coalescing()
        return self.stock._end_coalescing(device)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        group = self.backend if "cpu" in self.served else self.stock
        group.monitored_barrier(timeout, wait_all_ranks)

    def _get_sequence_number_for_group(self) -> int:
        return self.communicator.calls

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from zero."""

    def _has_hooks(self) -> bool:
        return bool(self.foreign and self.foreign._has_hooks())

    def set_timeout(self, timeout: timedelta) -> None:
        self.backend.set_timeout(timeout)
        if self.foreign:
            self.foreign.set_timeout(timeout)

    def abort(self) -> None:
        self.backend.abort()
        if self.foreign:
            self.foreign.abort()

    def shutdown(self) -> None:
        self.backend.shutdown()
        if self.foreign:
            self.foreign.shutdown()

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: list[torch.device] | None = None,
    ) -> Any:
        """Every rank calls this, with the ranks of its own part, or else of any part."""
        kept = {device.type for device in device_types or self._device_types}
        served = [device for device in self.served if device in kept]
        self._splits += 1
        name, foreign = group_name or f"{self._name}:split:{self._splits}", None
        if self.foreign and kept - set(served):
            own_options = getattr(opts, "backend", None) == self.communicator.name
            foreign = self.foreign.split_group(
                ranks, timeout, None if own_options else opts, name, group_desc
            )
        if not served or self.communicator.rank not in ranks:
            return foreign
        seconds = timeout.total_seconds() if timeout else self.communicator.timeout
        communicator = self.communicator.subgroup(list(ranks), f"split {self._splits}", seconds)
        communicator.device_types = served
        group = type(self)(communicator, dist.PrefixStore(f"{name}/", self._store))
        group.setGroupName(name)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        if foreign:
            group.adopt(foreign)
        return group
