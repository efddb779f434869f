"""The folder of one run: writing it, training in it, and leaving a model there."""

import math
import os
import signal
import subprocess
from argparse import Namespace
from pathlib import Path

from google.protobuf import text_format

from .. import _core
from .._command_line import printable, quoted
from .._errors import Error, FileError
from .._files import as_lines, write_whole
from .._image_files import image_list
from .._trained import SNAPSHOTS
from .._wrappers import _solver
from .._wrappers._net import Net
from .._zoo.store import DEPLOY, LABELS, TRAIN_VAL, WEIGHTS
from ..proto import caffe_pb2
from .dataset import Dataset
from .nets import Retargeted

SOLVER, SKIPPED = "solver.prototxt", "skipped.txt"
_DEFAULT_EPOCHS = 10
_MIN_DEFAULT_STEPS = 100
_MAX_TESTS = 10


def _solver_settings(flags: Namespace, images: int) -> caffe_pb2.SolverParameter:
    steps = math.ceil((flags.epochs or _DEFAULT_EPOCHS) * images / flags.batch_size)
    if flags.epochs is None:
        steps = max(steps, _MIN_DEFAULT_STEPS)
    # The last step must end a round, since that brings the last test.
    rounds = min(flags.epochs or _MAX_TESTS, _MAX_TESTS)
    interval = math.ceil(steps / rounds)
    shown = min(interval, 20)
    return caffe_pb2.SolverParameter(
        net=TRAIN_VAL,
        paths_relative_to_file=True,
        type="AdamW",
        base_lr=flags.base_lr,
        momentum=0.9,
        weight_decay=0.01,
        decay_norms_and_biases=False,
        layer_decay=flags.layer_decay,
        recompute_activations=flags.recompute or None,
        lr_policy="cosine",
        max_iter=interval * rounds,
        warmup_iter=interval * rounds // 10,
        display=shown,
        average_loss=shown,
        snapshot=interval,
        snapshot_keep=1,
        snapshot_prefix=f"{SNAPSHOTS}/run",
        random_seed=flags.seed,
        precision=flags.precision,
    )


def write_run(flags: Namespace, nets: Retargeted, dataset: Dataset, gpu: int | None) -> None:
    """`flags` are the command's. The solver comes last, so a folder with one has everything."""
    folder = flags.output.resolve()
    (folder / SNAPSHOTS).mkdir(parents=True)
    solver = _solver_settings(flags, len(dataset.train.entries))
    solver.MergeFrom(type(solver)(solver_mode="CPU" if gpu is None else "GPU", device_id=gpu))
    parts = [(caffe_pb2.TRAIN, "train.txt", dataset.train, flags.batch_size)]
    if count := len(dataset.val.entries):
        # A divisor, so that a test sees each image once.
        batch = max(size for size in range(1, flags.batch_size + 1) if count % size == 0)
        parts.append((caffe_pb2.TEST, "val.txt", dataset.val, batch))
        solver.test_iter.append(count // batch)
        solver.test_interval, solver.test_initialization = solver.snapshot, False
    else:
        # No test reads this layer, but `caffe classify` does.
        parts.append((caffe_pb2.TEST, "train.txt", dataset.train, flags.batch_size))
    data_layers = []
    for phase, name, images, batch in parts:
        write_whole(folder / name, image_list(images.entries))
        data_layers.append(nets.data_layer(phase, Path(name), images.root.resolve(), batch))
    for name, lines in (
        (LABELS, dataset.classes),
        (SKIPPED, list(map(printable, dataset.skipped))),
    ):
        if lines:
            write_whole(folder / name, as_lines(lines))
    if not flags.random_weights:
        solver.weights.append(f"{SNAPSHOTS}/start.caffemodel")
        nets.save(folder / solver.weights[0])
    train_val = nets.train_val(data_layers, flags.freeze)
    train_val.paths_relative_to_file = True
    for name, message in ((DEPLOY, nets.deploy()), (TRAIN_VAL, train_val), (SOLVER, solver)):
        write_whole(folder / name, text_format.MessageToString(message, as_utf8=True).encode())


def _wait_for(command: list[str]) -> int:
    """Passes signals on to the child, which saves a snapshot before it stops."""
    with subprocess.Popen(command) as child:
        handlers = {
            number: signal.signal(number, lambda number, _: child.send_signal(number))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
        try:
            return child.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def train(
    folder: Path, program: Path, cpu: bool, gpu: int | None, precision: str | None
) -> caffe_pb2.SolverParameter:
    """Starts or resumes the solver in its file, and keeps its last weights.

    `cpu`, `gpu` and `precision` override the file. Returns the settings that were run.
    """
    solver, _ = _solver.read_settings(folder / SOLVER, None)
    if Path(solver.net).resolve().parent != folder.resolve():
        raise FileError(
            f"{folder / SOLVER} names the net {solver.net}, which is not in its folder; if that "
            "was moved or copied, correct the paths in its prototxts"
        )
    again = f"caffe finetune --resume --output {quoted(folder)}"
    flags = [f"--plugin={os.fsdecode(path)}" for path in _core.loaded_plugins()]
    if cpu:
        if solver.HasField("solver_mode") and solver.solver_mode == solver.GPU:
            precision = precision or "fp32"  # The file's was chosen for a GPU.
        solver.solver_mode = solver.CPU
        flags.append("--cpu")
    if gpu is not None:
        solver.solver_mode, solver.device_id = solver.GPU, gpu
        flags.append(f"--gpu={gpu}")
    if precision:
        solver.precision = precision
        flags.append(f"--precision={precision}")
    if _wait_for([str(program), "train", f"--solver={folder / SOLVER}", "--resume", *flags]) != 0:
        raise Error(f"training has failed; fix the cause, and run: {again}")
    ending = ".h5" if solver.snapshot_format == solver.HDF5 else ""
    last = Path(f"{solver.snapshot_prefix}_iter_{solver.max_iter}.caffemodel{ending}")
    if not last.is_file():
        raise Error(f"training has ended without {last}; if it was stopped, run: {again}")
    write_whole(folder / WEIGHTS, last.read_bytes())
    return solver


def accuracy(folder: Path, solver: caffe_pb2.SolverParameter) -> tuple[float, int] | None:
    """That of the kept weights in the solver's test, if it has one, and the number of images."""
    if not solver.test_iter:
        return None
    if solver.HasField("solver_mode") and solver.solver_mode == solver.GPU:
        _core.set_device(solver.device_id)
        _core.set_mode_gpu()
    net = Net(solver.net, caffe_pb2.TEST, weights=folder / WEIGHTS)
    layers = [name for name, layer in net.layer_dict.items() if layer.type == "Accuracy"]
    if not layers:
        return None
    batch = net.blobs[net.bottom_names[layers[0]][0]].shape[0]
    if solver.precision:
        net.set_precision(solver.precision)
    net.set_lean()
    batches = solver.test_iter[0]
    total = sum(float(net.forward()[net.top_names[layers[0]][0]]) for _ in range(batches))
    return total / batches, batches * batch
