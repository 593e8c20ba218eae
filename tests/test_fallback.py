"""What hvx cannot run goes to the CPU: in few pieces, by name, and with the right answer."""

import numpy as np
import pytest

from harness import Net, Project, assert_same, error_of, hexane, hexane_json, reference, sqnr


def two_branches():
    """Each branch has a node that hvx lacks, at a different depth. One trip to the CPU serves both."""
    net = Net()
    conv = lambda x: net.Conv(x, net.weights(8, 8, 3, 3), pads=[1] * 4)  # noqa: E731
    x = conv(net.input(1, 8, 10, 10))
    first = conv(conv(net.LRN(x, size=3, output="lrn")))
    second = net.Trilu(conv(conv(x)), output="upper")
    net.Add(first, conv(second), output="y")
    return net


def test_the_rest_runs_on_the_cpu_and_is_reported(tmp_path):
    project = Project(tmp_path, two_branches())
    compiled = hexane(*project.compile_arguments(), "--quant", "16a16w")
    assert "(LRN) runs on the CPU: the hvx engine has no such LRN" in compiled.stderr
    nodes = [node["type"] for node in project.nodes()]
    assert nodes == ["Conv"] * 3 + ["LRN", "Trilu"] + ["Conv"] * 3 + ["Add"]
    (target,) = hexane_json("inspect", project.package)["targets"]
    assert [name.rstrip("0123456789") for name in target["cpu_nodes"]] == ["lrn", "trilu"]

    actual = project.run("--device", "sim")
    assert_same(project.run("--device", "host"), actual)
    assert sqnr(actual["y"], reference(project.model, project.samples[0])["y"]) > 65
    assert "99.9% of the work on the NPU" in hexane("run", project.package, project.input).stderr


def test_no_fallback_names_the_nodes(tmp_path):
    project = Project(tmp_path, two_branches())
    error = error_of(*project.compile_arguments(), "--no-fallback")
    assert "2 nodes would run on the CPU" in error
    assert "(Trilu)" in error
    assert not project.package.exists()


def test_large_integers_and_constant_outputs_come_out_exact(tmp_path):
    net = Net()
    net.Relu(net.input(4, 6), output="y")
    net.Transpose(net.input(2, 3, name="ids", dtype=np.int64), output="turned")
    net.Equal("ids", np.int64(100_000), output="found")
    net.Shape("x", output="shape")
    sample = {"x": net.normal(4, 6), "ids": np.int64([[1, 100_000, 2**40], [-70_000, 100_001, 0]])}
    project = Project(tmp_path, net, "y", "turned", "found", "shape", samples=[sample])
    project.compile()
    actual, expected = project.run(), reference(project.model, sample)
    assert sqnr(actual.pop("y"), expected.pop("y")) > 40
    assert_same(actual, expected)


@pytest.fixture
def embedding(tmp_path):
    """More rows than 16 bits could index, masked where the id is 1."""
    net = Net()
    ids = net.input(2, 16, name="ids", dtype=np.int64)
    rows = net.Gather(net.normal(70_000, 6), ids)
    net.Where(net.Unsqueeze(net.Equal(ids, np.int64(1)), [2]), np.float32(0), rows, output="y")
    net.ArgMax("y", axis=2, output="best")
    samples = [{"ids": net.random.integers(0, 70_000, (2, 16))} for _ in range(40)]
    samples[0]["ids"][0, :5] = [69_999, 1, -70_000, 65_537, -1]
    return Project(tmp_path, net, "y", "best", samples=samples)


def test_ids_are_looked_up_and_compared_on_the_npu(embedding):
    assert embedding.compile("--quant", "16a8w")["targets"][0]["cpu_nodes"] == []
    actual, expected = embedding.run("--device", "sim"), reference(embedding.model, embedding.samples[0])
    assert sqnr(actual["y"], expected["y"]) > 70
    np.testing.assert_array_equal(actual["best"], expected["best"], strict=True)


def test_an_id_out_of_range_is_an_error(embedding, tmp_path):
    embedding.compile()
    np.save(tmp_path / "ids.npy", np.full((2, 16), 70_000))
    assert "'ids' has the index 70000, but what it indexes has 70000 rows" in error_of(
        "run", embedding.package, tmp_path / "ids.npy"
    )


def test_a_function_that_no_table_follows_falls_back(tmp_path):
    net = Net()
    net.Floor(net.Mul(net.input(500), np.float32(100)), output="y")
    project = Project(tmp_path, net, samples=[net.sample()])
    assert "too often for a table" in hexane(*project.compile_arguments(), "--quant", "16a8w").stderr
    # Its input is rounded, which takes a few values across a step.
    assert np.mean(project.run()["y"] == reference(project.model, project.samples[0])["y"]) > 0.97


