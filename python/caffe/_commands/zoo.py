"""Lists and fetches pretrained models.

  caffe zoo list
  caffe zoo get resnet18
  caffe zoo get resnet18 --source /media/models
  caffe zoo get timm/efficientnet_b0.ra_in1k
  caffe zoo get models/bvlc_reference_caffenet

`get` prints the path of the weights. Those of a name go into the cache, beside
their nets and labels. Those of a folder, whose readme.md says where they are
published, go into that folder.
"""

import argparse
from pathlib import Path

from .._command_line import show
from .._errors import Error
from .._zoo import cards, hub_models, store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("list", "get"))
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help="get: a name from the list, timm/NAME or a folder",
    )
    add(
        "--source",
        type=Path,
        metavar="PATH",
        help="get: a folder that holds the published files, or the weights' file; no download",
    )


def _list() -> None:
    rows = [("Name", "Net", "MB", "Licence", "Cached")]
    for card in cards.catalogue().values():
        weights = store.cache_folder(card) / card.caffemodel
        size = f"{card.remote.size / 1e6:.0f}" if card.remote.size else "?"
        rows.append(
            (card.name, card.title, size, card.licence, "yes" if weights.exists() else "no")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<><<", widths, strict=True)
        show("  ".join(f"{cell:{align}{width}}" for cell, align, width in cells).rstrip())


def _card_and_folder(model: str) -> tuple[cards.Card, Path]:
    if Path(model).is_dir() and model not in cards.catalogue():
        return cards.read_card(Path(model)), Path(model)
    card = cards.card_named(model)
    return card, store.cache_folder(card)


def run(flags: argparse.Namespace) -> None:
    if flags.action == "list":
        if flags.models or flags.source:
            raise Error("list takes no models and no --source")
        _list()
        return
    if not flags.models:
        raise Error(f"name a model to get: {', '.join(cards.catalogue())}")
    # A wrong name is found before any download.
    carded = {name: _card_and_folder(name) for name in flags.models if not hub_models.is_name(name)}
    for name in flags.models:
        if name not in carded:
            show(hub_models.get(name, flags.source) / store.WEIGHTS)
            continue
        card, folder = carded[name]
        weights = store.get_weights(card, folder, flags.source)
        store.get_labels(card, folder, flags.source)
        show(weights)
