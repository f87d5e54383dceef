"""Runs every test on CPU and, where there is a GPU, on CUDA."""

import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

# The ranks are forked, so this process must start neither threads nor CUDA.
os.environ.update(OMP_NUM_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1", GLOO_SOCKET_IFNAME="lo")
os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")

PLUGINS = Path(str(importlib.metadata.distribution("tutti-torch").locate_file("tutti/tutti")))
NETWORKS = [name for name in ("tcp", "ucp", "ofi") if (PLUGINS / f"libtutti_tl_{name}.so").exists()]


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return str(request.param)


@pytest.fixture(params=NETWORKS)
def network(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    for name, value in [("UCC_TLS", request.param), ("UCX_TLS", "tcp"), ("UCC_NET_DEVICES", "lo")]:
        monkeypatch.setenv(name, value)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Iterator[None]:
    """Ends with the line that test/run reads."""
    yield
    reporter: Any = session.config.pluginmanager.get_plugin("terminalreporter")
    passed, failed, errors, skipped = (
        len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    reporter.write_line(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
