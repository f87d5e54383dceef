"""The collectives that only move data. They move bytes, and so take every type."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from tutti import _core

from tutti_torch.call import IN_PLACE, NOTHING, Buffer, Call, blocks_of, bytes_of
from tutti_torch.checks import (
    check_length,
    check_list,
    check_parts,
    check_types,
    checked_root,
    is_own_part,
    only,
    only_list,
)
from tutti_torch.communicator import Communicator
from tutti_torch.work import Work


def broadcast(group: Communicator, tensors: list[Tensor], opts: Any) -> Work:
    tensor, root = only(tensors), checked_root(group, opts.rootRank)
    with Call(group, "broadcast", tensors, tensors, opts) as call:
        dense = call.input(tensor) if root == group.rank else call.output(tensor)
        call.post(_core.BCAST, bytes_of(dense), root=root)
    return call.work


def _gather(call: Call, kind: int, outputs: Sequence[Tensor], own: Tensor, root: int = 0) -> None:
    source: Buffer = bytes_of(call.input(own, outputs))
    call.post(kind, source, call.output_blocks(outputs) if outputs else NOTHING, root)


def allgather(
    group: Communicator, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Any
) -> Work:
    outputs = only_list(group, output_tensors, own := only(input_tensors))
    with Call(group, "all_gather", input_tensors, outputs, opts) as call:
        _gather(call, _core.ALLGATHERV, outputs, own)
    return call.work


def allgather_coalesced(
    group: Communicator, output_lists: list[list[Tensor]], input_list: list[Tensor], opts: Any
) -> Work:
    """output_lists[r][i] receives rank r's input_list[i]."""
    for outputs in output_lists:
        if len(outputs) != len(input_list):
            raise ValueError(
                f"Tutti: expected {len(input_list)} outputs for each rank, not {len(outputs)}"
            )
    pairs = [([row[i] for row in output_lists], own) for i, own in enumerate(input_list)]
    for outputs, own in pairs:
        check_list(group, outputs, own)
    everything = [output for outputs in output_lists for output in outputs]
    with Call(group, "all_gather", input_list, everything, opts) as call:
        for outputs, own in pairs:
            _gather(call, _core.ALLGATHERV, outputs, own)
    return call.work


def all_gather_single_coalesced(
    group: Communicator, outputs: list[Tensor], inputs: list[Tensor], opts: Any
) -> Work:
    check_parts(group, outputs, inputs)
    with Call(group, "all_gather", inputs, outputs, opts) as call:
        for whole, own in zip(outputs, inputs, strict=True):
            in_place = is_own_part(group, whole, own)
            source = IN_PLACE if in_place else bytes_of(call.input(own, outputs))
            call.post(_core.ALLGATHER, source, bytes_of(call.output(whole)))
    return call.work


def all_gather_single(group: Communicator, output: Tensor, input: Tensor, opts: Any) -> Work:
    return all_gather_single_coalesced(group, [output], [input], opts)


def gather(
    group: Communicator, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Any
) -> Work:
    own, root = only(input_tensors), checked_root(group, opts.rootRank)
    outputs = only_list(group, output_tensors, own) if root == group.rank else []
    with Call(group, "gather", input_tensors, outputs, opts) as call:
        _gather(call, _core.GATHERV, outputs, own, root)
    return call.work


def gather_single(group: Communicator, output: Tensor, input: Tensor, opts: Any) -> Work:
    root = checked_root(group, opts.rootRank)
    outputs = [output] if root == group.rank else []
    if outputs:
        check_parts(group, outputs, [input])
    with Call(group, "gather", [input], outputs, opts) as call:
        source = bytes_of(call.input(input, outputs))
        call.post(_core.GATHER, source, bytes_of(call.output(output)) if outputs else NOTHING, root)
    return call.work


def scatter(
    group: Communicator, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Any
) -> Work:
    own, root = only(output_tensors), checked_root(group, opts.rootRank)
    inputs = only_list(group, input_tensors, own) if root == group.rank else []
    with Call(group, "scatter", inputs, output_tensors, opts) as call:
        source = call.input_blocks(inputs, output_tensors) if inputs else NOTHING
        call.post(_core.SCATTERV, source, bytes_of(call.output(own)), root)
    return call.work


def _split_bytes(tensor: Tensor, splits: Sequence[int], ranks: int) -> list[int]:
    """Bytes for each rank of a tensor that is split by rows; evenly if there are no splits."""
    if tensor.dim() == 0:
        raise ValueError("Tutti: all_to_all_single cannot split a scalar")
    rows, splits = tensor.shape[0], [int(split) for split in splits]
    if not splits:
        if rows % ranks:
            raise ValueError(f"Tutti: {rows} rows do not divide equally among {ranks} ranks")
        return [tensor.nbytes // ranks] * ranks
    if len(splits) != ranks or min(splits) < 0 or sum(splits) != rows:
        raise ValueError(
            f"Tutti: the split sizes {splits} do not divide {rows} rows among {ranks} ranks"
        )
    return [tensor.nbytes // max(rows, 1) * split for split in splits]


def all_to_all_single(
    group: Communicator,
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int],
    input_split_sizes: Sequence[int],
    opts: Any,
) -> Work:
    """Always the vector form: a rank whose splits are even cannot know that the others' are."""
    check_types(input, output)
    received = _split_bytes(output, output_split_sizes, group.size)
    sent = _split_bytes(input, input_split_sizes, group.size)
    with Call(group, "all_to_all", [input], [output], opts) as call:
        source = blocks_of(call.input(input, [output]), sent)
        call.post(_core.ALLTOALLV, source, blocks_of(call.output(output), received))
    return call.work


def alltoall(
    group: Communicator, output_tensors: list[Tensor], input_tensors: list[Tensor], opts: Any
) -> Work:
    check_length(group, input_tensors)
    check_list(group, output_tensors, input_tensors[group.rank])
    check_list(group, input_tensors, output_tensors[group.rank])
    with Call(group, "all_to_all", input_tensors, output_tensors, opts) as call:
        source = call.input_blocks(input_tensors, output_tensors)
        call.post(_core.ALLTOALLV, source, call.output_blocks(output_tensors))
    return call.work
