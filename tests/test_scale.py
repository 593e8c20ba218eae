"""Models of thousands of nodes, and models that are over a limit. bench/scale.py measures their time."""

import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import HEXANE, Net, Project, hexane, reference, sqnr
from scale import COMMANDS, cost_of, write_model

GB = 1 << 30


@pytest.mark.parametrize("form", ["pointwise", "branches"])
def test_5000_small_nodes_take_under_400_mb(tmp_path, form):
    write_model(tmp_path, form, 5000)
    cost = cost_of(HEXANE, *COMMANDS["8a8w"].split(), folder=tmp_path)
    assert cost.status == 0, cost.errors
    assert cost.peak_bytes < 400e6


@pytest.mark.parametrize("sequence", [False, True])
def test_a_model_that_onnx_runtime_gets_in_pieces_keeps_its_results(tmp_path, sequence):
    """Values, weights and a sequence span the cuts, and one output is a constant."""
    net = Net()
    x = early = net.Neg(net.input(2, 4), output="early")
    rows = net.SplitToSequence(early) if sequence else None
    step = net.constant(net.normal(4) / 64)
    for _ in range(2200):
        x = net.Add(net.Transpose(net.Transpose(x)) if len(net.nodes) % 100 == 0 else net.Abs(x), step)
    net.Add(x, net.SequenceAt(rows, np.int64(1)) if sequence else "x", output="late")
    net.constants.append(onnx.numpy_helper.from_array(net.normal(3), "fixed"))
    project = Project(tmp_path, net, "early", "late", "fixed")

    assert project.compile("--engine", "cpu")["targets"][0]["measured_sqnr"] > 100
    actual, expected = project.run(), reference(project.model, project.samples[0])
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5)


def test_each_value_of_a_long_pointwise_chain_gets_its_own_table(tmp_path):
    net = Net()
    values = [net.input(1, 64)]
    for _ in range(100):
        values.append(net.Neg(net.Sin(values[-1])))
    net.Concat(*values[1:], axis=0, output="y")
    project = Project(tmp_path, net)
    project.compile("--no-fallback")
    actual, expected = project.run("--device", "host")["y"], reference(project.model, project.samples[0])["y"]
    assert min(map(sqnr, actual, expected)) > 25


def test_a_value_with_few_distinct_numbers_pools_its_samples(tmp_path):
    """Each sample fills bins of the histogram that the others leave empty."""
    net = Net()
    net.Add(net.input(1, 64), np.arange(64, dtype=np.float32) / 64, output="y")
    samples = [{"x": np.full((1, 64), size, np.float32)} for size in (0.5, -3.25, 7.5, 1.75)]
    project = Project(tmp_path, net, samples=samples)
    project.compile()
    for number, sample in enumerate(samples):
        actual = project.run("--device", "host", path=project.calib / f"{number}.npz")["y"]
        np.testing.assert_allclose(actual, reference(project.model, sample)["y"], atol=0.2)


def test_hundreds_of_cpu_partitions_do_not_each_get_threads(tmp_path):
    write_model(tmp_path, "fallbacks", 800)
    hexane(*COMMANDS["8a8w"].split(), cwd=tmp_path)
    command = [HEXANE, *COMMANDS["run"].split(), "calib", "--threads", "2"]
    most = 0
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            most = max(most, len(list(Path(f"/proc/{process.pid}/task").iterdir())))
            time.sleep(0.005)
    assert process.returncode == 0
    assert 1 < most < 300


def refusal_of(model):
    cost = cost_of(HEXANE, "compile", model, "--engine", "cpu", "-o", model.with_suffix(".hxn"))
    assert cost.status == 1
    assert cost.peak_bytes < 150e6
    return cost.errors


def sparse_file(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def tiny_model():
    net = Net()
    net.Relu(net.input(4))
    return net.model()


def field_header(number, size):
    """Of a protobuf field whose contents take so many bytes."""
    return bytes([number << 3 | 2, *(size >> shift & 127 | 128 for shift in range(0, 28, 7)), size >> 28])


def test_a_file_over_2_gb_is_refused_unread(tmp_path):
    sparse_file(tmp_path / "model.onnx", 3 * GB, tiny_model().SerializeToString())
    assert "the file takes 3072.0 MB, over the size limit of 2 GB" in refusal_of(tmp_path / "model.onnx")


def test_weights_in_the_file_count_as_float32_and_are_not_read(tmp_path):
    size = 3 * GB // 2
    tensor = TensorProto(name="w", dims=[size // 2], data_type=TensorProto.FLOAT16).SerializeToString()
    start = tensor + field_header(TensorProto.RAW_DATA_FIELD_NUMBER, size)
    for number in (onnx.GraphProto.INITIALIZER_FIELD_NUMBER, onnx.ModelProto.GRAPH_FIELD_NUMBER):
        start = field_header(number, len(start) + size) + start
    start = tiny_model().SerializeToString() + start
    sparse_file(tmp_path / "model.onnx", len(start) + size, start)
    assert "take 3072.0 MB, over the size limit of 2 GB" in refusal_of(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([[GB // 4]] * 3, "take 3072.0 MB, over the size limit of 2 GB"),
        ([[GB // 4], [2, GB]], "tensor 'w1': shape 2x1073741824 is over the limit of 1073741824 elements"),
        ([[GB // 4], [1] * 9], "tensor 'w1': a tensor has 9 dimensions; the limit is 8"),
    ],
)
def test_external_weights_over_a_limit_are_refused_unread(tmp_path, shapes, message):
    model = tiny_model()
    for number, shape in enumerate(shapes):
        tensor = model.graph.initializer.add(
            name=f"w{number}", dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
        )
        tensor.external_data.add(key="location", value="weights")
    sparse_file(tmp_path / "weights", 8 * GB)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert message in refusal_of(tmp_path / "model.onnx")


def test_a_constant_over_2_gb_is_refused_before_it_is_computed(tmp_path):
    net = Net()
    net.Add(net.input(1), net.ConstantOfShape([3, GB // 4]))
    assert "takes 3072.0 MB, over the size limit of 2 GB" in refusal_of(Project(tmp_path, net).onnx)


@pytest.mark.parametrize("in_subgraph", [False, True])
def test_too_many_nodes_are_refused_unread(tmp_path, in_subgraph):
    node = helper.make_node("Relu", ["x"], ["y"]).SerializeToString()
    graph = (field_header(onnx.GraphProto.NODE_FIELD_NUMBER, len(node)) + node) * 1_000_000
    nesting = [
        onnx.AttributeProto.G_FIELD_NUMBER,
        onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER,
        onnx.GraphProto.NODE_FIELD_NUMBER,
    ]
    for number in [*nesting * in_subgraph, onnx.ModelProto.GRAPH_FIELD_NUMBER]:
        graph = field_header(number, len(graph)) + graph
    (tmp_path / "model.onnx").write_bytes(tiny_model().SerializeToString() + graph)
    assert f"it has {1_000_001 + in_subgraph} nodes, over the limit of 200000" in refusal_of(tmp_path / "model.onnx")


def test_a_model_at_the_limit_of_nodes_is_taken(tmp_path):
    """All but one are unused, so that this is quick."""
    model = tiny_model()
    model.graph.node.extend(onnx.NodeProto(op_type="Relu", input=["x"], output=[f"y{i}"]) for i in range(199_999))
    onnx.save(model, tmp_path / "model.onnx")
    hexane("compile", tmp_path / "model.onnx", "--engine", "cpu", "-o", tmp_path / "model.hxn")
    assert (tmp_path / "model.hxn").exists()
