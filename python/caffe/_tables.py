"""Lists and CSV files as people and spreadsheets save them."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import _core


def _read_text(path: Path) -> str:
    """By the rules of Caffe's other text files. Bytes that are not UTF-8 stay, as in file names."""
    return os.fsdecode(_core.read_text(os.fsencode(path)))


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, without the blanks at their ends."""
    return [line.strip() for line in _read_text(path).split("\n") if line.strip()]


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """For each row of a CSV file that is not blank: "FILE:LINE", and its cells under `columns`.

    The first row names the columns, in any case, with commas, semicolons or tabs between them.
    """
    text = _read_text(path)
    for delimiter in ",;\t":
        table = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in table if "".join(row).strip())
        try:
            header = [name.lower() for name in next(rows, [])]
            if not set(columns) <= set(header):
                continue
            places = [header.index(column) for column in columns]
            for row in rows:
                place = f"{path}:{table.line_num}"
                if any(row[len(header) :]):
                    raise ValueError(
                        f"{place}: there are {len(row)} cells, under {len(header)} names"
                    )
                yield place, [row[at] if at < len(row) else "" for at in places]
            return
        except csv.Error as error:
            raise ValueError(f"{path}:{table.line_num}: {error}") from error
    raise ValueError(f"the first line of {path} must name the columns {','.join(columns)}")
