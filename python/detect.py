#!/usr/bin/env python3
"""Scores windows of images, and saves a table with a row for each window."""

import argparse
import csv
import io
import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import caffe
from caffe import _command_line, _tables
from caffe._files import require_replaceable, write_whole
from caffe._optional import need

CORNERS = ["ymin", "xmin", "ymax", "xmax"]


def read_corner(place: str, column: str, cell: str) -> int:
    try:
        return int(float(cell))
    except (OverflowError, ValueError):
        raise ValueError(f'{place}: {column} is "{cell}"; it must be a number such as 12') from None


def read_windows(source: Path) -> list[tuple[str, list[int]]]:
    """Each window's image and corners."""
    windows = []
    for place, (name, *cells) in _tables.read_rows(source, ["filename", *CORNERS]):
        corners = [read_corner(place, *each) for each in zip(CORNERS, cells, strict=True)]
        if not os.path.isfile(name):
            raise FileNotFoundError(f"{place}: there is no image {name!r}")
        windows.append((name, corners))
    return windows


def detect(net: caffe.Detector, source: Path, crop_mode: str) -> list[dict[str, Any]]:
    if crop_mode == "list":
        return net.detect_windows(
            (name, [corners for _, corners in group])
            for name, group in itertools.groupby(read_windows(source), key=lambda each: each[0])
        )
    if source.suffix.lower() == ".csv":
        names = [name for _, (name,) in _tables.read_rows(source, ["filename"])]
    else:
        names = _tables.read_lines(source)
    return net.detect_selective_search(names)


def plain_path(name: str) -> str:
    """The same file, under a name that no spreadsheet takes for a formula."""
    return f"./{name}" if name.startswith(tuple("=+-@\t\r")) else name


def write_csv(path: Path, detections: list[dict[str, Any]]) -> None:
    classes = [f"class{index}" for index in range(detections[0]["prediction"].size)]
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["filename", *CORNERS, *classes])
    table.writerows(
        [plain_path(d["filename"]), *d["window"], *d["prediction"].flat] for d in detections
    )
    write_whole(path, text.getvalue().encode(errors="surrogateescape"))


def write_hdf5(path: Path, detections: list[dict[str, Any]]) -> None:
    frame = need("pandas", "pandas", "HDF5 output").DataFrame(detections).set_index("filename")
    frame[CORNERS] = np.array(frame.pop("window").tolist())
    with tempfile.TemporaryDirectory() as folder:
        frame.to_hdf(draft := Path(folder, "table.h5"), key="df", mode="w")
        write_whole(path, draft.read_bytes())


def holds_scores(contents: bytes) -> bool:
    if contents.startswith(b"\x89HDF"):
        return b"pandas_type" in contents
    return contents.startswith(",".join(["filename", *CORNERS, "class0"]).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "input_file",
        type=Path,
        help="for --crop_mode=list, a .csv of filename,ymin,xmin,ymax,xmax; else a list of images",
    )
    add(
        "output_file", type=Path, help='a .csv file, or an HDF5 one for pandas.read_hdf(file, "df")'
    )
    _command_line.add_model_flags(parser)
    add("--crop_mode", choices=["list", "selective_search"], default="selective_search")
    add("--context_pad", type=int, default=16, help="pixels around a warped window (default: 16)")
    flags = parser.parse_args()

    as_csv = flags.output_file.suffix.lower() == ".csv"
    for package in () if as_csv else ("pandas", "tables"):
        need(package, package, "HDF5 output, unlike .csv,")
    require_replaceable(flags.output_file, "a table of scores", holds_scores)
    net = caffe.Detector(context_pad=flags.context_pad, **_command_line.model_arguments(flags))
    detections = detect(net, flags.input_file, flags.crop_mode)
    if not detections:
        raise ValueError(f"{flags.input_file} gives no window")
    (write_csv if as_csv else write_hdf5)(flags.output_file, detections)
    print(f"Scored {len(detections)} windows into {flags.output_file}")


if __name__ == "__main__":
    _command_line.run(main)
