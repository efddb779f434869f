"""Trains a pretrained net to classify, to segment or to detect.

  caffe finetune --from resnet18 --data photos/
  caffe evaluate --model finetuned
  caffe predict --model finetuned new_photo.jpg

The task follows from --data: a folder for each class; images/ and masks/; or images
with COCO's JSON, VOC's XML or YOLO's text. It checks and splits the images, gives
the net a new head, and writes ordinary prototxts into --output. After `caffe train`
has run them, that folder also holds the best weights, the log and its curves.
"""

import argparse
import math
import os
import re
import statistics
from pathlib import Path

from .. import _core, _trained
from .._command_line import positive, quoted, say, show
from .._datasets import read_dataset, split
from .._datasets.samples import Dataset, Skipped, Task
from .._errors import Error, FileError
from .._evaluation.scoring import evaluate
from .._files import require_unused_output
from .._finetune import run_folder
from .._finetune.nets import Retargeted
from .._inference import Model
from .._pictures import upright_size
from ..proto import caffe_pb2
from . import program

_LARGEST_DEFAULT_SIZE, _SIZE_STEP = 512, 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="model", help=_trained.MODEL_HELP)
    _trained.add_flags(parser, default_device="GPU 0 if there is one")
    add("--data", type=Path, metavar="FOLDER", help="images with their classes, masks or boxes")
    add("--output", type=Path, default="finetuned", metavar="FOLDER", help="default: finetuned")
    split = parser.add_mutually_exclusive_group().add_argument
    split("--val_share", type=float, default=0.2, metavar="X", help="held out (default: 0.2)")
    split("--val_data", type=Path, metavar="FOLDER", help="like --data, to validate on")
    add(
        "--epochs", type=positive, metavar="N", help="default: 10, or 100 steps; extends a --resume"
    )
    add("--batch_size", type=positive, default=32, metavar="N", help="default: 32")
    add("--base_lr", type=float, metavar="X", help="default: 0.001; without BatchNorm 0.0001")
    add("--layer_decay", type=float, metavar="X", help="each block's share of the next one's rate")
    add("--balance", action="store_true", help="weight rare classes more in the loss")
    add("--recompute", action="store_true", help="save memory by computing activations twice")
    add("--size", type=positive, metavar="N", help="the input's side; a smaller one is faster")
    add("--head", metavar="LAYER", help="default: the last InnerProduct or Convolution")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--freeze", action="store_true", help="train the head alone, which is faster")
    start("--random_weights", action="store_true", help="start without the model's weights")
    add("--seed", type=int, default=1, metavar="N", help="of all that is random (default: 1)")
    add("--prepare_only", action="store_true", help="write the prototxts, but do not train")
    add("--resume", action="store_true", help="go on with the prototxts in --output, if it has any")


def _check(flags: argparse.Namespace) -> None:
    output = flags.output
    if (output / run_folder.SOLVER).exists():
        raise Error(f"{output} holds an earlier run; give another --output, or --resume")
    require_unused_output(output)
    if flags.model is None or flags.data is None:
        no_run = f"{output} holds no run to resume, and " if flags.resume else ""
        raise Error(f"{no_run}--from and --data are needed; see caffe finetune --help")
    if "," in str(output.resolve()):
        raise Error(
            f"{output.resolve()} has a comma, which a solver's weights cannot; see --output"
        )
    for path in filter(None, (output, flags.data, flags.val_data)):
        if re.search("[\ud800-\udfff]", str(path.resolve())):
            raise Error(f"the path {bytes(path.resolve())!r} is not UTF-8, as a prototxt must be")
    if not 0 <= flags.val_share < 1:
        raise Error(f"--val_share is {flags.val_share}; give 0 or more, and less than 1")
    if flags.base_lr is not None and not 0 < flags.base_lr < math.inf:
        raise Error(f"--base_lr is {flags.base_lr}; give a positive number")
    if flags.layer_decay is not None and not 0 < flags.layer_decay <= 1:
        raise Error(f"--layer_decay is {flags.layer_decay}; give a number above 0, and at most 1")
    if not 0 <= flags.seed < 2**32:
        raise Error(f"--seed is {flags.seed}; give a number from 0 to {2**32 - 1}")
    if flags.random_weights and flags.weights:
        raise Error("give --weights or --random_weights, but not both")


def _choose_gpu(flags: argparse.Namespace) -> int | None:
    """Without using it, since a GPU may admit only one process."""
    if flags.gpu is None:
        return 0 if not flags.cpu and _core.gpu_count() > 0 else None
    if not 0 <= flags.gpu < _core.gpu_count():
        _core.set_device(flags.gpu)  # Raises the reason.
    return int(flags.gpu)


def _fastest_precision(gpu: int) -> str:
    """Half precision, if the GPU has tensor cores."""
    capability = _core.gpu_capability(gpu)
    return "bf16" if capability >= 80 else "fp16" if capability >= 70 else "fp32"


