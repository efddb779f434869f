"""Images with boxes: COCO's JSON, VOC's XML and YOLO's text."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from .._errors import FileError
from .._pictures import upright_size
from .._trained import read_lines
from .samples import BACKGROUND, Box, Dataset, Sample, Skipped, Task

_MOST_CLASSES = 100_000


class Annotation(NamedTuple):
    name: str
    #: Left, top, right and bottom, in pixels, or if `in_fractions` in those of the image.
    edges: Sequence[float]
    place: str
    in_fractions: bool = False
    difficult: bool = False
    crowd: bool = False


@contextmanager
def _reading(place: object, kind: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise FileError(f"{place} is not {kind}: it lacks {error}") from None
    except (
        AttributeError,
        ElementTree.ParseError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise FileError(f"{place} is not {kind}: {error}") from None


def read_coco(path: Path) -> tuple[list[str], dict[str, list[Annotation]]]:
    """The names of its classes, and the annotations of each image's `file_name`."""
    with _reading(path, "a COCO file"):
        whole: Any = json.loads(path.read_bytes())
        names = {each["id"]: str(each["name"]).strip() for each in whole["categories"]}
        files = {each["id"]: each["file_name"].replace("\\", "/") for each in whole["images"]}
        found: dict[str, list[Annotation]] = {name: [] for name in files.values()}
        for index, each in enumerate(whole["annotations"]):
            place = f"{path}, annotation {each.get('id', index)}"
            for field, known in (("category_id", names), ("image_id", files)):
                if each[field] not in known:
                    raise FileError(f"{place}: the file lists no {field} {each[field]!r}")
            left, top, width, height = map(float, each["bbox"])
            edges = (left, top, left + width, top + height)
            crowd = bool(int(each.get("iscrowd") or 0))
            found[files[each["image_id"]]].append(
                Annotation(names[each["category_id"]], edges, place, False, crowd, crowd)
            )
        return list(dict.fromkeys(names.values())), found


def read_voc(path: Path) -> list[Annotation]:
    """Its pixels count from 1, and a box holds both its edges."""
    with _reading(path, "a VOC annotation"):
        root = ElementTree.fromstring(path.read_bytes())
        if root.tag != "annotation":
            raise KeyError("annotation")
        found = []
        for each in root.findall("object"):
            fields = {
                part.tag: (part.text or "").strip() for part in (*each, *each.findall("bndbox/"))
            }
            edges = [float(fields[edge]) for edge in ("xmin", "ymin", "xmax", "ymax")]
            edges[:2] = edges[0] - 1, edges[1] - 1
            difficult = fields.get("difficult", "").lower() in ("1", "true")
            found.append(Annotation(fields["name"], edges, str(path), difficult=difficult))
        return found


def read_yolo(path: Path, names: list[str]) -> list[Annotation]:
    """Each line has a class, a centre and a size. Without `names`, a class's is its number."""
    found = []
    for number, line in enumerate(read_lines(path), 1):
        place = f"{path}:{number}"
        if not line or line.startswith("#"):
            continue
        with _reading(place, "a class, a centre and a size"):
            label, x, y, width, height = map(float, line.split())
        last = (len(names) or _MOST_CLASSES) - 1
        if not (label.is_integer() and 0 <= label <= last):
            raise FileError(f"{place} has the class {label:g}, but they run from 0 to {last}")
        edges = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        found.append(
            Annotation(names[int(label)] if names else str(int(label)), edges, place, True)
        )
    return found


def _fractions(found: Annotation, image: Path, size: tuple[int, int]) -> list[float]:
    """Annotators' tools differ by a pixel, so a box may reach that far beyond its image."""
    sides = size * 2
    pixels = [e * (s if found.in_fractions else 1) for e, s in zip(found.edges, sides, strict=True)]
    within = all(-1 <= edge <= side + 1 for edge, side in zip(pixels, sides, strict=True))
    if not within or pixels[2] < pixels[0] or pixels[3] < pixels[1]:
        raise FileError(
            f"{found.place}: the box from ({pixels[0]:g}, {pixels[1]:g}) to ({pixels[2]:g}, "
            f"{pixels[3]:g}) is {'inside out' if within else 'outside its image'}; {image} is "
            f"{size[0]} wide and {size[1]} high"
        )
    return [min(max(edge / side, 0), 1) for edge, side in zip(pixels, sides, strict=True)]


def with_boxes(
    annotations: dict[Path, list[Annotation]], names: list[str], skipped: Skipped
) -> Dataset:
    """Without `names`, the classes are those that occur, in order."""
    occurring = {found.name for each in annotations.values() for found in each}
    known = names or sorted(occurring, key=lambda n: (len(n) if n.isdecimal() else math.inf, n))
    labels = {name: label for label, name in enumerate(known, 1)}
    samples = []
    for image, each in annotations.items():
        samples.append(Sample(image))
        size = upright_size(image)
        for found in each:
            if found.name not in labels or len(found.name.splitlines()) != 1:
                raise FileError(f"{found.place}: {found.name!r} is not one of the classes")
            left, top, right, bottom = _fractions(found, image, size)
            if min(right - left, bottom - top) < 1e-5:
                skipped.add("empty boxes", f"{found.place} has a box without an area")
                continue
            box = Box(labels[found.name], (left, top, right, bottom), found.difficult, found.crowd)
            samples[-1].boxes.append(box)
    counts = Counter(box.label for each in samples for box in each.boxes)
    return Dataset(Task.DETECT, [BACKGROUND, *known], samples, counts)
