"""Finds the trained model of images that a command is given."""

import argparse
import filecmp
import os
from dataclasses import dataclass
from pathlib import Path

from . import _core, _preprocessing
from ._command_line import quoted, say
from ._definitions import for_inference
from ._errors import Error, FileError
from ._sources import read_net
from ._zoo import cards, hub_models, store
from ._zoo.families.writer import FEATURES
from ._zoo.store import DEPLOY, LABELS, WEIGHTS
from .proto import caffe_pb2

SNAPSHOTS = "snapshots"
MODEL_HELP = (
    "a name from `caffe zoo list`, timm/NAME, a folder with a deploy.prototxt, or a deploy net"
)


@dataclass(frozen=True)
class Trained:
    deploy: Path
    #: Its layers for the TEST phase.
    definition: caffe_pb2.NetParameter
    #: The settings of an ImageData layer that prepares its images.
    reader: caffe_pb2.LayerParameter
    #: Where its weights and labels are, unless it is a lone prototxt.
    folder: Path | None
    card: cards.Card | None

    @property
    def takes_rgb(self) -> bool:
        return bool(self.reader.input_param.rgb and self.reader.image_data_param.is_color)

    @property
    def gives_features(self) -> bool:
        """Whether it ends as those of the zoo's models do that have no classifier."""
        last = self.definition.layer[-1]
        return (last.type, *last.top) == ("Flatten", FEATURES)

    def weights(self) -> Path:
        """Its own, which for a model of the zoo may mean a download."""
        if self.folder is None:
            namesake = self.deploy.with_suffix(".caffemodel")
            if not namesake.is_file():
                raise Error(f"--weights is missing, and there is no {namesake}")
            return namesake
        if self.card is not None:
            return store.get_weights(self.card, self.folder)
        if weights := weights_beside(self.deploy):
            return weights
        raise Error(f"{self.folder} has no .caffemodel; give --weights, or see caffe zoo --help")

    def labels(self) -> Path | None:
        if self.folder is None:
            return None
        if self.card is not None:
            store.get_labels(self.card, self.folder)
        return self.folder / LABELS if (self.folder / LABELS).is_file() else None

    def known_classes(self) -> list[str]:
        """The names in its labels, if it has any. It downloads nothing."""
        if self.folder is None or not (self.folder / LABELS).is_file():
            return []
        return read_labels(self.folder / LABELS)


def read_labels(path: Path) -> list[str]:
    """A name for each line, but for the blank lines at either end."""
    return [os.fsdecode(name) for name in _core.read_labels(bytes(path))]


def read_lines(path: Path) -> list[str]:
    """Each line, trimmed, in whichever encoding the data layers read."""
    return [line.strip() for line in os.fsdecode(_core.read_text(bytes(path))).split("\n")]


def add_preprocessing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--transform",
        metavar="TEXT",
        help="how images are prepared, in place of the model's own way: torch, caffe, "
        "or the fields of a transform_param",
    )
    add("--rgb", action="store_true", help="the net takes RGB, not BGR; --transform torch says so")


def add_flags(parser: argparse.ArgumentParser, default_device: str) -> None:
    """Those of the weights, the preprocessing and the device."""
    add = parser.add_argument
    add("--weights", type=Path, metavar="FILE", help="in place of the model's own")
    add_preprocessing_flags(parser)
    device = parser.add_mutually_exclusive_group().add_argument
    device("--gpu", type=int, metavar="N", help=f"the GPU to use (default: {default_device})")
    device("--cpu", action="store_true", help="use the CPU, also for a run that began on a GPU")
    add("--precision", choices=("fp32", "tf32", "bf16", "fp16"))


def weights_beside(deploy: Path) -> Path | None:
    """net.caffemodel for net.prototxt, or else its folder's weights.caffemodel or only weights."""
    folder, weights = deploy.parent, Path(os.fsdecode(_core.weights_beside(bytes(deploy))))
    if weights.name == WEIGHTS:
        snapshots = folder.glob(f"{SNAPSHOTS}/*_iter_*.caffemodel")
        latest = max([weights, *snapshots], key=os.path.getmtime)
        if latest != weights and not filecmp.cmp(latest, weights, shallow=False):
            say(f"Warning: using {weights}, though {latest} is newer; see --weights")
    if weights.name:
        return weights
    if (folder / SNAPSHOTS).is_dir():
        raise Error(
            f"{folder} is not trained yet; run caffe finetune --resume --output {quoted(folder)}"
        )
    return None


