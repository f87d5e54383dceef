"""The stored results: one record for each scenario, of its rows and of how they were measured."""

import datetime
import json
import math
import os
import platform
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from peers import ROOT, Failure

FORMAT_VERSION = 1
OURS = "Tutti"
FORMS = {"malloc": "from malloc", "one_root": "with one root", "after_small": "after a small one"}

Row = dict[str, Any]
Record = dict[str, Any]


def load(path: Path) -> dict[str, Record]:
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] != FORMAT_VERSION:
            raise Failure(
                f"{path} has format version {stored['format_version']}, not {FORMAT_VERSION}"
            )
        return dict(stored["scenarios"])
    except (ValueError, KeyError, TypeError) as error:
        raise Failure(f"{path} is not a results file: {error!r}") from error


def replace_text(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def store(path: Path, scenario: str, record: Record) -> None:
    stored = {"format_version": FORMAT_VERSION, "scenarios": load(path) | {scenario: record}}
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_text(path, json.dumps(stored, indent=1) + "\n")


def machine_is_idle() -> bool:
    """A spinning peer that loses its CPU looks a thousand times slower than it is."""

    def idle_seconds() -> float:
        ticks = Path("/proc/stat").read_text().split()[4:6]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    before = idle_seconds()
    time.sleep(0.25)
    return (idle_seconds() - before) / 0.25 > (os.cpu_count() or 1) - 0.5


def circumstances() -> Record:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpus = len(os.sched_getaffinity(0))
    describe = ["git", "-C", str(ROOT), "rev-parse", "--short", "HEAD"]
    in_git = (ROOT / ".git").exists()
    return {
        "date": datetime.date.today().isoformat(),
        "revision": subprocess.check_output(describe, text=True).strip() if in_git else "",
        "idle": machine_is_idle(),
        "hardware": f"{cpus} CPUs of {model[1] if model else platform.machine()}",
    }


def size_text(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size:,} B"


def case_text(row: Row) -> str:
    words = [row["collective"].replace("ddp_step", "DDP step")]
    words += [size_text(row["bytes"])] if row["bytes"] else []
    words += [row["datatype"]] if row["datatype"] != "float32" else []
    words += ["in place"] if row["in_place"] else []
    words += [FORMS[row["form"]]] if "form" in row else []
    words += [f"({row['distance']})"] if "distance" in row else []
    return " ".join(words)


def best_peer(row: Row) -> str:
    times = row["microseconds"]
    return str(min((name for name in times if name != OURS), key=times.get))


def speed_up(row: Row, peer: str | None = None) -> float:
    """Over the named peer, or over the fastest in this row."""
    times = row["microseconds"]
    return float(times[peer or best_peer(row)] / times[OURS])


def mean_speed_up(rows: list[Row], peer: str | None = None) -> float:
    return statistics.geometric_mean(speed_up(row, peer) for row in rows)


def ratio_text(ratio: float) -> str:
    """Rounded down, so that a loss never shows as 1.00."""
    return f"{math.floor(ratio * 100 + 1e-9) / 100:.2f}"
