"""Finds the trained image classifier that `caffe classify` or `caffe finetune` is given."""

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
from ._zoo.store import DEPLOY, LABELS, TRAIN_VAL, WEIGHTS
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
    takes_rgb: bool
    #: Where its weights and labels are, unless it is a lone prototxt.
    folder: Path | None
    card: cards.Card | None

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
    return [name.strip() for name in os.fsdecode(_core.read_text(bytes(path))).strip().split("\n")]


def add_flags(parser: argparse.ArgumentParser, default_device: str) -> None:
    """Those of the weights, the preprocessing and the device."""
    add = parser.add_argument
    add("--weights", type=Path, metavar="FILE", help="in place of the model's own")
    add(
        "--transform",
        metavar="TEXT",
        help="how images are prepared, in place of the model's train_val.prototxt: torch, caffe, "
        "or the fields of a transform_param",
    )
    add("--rgb", action="store_true", help="the net takes RGB, not BGR; --transform torch says so")
    device = parser.add_mutually_exclusive_group().add_argument
    device("--gpu", type=int, metavar="N", help=f"the GPU to use (default: {default_device})")
    device("--cpu", action="store_true", help="use the CPU, also for a run that began on a GPU")
    add("--precision", choices=("fp32", "tf32", "bf16", "fp16"))


def weights_beside(deploy: Path) -> Path | None:
    """net.caffemodel for net.prototxt, or else its folder's weights.caffemodel or only weights."""
    folder, namesake = deploy.parent, deploy.with_suffix(".caffemodel")
    weights = folder / WEIGHTS
    if namesake.is_file() and not (deploy.name == DEPLOY and weights.is_file()):
        return namesake
    if weights.is_file():
        snapshots = folder.glob(f"{SNAPSHOTS}/*_iter_*.caffemodel")
        latest = max([weights, *snapshots], key=os.path.getmtime)
        if latest != weights and not filecmp.cmp(latest, weights, shallow=False):
            say(f"Warning: using {weights}, though {latest} is newer; see --weights")
        return weights
    found = sorted([*folder.glob("*.caffemodel"), *folder.glob("*.caffemodel.h5")])
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(path.name for path in found)
        raise Error(f"{folder} has several weights ({names}); choose with --weights")
    if (folder / SNAPSHOTS).is_dir():
        raise Error(
            f"{folder} is not trained yet; run caffe finetune --resume --output {quoted(folder)}"
        )
    return None


def _input_shape(deploy: Path, definition: caffe_pb2.NetParameter) -> tuple[int, int, int]:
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


def open_trained(model: str, transform: str | None = None, rgb: bool = False) -> Trained:
    """Downloads only a timm/NAME, whose net follows from its weights.

    `transform` and `rgb` are those flags of `add_flags`.
    """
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
    shape = _input_shape(deploy, definition)
    train_val = deploy.with_name(TRAIN_VAL)
    if transform is None and (folder is None or not train_val.is_file()):
        raise Error(
            f"nothing says how the images of {deploy} are prepared; give --transform torch for "
            "a net from PyTorch, --transform caffe for BGR less ImageNet's mean, or the fields "
            'of a transform_param, as in --transform "scale: 0.00390625"'
        )
    takes_rgb = shape[0] == 3 and (rgb or transform == "torch")
    reader = _preprocessing.reader_for(train_val if transform is None else transform, *shape)
    return Trained(deploy, definition, reader, takes_rgb, folder, card)
