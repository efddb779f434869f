"""Makes a folder hold a card's weights and labels."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._command_line import say
from .._errors import FileError
from .._files import write_whole
from . import safetensors
from .cards import Card
from .download import Remote, digest_of, download

DEPLOY, TRAIN_VAL, LABELS = "deploy.prototxt", "train_val.prototxt", "labels.txt"

# Its id2label has the names of ImageNet's classes. The licence is Apache-2.0.
_IMAGENET_LABELS = Remote(
    "https://huggingface.co/microsoft/resnet-50/resolve/"
    "34c2154c194f829b11125337b98c8f5f9965ff19/config.json",
    "sha256",
    "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
    69556,
)


def cache_folder(card: Card) -> Path:
    if chosen := os.environ.get("CAFFE_CACHE_DIR"):
        root = Path(chosen)
    else:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "doppio")
    return root / "zoo" / card.name


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another process that writes to {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _local_copy(remote: Remote, source: Path | None, scratch: Path) -> Iterator[Path]:
    """The file in `source`, or a download that is deleted once it has been put to use."""
    if source is not None:
        yield remote.find_in(source)
        return
    if not remote.matches(scratch):
        download(remote, scratch)
    yield scratch
    scratch.unlink(missing_ok=True)


def _receipt(weights: Path) -> Path:
    """Holds the checksums of what converted weights were made from, and of the result."""
    return weights.with_name(f".{weights.name}.sums")


def _sums(card: Card, weights: Path) -> bytes:
    return f"{card.remote.digest} {digest_of(weights)}\n".encode()


def _are_right(card: Card, weights: Path) -> bool:
    if not card.is_safetensors:
        return card.remote.matches(weights)
    receipt = _receipt(weights)
    return weights.is_file() and receipt.is_file() and receipt.read_bytes() == _sums(card, weights)


def _fetch_weights(card: Card, weights: Path, source: Path | None) -> None:
    scratch = weights.with_name(f"{weights.name}.download")
    with _local_copy(card.remote, source, scratch) as published:
        if card.is_safetensors:
            safetensors.convert(published, card.folder / DEPLOY, weights)
            write_whole(_receipt(weights), _sums(card, weights))
        elif published == scratch:
            scratch.replace(weights)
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
    if _are_right(card, weights):
        return weights
    with _locked(folder):
        if _are_right(card, weights):
            return weights
        if weights.exists():
            if not is_cache:
                raise FileError(f"{weights} differs from the published weights; move it away")
            say(f"{weights} differs from the published weights, and is fetched again.")
        _fetch_weights(card, weights, source)
    return weights


def get_labels(card: Card, folder: Path, source: Path | None = None) -> None:
    """Writes `folder`'s labels.txt if the card has one. A model works without, so it only warns."""
    if not card.has_imagenet_labels or (folder / LABELS).exists():
        return
    scratch = folder / f"{LABELS}.download"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder), _local_copy(_IMAGENET_LABELS, source, scratch) as config:
            names = json.loads(config.read_bytes())["id2label"]
            lines = (f"{names[str(label)]}\n" for label in range(len(names)))
            write_whole(folder / LABELS, "".join(lines).encode())
    except (FileError, OSError) as error:
        say(f"Warning: the classes have numbers but no names: {error}")
