"""The examples of plugins and extensions/rival.cpp, built against the installed package.

A plugin stays in the process that has loaded it, so every test starts its own.
"""

import re
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import caffe
import rank_support
from install_support import CACHE, build_project, needs_cmake, run
from support import BUILD, ROOT, assert_close

pytestmark = [
    needs_cmake,
    pytest.mark.skipif("BUILD_SHARED_LIBS:BOOL=OFF" in CACHE, reason="needs a shared library"),
]

EXAMPLE = ROOT / "examples/plugin"
ACTIVATED = (ROOT / "examples/op_layers/net.prototxt").read_text()
SNAKE = """layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 } } }
layer { name: "y" type: "Snake" bottom: "x" top: "y"
        snake_param { frequency: 1.5 } }
"""
PERMUTE = """layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 3 } } }
layer { name: "y" type: "Permute" bottom: "x" top: "y" permute_param { shift { value: 10 } } }
"""


class Built:
    def __init__(self, prefix, folder):
        self.prefix = prefix
        self.snake, self.rival = folder / "example/libsnake.so", folder / "librival.so"
        self.activations = folder / "op_layers/libactivations.so"
        self.linked = folder / "linked"

    def tool(self, name, *words, status=0):
        return run(self.prefix / "bin" / name, *words, status=status, GLOG_minloglevel=0)

    def time(self, net, *plugins, status=0):
        Path("net.prototxt").write_text(net)
        flags = [f"--plugin={plugin}" for plugin in plugins]
        return self.tool("caffe", "time", "--model=net.prototxt", *flags, status=status)

    def python(self, script, **variables):
        names = f"SNAKE, RIVAL, PERMUTE = {str(self.snake)!r}, {str(self.rival)!r}, {PERMUTE!r}"
        script = f"import caffe, numpy as np, pytest\n{names}\n{textwrap.dedent(script)}"
        return run(sys.executable, "-c", script, PYTHONPATH=self.prefix / "python", **variables)


