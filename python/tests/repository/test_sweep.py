"""`python -m benchmarks sweep`. Nothing here depends on how long anything takes."""

import re

from benchmarks.commands import sweep
from benchmarks.layer_cases import CASES, LEFT_OUT, LayerCase
from benchmarks.program import Program
from support import BUILD, ROOT, run

CAFFE = BUILD / "tools/caffe"


def test_each_layer_type_is_swept_or_has_a_reason_not_to_be():
    # In a process of its own, since other tests register types.
    listing = run("-c", "import caffe; print(*caffe.layer_type_list())").stdout
    assert sorted([*CASES, *LEFT_OUT]) == sorted(listing.split())


def test_every_type_runs_and_the_worst_cases_come_first():
    flags = "--large", "2000", "--draws", "1", "--peak", "0.1", "10", "--top", "1000"
    report = run("-m", "benchmarks", "sweep", "--caffe", CAFFE, *flags, path=[ROOT]).stdout
    worst = re.findall(r"(?m)^(\w+) on .*\n +([\d.]+) ", report)
    ratios = [float(ratio) for _, ratio in worst]
    assert ratios == sorted(ratios, reverse=True)
    assert {"Convolution", "LSTM", "Pooling", "SoftmaxWithLoss"} <= {kind for kind, _ in worst}


def test_a_seed_gives_a_type_the_same_cases_whatever_else_is_drawn():
    alone = sweep.draw_trials(["Concat"], 5, 4, sweep.CPU)
    assert alone == sweep.draw_trials(["Crop", "Concat"], 5, 4, sweep.CPU)[4:]
    assert alone != sweep.draw_trials(["Concat"], 6, 4, sweep.CPU)


def test_a_case_that_fails_is_named_and_the_others_still_run():
    good = sweep.Trial("Softmax", LayerCase(((2, 5, 3, 3),)))
    bad = sweep.Trial("Eltwise", LayerCase(((2, 5, 3, 3), (2, 4, 3, 3))))
    *steps, failure = sweep.time_trials(Program(CAFFE, ("--iterations=1",)), [good, bad])
    assert {step.name[:3] for step in steps if step.trial == good} == {"fwd", "bwd"}
    assert failure.startswith("Eltwise on 2x5x3x3 2x4x3x3\n")
    assert "same shape" in failure
