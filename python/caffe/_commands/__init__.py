"""The commands of the `caffe` program that are written in Python.

Each is a public module here, imported only when it is run. Its docstring is its help, line for
line. It has `add_arguments(parser)`, and `run(flags)`, which raises `caffe.Error` on bad input.
"""

import argparse
import importlib
import os
import pkgutil
import re
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

from .. import _command_line, _core
from .._errors import Error
from .._wrappers._plugins import load_plugin

_READ_NETS = ("classify", "evaluate", "export", "finetune", "predict", "quantize")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(f"{self.prog}: {_command_line.printable(message)}; see {self.prog} --help")


def program(started_by: str | None = None) -> Path:
    """The `caffe` program: the one that has started this command, or else this package's."""
    if chosen := started_by or os.environ.get("CAFFE_PROGRAM"):
        return Path(chosen)
    package = Path(__file__).resolve().parents[1]
    folders = [package.parents[1] / "bin", package.parents[1] / "build/tools"]
    if (package / "bin/caffe.so").exists():  # From pip, and so started by a script.
        folders = [Path(sysconfig.get_path("scripts"))]
    if found := shutil.which("caffe", path=":".join(map(str, [*folders, *os.get_exec_path()]))):
        return Path(found)
    raise Error("the caffe program is not on the PATH; set CAFFE_PROGRAM to its path")


def _with_two_dashes(words: list[str]) -> list[str]:
    """The program's other commands take -model for --model."""
    end = words.index("--") if "--" in words else len(words)
    return [re.sub(r"^-(?=[a-z_]{2,}(=|$))", "--", word) for word in words[:end]] + words[end:]


def _run(command: str, module_name: str, words: list[str], started_by: str | None) -> None:
    module = importlib.import_module(f".{module_name}", __name__)
    parser = _Parser(
        prog=f"caffe {command}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # Or a new flag could break a script.
    )
    module.add_arguments(parser)
    parser.set_defaults(started_by=started_by)
    if command in _READ_NETS:
        about = "A plugin to load. Give it again, or use commas, for several."
        parser.add_argument("--plugin", action="append", help=about)
    flags = parser.parse_args(_with_two_dashes(words))
    _core.init_log(None if "GLOG_minloglevel" in os.environ else 1, to_stderr=True)
    for paths in getattr(flags, "plugin", None) or []:
        for path in filter(None, paths.split(",")):
            load_plugin(path)
    try:
        module.run(flags)
        sys.stdout.flush()
    except BrokenPipeError:
        _exit_by_signal(signal.SIGPIPE)


def _exit_by_signal(number: signal.Signals) -> None:
    """Without a traceback, and so that a shell knows why."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def main(words: list[str], started_by: str | None = None) -> None:
    """Runs the command that the first word names. Bad input ends in one line and status 1."""
    # A module whose name would be a keyword ends in an underscore.
    names = (module.name for module in pkgutil.iter_modules(__path__))
    modules = {name.rstrip("_"): name for name in names if not name.startswith("_")}
    if not words or words[0] not in modules:
        sys.exit(f"Usage: python -m caffe {'|'.join(modules)} [--help] ...")
    command = words[0]
    try:
        _command_line.run(
            lambda: _run(command, modules[command], words[1:], started_by), f"caffe {command}"
        )
    except KeyboardInterrupt:
        _exit_by_signal(signal.SIGINT)
