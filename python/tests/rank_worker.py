"""Usage: rank_worker.py GPUS SOLVER...

Trains each solver by BVLC Caffe's protocol, and has every rank save its own weights. GPUS is a list
such as 0,0, for forked ranks, or "cpu" under mpirun. It also holds the tests' Python layers.
"""

import multiprocessing
import os
import sys
import time

import caffe


class Copy(caffe.Layer):
    """`param_str` may name a rank that hangs in its 30th pass."""

    def setup(self, bottom, top):
        self.passes = 0

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.passes += 1
        if self.param_str == str(caffe.solver_rank()) and self.passes == 30:
            time.sleep(1000)
        top[0].data[...] = bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff


def train(files, uids, gpus, rank):
    if not caffe.use_launcher_rank():
        caffe.set_device(gpus[rank])
        caffe.set_mode_gpu()
        caffe.set_solver_count(len(gpus))
        caffe.set_solver_rank(rank)
        caffe.set_multiprocess(True)
    rank = caffe.solver_rank()
    caffe.log(f"rank {rank} is process {os.getpid()}")
    for file, uid in zip(files, uids, strict=True):
        solver = caffe.get_solver(file)
        if rank == 0 and "watched" in file:
            solver.add_callback(lambda: None, lambda: None)
            solver.net.before_forward(lambda layer: None)
        nccl = caffe.NCCL(solver, uid)
        nccl.bcast()
        solver.add_callback(nccl)
        if solver.param.layer_wise_reduce:
            solver.net.after_backward(nccl)
        try:
            if "by_hand" in file:
                step_by_hand(solver)
            else:
                solver.step(solver.param.max_iter)
        except KeyboardInterrupt:
            caffe.log(f"rank {rank} was interrupted")
        caffe.log(f"rank {rank} ended at {solver.iter}")
        caffe.log(f"rank {rank} last tested {solver.test_nets[0].blobs['label'].data.tolist()}")
        solver.net.save(f"{solver.param.snapshot_prefix}.rank{rank}")


def step_by_hand(solver):
    for _ in range(solver.param.max_iter):
        solver.net.clear_param_diffs()
        solver.net.forward()
        solver.net.backward()
        solver.apply_update()


def main():
    files = sys.argv[2:]
    uids = [caffe.NCCL.new_uid() for _ in files]
    if sys.argv[1] == "cpu":
        return train(files, uids, [], None)
    gpus = [int(gpu) for gpu in sys.argv[1].split(",")]
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=train, args=(files, uids, gpus, rank)) for rank in range(len(gpus))
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    return int(any(rank.exitcode for rank in ranks))


if __name__ == "__main__":
    sys.exit(main())
