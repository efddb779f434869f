"""How the build is configured. Nothing here compiles the project."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import BUILD, ROOT

pytestmark = pytest.mark.skipif(
    not (shutil.which("cmake") and shutil.which("make") and (BUILD / "CMakeCache.txt").exists()),
    reason="needs cmake, make and the machine that built the project",
)

HANDED_DOWN = ("HOME", "CC", "CXX", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH", "CUDNN_ROOT")


class Checkout:
    """Links to the sources, without a Makefile.config, on a machine whose GPUs the test chooses."""

    def __init__(self, folder):
        self.root = folder
        for entry in ROOT.iterdir():
            if entry.name not in ("Makefile.config", "build", ".git"):
                (folder / entry.name).symlink_to(entry)
        (folder / "bin").mkdir()
        self.have_gpus()

    def have_gpus(self, *capabilities):
        script = self.root / "bin/nvidia-smi"
        lines = [f"echo {each}" for each in capabilities] or ["exit 9"]
        script.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        script.chmod(0o755)

    def run(self, *command, fails=False):
        # Not all variables, since an outer make puts its settings there.
        env = {name: os.environ[name] for name in HANDED_DOWN if name in os.environ}
        env["PATH"] = f"{self.root}/bin:{os.environ['PATH']}"
        done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)
        assert (done.returncode != 0) == fails, done.stdout[-2000:] + done.stderr[-2000:]
        words = (done.stderr if fails else done.stdout).split()
        return " ".join(word for word in words if word != "--")

    def make(self, *settings, fails=False):
        python = [] if (ROOT / ".venv").exists() else ["BUILD_PYTHON=0"]
        words = ["configure", "--old-file=venv", "INSTALL_PACKAGES=0", "BUILD_DIR=made", *python]
        return self.run("make", *words, *settings, fails=fails)

    def cmake(self, *settings, fails=False):
        """Each call starts from the defaults, but without searching for everything again."""
        cache, defaults = self.root / "plain/CMakeCache.txt", self.root / "defaults.txt"
        if not defaults.exists():
            self.run("cmake", "-S", ".", "-B", "plain")
            shutil.copy(cache, defaults)
        shutil.copy(defaults, cache)
        return self.run("cmake", "-S", ".", "-B", "plain", *settings, fails=fails)

    def commands(self, folder="plain"):
        """The command that compiles each source."""
        build, commands = self.root / folder, {}
        for entry in json.loads((build / "compile_commands.json").read_text()):
            command = entry["command"].split(" -o ")[0]
            if listed := re.search(r"--options-file (\S+)", command):
                command = command.replace(
                    listed[0], Path(entry["directory"], listed[1]).read_text()
                )
            name = entry["file"].replace(str(build), "BUILD")
            commands[name] = shlex.split(command.replace(str(build), "BUILD"))
        return commands

    def gpu_code(self):
        """All that nvcc is asked to make, such as sm_90 and compute_90."""
        flags = {flag for command in self.commands().values() for flag in command}
        codes = [flag.rpartition("code=")[2] for flag in flags if "arch=compute" in flag]
        return set(re.findall(r"\w+", " ".join(codes)))


@pytest.fixture(scope="module")
def shared_checkout(tmp_path_factory):
    if re.search(r"(?m)^USE_(CUDNN|ONEDNN):BOOL=OFF", (BUILD / "CMakeCache.txt").read_text()):
        pytest.skip("this machine may lack a library that the default settings need")
    checkout = Checkout(tmp_path_factory.mktemp("checkout"))
    checkout.summary = checkout.cmake()
    checkout.defaults = checkout.commands()
    return checkout


@pytest.fixture
def checkout(shared_checkout):
    shared_checkout.have_gpus()
    return shared_checkout


@pytest.fixture
def cuda(checkout):
    if "CUDA no (CPU_ONLY)" in checkout.summary:
        pytest.skip("no nvcc")
    return checkout


def test_make_and_cmake_compile_alike_and_for_speed(checkout):
    # A setting that is no longer given leaves nothing behind, even if it was refused.
    assert "NVJPEG" in checkout.make("DEBUG=1", "USE_NVJPEG=1", "NVJPEG_DIR=/nowhere", fails=True)
    checkout.make()
    assert checkout.commands("made") == checkout.defaults
    assert "Build type Release" in checkout.summary
    kernels = [flags for name, flags in checkout.defaults.items() if "caffe/backend/cpu/" in name]
    assert kernels
    assert all("-O3" in flags and "-DNDEBUG" in flags for flags in kernels)


def test_makefile_config_and_cmake_take_the_same_settings(cuda):
    config = cuda.root / "Makefile.config"
    config.write_text(
        "USE_CUDNN := 0\nCUDA_DEBUG := 1\nCUDA_FMAD := 0\nUSE_ONEDNN := 0\nDEBUG := 1\n"
        "CUDA_ARCH := -gencode arch=compute_80,code=sm_80 \\\n"
        "  -gencode arch=compute_86,code=[sm_86,compute_86]\n"
    )
    try:
        cuda.make()
    finally:
        config.unlink()
    switches = ["-DUSE_CUDNN=OFF", "-DCUDA_DEBUG=ON", "-DCUDA_FMAD=OFF", "-DUSE_ONEDNN=OFF"]
    cuda.cmake(*switches, "-DCMAKE_BUILD_TYPE=Debug", "-DCUDA_ARCH_BIN=80 86", "-DCUDA_ARCH_PTX=86")
    commands = cuda.commands()
    assert cuda.commands("made") == commands
    assert cuda.gpu_code() == {"sm_80", "sm_86", "compute_86"}
    assert all({"-G", "--fmad=false"} <= set(commands[name]) for name in commands if ".cu" in name)
    assert not {"-G", "--fmad=false"} & {flag for each in cuda.defaults.values() for flag in each}


def test_without_a_gpu_it_says_so_and_builds_for_all(cuda):
    assert "No GPU is in sight" in cuda.cmake()
    assert cuda.gpu_code() == {"compute_75", "compute_80", "compute_90", "sm_80", "sm_90", "sm_90a"}


def test_auto_builds_for_the_gpus_in_sight(cuda):
    cuda.have_gpus("8.6", "8.9", "8.6")
    assert "this machine's GPUs machine code 86 89" in cuda.cmake()
    assert cuda.gpu_code() == {"sm_86", "sm_89", "compute_86", "compute_89"}
    cuda.have_gpus("6.1")
    assert "compute capability 61" in cuda.cmake(fails=True)


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        (["-DCUDA_ARCH_BIN=7.5,9.0"], "sm_75 compute_75 sm_90 compute_90 sm_90a"),
        (["-DCUDA_ARCH_BIN=75-virtual;90-real"], "compute_75 sm_90 sm_90a"),
        (["-DCUDA_ARCH_NAME=Ada"], "sm_89 compute_89"),
        (["-DCMAKE_CUDA_ARCHITECTURES=86-real"], "sm_86"),
    ],
)
def test_architectures(cuda, settings, code):
    cuda.cmake(*settings)
    assert cuda.gpu_code() == set(code.split())


def test_all_has_machine_code_for_every_family(cuda):
    cuda.cmake("-DCUDA_ARCH_NAME=All")
    assert cuda.gpu_code() >= {"sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"}


def test_a_build_for_ptx_alone_and_without_cudnn_changes_no_cpp_file(cuda):
    cuda.cmake()
    config = (cuda.root / "plain/include/caffe/config.hpp").read_text()
    cuda.cmake("-DCUDA_ARCH_NAME=Manual", "-DCUDA_ARCH_PTX=80", "-DUSE_CUDNN=OFF")
    commands = cuda.commands()
    assert cuda.gpu_code() == {"compute_80"}
    assert not [name for name in commands if "/cudnn/" in name or "/hopper/" in name]
    assert all("nvcc" in each[0] or each == cuda.defaults[name] for name, each in commands.items())
    assert (cuda.root / "plain/include/caffe/config.hpp").read_text() == config
    assert (
        "#define USE_CUDNN" not in (cuda.root / "plain/include/caffe/user_config.hpp").read_text()
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["-DCUDA_ARCH=-gencode arch=compute_35,code=sm_35"], "CUDA_ARCH asks for compute capab"),
        (["-DCUDA_ARCH_BIN=hopper"], 'CUDA_ARCH_BIN holds "hopper"'),
        (["-DCUDA_ARCH_NAME=Pascal"], 'CUDA_ARCH_NAME is "Pascal"'),
        (["-DCUDA_ARCH_NAME=Manual"], "CUDA_ARCH_BIN and CUDA_ARCH_PTX are empty"),
        (["-DCUDA_ARCH_NAME=All", "-DCUDA_ARCH_BIN=90"], "is set too"),
        (["-DCUDNN_ROOT=/nowhere"], "set CUDNN_ROOT"),
        (["-UCMAKE_CUDA_COMPILER", "-DCUDA_TOOLKIT_ROOT_DIR=/nowhere"], "no /nowhere/bin/nvcc"),
    ],
)
def test_wrong_settings_are_refused(cuda, settings, words):
    assert words in cuda.cmake(*settings, fails=True)


def without(*found):
    """Makes CMake forget where some things are, and look for them again in an empty system."""
    modes = [
        f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PROGRAM")
    ]
    return [*(f"-U{name}" for name in found), "-DCMAKE_FIND_ROOT_PATH=/nowhere", *modes]


@pytest.mark.parametrize(
    ("found", "package"),
    [
        ("Protobuf_INCLUDE_DIR", "libprotobuf-dev"),
        ("Protobuf_PROTOC_EXECUTABLE", "protobuf-compiler"),
        ("glog_*_LIBRARY", "libgoogle-glog-dev"),
        ("gflags_*", "libgflags-dev"),
        ("boost_*", "libboost-dev"),
        ("cblas_*", "libopenblas-dev"),
        ("lmdb_*", "liblmdb-dev"),
        ("leveldb_*", "libleveldb-dev"),
        ("hdf5_hl_*", "libhdf5-dev"),
        ("opencv2_core_*", "libopencv-core-dev"),
        ("opencv2_imgproc_*", "libopencv-imgproc-dev"),
        ("jpeglib_*", "libjpeg-dev"),
        ("png_*", "libpng-dev"),
        ("zlib_*", "zlib1g-dev"),
        ("oneapi_dnnl_*", "libdnnl-dev"),
    ],
)
def test_a_missing_library_stops_it_and_names_the_package(checkout, found, package):
    if "PROTOC" in found and found not in (checkout.root / "defaults.txt").read_text():
        pytest.skip("this protobuf's own CMake package names its compiler")
    assert re.search(
        rf"apt-get install [^.]*{package}", checkout.cmake(*without(found), fails=True)
    )


def test_one_command_brings_all_that_is_missing(checkout):
    error = checkout.cmake(*without("lmdb_*", "glog_*"), fails=True)
    assert "apt-get install libgoogle-glog-dev liblmdb-dev or" in error
    assert "conda-forge glog lmdb" in error
    assert "turning off USE_LMDB" in error


def test_optional_libraries_are_not_looked_for_and_change_few_commands(checkout):
    off = [f"-DUSE_{name}=OFF" for name in ("OPENCV", "LMDB", "LEVELDB", "HDF5", "ONEDNN")]
    found = (
        "opencv2_*",
        "jpeglib_*",
        "png_*",
        "lmdb_*",
        "leveldb_*",
        "hdf5*",
        "oneapi_*",
        "zlib_*",
    )
    assert "OpenCV no" in checkout.cmake(*off, *without(*found))
    ours = {name: each for name, each in checkout.commands().items() if "/src/caffe/" in name}
    changed = {name for name, each in ours.items() if each != checkout.defaults.get(name)}
    assert changed
    assert [name for name in changed if not re.search(r"absent[._]|/blas/", name)] == []


def test_sources_that_test_an_optional_library_include_its_setting():
    for folder in ("src", "tools", "python/binding"):
        for source in (ROOT / folder).rglob("*.[ch]pp"):
            text = source.read_text()
            if re.search(r"(?m)^#\s*(el)?if.*\bUSE_[A-Z]", text):
                assert "caffe/user_config.hpp" in text, source


def test_the_small_build_leaves_out_all_that_is_not_asked_for(checkout):
    summary = checkout.make("SMALL=1", "USE_LMDB=1", "ALLOW_LMDB_NOLOCK=0", "BLAS=generic")
    for words in ("MinSizeRel", "CUDA no", "MPI no", "OpenCV no", "LMDB yes", "HDF5 no", "blas.so"):
        assert words in summary
    command = checkout.commands("made")[
        str(checkout.root / "src/caffe/format/database/db_lmdb.cpp")
    ]
    assert "-DCAFFE_LMDB_NEEDS_LOCK" in command


def test_pip_installs_every_tool():
    tools = {source.stem for source in (ROOT / "tools").glob("*.cpp")}
    scripts = set(re.findall(r"_caffe_programs:(\w+)", (ROOT / "pyproject.toml").read_text()))
    built = re.search(r"foreach\(name ([^)]*)", (ROOT / "cmake/Wheel.cmake").read_text())[1]
    assert tools <= scripts == set(built.split())


def test_an_unknown_blas_is_refused(checkout):
    assert "Use Open, MKL, Atlas or Generic" in checkout.cmake("-DBLAS=veclib", fails=True)


def test_a_unity_build_keeps_folders_apart(checkout):
    checkout.cmake("-DCMAKE_UNITY_BUILD=ON")
    units = list((checkout.root / "plain/src").rglob("unity_*.cxx"))
    assert units
    for unit in units:
        included = re.findall(r'#include "(.*)"', unit.read_text())
        assert len({Path(name).parent for name in included}) == 1, unit


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["-DUSE_CCACHE=ON", *without("CCACHE")], "Install ccache"),
        (["-DUSE_MPI=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"], "Install libopenmpi-dev"),
        (["-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON"], "libomp-dev"),
        (["-DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON"], "apt-get install libgtest-dev"),
        (["-DBUILD_python=ON", "-DPython_EXECUTABLE=/bin/false"], "python/requirements.txt"),
        (["-DCPU_ONLY=OFF", *without("CMAKE_CUDA_COMPILER")], "cuda-toolkit-13"),
        (
            ["-DUSE_CUDNN=ON", *without("CMAKE_CUDA_COMPILER", "CPU_ONLY")],
            "USE_CUDNN is ON, but nvcc",
        ),
    ],
)
def test_a_missing_tool_stops_it_and_names_the_package(checkout, settings, words):
    assert words in checkout.cmake(*settings, fails=True)


@pytest.mark.parametrize(
    ("settings", "package"),
    [
        (without("CUDA_cublas_LIBRARY"), "libcublas-dev"),
        (without("CUDA_curand_LIBRARY"), "libcurand-dev"),
        (without("CUDNN_LIBRARY"), "libcudnn9-dev"),
        (["-DUSE_NCCL=ON", *without("NCCL_LIBRARY")], "libnccl-dev"),
        (["-DUSE_NVJPEG=ON", *without("NVJPEG_LIBRARY")], "libnvjpeg-dev"),
    ],
)
def test_a_missing_cuda_library_stops_it_and_names_the_package(cuda, settings, package):
    assert f"Install {package}" in cuda.cmake(*settings, fails=True)


def test_the_summary_names_what_was_left_out(cuda):
    absent = without("NCCL_LIBRARY", "NVJPEG_LIBRARY")
    summary = cuda.cmake("-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON", "-DBUILD_python=OFF", *absent)
    assert all(f"{name} no" in summary for name in ("NCCL", "nvJPEG", "MPI", "pycaffe"))
