"""What the scripts beside this package share."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _core
from ._errors import Error

_PACKAGE = Path(__file__).resolve().parent
# What ends a line, drives a terminal, or reverses the direction of the text around it.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def integers(text: str) -> list[int]:
    """Parses "2,1,0"."""
    return [int(word) for word in text.split(",") if word.strip()]


def positive(text: str) -> int:
    """Parses a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from 1')
    return int(text)


def printable(text: object) -> str:
    """With escapes for control characters, so that a name in it is only ever text."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def quoted(word: object) -> str:
    """As one word of a shell command that we suggest."""
    text = str(word)
    if not _CONTROLS.search(text):
        return shlex.quote(text)
    escaped = (chr(b) if b < 128 and chr(b).isalnum() else f"\\x{b:02x}" for b in os.fsencode(text))
    return f"$'{''.join(escaped)}'"


def show(*columns: object) -> None:
    """A line of the command's result, with tabs between its columns."""
    print(*map(printable, columns), sep="\t")


def say(text: str) -> None:
    """A line that is no part of the command's result."""
    print(printable(text), file=sys.stderr, flush=True)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that choose a trained net, and say how its images are prepared."""
    folder = _PACKAGE.parents[1] / "models" / "bvlc_reference_caffenet"
    add = parser.add_argument
    add("--model_def", default=folder / "deploy.prototxt", help="the net's prototxt")
    add("--pretrained_model", default=folder / f"{folder.name}.caffemodel", help="its weights")
    add("--gpu", action="store_true", help="run on GPU 0")
    add(
        "--mean_file",
        default=_PACKAGE / "imagenet" / "ilsvrc_2012_mean.npy",
        help="a C x H x W mean as .npy, or '' for none (default: ImageNet's channel means)",
    )
    add("--input_scale", type=float, help="a factor applied after the mean is taken off")
    add("--raw_scale", type=float, default=255.0, help="one applied before (default: 255)")
    add("--channel_swap", type=integers, default="2,1,0", help="default: 2,1,0, RGB to BGR")


def model_arguments(flags: argparse.Namespace) -> dict[str, Any]:
    """Sets the mode, and gives what Classifier and Detector take from those flags."""
    if flags.gpu:
        _core.set_device(0)
        _core.set_mode_gpu()
    return {
        "model_file": flags.model_def,
        "pretrained_file": flags.pretrained_model,
        "mean": np.load(flags.mean_file) if flags.mean_file else None,
        "input_scale": flags.input_scale,
        "raw_scale": flags.raw_scale,
        "channel_swap": flags.channel_swap or None,
    }


def run(main: Callable[[], None], program: str | None = None) -> None:
    """Calls `main`. Bad input ends the program with one message and status 1."""
    # These programs only read their nets, so layers such as HDF5Output must write nothing.
    _core.set_nets_read_only(True)
    try:
        main()
    except (Error, ImportError, OSError, ValueError) as error:
        sys.exit(printable(f"{program or Path(sys.argv[0]).name}: {error}"))
    finally:
        _core.set_nets_read_only(False)
