"""The measurements. Each scenario returns a record with its rows."""

import itertools
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import peers
from peers import Command, Failure
from results import OURS, Record, Row
from samples import Samples

KIB, MIB = 1 << 10, 1 << 20
SIZES = (8, 256, 4 * KIB, 64 * KIB, MIB, 16 * MIB)
COMMON = ("allreduce", "bcast", "reduce", "allgather", "alltoall", "reduce_scatter")
OTHERS = ("gather", "scatter", "gatherv", "scatterv", "allgatherv", "alltoallv", "reduce_scatterv")
STATS_LINE = re.compile(r"^tutti stats: rank (\d+) \S+ (\S+) ran (\d+) refused (\d+)$", re.M)


@dataclass(frozen=True)
class Setup:
    prefix: Path
    scratch: Path
    rounds: int
    ranks: int
    quick: bool
    torch_site: Path | None


def require_that_we_ran(log: str, calls: Counter[str]) -> None:
    """Open MPI falls back in silence, so that a time alone does not show whose it is."""
    ran: Counter[str] = Counter()
    for rank, collective, count, refused in STATS_LINE.findall(log):
        if int(refused):
            raise Failure(f"rank {rank} refused {refused} calls of {collective}:\n{log}")
        ran[collective] += int(count) if rank == "0" else 0
    for collective, count in calls.items():
        if ran[collective] < count:
            raise Failure(f"{OURS} ran {ran[collective]} of {count} calls of {collective}:\n{log}")


def open_mpi_contenders(setup: Setup, ranks: int, options: Command = ()) -> dict[str, Command]:
    program = peers.compile_mpi_program("ompi", setup.scratch)
    mpirun = peers.prefix("ompi") / "bin/mpirun"
    plain = [mpirun, "--allow-run-as-root", "--oversubscribe", "-np", str(ranks), *options]
    through_ucc = [*plain, "--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100"]
    preload = ["-x", f"LD_PRELOAD={setup.prefix}/lib/libucc.so.1", "-x", "UCC_STATS=y"]
    # The program uses no derived datatype, and receives exactly what is sent.
    preload += ["-x", "UCC_MPI_DERIVED_TYPES=n", "-x", "UCC_MPI_EXACT_COUNTS=y"]
    return {
        OURS: [*through_ucc, *preload, program],
        "UCC": [*through_ucc, program],
        "Open MPI": [*plain, program],
    }


def mpich_contenders(setup: Setup) -> dict[str, Command]:
    program, ranks = peers.compile_mpi_program("mpich", setup.scratch), str(setup.ranks)
    mpich, intel = peers.prefix("mpich"), peers.prefix("impi")
    return {
        "MPICH": [mpich / "bin/mpiexec", "-np", ranks, "-bind-to", "core", program],
        # Intel MPI has MPICH's binary interface.
        "Intel MPI": [
            *("env", f"I_MPI_ROOT={intel}", "I_MPI_FABRICS=shm", intel / "bin/mpiexec.hydra"),
            *("-np", ranks, "-hosts", "127.0.0.1"),
            *("-genv", "LD_PRELOAD", intel / "lib/libmpi.so.12", program),
        ],
    }


def cases(collectives: Iterable[str], sizes: Iterable[int], form: str = "float32") -> list[str]:
    return [f"{collective}:{size}:{form}" for collective in collectives for size in sizes]


def common_cases() -> list[str]:
    return cases(["barrier"], [0]) + cases(COMMON, SIZES)


