"""`caffe doctor`, `caffe explain` and `caffe verify`."""

import re
from pathlib import Path

import pytest

import caffe
from support import BUILD, ONE_WEIGHT, ROOT, run

CAFFE = BUILD / "tools/caffe"
TESTS = ROOT / "python/tests"

BLOCK = """
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 4 dim: 16 dim: 8 dim: 8 } } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "a"
        convolution_param { num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
layer { name: "bn" type: "BatchNorm" bottom: "a" top: "a" }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "x" top: "b" }
layer { name: "relu" type: "ReLU" bottom: "b" top: "b" }
layer { name: "drop" type: "Dropout" bottom: "b" top: "b" }
layer { name: "norm" type: "MVN" bottom: "b" top: "c" }
"""
LOSS = 'layer { name: "loss" type: "Reduction" bottom: "c" top: "loss" loss_weight: 1 }'


def python_layer(name):
    return f"""layer {{ name: "own" type: "Python" bottom: "c" top: "d"
               python_param {{ module: "sample_layers" layer: "{name}" param_str: "2" }} }}"""


@pytest.fixture
def flags(device):
    return ["--gpu=0"] if device == "gpu" else []


def command(name, net, *flags, status=0):
    Path("net.prototxt").write_text(net)
    return run(CAFFE, name, "--model=net.prototxt", *flags, status=status, path=[TESTS])


def steps_of(report):
    """The cells of each row of `caffe explain`, by the headings."""
    heading, *rows = report.split("\n\n")[1].splitlines()
    names = re.split(r" {2,}", heading)
    steps = []
    for row in rows:
        cells = re.split(r" {2,}", row)
        if not cells[names.index("slow")].startswith("["):
            cells.insert(names.index("slow"), "")
        steps.append(dict(zip(names, cells, strict=False)))
    return steps


def test_doctor_runs_without_a_gpu_and_says_why_there_is_none(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    report = run(CAFFE, "doctor", "--precision=bf16", "--engine=caffe").stdout
    assert re.search(r"^No GPU: .*(driver|CUDA)", report, re.MULTILINE)
    assert all(name in report for name in ("CUDA", "cuDNN", "NCCL", "oneDNN", "libjpeg"))
    assert "; threads 1," in report
    assert "precision bf16, engine caffe" in report
    assert "Warning: CUDA_LAUNCH_BLOCKING=1" in report


def test_doctor_names_the_gpu_and_its_code(gpu):
    assert re.search(r"Card 0: .*; runs (machine code|PTX) for \d+\.\d", caffe.doctor())


def test_doctors_lines_head_the_logs(flags):
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 1 snapshot_after_train: false'
    )
    timed = command("time", ONE_WEIGHT, "--iterations=1", *flags).stderr
    trained = run(CAFFE, "train", "--solver=solver.prototxt", *flags).stderr
    for log in (timed, trained):
        head = log[: log.index("Initializing")]
        assert f"] {caffe.doctor().splitlines()[0]}\n" in head
        assert "] Libraries: " in head
        assert ("] Card 0: " in head) == bool(flags)


def test_explain_names_the_layers_that_fuse_in_inference(flags):
    report = command("explain", BLOCK, *flags).stdout
    assert "in TEST, forward, on" in report
    products = [step for step in steps_of(report) if step["step"] == "Convolution"]
    assert [step["layers"] for step in products] == ["conv + bn + scale + sum + relu"]
    assert products[0]["precision"] == "fp32"
    assert "No step is needed for x, drop." in report


def test_explain_names_the_layers_that_fuse_in_training_and_adds_up_memory(flags):
    report = command("explain", BLOCK + LOSS, *flags).stdout
    steps = steps_of(report)
    fused = [step["step"] for step in steps if step["layers"] == "bn + scale + sum + relu"]
    assert fused == ["Normalize", "NormalizeGrad"]
    *parts, total = (float(line.split()[-1]) for line in report.splitlines()[-5:])
    assert total == pytest.approx(sum(parts), abs=0.003)
    live = max(float(step["live MB"]) for step in steps if step["live MB"] != "-")
    one_blob = 4 * 16 * 8 * 8 * 4 / 1e6
    assert 2 * one_blob < live <= parts[0]


def test_explain_says_why_steps_are_slow():
    ranking = 'layer { name: "best" type: "ArgMax" bottom: "x" top: "best" }'
    report = command("explain", BLOCK + python_layer("Gain") + ranking).stdout
    steps = steps_of(report)
    own = next(step for step in steps if step["layers"] == "own")
    assert f"{own['slow']} runs itself" in report
    plain = next(step for step in steps if step["engine"] == "reference")
    assert f"{plain['slow']} no tuned kernel" in report


def test_explain_names_precisions_and_engines(gpu):
    report = command("explain", BLOCK, "--gpu=0", "--precision=fp16", "--engine=caffe").stdout
    product = next(step for step in steps_of(report) if step["step"] == "Convolution")
    assert (product["engine"], product["precision"]) == ("caffe", "fp16")


def test_verify_passes_a_shipped_net(flags):
    model = ROOT / "models/resnet14/deploy.prototxt"
    report = run(CAFFE, "verify", f"--model={model}", "--phase=TRAIN", "--batch=2", *flags).stdout
    assert report.endswith("PASSED: every error is within its bound.\n")


def test_verify_names_a_faulty_python_layer_and_fails(flags):
    net = BLOCK + python_layer("WrongOnOneEngine")
    done = command("verify", net, "--engine=caffe", "--against=cpu,auto", *flags, status=1)
    assert 'FAILED first in layer "own" (Python), backward' in done.stdout
    assert re.search(r'^E.*layer "own"', done.stderr, re.MULTILINE)
    command("verify", net, "--engine=caffe", "--against=cpu,auto", "--inference", *flags)


def test_verify_says_what_it_could_not_compare():
    report = command("verify", BLOCK + python_layer("OwnNoise")).stdout
    assert re.search(r"^own .* draws its own random numbers", report, re.MULTILINE)
    assert "The plans were not compared" in report


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--against=tpu", '--against: "tpu" is not cpu, gpu'),
        ("--against=cpu,fp16", "fp16 needs a GPU"),
        ("--batch=-1", "--batch is -1"),
        ("--weights=missing.caffemodel", "missing.caffemodel"),
    ],
)
def test_verify_refuses_wrong_flags(flag, words):
    assert words in command("verify", BLOCK, flag, status=1).stderr
