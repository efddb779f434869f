import os

os.environ.setdefault("GLOG_minloglevel", "2")

import pytest

import caffe


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    """Every test starts on the CPU, seeded, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    caffe.set_mode_cpu()
    caffe.set_precision("fp32")
    caffe.set_random_seed(7)


@pytest.fixture
def gpu():
    if caffe.gpu_count() == 0:
        pytest.skip("no GPU")
    caffe.set_mode_gpu()


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """Runs a test in both modes."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return request.param
