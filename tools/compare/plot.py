"""Draws time against size, with a panel for each collective. This runs where matplotlib is.

python plot.py RESULTS_FILE SCENARIO...      writes SCENARIO.png beside the file
"""

import math
import sys
from pathlib import Path

import results
from matplotlib.figure import Figure
from results import OURS, Record, Row

COLOURS = {
    OURS: "#0072b2",
    "UCC": "#d55e00",
    "Open MPI": "#009e73",
    "MPICH": "#cc79a7",
    "Intel MPI": "#e69f00",
    "Gloo": "#555555",
}
MARKERS = dict(zip(COLOURS, "os^vDx", strict=True))
TICKS = (8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20)


def draw(record: Record, path: Path) -> None:
    series: dict[str, list[Row]] = {}
    for row in record["rows"]:
        series.setdefault(results.case_text(row | {"bytes": 0}), []).append(row)
    panels = {title: rows for title, rows in series.items() if len(rows) > 1}
    columns = min(len(panels), 3 if len(panels) <= 9 else 4)
    lines = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.6 * columns, 2.7 * lines + 0.5), layout="constrained")
    for index, (title, rows) in enumerate(panels.items()):
        axes = figure.add_subplot(lines, columns, index + 1, xscale="log", yscale="log")
        sizes = [row["bytes"] for row in rows]
        for name in rows[0]["microseconds"]:
            style = {"linewidth": 2.2, "zorder": 3} if name == OURS else {"linewidth": 1}
            times = [row["microseconds"][name] for row in rows]
            axes.plot(
                sizes, times, marker=MARKERS[name], ms=4, c=COLOURS[name], label=name, **style
            )
        ticks = [tick for tick in TICKS if sizes[0] / 2 <= tick <= sizes[-1] * 2]
        axes.set_xticks(ticks, map(results.size_text, ticks), fontsize=7)
        axes.set_title(title, fontsize=10)
        axes.set_ylabel("microseconds" if index % columns == 0 else "")
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(path, dpi=90)


def main() -> None:
    path = Path(sys.argv[1])
    records = results.load(path)
    for name in sys.argv[2:]:
        draw(records[name], path.with_name(f"{name}.png"))


if __name__ == "__main__":
    main()
