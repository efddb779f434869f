"""Records results.npz. Run it with BVLC Caffe's Python, as docs/internals/testing.md shows."""

import os
import sys
import tempfile

import numpy as np

import caffe

from . import CASES, RESULTS

if hasattr(caffe, "doctor"):
    sys.exit("This Python imports Doppio. The results must come from BVLC Caffe.")

arrays = {"layer_types": np.array(list(caffe.layer_type_list()))}
for case, compute in CASES.items():
    print(case, flush=True)  # BVLC Caffe aborts on a mistake, without naming the case.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        arrays.update({f"{case}/{name}": array for name, array in compute().items()})
np.savez_compressed(RESULTS, **arrays)
