"""Nets as they are shown at a prompt and in a notebook."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING

from .. import _core
from ..proto import caffe_pb2

if TYPE_CHECKING:
    from ._net import Net


@contextmanager
def without_setup_log() -> Iterator[None]:
    """At a prompt or in a notebook, logs only warnings. Scripts keep BVLC Caffe's log."""
    if not hasattr(sys, "ps1"):
        yield
        return
    with _core.QuietLog():
        yield


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    return (
        f"<table><caption>{escape(caption)}</caption><thead><tr>{line('th', header)}</tr></thead>"
        f"<tbody>{body}</tbody></table>"
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _with_shapes(net: "Net", names: Iterable[str]) -> str:
    shapes = ((name, "x".join(map(str, net.blobs[name].shape))) for name in names)
    return ", ".join(f"{name} ({shape})" if shape else name for name, shape in shapes)


def net_summary(net: "Net") -> str:
    definition = net._definition()
    parameters = sum(blob.count() for blob in net._caffe_handle.learnable_params())
    name = f"{definition.name!r}, " if definition.name else ""
    inputs = f"{_with_shapes(net, net.inputs)} " if net.inputs else ""
    return (
        f"{name}{caffe_pb2.Phase.Name(definition.state.phase)}, "
        f"{counted(len(definition.layer), 'layer')}, {counted(parameters, 'parameter')}: "
        f"{inputs}-> {_with_shapes(net, net.outputs)}"
    )


def net_table(net: "Net", caption: str) -> str:
    """A row for each layer of the prototxt, so none for the Splits that the net inserts."""
    written = {layer.name: layer for layer in net._definition().layer}
    rows = []
    for index, (name, layer) in enumerate(zip(net._layer_names, net.layers, strict=True)):
        if name not in written:
            continue
        tops = _with_shapes(net, (net._blob_names[top] for top in net._top_ids(index)))
        parameters = sum(blob.count for blob in layer.blobs)
        bottoms = ", ".join(written[name].bottom)
        rows.append((name, layer.type, bottoms, tops, f"{parameters:,}" if parameters else ""))
    return html_table(caption, ("Layer", "Type", "Bottoms", "Tops", "Parameters"), rows)
