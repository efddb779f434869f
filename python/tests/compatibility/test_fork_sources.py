"""FORK_SOURCES and FORK_SCHEMA, as far as they go without building the library again."""

import re
import shutil
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from caffe.proto import caffe_pb2
from install_support import CACHE, needs_cmake, run
from support import ROOT

pytestmark = needs_cmake

FORK = ROOT / "python/tests/extensions/fork"


def configure(folder, *settings, status=0):
    """As the build under test is, but without what a fork's layers do not meet."""
    kept = (
        "CPU_ONLY|USE_CUDNN|CUDNN_ROOT|CUDA_ARCH_BIN|CMAKE_PREFIX_PATH|CMAKE_(?:CXX|CUDA)_COMPILER"
    )
    same = [f"-D{name}={value}" for name, value in re.findall(rf"(?m)^({kept}):\w+=(.+)", CACHE)]
    without = [f"-D{name}=OFF" for name in ("BUILD_python", "BUILD_TESTING", "USE_MPI")]
    command = ["cmake", "-S", ROOT, "-B", folder, "-DCMAKE_BUILD_TYPE=Debug", *same, *without]
    return run(*command, *settings, status=status)


@pytest.fixture(scope="module")
def fork_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fork")
    settings = {"SOURCES": "src", "INCLUDE_DIRS": "include", "SCHEMA": "fork.proto"}
    configure(folder, *(f"-DFORK_{name}={FORK / path}" for name, path in settings.items()))
    run("cmake", "--build", folder, "--parallel", "2", "--target", "caffe_fork")
    return folder


def merge(fork_build, text, status):
    Path("fork.proto").write_text(f'syntax = "proto2";\n{text}')
    (tool,) = fork_build.rglob("caffe_merge_schema")
    own = ROOT / "src/caffe/proto/caffe.proto"
    return run(tool, "merged.proto", own, "fork.proto", status=status)


def test_the_forks_layers_compile_unchanged(fork_build):
    objects = list(fork_build.rglob("*_layer.*.o"))
    symbols = run("nm", "--demangle", "--defined-only", *objects).stdout
    for method in ("StretchLayer<float>::Forward_gpu", "PermuteLayer<double>::sign"):
        assert f"caffe::{method}" in symbols


def test_the_schema_gains_the_forks_fields_and_keeps_its_own(fork_build):
    protoc = shutil.which("protoc") or pytest.skip("needs protoc")
    run(protoc, f"-I{fork_build}/include", "-omerged.desc", "caffe/proto/caffe.proto")
    (schema,) = descriptor_pb2.FileDescriptorSet.FromString(Path("merged.desc").read_bytes()).file
    merged = descriptor_pool.DescriptorPool().AddSerializedFile(schema.SerializeToString())

    def fields(file):
        return {
            (field.full_name, field.number, field.type, str(field.default_value))
            for message in file.message_types_by_name.values()
            for field in message.fields
        }

    gained = {(name, number) for name, number, *_ in fields(merged) - fields(caffe_pb2.DESCRIPTOR)}
    assert gained == {
        ("caffe.LayerParameter.stretch_param", 40000),
        ("caffe.StretchParameter.factor", 1),
        ("caffe.StretchParameter.offset", 2),
        ("caffe.PermuteParameter.negate", 2),
        ("caffe.ProposalParameter.base_size", 2),
    }
    lost = [name for name, *_ in fields(caffe_pb2.DESCRIPTOR) - fields(merged)]
    assert lost == ["caffe.ProposalParameter.base_size"]
    types = merged.message_types_by_name
    assert types["ProposalParameter"].fields_by_name["base_size"].default_value == 24
    operations = types["EltwiseParameter"].enum_values_by_name
    assert [operations[name].number for name in ("SUM", "MAX", "MEDIAN")] == [1, 2, 40000]


def test_a_whole_schema_may_be_given(fork_build):
    whole = (ROOT / "src/caffe/proto/caffe.proto").read_text().replace('syntax = "proto2";', "")
    assert merge(fork_build, whole, status=0).stdout == ""
    assert Path("merged.proto").read_text().count("message LayerParameter {") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "message ConvolutionParameter { optional uint32 pad = 3; }",
            "fork.proto: ConvolutionParameter.pad is uint32, but in Doppio it is repeated uint32",
        ),
        ("message LayerParameter { optional Lost x_param = 300; }", '"Lost" is not defined'),
        ("message X {\n optional float y = 1 }", "fork.proto:3:23: Expected"),
        ("extend LayerParameter { optional float x = 300; }", "write `message` in the place of"),
    ],
)
def test_a_schema_that_does_not_fit_is_refused(fork_build, text, message):
    assert message in merge(fork_build, text, status=1).stderr
    assert not Path("merged.proto").exists()


def test_a_missing_source_is_named(fork_build):
    log = configure(fork_build, "-DFORK_SOURCES=/no/such_layer.cpp", status=1).stderr
    assert "FORK_SOURCES names /no/such_layer.cpp" in log
