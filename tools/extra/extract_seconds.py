#!/usr/bin/env python3
"""Writes, for each "Iteration" line of a training log, the seconds since training began."""

import argparse
import calendar
import codecs
import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

PREFIX = re.compile(r"[IWEF](\d{4})?(\d\d)(\d\d) (\d\d):(\d\d):(\d\d)\.(\d{6}) [^\]]{0,300}\] ")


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


def read_lines(log: str | Path) -> list[str]:
    """PowerShell redirects into UTF-16. Only line ends split, as names may hold the rest."""
    content = Path(log).read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.split(r"[\r\n]+", content.decode("utf-16" if wide else "utf-8", errors="replace"))


def timed_messages(log: str | Path) -> Iterator[tuple[float, str]]:
    """(seconds, text) for each message, from the start of training on.

    Training starts at "Solving" or, in the log of a Python script, at the first "Iteration".
    """
    stamped = [found for found in map(PREFIX.search, read_lines(log)) if found]
    year = get_log_created_year(log)
    while not calendar.isleap(year) and any(at.group(2, 3) == ("02", "29") for at in stamped):
        year -= 1
    start, month = None, 0
    for found in stamped:
        year += month == 12 and found[2] == "01"
        now = extract_datetime_from_line(found[0], year)
        month, message = now.month, found.string[found.end() :]
        if start is None and message.startswith(("Solving", "Iteration ")):
            start = now
        if start is not None:
            yield (now - start).total_seconds(), message
    if start is None:
        raise ValueError(f'{log} is no training log: it has no "Solving" or "Iteration" line')


def write_whole(path: str | Path, contents: bytes) -> None:
    """Leaves the old file or all of the new. It is here as these scripts run without pycaffe."""
    target = Path(os.path.realpath(path))
    if Path(path).exists() and not (target.is_file() and os.access(target, os.W_OK)):
        Path(path).write_bytes(contents)  # A pipe takes them, and a protected file refuses.
        return
    temporary = target.with_name(f".{target.name[:200]}.{os.getpid()}-0.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    with contextlib.suppress(OSError):  # Not every folder can be opened, or synced.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def extract_seconds(input_file: str | Path, output_file: str | Path) -> None:
    times = [seconds for seconds, text in timed_messages(input_file) if "Iteration" in text]
    write_whole(output_file, "".join(f"{seconds:f}\n" for seconds in times).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("output")
    flags = parser.parse_args()
    try:
        extract_seconds(flags.log, flags.output)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
