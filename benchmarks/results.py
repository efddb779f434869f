"""The table of results: a row for each case and runner."""

import csv
import dataclasses
from collections.abc import Iterable
from pathlib import Path

from caffe._files import write_whole

from . import BenchmarkError

OURS = "Doppio"


@dataclasses.dataclass(frozen=True)
class Result:
    """One measurement. `job` is "training" or "inference", and 0 stands for not measured."""

    device: str
    job: str
    net: str
    batch: int
    precision: str
    runner: str
    ms: float
    memory_mib: int = 0
    gflop: float = 0
    gb: float = 0
    floor_ms: float = 0

    @property
    def case(self) -> tuple[str, str, str, int]:
        return self.device, self.job, self.net, self.batch


FIELDS = dataclasses.fields(Result)


def read(path: Path) -> list[Result]:
    """A table that does not exist is empty."""
    if not path.exists():
        return []
    results = []
    with path.open(newline="") as file:
        for line, row in enumerate(csv.DictReader(file, delimiter="\t"), start=2):
            try:
                cells = {f.name: f.type(row[f.name]) for f in FIELDS if row[f.name] != "-"}  # type: ignore[operator]
                results.append(Result(**cells))
            except (KeyError, TypeError, ValueError) as error:
                raise BenchmarkError(f"{path}:{line}: not a row of results: {error}") from error
    return results


def text_of(result: Result) -> str:
    cells = dataclasses.astuple(result)
    return "\t".join(
        "-" if not cell else f"{cell:.4g}" if isinstance(cell, float) else str(cell)
        for cell in cells
    )


def merge(path: Path, results: Iterable[Result]) -> None:
    """Adds results to a table, in the place of earlier ones of the same case and runner."""
    rows = {(r.case, r.precision, r.runner): r for r in [*read(path), *results]}
    lines = ["\t".join(field.name for field in FIELDS), *map(text_of, rows.values())]
    write_whole(path, "\n".join([*lines, ""]).encode())
