import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe.proto import caffe_pb2
from support import ONE_WEIGHT

SETTINGS = 'base_lr: 0.5 lr_policy: "fixed" max_iter: 4 snapshot_prefix: "run" '
FOR_EVER = 2**31 - 1


def solver_with(extra=""):
    return caffe.get_solver(SETTINGS + extra, net=ONE_WEIGHT)


def weight(solver):
    return solver.net.params["fc"][0].data.item()


def test_steps_halve_the_distance(device):
    solver = solver_with()
    solver.step(np.int64(2))
    assert (solver.iter, weight(solver), solver.loss) == (2, 2.25, 1.125)
    assert solver.net.blobs["fc"].data.item() == 1.5
    assert isinstance(solver, caffe.SGDSolver) and isinstance(solver.net, caffe.Net)


def test_from_a_file_a_text_and_a_message():
    Path("net.prototxt").write_text(ONE_WEIGHT)
    Path("solver.prototxt").write_text(text := SETTINGS + 'net: "net.prototxt"')
    message = caffe_pb2.SolverParameter(
        base_lr=0.5, lr_policy="fixed", net_param=caffe.read_net(ONE_WEIGHT)
    )
    for source in ("solver.prototxt", Path("solver.prototxt"), text, message):
        solver = caffe.SGDSolver(source)
        solver.step(1)
        assert weight(solver) == 1.5


@pytest.mark.parametrize(
    "name", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW", "LARS"]
)
def test_class_and_type_name_the_same_solver(name):
    by_type = solver_with(f'type: "{name}"')
    by_class = getattr(caffe, f"{name}Solver")(SETTINGS, net=ONE_WEIGHT)
    by_type.step(2)
    by_class.step(2)
    assert type(by_type) is type(by_class)
    assert weight(by_type) == weight(by_class) > 0


def test_class_that_contradicts_the_type_warns():
    with pytest.warns(UserWarning, match="Adam"):
        solver = caffe.SGDSolver(SETTINGS + "solver_type: ADAM", net=ONE_WEIGHT)
    solver.step(1)
    assert weight(solver) == 1.5


def test_mistakes_raise():
    with pytest.raises(caffe.Error, match="Adm"):
        solver_with('type: "Adm"')
    with pytest.raises(caffe.FileError, match="absent"):
        caffe.get_solver("absent.prototxt")
    with pytest.raises(caffe.FileError, match="absent"):
        solver_with().restore("absent.solverstate")
    with pytest.raises(ValueError, match="-1"):
        solver_with().step(-1)
    with pytest.raises(ValueError, match="nan"):
        solver_with().lr = float("nan")
    with pytest.raises(AttributeError, match="max_iter"):
        solver_with().param.max_iter = 9


def test_learning_rate_can_be_set(device):
    solver = solver_with()
    solver.lr = 0.25
    solver.step(1)
    assert (solver.lr, weight(solver)) == (0.25, 0.75)
    solver.lr = None
    solver.param.base_lr = 1
    solver.step(1)
    assert (solver.lr, solver.param.base_lr, solver.param.max_iter, weight(solver)) == (1, 1, 4, 3)


def test_callbacks_see_and_change_gradients(device):
    solver, seen = solver_with(), []

    def halve():
        seen.append(solver.net.params["fc"][0].diff.item())
        solver.net.params["fc"][0].diff[...] /= 2

    solver.add_callback(lambda: seen.append(solver.iter), halve)
    solver.step(2)
    assert seen == [0, -3, 1, -2.25]


def test_callback_may_stop_or_raise(device):
    solver = solver_with()
    solver.add_callback(on_start=lambda: solver.iter == 2 and solver.stop())
    solver.add_callback(on_start=lambda: 1 / (solver.iter - 5))
    solver.step(100)
    assert solver.iter == 3
    with pytest.raises(ZeroDivisionError):
        solver.step(100)
    assert solver.iter == 5


def when_training(solver, action):
    """Calls `action` from another thread, which needs the GIL, once the solver is under way."""

    def watch():
        while solver.iter == 0:
            pass
        action()

    thread = threading.Thread(target=watch)
    thread.start()
    return thread


def test_another_thread_runs_during_step_and_may_stop_it(device):
    solver = solver_with()
    thread = when_training(solver, solver.stop)
    solver.step(FOR_EVER)
    thread.join()
    assert 0 < solver.iter < FOR_EVER


def test_ctrl_c_interrupts_step_and_training_goes_on(device):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    solver = solver_with()
    thread = when_training(solver, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        solver.step(FOR_EVER)
    thread.join()
    signal.signal(signal.SIGINT, previous)
    reached = solver.iter
    solver.step(30)
    assert (solver.iter, weight(solver)) == (reached + 30, pytest.approx(3))


def test_update_by_hand(device):
    solver = solver_with()
    solver.net.forward()
    solver.net.backward()
    solver.apply_update()
    assert (solver.iter, weight(solver)) == (0, 1.5)


def test_snapshot_restore_and_solve(device):
    whole = solver_with("momentum: 0.5")
    whole.step(2)
    whole.snapshot()
    whole.solve()
    restored, resumed = solver_with("momentum: 0.5"), solver_with("momentum: 0.5")
    restored.restore(Path("run_iter_2.solverstate"))
    assert restored.iter == 2
    resumed.solve(Path("run_iter_2.solverstate"))
    assert (resumed.iter, weight(resumed)) == (4, weight(whole))


def test_test_nets_and_shared_weights():
    solver = solver_with("test_iter: 1 test_interval: 1")
    other = caffe.Net(ONE_WEIGHT, caffe.TEST)
    solver.share_weights(other)
    solver.step(1)
    [test_net] = solver.test_nets
    del solver
    assert test_net.forward()["loss"] == other.forward()["loss"] == 1.125


@pytest.mark.parametrize(
    "text", ["base_lr:1e-5", "base_lr:1e-5,momentum:0", "base_lr:1e-5 power:1"]
)
def test_settings_without_blanks_are_no_path(text):
    assert caffe.get_solver(text, net=ONE_WEIGHT).param.base_lr == pytest.approx(1e-5)
    with pytest.raises(caffe.FileError, match="No such file"):
        caffe.get_solver("run:1/solver.prototxt")
