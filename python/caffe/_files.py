"""Writing files as the library does: whole, or not at all."""

import os
import pathlib
from collections.abc import Callable

from . import _core
from ._errors import FileError
from ._sources import Path


def write_whole(path: Path, contents: bytes) -> None:
    """Raises OSError on failure, and then leaves any earlier file as it was."""
    try:
        _core.write_file(os.fsencode(path), contents)
    except FileError as error:
        raise OSError(str(error)) from None


def require_replaceable(path: Path, kind: str, has_kind: Callable[[bytes], bool]) -> None:
    """Raises FileError if `path` is a file whose contents `has_kind` does not recognise."""
    file = pathlib.Path(os.fsdecode(path))
    _core.require_replaceable(os.fsencode(path), kind, lambda: has_kind(file.read_bytes()))
