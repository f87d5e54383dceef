"""Installs the libraries to compare with, and runs programs away from the real network."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

# Each has a prefix of its own. The tests share the first and the PyTorch one.
PACKAGES = {
    "ompi": "openmpi=5.0 ucc=1.8 ucx mpi4py numpy python=3.12",
    "mpich": "mpich",
    "impi": "impi_rt",
    "torch": "pytorch-cpu python=3.12 numpy pytest",
    "torch-oldest": "pytorch-cpu=2.10 python=3.10 numpy pytest",
    "torch-newest": "python=3.14 pip uv",
    "petsc-ompi": "petsc=3.26=real* openmpi",
    "petsc-mpich": "petsc=3.26=real* mpich",
    "plots": "matplotlib-base python=3.12",
}
# What conda-forge does not have yet.
FROM_PYPI = {"torch-newest": "torch==2.16.* numpy pytest"}
REPORTED = {
    "ompi": {"openmpi": "Open MPI", "ucc": "UCC", "ucx": "UCX"},
    "mpich": {"mpich": "MPICH"},
    "impi": {"impi_rt": "Intel MPI"},
    "petsc-ompi": {"petsc": "PETSc", "openmpi": "Open MPI"},
    "petsc-mpich": {"petsc": "PETSc", "mpich": "MPICH"},
    "torch": {"pytorch": "PyTorch"},
}
# UCX and the MPIs would otherwise pick real interfaces.
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c"]
LOOPBACK_ONLY += ['PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"]
RUN_LIMIT_SECONDS = 900

Command = Sequence[str | Path]


class Failure(Exception):
    """Ends the comparison with a message, and no traceback."""


def run(command: Command, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    # The figures are for default settings.
    environment = {name: value for name, value in os.environ.items() if "UCC_" not in name}
    environment["UCC_CONFIG_FILE"] = ""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, env=environment, cwd=cwd)
    if result.returncode != 0:
        raise Failure(
            f"status {result.returncode} from {shlex.join(words)[:2000]}\n{result.stderr[-4000:]}"
        )
    return result


def run_isolated(command: Command) -> subprocess.CompletedProcess[str]:
    limit = ["timeout", "--foreground", str(RUN_LIMIT_SECONDS)]
    return run([*LOOPBACK_ONLY, *limit, *command])


def prefix(peer: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("PEERS") or cache / "tutti-peers").resolve() / peer
    if not (path / "lib").is_dir():
        if not shutil.which("micromamba"):
            raise Failure(f"{path} is missing, and installing it needs micromamba")
        print(f"installing {PACKAGES[peer]} in {path}", file=sys.stderr)
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        run([*create, "--prefix", path, *PACKAGES[peer].split()])
    if peer in FROM_PYPI and not (path / "bin/torchrun").exists():
        run([path / "bin/uv", "pip", "install", "--python", path, *FROM_PYPI[peer].split()])
    return path


def versions(peer: str) -> list[str]:
    records = (prefix(peer) / "conda-meta").glob("*.json")
    installed = {name: version for name, version, _ in (r.stem.rsplit("-", 2) for r in records)}
    return [f"{title} {installed.get(package, '?')}" for package, title in REPORTED[peer].items()]


def compile_mpi_program(peer: str, scratch: Path) -> Path:
    mpi, program = prefix(peer), scratch / f"mpi_latency_{peer}"
    if not program.exists():
        libraries = [f"-L{mpi}/lib", "-Xlinker", "-rpath", "-Xlinker", f"{mpi}/lib", "-lmpi"]
        run(["cc", "-O2", f"-I{mpi}/include", HERE / "mpi_latency.c", *libraries, "-o", program])
    return program


def install_torch_backend(site: Path) -> None:
    python = prefix("torch") / "bin/python"
    print(f"building the PyTorch backend into {site}", file=sys.stderr)
    run([python, "-m", "pip", "install", "--upgrade", "--target", site, ROOT / "bindings/torch"])
