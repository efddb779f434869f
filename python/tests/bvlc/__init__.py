"""Cases that run in BVLC Caffe and in Doppio, and what BVLC Caffe 1.0 gave for them.

Each module's CASES maps a name to a function, which works in the current folder and returns named
arrays. This package keeps to Python 3.6, which BVLC Caffe's build has.
"""

from pathlib import Path

from . import data, layers, solvers

RESULTS = Path(__file__).with_name("results.npz")
CASES = {**layers.CASES, **data.CASES, **solvers.CASES}
