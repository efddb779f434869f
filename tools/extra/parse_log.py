#!/usr/bin/env python3
"""Turns a training log into two tables, OUTPUT_DIR/LOG.train and OUTPUT_DIR/LOG.test."""

import argparse
import csv
import io
import sys
from pathlib import Path

from extract_seconds import write_whole
from training_log import Row, read_reports


def parse_log(path_to_log: str | Path) -> tuple[list[Row], list[Row]]:
    """The rows of the training table and of the test table, as dicts by column."""
    train, test = read_reports(path_to_log)
    return [r.row() for r in train if r.outputs], [r.row() for r in test]


def as_text(name: str) -> str:
    """With an apostrophe in front, if a spreadsheet would take it for a formula."""
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name


def write_csv(
    output_filename: str | Path, dict_list: list[Row], delimiter: str, verbose: bool = False
) -> None:
    """Writes nothing if there is no row."""
    if dict_list:
        columns = list(dict.fromkeys(column for row in dict_list for column in row))
        text = io.StringIO()
        table = csv.DictWriter(text, columns, delimiter=delimiter)
        table.writerow({column: as_text(column) for column in columns})
        table.writerows(dict_list)
        write_whole(output_filename, text.getvalue().encode())
    if verbose:
        print(f"{output_filename}: {len(dict_list)} rows")


def save_csv_files(
    logfile_path: str | Path,
    output_dir: str | Path,
    train_dict_list: list[Row],
    test_dict_list: list[Row],
    delimiter: str = ",",
    verbose: bool = False,
) -> None:
    stem = Path(output_dir, Path(logfile_path).name)
    write_csv(f"{stem}.train", train_dict_list, delimiter, verbose)
    write_csv(f"{stem}.test", test_dict_list, delimiter, verbose)


def save_plain_tables(log: Path, output_dir: Path) -> None:
    """Four fixed columns with blanks between them, as gnuplot reads them."""
    train, test = read_reports(log)
    tables = {
        "train": ["#Iters Seconds TrainingLoss LearningRate"]
        + [f"{r.iteration} {r.seconds:f} {r.loss:g} {r.rate:g}" for r in train],
        "test": ["#Iters Seconds TestAccuracy TestLoss"]
        + [
            f"{r.iteration} {r.seconds:f} {r.test_result('acc', 0):g} {r.test_result('loss', 1):g}"
            for r in test
        ],
    }
    for kind, lines in tables.items():
        write_whole(output_dir / f"{log.name}.{kind}", "\n".join([*lines, ""]).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("logfile_path", type=Path)
    add("output_dir", type=Path)
    add("--verbose", action="store_true", help="say what was written")
    add("--delimiter", default=",", help="one character, or \\t (default: a comma)")
    add("--plain", action="store_true", help="write the tables of parse_log.sh in place of CSV")
    flags = parser.parse_args()
    delimiter = flags.delimiter.replace("\\t", "\t")
    if len(delimiter) != 1:
        parser.error("--delimiter must be one character")
    try:
        if flags.plain:
            save_plain_tables(flags.logfile_path, flags.output_dir)
        else:
            train, test = parse_log(flags.logfile_path)
            if not train and not test:
                raise ValueError(f"{flags.logfile_path} reports no output of any net")
            save_csv_files(
                flags.logfile_path, flags.output_dir, train, test, delimiter, flags.verbose
            )
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
