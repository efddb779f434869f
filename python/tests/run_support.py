"""Small nets, and snapshots on disk, for the tests of whole runs."""

import re
from pathlib import Path

import h5py
import numpy as np

import caffe
from caffe.proto import caffe_pb2

# Makes a loss of whatever blob "x" holds.
REGRESSION = """
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
        inner_product_param { num_output: 3 weight_filler { type: "gaussian" std: 0.05 } } }
layer { name: "bend" type: "Power" bottom: "fc" top: "error" power_param { shift: -1 power: 2 } }
layer { name: "loss" type: "Reduction" bottom: "error" top: "loss" loss_weight: 1
        reduction_param { operation: MEAN } }
"""


def hdf5_layer(rows, settings="batch_size: 2"):
    """A layer that gives `rows` as "x", from two files."""
    for name, part in zip("ab", np.array_split(np.float32(rows), 2), strict=True):
        with h5py.File(f"{name}.h5", "w") as file:
            file["x"] = part
    Path("files.txt").write_text("a.h5\nb.h5\n")
    return f"""layer {{ name: "data" type: "HDF5Data" top: "x"
                       hdf5_data_param {{ source: "files.txt" {settings} }} }}"""


def python_layer(name, setting=""):
    return f"""layer {{ name: "data" type: "Python" top: "x" python_param {{
                       module: "sample_layers" layer: "{name}" param_str: "{setting}" }} }}"""


def solver_of(net, settings="", rate=0.05):
    text = f'base_lr: {rate} momentum: 0.9 lr_policy: "fixed" snapshot_prefix: "run" {settings}'
    solver = caffe.get_solver(text, net=net)
    # A step's last iteration would be compiled differently, and may round so.
    for each in (solver.net, *solver.test_nets):
        each.set_lean()
    return solver


def weights_of(solver):
    blobs = [blob for layer in solver.net.params.values() for blob in layer]
    return np.concatenate([blob.data.ravel() for blob in blobs])


def saved_iterations(folder="."):
    """Those that have a state."""
    names = (
        re.fullmatch(r"run_iter_(\d+)\.solverstate(\.h5)?", p.name) for p in Path(folder).iterdir()
    )
    return sorted(int(name[1]) for name in names if name)


def read_state(path):
    return caffe_pb2.SolverState.FromString(Path(path).read_bytes())


def folder_contents(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}
