"""Sends and receives, each of which is one request. Only a wait for one is timed."""

import ctypes

import torch
from torch import Tensor
from tutti import _core

from tutti_torch.call import Call, copy, is_dense, refuse_internal_overlap
from tutti_torch.checks import only
from tutti_torch.communicator import Communicator
from tutti_torch.errors import USER_TAGS
from tutti_torch.operation import Operation
from tutti_torch.work import Work


def checked_tag(tag: int) -> int:
    if not -USER_TAGS // 2 <= tag < USER_TAGS // 2:
        raise ValueError(f"Tutti: the tag {tag} does not fit in 32 bits")
    return int(tag) % USER_TAGS


def checked_peer(group: Communicator, peer: int) -> int:
    if not 0 <= peer < group.size:
        raise ValueError(
            f"Tutti: rank {group.rank} of {group.size} cannot exchange a message with rank {peer}"
        )
    return int(peer)


def post(operation: Operation, dense: Tensor, peer: int, tag: int, exact: bool = False) -> None:
    group, size, memory, engine = operation.communicator, dense.nbytes, _core.HOST, 0
    if operation.follows and size:
        memory, engine = _core.CUDA, group.engine(operation.name, operation.follows)
    receives, operation.peer = operation.name != "send", peer
    arguments = (receives, dense.data_ptr(), size, memory, peer, tag, exact, operation, engine)
    operation.requests = [group.team.message(*arguments)]


def send(group: Communicator, tensors: list[Tensor], dstRank: int, tag: int) -> Work:
    tensor, peer, tag = only(tensors), checked_peer(group, dstRank), checked_tag(tag)
    with Call(group, "send", tensors, tensors) as call:
        post(call.operation, call.input(tensor), peer, tag)
    return call.work


def _copy_head(operation: Operation, tensor: Tensor, head: Tensor) -> None:
    """What a short message did not reach is left as it was."""
    whole = head
    if operation.received_bytes < head.nbytes:
        whole = copy(torch.empty_like(head), tensor)
        ctypes.memmove(whole.data_ptr(), head.data_ptr(), operation.received_bytes)
    copy(tensor, whole)


def _receive(group: Communicator, name: str, tensors: list[Tensor], peer: int, tag: int) -> Work:
    tensor, tag = only(tensors), checked_tag(tag)
    with Call(group, name, (), tensors) as call:
        if tensor.is_cuda or is_dense(tensor):
            dense = call.output(tensor)
        else:
            refuse_internal_overlap(tensor)
            dense = call.stand_in(tensor)
            call.add_last_step(_copy_head, call.operation, tensor, dense)
        post(call.operation, dense, peer, tag, exact=tensor.is_cuda)
    return call.work


def recv(group: Communicator, tensors: list[Tensor], srcRank: int, tag: int) -> Work:
    return _receive(group, "recv", tensors, checked_peer(group, srcRank), tag)


def recv_anysource(group: Communicator, tensors: list[Tensor], tag: int) -> Work:
    return _receive(group, "recvAnySource", tensors, _core.ANY_SOURCE, tag)
