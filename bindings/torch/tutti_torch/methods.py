"""The communicating methods of a ProcessGroup or Backend, with their names in every version."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tutti_torch import barriers, messages, reductions, transfers
from tutti_torch.work import Work

_c10d = torch._C._distributed_c10d
_FIELDS = {"root": "rootRank", "op": "reduceOp", "timeout": "timeout"}


@dataclass(frozen=True)
class Method:
    function: Callable[..., Work]
    options: Any
    depths: tuple[int, ...]  # for each argument of tensors, how many lists are around one
    shorthand: str = ""  # what may be given in place of options, besides a timeout
    aliases: str = ""

    @property
    def names(self) -> list[str]:
        return [self.function.__name__, *self.aliases.split()]

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]

    def spell_out(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Turns any of PyTorch's overloads, such as allreduce(tensor, op), into the full form."""
        parameters = [name for name in self.parameters if name != "opts"]
        given, rest = list(args[: len(parameters)]), args[len(parameters) :]
        for name in parameters[len(given) :]:
            if name not in named and name.rstrip("s") not in named:
                raise TypeError(f"{self.names[0]}() needs the argument '{name}'")
            given.append(named.pop(name if name in named else name.rstrip("s")))
        for index, depth in enumerate(self.depths):
            inner = given[index][0] if depth == 2 and given[index] else given[index]
            if depth and isinstance(inner, Tensor):
                given[index] = [given[index]]
        if self.options:
            given.append(self._options_from(rest, named))
        elif rest or named:
            raise TypeError(f"{self.names[0]}() takes only {', '.join(parameters)}")
        return tuple(given)

    def _options_from(self, rest: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if rest and hasattr(rest[0], "asyncOp"):
            return rest[0]
        if (options := named.pop("opts", None)) is not None:
            return options
        options, names = self.options(), [*self.shorthand.split(), "timeout"]
        if len(rest) > len(names) or not named.keys() <= set(names):
            raise TypeError(f"{self.names[0]}() takes options, or else {', '.join(names)}")
        for name, value in (dict(zip(names, rest, strict=False)) | named).items():
            if value is not None:
                setattr(options, _FIELDS[name], value)
        return options

    def sample(self, args: tuple[Any, ...]) -> Tensor | None:
        """One of a call's tensors."""
        for value, depth in zip(args, self.depths, strict=False):
            if depth == 0 or (depth == 1 and value):
                return value[0] if depth else value
        return None


METHODS = [
    Method(reductions.allreduce, _c10d.AllreduceOptions, (1,), "op", "allreduce_sparse"),
    Method(reductions.allreduce_coalesced, _c10d.AllreduceCoalescedOptions, (1,)),
    Method(reductions.reduce, _c10d.ReduceOptions, (1,), "root op"),
    Method(reductions.reduce_scatter, _c10d.ReduceScatterOptions, (1, 2), "op"),
    Method(
        reductions.reduce_scatter_single,
        _c10d.ReduceScatterOptions,
        (0, 0),
        aliases="_reduce_scatter_base",
    ),
    Method(
        reductions.reduce_scatter_single_coalesced,
        _c10d.ReduceScatterOptions,
        (1, 1),
        aliases="reduce_scatter_tensor_coalesced",
    ),
    Method(transfers.broadcast, _c10d.BroadcastOptions, (1,), "root"),
    Method(transfers.allgather, _c10d.AllgatherOptions, (2, 1)),
    Method(transfers.allgather_coalesced, _c10d.AllgatherOptions, (2, 1)),
    Method(transfers.all_gather_single, _c10d.AllgatherOptions, (0, 0), aliases="_allgather_base"),
    Method(
        transfers.all_gather_single_coalesced,
        _c10d.AllgatherOptions,
        (1, 1),
        aliases="allgather_into_tensor_coalesced",
    ),
    Method(transfers.gather, _c10d.GatherOptions, (2, 1), "root"),
    Method(transfers.gather_single, _c10d.GatherOptions, (0, 0), aliases="gather_into_tensor"),
    Method(transfers.scatter, _c10d.ScatterOptions, (1, 2), "root"),
    Method(transfers.all_to_all_single, _c10d.AllToAllOptions, (0, 0), aliases="alltoall_base"),
    Method(transfers.alltoall, _c10d.AllToAllOptions, (1, 1)),
    Method(barriers.barrier, _c10d.BarrierOptions, ()),
    Method(messages.send, None, (1,)),
    Method(messages.recv, None, (1,)),
    Method(messages.recv_anysource, None, (1,), aliases="recvAnysource"),
]