def race(setup: Setup, ranks: int, contenders: dict[str, Command], chosen: list[str]) -> Record:
    if setup.quick:
        chosen = [case for case in chosen if int(case.split(":")[1]) <= 4 * KIB]
    samples, probe, figures = Samples(), setup.scratch / "probe", setup.scratch / "figures"
    files = ["env", f"PROBE_FILE={probe}", f"FIGURES_FILE={figures}"]
    for turn in range(setup.rounds):
        for name, command in contenders.items():
            print(f"  round {turn + 1} of {setup.rounds}: {name}", file=sys.stderr)
            probe.write_bytes(bytes(4096))
            figures.write_text("")
            arguments = ["0" if setup.quick else "0.01", *chosen]
            result = peers.run_isolated([*files, *command, *arguments])
            lines = figures.read_text().splitlines()
            if len(lines) != len(chosen):
                raise Failure(f"{name} timed {len(lines)} of {len(chosen)} cases:\n{result.stdout}")
            calls = samples.add(name, lines)
            if name == OURS:
                require_that_we_ran(result.stderr, calls)
    used = ["ompi", "mpich", "impi"] if "MPICH" in contenders else ["ompi"]
    software = [version for peer in used for version in peers.versions(peer)]
    return {"ranks": ranks, "rounds": setup.rounds, "software": software, "rows": samples.rows()}


def host(setup: Setup) -> Record:
    # With more ranks than CPUs these two spin without yielding, and a run takes minutes.
    if setup.ranks > len(os.sched_getaffinity(0)):
        raise Failure(f"the host scenario needs a CPU for each of {setup.ranks} ranks")
    contenders = open_mpi_contenders(setup, setup.ranks) | mpich_contenders(setup)
    return race(setup, setup.ranks, contenders, common_cases())


def crowded(setup: Setup) -> Record:
    ranks = 2 * len(os.sched_getaffinity(0))
    return race(setup, ranks, open_mpi_contenders(setup, ranks), common_cases())


def tcp(setup: Setup) -> Record:
    options = [
        *("--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"),
        *("-x", "UCX_TLS=tcp,self", "-x", "UCX_NET_DEVICES=lo"),
    ]
    contenders = open_mpi_contenders(setup, setup.ranks, options)
    for name, transport in ((OURS, "tcp"), ("UCC", "ucp")):
        *launch, program = contenders[name]
        contenders[name] = [*launch, "-x", f"UCC_TLS={transport},self", program]
    return race(setup, setup.ranks, contenders, common_cases())


def extended(setup: Setup) -> Record:
    sizes = (8, 64 * KIB, 4 * MIB)
    chosen = cases(OTHERS, (8, 4 * KIB, 64 * KIB, 4 * MIB))
    chosen += cases(("allreduce", "reduce", "allgather", "alltoall"), sizes, "float32:in_place")
    for datatype in ("float64", "int32", "int64", "uint8"):
        chosen += cases(["allreduce"], sizes[1:], datatype)
    chosen += cases(("allreduce", "bcast", "allgather"), (12, 1004, 100_004, 3_000_004))
    middling = (4 * KIB, 70_000, MIB)
    chosen += cases(("allreduce", "alltoall"), middling, "float32:malloc")
    chosen += cases(("bcast", "reduce"), middling, "float32:one_root")
    chosen += cases(("allreduce", "allgather"), middling, "float32:after_small")
    return race(setup, setup.ranks, open_mpi_contenders(setup, setup.ranks), chosen)


def torch(setup: Setup) -> Record:
    site, store = setup.torch_site or setup.scratch / "site", setup.scratch / "torch-store"
    if not (site / "tutti_torch").is_dir():
        peers.install_torch_backend(site)
    store.mkdir(exist_ok=True)
    # ucc_run only starts the ranks. Gloo has threads of its own, so that they are not bound.
    result = peers.run_isolated(
        [
            *("env", f"PYTHONPATH={site}", "GLOO_SOCKET_IFNAME=lo", "UCC_STATS=y"),
            *(setup.prefix / "bin/ucc_run", "-n", "2", "--no-bind", "sh", "-c"),
            "rank=$UCC_RANK script=$1; shift; unset UCC_RANK UCC_SIZE UCC_STORE;"
            'exec "$0" "$script" "$rank" "$@"',
            *(peers.prefix("torch") / "bin/python", peers.HERE / "torch_latency.py", store),
            *(str(setup.rounds), "0.01" if setup.quick else "1", "ucc", "gloo"),
        ]
    )
    samples, lines = Samples(), [line.partition("\t") for line in result.stdout.splitlines()]
    calls = samples.add(OURS, (rest for backend, _, rest in lines if backend == "ucc"))
    samples.add("Gloo", (rest for backend, _, rest in lines if backend == "gloo"))
    calls["allreduce"] += calls.pop("ddp_step")
    require_that_we_ran(result.stderr, calls)
    software = peers.versions("torch")
    return {"ranks": 2, "rounds": setup.rounds, "software": software, "rows": samples.rows()}


