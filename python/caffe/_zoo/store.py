"""Makes a folder hold a card's weights and labels."""

import json
import os
from pathlib import Path

from .. import _core
from .._command_line import say
from .._errors import FileError
from .._files import write_whole
from . import torch_weights
from .cards import Card
from .download import Remote, digest_of

DEPLOY, TRAIN_VAL, LABELS = "deploy.prototxt", "train_val.prototxt", "labels.txt"
WEIGHTS, MEAN = "weights.caffemodel", "mean.binaryproto"

# Its id2label has the names of ImageNet's classes. The licence is Apache-2.0.
_IMAGENET_LABELS = Remote(
    "https://huggingface.co/microsoft/resnet-50/resolve/"
    "34c2154c194f829b11125337b98c8f5f9965ff19/config.json",
    "sha256",
    "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
    69556,
)


def cache_root() -> Path:
    return Path(os.fsdecode(_core.zoo_cache()))


def cache_folder(card: Card) -> Path:
    return cache_root() / card.name


def _checksum_file(weights: Path) -> Path:
    """Holds the checksums of what converted weights were made from, and of the result."""
    return weights.with_name(f".{weights.name}.sums")


def _sums(card: Card, weights: Path) -> bytes:
    return f"{card.remote.digest} {digest_of(weights)}\n".encode()


def _is_verified(card: Card, weights: Path) -> bool:
    if not card.is_safetensors:
        return card.remote.matches(weights)
    sums = _checksum_file(weights)
    return weights.is_file() and sums.is_file() and sums.read_bytes() == _sums(card, weights)


def _fetch_weights(card: Card, weights: Path, source: Path | None) -> None:
    with card.remote.local_copy(source, weights.parent) as published:
        if card.is_safetensors:
            torch_weights.convert(
                torch_weights.read_floats(published), card.folder / DEPLOY, weights
            )
            _checksum_file(weights).unlink(missing_ok=True)  # It could be a link to a user's file.
            write_whole(_checksum_file(weights), _sums(card, weights))
        else:
            write_whole(weights, published.read_bytes())


def get_weights(card: Card, folder: Path, source: Path | None = None) -> Path:
    """Returns the verified weights in `folder`, which is the card's own or its cache folder.

    Args:
        source: The published file, or a folder that holds it, in place of a download.
    """
    weights, is_cache = folder / card.caffemodel, folder != card.folder
    if is_cache:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (DEPLOY, TRAIN_VAL):
            text = (card.folder / name).read_bytes()
            if not (folder / name).is_file() or (folder / name).read_bytes() != text:
                write_whole(folder / name, text)
    if _is_verified(card, weights):
        return weights
    if os.path.lexists(weights):
        if not is_cache:
            raise FileError(f"{weights} differs from the published weights; move it away")
        say(f"{weights} differs from the published weights, and is fetched again.")
    _fetch_weights(card, weights, source)
    return weights


def get_labels(card: Card, folder: Path, source: Path | None = None) -> None:
    """Writes `folder`'s labels.txt if the card has one."""
    if card.has_imagenet_labels:
        get_imagenet_labels(folder, source)


def get_imagenet_labels(folder: Path, source: Path | None = None) -> None:
    """A model works without them, so a failure is only a warning."""
    if os.path.lexists(folder / LABELS):
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _IMAGENET_LABELS.local_copy(source, folder) as config:
            names = json.loads(config.read_bytes())["id2label"]
            lines = (f"{names[str(label)]}\n" for label in range(len(names)))
            write_whole(folder / LABELS, "".join(lines).encode())
    except (FileError, OSError) as error:
        say(f"Warning: the classes have numbers but no names: {error}")
