"""`python -m benchmarks`. Nothing here depends on how long anything takes."""

import dataclasses
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import caffe
from benchmarks import BenchmarkError, chart, nets, ours, results
from benchmarks.case import Case
from benchmarks.peers.process import PeerProcess
from benchmarks.program import Program
from support import BUILD, ROOT, run

DEPLOY = """
input: "data" input_shape { dim: [1, 3, 11, 9] }
layer { name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 4 kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 1 } }
layer { name: "norm" type: "BatchNorm" bottom: "a" top: "n"
        batch_norm_param { use_global_stats: true eps: 0.01 } }
layer { name: "scale" type: "Scale" bottom: "n" top: "n"
        scale_param { bias_term: true filler { type: "gaussian" } } }
layer { name: "relu" type: "ReLU" bottom: "n" top: "n" }
layer { name: "b" type: "Convolution" bottom: "n" top: "b"
        convolution_param { num_output: 4 kernel_size: 3 pad: 1 group: 2 bias_term: false } }
layer { name: "sum" type: "Eltwise" bottom: "n" bottom: "b" top: "sum" }
layer { name: "lrn" type: "LRN" bottom: "sum" top: "lrn" lrn_param { local_size: 3 } }
layer { name: "max" type: "Pooling" bottom: "lrn" top: "max"
        pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "ave" type: "Pooling" bottom: "b" top: "ave"
        pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 } }
layer { name: "both" type: "Concat" bottom: "max" bottom: "ave" top: "both" }
layer { name: "fc" type: "InnerProduct" bottom: "both" top: "fc"
        inner_product_param { num_output: 7 } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""


def benchmarks(*arguments, status=0):
    return run("-m", "benchmarks", *arguments, status=status, path=[ROOT])


@pytest.fixture
def deploy(tmp_path):
    (tmp_path / "tiny.prototxt").write_text(DEPLOY)
    return str(tmp_path / "tiny.prototxt")


def test_a_deploy_net_becomes_one_that_learns(deploy):
    net = nets.load(f"{deploy}:6", caffe.TRAIN)
    assert (net.name, net.shape, net.heads, net.classes()) == ("tiny", (6, 3, 11, 9), {"fc": 1}, 7)
    solver = caffe.get_solver('base_lr: 0 lr_policy: "fixed"', net=net.for_training(noise=True))
    solver.step(1)
    assert solver.loss > 0
    assert solver.net.params["norm"][2].data[0] == 1


def test_a_training_net_takes_its_image_size_from_the_deploy_net():
    net = nets.load(f"{ROOT}/models/lenet/train_val.prototxt", caffe.TEST)
    assert (net.name, net.shape, net.layers[-1].name) == ("lenet", (100, 1, 28, 28), "ip2")
    with pytest.raises(BenchmarkError, match="names no file"):
        nets.load("name=absent.prototxt:3", caffe.TEST)


@pytest.mark.parametrize(("job", "passes"), [("training", (2, 3, 3)), ("inference", (1, 1, 1))])
def test_our_side_reports_the_operations_and_the_floor(deploy, tmp_path, monkeypatch, job, passes):
    monkeypatch.setattr("benchmarks.case.ROUND_MS", 1)
    case = Case(f"{deploy}:64", job, None, "CPU", str(tmp_path))
    case.write_files()
    result = ours.measure(Program(BUILD / "tools/caffe"), case, "fp32", peak=(1, 1e9))
    products = (36 * 99, 72 * 99, 7 * 8 * 30)
    assert result.gflop == pytest.approx(2 * 64 * np.dot(passes, products) / 1e9, rel=1e-4)
    assert result.floor_ms == pytest.approx(result.gflop, abs=5e-4)


def test_results_replace_their_own_rows_and_the_chart_takes_the_fastest(tmp_path):
    row = results.Result("GPU", "training", "a<b", 8, "bf16", results.OURS, 9)
    table = tmp_path / "results.tsv"
    results.merge(table, [row, dataclasses.replace(row, runner="peer", ms=6)])
    changes = [{"ms": 4}, {"precision": "fp16", "ms": 3}, {"precision": "fp32", "ms": 1}]
    results.merge(table, [dataclasses.replace(row, **change) for change in changes])
    assert [row.ms for row in results.read(table)] == [4, 6, 3, 1]
    words = list(
        ElementTree.fromstring(chart.draw(chart.comparisons(results.read(table)))).itertext()
    )
    assert {"a<b, batch 8", "2.00x"} <= set(words)

    table.write_text(table.read_text().replace("\t6\t", "\tsix\t"))
    with pytest.raises(BenchmarkError, match=r"results\.tsv:3"):
        results.read(table)


def test_the_committed_chart_is_that_of_the_committed_table(tmp_path):
    benchmarks("compare", "--sides", "--chart=c.svg")
    assert (tmp_path / "c.svg").read_text() == (ROOT / "docs/speed.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["compare", "--infer", "absent.prototxt"], "names no file"),
        (["engines", "--caffe=absent"], "No such file"),
        (["first-result", "--build=absent", "--model=a", "--weights=b", "--shape=1"], "absent/"),
        (["growth", "absent"], "there is no net absent"),
        (["input-pipeline", "absent", "out", "--pytorch=none"], "holds no JPEG"),
        (["interfaces", "--train=absent.prototxt"], "names no file"),
        (["scaling", "absent.prototxt"], "names no file"),
        (["snapshots", "--net=absent.prototxt"], "names no file"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_each_subcommand_reports_a_mistake_in_one_line(arguments, words):
    name, *rest = arguments
    program = [] if name in ("first-result", "snapshots") else [f"--caffe={BUILD}/tools/caffe"]
    errors = benchmarks(name, *program, *rest, status=1).stderr
    assert words in errors.splitlines()[-1]
    assert "Traceback" not in errors


def test_a_peer_runs_in_a_process_of_its_own(deploy):
    pytest.importorskip("torch")
    flags = [f"--caffe={BUILD}/tools/caffe", "--cpu", "--results=r.tsv", "--chart=c.svg"]
    benchmarks("compare", *flags, "--train", deploy, "--sides", "doppio", "pytorch")
    assert [row.runner for row in results.read(Path("r.tsv"))] == [results.OURS, "PyTorch"]
    assert "tiny, batch 1" in Path("c.svg").read_text()


def test_a_peer_waits_for_its_turn_and_its_failure_is_named():
    with PeerProcess("first", leave_marks, "ready", "done") as peer:
        peer.wait_until_ready()
        assert [path.name for path in Path().iterdir()] == ["ready"]
        assert peer.take_turn() == "done"
    failure = pytest.raises(BenchmarkError, match="second ended with status 1")
    with PeerProcess("second", leave_marks, "no/folder", "") as peer, failure:
        peer.take_turn()


def leave_marks(wait_for_turn, before, after):
    Path(before).touch()
    wait_for_turn()
    Path(after).touch()
    return after


def test_every_interface_is_timed(deploy):
    flags = [f"--caffe={BUILD}/tools/caffe", "--rounds=1", "--train", deploy, "--infer", deploy]
    rows = re.findall(
        r"(?m)^\| (`.*) \| \S+ \(\+\d+%\) \|$", benchmarks("interfaces", *flags).stdout
    )
    assert {"`caffe train`", "`solver.fit`", "`caffe_predictor_run`", "`net(x)`"} < set(rows)


def test_snapshots_are_timed_and_leave_no_files(deploy):
    report = benchmarks("snapshots", f"--net={deploy}", "--steps=2").stdout
    assert re.fullmatch(r"tiny: 2 steps take \S+ ms, and \S+ ms with a snapshot; .*\n", report)
    assert [path.name for path in Path().iterdir()] == ["tiny.prototxt"]


def test_other_runtimes_are_raced_on_the_same_model(deploy):
    pytest.importorskip("onnxruntime")
    run(BUILD / "tools/caffe", "export", "--model", deploy, "--output", "tiny.onnx")
    report = benchmarks("runtimes", "tiny.onnx").stdout
    assert re.fullmatch(r"tiny.onnx, batch 1: doppio \S+ ms, onnxruntime .*; speedup \S+\n", report)
