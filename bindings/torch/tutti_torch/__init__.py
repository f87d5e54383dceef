"""The torch.distributed backends "tutti" and "ucc". Importing this, or PyTorch, registers them."""

import functools
from typing import Any

_is_registered = False


def register() -> None:
    """Names the backends. The library is loaded only when a process group asks for one."""
    global _is_registered
    # Importing PyTorch at the top would have it call this function before it exists.
    import torch.distributed as dist

    if _is_registered or not dist.is_available():
        return
    _is_registered = True
    from tutti_torch import wrappers

    for name in wrappers.NAMES:
        dist.Backend.register_backend(name, functools.partial(_create, name), True, ["cpu", "cuda"])
    wrappers.install()


def _create(name: str, options: Any, _backend_options: Any) -> Any:
    from tutti_torch.groups import create_backend

    return create_backend(name, options)


register()
