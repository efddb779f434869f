"""`caffe finetune`."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import caffe
import fake_gpus
from project import replace
from run_support import folder_contents, saved_iterations
from support import BUILD, ROOT, assert_close, random, run
from zoo_support import (
    BODY,
    COLOURS,
    DEPLOY,
    INPUT,
    classified,
    command,
    refusal,
    write_image,
    write_model,
    write_photos,
)

PROGRAM = BUILD / "tools/caffe"
FINETUNE = ("finetune", "--from", "model", "--data", "photos")
QUICK = (*FINETUNE, "--cpu", "--epochs", 2)
PREPARE = (*QUICK, "--prepare_only")


@pytest.fixture(autouse=True)
def pretrained(fresh_state, monkeypatch):
    monkeypatch.setenv("CAFFE_PROGRAM", str(PROGRAM))
    write_photos()
    return write_model()


def result(weights="weights.caffemodel"):
    return caffe.Net("finetuned/deploy.prototxt", caffe.TEST, weights=f"finetuned/{weights}")


def lines(name):
    return Path("finetuned", name).read_text(encoding="utf-8").splitlines()


def test_it_learns_and_classify_agrees_with_its_test(capfd, device):
    command(*FINETUNE, "--base_lr", 0.01, "--cpu" if device == "cpu" else "--gpu=0")
    assert "Accuracy on 3 held-out images: 1.0000" in capfd.readouterr().out
    assert lines("labels.txt") == sorted(COLOURS)
    assert len(lines("train.txt")) == 12
    assert not set(lines("train.txt")) & set(lines("val.txt"))

    net = caffe.Net("finetuned/train_val.prototxt", "finetuned/weights.caffemodel", caffe.TEST)
    tested = result()
    tested.blobs["data"].reshape(3, 3, 8, 8)
    wanted = tested.forward(data=net.forward(["data"])["data"])["prob"].max(axis=1)
    held_out = ["photos/" + line.split('"')[1] for line in lines("val.txt")]
    os.rename("finetuned", "moved")
    rows = classified(capfd, "--model", "moved", *held_out)
    assert [name for _, _, name in rows] == sorted(COLOURS)
    assert_close([probability for _, probability, _ in rows], wanted, 1e-4)
    solver = Path("moved/solver.prototxt")
    solver.write_text(solver.read_text().replace('net: "', 'net: "../finetuned/'))
    assert "moved or copied" in refusal("finetune", "--resume", "--output", "moved")


@pytest.mark.parametrize("classes", [3, 5])
def test_only_the_head_starts_afresh_even_if_it_fits(pretrained, classes):
    for extra in range(3, classes):
        write_image(f"photos/{extra}/a.png")
    command(*PREPARE)
    start = result("snapshots/start.caffemodel")
    for name in ("conv", "bn", "bn_scale"):
        for ours, theirs in zip(start.params[name], pretrained.params[name], strict=True):
            assert (ours.data == theirs.data).all()
    assert start.params["fc"][0].data.shape == (classes, 6)
    assert 0 < abs(start.params["fc"][0].data).max() < 0.1
    assert "not trained yet" in refusal("classify", "--model", "finetuned", "photos")


@pytest.mark.parametrize("freeze", [False, True])
def test_freeze_keeps_all_but_the_head(freeze):
    command(*QUICK, *["--freeze"] * freeze)
    start, end = result("snapshots/start.caffemodel"), result()
    same = {n for n in end.params if (end.params[n][0].data == start.params[n][0].data).all()}
    assert same == ({"conv", "bn", "bn_scale"} if freeze else set())


def test_random_weights_need_no_file_and_change_nothing_else():
    command(*PREPARE)
    solver, net = lines("solver.prototxt"), lines("train_val.prototxt")
    os.rename("finetuned", "first")
    Path("model/tiny.caffemodel").unlink()
    command(*QUICK, "--random_weights")
    assert lines("solver.prototxt") == [line for line in solver if not line.startswith("weights")]
    assert lines("train_val.prototxt") == net
    assert result().params["conv"][0].data.std() > 0.1


def test_an_earlier_run_is_never_overwritten():
    command(*QUICK)
    before = folder_contents("finetuned")
    assert "holds an earlier run" in refusal(*QUICK)
    assert "not an empty folder" in refusal(*QUICK, "--output", "model")
    command(*QUICK, "--resume")
    after = folder_contents("finetuned")
    assert after.pop("train.log").startswith(before.pop("train.log"))
    assert after.pop("curves.svg") and before.pop("curves.svg")
    assert after == before


def test_edited_prototxts_run_from_any_folder(capfd, monkeypatch):
    command(*QUICK)
    replace("finetuned/solver.prototxt", "max_iter: 2", "max_iter: 6")
    replace("finetuned/solver.prototxt", 'snapshot_best: "accuracy"', "")
    with monkeypatch.context() as patch:
        patch.chdir("photos")
        run(PROGRAM, "train", "--solver", "../finetuned/solver.prototxt")
    command("classify", "--model", "finetuned", "photos/red")
    assert "run_iter_6.caffemodel is newer" in capfd.readouterr().err
    command("finetune", "--resume")
    last = Path("finetuned/snapshots/run_iter_6.caffemodel")
    assert Path("finetuned/weights.caffemodel").read_bytes() == last.read_bytes()


def test_the_cpu_flag_overrides_the_device_of_a_prepared_run(capfd):
    command(*PREPARE)
    on_gpu = 'solver_mode: GPU device_id: 99 precision: "fp16"'
    replace("finetuned/solver.prototxt", "solver_mode: CPU", on_gpu)
    command("finetune", "--resume", "--cpu")
    assert "Accuracy on 3 held-out images" in capfd.readouterr().out
    command("classify", "--cpu", "--model", "finetuned", "photos/red")


@fake_gpus.needs_fake_gpus
@pytest.mark.parametrize(("flags", "written"), [([], "bf16"), (["--precision=fp32"], "fp32")])
def test_a_gpu_gets_half_precision_without_being_used(flags, written, tmp_path):
    words = [sys.executable, "-m", "caffe", *FINETUNE, "--prepare_only", *flags]
    with fake_gpus.start(words, tmp_path) as job:
        job.wait()
    assert f'precision: "{written}"' in lines("solver.prototxt")
    assert not any(map(fake_gpus.gpus_used, fake_gpus.logs(tmp_path)))


def test_a_stopped_run_saves_and_resumes():
    command(*PREPARE)
    replace("finetuned/solver.prototxt", "max_iter: 2", "max_iter: 99999999")
    words = [sys.executable, "-m", "caffe", "finetune", "--resume"]
    environment = dict(os.environ, PYTHONPATH=ROOT / "python")
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as job:
        while job.poll() is None and not list(Path("finetuned/snapshots").glob("*.solverstate")):
            time.sleep(0.02)
        job.send_signal(signal.SIGTERM)
        assert "run: caffe finetune --resume --output finetuned" in job.communicate()[1]
    assert not Path("finetuned/weights.caffemodel").exists()
    reached = max(saved_iterations("finetuned/snapshots"))
    replace("finetuned/solver.prototxt", "99999999", str(reached + 1))
    command("finetune", "--resume")
    assert Path("finetuned/weights.caffemodel").exists()


def test_odd_files_are_used_or_listed(capfd):
    used = ["red/grey.png", "red/alpha.png", "red/deep/er/CMYK.JPG", 'red/"q" 7.bmp', "lone/a.png"]
    for name, mode in zip(used, ("L", "RGBA", "CMYK", "P", "RGB"), strict=True):
        write_image(f"photos/{name}", mode=mode)
    for name in ("red/a.gif", "red/line\nbreak.png", "loose.png", "red/.hidden.png"):
        write_image(f"photos/{name}")
    Path("photos/red/notes.txt").write_text("notes")
    Path("photos/blå 1/cut.png").write_bytes(Path("photos/loose.png").read_bytes()[:99])
    Path("photos/red/loop").symlink_to(".")
    Path("photos/red/gone.png").symlink_to("nowhere")
    Path("photos/empty").mkdir()
    command(*QUICK)
    warnings = capfd.readouterr().err
    assert "photos/empty has no readable image" in warnings
    assert "photos/lone has one image" in warnings
    assert lines("labels.txt") == sorted([*COLOURS, "lone"])
    listed = lines("train.txt") + lines("val.txt")
    assert len(listed) == 15 + len(used)
    skipped = ["a.gif", "line\\nbreak.png", "loose.png", "notes.txt", "cut.png", "gone.png"]
    assert len(lines("skipped.txt")) == len(skipped)
    assert all(name in "".join(lines("skipped.txt")) for name in skipped)


def test_a_folder_that_is_split_already_is_recognised():
    write_photos("set/train")
    write_image("set/val/red/a.png")
    command(*PREPARE, "--data", "set")
    assert (len(lines("train.txt")), lines("val.txt")) == (15, ["red/a.png 2"])
    command(*PREPARE, "--data", "set/train", "--val_data", "set/val", "--output", "other")
    assert Path("other/val.txt").read_text().splitlines() == lines("val.txt")


def test_without_validation_all_images_train(capfd):
    command(*QUICK, "--val_share", 0)
    assert len(lines("train.txt")) == len(classified(capfd, "--model", "finetuned", "photos")) == 15


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "there is no nowhere"),
        (["--data", "photos/red"], "holds no folders"),
        (["--data", "."], "two classes with images are needed"),
        (["--val_data", "."], "is a class that photos has no images of"),
        (["--val_share", "1"], "less than 1"),
        (["--epochs", "0"], "whole number from 1"),
        (["--head", "relu"], 'no Convolution or InnerProduct named "relu"'),
        (["--weights", "nothing"], "nothing"),
        (["--from", "net.onnx"], "caffe import"),
        (["--output", "a,b"], "has a comma"),
    ],
)
def test_a_refusal_writes_nothing(flags, message):
    assert message in refusal(*QUICK, *flags)
    assert sorted(os.listdir()) == ["model", "photos"]


def test_an_rgb_net_computes_the_same_from_bgr(pretrained):
    Path("net.prototxt").write_text(INPUT + BODY.replace("num_output: 5", "num_output: 3"))
    weights = "model/tiny.caffemodel"
    command(*QUICK, "--from=net.prototxt", "--weights", weights, "--transform=torch", "--freeze")
    rgb = random(1, 3, 8, 8)
    features = result().forward(["pool"], bgr=rgb[:, ::-1])["pool"]
    assert_close(features, pretrained.forward(["pool"], data=rgb)["pool"])


def test_a_grey_oblong_net_with_a_convolution_for_its_head(capfd):
    write_model(
        deploy="""input: "x" input_dim: [4, 1, 6, 9]
        layer { name: "c" type: "Convolution" bottom: "x" top: "label"
                convolution_param { num_output: 4 kernel_size: 3 } }
        layer { name: "side" type: "InnerProduct" bottom: "label" top: "side"
                inner_product_param { num_output: 7 } }
        layer { name: "loss" type: "Convolution" bottom: "label" top: "loss"
                convolution_param { num_output: 7 kernel_size: 1 } }
        layer { name: "pool" type: "Pooling" bottom: "loss" top: "prob"
                pooling_param { pool: AVE global_pooling: true } }"""
    )
    command(*QUICK, "--transform", "scale: 0.004")
    assert list(result().params) == ["c", "loss"]
    assert len(classified(capfd, "--model", "finetuned", "--top", 9, "photos/red")) == 5 * 3


def test_a_size_that_the_weights_cannot_take_is_refused():
    command(*PREPARE, "--size", 12)
    assert result("snapshots/start.caffemodel").blobs["data"].width == 12
    inner = 'type: "InnerProduct" bottom: "conv" top: "pool" inner_product_param { num_output: 2 }'
    write_model(
        deploy=DEPLOY[: DEPLOY.index('type: "Pooling"')] + inner + DEPLOY.split("true }")[-1]
    )
    assert "leave --size out" in refusal(*PREPARE, "--size", 12, "--output", "other")


def test_a_model_that_came_through_onnx(pretrained):
    pytest.importorskip("onnx")
    source = ("--model", "model/deploy.prototxt", "--weights", "model/tiny.caffemodel")
    command("export", *source, "--output", "net.onnx", "--nocheck")
    command("import", "--model", "net.onnx", "--output", "imported", "--nocheck")
    command(*QUICK, "--from", "imported", "--transform", "caffe", "--freeze")
    images = random(1, 3, 8, 8)
    net = result()
    assert net.forward(data=images)["prob"].size == len(COLOURS)
    features = net.blobs[net.bottom_names[list(net.params)[-1]][0]].data
    assert_close(features.ravel(), pretrained.forward(["pool"], data=images)["pool"].ravel(), 1e-4)


@pytest.mark.parametrize(
    "norm",
    [
        'type: "BatchNorm" batch_norm_param { scale_bias: true }',
        'type: "BN" bn_param { momentum: 0.5 }',
        'type: "BN" bn_param { bn_mode: LEARN }',
        'type: "PReLU"',
    ],
)
def test_freeze_holds_every_kind_of_layer(norm):
    layer = f'layer {{ name: "bn_more" bottom: "conv" top: "conv" {norm} }}\n'
    before = write_model(
        deploy=DEPLOY.replace('layer { name: "pool"', layer + 'layer { name: "pool"')
    )
    command(*QUICK, "--freeze")
    for old, new in zip(before.params["bn_more"], result().params["bn_more"], strict=True):
        assert (old.data == new.data).all()


def test_the_same_classes_keep_the_head_and_its_order(capfd):
    names = sorted(COLOURS, reverse=True)
    before = write_model(deploy=DEPLOY.replace("num_output: 5", "num_output: 3"))
    Path("model/labels.txt").write_text("\n".join(names), encoding="utf-8")
    command(*PREPARE)
    assert 'The head "fc" keeps its weights' in capfd.readouterr().err
    assert lines("labels.txt") == names
    assert all(line.endswith(" 0") for line in lines("train.txt") if "red/" in line)
    assert (
        result("snapshots/start.caffemodel").params["fc"][0].data == before.params["fc"][0].data
    ).all()
    os.rename("photos/red", "photos/pink")
    command(*PREPARE, "--output", "other")
    assert 'The new head is "fc"' in capfd.readouterr().err


def test_a_log_softmax_goes_with_the_old_head():
    onnx = pytest.importorskip("onnx")
    from onnx_support import model

    body = "p = GlobalAveragePool(x) f = Flatten(p) s = Gemm(f, w) y = LogSoftmax(s)"
    onnx.save(model(body, x="1, 3, 8, 8", w=(3, 5)), "net.onnx")
    command("import", "--model", "net.onnx", "--output", "imported", "--nocheck")
    command(*PREPARE, "--from", "imported", "--transform", "torch")
    kinds = [layer.type for layer in caffe.read_net("finetuned/deploy.prototxt").layer]
    assert kinds[-2:] == ["InnerProduct", "Softmax"]


@pytest.mark.parametrize("name", ["my run; touch ran", "$(touch ran)\x1b'"])
def test_a_suggested_command_holds_the_folder_as_one_word(capfd, name):
    command(*PREPARE, "--output", name)
    suggested = capfd.readouterr().out.partition("Next: ")[2]
    script = f'caffe() {{ printf %s "$4"; }}; {suggested}'
    assert "\x1b" not in suggested and run("bash", "-c", script).stdout == name
