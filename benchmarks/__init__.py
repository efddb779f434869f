"""Times Doppio beside its peers. See README.md."""

import os
from pathlib import Path

os.environ.setdefault("GLOG_minloglevel", "2")  # Before anything imports caffe.

ROOT = Path(__file__).resolve().parents[1]


class BenchmarkError(RuntimeError):
    """A fault in the arguments or in a run, which is reported in one message."""
