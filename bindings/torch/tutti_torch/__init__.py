"""The torch.distributed backends "tutti" and "ucc". `import torch` calls register()."""

import functools
from typing import Any


def register() -> None:
    """Names the backends. The library is loaded only when a process group asks for one."""
    # Importing PyTorch at the top would have it call this function before it exists.
    import torch.distributed as dist

    if not dist.is_available():
        return
    for name in ("tutti",) if dist.is_ucc_available() else ("tutti", "ucc"):

        def create(options: Any, _backend_options: Any, name: str = name) -> Any:
            from tutti_torch.groups import create_backend

            return create_backend(name, options)

        dist.Backend.register_backend(name, create, extended_api=True, devices=["cpu", "cuda"])
    _keep_default_backends(dist.distributed_c10d)


def _keep_default_backends(c10d: Any) -> None:
    """Repairs what registering any backend breaks in older versions of PyTorch.

    They then give a group made from a string such as "cpu:gloo" no default backend, so that it has
    no name and warns when it is destroyed.
    """
    if hasattr(c10d, "_get_default_backend_type_for_backend_config"):
        return
    new_group = c10d._new_process_group_helper

    @functools.wraps(new_group)
    def with_default_backend(*args: Any, **kwargs: Any) -> Any:
        group, store = new_group(*args, **kwargs)
        if type(group) is c10d.ProcessGroup and group.name() == "undefined":
            names = [group._get_backend(device).name() for device in group._device_types]
            name = "gloo" if "gloo" in names else next(iter(names), "")
            group._set_default_backend(c10d.Backend.backend_type_map.get(name, group.CUSTOM))
        return group, store

    c10d._new_process_group_helper = with_default_backend
