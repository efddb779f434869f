#!/usr/bin/env python3
"""Turns the three archives of ILSVRC 2012 into the databases that ResNet-50 reads."""

from __future__ import annotations

import argparse
import io
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import scipy.io  # type: ignore[import-untyped]

TRAIN, VAL, DEVKIT = (
    "ILSVRC2012_img_train.tar",
    "ILSVRC2012_img_val.tar",
    "ILSVRC2012_devkit_t12.tar.gz",
)


def files_in(archive: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields each file's name, without its folders, and its contents."""
    with tarfile.open(fileobj=archive, mode="r|*") as tar:
        for member in tar:
            if member.isfile() and (contents := tar.extractfile(member)):
                yield Path(member.name).name, contents


def save(folder: Path, name: str, contents: IO[bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(contents.read())


def unpack_training(downloads: Path, folder: Path) -> None:
    """The archive holds an archive for each class."""
    with (downloads / TRAIN).open("rb") as archive:
        for class_name, inner in files_in(archive):
            for name, contents in files_in(inner):
                save(folder / Path(class_name).stem, name, contents)


def validation_classes(downloads: Path) -> list[str]:
    """The WordNet ID of each validation image, in the order of their numbers."""
    with (downloads / DEVKIT).open("rb") as archive:
        devkit = {name: contents.read() for name, contents in files_in(archive)}
    synsets = scipy.io.loadmat(io.BytesIO(devkit["meta.mat"]), squeeze_me=True)["synsets"]
    names = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return [names[int(word)] for word in devkit["ILSVRC2012_validation_ground_truth.txt"].split()]


def unpack_validation(downloads: Path, folder: Path) -> None:
    classes = validation_classes(downloads)
    with (downloads / VAL).open("rb") as archive:
        for name, contents in files_in(archive):
            number = int(Path(name).stem.rpartition("_")[2])
            save(folder / classes[number - 1], name, contents)


def prepare(downloads: Path, output: Path, converter: Path) -> None:
    """A part whose database exists is left as it is, so an interrupted run can be repeated."""
    for needed in (downloads / TRAIN, downloads / VAL, downloads / DEVKIT, converter):
        if not needed.is_file():
            raise FileNotFoundError(f"{needed} is missing")
    classes = sorted(set(validation_classes(downloads)))
    for part, unpack in (("val", unpack_validation), ("train", unpack_training)):
        folder, database = output / part, output / f"{part}_lmdb"
        if database.exists():
            continue
        print(f"Unpacking {folder}", flush=True)
        unpack(downloads, folder)
        if sorted(path.name for path in folder.iterdir()) != classes:
            raise ValueError(
                f"{folder} does not hold exactly the {len(classes)} classes of {DEVKIT}"
            )
        subprocess.run([converter, "--encoded", f"{folder}/", folder, database], check=True)
    (output / "classes.txt").write_text("".join(f"{name}\n" for name in classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path, help=f"the folder of {TRAIN}, {VAL} and {DEVKIT}")
    parser.add_argument("output", type=Path)
    parser.add_argument("--converter", type=Path, default=Path("build/tools/convert_imageset"))
    args = parser.parse_args()
    try:
        prepare(args.downloads, args.output, args.converter)
    except (OSError, ValueError, tarfile.TarError, subprocess.CalledProcessError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
