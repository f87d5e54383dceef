"""The current CUDA stream. torch.cuda's ways to get and set it take longer than a collective."""

import torch
from torch.cuda import Stream

_known: dict[tuple[int, int], Stream] = {}  # by device and handle


def current_stream(index: int) -> Stream:
    """The same object for the same stream."""
    key = (index, torch._C._cuda_getCurrentRawStream(index))
    return _known.get(key) or _known.setdefault(key, torch.cuda.current_stream(index))


class OnStream:
    """A context in which this stream and its GPU are current."""

    _device: torch.cuda.device | None = None

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __enter__(self) -> None:
        index = self._stream.device_index
        if index != torch._C._cuda_getDevice():
            self._device = torch.cuda.device(index)
            self._device.__enter__()
        self._before = current_stream(index)
        if self._before is not self._stream:
            torch.cuda.set_stream(self._stream)

    def __exit__(self, *exception: object) -> None:
        if self._before is not self._stream:
            torch.cuda.set_stream(self._before)
        if self._device:
            self._device.__exit__(*exception)
