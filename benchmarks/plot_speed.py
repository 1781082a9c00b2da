"""Draws the plots of docs/speed.md from the JSON files of stream_cost.py and speed.py.

python benchmarks/plot_speed.py budget held.json shuffled.json -o docs/speed-budget.png
python benchmarks/plot_speed.py memory speed.json -o docs/speed-memory.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def line(axes: Axes, points: dict[str, tuple[float, float]], label: str) -> None:
    axes.plot(*zip(*points.values(), strict=True), "o-", label=label)
    for name, point in points.items():
        axes.annotate(name, point, (5, 6), textcoords="offset points", fontsize=8)


def budget(axes: Axes, report: dict) -> None:
    for shift, rows in report["results"].items():
        points = {
            "no budget" if name == "auto" else name: (row["x_frozen"], row["gain"])
            for name, row in sorted(rows.items(), key=lambda item: item[1]["x_frozen"])
            if name != "frozen ORT"
        }
        line(axes, points, f"{report['model']}, {report['stream']}, {shift}")
    axes.set(xlabel="measured mean time a frame, x frozen", ylabel="top-1 gain, points")


def memory(axes: Axes, report: dict) -> None:
    for model, rows in report["results"].items():
        points = {
            name.partition(", ")[2] or "no limit": (row["mb"], row["x_frozen"])
            for name, row in rows.items()
            if name.startswith("edge-tta tent")
        }
        if len(points) > 1:
            line(axes, points, model)
    axes.set(xlabel="measured peak memory, MB", ylabel="time of a full step, x frozen")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", choices=["budget", "memory"])
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("-o", dest="picture", type=Path, required=True)
    args = parser.parse_args()

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for report in args.reports:
        {"budget": budget, "memory": memory}[args.plot](axes, json.loads(report.read_text()))
    axes.margins(0.2)
    bottom, top = axes.get_ylim()
    axes.set_ylim(min(0, bottom), top + 0.15 * abs(top))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
