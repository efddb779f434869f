"""Nets to and from ONNX: what `caffe export` and `caffe import` do. It needs the onnx package.

caffe.onnx.export_net("deploy.prototxt", "weights.caffemodel").save_onnx("net.onnx")
caffe.onnx.import_net("resnet18.onnx").save_caffe("deploy.prototxt", "weights.caffemodel")
"""

from .._optional import need

need("onnx", "onnx", "Converting to or from ONNX")

from ._conversion import Conversion, ConversionError, ConversionWarning
from ._export import export_net
from ._import import import_net

__all__ = ["Conversion", "ConversionError", "ConversionWarning", "export_net", "import_net"]
