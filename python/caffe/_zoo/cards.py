"""The head of a model's readme.md, which says where its weights are published."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from .. import _core
from .._errors import Error, FileError
from .download import Remote

_ALGORITHMS = ("sha512", "sha384", "sha256", "sha1")


@dataclass(frozen=True)
class Card:
    folder: Path
    name: str
    title: str
    licence: str
    caffemodel: str
    remote: Remote
    is_safetensors: bool
    has_imagenet_labels: bool


def _readme(folder: Path) -> Path | None:
    return next((p for n in ("readme.md", "README.md") if (p := folder / n).is_file()), None)


def _fields(readme: Path) -> dict[str, str]:
    """The `key: value` lines between two lines of dashes at the top."""
    text = _core.read_text(bytes(readme)).decode(errors="replace")
    head = re.match(r"\s*---\s*\n(.*?)\n\s*---\s*(\n|$)", text, re.DOTALL)
    pairs = (line.partition(":") for line in (head[1].splitlines() if head else ()))
    return {key.strip().lower(): value.strip().strip("\"'") for key, _, value in pairs}


def _remote(readme: Path, fields: dict[str, str], url: str) -> Remote:
    if not url.startswith(("http://", "https://")):
        raise FileError(f'{readme}: "{url}" is not an http or https address')
    algorithm = next((name for name in _ALGORITHMS if name in fields), None)
    if algorithm is None:
        raise FileError(f"{readme} has no checksum; give one of {', '.join(_ALGORITHMS)}")
    digest, digits = fields[algorithm].lower(), 2 * hashlib.new(algorithm).digest_size
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", digest):
        raise FileError(f'{readme}: {algorithm} is "{digest}", not {digits} hexadecimal digits')
    size = fields.get("size", "")
    if size and not size.isdecimal():
        raise FileError(f'{readme}: size is "{size}", not a number of bytes')
    return Remote(url, algorithm, digest, int(size) if size else None)


def read_card(folder: Path) -> Card:
    readme = _readme(folder)
    if readme is None:
        raise FileError(f"{folder} has no readme.md to say where its weights are")
    fields = _fields(readme)
    url = fields.get("safetensors_url") or fields.get("caffemodel_url")
    if not url:
        raise FileError(
            f"{readme} names no weights: it needs a caffemodel_url or a safetensors_url, between "
            "two lines of --- at its top"
        )
    caffemodel = fields.get("caffemodel", "weights.caffemodel")
    if "/" in caffemodel or caffemodel in ("", ".", ".."):
        raise FileError(f'{readme}: caffemodel is "{caffemodel}", not the name of a file')
    return Card(
        folder=folder,
        name=fields.get("zoo_name", folder.resolve().name),
        title=fields.get("name", ""),
        licence=fields.get("license", ""),
        caffemodel=caffemodel,
        remote=_remote(readme, fields, url),
        is_safetensors=bool(fields.get("safetensors_url")),
        has_imagenet_labels=fields.get("labels") == "imagenet",
    )


def catalogue() -> dict[str, Card]:
    """The zoo by name: those folders of models/ that have a `zoo_name`."""
    package = Path(__file__).resolve().parents[1]
    installed, checked_out = package / "models", package.parents[1] / "models"
    root = installed if installed.is_dir() else checked_out
    if not root.is_dir():
        raise Error(f"the zoo's models are missing: they belong in {installed}")
    readmes = filter(None, map(_readme, root.iterdir()))
    cards = [read_card(readme.parent) for readme in readmes if "zoo_name" in _fields(readme)]
    return {card.name: card for card in sorted(cards, key=lambda card: card.name)}


def card_named(name: str) -> Card:
    cards = catalogue()
    if name not in cards:
        raise Error(
            f'"{name}" is no path, and none of the zoo\'s models: {", ".join(cards)}, or timm/NAME'
        )
    return cards[name]
