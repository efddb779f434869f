#!/usr/bin/env python3
"""Writes, for each "Iteration" line of a training log, the seconds since training began."""

import argparse
import contextlib
import os
import shutil
import sys
from pathlib import Path

from training_log import extract_datetime_from_line as extract_datetime_from_line
from training_log import get_log_created_year as get_log_created_year
from training_log import timed_messages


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
    if Path(output_file).is_file() and Path(output_file).read_bytes().strip(b"0123456789.-\r\n"):
        raise FileExistsError(
            f"{output_file} exists, and is not a list of seconds; remove it or choose another name"
        )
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
