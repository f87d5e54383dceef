"""Forks ranks for a test, and gives them values to check."""

import faulthandler
import multiprocessing
import multiprocessing.connection
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch._dynamo  # DDP would import it in every rank
import torch.distributed as dist

TIME_LIMIT = 60


@dataclass(frozen=True)
class Rank:
    index: int
    size: int
    device: str
    store: str

    @property
    def all(self) -> range:
        return range(self.size)

    def join(self, backend: str = "ucc", timeout: float = TIME_LIMIT) -> None:
        dist.init_process_group(
            backend, f"file://{self.store}", timedelta(seconds=timeout), self.size, self.index
        )

    def values(self, seed: int, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The same on every rank for one seed. Sums of them are exact in float32."""
        generator = torch.Generator().manual_seed(seed)
        return torch.randint(1 << 20, shape, generator=generator).to(self.device, dtype)

    def poison(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.full(shape, -77, device=self.device).to(dtype)

    def total(self, *shape: int, seed: int = 0) -> torch.Tensor:
        """The sum of every rank's values(seed + index)."""
        return torch.stack([self.values(seed + rank, *shape) for rank in self.all]).sum(0)


def strided(tensor: torch.Tensor) -> torch.Tensor:
    """An equal tensor that is not contiguous."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def same(got: object, expected: object) -> None:
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def _main(body: Callable[[Rank], None], rank: Rank, backend: str | None) -> None:
    faulthandler.dump_traceback_later(TIME_LIMIT - 2, file=2)
    if backend:
        rank.join(backend)
    body(rank)
    if dist.is_initialized():
        dist.destroy_process_group()


def run(
    body: Callable[[Rank], None],
    size: int = 3,
    device: str = "cpu",
    backend: str | None = "ucc",
    killed: int | None = None,
) -> None:
    """Fails unless every rank returns, but for one that must die of SIGKILL."""
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        ranks = [Rank(index, size, device, f"{folder}/store") for index in range(size)]
        processes = [context.Process(target=_main, args=(body, rank, backend)) for rank in ranks]
        expected = [-signal.SIGKILL if index == killed else 0 for index in range(size)]
        deadline = time.monotonic() + TIME_LIMIT
        for process in processes:
            process.start()
        while alive := [process.sentinel for process in processes if process.is_alive()]:
            if any(
                p.exitcode not in (None, code) for p, code in zip(processes, expected, strict=True)
            ):
                deadline = min(deadline, time.monotonic() + 1)
            if not multiprocessing.connection.wait(alive, max(deadline - time.monotonic(), 0)):
                break
        exit_codes = [process.exitcode for process in processes]
        for process in processes:
            process.kill()
            process.join()
    assert exit_codes == expected, f"the ranks ended with {exit_codes}"
