"""Writes the stand-in for ImageNet's mean image: each channel's mean at every pixel."""

import sys
from pathlib import Path

import numpy as np

BGR_MEANS = (104.00698793, 116.66876762, 122.67891434)

if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.tile(np.reshape(BGR_MEANS, (3, 1, 1)), (1, 256, 256)))
