"""Which modules a prototxt may name for a Python layer. Importing a module runs it."""

import importlib
import importlib.util
import os
import re
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from pathlib import Path

from ._errors import NetError

_SETTING = "CAFFE_PYTHON_LAYERS"
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_IMPORTS_CAFFE = re.compile(rb"\b(from|import)\s+([\w. ]+,)*\s*caffe\b")


def _uses_caffe(place: Path) -> bool:
    """Whether a module's file, or a package's folder, holds code that imports caffe."""
    if place.is_dir():
        return any(_uses_caffe(file) for file in place.rglob("*.py") if file.is_file())
    content = place.read_bytes() if place.is_file() else b""
    pattern = _IMPORTS_CAFFE if place.suffix == ".py" else re.compile(rb"\bcaffe\b")
    return pattern.search(content) is not None


def _package_refusal(spec: ModuleSpec) -> str:
    """Why a top-level module or package is not one that the user has provided for layers."""
    if spec.origin in ("built-in", "frozen"):
        return "it is part of Python"
    places = [
        Path(each).resolve() for each in spec.submodule_search_locations or [spec.origin or ""]
    ]
    if any(_INSTALLED.intersection(place.parts) for place in places):
        return "" if any(map(_uses_caffe, places)) else "its installed package never imports caffe"
    library = Path(sysconfig.get_path("stdlib")).resolve()
    return "it is part of Python" if any(each.is_relative_to(library) for each in places) else ""


def _refusal(module: str, name: str, base: type) -> str:
    """Why the class `name` may not be taken from `module`, or nothing. This runs no module."""
    if (allowed := os.environ.get(_SETTING)) is not None:
        listed = any(
            f"{module}.".startswith(f"{each.strip()}.")
            for each in allowed.split(",")
            if each.strip()
        )
        return "" if listed else f'{_SETTING} is "{allowed}"'
    known = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(known, type) and issubclass(known, base):
        return ""
    parts = module.split(".")
    if "" in parts:
        return "that is not the full name of a module"
    if "__main__" in parts:
        return "it is a program" if module != "__main__" else ""
    loaded = sys.modules.get(parts[0])
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(parts[0])
    return _package_refusal(spec) if spec else ""


def find_class(module: str, name: str, base: type, layer: str) -> type:
    """The subclass `name` of `base` in `module`, if the user allows it. `layer` is for errors."""
    place = f'layer "{layer}" (Python)'
    if reason := _refusal(module, name, base):
        raise NetError(
            f'{place}: the module "{module}" is not allowed to hold layers: {reason}. '
            f"If you trust it, name it in the environment variable {_SETTING}"
        )
    found = getattr(importlib.import_module(module), name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise NetError(f"{place}: {module}.{name} is not a subclass of caffe.Layer")
    return found