WIDE_CONSTANTS = {
    "divisor": lambda net, x: net.Div(x, np.float32([1e-4, 1, 20])),
    "factor": lambda net, x: net.Tanh(net.Mul(x, np.float32([1e5, 0.7, 0.3]))),
    "term": lambda net, x: net.Tanh(net.Sub(x, np.float32([800, 0.003, 0.3]))),
}


@pytest.mark.parametrize("build", WIDE_CONSTANTS.values(), ids=WIDE_CONSTANTS)
def test_a_constant_too_wide_for_16_bits_is_left_to_the_cpu(build, tmp_path):
    net = Net()
    build(net, net.input(64, 3))
    project = Project(tmp_path, net)
    project.compile("--quant", "16a8w")
    (actual,), (expected,) = project.run().values(), reference(project.model, project.samples[0]).values()
    assert sqnr(actual, expected) > 50


@pytest.mark.parametrize("recipe", ["8a8w", "16a8w"])
@pytest.mark.parametrize("op", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("limits", [range(14), [-1, 0, 3, 13, 14, 1e9]], ids=["within", "beyond"])
def test_comparing_whole_numbers_with_constants_is_exact(limits, op, recipe, tmp_path):
    net = Net()
    getattr(net, op)(np.float32([limits]), net.input(14, 1))
    project = Project(tmp_path, net, samples=[{"x": np.arange(14, dtype=np.float32)[:, None]}])
    project.compile("--quant", recipe)
    assert_same(project.run(), reference(project.model, project.samples[0]))


INTEGER_OPS = {
    "MatMul": lambda net, a, b: net.MatMul(a, b),
    "Einsum": lambda net, a, b: net.Einsum(a, b, equation="ij,kj->ik"),
    "arithmetic": lambda net, a, b: net.Mod(net.Div(net.Mul(net.Sub(a, b), net.Add(a, b)), np.int32(3)), np.int32(999)),
    "reductions": lambda net, a, b: net.Max(net.ReduceSum(a, [1]), net.ReduceMax(b, [0]), net.ReduceMean(a, [0])),
    "functions": lambda net, a, b: net.Concat(net.Abs(a), net.Neg(b), net.Relu(a), net.Clip(b, np.int32(5)), axis=0),
    "choices": lambda net, a, b: net.Where(net.Less(a, b), a, net.Pad(net.Slice(b, [1], [4]), [1, 0, 0, 0])),
    "ArgMax": lambda net, a, b: net.ArgMax(net.Concat(a, b, axis=1), axis=1),
}


@pytest.mark.parametrize("size", [5, 20_000])
def test_integer_arithmetic_is_exact(size, tmp_path):
    net = Net()
    a, b = (net.input(4, 4, name=name, dtype=np.int32) for name in "ab")
    outputs = [build(net, a, b) for build in INTEGER_OPS.values()]
    sample = {name: net.random.integers(-size, size, (4, 4), np.int32) for name in "ab"}
    project = Project(tmp_path, net, *outputs, samples=[sample])
    project.compile()
    assert_same(project.run(), reference(project.model, sample))


def patterns():
    """A SiLU that is one table, a Conv with its Relu, moves that share an encoding, and an ArgMax of the output."""
    net = Net()
    x = net.Conv(net.input(1, 4, 6, 6), net.weights(8, 4, 3, 3), pads=[1] * 4)
    x = net.Relu(net.Conv(net.Mul(x, net.Sigmoid(x)), net.weights(8, 8, 1, 1), net.normal(8)))
    x = net.Concat(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), net.Slice(x, [0, 0], [3, 3], [2, 3]), axis=1)
    x = net.Reshape(x, [16, 9])
    net.Softmax(net.MatMul(net.Tanh(x), net.Transpose(net.LayerNormalization(x, net.normal(9)))), output="y")
    return net


def test_any_nodes_can_be_kept_in_float(tmp_path):
    project = Project(tmp_path, patterns())
    project.compile()
    names = [node["name"] for node in project.nodes()]
    expected = reference(project.model, project.samples[0])["y"]
    for kept in [*([name] for name in names), names[1:4], names[::2], names]:
        flags = [f"--quant-node={name}=float" for name in kept]
        assert set(project.compile("--quant", "16a16w", *flags)["targets"][0]["cpu_nodes"]) >= set(kept)
        assert sqnr(project.run("--device", "host")["y"], expected) > 55, kept


@pytest.mark.parametrize("op", ["Abs", "Relu", "MaxPool"])
def test_an_unknown_attribute_is_not_passed_over(op, tmp_path):
    """ONNX Runtime lets a name with two underscores through, as it might one from a newer opset."""
    net = Net()
    window = {"kernel_shape": [2]} if op == "MaxPool" else {}
    getattr(net, op)(net.input(1, 4, 8), __twist=1, **window)
    message = error_of(*Project(tmp_path, net).compile_arguments(), "--no-fallback")
    assert f"({op}): Hexane does not know its attribute '__twist'" in message
