"""The collectives that combine values."""

import zlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from tutti import _core
from tutti._collectives import ON_BOOLEANS

from tutti_torch.call import IN_PLACE, NOTHING, Buffer, Call, blocks_of, bytes_of, copy, timeout_of
from tutti_torch.checks import check_parts, checked_root, is_own_part, only, only_list
from tutti_torch.communicator import Communicator
from tutti_torch.work import Work

DATATYPES = {
    torch.uint8: _core.UINT8,
    torch.uint16: _core.UINT16,
    torch.uint32: _core.UINT32,
    torch.uint64: _core.UINT64,
    torch.int8: _core.INT8,
    torch.int16: _core.INT16,
    torch.int32: _core.INT32,
    torch.int64: _core.INT64,
    torch.float16: _core.FLOAT16,
    torch.bfloat16: _core.BFLOAT16,
    torch.float32: _core.FLOAT32,
    torch.float64: _core.FLOAT64,
    torch.complex64: _core.FLOAT32_COMPLEX,
    torch.complex128: _core.FLOAT64_COMPLEX,
}
_Op = dist.ReduceOp.RedOpType
# By the hash of a ReduceOp, which is its kind, and much quicker to get than its field `op`.
OPS = {
    int(_Op.SUM): _core.SUM,
    int(_Op.AVG): _core.AVG,
    int(_Op.PRODUCT): _core.PROD,
    int(_Op.MIN): _core.MIN,
    int(_Op.MAX): _core.MAX,
    int(_Op.BAND): _core.BAND,
    int(_Op.BOR): _core.BOR,
    int(_Op.BXOR): _core.BXOR,
}
_PREMUL_SUM = int(_Op.PREMUL_SUM)


def _elements_of(dense: Tensor) -> Buffer:
    return Buffer(dense.data_ptr(), dense.numel())


def _premultiplied(call: Call, dense: Tensor, reduce_op: Any) -> Tensor:
    factor = reduce_op.__getstate__()[1]
    if factor is None or not (dense.is_floating_point() or dense.is_complex()):
        raise TypeError("Tutti: PREMUL_SUM needs a factor and floating-point tensors")
    return call.input(dense.detach() * (factor.reshape(()) if torch.is_tensor(factor) else factor))


def _reduce(
    call: Call,
    kind: int,
    source: Tensor,
    result: Tensor | None,
    reduce_op: Any,
    root: int = 0,
    counts: Sequence[int] | None = None,
) -> None:
    """Reduces into `result`; in place if that is the source. It is None where nothing arrives."""
    op, datatype = OPS.get(hash(reduce_op)), DATATYPES.get(source.dtype)
    if hash(reduce_op) == _PREMUL_SUM:
        op, source = _core.SUM, _premultiplied(call, source, reduce_op)
    if op is None:
        raise ValueError(f"Tutti: unknown reduction {reduce_op.op}")
    if source.dtype is torch.bool:
        if op == _core.AVG:
            raise TypeError("Tutti: cannot average booleans")
        op, datatype = ON_BOOLEANS.get(op, op), _core.UINT8
    if datatype is None:
        raise TypeError(f"Tutti: cannot reduce tensors of type {source.dtype}")
    src = IN_PLACE if source is result else _elements_of(source)
    dst = NOTHING
    if result is not None:
        dst = _elements_of(result) if counts is None else blocks_of(result, counts)
    call.post(kind, src, dst, root, op, datatype)


def allreduce_coalesced(group: Communicator, tensors: list[Tensor], opts: Any) -> Work:
    with Call(group, "all_reduce", tensors, tensors, opts) as call:
        for tensor in tensors:
            dense = call.input_output(tensor)
            _reduce(call, _core.ALLREDUCE, dense, dense, opts.reduceOp)
    return call.work


def allreduce(group: Communicator, tensors: list[Tensor], opts: Any) -> Work:
    each = _allreduce_sparse if only(tensors).is_sparse else allreduce_coalesced
    return each(group, tensors, opts)


