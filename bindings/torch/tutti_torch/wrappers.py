"""Wraps the functions of torch.distributed that know only PyTorch's own backends.

Each wrapper passes everything else on unchanged. This runs in every `import torch`, so the rest of
the package is imported only when a group is ours.
"""

import functools
import inspect
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

c10d = dist.distributed_c10d
NAMES = ("tutti",) if dist.is_ucc_available() else ("tutti", "ucc")


def serves_gloo() -> bool:
    text = os.getenv("TUTTI_AS_GLOO", "")
    if (word := text.strip().lower()) not in ("", "0", "n", "no", "off", "false"):
        if word not in ("1", "y", "yes", "on", "true"):
            raise ValueError(f"Tutti: TUTTI_AS_GLOO is {text!r}, and must be 1 or 0")
        return True
    return False


def _is_ours(group_or_backend: object) -> bool:
    return type(group_or_backend).__module__.startswith("tutti_torch.")


def _name_default_backend(group: Any) -> None:
    """Once any backend is registered, older versions leave a group of "cpu:gloo" without a name."""
    is_nameless = type(group) is dist.ProcessGroup and group.name() == "undefined"
    if is_nameless and ":gloo" in c10d._world.pg_backend_config[group]:
        group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)


def _new_process_group_helper(original: Callable[..., Any], *args: Any, **named: Any) -> Any:
    given = inspect.signature(original).bind(*args, **named).arguments
    names = c10d.BackendConfig(given["backend"]).get_device_backend_map()
    ours = (*NAMES, "gloo") if "gloo" in names.values() and serves_gloo() else NAMES
    served = {device: str(names[device]) for device in ("cpu", "cuda") if names.get(device) in ours}
    if not served:
        group, store = original(*args, **named)
        _name_default_backend(group)
        return group, store
    from tutti_torch.groups import new_group

    others = ",".join(f"{device}:{name}" for device, name in names.items() if name not in ours)
    return new_group(original, given, served, others)


def _get_split_source(original: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """Older versions would hand our backend to NCCL as the communicator to split."""
    source = original(*args, **named)
    return None if _is_ours(source) else source


def _create_shrunk_process_group(
    original: Callable[..., Any], backend: Any, ranks: list[int], *args: Any
) -> Any:
    if not _is_ours(backend):
        return original(backend, ranks, *args)
    from tutti_torch.groups import finish_shrinking

    return finish_shrinking(backend, *args)


def _set_pg_timeout(original: Callable[..., Any], timeout: timedelta, group: Any = None) -> None:
    if not _is_ours(target := group or dist.group.WORLD):
        return original(timeout, group)  # type: ignore[no-any-return]
    target.set_timeout(timeout)


def is_backend_available(original: Callable[..., Any], backend: str) -> Any:
    return original(re.sub(r"\bucc\b", "tutti", backend.lower()))


def monitored_barrier(
    original: Callable[..., Any], group: Any = None, timeout: Any = None, *args: Any, **named: Any
) -> Any:
    """Before 2.14 it refuses every name but "gloo"."""
    if not _is_ours(target := group or dist.group.WORLD):
        return original(group, timeout, *args, **named)
    if isinstance(timeout, int | float):
        timeout = timedelta(seconds=timeout)
    return target.monitored_barrier(timeout, *args, **named)


def install() -> None:
    for wrapper in (
        _new_process_group_helper,
        _get_split_source,
        _create_shrunk_process_group,
        _set_pg_timeout,
        is_backend_available,
        monitored_barrier,
    ):
        if original := getattr(c10d, wrapper.__name__, None):
            _replace(original, wrapper)


def _replace(original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    @functools.wraps(original)
    def wrapped(*args: Any, **named: Any) -> Any:
        return wrapper(original, *args, **named)

    for module in (c10d, dist):
        if getattr(module, wrapper.__name__, None) is original:
            setattr(module, wrapper.__name__, wrapped)
