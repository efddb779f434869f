"""Writing files as the library does: whole, or not at all."""

import os

from . import _core
from ._errors import FileError
from ._sources import Path


def write_whole(path: Path, contents: bytes) -> None:
    """Raises OSError on failure, and then leaves any earlier file as it was."""
    try:
        _core.write_file(os.fsencode(path), contents)
    except FileError as error:
        raise OSError(str(error)) from None
