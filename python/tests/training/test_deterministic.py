"""Two runs with --deterministic leave the same bits."""

import pytest

import caffe
from caffe.proto import caffe_pb2
from rank_support import CAFFE, write_database
from support import BUILD, ROOT, run


def snapshot_of(folder, database, *flags):
    """The files that 20 steps of the small ResNet leave. The solver has no seed."""
    folder.mkdir()
    net = (ROOT / "models/resnet14/train_val.prototxt").read_text()
    net = net.replace("data/fashion_mnist/train_lmdb", str(database))
    (folder / "net.prototxt").write_text(net.replace("batch_size: 128", "batch_size: 32"))
    (folder / "solver.prototxt").write_text(
        f'net: "{folder}/net.prototxt" snapshot_prefix: "{folder}/run" solver_mode: CPU '
        'base_lr: 0.05 momentum: 0.9 lr_policy: "fixed" max_iter: 20'
    )
    cache = f"CAFFE_CACHE_DIR={folder}"
    run("env", cache, CAFFE, "train", f"--solver={folder}/solver.prototxt", *flags)
    state = caffe_pb2.SolverState.FromString((folder / "run_iter_20.solverstate").read_bytes())
    state.run.run_id = state.run.start_time = 0
    return (folder / "run_iter_20.caffemodel").read_bytes(), state.SerializeToString()


@pytest.mark.parametrize(
    "setting",
    ["cpu", "gpu fp32 auto", "gpu tf32 auto", "gpu bf16 auto", "gpu fp16 caffe", "gpu bf16 cudnn"],
)
def test_two_runs_give_the_same_snapshots(tmp_path, setting):
    flags = []
    if setting != "cpu":
        if caffe.gpu_count() == 0:
            pytest.skip("no GPU")
        _, precision, engine = setting.split()
        if engine == "cudnn" and b"libcudnn" not in (BUILD / "lib/libcaffe.so").read_bytes():
            pytest.skip("no cuDNN")
        flags = ["--gpu=0", f"--precision={precision}", f"--engine={engine}"]
    database = write_database(tmp_path)

    runs = []
    for name in ("first", "second"):
        runs.append(snapshot_of(tmp_path / "run", database, "--deterministic", *flags))
        (tmp_path / "run").rename(tmp_path / name)
    assert runs[0] == runs[1]
    assert snapshot_of(tmp_path / "run", database, *flags)[0] != runs[0][0]


def test_settings_are_checked():
    with pytest.raises(caffe.Error, match="use auto, cudnn or caffe"):
        caffe.set_engine("cuda")
    with pytest.raises(caffe.Error, match="give 1 or more"):
        caffe.set_workspace_mb(0)
    assert 'unknown engine "x"' in run(CAFFE, "time", "--engine=x", status=1).stderr
