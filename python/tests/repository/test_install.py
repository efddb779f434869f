"""The installed package, after its prefix has been moved, and projects that build against it."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe
from install_support import CACHE, build_project, classifier_layers, needs_cmake, run
from support import BUILD, ROOT

pytestmark = needs_cmake

DEPLOY = """
layer { name: "in" type: "Input" top: "data"
        input_param { shape { dim: 10 dim: CHANNELS dim: 6 dim: 8 } } }
""" + classifier_layers(conv_std=0.005)
FILES = ["deploy.prototxt", "net.caffemodel", "mean.binaryproto", "labels.txt", "image.pnm"]

# Prints the net's result for an input of ones, and then every layer type.
PROGRAM = """
#include <caffe/caffe.hpp>
#include <iostream>

int main(int argc, char** argv) {
  caffe::Net<float> net(argv[1], caffe::TEST);
  net.CopyTrainedLayersFrom(argv[2]);
  caffe::Blob<float>* input = net.input_blobs()[0];
  std::fill_n(input->mutable_cpu_data(), input->count(), 1.0f);
  std::cout << net.Forward()[0]->cpu_data()[0];
  for (const auto& type : caffe::LayerRegistry<float>::LayerTypeList()) std::cout << ' ' << type;
}
"""
# As projects for BVLC Caffe were written.
OLD_PROJECT = """
cmake_minimum_required(VERSION 3.5)
project(Old CXX)
set(CMAKE_CXX_STANDARD 11)
find_package(Caffe REQUIRED)
find_package(Caffe 1.0 REQUIRED)
include_directories(${Caffe_INCLUDE_DIRS})
add_definitions(${Caffe_DEFINITIONS})
add_executable(program program.cpp)
target_link_libraries(program ${Caffe_LIBRARIES} caffeproto)
message(STATUS "Caffe: ${Caffe_LIBRARIES} ${Caffe_CPU_ONLY} ${Caffe_HAVE_CUDA}")
"""


def write_model(channels=3):
    """Writes FILES, and returns pycaffe's probabilities for the image."""
    random = np.random.default_rng(channels)
    Path("deploy.prototxt").write_text(DEPLOY.replace("CHANNELS", str(channels)))
    net = caffe.Net("deploy.prototxt", caffe.TEST)
    net.save("net.caffemodel")
    mean = random.uniform(0, 80, (1, channels, 9, 9)) + 40 * np.arange(channels)[:, None, None]
    Path("mean.binaryproto").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())
    Path("labels.txt").write_text("".join(f"n{index} a, b\n" for index in range(7)))
    # Twice the net's size, in squares of one colour, so that scaling it gives `pixels`.
    pixels = random.integers(0, 256, (6, 8, channels), np.uint8)
    header = b"P6 16 12 255 " if channels == 3 else b"P5 16 12 255 "
    Path("image.pnm").write_bytes(header + pixels.repeat(2, 0).repeat(2, 1).tobytes())
    blue_first = pixels.transpose(2, 0, 1)[::-1]
    net.blobs["data"].data[:] = blue_first - mean.mean(axis=(2, 3), keepdims=True)
    return net.forward()["prob"][0].copy()


def check_program(program):
    write_model()
    net = caffe.Net("deploy.prototxt", "net.caffemodel", caffe.TEST)
    net.blobs["data"].data[:] = 1
    result, *types = run(program, *FILES[:2]).stdout.split()
    assert float(result) == pytest.approx(net.forward()["prob"][0, 0], rel=1e-4)
    assert types == list(caffe.layer_type_list())


