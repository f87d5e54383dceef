"""The checks of arguments that the collectives share."""

from collections.abc import Sequence

from torch import Tensor

from tutti_torch.call import is_dense
from tutti_torch.communicator import Communicator


def only(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise ValueError(f"Tutti: expected one tensor for each process, not {len(tensors)}")
    return tensors[0]


def checked_root(group: Communicator, root: int) -> int:
    if not 0 <= root < group.size:
        raise ValueError(f"Tutti: invalid root rank {root} in a group of {group.size}")
    return root


def check_types(first: Tensor, second: Tensor) -> None:
    if first.dtype != second.dtype:
        raise ValueError(
            f"Tutti: expected tensors of one type, not {first.dtype} and {second.dtype}"
        )


def check_length(group: Communicator, tensors: Sequence[Tensor]) -> None:
    if len(tensors) != group.size:
        raise ValueError(
            f"Tutti: expected a list of {group.size} tensors, one for each rank, "
            f"not of {len(tensors)}"
        )


def check_list(group: Communicator, tensors: Sequence[Tensor], own: Tensor) -> None:
    """A tensor for each rank, of which this rank's is as long as `own`, and all have its type."""
    check_length(group, tensors)
    for tensor in tensors:
        check_types(own, tensor)
    if tensors[group.rank].numel() != own.numel():
        raise ValueError(
            f"Tutti: this rank's tensor has {own.numel()} elements, "
            f"but its place in the list has {tensors[group.rank].numel()}"
        )


def only_list(group: Communicator, lists: Sequence[list[Tensor]], own: Tensor) -> list[Tensor]:
    if len(lists) != 1:
        raise ValueError(f"Tutti: expected one list of tensors, not {len(lists)}")
    check_list(group, lists[0], own)
    return lists[0]


def check_parts(group: Communicator, wholes: Sequence[Tensor], parts: Sequence[Tensor]) -> None:
    """Pairs in which each of `wholes` is as long as every rank's `parts` together."""
    if len(wholes) != len(parts):
        raise ValueError("Tutti: expected as many inputs as outputs")
    for whole, part in zip(wholes, parts, strict=True):
        check_types(part, whole)
        if whole.numel() != group.size * part.numel():
            raise ValueError(
                f"Tutti: {group.size} ranks' tensors of {part.numel()} elements "
                f"do not make one of {whole.numel()}"
            )


def is_own_part(group: Communicator, whole: Tensor, part: Tensor) -> bool:
    return (
        is_dense(whole)
        and is_dense(part)
        and part.data_ptr() == whole.data_ptr() + group.rank * part.nbytes
    )
