#!/usr/bin/env python3
"""Plots one quantity of training logs, with a line for each log."""

import argparse
import io
import sys
from collections.abc import Callable
from pathlib import Path

from extract_seconds import write_whole
from training_log import Report, read_reports

QUANTITIES: dict[str, Callable[[Report], float]] = {
    "Test accuracy": lambda report: report.test_result("acc", 0),
    "Test loss": lambda report: report.test_result("loss", 1),
    "Train learning rate": lambda report: report.rate,
    "Train loss": lambda report: report.loss,
}
CHARTS = [(quantity, axis) for quantity in QUANTITIES for axis in ("Iters", "Seconds")]


def plot(chart: int, image: Path, logs: list[Path]) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("plotting needs matplotlib: pip install matplotlib") from error
    quantity, axis = CHARTS[chart]
    figure = Figure(layout="tight")
    axes = figure.add_subplot(xlabel=axis, ylabel=quantity, title=f"{quantity} vs. {axis}")
    for log in logs:
        train, test = read_reports(log)
        reports = test if quantity.startswith("Test") else train
        if not reports:
            raise ValueError(f"{log} reports no {quantity.lower()}")
        x = [report.iteration if axis == "Iters" else report.seconds for report in reports]
        label = log.stem.replace("$", r"\$")  # Or matplotlib would typeset it as a formula.
        axes.plot(x, list(map(QUANTITIES[quantity], reports)), marker=".", label=label)
    axes.legend()
    image = Path(image) if Path(image).suffix else Path(f"{image}.png")
    contents = io.BytesIO()
    figure.savefig(contents, format=image.suffix[1:].lower())
    write_whole(image, contents.getvalue())


def main() -> None:
    charts = "; ".join(f"{n}: {quantity} vs. {axis}" for n, (quantity, axis) in enumerate(CHARTS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", type=int, choices=range(len(CHARTS)), help=charts)
    parser.add_argument("image", type=Path, help="the .png, .svg or .pdf file to write")
    parser.add_argument("logs", type=Path, nargs="+")
    flags = parser.parse_args()
    try:
        plot(flags.chart, flags.image, flags.logs)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
