"""Reading ONNX as it comes, and refusing it clearly when it is wrong."""

import numpy as np
import onnx
import pytest
from onnx import helper

from harness import Net, Project, assert_same, error_of, hexane, reference, small_cnn


@pytest.mark.parametrize("content", [b"", b"hello, world\n", b"PK\x03\x04" + bytes(100), b"\x08\x07"])
def test_a_file_that_is_not_onnx(content, cnn):
    cnn.onnx.write_bytes(content)
    assert "model.onnx: not an ONNX model" in error_of(*cnn.compile_arguments())
    assert not cnn.package.exists()


def test_corruption_never_crashes(cnn):
    whole = cnn.onnx.read_bytes()
    structure = whole.index(b"transB")  # the last node; the weights follow
    random = np.random.default_rng(0)
    statuses = set()
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[random.choice([random.integers(structure), -random.integers(1, 60)])] ^= 1 << random.integers(7)
        cnn.onnx.write_bytes(damaged)
        statuses.add(hexane(*cnn.compile_arguments(), status=[0, 1, 2]).returncode)
    assert statuses >= {0, 1}


def mixed_ops():
    net = Net()
    x = net.input(2, 4, 6)
    branch = lambda op: helper.make_graph(  # noqa: E731
        [helper.make_node(op, ["gate"], [op])], op, [], [helper.make_tensor_value_info(op, 1, [2, 4, 6])]
    )
    net.Sigmoid(net.Relu(x), output="gate")
    chosen = net.If(
        net.Greater(net.ReduceSum(x, keepdims=0), np.float32(0)), then_branch=branch("Neg"), else_branch=branch("Abs")
    )
    return net, (net.MatMul(chosen, net.Transpose(x, perm=[0, 2, 1])), net.ArgMax(x, axis=2))


def test_hvx_names_the_ops_that_it_lacks(tmp_path):
    net, outputs = mixed_ops()
    arguments = Project(tmp_path, net, *outputs).compile_arguments()
    notes = hexane(*arguments).stderr
    assert "(If) runs on the CPU" in notes
    assert notes.count("runs on the CPU") == 1
    assert "(If)" in error_of(*arguments, "--no-fallback")


def test_cpu_runs_ops_that_hexane_does_not_know(tmp_path):
    net, outputs = mixed_ops()
    project = Project(tmp_path, net, *outputs)
    project.compile("--engine", "cpu")
    actual = project.run()
    for name, expected in reference(project.model, project.samples[0]).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda n, x: n.Frobnicate(x), "(Frobnicate): ONNX Runtime refuses it"),
        (lambda n, x: n.Unique(x), "depends on data"),
        (lambda n, x: n.Conv(x, n.weights(4, 5, 3, 3)), "do not suit an input of 1x3x8x8"),
        (lambda n, x: n.Conv(x, n.weights(4, 3, 9, 9)), "larger than the padded input"),
        (lambda n, x: n.Conv(x, n.weights(4, 3, 3, 3), strides=[0, 1]), "stride 0"),
        (lambda n, x: n.Conv(x, n.weights(4, 3, 3, 3) * np.inf), "infinities or NaNs"),
        (lambda n, x: n.Add(x, n.normal(5)), "do not broadcast"),
        (lambda n, x: n.Reshape(x, [5, 5]), "cannot reshape 1x3x8x8 to 5x5"),
        (lambda n, x: n.Add(x, n.ConstantOfShape([1 << 20, 1 << 20])), "over the limit"),
        (lambda n, x: n.Add(x, "nowhere"), "nothing in the model defines 'nowhere'"),
        (lambda n, x: n.Add(x, "loop", output="loop"), "cycle"),
    ],
)
def test_a_faulty_model_names_its_fault(build, cause, tmp_path):
    net = Net()
    build(net, net.input(1, 3, 8, 8))
    assert cause in error_of(*Project(tmp_path, net).compile_arguments())


def unsorted(model):
    nodes = [*reversed(model.graph.node), helper.make_node("Frobnicate", ["x"], ["unused"])]
    model.graph.CopyFrom(helper.make_graph(nodes, "g", model.graph.input, model.graph.output, model.graph.initializer))


def nameless(model):
    for node in model.graph.node:
        node.name = ""


def old_style(model):
    model.ir_version, model.opset_import[0].version = 3, 7
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        tensor.float_data.extend(np.frombuffer(tensor.raw_data, np.float32))
        tensor.ClearField("raw_data")


def constants_as_nodes(model):
    model.graph.node.extend(helper.make_node("Constant", [], [t.name], value=t) for t in model.graph.initializer)
    model.graph.ClearField("initializer")


def open_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"


def external_data(model):
    onnx.external_data_helper.convert_model_to_external_data(model, location="weights.bin", size_threshold=0)


@pytest.mark.parametrize("rewrite", [unsorted, nameless, old_style, constants_as_nodes, open_batch, external_data])
def test_other_spellings_of_a_model_give_the_same_bits(rewrite, compiled):
    expected = compiled.run()
    rewrite(compiled.model)
    onnx.save(compiled.model, compiled.onnx)
    compiled.compile()
    assert_same(compiled.run(), expected)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../weights.bin", "not inside the model's folder"),
        ("location", "/weights.bin", "not inside the model's folder"),
        ("location", "absent.bin", "absent.bin: No such file"),
        ("offset", "99999999", "which has only"),
    ],
)
def test_external_data_must_be_in_the_folder_and_whole(key, value, cause, cnn):
    external_data(cnn.model)
    onnx.save(cnn.model, cnn.onnx)
    next(entry for entry in cnn.model.graph.initializer[0].external_data if entry.key == key).value = value
    cnn.onnx.write_bytes(cnn.model.SerializeToString())
    assert cause in error_of(*cnn.compile_arguments())


def test_open_dimensions_need_a_shape(tmp_path):
    arguments = Project(tmp_path, small_cnn(size="side"), samples=[small_cnn().sample()]).compile_arguments()
    assert "--shape x=1x3x<side>x<side>" in error_of(*arguments, status=2)
    assert "the model declares 1x3x<side>x<side>" in error_of(*arguments, "--shape", "x=1x4x8x8", status=2)
    assert "the model's inputs are x" in error_of(*arguments, "--shape", "y=1x3x8x8", status=2)
    for malformed in ("x=1x3x8x", "1x3x8x8"):
        assert "not of the form" in error_of(*arguments, "--shape", malformed, status=2)
