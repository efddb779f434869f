"""Draws a NetParameter, with pydot and Graphviz: layers as boxes, blobs as octagons."""

import os
import pathlib
import shutil
from typing import Any

from ._definitions import is_in_phase, read_window
from ._errors import Error
from ._files import write_whole
from ._optional import need
from ._sources import Path, read_net
from .proto import caffe_pb2

_CONVOLUTIONS = ("Convolution", "Deconvolution")
_COLOURS = {
    "Convolution": "#FF5050",
    "Deconvolution": "#FF5050",
    "Pooling": "#FF9900",
    "InnerProduct": "#CC33FF",
}
# Scripts restyle their drawings by changing these.
LAYER_STYLE_DEFAULT = {"shape": "box", "style": "filled", "fillcolor": "#6495ED"}
NEURON_LAYER_STYLE = {"shape": "box", "style": "filled", "fillcolor": "#90EE90"}
BLOB_STYLE = {"shape": "octagon", "style": "filled", "fillcolor": "#E0E0E0"}


# Graphviz reads entities such as &lt; in any string, and would pass control characters on to SVG.
_ESCAPES = str.maketrans(
    {"\\": "\\\\", '"': r"\"", "&": "&amp;"} | dict.fromkeys(map(chr, range(32)), " ")
)


def _quoted(*lines: str | bytes, separator: str = r"\n") -> str:
    """A DOT string, in which nothing of the text is markup. A name that is not UTF-8 is bytes."""
    texts = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in lines)
    return f'"{separator.join(text.translate(_ESCAPES) for text in texts)}"'


def describe_window(layer: caffe_pb2.LayerParameter) -> list[str]:
    """The kernel size, stride and pad of a convolution or pooling; nothing for other layers."""
    if layer.type not in (*_CONVOLUTIONS, "Pooling"):
        return []
    if layer.pooling_param.global_pooling:
        return ["global"]
    try:
        window = read_window(layer)
    except Error as error:  # A net with mistakes can be drawn too.
        return [str(error)]
    sizes = ("x".join(map(str, each if len(set(each)) > 1 else each[:1])) for each in window)
    names = ("kernel size", "stride", "pad")
    return [f"{name}: {size}" for name, size in zip(names, sizes, strict=False)]


def get_pooling_types_dict() -> dict[int, str]:
    """The name of each pooling method, by its number."""
    return {number: name for name, number in caffe_pb2.PoolingParameter.PoolMethod.items()}


def choose_color_by_layertype(layertype: str) -> str:
    """The fill colour of a layer, as "#RRGGBB"."""
    return _COLOURS.get(layertype, LAYER_STYLE_DEFAULT["fillcolor"])


def get_edge_label(layer: caffe_pb2.LayerParameter) -> str:
    """What is written beside a layer's tops: its batch size, or its number of outputs."""
    if layer.type == "Data":
        return f"Batch {layer.data_param.batch_size}"
    if layer.type in _CONVOLUTIONS:
        return str(layer.convolution_param.num_output)
    if layer.type == "InnerProduct":
        return str(layer.inner_product_param.num_output)
    return '""'


def get_layer_lr_mult(layer: caffe_pb2.LayerParameter) -> tuple[float | None, float | None]:
    """The `lr_mult` of a layer's weights and of its bias; None where the layer has no `param`."""
    weights, bias, *_ = [spec.lr_mult for spec in layer.param] + [None, None]
    return weights, bias


def get_layer_label(
    layer: caffe_pb2.LayerParameter, rankdir: str, display_lrm: bool = False
) -> str:
    """A layer's name, type and window as a DOT string; on one line if the graph runs vertically."""
    kind = layer.type
    if kind == "Pooling":
        kind = f"{get_pooling_types_dict()[layer.pooling_param.pool]} {kind}"
    lines = [layer.name, f"({kind})", *describe_window(layer)]
    if display_lrm and layer.param:
        lines.append("lr_mult: " + ", ".join(f"{spec.lr_mult:g}" for spec in layer.param))
    return _quoted(*lines, separator=" " if rankdir in ("TB", "BT") else r"\n")


def get_pydot_graph(
    caffe_net: caffe_pb2.NetParameter,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    """The net as a pydot.Dot.

    Args:
        rankdir: Where the graph runs: "LR", "RL", "TB" or "BT".
        phase: Leaves out the layers of the other phase.
        display_lrm: Shows each layer's `lr_mult`.
    """
    if rankdir not in ("LR", "RL", "TB", "BT"):
        raise ValueError(f"rankdir is {rankdir!r}; use LR, RL, TB or BT")
    pydot = need("pydot", "pydot", "caffe.draw")
    net = read_net(caffe_net)
    graph = pydot.Dot(_quoted(net.name or "Net"), graph_type="digraph", rankdir=rankdir)
    blob_nodes: dict[str, str] = {}

    def blob_node(name: str) -> str:
        if name not in blob_nodes:
            blob_nodes[name] = f"blob{len(blob_nodes)}"
            graph.add_node(pydot.Node(blob_nodes[name], label=_quoted(name), **BLOB_STYLE))
        return blob_nodes[name]

    for index, layer in enumerate(net.layer):
        if phase is not None and not is_in_phase(layer, phase):
            continue
        node = f"layer{index}"
        style = LAYER_STYLE_DEFAULT | {"fillcolor": choose_color_by_layertype(layer.type)}
        if len(layer.top) == 1 and list(layer.top) == list(layer.bottom):
            style = NEURON_LAYER_STYLE
        label = get_layer_label(layer, rankdir, display_lrm)
        graph.add_node(pydot.Node(node, label=label, **style))
        for bottom in layer.bottom:
            graph.add_edge(pydot.Edge(blob_node(bottom), node))
        for top in layer.top:
            edge_label = get_edge_label(layer) if label_edges else '""'
            graph.add_edge(pydot.Edge(node, blob_node(top), label=edge_label))
    return graph


def draw_net(
    caffe_net: caffe_pb2.NetParameter,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """The content of an image file of the type `ext`. "gv" and "raw" need no Graphviz."""
    graph = get_pydot_graph(caffe_net, rankdir, phase=phase, display_lrm=display_lrm)
    if ext in ("gv", "raw"):
        return str(graph.to_string()).encode()
    if ext not in graph.formats:
        raise ValueError(f"cannot draw a {ext!r} file; use png, svg, pdf or gv, among others")
    if shutil.which("dot") is None:
        raise FileNotFoundError("drawing needs Graphviz's program `dot`; install graphviz")
    return bytes(graph.create(format=ext, encoding="utf-8"))


def draw_net_to_file(
    caffe_net: caffe_pb2.NetParameter,
    filename: Path,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """Draws the net into a file, whose extension chooses the format."""
    path = pathlib.Path(os.fsdecode(filename))
    write_whole(path, draw_net(caffe_net, rankdir, path.suffix[1:].lower(), phase, display_lrm))
