"""Joins the job that a launcher has started."""

import os
from datetime import timedelta

from tutti import _core
from tutti._meeting import Meeting
from tutti._team import Team, public_errors

STORE_TIMEOUT = 300.0


def _needs_torch_store() -> bool:
    """Whether torchrun, or something like it, offers the only way to meet."""
    return (
        all(os.getenv(name) for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
        and not any(os.getenv(name) for name in ("UCC_RANK", "UCC_STORE"))
        and os.environ["WORLD_SIZE"] != "1"
        and bool(os.getenv("TORCHELASTIC_RUN_ID") or not os.getenv("PMIX_NAMESPACE"))
    )


def _start_through_torch_store(timeout: float) -> _core.Team:
    try:
        from torch.distributed import rendezvous
    except ImportError:
        raise ImportError(
            "torchrun's store can be reached only through PyTorch, which this Python lacks: "
            "set UCC_STORE to a directory that all ranks can write in"
        ) from None
    store, rank, size = next(rendezvous("env://", timeout=timedelta(seconds=timeout)))
    return _core.start(rank, size, Meeting(store, rank, size, timeout), timeout, None)


def init(timeout: float | None = None) -> Team:
    """The team of all ranks that ucc_run, torchrun, srun or mpirun started; alone, a team of one.

    `timeout` limits the start in seconds, and becomes the team's timeout.
    """
    if timeout is not None and not 0 < timeout < 1e9:
        raise ValueError(f"the timeout is {timeout}, and must be a number of seconds, or None")
    with public_errors():
        if _needs_torch_store():
            handle = _start_through_torch_store(timeout or STORE_TIMEOUT)
        else:
            handle = _core.start(0, 0, None, timeout or 0, None)
    return Team(handle, timeout, None)
