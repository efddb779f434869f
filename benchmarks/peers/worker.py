"""The process of one peer on one case. The scheduler starts it, and says when it may go on."""

import dataclasses
import functools
import json
import socket
import sys

import caffe

from .. import BenchmarkError
from ..case import Case

WARM_UP_STEPS = 4  # torch.compile records its CUDA graphs in the second and third.


def main(channel: str, peer: str, precision: str, case_json: str) -> None:
    case = Case(**json.loads(case_json))
    scheduler = socket.socket(fileno=int(channel))

    @functools.cache  # Each point is waited at once.
    def wait_at(point: str) -> None:
        scheduler.send(json.dumps(point).encode())
        if not scheduler.recv(1):
            sys.exit("the benchmark has ended")

    if peer in ("torch.compile", "pytorch"):
        from . import pytorch

        compile_it = peer == "torch.compile"
        runner = pytorch.prepare(case, precision, compile_it, lambda: wait_at("compiled"))
    else:
        from . import inference

        prepare = inference.opencv if peer == "opencv" else inference.onnx_runtime
        runner = prepare(case)
        wait_at("compiled")
    runner.mean_ms(WARM_UP_STEPS)
    wait_at("warm")
    ms = runner.median_ms()
    result = case.result(runner.name, precision, ms, runner.peak_bytes() >> 20)
    scheduler.send(json.dumps([dataclasses.asdict(result), runner.version]).encode())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (BenchmarkError, caffe.Error) as error:
        sys.exit(str(error))
