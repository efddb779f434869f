"""Starts the programs that pip installs: `caffe`, `convert_imageset` and the rest.

In a wheel each is a shared object, whose `main` runs in this process. So Python layers run in the
environment's own interpreter, which may have no libpython to embed. This module stands outside the
package, since most runs need none of it, nor NumPy.
"""

import ctypes
import functools
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

_FOLDER = Path(__file__).parent / "caffe" / "bin"


def _load(name: str) -> ctypes.CDLL:
    path = _FOLDER / f"{name}.so"
    if not path.exists():
        sys.exit(f"{name}: this build leaves it out; it needs USE_OPENCV, USE_LMDB or USE_LEVELDB")
    try:
        return ctypes.CDLL(str(path), os.RTLD_GLOBAL)
    except OSError as error:
        nvidias = str(error).startswith(("libcu", "libnv"))
        hint = '; pip install "doppio-caffe[cuda]" brings it' if nvidias else ""
        sys.exit(f"{name}: {error}{hint}")


def _run(name: str) -> None:
    # Undo what Python does for its own programs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    script = os.path.abspath(sys.argv[0])
    if os.path.dirname(os.path.realpath(script)) == sys.path[0]:
        del sys.path[0]
    # The program ends without shutting Python down, so nothing would flush.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)

    if name == "caffe":
        os.environ["CAFFE_PROGRAM"] = script
        os.environ["CAFFE_PYTHON"] = os.environ.get("CAFFE_PYTHON") or sys.executable
    words = [os.fsencode(word) for word in sys.argv]
    status = _load(name).main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words))
    if sys.stdout:
        sys.stdout.flush()
    ctypes.CDLL(None).exit(status)


def __getattr__(name: str) -> Callable[[], None]:
    if name.startswith("_"):
        raise AttributeError(name)
    return functools.partial(_run, name)
