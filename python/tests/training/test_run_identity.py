"""A run keeps to its own files, and resumes only what it can continue."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import caffe
from run_support import REGRESSION, read_state, saved_iterations, solver_of
from support import ONE_WEIGHT


def saved_weights():
    """The bytes of all weights under the working directory."""
    return {path.read_bytes() for path in Path().rglob("*.caffemodel*")}


def restored_weight(state):
    solver = solver_of(ONE_WEIGHT)
    solver.restore(state)
    return solver.net.params["fc"][0].data.item()


def forget_run(iteration):
    """Makes a state like one that BVLC Caffe wrote."""
    path = Path(f"run_iter_{iteration}.solverstate")
    state = read_state(path)
    state.ClearField("run")
    path.write_bytes(state.SerializeToString())


@pytest.mark.parametrize("ending", ["", ".h5"])
def test_a_new_run_loses_nothing_of_an_earlier_one(ending):
    form = "snapshot_format: HDF5" if ending else ""
    first = solver_of(ONE_WEIGHT, f"max_iter: 6 snapshot: 2 {form}")
    first.solve()
    Path(f"run_iter_4.solverstate{ending}").unlink()
    earlier = saved_weights()
    second = solver_of(ONE_WEIGHT, f"max_iter: 9 snapshot: 2 snapshot_keep: 1 {form}", rate=0.01)
    second.solve()
    assert earlier < saved_weights()
    assert saved_iterations() == [9]
    moved = f"run_replaced/1/run_iter_6.solverstate{ending}"
    assert restored_weight(moved) == first.net.params["fc"][0].data.item()


def test_each_replaced_snapshot_finds_a_folder():
    for rate in (0.1, 0.2, 0.3):
        solver_of(ONE_WEIGHT, "max_iter: 1", rate).solve()
    folders = ["run_replaced/1", "run_replaced/2", "."]
    weights = [restored_weight(f"{folder}/run_iter_1.solverstate") for folder in folders]
    assert weights == pytest.approx([0.3, 0.6, 0.9])


def test_a_run_replaces_its_own_snapshot_in_place():
    for _ in range(2):
        solver = solver_of(ONE_WEIGHT, "max_iter: 2")
        solver.resume()
        solver.solve()
        solver.snapshot()
    assert not Path("run_replaced").exists()


def test_a_linked_snapshot_is_moved_beside_its_target():
    solver_of(ONE_WEIGHT, "max_iter: 2").solve()
    Path("disk").mkdir()
    Path("run_iter_2.caffemodel").rename("disk/weights.caffemodel")
    Path("run_iter_2.caffemodel").symlink_to("disk/weights.caffemodel")
    earlier = saved_weights()
    solver_of(ONE_WEIGHT, "max_iter: 2", rate=0.01).solve()
    assert earlier < saved_weights()


@pytest.mark.parametrize("keep", [0, 2])
def test_jobs_that_share_a_prefix_keep_all_their_snapshots(keep):
    settings = f"max_iter: 30 snapshot: 1 snapshot_keep: {keep}"
    jobs = [solver_of(ONE_WEIGHT, settings, rate) for rate in (0.001, 0.0017, 0.0029)]
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(caffe.Solver.solve, jobs))
    assert len(saved_weights()) == len(jobs) * (keep or 30)
    last = solver_of(ONE_WEIGHT)
    last.resume()
    assert last.net.params["fc"][0].data == jobs[-1].net.params["fc"][0].data


def test_two_jobs_that_resume_one_run_keep_their_own_snapshots():
    solver_of(ONE_WEIGHT, "max_iter: 2").solve()
    jobs = [solver_of(ONE_WEIGHT, "max_iter: 4 snapshot_keep: 1", rate) for rate in (0.1, 0.2)]
    for job in jobs:
        job.resume()
    for job in jobs:
        job.solve()
    assert len(saved_weights()) == 2


def test_resume_continues_the_run_that_was_started_last():
    slow = solver_of(ONE_WEIGHT, "max_iter: 8 snapshot: 2")
    solver_of(ONE_WEIGHT, "max_iter: 4 snapshot: 2", rate=0.01).solve()
    slow.solve()
    assert solver_of(ONE_WEIGHT).resume() == "run_replaced/1/run_iter_4.solverstate"
    for path in Path("run_replaced/1").glob("*.caffemodel"):
        path.unlink()
    assert solver_of(ONE_WEIGHT).resume() is None


def test_deleting_the_snapshots_makes_a_clean_start():
    for _ in range(2):
        solver_of(ONE_WEIGHT, "max_iter: 2").solve()
    for path in list(Path().glob("run_iter_*")):
        path.unlink()
    assert solver_of(ONE_WEIGHT).resume() is None


def test_restoring_the_newest_state_continues_its_run():
    solver_of(ONE_WEIGHT, "max_iter: 8 snapshot: 4").solve()
    solver_of(ONE_WEIGHT, "max_iter: 3", rate=0.01).solve()
    solver_of(ONE_WEIGHT, "max_iter: 9 snapshot_keep: 1").solve("run_iter_8.solverstate")
    assert saved_iterations() == [3, 9]
    assert solver_of(ONE_WEIGHT).resume() == "run_iter_9.solverstate"


def test_going_back_to_an_earlier_state_starts_a_new_run():
    solver_of(ONE_WEIGHT, "max_iter: 8 snapshot: 2").solve()
    earlier = saved_weights()
    settings = "max_iter: 7 snapshot: 2 snapshot_keep: 1"
    solver_of(ONE_WEIGHT, settings, rate=0.01).solve("run_iter_4.solverstate")
    assert earlier < saved_weights()
    assert solver_of(ONE_WEIGHT).resume() == "run_iter_7.solverstate"


def test_states_without_an_identity_are_resumed_but_never_deleted():
    solver_of(ONE_WEIGHT, "max_iter: 4 snapshot: 2").solve()
    for iteration in (2, 4):
        forget_run(iteration)
    for end in (6, 8):
        solver = solver_of(ONE_WEIGHT, f"max_iter: {end} snapshot_keep: 1")
        assert solver.resume() == f"run_iter_{end - 2}.solverstate"
        solver.solve()
    assert saved_iterations() == [2, 4, 8]


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize(
    ("net", "settings", "message"),
    [
        (ONE_WEIGHT, 'type: "Nesterov"', "another type of solver: it has SGD where .* Nesterov"),
        (ONE_WEIGHT.replace('name: "fc"', 'name: "head"'), "", 'another net: .*"fc".*"head"'),
    ],
    ids=["type", "net"],
)
def test_the_state_of_other_training_is_refused(net, settings, message, form):
    solver_of(ONE_WEIGHT, f"max_iter: 2 snapshot_format: {form}").solve()
    solver = solver_of(net, settings)
    with pytest.raises(caffe.FileError, match=message):
        solver.resume()
    with pytest.raises(caffe.FileError, match=message):
        solver.restore(next(Path().glob("*.solverstate*")))
    assert solver.iter == 0


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_the_state_of_other_classes_is_refused(form):
    Path("photos/cat").mkdir(parents=True)
    Image.new("RGB", (2, 2)).save("photos/cat/a.png")
    shutil.copytree("photos/cat", "photos/éléphant")
    net = f"""layer {{ name: "data" type: "ImageData" top: "x"
                      image_data_param {{ source: "photos" }} }} {REGRESSION}"""
    solver_of(net, f"max_iter: 1 snapshot_format: {form}").solve()
    assert solver_of(net).resume()
    Path("photos/cat").rename("photos/dog")
    with pytest.raises(caffe.FileError, match="other classes: it has cat where this run has dog"):
        solver_of(net).resume()


@pytest.mark.parametrize(
    ("before", "after", "rate"),
    [
        ('"multistep" stepvalue: [2, 4]', '"multistep" stepvalue: [2, 40]', 0.05),
        ('"multistep" stepvalue: 40', '"multistep" stepvalue: [1, 2, 3]', 0.0125),
        ('"step" stepsize: 1', '"multistep" stepvalue: 40', 0.1),
    ],
)
def test_the_rate_after_a_resume_is_that_of_the_edited_file(before, after, rate):
    def solver(policy):
        settings = f'base_lr: 0.1 gamma: 0.5 max_iter: 6 snapshot_prefix: "run" lr_policy: {policy}'
        return caffe.get_solver(settings, net=ONE_WEIGHT)

    solver(before).solve()
    resumed = solver(after)
    resumed.resume()
    assert resumed.lr == pytest.approx(rate)


@pytest.mark.parametrize("origin", [None, "run_iter_2.solverstate"])
def test_resume_knows_of_a_run_that_died_before_its_first_snapshot(origin):
    def die():
        raise RuntimeError("killed")

    solver_of(ONE_WEIGHT, "max_iter: 6 snapshot: 2").solve()
    second = solver_of(ONE_WEIGHT, "max_iter: 8 snapshot: 4", rate=0.01)
    if origin:
        second.restore(origin)
    second.add_callback(die, die)
    with pytest.raises(RuntimeError, match="killed"):
        second.solve()
    for iteration in (2 if origin else 0, 8):
        again = solver_of(ONE_WEIGHT, "max_iter: 8 snapshot: 4", rate=0.01)
        again.resume()
        assert again.iter == iteration
        again.solve()
    assert list(Path().glob(".run*")) == []
