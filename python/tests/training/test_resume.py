"""A run that is resumed is the run that was never stopped."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from run_support import (
    REGRESSION,
    hdf5_layer,
    python_layer,
    read_state,
    saved_iterations,
    solver_of,
    weights_of,
)
from support import ONE_WEIGHT, random

AUGMENTED = "transform_param { crop_size: 6 mirror: true scale: 0.002 }"
SILENCE = 'layer { name: "silence" type: "Silence" bottom: "label" }'
TESTED = "test_interval: 2 test_iter: 3 average_loss: 9"


def write_images():
    for index in range(7):
        pixels = np.random.default_rng(index).integers(0, 256, (9, 9, 3), np.uint8)
        Image.fromarray(pixels).save(f"{index}.png")


def lmdb_source(request):
    return f"""layer {{ name: "data" type: "Data" top: "x" {AUGMENTED}
      data_param {{ source: "{request.getfixturevalue("database")}" backend: LMDB batch_size: 30
                    shuffle: true rand_skip: 50 }} }}"""


def image_source(_):
    write_images()
    Path("3.png").write_bytes(Path("3.png").read_bytes()[:60])
    Path("images.txt").write_text("".join(f"{index}.png 0\n" for index in range(7)))
    return f"""layer {{ name: "data" type: "ImageData" top: "x" top: "label" {AUGMENTED}
      image_data_param {{ source: "images.txt" batch_size: 2 shuffle: true skip_corrupt: true }} }}
      {SILENCE}"""


def window_source(_):
    write_images()
    windows = "1 1 0 0 4 4\n2 1 3 3 8 8\n0 0 1 4 6 8\n"
    Path("windows").write_text("".join(f"# {i}\n{i}.png\n3\n9\n9\n3\n{windows}" for i in range(7)))
    return f"""layer {{ name: "data" type: "WindowData" top: "x" top: "label"
      transform_param {{ crop_size: 4 mirror: true }}
      window_data_param {{ source: "windows" batch_size: 4 scale: 0.002 }} }} {SILENCE}"""


def memory_source(_):
    return f"""layer {{ name: "data" type: "MemoryData" top: "x" top: "label"
      memory_data_param {{ batch_size: 2 channels: 3 height: 1 width: 1 }} }} {SILENCE}"""


def dummy_source(filler):
    return lambda _: (
        f"""layer {{ name: "data" type: "DummyData" top: "x"
      dummy_data_param {{ shape {{ dim: [2, 5] }} data_filler {{ type: "{filler}" }} }} }}"""
    )


def recurrent_source(_):
    """Its sequences never start anew, so each batch depends on all before it."""
    return """layer { name: "data" type: "DummyData" top: "steps" top: "go_on" dummy_data_param {
      shape { dim: [3, 2, 4] } shape { dim: [3, 2] }
      data_filler { type: "gaussian" } data_filler { value: 1 } } }
    layer { name: "lstm" type: "LSTM" bottom: "steps" bottom: "go_on" top: "x"
      recurrent_param { num_output: 5 weight_filler { type: "gaussian" } } }"""


SOURCES = {
    "lmdb": lmdb_source,
    "images": image_source,
    "windows": window_source,
    "hdf5": lambda _: hdf5_layer(random(11, 4), "batch_size: 2 shuffle: true"),
    "memory": memory_source,
    "gaussian": dummy_source("gaussian"),
    "xavier": dummy_source("xavier"),  # It draws from the thread's engine.
    "recurrent": recurrent_source,
    "python": lambda _: python_layer("ResumingCounter"),
}


def feed(solver):
    for net in (solver.net, *solver.test_nets):
        if net.layers[0].type == "MemoryData":
            net.set_input_arrays(random(14, 3, 1, 1), random(14))


def outcome(solver):
    return weights_of(solver).tolist(), solver.loss, solver.test_nets[0].blobs["loss"].data.item()


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_of_data_goes_on(device, source, form, request):
    dropout = 'layer { name: "drop" type: "Dropout" bottom: "fc" top: "fc" } layer { name: "bend"'
    net = SOURCES[source](request) + REGRESSION.replace('layer { name: "bend"', dropout)
    settings = f"{TESTED} iter_size: 2 snapshot: 1 max_iter: 8 snapshot_format: {form}"
    unbroken = solver_of(net, settings)
    feed(unbroken)
    unbroken.solve()
    # Before a test, and between two. No seed is given, so each solver starts from others.
    for iteration in (4, 5):
        resumed = solver_of(net, settings)
        resumed.restore(f"run_iter_{iteration}.solverstate{'.h5' if form == 'HDF5' else ''}")
        feed(resumed)
        resumed.solve()
        assert outcome(resumed) == outcome(unbroken)


def test_a_snapshot_amid_a_test_repeats_that_test():
    net = hdf5_layer(random(11, 4)) + REGRESSION
    settings = f"{TESTED} max_iter: 6 random_seed: 1"
    unbroken = solver_of(net, settings)
    unbroken.solve()
    stopped = solver_of(net, settings)
    stopped.test_nets[0].after_forward(lambda _: stopped.iter == 2 and stopped.stop())
    stopped.solve()
    assert stopped.iter == 2
    resumed = solver_of(net, settings)
    resumed.solve("run_iter_2.solverstate")
    assert outcome(resumed) == outcome(unbroken)


def test_a_layer_that_cannot_go_on_is_named(capfd):
    net = python_layer("Counter") + REGRESSION
    solver_of(net, "max_iter: 2").solve()
    caffe.init_log(1, to_stderr=True)
    try:
        solver_of(net).restore("run_iter_2.solverstate")
    finally:
        caffe.init_log(2)
    assert 'where layer "data" of the training net was in its data' in capfd.readouterr().err


def test_a_state_of_bvlc_caffe_or_of_an_earlier_release_resumes():
    solver_of(ONE_WEIGHT, "max_iter: 5 snapshot: 2").solve()
    expected = Path("run_iter_5.caffemodel").read_bytes()
    for path in list(Path().glob("run_iter_[45].*")):
        path.unlink()
    state = read_state("run_iter_2.solverstate")
    for field in ("run", "random_seed"):
        state.ClearField(field)
    Path("run_iter_2.solverstate").write_bytes(state.SerializeToString())
    solver = solver_of(ONE_WEIGHT, "max_iter: 5")
    assert solver.resume() == "run_iter_2.solverstate"
    solver.solve()
    assert Path("run_iter_5.caffemodel").read_bytes() == expected


def test_a_rate_that_a_script_has_set_is_kept_unless_there_is_a_later_wish():
    first = solver_of(ONE_WEIGHT)
    first.param.base_lr = 0.25
    first.snapshot()
    second = solver_of(ONE_WEIGHT)
    second.resume()
    assert second.lr == second.param.base_lr == 0.25
    second.lr = 0.125
    second.snapshot()

    same, edited, scripted = (solver_of(ONE_WEIGHT, rate=rate) for rate in (0.05, 0.5, 0.05))
    scripted.lr = 2
    for solver in (same, edited, scripted):
        solver.resume()
    assert (same.lr, edited.lr, scripted.lr) == (0.125, 0.5, 2)


def truncate(path, share):
    contents = Path(path).read_bytes()
    Path(path).write_bytes(contents[: int(len(contents) * share)])


DAMAGE = {
    "empty state": lambda state, _: truncate(state, 0),
    "short state": lambda state, _: truncate(state, 0.5),
    "short weights": lambda _, weights: truncate(weights, 0.9),
    "no weights": lambda _, weights: Path(weights).unlink(),
    "other weights": lambda _, weights: shutil.copy(weights.replace("_10.", "_8."), weights),
}


@pytest.mark.parametrize("ending", ["", ".h5"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_resume_takes_the_newest_whole_snapshot(damage, ending):
    settings = f"max_iter: 10 snapshot: 1 {'snapshot_format: HDF5' if ending else ''}"
    solver = solver_of(ONE_WEIGHT, settings)
    assert solver.resume() is None
    solver.solve()
    Path("run_iter_5_iter_99.solverstate").touch()  # Of another prefix.
    state = f"run_iter_10.solverstate{ending}"
    assert solver_of(ONE_WEIGHT).resume() == state
    DAMAGE[damage](state, f"run_iter_10.caffemodel{ending}")
    assert solver_of(ONE_WEIGHT).resume() == f"run_iter_9.solverstate{ending}"


def test_a_renamed_pair_resumes_from_its_own_weights():
    first = solver_of(ONE_WEIGHT, "max_iter: 2")
    first.solve()
    for ending in ("caffemodel", "solverstate"):
        Path(f"run_iter_2.{ending}").rename(f"kept.{ending}")
    solver_of(ONE_WEIGHT, "max_iter: 2", rate=0.5).solve()
    solver = solver_of(ONE_WEIGHT)
    solver.restore("kept.solverstate")
    assert weights_of(solver) == weights_of(first)


def test_train_resumes_or_starts_from_its_weights():
    solver_of(ONE_WEIGHT, "max_iter: 3").solve()
    Path("run_iter_3.caffemodel").rename("start.caffemodel")
    Path("run_iter_3.solverstate").unlink()

    def train(prefix, iterations):
        settings = (
            f'base_lr: 0.1 lr_policy: "fixed" max_iter: {iterations} snapshot_prefix: "{prefix}"'
        )
        path = caffe.train(settings, net=ONE_WEIGHT, weights="start.caffemodel", resume=True)
        return Path(path).read_bytes()

    train("run", 2)
    unbroken = train("unbroken", 4)
    shutil.copy("unbroken_iter_4.caffemodel", "start.caffemodel")  # It no longer matters.
    assert train("run", 4) == unbroken
    assert saved_iterations() == [2, 4]