def perftest(setup: Setup, options: str, *more: str | Path, ranks: int = 0) -> list[Row]:
    tools = setup.prefix / "bin"
    command: list[str | Path] = [tools / "ucc_run", "-n", str(ranks or setup.ranks)]
    command += ["--no-bind"] if "--wait thread" in options else []
    command += [tools / "ucc_perftest", "--json", *options.split(), *more]
    command += ["--time", "1ms"] if setup.quick else []
    return list(json.loads(peers.run_isolated(command).stdout)["results"])


def kernels(setup: Setup) -> Record:
    sizes = "-b 16K -e 16K" if setup.quick else "-b 16K -e 4M -f 256"
    return {"ranks": 1, "rows": perftest(setup, f"--kernels {sizes}", ranks=1)}


def helpers(setup: Setup) -> Record:
    """One unbound rank, to which all cores are spare."""
    sizes = "-b 512K -e 512K --time 1ms" if setup.quick else "-b 256K -e 64M -f 4 --time 0.05"
    command = [str(setup.prefix / "bin/ucc_perftest"), "--json", "-c", "reducedt", *sizes.split()]
    times: dict[int, dict[str, list[float]]] = {}
    for _, setting in itertools.product(range(setup.rounds), ("0", "auto")):
        output = peers.run_isolated(["env", f"UCC_HELPER_THREADS={setting}", *command]).stdout
        for row in json.loads(output)["results"]:
            times.setdefault(row["bytes"], {}).setdefault(setting, []).append(row["avg_us"])
    rows = [
        {"bytes": size, "alone_us": median(each["0"]), "helped_us": median(each["auto"])}
        for size, each in times.items()
    ]
    return {"ranks": 1, "rounds": setup.rounds, "rows": rows}


def scaling(setup: Setup) -> Record:
    rows = []
    for collective, blocks in (("allreduce", 1), ("bcast", 1), ("allgather", setup.ranks)):
        for mebibytes in (16, 48, 96, 160):
            size = mebibytes * (KIB if setup.quick else MIB)
            options = f"-c {collective} -b {size // 4 // blocks} -S 1 --baseline --time 0.25"
            (row,) = perftest(setup, options)
            rows.append(row | {"collective": collective, "bytes": size})
    return {"ranks": setup.ranks, "rows": rows}


def waiting(setup: Setup) -> Record:
    rows = []
    for mode in ("poll", "sleep", "thread"):
        (small,) = perftest(setup, f"--wait {mode} -b 2 -e 2 --time 0.2")
        (idle,) = perftest(setup, f"--wait {mode} -b 2 -e 2 --late 20ms --time 0.3")
        (large,) = perftest(setup, f"--wait {mode} -b 1M --overlap --time 0.2")
        (pair,) = perftest(setup, f"--wait {mode} -c exchange -b 1M --time 0.2", ranks=2)
        rows.append(
            {"mode": mode, "p50_us": small["p50_us"], "p99_us": small["p99_us"]}
            | {"cpu_percent": idle["cpu_percent"], "overlap_percent": large["overlap_percent"]}
            | {"exchange_gb_per_s": pair["avg_gb_per_s"]}
        )
    return {"ranks": setup.ranks, "rows": rows}


def choice(setup: Setup) -> Record:
    options = "-c allreduce -e 512 --tune" if setup.quick else "--tune"
    return {"ranks": setup.ranks, "rows": perftest(setup, options, setup.scratch / "ucc.conf")}


SCENARIOS: dict[str, Callable[[Setup], Record]] = {
    scenario.__name__: scenario
    for scenario in (
        host,
        crowded,
        tcp,
        extended,
        torch,
        kernels,
        helpers,
        scaling,
        waiting,
        choice,
    )
}
