"""What `caffe export` and `caffe import` share."""

import argparse
import contextlib
import importlib.util
import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._command_line import say, show
from .._errors import Error, NetError

if TYPE_CHECKING:
    from ..onnx import Conversion

# Of an output's largest value. Rounding stays far below this, and a wrong layer far above.
TOLERANCE = 1e-3


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _shape(text: str) -> tuple[str, list[int]]:
    name, _, listed = text.rpartition("=")
    sizes = words(listed.replace("x", ","))
    if not name or not sizes or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f'"{text}" is not like data=1,3,224,224')
    return name, list(map(int, sizes))


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--blobs", type=words, metavar="A,B", help="the outputs, in place of the net's own")
    add(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=N,C,H,W",
        help="an input's shape; repeat it for several",
    )
    add("--nocheck", action="store_true", help="do not compare the result in ONNX Runtime")


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints warnings without Python's file and line."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for each in caught:
        say(f"Warning: {each.message}")


def _is_coarse(conversion: "Conversion") -> bool:
    graph = conversion.model.graph
    has_halves = any(tensor.data_type == tensor.FLOAT16 for tensor in graph.initializer)
    return has_halves or any(node.op_type == "QuantizeLinear" for node in graph.node)


def check(conversion: "Conversion") -> None:
    """Compares the two sides on noise, if possible at another batch size than they were made at."""
    if importlib.util.find_spec("onnxruntime") is None:
        show("Not checked: that needs ONNX Runtime (pip install onnxruntime).")
        return
    batch: int | None = 3 if conversion.input_shapes(2) == conversion.input_shapes() else 2
    try:
        differences = conversion.differences(batch=batch)
    except NetError:  # It takes only some batch sizes, such as even ones.
        batch = None
        differences = conversion.differences()
    worst = max(differences, key=differences.__getitem__)
    shapes = ", ".join("x".join(map(str, each)) for each in conversion.input_shapes(batch).values())
    found = f"{differences[worst]:.1e} of the largest value"
    if _is_coarse(conversion) and math.isfinite(differences[worst]):
        # A sum that falls on the other side of a step moves all after it, so there is no bound.
        show(f"On {shapes} noise, ONNX Runtime's rounding moves the outputs by {found}.")
    elif differences[worst] <= TOLERANCE:
        show(f"On {shapes} noise, ONNX Runtime gives the same outputs to {found}.")
    else:
        raise Error(f'on {shapes} noise, "{worst}" differs in ONNX Runtime by {found}')
