"""A ProcessGroup whose calls go straight to the library, past PyTorch's dispatcher.

The dispatcher, and the way from it back into Python, take longer than a small collective. So
calls go through it only when something there wants to see them.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.utils import _python_dispatch as modes
from tutti import _core
from tutti._core import ANY_SOURCE, CUDA, HOST, UINT8

from tutti_torch import messages
from tutti_torch.backend import IS_DISPATCHED
from tutti_torch.call import is_wrapper, timeout_of
from tutti_torch.methods import METHODS, Method
from tutti_torch.operation import Operation
from tutti_torch.plain_work import PlainWork
from tutti_torch.process_group import ProcessGroup
from tutti_torch.reductions import DATATYPES, OPS
from tutti_torch.streams import current_stream
from tutti_torch.work import FINISHED, Work

_c10d = torch._C._distributed_c10d
_ON_HOST, _STRIDED = -1, torch.strided
_PLAIN = frozenset({Tensor, torch.nn.Parameter})
_UNSET = _c10d.AllreduceOptions().timeout


def _refuse_tracing(name: str) -> None:
    kinds = torch._C._TorchDispatchModeKey
    if any(torch._C._get_dispatch_mode(kind) for kind in (kinds.PROXY, kinds.FAKE)):
        raise NotImplementedError(
            f"Tutti: tracing {name} needs PyTorch 2.14; use the functional collectives"
        )


def _general(method: Method) -> Callable[..., Any]:
    """The method for all arguments."""
    function, options, length = method.function, method.options, len(method.parameters)
    stock_name = next((name for name in method.names if hasattr(_c10d.ProcessGroup, name)), "")

    def general(self: ProcessGroup, *args: Any, **named: Any) -> Any:
        if named or len(args) != length or (options and type(args[-1]) is not options):
            args = method.spell_out(args, named)
        if (tensor := method.sample(args)) is not None:
            device = "cpu" if tensor.is_cpu else tensor.device.type
        else:
            device = (getattr(args[-1], "device", None) or self._device_types[0]).type
        is_watched = modes._is_in_torch_dispatch_mode or (tensor is not None and is_wrapper(tensor))
        if device not in self.served or (is_watched and IS_DISPATCHED):
            return getattr(self.stock, stock_name)(*args)
        if is_watched:
            _refuse_tracing(stock_name)
        return function(self.communicator, *args)

    return general


_GENERAL = {name: _general(method) for method in METHODS for name in method.names}


class DirectGroup(ProcessGroup):
    """The most common calls have a quick way for plain tensors."""

    def _place(self, tensor: Tensor) -> int | None:
        """The index of its GPU, or _ON_HOST, if the quick way will do for this tensor."""
        if (
            type(tensor) in _PLAIN
            and tensor.layout is _STRIDED
            and tensor.is_contiguous()
            and not (tensor.is_conj() or tensor.is_neg())
            and not (profiler._is_profiler_enabled or modes._is_in_torch_dispatch_mode)
        ):
            if tensor.is_cpu:
                return _ON_HOST if "cpu" in self.served else None
            if tensor.is_cuda and "cuda" in self.served:
                index: int = tensor.get_device()
                return index if index == torch._C._cuda_getDevice() else None
        return None

    def _takes_plain_work(self) -> bool:
        is_tracked = _c10d._allow_inflight_collective_as_graph_input()
        return self.communicator.batch is None and not is_tracked

    def _can_run(self, place: int | None, opts: Any) -> TypeGuard[int]:
        """Whether _run() takes a call on tensors with this place."""
        return place is not None and (
            not opts.asyncOp or (place != _ON_HOST and self._takes_plain_work())
        )

    def _run(
        self,
        name: str,
        place: int,
        opts: Any,
        kind: int,
        op: int,
        datatype: int,
        root: int,
        src: int | None,
        src_count: int,
        dst: int,
        dst_count: int,
        *tensors: Tensor,
    ) -> Any:
        """The first of the tensors is the result."""
        group, timeout = self.communicator, opts.timeout
        timeout = (timeout != _UNSET and timeout.total_seconds()) or group.timeout
        group.calls += 1
        try:
            if place == _ON_HOST:
                group.team.run(
                    kind, op, datatype, root, HOST, src, src_count, dst, dst_count, timeout
                )
                return FINISHED
            operation, blocks = Operation(group, name), not opts.asyncOp
            stream = operation.choose_stream(current_stream(place), blocks)
            arguments = (kind, op, datatype, root, CUDA, src, src_count, dst, dst_count, timeout)
            operation.requests = [
                group.team.post(*arguments, group.engine(name, stream), operation)
            ]
        except _core.Failure as failure:
            raise group.error(name, failure) from None
        operation.is_on_stream = True
        if blocks:  # the order of the current stream protects the tensors
            operation.seal()
            return FINISHED
        operation.kept, operation.event = list(tensors), stream.record_event()
        operation.seal()
        return Work(operation, [tensors[0]])

    def allreduce(self, *args: Any, **named: Any) -> Any:
        if (
            len(args) == 2
            and type(opts := args[1]) is _c10d.AllreduceOptions
            and len(args[0]) == 1
            and (place := self._place(tensor := args[0][0])) is not None
            and (op := OPS.get(hash(opts.reduceOp))) is not None
            and (datatype := DATATYPES.get(tensor.dtype)) is not None
        ):
            if not opts.asyncOp or self._can_run(place, opts):
                return self._run(
                    "all_reduce", place, opts, _core.ALLREDUCE, op, datatype, 0,
                    None, 0, tensor.data_ptr(), tensor.numel(), tensor,
                )  # fmt: skip
            if place == _ON_HOST and self._takes_plain_work():
                group = self.communicator
                group.calls += 1
                return PlainWork(
                    group, "all_reduce", tensor, None, group.team.post, _core.ALLREDUCE, op,
                    datatype, 0, HOST, None, 0, tensor.data_ptr(), tensor.numel(),
                    timeout_of(opts, group), 0,
                )  # fmt: skip
        return _GENERAL["allreduce"](self, *args, **named)

    def broadcast(self, *args: Any, **named: Any) -> Any:
        if (
            len(args) == 2
            and type(opts := args[1]) is _c10d.BroadcastOptions
            and len(args[0]) == 1
            and self._can_run(place := self._place(tensor := args[0][0]), opts)
            and 0 <= (root := opts.rootRank) < self.communicator.size
        ):
            return self._run(
                "broadcast", place, opts, _core.BCAST, 0, UINT8, root,
                tensor.data_ptr(), tensor.nbytes, 0, 0, tensor,
            )  # fmt: skip
        return _GENERAL["broadcast"](self, *args, **named)

    def _place_of_pair(self, whole: Tensor, part: Tensor) -> int | None:
        """As _place(), for one rank's part of a whole that it does not overlap."""
        place = self._place(whole)
        if place is not None and place == self._place(part) and whole.dtype is part.dtype:
            size, offset = part.nbytes, part.data_ptr() - whole.data_ptr()
            total = self.communicator.size * size
            if whole.nbytes == total and not -size < offset < total:
                return place
        return None

    def all_gather_single(self, *args: Any, **named: Any) -> Any:
        if len(args) == 3 and type(args[2]) is _c10d.AllgatherOptions:
            whole, part, opts = args
            if self._can_run(place := self._place_of_pair(whole, part), opts):
                return self._run(
                    "all_gather", place, opts, _core.ALLGATHER, 0, UINT8, 0,
                    part.data_ptr(), part.nbytes, whole.data_ptr(), whole.nbytes, whole, part,
                )  # fmt: skip
        return _GENERAL["all_gather_single"](self, *args, **named)

    def reduce_scatter_single(self, *args: Any, **named: Any) -> Any:
        if len(args) == 3 and type(args[2]) is _c10d.ReduceScatterOptions:
            part, whole, opts = args
            op, datatype = OPS.get(hash(opts.reduceOp)), DATATYPES.get(whole.dtype)
            place = self._place_of_pair(whole, part)
            if self._can_run(place, opts) and op is not None and datatype is not None:
                return self._run(
                    "reduce_scatter", place, opts, _core.REDUCE_SCATTER, op, datatype, 0,
                    whole.data_ptr(), whole.numel(), part.data_ptr(), part.numel(), part, whole,
                )  # fmt: skip
        return _GENERAL["reduce_scatter_single"](self, *args, **named)

    def barrier(self, *args: Any, **named: Any) -> Any:
        group, opts = self.communicator, args[0] if args else named.get("opts")
        if type(opts) is not _c10d.BarrierOptions:
            return _GENERAL["barrier"](self, *args, **named)
        has_duties = group.collectives or group.engines or group.bound_device or self.foreign
        if opts.asyncOp or has_duties or profiler._is_profiler_enabled:
            return _GENERAL["barrier"](self, opts)
        return self._run("barrier", _ON_HOST, opts, _core.BARRIER, 0, UINT8, 0, 0, 0, 0, 0)

    def _message(self, name: str, tensors: Any, peer: int, tag: int) -> Work | None:
        group, receives = self.communicator, name != "send"
        if not (
            type(tensors) is list
            and len(tensors) == 1
            and (place := self._place(tensor := tensors[0])) is not None
            and (0 <= peer < group.size or name == "recvAnySource")
            and 0 <= tag < 1 << 31
            and self._takes_plain_work()
        ):
            return None
        if place == _ON_HOST:
            return PlainWork(
                group, name, tensor, peer, group.team.message,
                receives, tensor.data_ptr(), tensor.nbytes, HOST, peer, tag, False,
            )  # fmt: skip
        operation = Operation(group, name)
        operation.kept, operation.follows = [tensor], current_stream(place)
        try:
            messages.post(operation, tensor, peer, tag, exact=receives)
        except _core.Failure as failure:
            raise group.error(name, failure) from None
        operation.seal()
        return Work(operation, [tensor])

    def send(self, *args: Any, **named: Any) -> Any:
        work = len(args) == 3 and self._message("send", *args)
        return work or _GENERAL["send"](self, *args, **named)

    def recv(self, *args: Any, **named: Any) -> Any:
        work = len(args) == 3 and self._message("recv", *args)
        return work or _GENERAL["recv"](self, *args, **named)

    def recv_anysource(self, *args: Any, **named: Any) -> Any:
        work = len(args) == 2 and self._message("recvAnySource", args[0], ANY_SOURCE, args[1])
        return work or _GENERAL["recv_anysource"](self, *args, **named)

    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single


for _name, _function in _GENERAL.items():
    if _name not in vars(DirectGroup):
        setattr(DirectGroup, _name, _function)
