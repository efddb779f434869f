"""Solvers."""

import math
import operator
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike

from .. import _core
from .._sources import Path, Source, resolve
from ..net_spec import NetSpec
from ..proto import caffe_pb2
from . import _display, _feeding
from ._guard import Guard
from ._nccl import NCCL
from ._net import Net, weak_callback
from ._termination import saving_on_sigterm


def _rate(value: float) -> float:
    if not (math.isfinite(value) and value >= 0):
        raise ValueError(f"the learning rate is {value}; it must be finite and not negative")
    return float(value)


class SolverParameter:
    """A solver's settings. Every field of the message can be read, and `base_lr` can be set."""

    _handle: _core.Solver
    _message: caffe_pb2.SolverParameter

    def __init__(self, handle: _core.Solver) -> None:
        vars(self).update(
            _handle=handle, _message=caffe_pb2.SolverParameter.FromString(handle.param())
        )

    def __getattr__(self, name: str) -> Any:
        if name == "base_lr":
            self._refresh()
        return getattr(vars(self).get("_message"), name)

    def __setattr__(self, name: str, value: float) -> None:
        if name != "base_lr":
            raise AttributeError(f"a running solver's {name} cannot be changed; only base_lr can")
        self._handle.set_base_lr(_rate(value))

    def __str__(self) -> str:
        self._refresh()
        return str(self._message)

    def _refresh(self) -> None:
        """A restored state may have changed `base_lr` too."""
        if self._message.base_lr != (rate := self._handle.base_lr()):
            self._message.base_lr = rate


class Solver:
    """Trains a net, on the device of the thread's mode: `solver_mode` is for the command line.

    Args:
        source: A solver prototxt's path or text, or a SolverParameter or a dict of its fields.
        net: Replaces the nets that `source` names: a prototxt's path or text, a NetParameter or a
            NetSpec.

    Attributes:
        net: The net that is trained.
        test_nets: The nets that it is tested with.
        param: The settings.
    """

    def __init__(self, source: Source, net: Source | None = None) -> None:
        param, file = read_settings(source, net)
        if own := next((name for name, cls in _CLASSES.items() if isinstance(self, cls)), None):
            if param.HasField("type") and param.type != own:
                warnings.warn(
                    f'the solver says type: "{param.type}", but {type(self).__name__} runs '
                    f"{own}; caffe.get_solver follows the type",
                    stacklevel=2,
                )
            param.type = own
        self._start(param, file)

    def _start(self, param: caffe_pb2.SolverParameter, file: bytes) -> None:
        self._caffe_guard = guard = Guard()
        with guard.running(), _display.without_setup_log():
            self._caffe_handle = handle = _core.Solver(param.SerializeToString(), file)
        self._caffe_hooks: list[object] = []
        self.net = Net._of(handle.net(), guard)
        self.test_nets = [Net._of(net, guard) for net in handle.test_nets()]
        self.param = SolverParameter(handle)

    def __repr__(self) -> str:
        if "param" not in vars(self):
            return super().__repr__()
        end = f" of {self.param.max_iter:,}" if self.param.max_iter else ""
        return (
            f"<{type(self).__name__} at iteration {self.iter:,}{end}, "
            f"base_lr {self.param.base_lr:g}, loss {self.loss:g}; {_display.net_summary(self.net)}>"
        )

    def _repr_html_(self) -> str:
        return _display.net_table(self.net, repr(self)[1:-1])

    @property
    def iter(self) -> int:
        """The number of completed iterations."""
        return self._caffe_handle.iter()

    @property
    def loss(self) -> float:
        """The mean loss of the last `average_loss` iterations of the last `step` or `solve`."""
        return self._caffe_handle.smoothed_loss()

    @property
    def lr(self) -> float:
        """The learning rate of the next update.

        A number assigned to it replaces `lr_policy`, until None is assigned. To scale the policy
        instead, set `param.base_lr`.
        """
        return self._caffe_handle.learning_rate()

    @lr.setter
    def lr(self, rate: float | None) -> None:
        self._caffe_handle.set_learning_rate(None if rate is None else _rate(rate))

    def step(self, iterations: SupportsIndex = 1, **inputs: ArrayLike) -> None:
        """Trains for some iterations, whatever `max_iter` is, testing and saving as scheduled.

        Ctrl-C raises KeyboardInterrupt between two iterations, and training can go on afterwards.
        SIGTERM saves a snapshot before it ends the process.

        Args:
            inputs: An array or a DLPack tensor for each of the net's inputs, which take their
                shapes. Every pass of these iterations gets the same.
        """
        if not 0 <= operator.index(iterations) < 2**31:
            raise ValueError(f"cannot train for {iterations} iterations")
        with self._caffe_guard.lock:
            if inputs:
                _feeding.feed(self.net.blobs, _feeding.by_name(inputs, self.net.inputs))
            with self._caffe_sigterm_saves(), self._caffe_guard.running(self.stop):
                self._caffe_handle.step(operator.index(iterations))

    def fit(self, batches: Iterable[_feeding.Batch]) -> None:
        """Like `step`, on each of `batches` in turn, until they end or `max_iter` is reached.

        A batch has an array or a DLPack tensor for each of the net's inputs: a dict, or a sequence
        in their order, as a PyTorch DataLoader gives. An iteration takes `iter_size` batches, and
        fewer than that at the end are dropped.
        """
        feeder = _feeding.BatchFeeder(
            self.net.blobs, self.net.inputs, iter(batches), self.param.iter_size
        )
        with self._caffe_sigterm_saves(), self._caffe_guard.running(self.stop):
            self._caffe_handle.fit(self._caffe_guard.calling_back(feeder))

    def solve(self, resume_file: Path | None = None) -> None:
        """Trains up to `max_iter`, from a saved state if one is given, then saves and tests."""
        saves_itself = self.param.snapshot_after_train
        with self._caffe_sigterm_saves(saves_itself), self._caffe_guard.running(self.stop):
            self._caffe_handle.solve(None if resume_file is None else os.fsencode(resume_file))

    def _caffe_sigterm_saves(self, saves_itself: bool = False) -> AbstractContextManager[None]:
        """Saves on SIGTERM. Not with several ranks, which would have to agree on when to stop."""
        if not self.param.snapshot_prefix or _core.solver_count() > 1:
            return nullcontext()
        return saving_on_sigterm(self.stop, (lambda: None) if saves_itself else self.snapshot)

    def stop(self) -> None:
        """Makes the running `step`, `fit` or `solve` return after its current iteration.

        Callbacks, Python layers and other threads may call it.
        """
        self._caffe_handle.request_stop()

    def apply_update(self) -> None:
        """Changes the weights by the gradients in their diffs. It does not advance `iter`."""
        with self._caffe_guard.running():
            self._caffe_handle.apply_update()

    def snapshot(self) -> None:
        """Saves the weights and the solver's state under `snapshot_prefix`."""
        with self._caffe_guard.running():
            self._caffe_handle.snapshot()

    def restore(self, state_file: Path) -> None:
        """Loads a .solverstate or .solverstate.h5, and the weights that it names."""
        with self._caffe_guard.running():
            self._caffe_handle.restore(os.fsencode(state_file))

    def resume(self) -> str | None:
        """Restores the newest whole snapshot of the run that was started last under the prefix.

        Returns:
            The path of its state, or None if training starts afresh.
        """
        with self._caffe_guard.running():
            state = self._caffe_handle.resume()
        return None if state is None else os.fsdecode(state)

    def share_weights(self, net: Net) -> None:
        """Makes `net` use the memory of the weights that are being trained."""
        net.share_with(self.net)

    def add_callback(
        self,
        on_start: Callable[[], object] | NCCL | None = None,
        on_gradients_ready: Callable[[], object] | None = None,
    ) -> None:
        """Adds functions to call before each iteration, and just before its update.

        Given an NCCL in their place, it makes the solver average its gradients with other ranks.
        """
        if isinstance(on_start, NCCL):
            if on_start._caffe_solver is not self._caffe_handle or on_gradients_ready is not None:
                raise ValueError("an NCCL goes to the solver that it was made for, and by itself")
            with self._caffe_guard.lock:
                on_start._caffe_handle.add_to_solver(self._caffe_handle)
                self._caffe_hooks.append(on_start)
            return
        hooks = []
        for function in (on_start, on_gradients_ready):
            if function is not None and not callable(function):
                raise TypeError(f"a callback must be callable, not a {type(function).__name__}")
            call = None if function is None else self._caffe_guard.calling_back(function)
            hooks.append(call and weak_callback(call, self._caffe_hooks))
        with self._caffe_guard.lock:
            self._caffe_hooks.append(self._caffe_handle.add_callback(*hooks))


