"""Finds the task and the samples in a user's folder."""

import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from .. import _image_files
from .._command_line import say
from .._errors import FileError
from .._optional import need
from .._trained import read_labels
from . import boxes
from .class_folders import read_class_folders
from .masks import read_masks
from .samples import Dataset, Sample, Skipped, Task, readable_images

# In lower case. Of those that are held out, the first that a data set has is taken.
_HELD_OUT = ("val", "valid", "validation", "test")
_PARTS = ("train", *_HELD_OUT)
_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages"}
_TARGET_FOLDERS = {"masks", "mask", "labels", "annotations", "segmentationclass"}
_NAME_FILES = ("classes.txt", "labels.txt", "obj.names", "data.yaml")


def _names_in(root: Path) -> list[str]:
    """The classes' names, if a file lists them."""
    for path in (folder / name for folder in (root, root / "labels") for name in _NAME_FILES):
        if not path.is_file():
            continue
        if path.suffix != ".yaml":
            return read_labels(path)
        yaml = need("yaml", "pyyaml", f"reading {path}")
        try:
            names = yaml.load(path.read_bytes(), yaml.BaseLoader)["names"]  # All values are text.
            if isinstance(names, dict):
                names = [names[str(label)] for label in range(len(names))]
            return [name.strip() for name in list.copy(names)]
        except (yaml.YAMLError, AttributeError, LookupError, TypeError) as error:
            raise FileError(f"{path} has no list of `names`: {error}") from None
    return []


class _Files:
    """The files under a folder. An image and its annotation have one path, but for their suffixes
    and the folders that say which is which."""

    def __init__(self, root: Path) -> None:
        self.images: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        #: By suffix.
        self.targets: dict[str, dict[tuple[str, ...], Path]] = defaultdict(dict)
        #: Whether any image is in no folder that could be a class's.
        self.unclassed = False
        for path in _image_files.files_under(root):
            folders = path.relative_to(root).parts[:-1]
            lower = {name.lower() for name in folders}
            kept = [
                name for name in folders if name.lower() not in _IMAGE_FOLDERS | _TARGET_FOLDERS
            ]
            key = (*kept, path.stem)
            if _image_files.is_named_like_image(path) and not lower & _TARGET_FOLDERS:
                self.images[key].append(path)
                self.unclassed |= bool(lower & _IMAGE_FOLDERS) or lower <= set(_PARTS)
            else:
                self.targets[path.suffix.lower()][key] = path

    def paired(self, suffix: str) -> int:
        return len(self.images.keys() & self.targets[suffix].keys()) if self.unclassed else 0

    def pairs(self, suffix: str, root: Path, skipped: Skipped) -> dict[Path, Path | None]:
        """Each readable image, with its annotation if it has one."""
        targets = self.targets[suffix]
        for key, path in targets.items():
            if key not in self.images and path.name not in _NAME_FILES:
                skipped.add("without an image", f"{path} belongs to no image")
        found = {image: targets.get(key) for key, own in self.images.items() for image in own}
        return {image: found[image] for image in readable_images(found, root, skipped)}