@pytest.fixture(scope="module")
def built(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    build_project(ROOT / "python/tests/extensions", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    return Built(prefix, folder)


def with_stamp(plugin, pattern, replacement, copy="other.so"):
    """A copy, as if it had been built against another library."""
    before = plugin.read_bytes()
    after, count = re.subn(pattern, replacement, before)
    assert count == 1
    assert len(after) == len(before)
    Path(copy).write_bytes(after)
    return copy


def test_the_example_agrees_with_numpy(built, device):
    flags = ["--gpu=0", "--precision=bf16"] if device == "gpu" else []
    command = [sys.executable, EXAMPLE / "check_snake.py", built.snake, *flags]
    assert "Relative errors" in run(*command, PYTHONPATH=built.prefix / "python").stdout


def test_op_layers_have_gradients_and_parameters_and_are_exported(built, device):
    pytest.importorskip("onnxruntime")
    Path("net.prototxt").write_text(ACTIVATED)
    built.python(f"""
        import math
        import caffe.onnx
        caffe.load_plugin({str(built.activations)!r})
        caffe.set_mode_{device}()
        net = caffe.Net("net.prototxt", caffe.TEST)
        noise = np.random.default_rng(0).standard_normal
        for blob in net.params["acon"]:
            blob.data[...] = noise(64)
        upper, lower = (blob.data[:, None, None] for blob in net.params["acon"])
        x, dy = noise((4, 32, 12, 12)), noise((4, 64, 12, 12))
        plain = net.forward(x=x, end="conv1")["a"].copy()
        y = net.forward()["y"]
        net.backward(y=dy)

        def check(got, want):
            assert np.linalg.norm(got - want) < 1e-5 * np.linalg.norm(want)

        check(net.blobs["a"].data, plain * np.vectorize(math.erf)(np.log1p(np.exp(plain))))
        b = net.blobs["b"].data
        gap = (upper - lower) * b
        gate = 1 / (1 + np.exp(-1.5 * gap))
        slope = gate + 1.5 * gap * gate * (1 - gate)
        check(y, gap * gate + lower * b)
        check(net.blobs["b"].diff, dy * (slope * (upper - lower) + lower))
        check(net.params["acon"][0].diff, (dy * slope * b).sum((0, 2, 3)))
        assert caffe.onnx.export_net("net.prototxt", net).differences(batch=3)["y"] < 1e-5""")


def test_an_op_layer_is_inside_the_convolution_wherever_a_builtin_one_is(built, device):
    def layers_of_convolutions(net):
        Path("net.prototxt").write_text(net)
        flags = ["--gpu=0", "--precision=bf16"] if device == "gpu" else []
        done = built.tool(
            "caffe", "explain", "--model=net.prototxt", "--plugin", built.activations, *flags
        )
        assert "ignored" not in done.stderr
        return re.findall(r"\bconv\d(?: \+ \w+)*", done.stdout)

    layers = layers_of_convolutions(ACTIVATED)
    assert layers == layers_of_convolutions(ACTIVATED.replace('"Serf"', '"ELU"'))
    # A CPU without tuned kernels fuses neither.
    assert "conv1 + serf" in layers or (device == "cpu" and "conv1" in layers)


def test_an_op_layers_error_names_the_line(built):
    log = built.time(ACTIVATED.replace("1.5", "0"), built.activations, status=1).stderr
    assert 'net.prototxt:13: layer "acon" (Acon): beta is 0; it must be positive' in log


def test_a_program_links_to_one_plugin_and_loads_another(built):
    Path("snake.prototxt").write_text(SNAKE)
    Path("permute.prototxt").write_text(PERMUTE.replace("dim: 3", "dim: 1"))
    result = float(run(built.linked, "snake.prototxt", built.snake).stdout)
    assert result == pytest.approx(1 + np.sin(1.5) ** 2 / 1.5, rel=1e-5)
    assert run(built.linked, "permute.prototxt", built.rival).stdout.split()[-1] == "11"


def test_the_flag_takes_several_plugins(built):
    both = SNAKE + PERMUTE.split("\n")[1].replace('"y"', '"z"').replace('"x"', '"y"')
    for flags in ([built.snake, built.rival], [f"{built.rival},{built.snake}", built.snake]):
        log = built.time(both, *flags).stderr
        assert re.search(r"snake_param {\s+frequency: 1.5", log)
        assert re.search(r"permute_param {\s+shift {", log)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "frequency",
            "frequncy",
            'net.prototxt:3:23: SnakeParameter has no field "frequncy"; did you mean "frequency"?',
        ),
        ("1.5", '"high"', 'net.prototxt:3:34: field "frequency": expected double'),
        ("snake_param", "snak_param", 'did you mean "snake_param"?'),
        ("snake_param { frequency: 1.5 }", "frequency: 2", "it belongs inside snake_param"),
        ("1.5", "-1", 'net.prototxt:2: layer "y" (Snake): frequency is -1; it must be positive'),
    ],
)
def test_errors_in_its_field_name_the_line(built, old, new, message):
    assert message in built.time(SNAKE.replace(old, new), built.snake, status=1).stderr


def test_a_net_without_its_plugin_says_so(built):
    for net in (SNAKE, SNAKE.replace("snake_param { frequency: 1.5 }", "")):
        assert "it comes from a plugin" in built.time(net, status=1).stderr


def test_its_field_on_another_layer_is_pointed_out(built):
    log = built.time(SNAKE.replace('"Snake"', '"TanH"'), built.snake).stderr
    assert "snake_param means nothing to a layer of this type" in log


def test_an_error_in_a_solvers_own_net_names_the_line(built):
    settings = 'base_lr: 1 lr_policy: "fixed" max_iter: 1\n'
    Path("solver.prototxt").write_text(f"{settings}net_param {{ {SNAKE.replace('1.5', '0')} }}")
    command = ["train", "--solver=solver.prototxt", "--plugin", built.snake]
    assert 'solver.prototxt:3: layer "y"' in built.tool("caffe", *command, status=1).stderr


def test_its_field_survives_saving_and_upgrades(built):
    old_input = 'input: "x" input_shape { dim: 1 }\n'
    Path("old.prototxt").write_text(old_input + SNAKE.split("\n", 1)[1])
    built.tool("upgrade_net_proto_text", "--plugin", built.snake, "old.prototxt", "new.prototxt")
    assert re.search(r"snake_param {\s+frequency: 1.5", Path("new.prototxt").read_text())
    built.python("""
        caffe.load_plugin(SNAKE)
        caffe.Net("new.prototxt", caffe.TEST).save("first.caffemodel")""")
    built.tool("upgrade_net_proto_binary", "first.caffemodel", "second.caffemodel")
    # The field's number is part of the format: this is its tag, and then 1.5.
    assert bytes.fromhex("eab2bedf08050d0000c03f") in Path("second.caffemodel").read_bytes()
    built.python("""
        caffe.load_plugin(RIVAL)
        caffe.load_plugin(SNAKE)
        net = caffe.proto.caffe_pb2.NetParameter.FromString(open("second.caffemodel", "rb").read())
        assert net.layer[1].snake_param.frequency == 1.5""")


