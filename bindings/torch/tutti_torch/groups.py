"""Makes process groups for torch.distributed."""

import functools
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as dist

from tutti_torch.backend import IS_DISPATCHED, Backend
from tutti_torch.communicator import Communicator
from tutti_torch.direct import DirectGroup
from tutti_torch.process_group import ProcessGroup
from tutti_torch.reconfigure import Reconfigurable, unconnected

c10d, _c10d = dist.distributed_c10d, torch._C._distributed_c10d
# The backend's name for each device type of the group that is being made.
_served: ContextVar[dict[str, str]] = ContextVar("served")


def _has_observers() -> bool:
    """Whether the user has asked for a tool that hooks into PyTorch's dispatcher."""
    entries = os.getenv("TORCH_FR_BUFFER_SIZE") or os.getenv("TORCH_NCCL_TRACE_BUFFER_SIZE") or "0"
    return IS_DISPATCHED and (entries.strip() != "0" or os.getenv("TORCH_DIST_NAN_CHECK") == "1")


class _ReconfigurableDirectGroup(Reconfigurable, DirectGroup):
    pass


def make_group(communicator: Communicator, store: Any, reconfigures: bool = False) -> ProcessGroup:
    if not IS_DISPATCHED:
        _reroute_functional_collectives()
    if reconfigures:
        kind = Reconfigurable if _has_observers() else _ReconfigurableDirectGroup
        return kind(communicator, store)
    return (ProcessGroup if _has_observers() else DirectGroup)(communicator, store)


def create_backend(name: str, options: Any) -> ProcessGroup:
    """Makes a group. Subgroups share the default group's connections and threads."""
    members, seconds = options.global_ranks_in_group, options.timeout.total_seconds()
    world, reconfigures = dist.group.WORLD, getattr(options, "enable_reconfigure", False)
    if reconfigures:
        communicator = unconnected(options.store, options.group_rank, options.group_size, seconds)
    elif members and isinstance(world, ProcessGroup):  # which is so on all ranks or on none
        communicator = world.communicator.subgroup(members, options.group_id, seconds)
    else:
        members = members or range(options.group_size)
        communicator = Communicator.connect(
            options.store, options.group_rank, members, seconds, "init_process_group"
        )
    names = _served.get({"cpu": name, "cuda": name})
    communicator.name, communicator.device_types = next(iter(names.values())), list(names)
    return make_group(communicator, options.store, reconfigures)


def new_group(
    helper: Callable[..., Any], given: dict[str, Any], served: dict[str, str], others: str
) -> Any:
    """Does _new_process_group_helper's work, for a group with our backend on some devices.

    A ProcessGroup that is made in Python replaces the whole group, so it must bring the rest along.
    For "cpu:ucc,cuda:nccl", the helper makes one group of ours and one of "cuda:nccl". The first
    takes in the second, and is entered in PyTorch's tables under the whole string.
    """
    known, device, token = set(c10d._world.pg_map), given.get("device_id"), _served.set(served)
    try:
        group, store = helper(**given | {"backend": "tutti", "device_id": None})
    finally:
        _served.reset(token)
    if group in known or not isinstance(group, ProcessGroup):
        return group, store
    # The recorder notes a group's backends when it is attached, so that is done again below.
    if group in getattr(c10d._world, "pg_flight_recorder_hooks", ()):
        c10d._remove_flight_recorder_hook(group)
    if others:
        changes = {"backend": others, "group_name": f"{given['group_name']}:others", "pg_tag": None}
        changes["device_id"] = None if device and device.type in served else device
        foreign, _ = c10d._new_process_group_helper(**given | changes)
        c10d._cleanup_process_group_global_state(foreign)
        group.adopt(foreign)
    group.bound_device_id = device
    config = c10d.BackendConfig(given["backend"])
    c10d._world.pg_map[group] = (given["backend"], store)
    c10d._world.pg_backend_config[group] = str(config)
    _attach_flight_recorder(group)
    return group, store


def _attach_flight_recorder(group: ProcessGroup) -> None:
    """To the group whose calls go through the dispatcher, if there are any."""
    hooks = getattr(c10d._world, "pg_flight_recorder_hooks", None)
    target = group.stock if isinstance(group, DirectGroup) else group
    if hasattr(c10d, "_maybe_attach_flight_recorder") and (target is group or group.foreign):
        ranks = list(group.communicator.global_ranks)
        c10d._maybe_attach_flight_recorder(target, c10d.BackendConfig("tutti"), ranks)
        if hooks is not None and target in hooks:
            hooks[group] = hooks.pop(target)


def finish_shrinking(backend: Backend, metadata: dict[str, Any], is_default: bool) -> ProcessGroup:
    """The group for what Backend.shrink() returned."""
    communicator, name = backend.communicator, metadata["new_group_name"]
    if is_default:
        communicator.global_ranks = range(communicator.size)
    group = make_group(communicator, dist.PrefixStore(f"{name}/", metadata["store"]))
    group.bound_device_id = metadata["bound_device_id"]
    group.setGroupName(name)
    group.setGroupDesc(f"{metadata['original_group_name']}:shrunk")
    _attach_flight_recorder(group)
    return group


@functools.cache
def _reroute_functional_collectives() -> Any:
    """Before 2.14 these two, which compiled code uses, call methods that Python cannot override."""

    def resolve(group: Any) -> Any:
        return _c10d._resolve_process_group(group) if isinstance(group, str) else group

    def all_gather(input: Any, size: int, group: Any, *, out: Any) -> Any:
        _c10d._register_work(out, resolve(group)._allgather_base(out, input.contiguous()))
        return out

    def reduce_scatter(input: Any, op: str, size: int, group: Any, *, out: Any) -> Any:
        options = _c10d.ReduceScatterOptions()
        options.reduceOp = getattr(dist.ReduceOp, op.upper())
        work = resolve(group)._reduce_scatter_base(out, input.contiguous(), options)
        _c10d._register_work(out, work)
        return out

    library = torch.library.Library("_c10d_functional", "IMPL")
    kernels = {
        "all_gather_into_tensor_out": all_gather,
        "reduce_scatter_tensor_out": reduce_scatter,
    }
    for name, kernel in kernels.items():
        for key in ("CPU", "CUDA") if hasattr(torch.ops._c10d_functional, name) else ():
            library.impl(name, kernel, key)
    return library
