"""Writing files as the library does: whole, or not at all."""

import os
import pathlib
from collections.abc import Callable, Iterable

from . import _core
from ._errors import Error, FileError
from ._sources import Path


def write_whole(path: Path, contents: bytes) -> None:
    """Raises OSError on failure, and then leaves any earlier file as it was."""
    try:
        _core.write_file(os.fsencode(path), contents)
    except FileError as error:
        raise OSError(str(error)) from None


def as_lines(lines: Iterable[str]) -> bytes:
    """The contents of a file such as labels.txt."""
    return os.fsencode("".join(f"{line}\n" for line in lines))


def require_unused_output(folder: pathlib.Path, flag: str = "--output") -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{folder} exists, and is not an empty folder; give another {flag}")


def require_replaceable(path: Path, kind: str, has_kind: Callable[[bytes], bool]) -> None:
    """Raises FileError if `path` is a file whose contents `has_kind` does not recognise."""
    file = pathlib.Path(os.fsdecode(path))
    _core.require_replaceable(os.fsencode(path), kind, lambda: has_kind(file.read_bytes()))
