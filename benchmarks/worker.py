"""The process of one peer on one case. `turns.py` starts it, and says when it may go on."""

import dataclasses
import functools
import json
import socket
import sys

import caffe

from .case import Case
from .nets import BenchmarkError

WARM_UP_STEPS = 4  # torch.compile records its CUDA graphs in the second and third.


def main(channel: str, peer: str, precision: str, case_json: str) -> None:
    case = Case(**json.loads(case_json))
    boss = socket.socket(fileno=int(channel))

    @functools.cache  # Each point is waited at once.
    def wait_at(point: str) -> None:
        boss.send(json.dumps(point).encode())
        if not boss.recv(1):
            sys.exit("the benchmark has ended")

    if peer in ("torch.compile", "pytorch"):
        from . import torch_peer

        compile_it = peer == "torch.compile"
        contender = torch_peer.prepare(case, precision, compile_it, lambda: wait_at("compiled"))
    else:
        from . import inference_peers

        prepare = inference_peers.opencv if peer == "opencv" else inference_peers.onnx_runtime
        contender = prepare(case)
        wait_at("compiled")
    contender.mean_ms(WARM_UP_STEPS)
    wait_at("warm")
    ms = contender.median_ms()
    result = case.result(contender.name, precision, ms, contender.peak_bytes() >> 20)
    boss.send(json.dumps([dataclasses.asdict(result), contender.version]).encode())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (BenchmarkError, caffe.Error) as error:
        sys.exit(str(error))