def _read_data(
    flags: argparse.Namespace, known: list[str], skipped: Skipped
) -> tuple[Dataset, Dataset]:
    """If the classes are the `known` ones, they are numbered in that order."""
    train, val = read_dataset(flags.data, skipped)
    if len(train.counts) < (1 if train.task is Task.DETECT else 2):
        files = skipped.sentences
        cause = f"; files left out: {len(files):,}, such as: {files[0]}" if files else ""
        needed = "boxes are" if train.task is Task.DETECT else "two classes with images are"
        raise FileError(f"{needed} needed, and {flags.data} has {len(train.counts)}{cause}")
    if train.task is Task.CLASSIFY and sorted(name.strip() for name in train.classes) == sorted(
        known
    ):
        train = train.renumbered(sorted(train.classes, key=lambda name: known.index(name.strip())))
    if flags.val_data is not None:
        whole, part = read_dataset(flags.val_data, skipped, train.classes)
        val = part or whole
    if val is None:
        return split(train, flags.val_share, flags.seed)
    place = flags.val_data or flags.data
    if val.task is not train.task:
        raise FileError(f"{place} is for {val.task.value}, but {flags.data} for {train.task.value}")
    if not val.samples:
        raise FileError(f"{place} has no readable image to validate on")
    try:
        return train, val.renumbered(train.classes)
    except KeyError as name:
        raise FileError(f"{place}: {name} is a class that {flags.data} has no images of") from None


def _default_size(model: _trained.Trained, train: Dataset) -> int | None:
    """Masks and boxes gain from more pixels than a classifier's, if the images have them."""
    if train.task is Task.CLASSIFY:
        return None
    own = max(_trained.picture_shape(model.deploy, model.definition)[1:])
    some = train.samples[:: len(train.samples) // 100 + 1]
    side = statistics.median(math.sqrt(math.prod(upright_size(each.image))) for each in some)
    size = min(round(side / _SIZE_STEP) * _SIZE_STEP, _LARGEST_DEFAULT_SIZE)
    return size if size > own else None


def _prepare(flags: argparse.Namespace) -> None:
    _check(flags)
    gpu = _choose_gpu(flags)
    if gpu is None and flags.precision in ("tf32", "fp16"):
        raise Error(f"--precision {flags.precision} needs a GPU")
    if gpu is not None and not flags.precision and not os.environ.get("CAFFE_PRECISION"):
        flags.precision = _fastest_precision(gpu)
    _core.set_precision("fp32")  # CAFFE_PRECISION is meant for the training's device.
    model = _trained.open_trained(flags.model, flags.transform, flags.rgb)
    known = [] if flags.random_weights else model.known_classes()
    skipped = Skipped()
    dataset, val = _read_data(flags, known, skipped)
    if flags.head and dataset.task is not Task.CLASSIFY:
        raise Error(f"--head is for classification, but {flags.data} is for {dataset.task.value}")
    if flags.balance and dataset.task is Task.DETECT:
        raise Error("--balance is for labels and masks; a detector mines its hard examples")
    _core.set_random_seed(flags.seed)
    size = flags.size or _default_size(model, dataset)
    nets = Retargeted(model, dataset.task, len(dataset.classes), size, flags.head)
    head = (
        f'The new head is "{nets.head}"'
        if dataset.task is Task.CLASSIFY
        else f"The new head is for {dataset.task.value}"
    )
    same_classes = [name.strip() for name in dataset.classes] == known
    if not flags.random_weights and nets.load(flags.weights or model.weights(), same_classes):
        head = f'The head "{nets.head}" keeps its weights'
    flags.batch_size = min(flags.batch_size, len(dataset.samples))
    flags.base_lr = flags.base_lr or (1e-3 if nets.has_batch_norm() else 1e-4)
    run_folder.write_run(flags, nets, dataset, val, skipped, gpu)
    if skipped.sentences:
        say(
            f"Warning: {flags.output / run_folder.SKIPPED} lists what is left out: "
            f"{skipped.summary()}. The first: {skipped.sentences[0]}"
        )
    say(
        f"{len(dataset.classes):,} classes, with {len(dataset.samples):,} images to train on "
        f"and {len(val.samples):,} held out. {head}, and the device is "
        f"{'the CPU' if gpu is None else f'GPU {gpu}'}."
    )


def _draw_curves(folder: Path) -> None:
    parser = argparse.ArgumentParser()
    try:
        from . import plot

        plot.add_arguments(parser)
        plot.run(
            parser.parse_args(
                [
                    f"--output={folder / run_folder.CURVES}",
                    "--labels=run",
                    "--",
                    str(folder / run_folder.LOG),
                ]
            )
        )
    except (Error, ImportError, ValueError) as error:
        say(f"There are no curves: {error}")


def _report(folder: Path, solver: caffe_pb2.SolverParameter) -> None:
    if solver.HasField("solver_mode") and solver.solver_mode == solver.GPU:
        _core.set_device(solver.device_id)
        _core.set_mode_gpu()
    if solver.precision:
        _core.set_precision(solver.precision)
    trained = _trained.open_trained(str(folder.resolve()))
    if dataset := run_folder.held_out(folder, trained.known_classes()):
        for line in evaluate(Model(trained, None), dataset).lines("held-out images"):
            show(line)


def run(flags: argparse.Namespace) -> None:
    folder = flags.output
    if flags.resume and (folder / run_folder.SOLVER).is_file():
        longer = flags.epochs is not None and run_folder.extend(folder, flags.epochs)
        say(f"Going on with the prototxts in {folder} as they are{', but for longer' * longer}.")
    else:
        _prepare(flags)
    if flags.prepare_only:
        resume = f"caffe finetune --resume --output {quoted(folder)}"
        show(f"The prototxts are in {folder}. Next: {resume}")
        return
    solver = run_folder.train(
        folder, program(flags.started_by), flags.cpu, flags.gpu, flags.precision
    )
    _draw_curves(folder)
    _report(folder, solver)
    show(f"The model is in {folder}. Next: caffe evaluate --model {quoted(folder)}")
