"""A folder for each class."""

import os
from collections import Counter
from pathlib import Path

from .. import _image_files
from .._command_line import say
from .._errors import FileError
from .samples import Dataset, Sample, Skipped, Task, readable_images


def read_class_folders(root: Path, skipped: Skipped) -> Dataset:
    """The classes that have images, in the order of their names' bytes."""
    members = sorted((p for p in root.iterdir() if not _image_files.is_litter(p)), key=os.fsencode)
    folders = [path for path in members if path.is_dir()]
    if not folders:
        raise FileError(
            f"{root} holds no folders; put each class's images in a folder of its own, or give "
            "images with their masks or boxes"
        )
    for path in members:
        if not path.is_dir():
            skipped.add("in no class's folder", f"{path} is in no class's folder")
    candidates = []
    for path in (path for folder in folders for path in _image_files.files_under(folder)):
        if _image_files.is_named_like_image(path):
            candidates.append(path)
        else:
            skipped.add("not named like images", f"{path} is not named like an image")
    by_class: dict[str, list[Path]] = {folder.name: [] for folder in folders}
    for path in readable_images(candidates, root, skipped):
        by_class[path.relative_to(root).parts[0]].append(path)
    for name in [name for name, paths in by_class.items() if not paths]:
        say(f"Warning: {root / name} has no readable image, and is left out")
        del by_class[name]
    samples = [Sample(path, label) for label, own in enumerate(by_class.values()) for path in own]
    return Dataset(Task.CLASSIFY, list(by_class), samples, Counter(each.label for each in samples))
