"""Makes a model a quarter the size, which runs in int8.

  caffe quantize --model finetuned --data photos/
  caffe classify --model finetuned_int8 new_photo.jpg

It measures the range of each layer's input on some of the images, which need no
labels. A layer that would cost more than --max_loss stays in fp32.
"""

import argparse
import random
from itertools import islice
from pathlib import Path

import numpy as np

from .. import _core, _image_files, _trained
from .._command_line import positive, quoted, say, show
from .._definitions import for_inference
from .._errors import Error, FileError
from .._files import require_unused_output
from .._quantize import model as models
from .._quantize.losses import Judge, correct_biases, costly_layers
from .._quantize.rounding import Rounding
from .._quantize.storage import write_folder
from .._sources import read_net
from .._wrappers._blob import Array
from .._zoo.store import DEPLOY, WEIGHTS
from ..proto.caffe_pb2 import LayerParameter

_FEWEST_IMAGES = 16
# For the steps that run the net many times, or read all of its blobs.
_TRIAL_IMAGES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=_trained.MODEL_HELP)
    add("--weights", type=Path, metavar="FILE", help="in place of the model's own")
    _trained.add_preprocessing_flags(parser)
    add("--data", type=Path, metavar="FOLDER", help="images like those that the model will see")
    add("--images", type=positive, default=256, metavar="N", help="the most to use (default: 256)")
    add("--output", type=Path, metavar="FOLDER", help="default: the model's name with _int8")
    add(
        "--max_loss", type=float, default=0.1, metavar="X", help="points for a layer (default: 0.1)"
    )
    add("--weight_bits", type=int, choices=range(2, 9), default=8, metavar="N", help="default: 8")
    add("--precision", choices=("int8", "fp16"), default="int8", help="fp16 only halves the file")


def _read_images(folder: Path, most: int, reader: LayerParameter) -> Array:
    if not folder.is_dir():
        raise FileError(f"--data is {folder}, which is no folder")
    paths = list(filter(_image_files.is_named_like_image, _image_files.files_under(folder)))
    random.Random(0).shuffle(paths)
    images = list(islice((x for _, x in _image_files.readable(paths, reader)), most))
    if len(images) < _FEWEST_IMAGES:
        raise Error(
            f"calibration needs {_FEWEST_IMAGES} images, and better some hundred, but has "
            f"{len(images)} of {folder}"
        )
    if reader.input_param.rgb:
        images = [image[::-1] for image in images]
    return np.stack(images)


def _quantize(exact: models.Model, images: Array, flags: argparse.Namespace) -> models.Model:
    model = models.fold_normalisations(exact)
    judge = Judge(model, images)
    products = list(filter(models.is_product, model.layers))
    kept = {x.name: why for x in products if (why := models.obstacle(model, x))}
    able = [layer for layer in products if layer.name not in kept]
    if not able:
        reasons = "".join(f'; "{name}": {why}' for name, why in kept.items())
        raise Error(f"the net has no layer that can be quantised{reasons}")
    say(f"Calibrating {len(able)} layers on {len(images)} images.")
    rounding = Rounding(model, able, images, flags.weight_bits)
    errors = correct_biases(rounding, able, images[:_TRIAL_IMAGES])
    costly = costly_layers(
        list(errors),
        lambda names: judge.compare(rounding.applied_to(names), _TRIAL_IMAGES)[0],
        flags.max_loss,
    )
    kept |= {name: f"it would cost {loss:.2f} points" for name, loss in costly.items()}
    result = rounding.applied_to(errors.keys() - costly.keys())

    show("layer", "error", "precision")
    for name in (layer.name for layer in products):
        error = f"{errors[name]:.2%}" if name in errors else "-"
        show(name, error, f"fp32, as {kept[name]}" if name in kept else "int8")
    loss, agreement = judge.compare(result, len(images))
    if agreement is None:
        show(f"The outputs differ from fp32's by {np.sqrt(loss / 100):.1%}.")
    else:
        show(
            f"{agreement:.1%} of {len(images)} images get fp32's label, and the accuracy should "
            f"fall by about {loss:.1f} points."
        )
    return result


def _check(flags: argparse.Namespace, output: Path) -> None:
    require_unused_output(output)
    if flags.precision == "int8" and flags.data is None:
        raise Error("--data is missing: int8 needs a folder of images to calibrate on")
    if not flags.max_loss >= 0:
        raise Error(f"--max_loss is {flags.max_loss}; give 0 or more")


def run(flags: argparse.Namespace) -> None:
    given = Path(flags.model).resolve()
    name = given.stem if given.is_file() else given.name
    output = flags.output or Path(f"{name}_{flags.precision}")
    _check(flags, output)
    _core.set_precision("fp32")
    folder = _trained.model_folder(flags.model)
    deploy = folder / DEPLOY if folder else Path(flags.model)
    definition = for_inference(read_net(deploy))
    weights = flags.weights or _trained.weights_beside(deploy)
    if weights is None:
        raise Error(f"there are no weights beside {deploy}; give --weights")
    if any(layer.HasField("weight_quantization") for layer in definition.layer):
        raise Error(f"{deploy} is quantised already; give the model that it was made from")
    model = models.load(definition, weights)
    halve = flags.precision == "fp16"
    find = _trained.optional_reader if halve else _trained.require_reader
    reader = find(deploy, definition, flags.transform, flags.rgb)
    if not halve and reader is not None:
        model = _quantize(model, _read_images(flags.data, flags.images, reader), flags)
    write_folder(output, definition.name, model, reader, _trained.labels_beside(deploy), halve)
    before, after = (path.stat().st_size / 1e6 for path in (weights, output / WEIGHTS))
    show(f"The model is in {quoted(output)}, with {after:,.2f} MB of weights for {before:,.2f}.")
