"""Nodes whose work or whose shapes are not plain to see: the NPU's share counts them, and no shape is guessed."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness import Net, Project, assert_same, error_of, hexane, reference

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
MICROSOFT = {"domain": "com.microsoft"}
ONES = np.ones((8, 8), np.float32)


def body(nodes, inputs, outputs):
    """It has a matrix of its own, w. Inputs and outputs are element types, by name."""

    def ports(types):
        return [
            helper.make_tensor_value_info(name, kind, None if kind == FLOAT else []) for name, kind in types.items()
        ]

    nodes = [helper.make_node(*node) for node in nodes]
    return helper.make_graph(nodes, "body", ports(inputs), ports(outputs), [numpy_helper.from_array(ONES / 8, "w")])


def loop(net, x, count, scans=False, goes_on=("Identity", ["on"], ["still"])):
    nodes = [("MatMul", ["v", "w"], ["next"]), ("Relu", ["next"], ["each"]), goes_on]
    nodes[2:2] = [("ReduceMax", ["next"], ["peak"]), ("Squeeze", ["peak"], ["top"])]
    graph = body(nodes, {"i": INT64, "on": BOOL, "v": FLOAT}, {"still": BOOL, "next": FLOAT, "each": FLOAT})
    net.Loop(count, np.True_, x, body=graph, output="last")
    net.nodes[-1].output.append("all")
    return net.Neg("all" if scans else "last", output="y")


def scan(net, x):
    return net.Scan(
        x, body=body([("MatMul", ["row", "w"], ["each"])], {"row": FLOAT}, {"each": FLOAT}), num_scan_inputs=1
    )


def choice(net, x):
    cheap = body([("MatMul", [x, "w"], ["once"])], {}, {"once": FLOAT})
    dear = body([("MatMul", [x, "w"], ["half"]), ("MatMul", ["half", "w"], ["twice"])], {}, {"twice": FLOAT})
    return net.If(net.Greater(net.ReduceSum(x, keepdims=0), np.float32(0)), then_branch=cheap, else_branch=dear)


def recurrent(op, gates, directions=1):
    """`clip` keeps it on the CPU."""

    def build(net, x):
        weights = (net.weights(directions, gates * 5, size) for size in (8, 5))
        direction = "forward" if directions == 1 else "bidirectional"
        return getattr(net, op)(net.Reshape(x, [4, 1, 8]), *weights, hidden_size=5, direction=direction, clip=9.0)

    return build


def integers(net, x, kind=TensorProto.UINT8):
    return net.Cast(net.Abs(x), to=kind)


# For an input of 4x8.
WORK = {
    "LSTM": (recurrent("LSTM", 4, 2), 4 * 2 * 20 * 13),
    "GRU": (recurrent("GRU", 3), 4 * 15 * 13),
    "RNN": (recurrent("RNN", 1), 4 * 5 * 13),
    "MatMulInteger": (lambda n, x: n.MatMulInteger(integers(n, x), np.uint8(ONES)), 256),
    "integer MatMul": (lambda n, x: n.MatMul(integers(n, x, INT64), np.int64(ONES)), 256),
    "ConvInteger": (
        lambda n, x: n.ConvInteger(integers(n, n.Reshape(x, [1, 1, 4, 8])), np.ones((2, 1, 3, 3), np.uint8)),
        216,
    ),
    "MultiHeadAttention": (
        lambda n, x: n.MultiHeadAttention(*[n.Reshape(x, [1, 4, 8])] * 3, num_heads=2, **MICROSOFT),
        256,
    ),
    "DFT": (lambda n, x: n.DFT(n.Reshape(x, [4, 8, 1]), axis=1), 4 * 2 * 8 * 3),
    "Loop": (lambda n, x: loop(n, x, np.int64(7)), 7 * 256),
    "Scan": (scan, 256),
    "If": (choice, 2 * 256),
    "after a varying shape": (
        lambda n, x: n.ReduceSum(
            n.MatMul(n.Compress(x, n.Less(n.ReduceMax(x, [1], keepdims=0), np.float32(99)), axis=0), ONES)
        ),
        256,
    ),
}


@pytest.mark.parametrize("name", WORK)
def test_the_npu_share_counts_what_the_cpu_does(name, tmp_path):
    build, macs = WORK[name]
    net = Net()
    build(net, net.MatMul(net.input(4, 8), net.weights(8, 8)))
    project = Project(tmp_path, net)
    (target,) = project.compile()["targets"]
    assert sum(node["macs"] for node in project.nodes()) == 256 + macs
    assert target["npu_share"] == pytest.approx(256 / (256 + macs), abs=0.02)


def suppressed(net, x, least=8):
    boxes, scores = net.Reshape(x, [1, 8, 4]), net.Reshape(net.Slice(x, [0], [1]), [1, 1, 8])
    return net.NonMaxSuppression(boxes, scores, [10], np.float32([0.5]), np.float32([least]), output="y")


def rare(net, x):
    """No ordinary input sets it."""
    return net.Greater(x, np.float32(1e6))


VARYING = {
    "NonMaxSuppression": suppressed,
    "NonZero": lambda n, x: n.NonZero(rare(n, x)),
    "Unique": lambda n, x: n.Unique(n.Cast(rare(n, x), to=FLOAT)),
    "Compress": lambda n, x: n.Compress(x, n.Reshape(rare(n, x), [-1])),
    "Slice": lambda n, x: n.Slice(x, [0], n.Add(n.Cast(rare(n, n.ReduceMax(n.Reshape(x, [-1]))), to=INT64), [1])),
    "Loop": lambda n, x: loop(n, x, np.int64(5), scans=True, goes_on=("IsNaN", ["top"], ["still"])),
}


@pytest.mark.parametrize("op", VARYING)
def test_a_shape_that_depends_on_data_gets_a_bound_or_asks_for_one(op, tmp_path):
    net = Net()
    output = VARYING[op](net, net.input(4, 8))
    project = Project(tmp_path, net)
    flags = [] if op in ("NonMaxSuppression", "NonZero", "Compress") else ["--max-length", f"{output}=40"]
    if flags:
        error = error_of(*project.compile_arguments())
        assert "its shape depends on data" in error
        assert f"({op})" in error
    assert "length" in project.compile("--engine", "cpu", *flags)["methods"][0]["outputs"][0]
    assert_same(project.run(), reference(project.model, project.samples[0]))


def test_a_loop_of_constant_length_has_a_static_shape(tmp_path):
    net = Net()
    loop(net, net.input(4, 8), np.int64(3), scans=True)
    project = Project(tmp_path, net)
    assert project.compile("--quant", "16a8w")["targets"][0]["cpu_nodes"] == [net.nodes[0].name]
    np.testing.assert_allclose(project.run()["y"], reference(project.model, project.samples[0])["y"], atol=1e-3)


def declared(folder, net, shape):
    project = Project(folder, net)
    project.model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", INT64, shape))
    project.onnx.write_bytes(project.model.SerializeToString())
    return project


def test_a_declared_shape_that_inputs_contradict_is_not_taken(tmp_path):
    net = Net()
    suppressed(net, net.input(4, 8))
    assert "length" in declared(tmp_path, net, [0, 3]).compile("--engine", "cpu")["methods"][0]["outputs"][0]


def test_a_padded_output_has_the_shape_that_the_model_declares(tmp_path):
    net = Net()
    net.Slice(net.Pad(net.NonZero(net.Relu(net.input(4, 8))), [0, 0, 0, 32]), [0], [32], [1], output="y")
    project = declared(tmp_path, net, [2, 32])
    project.compile("--engine", "cpu")
    assert_same(project.run(), reference(project.model, project.samples[0]))


def test_a_run_checks_a_declared_shape(tmp_path):
    net = Net()
    net.NonZero(net.Not(rare(net, net.input(4, 8))), output="y")
    project = declared(tmp_path, net, [2, 32])
    project.compile("--engine", "cpu")
    hexane("run", project.package, project.input)
    np.save(tmp_path / "huge.npy", np.eye(4, 8, dtype=np.float32) * 1e7)
    assert "'y' came out as 2x28, but the model declares 2x32" in error_of(
        "run", project.package, tmp_path / "huge.npy"
    )


def test_a_slice_at_a_position_from_an_input_has_the_shape_that_the_model_declares(tmp_path):
    net = Net()
    start = net.ArgMax(net.input(4), keepdims=1)
    net.Slice(np.arange(8), start, net.Add(start, [3]), output="y")
    project = declared(tmp_path, net, [3])
    project.compile("--engine", "cpu")
    assert_same(project.run(), reference(project.model, project.samples[0]))
