"""DistributedDataParallel loses a worker and gains a new one. The others are not restarted.

ucc_run -n 3 --restart 1 python examples/ddp_replacement.py
"""

import os
import signal
import sys
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import nn

STEPS, FATAL_STEP, DOOMED_RANK, MOST_FAILURES = 100, 60, 0, 3


def make_network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1)).double()


@dataclass
class State:
    step: int = 0
    network: nn.Module = field(default_factory=make_network)

    def __post_init__(self) -> None:
        self.optimizer = torch.optim.SGD(self.network.parameters(), lr=0.01, momentum=0.9)


def loss_on_batch(model: nn.Module, step: int, rank: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(step * 4096 + rank)
    inputs = torch.randn(32, 8, dtype=torch.float64, generator=generator)
    return nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))


def catch_up(state: State) -> None:
    """All take the state of the worker that is furthest on. A replacement starts with none."""
    steps = [0] * dist.get_world_size()
    dist.all_gather_object(steps, state.step)
    saved = [state.network.state_dict(), state.optimizer.state_dict()]
    dist.broadcast_object_list(saved, src=steps.index(max(steps)))
    state.network.load_state_dict(saved[0])
    state.optimizer.load_state_dict(saved[1])
    state.step = max(steps)


def train(state: State, rank: int) -> None:
    catch_up(state)
    model, saw_the_start = nn.parallel.DistributedDataParallel(state.network), state.step == 0
    while state.step < STEPS:
        if saw_the_start and state.step == FATAL_STEP and rank == DOOMED_RANK:
            os.kill(os.getpid(), signal.SIGKILL)
        state.optimizer.zero_grad()
        loss = loss_on_batch(model, state.step, rank)
        loss.backward()
        state.optimizer.step()
        state.step += 1
        if rank == 0 and state.step % 20 == 0:
            print(f"step {state.step}: loss {loss.item():.8f}", flush=True)


def main() -> None:
    rank, size, state = int(os.environ["UCC_RANK"]), int(os.environ["UCC_SIZE"]), State()
    store = dist.FileStore(f"{os.environ['UCC_STORE']}/torch")  # any store that outlives a worker
    for _ in range(MOST_FAILURES):
        dist.init_process_group("ucc", store=store, rank=rank, world_size=size)
        try:
            return train(state, rank)
        except RuntimeError as error:
            print(f"rank {rank} waits for a replacement: {error}", file=sys.stderr)
        finally:
            dist.destroy_process_group()
    sys.exit("too many failures")


if __name__ == "__main__":
    main()
