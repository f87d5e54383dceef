"""Finds the memory of an array, through the buffer protocol or DLPack."""

import ctypes
import functools
import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tutti import _core


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


if TYPE_CHECKING:
    from typing_extensions import Buffer

    Array = Buffer | SupportsDLPack
else:
    Array = Any


class Memory(NamedTuple):
    address: int
    length: int  # in elements
    itemsize: int
    dtype: str  # such as "float32"
    kind: int  # HOST or CUDA
    is_writable: bool
    owner: object  # keeps the memory where it is

    @property
    def nbytes(self) -> int:
        return self.length * self.itemsize


_NATIVE_ORDER = "@=" + ("<" if sys.byteorder == "little" else ">!")
_FAMILIES = {"bhilqn": "int", "BHILQN": "uint", "efd": "float"}
_NOT_CONTIGUOUS = "the array must be contiguous, in C order"


def _dtype_of(view: memoryview) -> str:
    code = view.format.lstrip(_NATIVE_ORDER)
    for codes, family in _FAMILIES.items():
        if len(code) == 1 and code in codes:
            return f"{family}{8 * view.itemsize}"
    return {"?": "bool", "Zf": "complex64", "Zd": "complex128"}.get(code, view.format)


def _from_buffer(view: memoryview) -> Memory:
    if not view.c_contiguous:
        raise ValueError(_NOT_CONTIGUOUS)
    if "O" in "".join(view.format.split(":")[::2]):  # the names of fields are between colons
        raise TypeError("an array of Python objects cannot leave its process")
    length = view.nbytes // max(view.itemsize, 1)
    address, dtype = _core.address_of(view), _dtype_of(view)
    return Memory(address, length, view.itemsize, dtype, _core.HOST, not view.readonly, view)


class _DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _DLVersioned(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    ]


_DL_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DL_BOOL, _DL_READ_ONLY, _DL_COPIED = 6, 1, 2
_DL_DEVICES = {1: _core.HOST, 2: _core.CUDA, 3: _core.HOST}  # the last is pinned memory


def _export(array: Any) -> tuple[object, _DLTensor, bool]:
    """The capsule is never marked as used, so it frees the export when it goes."""
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__()
    name, pointer = _core.open_capsule(capsule)
    if name != "dltensor_versioned":
        return capsule, _DLTensor.from_address(pointer), True
    export = _DLVersioned.from_address(pointer)
    return capsule, export.tensor, not export.flags & (_DL_READ_ONLY | _DL_COPIED)


def _is_contiguous(tensor: _DLTensor, shape: list[int]) -> bool:
    return not tensor.strides or all(
        size == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :])
        for axis, size in enumerate(shape)
    )


@functools.cache
def _cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _from_dlpack(array: Any) -> Memory:
    capsule, tensor, is_writable = _export(array)
    if (kind := _DL_DEVICES.get(tensor.device_type)) is None:
        raise TypeError(
            f"the array is in neither host nor CUDA memory: {array.__dlpack_device__()}"
        )
    shape = [tensor.shape[axis] for axis in range(tensor.ndim)]
    if (length := math.prod(shape)) and not _is_contiguous(tensor, shape):
        raise ValueError(_NOT_CONTIGUOUS)
    if tensor.bits % 8 or tensor.lanes != 1:
        raise TypeError("the array's elements must be whole bytes, with one lane")
    # The export has ordered the legacy default stream behind whatever writes the array.
    if kind == _core.CUDA and (error := _cuda_driver().cuStreamSynchronize(None)):
        raise RuntimeError(f"CUDA error {error} while waiting for the array's stream")
    family = _DL_FAMILIES.get(tensor.code, f"DLPack type {tensor.code}/")
    dtype = "bool" if tensor.code == _DL_BOOL else f"{family}{tensor.bits}"
    address = tensor.data + tensor.byte_offset
    return Memory(address, length, tensor.bits // 8, dtype, kind, is_writable, capsule)


def readable(array: Any) -> Memory:
    try:
        view = memoryview(array)
    except (TypeError, ValueError, BufferError) as error:
        if hasattr(array, "__dlpack__"):
            return _from_dlpack(array)
        raise TypeError(f"expected an array with DLPack or the buffer protocol: {error}") from None
    return _from_buffer(view)


def writable(array: Any) -> Memory:
    if not (memory := readable(array)).is_writable:
        raise ValueError("the array for the result is read-only")
    return memory
