"""The wheel stands alone: its tools, its launchers, and two hosts with nothing else installed."""

import contextlib
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tutti
from ranks import TIME_LIMIT

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PACKAGE = Path(tutti.__file__).parent
ARRAYS = [sys.executable, str(EXAMPLES / "arrays.py")]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
SETTING = re.compile("UCC_|_IFNAME|_NET_DEVICES")
TWO_RANKS = [
    "rank 0 of 2: [0.  0.5 1.  1.5], and [10] from 1",
    "rank 1 of 2: [0.  0.5 1.  1.5], and [0] from 0",
]

# Makes this process a host with a Docker bridge and without UCX and libfabric, and runs "$@".
HOST = r"""
set -e
echo made && read -r _
hostname "host$NUMBER"
mount -t tmpfs none /dev/shm
for library in $(ldconfig -p | sed -En 's/.*(libucp|libfabric)\.so\..* => //p'); do
    mount --bind /dev/null "$library"
done
ip link add docker0 type bridge
ip link add veth0 master docker0 type veth peer name container0
ip address add 172.17.0.1/16 dev docker0
ip address add "10.77.0.$NUMBER/24" dev "eth$NUMBER"
for link in lo docker0 veth0 container0 "eth$NUMBER"; do ip link set "$link" up; done
"$@"
grep "eth$NUMBER:" /proc/net/dev
"""


def output(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=TIME_LIMIT
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def need(condition: object, what: str) -> None:
    if not condition:
        (pytest.fail if os.getenv("TUTTI_TEST_STRICT") == "1" else pytest.skip)(f"needs {what}")


def test_it_is_tied_to_no_pytorch_or_python() -> None:
    package = importlib.metadata.distribution("tutti-torch")
    assert re.search(r"Tag: cp310-abi3-manylinux_", package.read_text("WHEEL") or "")
    assert all("extra ==" in requirement for requirement in package.requires or [])
    needed = output("readelf", "--dynamic", PACKAGE / "_core.abi3.so", PACKAGE / "libucc.so.1")
    assert "libc.so" in needed
    assert not re.search(r"NEEDED.*lib(torch|c10|python|stdc|ucp|fabric|cuda|nccl|pmix)", needed)


def test_the_tools() -> None:
    assert {"tl/shm", "tl/tcp"} <= set(re.findall(r"tl/\w+", output("ucc_info", "--env")))
    assert "ucc_ps" in output("ucc_ps", "--help")
    assert "64" in output("ucc_run", "-n", "2", "ucc_perftest", "-b", "64", "-e", "64", "-n", "5")


def test_arrays_under_ucc_run_without_pytorch(tmp_path: Path) -> None:
    (tmp_path / "torch.py").write_text("raise ImportError")
    path = f"{tmp_path}:{os.getenv('PYTHONPATH', '')}"
    assert sorted(output("ucc_run", "-n", "2", *ARRAYS, PYTHONPATH=path).splitlines()) == TWO_RANKS


def test_arrays_under_torchrun() -> None:
    launch = [*TORCHRUN, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    assert sorted(output(*launch, ARRAYS[1]).splitlines()) == TWO_RANKS


def test_arrays_with_slurms_variables(tmp_path: Path) -> None:
    tasks = 'SLURM_PROCID=0 "$@" & SLURM_PROCID=1 "$@" && wait $!'
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7", "UCC_STORE": str(tmp_path)}
    assert sorted(output("sh", "-c", tasks, "sh", *ARRAYS, **slurm).splitlines()) == TWO_RANKS


def test_two_hosts_train_with_no_setting() -> None:
    unshare = ["unshare", "--net", "--uts", "--ipc", "--mount", "--pid", "--kill-child"]
    need(subprocess.run([*unshare, "true"]).returncode == 0, "namespaces")
    environment = {name: text for name, text in os.environ.items() if not SETTING.search(name)}
    environment |= {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "CUDA_VISIBLE_DEVICES": ""}
    with contextlib.ExitStack() as stack:
        hosts = []
        for number in (1, 2):
            launch = [*TORCHRUN, "--nnodes", "2", "--node-rank", str(number - 1)]
            launch += ["--master-addr", "10.77.0.1", str(EXAMPLES / "ddp.py")]
            host = subprocess.Popen(
                [*unshare, "--mount-proc", "sh", "-c", HOST, "sh", *launch],
                env=environment | {"NUMBER": str(number)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            stack.callback(host.kill)
            assert host.stdout and host.stdout.readline() == "made\n"
            stack.enter_context(open(f"/proc/{host.pid}/ns/net"))  # or the cable goes with a host
            hosts.append(host)
        cable = f"link add eth1 netns {hosts[0].pid} type veth peer name eth2 netns {hosts[1].pid}"
        output("ip", *cable.split(), PATH=environment["PATH"])
        for host in hosts:
            print(file=host.stdin, flush=True)
        logs = [host.communicate(timeout=3 * TIME_LIMIT)[0] for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0], "".join(logs)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", logs[0])]
    assert len(losses) == 5 and losses[-1] < losses[0] / 50
    assert int(re.findall(r"eth1: *(\d+)", logs[0])[0]) > 200 * 641 * 4, "the gradients' bytes"
    assert not re.search(r"ucc \S+ (warn|error)", "".join(logs))
