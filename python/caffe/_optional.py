"""Packages that only some functions need."""

import importlib
from typing import Any


def need(module: str, package: str, purpose: str) -> Any:
    """Imports `module`, or says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error