class SGDSolver(Solver):
    """Gradient descent with momentum."""


class NesterovSolver(Solver):
    """Nesterov's accelerated gradient."""


class AdaGradSolver(Solver):
    """AdaGrad: steps shrink with the sum of squared gradients."""


class RMSPropSolver(Solver):
    """RMSProp: steps are divided by a running root mean square of the gradients."""


class AdaDeltaSolver(Solver):
    """AdaDelta: like RMSProp, scaled by a running root mean square of the updates."""


class AdamSolver(Solver):
    """Adam: running means of the gradients and of their squares."""


class AdamWSolver(Solver):
    """Adam, with weight decay that bypasses the running means."""


class LARSSolver(Solver):
    """SGD, with each layer's step scaled to the size of its weights."""


_CLASSES = {cls.__name__.removesuffix("Solver"): cls for cls in Solver.__subclasses__()}


def get_solver(source: Source, net: Source | None = None) -> Solver:
    """The solver of the `type` that `source` names. The arguments are those of Solver."""
    param, file = read_settings(source, net)
    solver = object.__new__(_CLASSES.get(param.type, Solver))
    solver._start(param, file)
    return solver


def read_settings(source: Source, net: Source | None) -> tuple[caffe_pb2.SolverParameter, bytes]:
    """The settings in their current form, and the file that they came from, if any."""
    if isinstance(source, NetSpec):
        raise TypeError("a NetSpec holds no solver settings; pass it as `net`, after them")
    kind, definition = resolve(source, "SolverParameter")
    param = caffe_pb2.SolverParameter.FromString(_core.read_solver(kind, definition))
    if net is not None:
        for field in ("net", "train_net", "test_net"):
            param.ClearField(field)
            param.ClearField(f"{field}_param")
        net_kind, net_definition = resolve(net, "NetParameter")
        if net_kind == "file":
            param.net = os.fsdecode(net_definition)
        else:
            param.net_param.MergeFromString(_core.read_net(net_kind, net_definition))
    return param, definition if kind == "file" else b""
