"""Averages an array over all ranks, and passes a message around a ring. It needs only NumPy.

ucc_run -n 3 python examples/arrays.py
"""

import numpy as np
import tutti

with tutti.init() as world:
    values = np.arange(4.0) * world.rank
    world.allreduce(values, op="avg")

    received = np.empty(1, np.int64)
    request = world.irecv(received)
    world.send(np.array([10 * world.rank]), to=(world.rank + 1) % world.size)
    sender = request.wait().source
    print(f"rank {world.rank} of {world.size}: {values}, and {received} from {sender}\n", end="")
