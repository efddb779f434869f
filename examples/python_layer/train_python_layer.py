#!/usr/bin/env python3
"""Fits a line of slope 3 with the layers of regression_layers.py."""

import argparse
from pathlib import Path

import caffe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    if parser.parse_args().gpu:
        caffe.set_mode_gpu()

    solver = caffe.get_solver(Path(__file__).with_name("solver.prototxt"))
    solver.solve()
    print(f"slope: {solver.net.params['line'][0].data.item():.3f}")


if __name__ == "__main__":
    main()