def test_pycaffe_has_its_field_like_any_other(built):
    built.python("""
        from caffe import layers as L
        from caffe.proto import caffe_pb2
        from google.protobuf import text_format
        earlier = caffe_pb2.SolverParameter(base_lr=1, lr_policy="fixed")
        caffe.load_plugin(SNAKE)
        spec = caffe.NetSpec()
        spec.x = L.Input(shape={"dim": [1]})
        spec.y = L.Snake(spec.x, frequency=2)
        parsed = text_format.Parse(str(spec.to_proto()), caffe_pb2.NetParameter())
        assert parsed.layer[1].snake_param == caffe_pb2.SnakeParameter(frequency=2)
        for source in (spec, parsed, str(parsed)):
            y = caffe.Net(source, caffe.TEST).forward(x=np.ones(1))["y"]
            assert y[0] == pytest.approx(1 + np.sin(2) ** 2 / 2)
        assert caffe.get_solver(earlier, net=spec).net.layers[1].type == "Snake"
        caffe.load_plugin(SNAKE)
        assert isinstance(parsed, caffe_pb2.NetParameter)""")


def test_a_plugins_type_and_field_replace_those_that_bvlc_lacks(built):
    done = built.python(
        """
        from caffe import layers as L, params as P
        earlier = caffe.read_net(PERMUTE.replace("shift { value: 10 }", "order: 0"))
        caffe.load_plugin(RIVAL)
        x = np.arange(3)
        assert list(caffe.Net(PERMUTE, caffe.TEST).forward(x=x)["y"]) == [12, 11, 10]
        spec = caffe.NetSpec()
        spec.x = L.Input(shape={"dim": [3]})
        spec.y = L.Permute(spec.x, order=P.Permute.KEEP)
        assert list(caffe.Net(spec, caffe.TEST).forward(x=x)["y"]) == [0, 1, 2]
        with pytest.raises(caffe.NetError, match="load the plugin before the net is read"):
            caffe.Net(earlier, caffe.TEST)""",
        GLOG_minloglevel=1,
    )
    assert done.stderr.count('Your layer type "Permute" is used in the place of Doppio\'s') == 1


def test_a_replaced_type_is_not_exported_with_doppios_meaning(built):
    pytest.importorskip("onnx")
    Path("net.prototxt").write_text(PERMUTE)
    command = ["-m", "caffe", "export", "--model=net.prototxt", "--plugin", built.rival]
    done = run(
        sys.executable, *command, "--output=y.onnx", status=1, PYTHONPATH=built.prefix / "python"
    )
    assert 'no counterpart of layer "y" (Permute)' in done.stderr


def test_a_builtin_layer_whose_field_is_taken_asks_for_the_other_name(built):
    built.python(
        """
        caffe.load_plugin(RIVAL)
        net = PERMUTE.replace("dim: 3", "dim: [1, 4, 1, 1]").replace("Permute", "ShuffleChannel")
        net = net.replace("permute", "shuffle_channel")
        with pytest.raises(caffe.NetError, match="write builtin_shuffle_channel_param"):
            caffe.Net(net, caffe.TEST)
        net = net.replace("shuffle_", "builtin_shuffle_").replace("shift { value: 10 }", "group: 2")
        y = caffe.Net(net, caffe.TEST).forward(x=np.arange(4).reshape(1, 4, 1, 1))["y"]
        assert list(y.flat) == [0, 2, 1, 3]""",
        RIVAL_FIELD="shuffle_channel_param",
    )


@pytest.mark.parametrize(
    ("variable", "name", "cause"),
    [
        ("RIVAL_TYPE", "ReLU", "those of BVLC Caffe cannot be replaced"),
        ("RIVAL_TYPE", "Snake", "is registered twice"),
        ("RIVAL_FIELD", "relu_param", "cannot be replaced"),
        ("RIVAL_FIELD", "snake_param", "as snake.SnakeParameter and as rival.PermuteParameter"),
        ("RIVAL_FIELD", "two words", "does not fit into caffe.proto"),
    ],
)
def test_any_other_clash_refuses_the_whole_plugin(built, variable, name, cause):
    built.python(
        f"""
        caffe.load_plugin(SNAKE)
        for attempt in range(2):
            with pytest.raises(caffe.Error, match='librival.so: .*"{name}".*{cause}'):
                caffe.load_plugin(RIVAL)
        own = PERMUTE.replace("shift {{ value: 10 }}", "order: 0")
        assert list(caffe.Net(own, caffe.TEST).forward(x=np.arange(3))["y"]) == [0, 1, 2]""",
        **{variable: name},
    )