def _gather_rows(call: Call, own: Tensor, rows: list[int]) -> Tensor:
    """Gathers `own` from every rank, where rank r has rows[r] rows of it."""
    whole = call.keep(own.new_empty((sum(rows), *own.shape[1:])))
    row_bytes = own.shape[1:].numel() * own.element_size()
    blocks = blocks_of(whole, [count * row_bytes for count in rows])
    call.post(_core.ALLGATHERV, bytes_of(call.input(own)), blocks)
    return whole


def _sum_entries(tensor: Tensor, indices: Tensor, values: Tensor) -> None:
    entries = torch.sparse_coo_tensor(indices.t(), values, tensor.shape, check_invariants=False)
    copy(tensor, entries.coalesce())


def _allreduce_sparse(group: Communicator, tensors: list[Tensor], opts: Any) -> Work:
    """Every rank gathers all entries and adds them up. It first waits to learn their number."""
    if OPS.get(hash(opts.reduceOp)) != _core.SUM:
        raise ValueError("Tutti: a sparse all_reduce takes a COO tensor and ReduceOp.SUM")
    (tensor,) = tensors
    options = SimpleNamespace(asyncOp=opts.asyncOp and tensor.is_cpu, timeout=opts.timeout)
    with Call(group, "sparse_all_reduce", tensors, tensors, options) as call:
        own = tensor.detach().coalesce()
        form = zlib.crc32(f"{own.shape} {own.sparse_dim()} {own.dtype}".encode())
        summaries = torch.tensor([[own._nnz(), form]] * group.size, device="cpu")
        buffers = (*IN_PLACE, *bytes_of(summaries))
        timeout = timeout_of(opts, group)
        group.team.run(_core.ALLGATHER, 0, _core.UINT8, 0, _core.HOST, *buffers, timeout)
        rows, forms = summaries.t().tolist()
        if set(forms) != {form}:
            raise dist.DistBackendError("Tutti: the ranks' sparse tensors differ in shape or type")
        indices = _gather_rows(call, own._indices().t(), rows)
        call.add_last_step(_sum_entries, tensor, indices, _gather_rows(call, own._values(), rows))
    return call.work


def reduce(group: Communicator, tensors: list[Tensor], opts: Any) -> Work:
    tensor, root = only(tensors), checked_root(group, opts.rootRank)
    with Call(group, "reduce", tensors, tensors, opts) as call:
        dense = call.input_output(tensor) if root == group.rank else call.input(tensor)
        _reduce(
            call, _core.REDUCE, dense, dense if root == group.rank else None, opts.reduceOp, root
        )
    return call.work


def reduce_scatter(
    group: Communicator, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Any
) -> Work:
    parts = only_list(group, input_tensors, output := only(output_tensors))
    with Call(group, "reduce_scatter", parts, output_tensors, opts) as call:
        source, result = call.packed(parts), call.output(output)
        counts = [part.numel() for part in parts]
        _reduce(call, _core.REDUCE_SCATTERV, source, result, opts.reduceOp, counts=counts)
    return call.work


def reduce_scatter_single_coalesced(
    group: Communicator, outputs: list[Tensor], inputs: list[Tensor], opts: Any
) -> Work:
    check_parts(group, inputs, outputs)
    with Call(group, "reduce_scatter", inputs, outputs, opts) as call:
        for output, whole in zip(outputs, inputs, strict=True):
            in_place = hash(opts.reduceOp) != _PREMUL_SUM and is_own_part(group, whole, output)
            source = call.input(whole, () if in_place else outputs)
            result = source if in_place else call.output(output)
            _reduce(call, _core.REDUCE_SCATTER, source, result, opts.reduceOp)
    return call.work


def reduce_scatter_single(group: Communicator, output: Tensor, input: Tensor, opts: Any) -> Work:
    return reduce_scatter_single_coalesced(group, [output], [input], opts)
