"""Turns records into Markdown, and puts that between the markers of the performance page."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from pathlib import Path

import results
from results import OURS, Record, Row, case_text, mean_speed_up, ratio_text, size_text, speed_up

RACES = {
    "host": "One host",
    "crowded": "More ranks than CPUs",
    "tcp": "TCP",
    "extended": "Other collectives and forms",
    "torch": "PyTorch",
}
BLOCK = re.compile(r"(<!-- compare: (\w+) -->\n).*?(<!-- compare: end -->)", re.DOTALL)
TOLERATED_GAP_PERCENT = 10


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---" if i < text_columns else "--:" for i in range(len(titles))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *rows))


def time_text(microseconds: float) -> str:
    return f"{microseconds:,.{2 if microseconds < 10 else 1 if microseconds < 1000 else 0}f}"


def collectives_of(record: Record) -> list[Row]:
    """The rows that count in a mean. One of mixed distances may flatter either side."""
    rows = [row for row in record["rows"] if row["collective"] != "ddp_step"]
    return [row for row in rows if row.get("distance") != "mixed"] or rows


def peers_of(record: Record) -> list[str]:
    return [name for name in record["rows"][0]["microseconds"] if name != OURS]


def times_table(record: Record, rows: list[Row]) -> str:
    names = [OURS, *peers_of(record)]
    return table(
        ["Microseconds", *names, "Best peer ÷ Tutti"],
        (
            [case_text(row), *(time_text(row["microseconds"][name]) for name in names)]
            + [ratio_text(speed_up(row))]
            for row in rows
        ),
    )


def race(name: str, record: Record) -> list[str]:
    rows = record["rows"]
    means = (
        f"{ratio_text(mean_speed_up(collectives_of(record), peer))} over {peer}"
        for peer in peers_of(record)
    )
    parts = [f"Mean speed-up: {', '.join(means)}."]
    for row in rows:
        if row["collective"] == "ddp_step":
            parts.append(f"Speed-up of a DDP step: {ratio_text(speed_up(row))}.")
    parts.append(f"![Time against size](performance/{name}.png)")
    losses = [row for row in rows if speed_up(row) < 1]
    rival = peers_of(record)[0]
    to_rival = sum(speed_up(row, rival) < 1 for row in rows)
    if losses:
        parts += [
            f"A peer is faster in {len(losses)} of {len(rows)} rows; {rival} is in {to_rival}:"
        ]
        parts += [times_table(record, losses)]
    else:
        parts += [f"No peer is faster in any of the {len(rows)} rows."]
    return [*parts, "<details><summary>All rows</summary>", times_table(record, rows), "</details>"]


def kernels(name: str, record: Record) -> list[str]:
    rates: dict[str, dict[int, float]] = {"`memcpy`": {}}
    for row in record["rows"]:
        rates["`memcpy`"][row["bytes"]] = row["memcpy_gb_per_s"]
        rates.setdefault(row["datatype"], {})[row["bytes"]] = row["gb_per_s"]
    titles = ["GB/s", *map(size_text, rates["`memcpy`"])]
    rows = ([key, *(f"{rate:.1f}" for rate in each.values())] for key, each in rates.items())
    return [table(titles, rows)]


def helpers(name: str, record: Record) -> list[str]:
    rows = (
        [size_text(row["bytes"]), time_text(row["alone_us"]), time_text(row["helped_us"])]
        + [ratio_text(row["alone_us"] / row["helped_us"])]
        for row in record["rows"]
    )
    return [table(["Each buffer", "With `0`, µs", "With `auto`, µs", "Speed-up"], rows)]


def scaling(name: str, record: Record) -> list[str]:
    lines = []
    for collective, group in itertools.groupby(record["rows"], itemgetter("collective")):
        rows = list(group)
        for row in rows:
            times = [time_text(row[key]) for key in ("avg_us", "memcpy_us")]
            growth = [f"{row[key] / rows[0][key]:.1f}" for key in ("avg_us", "memcpy_us")]
            memory = f"{row['other_memory_kib'] / 1024:.1f}"
            lines.append([f"{collective} {size_text(row['bytes'])}", *times, *growth, memory])
    titles = ["", "Time, µs", "`memcpy`, µs", "Growth", "`memcpy`'s growth", "Other memory, MiB"]
    return [table(titles, lines)]


def waiting(name: str, record: Record) -> list[str]:
    titles = ["Mode", "8 B p50, µs", "8 B p99, µs", "CPU while waiting, %"]
    titles += ["Overlap at 4 MiB, %", "Exchange of 4 MiB, GB/s"]
    rows = (
        [row["mode"], time_text(row["p50_us"]), time_text(row["p99_us"])]
        + [f"{row[key]:.1f}" for key in ("cpu_percent", "overlap_percent", "exchange_gb_per_s")]
        for row in record["rows"]
    )
    return [table(titles, rows)]


def choice(name: str, record: Record) -> list[str]:
    rows = record["rows"]
    behind = [row for row in rows if row["gap_percent"] > TOLERATED_GAP_PERCENT]
    verdict = (
        f"The default is within {TOLERATED_GAP_PERCENT}% of the best algorithm in "
        f"{len(rows) - len(behind)} of {len(rows)} cases, and at most "
        f"{max(row['gap_percent'] for row in rows):.0f}% behind."
    )
    lines = [
        [f"{row['collective']} {size_text(row['bytes'])}", f"`{row['default']}`"]
        + [f"`{row['best']}`", time_text(row["default_us"]), time_text(row["best_us"])]
        for row in behind
    ]
    titles = ["", "Default", "Best", "Default, µs", "Best, µs"]
    return [verdict, table(titles, lines, text_columns=3)] if behind else [verdict]


def summary(records: dict[str, Record]) -> str:
    lines = []
    for name, record in ((name, records[name]) for name in RACES if name in records):
        rows, rival = collectives_of(record), peers_of(record)[0]
        worst = min(rows, key=speed_up)
        lines.append(
            [RACES[name], str(record["ranks"])]
            + [f"{ratio_text(mean_speed_up(rows, rival))} ({rival})"]
            + [ratio_text(mean_speed_up(rows))]
            + [f"{ratio_text(speed_up(worst))} ({case_text(worst)})"]
        )
    return table(["", "Ranks", "Speed-up", "Over the best peer", "Worst row"], lines)


WRITERS: dict[str, Callable[[str, Record], list[str]]] = {
    **dict.fromkeys(RACES, race),
    **{writer.__name__: writer for writer in (kernels, helpers, scaling, waiting, choice)},
}


def section(name: str, record: Record) -> str:
    facts = [f"{record['ranks']} rank{'s' * (record['ranks'] > 1)} on {record['hardware']}"]
    facts += [f"median of {record['rounds']} rounds"] if record.get("rounds", 1) > 1 else []
    facts += [", ".join(record["software"])] if "software" in record else []
    facts += [f"revision {record['revision']}"] if record["revision"] else []
    facts += [] if record["idle"] else ["**the machine was busy with other work**"]
    facts += ["a quick trial, whose figures mean nothing"] if record["quick"] else []
    return "\n\n".join([*WRITERS[name](name, record), f"*{'; '.join(facts)}; {record['date']}.*"])


def update(path: Path, records: dict[str, Record]) -> None:
    texts = {name: section(name, record) for name, record in records.items() if name in WRITERS}
    if RACES.keys() & records.keys():
        texts["summary"] = summary(records)

    def fill(block: re.Match[str]) -> str:
        return f"{block[1]}{texts[block[2]]}\n{block[3]}" if block[2] in texts else block[0]

    results.replace_text(path, BLOCK.sub(fill, path.read_text(encoding="utf-8")))