def test_a_second_copy_of_a_plugin_is_refused(built):
    shutil.copy(built.snake, "copy.so")
    log = built.time(SNAKE, built.snake, "copy.so", status=1).stderr
    assert "copy.so has the schema snake/snake.proto, which another copy" in log


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (rb"version=\d", b"version=0", "was built for Doppio 0."),
        (rb"(?<=caffe/layer.hpp=)\w", b"x", "another version of Doppio: caffe/layer.hpp differs"),
        (rb"(?<=caffe.proto=)\w", b"x", "caffe/proto/caffe.proto differs"),
        (rb"(?<=\nCPU_ONLY=)O", b"?", "another configuration of Doppio: CPU_ONLY is ?"),
        (rb"(?<=CXX11_ABI=)1", b"0", "_GLIBCXX_USE_CXX11_ABI is 0 there but 1 here"),
        (rb"(?<=libprotobuf\.so\.)\d", b"0", "this process uses another copy"),
    ],
)
def test_a_plugin_for_another_build_does_not_run(built, pattern, replacement, cause):
    done = built.time(PERMUTE, with_stamp(built.rival, pattern, replacement), status=1)
    assert "the plugin other.so" in done.stderr
    assert cause in done.stderr
    assert "rival runs" not in done.stdout


def test_a_linked_plugin_for_another_version_stops_the_program(built, tmp_path):
    with_stamp(built.snake, rb"version=\d", b"version=0", "libsnake.so")
    found = f"{tmp_path}:{built.prefix}/lib"
    log = run(built.linked, "unread.prototxt", status=1, LD_LIBRARY_PATH=found).stderr
    assert "libsnake.so was built for Doppio 0." in log


def test_a_file_that_is_no_plugin_is_named(built):
    Path("text.so").write_text(SNAKE)
    Path("cut.so").write_bytes(built.snake.read_bytes()[:20000])
    Path("empty.so").touch()
    for path, cause in {
        "missing.so": "No such file",
        "text.so": "is not a shared library",
        "cut.so": "is truncated",
        "empty.so": "is empty",
        ".": "Is a directory",
        built.prefix / "lib/libcaffe.so": "is not a plugin",
    }.items():
        with pytest.raises(caffe.FileError, match=cause) as raised:
            caffe.load_plugin(path)
        assert str(path) in str(raised.value)


def test_a_forks_class_cannot_be_mistaken_for_doppios():
    """Ours have a namespace of their own, so a program may define caffe::PermuteLayer too."""
    symbols = run("nm", "--demangle", "--defined-only", BUILD / "lib/libcaffe.so").stdout
    plain = set(re.findall(r"vtable for caffe::(\w+)Layer<float>", symbols))
    factory = (ROOT / "src/caffe/model/layer_factory.cpp").read_text()
    of_bvlc = re.search(r"(?s)kTypes =(.*?);", factory)[1].replace('"', " ").split()
    assert "ReLU" in plain
    assert plain & set(caffe.layer_type_list()) <= set(of_bvlc)


@pytest.mark.parametrize("interface", ["cli", "c++"])
def test_every_rank_loads_it(built, interface, transport, database, tmp_path):
    for name, ranks in (("one", 1), ("two", 2)):
        net = rank_support.net_text(database, ranks, middle=("Snake", "MIDDLE"))
        # This process has not loaded the plugin, so its field goes in afterwards.
        solver = rank_support.write_solver(tmp_path, name, net.replace("MIDDLE", ""), "max_iter: 9")
        with_field = 'type: "Snake" snake_param { frequency: 0.5 }'
        solver.write_text(solver.read_text().replace('type: "Snake"', with_field))
        words = rank_support.command(interface, transport, ranks, solver, "--plugin", built.snake)
        rank_support.finish(words, tmp_path)
    one, two = (rank_support.read_weights(f"{name}_iter_9.caffemodel") for name in ("one", "two"))
    assert_close(two, one, 1e-4)
