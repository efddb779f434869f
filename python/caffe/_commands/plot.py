"""Draws the loss and the scores of one or more training logs, BVLC Caffe's too.

caffe plot train.log
caffe plot sgd.log adam.log --output curves.svg
caffe plot first.log,resumed.log --axis time --show loss,accuracy
"""

import argparse
import difflib
import os
from pathlib import Path

from .._command_line import say
from .._errors import Error
from .._files import require_replaceable, write_whole
from ._chart import Chart
from ._curves import LOSS, RATE, Quantity, Run, read_runs

FORMATS = ("png", "svg", "pdf")
_SIGNATURES = (b"\x89PNG", b"<?xml", b"<svg", b"%PDF")
MAX_PANELS = 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="a run's log; commas join the logs of a resumed run")
    add("--output", default="plot.png", help="a .png, .svg or .pdf file (default: plot.png)")
    add("--axis", choices=["iterations", "time"], default="iterations", help="what runs across")
    add("--show", metavar="NAMES", help="the panels, with commas: loss, lr, or outputs of the nets")
    add("--labels", metavar="NAMES", help="one for each LOG, with commas (default: their names)")
    add("--smooth", type=int, metavar="N", help="points in training's moving means; 1 is none")
    add("--title", default="", help="a heading for the picture")


def _file_labels(logs: list[str]) -> list[str]:
    """As little of the paths as tells them apart."""
    paths = [Path(log).absolute() for log in logs]
    for part in (lambda path: path.stem, lambda path: path.parent.name, lambda path: path.name):
        labels: list[str] = list(map(part, paths))
        if len(set(labels)) == len(labels):
            return labels
    return (
        logs if len(set(logs)) == len(logs) else [f"{n + 1}: {log}" for n, log in enumerate(logs)]
    )


def _labelled_runs(groups: list[list[str]], names: str | None) -> list[tuple[str, Run]]:
    labels = _file_labels([logs[0] for logs in groups]) if names is None else names.split(",")
    if len(labels) != len(groups) or len(set(labels)) != len(labels):
        raise Error(f'--labels is "{names}"; give {len(groups)} different ones, one for each log')
    labelled = []
    for label, logs in zip(labels, groups, strict=True):
        label = os.fsencode(label).decode(errors="replace")
        runs = read_runs(logs)
        for number, run in enumerate(runs, 1):
            labelled.append((f"{label} (run {number})" if len(runs) > 1 else label, run))
    return labelled


def _quantities(runs: list[Run], names: str | None) -> list[Quantity]:
    present = list(dict.fromkeys(quantity for run in runs for quantity, _ in run.curves))
    if names is None:
        scores = [quantity for quantity in present if quantity.kind == "score"]
        if left := scores[MAX_PANELS - 2 :]:
            say(f"Left out {len(left)} outputs, which --show can name")
        return [each for each in (LOSS, *scores[: MAX_PANELS - 2], RATE) if each in present]
    known = {quantity.name: quantity for quantity in present if quantity.kind != "solver"}
    known |= {name: each for name, each in (("loss", LOSS), ("lr", RATE)) if each in present}
    for name in names.split(","):
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=20, cutoff=0)
            raise Error(f'--show: the logs have no "{name}"; they have {", ".join(nearest)}')
    return [known[name] for name in names.split(",")]


def run(flags: argparse.Namespace) -> None:
    file_format = Path(flags.output).suffix[1:].lower()
    if file_format not in FORMATS:
        raise Error(f'--output is "{flags.output}"; its name must end in .png, .svg or .pdf')
    if flags.smooth is not None and flags.smooth < 1:
        raise Error(f"--smooth is {flags.smooth}; give 1 or more")
    require_replaceable(flags.output, "a picture", lambda old: old.startswith(_SIGNATURES))
    groups = [[log] if os.path.exists(log) else log.split(",") for log in flags.logs]
    runs = _labelled_runs(groups, flags.labels)
    quantities = _quantities([run for _, run in runs], flags.show)
    chart = Chart(runs, quantities, flags.axis == "time", flags.smooth, flags.title)
    write_whole(flags.output, chart.render(file_format))
    say(f"Wrote {flags.output}")
