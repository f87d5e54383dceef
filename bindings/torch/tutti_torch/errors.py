"""Puts the library's reasons in a PyTorch user's terms."""

import re
from collections.abc import Sequence

import torch.distributed as dist
from tutti import _core

_NAMES = {
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "alltoall": "all_to_all",
    "bcast": "broadcast",
    "gather": "gather",
    "reduce_scatter": "reduce_scatter",
    "scatter": "scatter",
}
_OPERATION = re.compile(rf"(?<![\w.-])({'|'.join(_NAMES)})v?(?![\w.-])")
_RANKS = re.compile(r"\b[Rr]anks? \[?\d+(?:(?:, | and )\d+\b)*")
_ROOTS = re.compile(r"(?<=passed )\d+")
_TEAM = re.compile(r"(?: on| of)? team \d+")
_TAG = re.compile(r" with tag (\d+)")
# A user's tag is taken modulo this. The tags from here on are the backend's own.
USER_TAGS = 1 << 32


def _users_tag(phrase: re.Match[str]) -> str:
    if (tag := int(phrase[1])) >= USER_TAGS:
        return ""
    return f" with tag {tag if tag < USER_TAGS // 2 else tag - USER_TAGS}"


def in_users_terms(reason: str, global_ranks: Sequence[int]) -> str:
    """The library counts ranks within a team, and has its own names for teams and collectives."""

    def global_rank(number: re.Match[str]) -> str:
        rank = int(number[0])
        return str(global_ranks[rank] if rank < len(global_ranks) else rank)

    reason = _RANKS.sub(lambda ranks: re.sub(r"\d+", global_rank, ranks[0]), reason)
    if "the root differs" in reason:
        reason = _ROOTS.sub(global_rank, reason)
    reason = _TAG.sub(_users_tag, _OPERATION.sub(lambda name: _NAMES[name[1]], reason))
    return _TEAM.sub("", reason)


def backend_error(
    operation: str, failure: _core.Failure, rank: int, global_ranks: Sequence[int]
) -> Exception:
    status, reason = failure.args
    outcome = "ended in a timeout" if status == _core.TIMED_OUT else "failed"
    reason = in_users_terms(reason, global_ranks)
    operation = operation.removesuffix("AnySource")  # the profiler's name
    error: Exception = dist.DistBackendError(
        f"Tutti: {operation} {outcome} on rank {global_ranks[rank]}: {reason}"
    )
    return error
