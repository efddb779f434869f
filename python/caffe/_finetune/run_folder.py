"""The folder of one run: writing it, training in it, and leaving a model there."""

import contextlib
import math
import os
import re
import signal
import subprocess
from argparse import Namespace
from pathlib import Path

from google.protobuf import text_format

from .. import _core
from .._command_line import printable, quoted
from .._datasets import lists
from .._datasets.samples import Dataset, Skipped, Task
from .._definitions import is_in_phase
from .._errors import Error, FileError
from .._files import as_lines, write_whole
from .._sources import read_net
from .._trained import SNAPSHOTS, read_lines
from .._training_log import each_report
from .._wrappers import _solver
from .._zoo.store import DEPLOY, LABELS, TRAIN_VAL, WEIGHTS
from ..proto import caffe_pb2
from .nets import Retargeted

SOLVER, SKIPPED, LOG, CURVES = "solver.prototxt", "skipped.txt", "train.log", "curves.svg"
_TRAIN_LIST, _VAL_LIST = "train.txt", "val.txt"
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


def _class_weights(dataset: Dataset) -> list[float]:
    """Inverse to the classes' shares, and 1 in the mean. Pixels' shares differ so much that their
    square roots are taken."""
    power = 0.5 if dataset.task is Task.SEGMENT else 1
    weights = [max(dataset.counts[label], 1) ** -power for label in range(len(dataset.classes))]
    mean = sum(weights[label] * n for label, n in dataset.counts.items()) / dataset.counts.total()
    return [float(f"{weight / mean:.4g}") for weight in weights]


def write_run(
    flags: Namespace,
    nets: Retargeted,
    train: Dataset,
    val: Dataset,
    skipped: Skipped,
    gpu: int | None,
) -> None:
    """`flags` are the command's. The solver comes last, so a folder with one has everything."""
    folder = flags.output.resolve()
    (folder / SNAPSHOTS).mkdir(parents=True)
    solver = _solver_settings(flags, len(train.samples))
    solver.MergeFrom(type(solver)(solver_mode="CPU" if gpu is None else "GPU", device_id=gpu))
    # Without held-out images no test reads the second layer, but `caffe classify` does.
    parts = [(_TRAIN_LIST, train), (_VAL_LIST, val) if val.samples else (_TRAIN_LIST, train)]
    data_layers = []
    for phase, (name, dataset) in zip((caffe_pb2.TRAIN, caffe_pb2.TEST), parts, strict=True):
        root, batch = lists.root_of(dataset), min(flags.batch_size, len(dataset.samples))
        write_whole(folder / name, lists.as_list(dataset, root))
        data_layers.append(
            nets.data_layer(lists.layer_type(dataset), phase, Path(name), root, batch)
        )
    for name, lines in (
        (LABELS, train.classes),
        (SKIPPED, list(map(printable, skipped.sentences))),
    ):
        if lines:
            write_whole(folder / name, as_lines(lines))
    if not flags.random_weights:
        solver.weights.append(f"{SNAPSHOTS}/start.caffemodel")
        nets.save(folder / solver.weights[0])
    train_val = nets.train_val(
        data_layers, flags.freeze, _class_weights(train) if flags.balance else []
    )
    if val.samples:
        solver.test_whole_set, solver.snapshot_best = True, train_val.layer[-1].top[0]
        solver.test_interval, solver.test_initialization = solver.snapshot, False
    train_val.paths_relative_to_file = True
    for name, message in (
        (DEPLOY, nets.deploy(data_layers[1])),
        (TRAIN_VAL, train_val),
        (SOLVER, solver),
    ):
        write_whole(folder / name, text_format.MessageToString(message, as_utf8=True).encode())


def _data_layer(folder: Path, phase: int) -> caffe_pb2.LayerParameter | None:
    layers = read_net(folder / TRAIN_VAL).layer if (folder / TRAIN_VAL).is_file() else ()
    return next((each for each in layers if not each.bottom and is_in_phase(each, phase)), None)


def held_out(folder: Path, classes: list[str]) -> Dataset | None:
    """The images that a run tests on, unless it trains on them too."""
    layer = _data_layer(folder, caffe_pb2.TEST)
    if layer is None or Path(layer.image_data_param.source).name == _TRAIN_LIST:
        return None
    return lists.read_list(layer, classes)