@pytest.fixture(scope="module")
def classification(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(ROOT / "examples/cpp_classification", folder / "source")
    build_project(source, folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    return folder / "build/classification"


def test_the_layout_is_caffes(prefix):
    programs = ["caffe", "caffe.bin", "classification", "convert_imageset", "convert_mnist_data"]
    expected = [f"bin/{name}" for name in programs]
    expected += [f"include/caffe/{name}" for name in ("caffe.hpp", "proto/caffe.pb.h")]
    expected += ["python/classify.py", "python/caffe/imagenet/ilsvrc_2012_mean.npy"]
    expected += [f"lib/{path.name}" for path in BUILD.glob("lib/libcaffe*")]
    assert [name for name in expected if not (prefix / name).exists()] == []


def test_nothing_is_sought_in_the_checkout(prefix):
    texts = [(prefix / "share/Caffe/CaffeConfig.cmake").read_text()]
    texts += [(prefix / "lib/pkgconfig/caffe.pc").read_text()]
    for binary in [*prefix.glob("bin/*"), *prefix.rglob("*.so")]:
        texts += re.findall(r"R(?:UN)?PATH.*", run("readelf", "-d", binary).stdout)
    # scripts/test-with-conda keeps the dependencies in the build folder.
    if dependencies := os.environ.get("CONDA_PREFIX"):
        texts = [text.replace(dependencies, "") for text in texts]
    own = [ROOT / "include", ROOT / "src", BUILD.resolve(), prefix.parent]
    assert [text for text in texts if any(str(folder) in text for folder in own)] == []


def test_python_imports_the_installed_package(prefix):
    write_model()
    script = """import caffe
print(caffe.Net("deploy.prototxt", caffe.TEST).forward()["prob"].sum())
print(open("/proc/self/maps").read())"""
    output = run(sys.executable, "-c", script, PYTHONPATH=prefix / "python").stdout
    assert float(output.split()[0]) == pytest.approx(10)
    loaded = re.findall(r"\S*(?:/libcaffe|/caffe/_core)\S*", output)
    assert loaded
    assert all(Path(path).is_relative_to(prefix) for path in loaded)


def test_the_installed_zoo_has_its_models(prefix):
    done = run(prefix / "bin/caffe", "zoo", "list")
    assert "resnet18" in done.stdout
    assert (prefix / "python/caffe/models/timm_resnet18/train_val.prototxt").is_file()


@pytest.mark.parametrize("linked", [False, True], ids=["in_place", "through_a_link"])
def test_the_installed_program_trains_python_layers(prefix, linked):
    if not (BUILD / "lib/libcaffe_python.so").exists():
        pytest.skip("needs a build with BUILD_python_layer")
    example = ROOT / "examples/python_layer"
    layers = (example / "regression_layers.py").read_text()
    Path("regression_layers.py").write_text(layers + "\nprint(caffe.__file__)\n")
    command = [prefix / "bin/caffe", "train", "--solver", example / "solver.prototxt"]
    if linked:
        for library in prefix.glob("lib/libcaffe.so*"):
            Path(library.name).symlink_to(library)
    libraries = f"{Path.cwd()}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    done = run(*command, PYTHONPATH=Path.cwd(), LD_LIBRARY_PATH=libraries, GLOG_minloglevel=0)
    assert done.stdout.strip() == str(prefix / "python/caffe/__init__.py")
    losses = [float(loss) for loss in re.findall(r"Iteration .*loss = (\S+)", done.stderr)]
    assert losses[-1] < losses[0] / 2  # Its outliers account for the rest.


@pytest.mark.parametrize("channels", [1, 3])
def test_the_example_agrees_with_pycaffe(classification, channels):
    expected = write_model(channels)
    heading, *lines = run(classification, *FILES).stdout.splitlines()
    assert heading == "---------- Prediction for image.pnm ----------"
    found = [re.fullmatch(r'(\d\.\d{4}) - "n(\d) a, b"', line).groups() for line in lines]
    best = np.argsort(-expected)[:5]
    assert [int(index) for _, index in found] == list(best)
    np.testing.assert_allclose([float(score) for score, _ in found], expected[best], atol=1e-4)


@pytest.mark.parametrize("name", FILES)
def test_the_example_names_a_missing_or_wrong_file(classification, name):
    write_model()
    Path(name).write_text("something else\n")
    assert name in run(classification, *FILES, status=1).stderr
    Path(name).unlink()
    assert name in run(classification, *FILES, status=1).stderr


def test_pkg_config_gives_all_that_a_program_needs(prefix):
    if not shutil.which("pkg-config"):
        pytest.skip("needs pkg-config")
    Path("program.cpp").write_text(PROGRAM)
    ask = ["pkg-config", "--cflags", "--libs", "caffe"]
    flags = shlex.split(run(*ask, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").stdout)
    assert not {"-DCPU_ONLY", "-DUSE_CUDNN"} & set(flags)
    compiler = re.search(r"(?m)^CMAKE_CXX_COMPILER:\w+=(.*)", CACHE)[1]
    run(compiler, "program.cpp", "-o", "program", *flags)
    check_program("./program")


def test_an_old_project_builds_against_the_build_folder():
    Path("program.cpp").write_text(PROGRAM)
    Path("CMakeLists.txt").write_text(OLD_PROJECT)
    log = build_project(".", "build", f"-DCaffe_DIR={BUILD}")
    cpu_only = "#define CPU_ONLY" in (BUILD / "include/caffe/config.hpp").read_text()
    assert ("Caffe: caffe ON OFF" if cpu_only else "Caffe: caffe OFF ON") in log
    check_program("build/program")


def test_flags_hold_no_expressions_of_cmake(prefix):
    for file in ("share/Caffe/CaffeConfig.cmake", "lib/pkgconfig/caffe.pc"):
        assert "$<" not in (prefix / file).read_text()


def test_uninstall_removes_only_what_was_installed(tmp_path):
    stage = tmp_path / "stage é"
    run("cmake", "--install", BUILD, "--prefix", "/opt/x", "--component", "Caffe", DESTDIR=stage)
    place = stage / "opt/x"
    run(sys.executable, "-c", "import caffe", PYTHONPATH=place / "python")
    mine = {place / "bin/mine", place / "include/caffe/layers/mine.hpp"}
    for path in mine:
        path.touch()
    manifest = f"-DMANIFEST={BUILD}/install_manifest_Caffe.txt"
    run("cmake", manifest, "-P", ROOT / "cmake/Uninstall.cmake", DESTDIR=stage)
    assert {path for path in place.rglob("*") if not path.is_dir()} == mine
    assert not (place / "python/caffe").exists()
