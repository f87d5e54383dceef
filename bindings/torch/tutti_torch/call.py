"""Builds the operation of one call: makes its tensors dense, picks its stream, and posts it."""

import functools
import itertools
import threading
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tutti import _core

from tutti_torch.communicator import Communicator
from tutti_torch.operation import Operation
from tutti_torch.streams import OnStream, current_stream
from tutti_torch.work import Work

_c10d = torch._C._distributed_c10d
_CPU = torch.device("cpu")
# A collective may write into a parameter, or on another thread into an inference tensor.
below_autograd = torch._C._AutoDispatchBelowADInplaceOrView


class Buffer(NamedTuple):
    """One side of a collective, as the library takes it."""

    address: Any
    count: Any  # type: ignore[assignment]


NOTHING, IN_PLACE = Buffer(0, 0), Buffer(None, 0)


def bytes_of(dense: Tensor) -> Buffer:
    return Buffer(dense.data_ptr(), dense.nbytes)


def vector(address: int, counts: Iterable[int], displacements: Iterable[int]) -> Buffer:
    return Buffer(address, (array("Q", counts).tobytes(), array("Q", displacements).tobytes()))


def blocks_of(dense: Tensor, counts: Sequence[int]) -> Buffer:
    """Consecutive blocks of a dense tensor."""
    return vector(dense.data_ptr(), counts, itertools.accumulate(counts, initial=0))


def is_dense(tensor: Tensor) -> bool:
    """Whether its memory holds its values in order. A wrapper's, such as a DTensor's, does not."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ValueError("Tutti: only all_reduce takes sparse tensors, in the COO layout")
    return bool(
        tensor.is_contiguous()
        and not tensor.is_conj()
        and not tensor.is_neg()
        and not is_wrapper(tensor)
    )


def is_wrapper(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def copy(to: Tensor, source: Tensor) -> Tensor:
    with below_autograd(), torch.no_grad():
        to.copy_(source)
    return to


def _overlaps(dense: Tensor, others: Sequence[Tensor]) -> bool:
    """Tensors that are not dense are written only when the operation has ended."""
    start = dense.data_ptr()
    end = start + dense.nbytes
    for other in others:
        if is_dense(other) and (first := other.data_ptr()) < end and start < first + other.nbytes:
            return True
    return False


def _flat_like(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A new tensor as long as all of these, and the part of it that stands for each."""
    counts = [tensor.numel() for tensor in tensors]
    flat = torch.empty(sum(counts), dtype=tensors[0].dtype, device=tensors[0].device)
    return flat, [part.view(t.shape) for part, t in zip(flat.split(counts), tensors, strict=True)]


def _common_device(name: str, tensors: Iterable[Tensor]) -> torch.device:
    devices = {tensor.device for tensor in tensors}
    if len(devices) > 1:
        listed = " and ".join(sorted(map(str, devices)))
        raise ValueError(f"Tutti: {name} was given tensors on both {listed}")
    device = devices.pop() if devices else _CPU
    if device != _CPU and device.type not in ("cpu", "cuda"):
        raise ValueError(f"Tutti: {name} takes CPU and CUDA tensors, not {device}")
    return device


class ProfilerRange:
    def __init__(self, title: str, tensors: Sequence[Tensor]) -> None:
        record = torch._C._autograd._record_function_with_args_enter(title, *tensors)
        self._ended = torch.futures.Future()
        torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, self._ended)

    def end(self) -> None:
        """On another thread, which tells the profiler that the range need not nest."""
        thread = threading.Thread(target=self._ended.set_result, args=(None,))
        thread.start()
        thread.join()