def model_folder(model: str) -> Path | None:
    """The folder that `model` is, or that of a name in the zoo, which may mean a download."""
    if os.path.isfile(os.path.join(model, DEPLOY)):
        return Path(model)
    if hub_models.is_name(model):
        return hub_models.get(model)
    card = None if os.path.exists(model) or "." in model else cards.catalogue().get(model)
    if card is None:
        return None
    folder = store.cache_folder(card)
    store.get_weights(card, folder)
    store.get_labels(card, folder)
    return folder


def net_in(folder: Path, phase: int) -> Path:
    return folder / (store.TRAIN_VAL if phase == caffe_pb2.TRAIN else DEPLOY)


def labels_beside(deploy: Path) -> list[str]:
    labels = deploy.with_name(LABELS)
    return read_labels(labels) if deploy.name == DEPLOY and labels.is_file() else []


def picture_shape(deploy: Path, definition: caffe_pb2.NetParameter) -> tuple[int, int, int]:
    """That of one image. Raises FileError unless images are the net's only input."""
    inputs = [layer for layer in definition.layer if layer.type == "Input"]
    count = sum(len(layer.top) for layer in inputs)
    if count != 1 or not inputs[0].input_param.shape:
        raise FileError(f"{deploy} has {count} inputs; a deploy net with one, of images, is needed")
    dims = inputs[0].input_param.shape[0].dim
    if len(dims) != 4 or dims[1] not in (1, 3):
        raise FileError(
            f"{deploy} takes {'x'.join(map(str, dims))}; images are N x 3 x H x W, or N x 1 x H x W"
        )
    return dims[1], dims[2], dims[3]


def require_reader(
    deploy: Path, definition: caffe_pb2.NetParameter, transform: str | None, rgb: bool
) -> caffe_pb2.LayerParameter:
    """`transform` and `rgb` are the flags of `add_preprocessing_flags`."""
    shape = picture_shape(deploy, definition)
    reader = _preprocessing.reader_for(definition, deploy, shape, transform)
    if reader is None:
        raise Error(
            f"nothing says how the images of {deploy} are prepared; give --transform torch for "
            "a net from PyTorch, --transform caffe for BGR less ImageNet's mean, or the fields "
            'of a transform_param, as in --transform "scale: 0.00390625"'
        )
    reader.input_param.rgb |= rgb
    return reader


def optional_reader(
    deploy: Path, definition: caffe_pb2.NetParameter, transform: str | None, rgb: bool
) -> caffe_pb2.LayerParameter | None:
    """Likewise, but without those flags it is None for a net that does not say."""
    try:
        return require_reader(deploy, definition, transform, rgb)
    except Error:
        if transform is not None or rgb:
            raise
        return None


def open_trained(model: str, transform: str | None = None, rgb: bool = False) -> Trained:
    """Downloads only a timm/NAME, whose net follows from its weights."""
    path, card = hub_models.get(model) if hub_models.is_name(model) else Path(model), None
    if path.suffix == ".onnx":
        raise Error(f"{model} needs `caffe import` first; then give the folder that it writes")
    if path.is_file() or (path / DEPLOY).is_file():
        deploy = path if path.is_file() else path / DEPLOY
        folder = deploy.parent if deploy.name == DEPLOY else None
    elif path.is_dir() and model not in cards.catalogue():
        raise FileError(f"{model} has no {DEPLOY}")
    else:
        card = cards.card_named(model)
        deploy, folder = card.folder / DEPLOY, store.cache_folder(card)
    definition = for_inference(read_net(deploy))
    reader = require_reader(deploy, definition, transform, rgb)
    return Trained(deploy, definition, reader, folder, card)
