"""A folder for each class, checked and split."""

import os
import random
from dataclasses import dataclass, field
from pathlib import Path

from .. import _image_files
from .._command_line import quoted, say
from .._errors import Error, FileError
from ..proto import caffe_pb2

_VALIDATION_NAMES = {"val", "valid", "validation", "test"}


@dataclass
class Images:
    """Paths from `root`, with their labels."""

    root: Path
    entries: list[tuple[Path, int]] = field(default_factory=list)


@dataclass
class Dataset:
    classes: list[str]
    train: Images
    val: Images
    #: A sentence for each file that is left out.
    skipped: list[str]


def _readable(root: Path, folders: list[Path], skipped: list[str]) -> dict[str, list[Path]]:
    """Decodes every image once, so that none can end the run later."""
    candidates = []
    for path in (path for folder in folders for path in _image_files.files_under(folder)):
        if _image_files.is_named_like_image(path):
            candidates.append(path)
        else:
            skipped.append(f"{path} is not named like an image")
    say(f"Checking {len(candidates):,} images in {root}")
    reader = caffe_pb2.LayerParameter()
    reader.transform_param.resize_height = reader.transform_param.resize_width = 8
    by_class: dict[str, list[Path]] = {folder.name: [] for folder in folders}
    for path, image in zip(candidates, _image_files.read_images(candidates, reader), strict=True):
        if isinstance(image, Error):
            skipped.append(str(image))
        else:
            inner = path.relative_to(root)
            by_class[inner.parts[0]].append(inner)
    return by_class


def _scan(root: Path, skipped: list[str]) -> dict[str, list[Path]]:
    """The images of each class that has any, in the order of the names' bytes."""
    if not root.is_dir():
        raise FileError(f"{root} is not a folder" if root.exists() else f"there is no {root}")
    members = sorted((p for p in root.iterdir() if not _image_files.is_litter(p)), key=os.fsencode)
    folders = [path for path in members if path.is_dir()]
    if not folders:
        raise FileError(f"{root} holds no folders; put each class's images in a folder of its own")
    names = {folder.name.lower(): folder for folder in folders}
    held_out = sorted(_VALIDATION_NAMES & set(names), reverse=True)
    if "train" in names and held_out and any(path.is_dir() for path in names["train"].iterdir()):
        raise FileError(
            f"{root} is split already; give --data {quoted(names['train'])} "
            f"--val_data {quoted(names[held_out[0]])}"
        )
    skipped += [f"{path} is in no class's folder" for path in members if not path.is_dir()]
    by_class = _readable(root, folders, skipped)
    for name, paths in by_class.items():
        if not paths:
            say(f"Warning: {root / name} has no readable image, and is left out")
    return {name: paths for name, paths in by_class.items() if paths}


def read_dataset(
    root: Path, val_root: Path | None, val_share: float, seed: int, known: list[str]
) -> Dataset:
    """Validates on `val_root`, or else on a share of each class: at least one image, never all.

    If the classes are the `known` ones, they are numbered in that order.
    """
    skipped: list[str] = []
    by_class = _scan(root, skipped)
    if len(by_class) < 2:
        cause = f"; files left out: {len(skipped):,}, such as: {skipped[0]}" if skipped else ""
        raise FileError(
            f"two classes with images are needed, and {root} has {len(by_class)}{cause}"
        )
    if sorted(name.strip() for name in by_class) == sorted(known):
        by_class = dict(sorted(by_class.items(), key=lambda item: known.index(item[0].strip())))
    dataset = Dataset(list(by_class), Images(root), Images(val_root or root), skipped)
    for label, (name, paths) in enumerate(by_class.items()):
        held_out: set[Path] = set()
        if val_root is None and val_share > 0:
            count = min(max(round(val_share * len(paths)), 1), len(paths) - 1)
            held_out = set(random.Random(f"{seed} {label}").sample(paths, count))
            if not held_out:
                say(f"Warning: {root / name} has one image, so that class is not validated")
        for path in paths:
            (dataset.val if path in held_out else dataset.train).entries.append((path, label))
    if val_root is not None:
        for name, paths in _scan(val_root, skipped).items():
            if name not in by_class:
                raise FileError(f"{val_root / name} is a class that {root} has no images of")
            label = dataset.classes.index(name)
            dataset.val.entries += [(path, label) for path in paths]
        if not dataset.val.entries:
            raise FileError(f"{val_root} has no readable image")
    return dataset