class Call:
    """A context in which to post. Afterwards `work` is the handle for PyTorch.

    With options, a blocking call on the host ends inside the context; on CUDA it is on the current
    stream, and an asynchronous one on the group's. Without, it is a message. That is asynchronous;
    on CUDA it follows the current stream, and holds back none until it is waited for.
    """

    _on_stream: OnStream | None = None
    _engine = 0
    work: Work

    def __init__(
        self,
        communicator: Communicator,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        options: Any = None,
    ) -> None:
        communicator.check(name)
        self._communicator, self._outputs = communicator, list(outputs)
        self._device = _common_device(name, (*inputs, *outputs))
        self._is_cuda = self._device != _CPU and self._device.type == "cuda"
        self._blocks = options is not None and not options.asyncOp
        self.operation = operation = Operation(communicator, name)
        operation.kept += outputs
        if options is not None:
            communicator.calls += 1
            self._timeout = timeout_of(options, communicator)
            operation.is_on_stream = self._is_cuda
        if torch._C._autograd._profiler_enabled():
            operation.profiled = ProfilerRange(f"{communicator.name}:{name}", inputs or outputs)

    def __enter__(self) -> "Call":
        if self._is_cuda:
            operation, stream = self.operation, current_stream(self._device.index)
            if operation.is_on_stream:
                stream = operation.choose_stream(stream, self._blocks)
                self._engine = self._communicator.engine(operation.name, stream)
            else:
                operation.follows = stream
            self._on_stream = OnStream(stream)
            self._on_stream.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        operation = self.operation
        try:
            if error:
                operation.last_steps = ()  # the caller's tensors get nothing half-made
            elif operation.is_on_stream:
                self._finish_on_stream()
        finally:
            if self._on_stream:
                self._on_stream.__exit__(kind, error, traceback)
            operation.seal()  # what has been posted has to end, even if the rest was refused
        if isinstance(error, _core.Failure):
            raise self._communicator.error(operation.name, error) from None
        if not error:
            self._hand_over()

    def _finish_on_stream(self) -> None:
        steps, self.operation.last_steps = self.operation.last_steps, ()
        for step in steps:
            step()
        if not self._blocks:
            self.operation.event = current_stream(self._device.index).record_event()

    def _hand_over(self) -> None:
        self.work = work = Work(self.operation, self._outputs)
        if self._communicator.batch is not None:
            self._communicator.batch.append(work)
        if self._blocks:
            work.wait()
        elif _c10d._allow_inflight_collective_as_graph_input():
            for tensor in self._outputs:
                _c10d._register_work(tensor, work)

    def post(
        self,
        kind: int,
        src: Buffer = NOTHING,
        dst: Buffer = NOTHING,
        root: int = 0,
        op: int = _core.SUM,
        datatype: int = _core.UINT8,
    ) -> None:
        team, operation = self._communicator.team, self.operation
        memory = _core.CUDA if self._is_cuda else _core.HOST
        arguments = (kind, op, datatype, root, memory, *src, *dst, self._timeout)
        if self._blocks and not self._is_cuda:
            team.run(*arguments)
        else:
            request = team.post(*arguments, self._engine, operation)
            operation.requests = [*operation.requests, request]

    def add_last_step(self, function: Any, *arguments: object) -> None:
        step = functools.partial(function, *arguments)
        self.operation.last_steps = [*self.operation.last_steps, step]

    def keep(self, tensor: Tensor) -> Tensor:
        self.operation.kept.append(tensor)
        return tensor

    # ---- Dense tensors that stand for the caller's ----

    def stand_in(self, tensor: Tensor) -> Tensor:
        return self.keep(torch.empty(tensor.shape, dtype=tensor.dtype, device=self._device))

    def input(self, tensor: Tensor, written: Sequence[Tensor] = ()) -> Tensor:
        """Shares no memory with `written`."""
        self.keep(tensor)
        if is_dense(tensor) and not (written and _overlaps(tensor, written)):
            return tensor
        return copy(self.stand_in(tensor), tensor)

    def output(self, tensor: Tensor) -> Tensor:
        if is_dense(tensor):
            return tensor
        refuse_internal_overlap(tensor)
        dense = self.stand_in(tensor)
        if self.operation.follows:
            self.add_last_step(_copy_on, self.operation.follows, tensor, dense)
        else:
            self.add_last_step(copy, tensor, dense)
        return dense

    def input_output(self, tensor: Tensor) -> Tensor:
        dense = self.output(tensor)
        return dense if dense is tensor else copy(dense, tensor)

    def packed(self, tensors: Sequence[Tensor]) -> Tensor:
        """The tensors end to end."""
        flat, parts = _flat_like(tensors)
        for part, tensor in zip(parts, tensors, strict=True):
            copy(part, self.keep(tensor))
        return self.keep(flat)

    def input_blocks(self, tensors: Sequence[Tensor], written: Sequence[Tensor]) -> Buffer:
        """Host blocks are used where they lie. Peers map device memory by allocation."""
        counts = [tensor.nbytes for tensor in tensors]
        if self._is_cuda:
            return blocks_of(self.packed(tensors), counts)
        return vector(0, counts, [self.input(tensor, written).data_ptr() for tensor in tensors])

    def output_blocks(self, tensors: Sequence[Tensor]) -> Buffer:
        counts = [tensor.nbytes for tensor in tensors]
        if not self._is_cuda:
            return vector(0, counts, [self.output(tensor).data_ptr() for tensor in tensors])
        flat, parts = _flat_like(tensors)
        for tensor, part in zip(tensors, parts, strict=True):
            self.add_last_step(copy, tensor, part)
        return blocks_of(self.keep(flat), counts)


def timeout_of(options: Any, communicator: Communicator) -> float:
    seconds: float = options.timeout.total_seconds()
    return seconds if seconds > 0 else communicator.timeout


def refuse_internal_overlap(tensor: Tensor) -> None:
    if any(
        stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True)
    ):
        raise RuntimeError("Tutti: several elements of an output are a single memory location")


def _copy_on(stream: "torch.cuda.Stream", to: Tensor, source: Tensor) -> None:
    with OnStream(stream):
        copy(to, source)
    stream.synchronize()
