"""The torch.distributed backends "tutti" and "ucc". `import torch` calls register()."""

import functools
import inspect
from typing import Any


def register() -> None:
    """Names the backends. The library is loaded only when a process group asks for one."""
    # Importing PyTorch at the top would have it call this function before it exists.
    import torch.distributed as dist

    if not dist.is_available():
        return
    takes_types = "_backend_type" in inspect.signature(dist.Backend.register_backend).parameters
    for name in ("tutti",) if dist.is_ucc_available() else ("tutti", "ucc"):
        kind = {"_backend_type": dist.ProcessGroup.UCC} if takes_types and name == "ucc" else {}
        create = functools.partial(_create, name)
        dist.Backend.register_backend(name, create, True, ["cpu", "cuda"], **kind)
    if not takes_types:
        _set_backend_types(dist.distributed_c10d)


def _create(name: str, options: Any, _backend_options: Any) -> Any:
    from tutti_torch.groups import create_backend

    return create_backend(name, options)


def _set_backend_types(c10d: Any) -> None:
    """Repairs how older versions of PyTorch name groups once any backend has been registered.

    They call a group of "ucc" "custom", and give one made from a string such as "cpu:gloo" no
    default backend, so that it has no name and warns when it is destroyed.
    """
    new_group, kinds = c10d._new_process_group_helper, c10d.ProcessGroup

    @functools.wraps(new_group)
    def new_named_group(*args: Any, **kwargs: Any) -> Any:
        group, store = new_group(*args, **kwargs)
        if type(group) is c10d.ProcessGroup and group.name() in ("undefined", "custom"):
            config = c10d._world.pg_backend_config[group]  # "cpu:ucc,cuda:ucc"
            names = {pair.partition(":")[2] for pair in config.split(",")}
            if "gloo" in names and group.name() == "undefined":
                group._set_default_backend(kinds.GLOO)
            elif names == {"ucc"}:
                for device in group._device_types:
                    group._register_backend(device, kinds.UCC, group._get_backend(device))
                group._set_default_backend(kinds.UCC)
            elif "tutti" in names:
                group._set_default_backend(kinds.CUSTOM)
        return group, store

    c10d._new_process_group_helper = new_named_group
