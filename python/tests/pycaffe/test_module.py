import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import caffe
from caffe.proto import caffe_pb2
from support import MLP, ONE_WEIGHT, run


def test_import_loads_no_optional_package_and_starts_no_thread():
    script = """
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import caffe, caffe.draw, caffe.coord_map
print(len(os.listdir("/proc/self/task")), *{"PIL", "scipy", "pydot", "pandas"} & set(sys.modules))
print("/dev/nvidia" in open("/proc/self/maps").read())
"""
    assert run("-c", script).stdout.split() == ["1", "False"]


def test_numpy_loads_its_blas_before_libcaffe_does():
    script = """
import sys
def watch(event, details):
    if event == "import" and details[0] == "caffe._core" and details[1]:
        print("numpy" in sys.modules)
sys.addaudithook(watch)
import caffe
"""
    assert run("-c", script).stdout.split() == ["True"]


def test_interpreter_exits_cleanly_while_daemon_threads_run_nets():
    script = f"""
import caffe, threading
net = caffe.Net({MLP!r}, caffe.TEST)
solver = caffe.get_solver('base_lr: 0.1 lr_policy: "fixed"', net={ONE_WEIGHT!r})
def serve():
    while True:
        net.forward()
threading.Thread(target=serve, daemon=True).start()
threading.Thread(target=solver.step, args=[2**31 - 1], daemon=True).start()
while solver.iter == 0:
    pass
"""
    assert "Traceback" not in run("-c", script).stderr


def test_log_goes_to_stderr_without_a_year():
    script = "import caffe; caffe.init_log(0, True); caffe.init_log(); caffe.log('hello')"
    level_and_date, _, _, _, text = run("-c", script).stderr.split()
    assert (len(level_and_date), text) == (5, "hello")


def test_settings_belong_to_the_thread():
    caffe.set_precision("bf16")
    seen = []

    def other():
        caffe.set_solver_count(np.int64(4))
        caffe.set_solver_rank(3)
        seen.append((caffe.precision(), caffe.solver_count(), caffe.solver_rank()))

    thread = threading.Thread(target=other)
    thread.start()
    thread.join()
    assert seen == [("fp32", 4, 3)]
    assert (caffe.precision(), caffe.solver_count(), caffe.solver_rank()) == ("bf16", 1, 0)


def test_bad_settings_are_refused():
    with pytest.raises(caffe.Error, match="fp8"):
        caffe.set_precision("fp8")
    with pytest.raises(caffe.DeviceError):
        caffe.set_device(999)
    with pytest.raises(ValueError, match="seed"):
        caffe.set_random_seed(-1)


def test_old_names_are_the_same_objects():
    assert caffe._caffe.Net is caffe.pycaffe.Net is caffe.Net
    assert issubclass(caffe.AdamSolver, caffe._caffe.Solver)
    assert (caffe.TRAIN, caffe.TEST, caffe.__version__) == (0, 1, "1.0.0")
    assert {"Convolution", "Python"} <= set(caffe.layer_type_list())


def test_timer_holds_its_value_once_stopped():
    timer = caffe.Timer()
    assert timer.ms == 0
    timer.start()
    timer.stop()
    assert 0 < timer.ms == timer.ms


def test_messages_parse_print_and_pickle():
    net = text_format.Parse(
        'layer { name: "p" pooling_param { pool: AVE } }', caffe_pb2.NetParameter()
    )
    pooling = net.layer[0].pooling_param
    assert pooling.pool == caffe_pb2.PoolingParameter.AVE
    assert pooling.stride == 1 and not pooling.HasField("stride")
    assert caffe_pb2.NetParameter.FromString(net.SerializeToString()) == net
    assert pickle.loads(pickle.dumps(net)) == net
    assert caffe_pb2.Phase.Value("TEST") == caffe_pb2.TEST


def test_imagenet_mean_has_the_channel_means():
    mean = np.load(Path(caffe.__file__).parent / "imagenet" / "ilsvrc_2012_mean.npy")
    assert mean.shape == (3, 256, 256)
    assert mean.mean(axis=(1, 2)).round().tolist() == [104, 117, 123]
