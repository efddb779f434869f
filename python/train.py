#!/usr/bin/env python3
"""Trains on several GPUs, with a forked process for each.

`caffe.train` does the same in one call. This spells the steps out, for scripts that add their own.
"""

import argparse
import multiprocessing
import signal
import sys
from multiprocessing.connection import wait

import caffe
from caffe._command_line import run

GRACE_SECONDS = 10


class LayerClock:
    """Logs each layer's times in the iterations that are displayed. It runs layer by layer."""

    def __init__(self, solver: caffe.Solver) -> None:
        self.solver = solver
        self.names = list(solver.net.layer_dict)
        self.timers = {way: [caffe.Timer() for _ in self.names] for way in ("forward", "backward")}
        for way, timers in self.timers.items():
            getattr(solver.net, f"before_{way}")(lambda layer, at=timers: at[layer].start())
            getattr(solver.net, f"after_{way}")(lambda layer, at=timers: at[layer].stop())
        solver.add_callback(on_gradients_ready=self.report)

    def report(self) -> None:
        every = self.solver.param.display
        if every <= 0 or self.solver.iter % every != 0:
            return
        for way, timers in self.timers.items():
            for name, timer in zip(self.names, timers, strict=True):
                caffe.log(f"{name:>24} {way:<8} {timer.ms:9.3f} ms")


def train_one_rank(flags: argparse.Namespace, uid: bytes, rank: int) -> None:
    caffe.set_solver_rank(rank)
    caffe.set_solver_count(len(flags.gpus))
    caffe.set_multiprocess(True)
    caffe.set_device(flags.gpus[rank])
    caffe.set_mode_gpu()
    solver = caffe.get_solver(flags.solver)
    for net in (solver.net, *solver.test_nets):
        net.set_lean()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: solver.stop())
    if rank == 0 and not (flags.resume and solver.resume()) and flags.snapshot:
        solver.restore(flags.snapshot)

    ranks = caffe.NCCL(solver, uid)
    ranks.bcast()
    solver.add_callback(ranks)
    if flags.timing and rank == 0:
        LayerClock(solver)
    solver.solve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solver", required=True, help="the solver's prototxt")
    parser.add_argument("--snapshot", help="a solver state to resume from")
    parser.add_argument("--resume", action="store_true", help="go on from the newest snapshot")
    parser.add_argument("--gpus", type=int, nargs="+", default=[0], help="default: 0")
    parser.add_argument("--timing", action="store_true", help="log the time of each layer")
    flags = parser.parse_args()
    caffe.init_log(to_stderr=True)
    caffe.log(f"Using GPUs {', '.join(map(str, flags.gpus))}")

    uid = caffe.NCCL.new_uid()
    fork = multiprocessing.get_context("fork")
    children = [
        fork.Process(target=run, args=(lambda rank=rank: train_one_rank(flags, uid, rank),))
        for rank in range(len(flags.gpus))
    ]
    for child in children:
        child.start()
    # One rank's wish stops them all.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: children[0].terminate())

    while (alive := [child for child in children if child.is_alive()]) and not any(
        child.exitcode for child in children
    ):
        wait([child.sentinel for child in alive])
    for child in children:
        child.join(GRACE_SECONDS)
        child.kill()
    if failed := [rank for rank, child in enumerate(children) if child.exitcode != 0]:
        sys.exit(f"train.py: training has failed in ranks {failed}")


if __name__ == "__main__":
    main()