def extend(folder: Path, epochs: int) -> bool:
    """Raises the solver's `max_iter` to so many epochs in all, if that is more."""
    solver, _ = _solver.read_settings(folder / SOLVER, None)
    images = (_data_layer(folder, caffe_pb2.TRAIN) or caffe_pb2.LayerParameter()).image_data_param
    if not solver.HasField("max_iter") or not os.path.isfile(images.source):
        raise Error(
            f"--epochs needs a run with a max_iter and a list of images; edit {folder / SOLVER}"
        )
    count = sum(map(bool, read_lines(Path(images.source))))
    interval = max(solver.snapshot, 1)
    steps = (
        math.ceil(epochs * count / max(images.batch_size * solver.iter_size, 1) / interval)
        * interval
    )
    if steps > solver.max_iter:
        text = (folder / SOLVER).read_bytes()
        write_whole(folder / SOLVER, re.sub(rb"(?<=\bmax_iter)\s*:\s*\d+", b": %d" % steps, text))
    return bool(steps > solver.max_iter)


def _wait_for(command: list[str], log: Path) -> int:
    """Passes signals on to the child, which saves a snapshot before it stops, and keeps its log.
    GLOG_minloglevel limits only what is shown of that."""
    least, severity = os.environ.get("GLOG_minloglevel", "0"), "0"  # noqa: SIM112
    with (
        log.open("ab", buffering=0) as kept,
        subprocess.Popen(
            command, stderr=subprocess.PIPE, env=os.environ | {"GLOG_minloglevel": "0"}
        ) as child,
    ):
        handlers = {
            number: signal.signal(number, lambda number, _: child.send_signal(number))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
        try:
            for line in child.stderr or ():
                kept.write(line)
                if start := re.match(rb"([IWEF])\d{4}", line):
                    severity = str(b"IWEF".index(start[1]))
                with contextlib.suppress(OSError):  # The run outlasts its terminal.
                    os.write(2, line if severity >= least else b"")
            return child.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _best_weights(folder: Path, solver: caffe_pb2.SolverParameter) -> Path | None:
    """Of the kept snapshots, that with the best score in the log, and of equal ones the latest.
    None until the run has reached its end."""
    scores: dict[int, float] = {}
    sign = -1 if solver.snapshot_best_goal == "min" else 1
    for kind, report in each_report(str(folder / LOG)) if (folder / LOG).is_file() else ():
        for name, value, _, weight in report.outputs if kind == "Test" else ():
            if name == solver.snapshot_best and not math.isnan(value):
                scores[int(report.iteration)] = (
                    -value if weight and not solver.snapshot_best_goal else sign * value
                )
    ending = ".h5" if solver.snapshot_format == solver.HDF5 else ""
    start = Path(f"{solver.snapshot_prefix}_iter_")
    kept = {
        int(found[1]): path
        for path in start.parent.iterdir()
        if (found := re.fullmatch(rf"{re.escape(start.name)}(\d+)\.caffemodel{ending}", path.name))
    }
    last = solver.max_iter if solver.HasField("max_iter") else max(kept, default=0)
    stopped_early = (folder / LOG).is_file() and b"so training stops" in (
        folder / LOG
    ).read_bytes()[-2000:]
    if not kept or (last not in kept and not stopped_early):
        return None
    return kept[
        max(kept, key=lambda at: (scores.get(at, math.inf if at == last else -math.inf), at))
    ]


def train(
    folder: Path, program: Path, cpu: bool, gpu: int | None, precision: str | None
) -> caffe_pb2.SolverParameter:
    """Starts or resumes the solver in its file, and keeps its best weights.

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
    command = [str(program), "train", f"--solver={folder / SOLVER}", "--resume", *flags]
    if _wait_for(command, folder / LOG) != 0:
        raise Error(f"training has failed; fix the cause, and run: {again}")
    if (best := _best_weights(folder, solver)) is None:
        raise Error(f"training has ended before its last snapshot; if it was stopped, run: {again}")
    write_whole(folder / WEIGHTS, best.read_bytes())
    return solver
