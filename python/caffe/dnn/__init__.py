"""What scripts took from OpenCV 4's `cv2.dnn` to run Caffe models, under the same names.

from caffe import dnn

net = dnn.readNetFromCaffe("deploy.prototxt", "weights.caffemodel")
net.setInput(dnn.blobFromImage(image, 1.0, (300, 300), (104, 177, 123)))
detections = net.forward()
"""

from ._boxes import NMSBoxes
from ._images import blobFromImage, blobFromImages, imagesFromBlob
from ._net import DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16, Layer, Net, readNet, readNetFromCaffe

DNN_BACKEND_DEFAULT, DNN_BACKEND_INFERENCE_ENGINE, DNN_BACKEND_OPENCV, DNN_BACKEND_CUDA = 0, 2, 3, 5
DNN_TARGET_CPU, DNN_TARGET_OPENCL, DNN_TARGET_OPENCL_FP16 = 0, 1, 2

__all__ = [
    "DNN_BACKEND_CUDA",
    "DNN_BACKEND_DEFAULT",
    "DNN_BACKEND_INFERENCE_ENGINE",
    "DNN_BACKEND_OPENCV",
    "DNN_TARGET_CPU",
    "DNN_TARGET_CUDA",
    "DNN_TARGET_CUDA_FP16",
    "DNN_TARGET_OPENCL",
    "DNN_TARGET_OPENCL_FP16",
    "Layer",
    "NMSBoxes",
    "Net",
    "blobFromImage",
    "blobFromImages",
    "imagesFromBlob",
    "readNet",
    "readNetFromCaffe",
]
