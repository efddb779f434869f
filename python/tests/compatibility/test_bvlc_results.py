"""Doppio gives what BVLC Caffe 1.0 gave for the cases of bvlc/."""

import os
import re

import numpy as np
import pytest

import bvlc
from support import BUILD

# Of an array's largest value.
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def recorded():
    with np.load(bvlc.RESULTS) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("case", bvlc.CASES)
def test_doppio_gives_bvlcs_results(device, case, recorded, monkeypatch):
    monkeypatch.setenv("PATH", str(BUILD / "tools"), prepend=os.pathsep)
    expected = {key: array for key, array in recorded.items() if key.startswith(f"{case}/")}
    found = {f"{case}/{name}": array for name, array in bvlc.CASES[case]().items()}
    assert expected, "The case is not recorded; docs/internals/testing.md says how to record it."
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert found[key].shape == array.shape, key
        limit = TOLERANCE * np.abs(array).max()
        np.testing.assert_allclose(found[key], array, 0, limit, equal_nan=False, err_msg=key)


def test_each_of_bvlcs_layer_types_is_in_a_case(recorded):
    covered = {case.split("-")[0] for case in bvlc.CASES}
    covered |= {"Parameter", *re.findall(r'type: "(\w+)"', bvlc.solvers.NET)}
    # The first has no tops, the second runs the user's code, and the third samples at random.
    assert set(recorded["layer_types"]) - covered == {"HDF5Output", "Python", "WindowData"}
