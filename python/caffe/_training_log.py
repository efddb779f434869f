"""Reads training logs, BVLC Caffe's too, a line at a time.

The scripts in tools/extra run without pycaffe and reach this file by a link, so it may use only the
standard library.
"""

import calendar
import codecs
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

PREFIX = re.compile(r"[IWEF](\d{4})?(\d\d)(\d\d) (\d\d):(\d\d):(\d\d)\.(\d{6}) [^\]]{0,300}\] ")
NUMBER = r"([-+]?(?:nan|inf|[\d.]+(?:[eE][-+]?\d+)?))"
ITERATION = re.compile(r"Iteration (\d+)(?:, Testing net \(#(\d+)\))?")
RATE = re.compile(rf"Iteration \d+, lr = {NUMBER}")
LOSS = re.compile(rf"Iteration \d+.*, loss = {NUMBER}")
OUTPUT = re.compile(rf"\s*(Train|Test) net output #\d+: (.*?) = {NUMBER}(?: \(\* {NUMBER})?")

Row = dict[str, float]


def get_log_created_year(input_file: str | Path) -> int:
    """The year in which the log was last written. Its lines do not state one."""
    return datetime.fromtimestamp(Path(input_file).stat().st_mtime).year


def extract_datetime_from_line(line: str, year: int) -> datetime:
    """The time in a log line's prefix. Raises ValueError if it has none."""
    found = PREFIX.search(line)
    if found is None:
        raise ValueError(f"no log prefix in {line!r}")
    month, day, hour, minute, second, microsecond = map(int, found.groups()[1:])
    return datetime(int(found[1] or year), month, day, hour, minute, second, microsecond)


def each_line(log: str | Path) -> Iterator[str]:
    """Also of UTF-16, which PowerShell writes. Unlike str.splitlines, it keeps form feeds."""
    with open(log, "rb") as file:
        wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(file, "utf-16" if wide else "utf-8", errors="replace") as text:
            for line in text:
                yield line.removesuffix("\n")


def timed_messages(log: str | Path) -> Iterator[tuple[float, str]]:
    """(seconds, text) for each message, from the start of training on.

    Training starts at "Solving" or, in the log of a Python script, at the first "Iteration".
    """
    year = get_log_created_year(log)
    start = now = None
    for found in filter(None, map(PREFIX.search, each_line(log))):
        message = found.string[found.end() :]
        if now is None and not message.startswith(("Solving", "Iteration ")):
            continue
        year += now is not None and now.month == 12 and found[2] == "01"
        if found.group(1, 2, 3) == (None, "02", "29") and not calendar.isleap(year):
            while not calendar.isleap(year):
                year -= 1
            if start is not None and now is not None:
                start -= now - now.replace(year=year)
        now = extract_datetime_from_line(found[0], year)
        start = start or now
        yield (now - start).total_seconds(), message
    if start is None:
        raise ValueError(f'{log} is no training log: it has no "Solving" or "Iteration" line')


class Output(NamedTuple):
    """One logged element of a net's output. `net` numbers the test nets."""

    name: str
    value: float
    net: int
    loss_weight: float


@dataclass
class Report:
    """What the log says of the training net, or of the test nets, at one iteration."""

    iteration: int
    seconds: float
    rate: float
    loss: float = math.nan
    outputs: list[Output] = field(default_factory=list)
    #: Rises where a log holds a further run, fresh or resumed.
    run: int = 0

    def row(self) -> Row:
        """A name's further values, from a larger blob or another test net, become NAME_2 etc."""
        row = {
            "NumIters": float(self.iteration),
            "Seconds": self.seconds,
            "LearningRate": self.rate,
        }
        counts: dict[str, int] = {}
        for name, value, *_ in self.outputs:
            column = name
            while column in row:
                counts[name] = counts.get(name, 1) + 1
                column = f"{name}_{counts[name]}"
            row[column] = value
        return row

    def test_result(self, name: str, position: int) -> float:
        """The first output with `name` in its name, or else the one at that position."""
        other = self.outputs[position].value if len(self.outputs) > 1 else math.nan
        return next((each.value for each in self.outputs if name in each.name.lower()), other)


def each_report(log: str | Path) -> Iterator[tuple[str, Report]]:
    """("Train" or "Test", report), in the log's order."""
    current: dict[str, Report] = {}
    iteration, rate, test_net, run = 0, math.nan, 0, 0

    def report(kind: str, seconds: float) -> Report:
        if kind not in current:
            current[kind] = Report(iteration, seconds, rate, run=run)
        return current[kind]

    for seconds, text in timed_messages(log):
        if found := OUTPUT.match(text):
            net = test_net if found[1] == "Test" else 0
            output = Output(found[2], float(found[3]), net, float(found[4] or 0))
            report(found[1], seconds).outputs.append(output)
            continue
        found = ITERATION.match(text)
        solving = text.startswith("Solving")
        reached = int(found[1]) if found else iteration
        if solving or reached != iteration:
            yield from current.items()
            current.clear()
            run += solving or reached < iteration
            iteration = reached
        if not found:
            continue
        if found[2]:
            test_net = int(found[2])
        elif found := RATE.match(text):
            # An iteration's rate is logged after its outputs.
            rate = float(found[1])
            for each in current.values():
                each.rate = rate
        elif found := LOSS.match(text):
            report("Train", seconds).loss = float(found[1])
    yield from current.items()


def read_reports(log: str | Path) -> tuple[list[Report], list[Report]]:
    """The reports of training, and those of testing."""
    reports: dict[str, list[Report]] = {"Train": [], "Test": []}
    for kind, report in each_report(log):
        reports[kind].append(report)
    return reports["Train"], reports["Test"]
