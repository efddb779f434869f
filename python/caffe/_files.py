"""Writing files as the library does: whole, or not at all."""

import os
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
    if not os.path.isfile(path) or os.path.getsize(path) == 0:
        return
    with open(path, "rb") as file:
        if has_kind(file.read()):
            return
    name = os.fsdecode(path)
    raise FileError(f"{name} exists, and is not {kind}; remove it or choose another name")
