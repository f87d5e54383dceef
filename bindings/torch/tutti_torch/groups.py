"""Makes and ends the backends of process groups."""

import atexit
import functools
import hashlib
import importlib
import secrets
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist


@functools.cache
def _extension() -> Any:
    built_for = Path(__file__).with_name("torch_version.txt").read_text()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"tutti-torch was built for PyTorch {built_for}, but this is {torch.__version__}. "
            "Uninstall it, and install it again with --no-build-isolation --no-cache-dir."
        )
    return importlib.import_module("tutti_torch._backend")


def _agree_on_prefix(store: dist.Store, rank: int, size: int, timeout: timedelta) -> str:
    """Returns a new key prefix, the same on all ranks.

    A store outlives restarts and destroyed groups, so any key may be left from an earlier attempt.
    Each rank therefore names a random mailbox, and believes only what rank 0 writes there.
    """
    secret, start = secrets.token_hex(8), time.monotonic()

    def pause(missing: list[int]) -> None:
        waited = time.monotonic() - start
        if waited > timeout.total_seconds():
            raise dist.DistBackendError(f"Tutti: ranks {missing} did not join within the timeout")
        time.sleep(min(0.001 + waited / 8, 0.1))

    if rank != 0:
        store.set(f"tutti/mailbox/{rank}", secret)
        while not store.check([f"tutti/{secret}"]):
            pause([0])
        prefix: str = store.get(f"tutti/{secret}").decode()
        store.set(f"{prefix}/joined/{rank}", "")
        return prefix

    prefix, missing = f"tutti/job/{secret}", list(range(1, size))
    while missing := [peer for peer in missing if not store.check([f"{prefix}/joined/{peer}"])]:
        for key in (f"tutti/mailbox/{peer}" for peer in missing):
            if store.check([key]):
                store.set(f"tutti/{store.get(key).decode()}", prefix)
        pause(missing)
    return prefix


def _world_backend() -> Any:
    """The default group's backend if it is ours, which is so on all ranks or on none."""
    if dist.is_initialized():
        world: Any = dist.group.WORLD
        for device in world._device_types:
            if isinstance(backend := world._get_backend(device), _extension().Backend):
                return backend
    return None


def create_backend(name: str, options: Any) -> Any:
    """Makes a group's backend. Subgroups share the default group's connections and threads."""
    rank, size, timeout = options.group_rank, options.group_size, options.timeout
    members = options.global_ranks_in_group
    if members and (world := _world_backend()):
        digest = hashlib.blake2b(options.group_id.encode(), digest_size=8).digest()
        return world.subgroup(name, members, rank, int.from_bytes(digest, "little"), timeout)
    extension = _extension()
    store = dist.PrefixStore(_agree_on_prefix(options.store, rank, size, timeout), options.store)
    return extension.connect(name, store, rank, size, timeout)


@atexit.register
def _close_all() -> None:
    """Ends pending work while its callbacks can still run. After an exception, at once."""
    if _extension.cache_info().currsize:
        _extension().close_all(hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