def _read_coco(files: list[Path], root: Path, skipped: Skipped) -> Dataset:
    """An image is looked for beside its file, and then by its name anywhere under `root`."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in _image_files.files_under(root):
        by_name[path.name].append(path)
    names: list[str] = []
    found: dict[Path, list[boxes.Annotation]] = {}
    for file in files:
        own_names, annotations = boxes.read_coco(file)
        names += [name for name in own_names if name not in names]
        for name, each in annotations.items():
            places = [path for path in by_name[Path(name).name] if path == file.parent / name]
            places = places or [
                p for p in by_name[Path(name).name] if p.as_posix().endswith(f"/{name}")
            ]
            places = places or by_name[Path(name).name]
            if len(places) == 1:
                found[places[0]] = each
            else:
                cause = "ambiguous" if places else "missing"
                skipped.add(cause, f"{file} lists {name}, which {root} has {len(places)} times")
    readable = readable_images(found, root, skipped)
    return boxes.with_boxes({image: found[image] for image in readable}, names, skipped)


def _read_annotated(root: Path, skipped: Skipped, known: list[str]) -> Dataset | None:
    if root.is_file():
        above = root.resolve().parent.name.lower() in _TARGET_FOLDERS
        return _read_coco([root], root.resolve().parents[1] if above else root.parent, skipped)
    files = _Files(root)
    suffix = max((".png", ".xml", ".txt"), key=files.paired)
    if not files.paired(suffix):
        listed = [
            path
            for path in files.targets[".json"].values()
            if files.unclassed or path.parent.name.lower() in _TARGET_FOLDERS
        ]
        coco = [path for path in listed if path.name.startswith("instances")] or listed
        return _read_coco(coco, root, skipped) if coco and files.images else None
    names, pairs = _names_in(root), files.pairs(suffix, root, skipped)
    if suffix == ".txt":  # YOLO's images without objects need no file.
        found = {image: boxes.read_yolo(own, names) if own else [] for image, own in pairs.items()}
        return boxes.with_boxes(found, names, skipped)
    for image in (image for image, target in pairs.items() if target is None):
        skipped.add("without an annotation", f"{image} has no {suffix} file of its name")
    annotated = {image: target for image, target in pairs.items() if target is not None}
    if suffix == ".xml":
        found = {image: boxes.read_voc(own) for image, own in annotated.items()}
        return boxes.with_boxes(found, names, skipped)
    return read_masks(annotated, names or known) if annotated else Dataset(Task.SEGMENT, [], [])


def _is_split(root: Path) -> dict[str, Path]:
    """The folders of a set of class folders that is split already."""
    parts = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    has_classes = "train" in parts and any(path.is_dir() for path in parts["train"].iterdir())
    return parts if has_classes and parts.keys() & _HELD_OUT else {}


def _part_of(sample: Sample, root: Path) -> str | None:
    """COCO's folders, such as val2017, end in a year."""
    inner = sample.image.relative_to(root) if sample.image.is_relative_to(root) else Path()
    names = (name.lower().rstrip("0123456789") for name in inner.parts[:-1])
    return next((name for name in names if name in _PARTS), None)


def read_dataset(
    root: Path, skipped: Skipped, mask_classes: list[str] | None = None
) -> tuple[Dataset, Dataset | None]:
    """The samples, and those that the folder holds out, if it is split.

    Args:
        mask_classes: The classes of masks, if no file in the folder names them.
    """
    if not root.exists():
        raise FileError(f"there is no {root}")
    if root.is_file() and root.suffix.lower() != ".json":
        raise FileError(f"{root} is not a folder, nor a COCO file")
    whole = _read_annotated(root, skipped, mask_classes or [])
    if whole is None:
        parts = _is_split(root)
        if not parts:
            return read_class_folders(root, skipped), None
        held_out = parts[next(name for name in _HELD_OUT if name in parts)]
        return read_class_folders(parts["train"], skipped), read_class_folders(held_out, skipped)
    by_part: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in whole.samples:
        by_part[_part_of(sample, root)].append(sample)
    part = next((name for name in _HELD_OUT if name in by_part), None)
    if "train" not in by_part or part is None:
        return whole, None
    for sample in (each for name in by_part.keys() - {"train", part} for each in by_part[name]):
        skipped.add(
            f"in neither train nor {part}", f"{sample.image} is in neither train nor {part}"
        )
    return replace(whole, samples=by_part["train"]), replace(whole, samples=by_part[part])


def split(whole: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """Holds out a share of each class of images: at least one, never all."""
    groups: dict[int, list[Path]] = defaultdict(list)
    for sample in whole.samples:
        groups[sample.label].append(sample.image)
    held_out: set[Path] = set()
    for label, paths in groups.items() if share > 0 else ():
        count = min(max(round(share * len(paths)), 1), len(paths) - 1)
        held_out.update(random.Random(f"{seed} {label}").sample(paths, count))
        if count == 0:
            say(f"Warning: {paths[0].parent} has one image, so that class is not validated")
    train, val = (
        [s for s in whole.samples if (s.image in held_out) == held] for held in (False, True)
    )
    return replace(whole, samples=train), replace(whole, samples=val)
