"""ONNX Runtime's other forms of a quantised model, on both engines: QOperator, dynamic, and MatMulNBits."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from harness import Net, Project, error_of, hexane, reference, sqnr
from test_qdq import Reader

ENGINES = pytest.mark.parametrize("engine", ["hvx", pytest.param("qnn", marks=pytest.mark.qairt)])


def project_of(folder, net, shape):
    project = Project(folder, net, samples=[net.sample() for _ in range(16)])
    project.model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, shape))
    onnx.save(project.model, project.onnx)
    return project


def quantised(project, **settings):
    quantize_static(project.model, project.onnx, Reader(project.samples), **settings)
    project.model = onnx.load(project.onnx)
    return project


def on_the_npu(project, engine, *flags, soc="SA8295"):
    """Its SQNR against ONNX Runtime on the same file."""
    hexane("compile", project.onnx, "--soc", soc, "--engine", engine, "--no-fallback", "-o", project.package, *flags)
    actual = project.run("--device", "host" if engine == "hvx" else "sim")
    return sqnr(actual["y"], reference(project.model, project.samples[0])["y"])


def every_operator():
    net = Net(17)
    x = net.Relu(net.Conv(net.input(1, 3, 8, 8), net.weights(8, 3, 3, 3), net.normal(8), pads=[1] * 4))
    x = net.Add(x, net.LeakyRelu(net.Conv(x, net.weights(8, 1, 3, 3), group=8, pads=[1] * 4), alpha=0.2))
    x = net.Mul(x, net.Sigmoid(net.Conv(net.GlobalAveragePool(x), net.weights(8, 8, 1, 1))))
    x = net.Resize(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), "", np.float32([1, 1, 2, 2]))
    x = net.AveragePool(net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], np.float32(0.5)), kernel_shape=[4, 4], strides=[2, 2])
    x = net.Concat(x, net.Conv(x, net.weights(4, 8, 1, 1)), axis=1)
    x = net.Transpose(net.Reshape(x, [12, 16]), perm=[1, 0])
    x = net.Gemm(net.MatMul(x, net.weights(12, 12)), net.weights(10, 12) / 2, net.normal(10), transB=1)
    net.Softmax(x, output="y")
    return net


@ENGINES
@pytest.mark.parametrize(("weights", "per_channel"), [(QuantType.QInt8, True), (QuantType.QUInt8, False)])
def test_a_qoperator_model_needs_no_samples(weights, per_channel, engine, tmp_path):
    project = quantised(
        project_of(tmp_path, every_operator(), [16, 10]),
        quant_format=QuantFormat.QOperator,
        activation_type=QuantType.QUInt8,
        weight_type=weights,
        per_channel=per_channel,
        reduce_range=per_channel,  # or ONNX Runtime's own sums saturate on x86
    )
    types = {node.op_type for node in project.model.graph.node}
    assert len({name for name in types if name.startswith("QLinear")}) == 10
    assert on_the_npu(project, engine) > 30


def test_the_cpu_engine_runs_integer_ops_as_they_are(tmp_path):
    project = project_of(tmp_path, every_operator(), [16, 10])
    quantised(project, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)
    project.compile("--engine", "cpu")
    assert "QLinearConv" in [node["type"] for node in project.nodes()]
    assert sqnr(project.run()["y"], reference(project.model, project.samples[0])["y"]) > 30


def lopsided():
    """Its weights' zero points are far from the middle."""
    net = Net(21)
    x = net.Conv(net.input(1, 8, 6, 6), net.weights(16, 8, 3, 3) + np.float32(0.15), net.normal(16))
    net.Gemm(net.Reshape(x, [16, 16]), net.weights(16, 10) - np.float32(0.4), net.normal(10), output="y")
    return net


@pytest.mark.parametrize(
    ("engine", "soc"),
    [("hvx", "SA8295"), *(pytest.param("qnn", s, marks=pytest.mark.qairt) for s in ("SA8295", "SM8650"))],
)
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("activations", "least"), [(QuantType.QUInt8, 38), (QuantType.QUInt16, 50)])
def test_asymmetric_weights(activations, least, per_channel, engine, soc, tmp_path):
    project = quantised(
        project_of(tmp_path, lopsided(), [16, 10]),
        activation_type=activations,
        weight_type=QuantType.QUInt8,
        per_channel=per_channel,
        extra_options={"WeightSymmetric": False},
    )
    assert on_the_npu(project, engine, soc=soc) > least


@ENGINES
def test_a_dynamically_quantised_model_is_calibrated(engine, tmp_path):
    net = Net(17)
    x = net.Relu(net.Conv(net.input(1, 3, 8, 8), net.weights(8, 3, 3, 3), net.normal(8), pads=[1] * 4))
    net.Add(net.MatMul(net.Reshape(x, [1, 8, 64]), net.weights(64, 10)), net.normal(10), output="y")
    project = project_of(tmp_path, net, [1, 8, 10])
    quantize_dynamic(project.onnx, project.onnx, weight_type=QuantType.QUInt8)
    project.model = onnx.load(project.onnx)
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in project.model.graph.node}
    assert on_the_npu(project, engine, "--calib", project.calib) > 30


def blockwise(bits, block, zero_points, inputs=80, outputs=24):
    """The last block is short."""
    net = Net(21)
    blocks = -(-inputs // block)
    packed = net.random.integers(0, 256, (outputs, blocks, block * bits // 8), np.uint8)
    scales = np.float32(net.random.uniform(0.5, 2, outputs * blocks) / 2**bits)
    zeros = {
        "none": "",
        "packed": net.random.integers(0, 256, outputs * -(-blocks * bits // 8), np.uint8),
        "float": np.float32(net.random.uniform(0, 2**bits, outputs * blocks)),
    }[zero_points]
    attributes = {"K": inputs, "N": outputs, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    net.MatMulNBits(net.input(1, 5, inputs), packed, scales, zeros, "", net.normal(outputs), output="y", **attributes)
    return net


@pytest.mark.parametrize("form", [(4, 32, "none"), (4, 16, "packed"), (4, 128, "float"), (8, 32, "packed")], ids=str)
def test_matmulnbits_is_unpacked(form, tmp_path):
    project = project_of(tmp_path, blockwise(*form), [1, 5, 24])
    assert on_the_npu(project, "hvx", "--calib", project.calib, "--quant", "16a16w") > 65


@ENGINES
def test_matmulnbits_with_default_flags(engine, tmp_path):
    project = project_of(tmp_path, blockwise(4, 32, "packed"), [1, 5, 24])
    assert on_the_npu(project, engine, "--calib", project.calib) > 33


def test_matmulnbits_with_too_few_weights_is_refused(tmp_path):
    net = blockwise(4, 32, "none")
    next(attribute for attribute in net.nodes[0].attribute if attribute.name == "N").i = 25
    error = error_of(*Project(tmp_path, net).compile_arguments())
    assert "its weights are uint8 24x3x16, but its attributes call for 1200 of uint8" in error


@ENGINES
@pytest.mark.parametrize("kind", [np.uint8, np.int8])
def test_inputs_and_outputs_of_stored_integers(kind, engine, tmp_path):
    net, middle = Net(), 128 if kind == np.uint8 else 0
    weights = net.random.integers(-63, 64, (6, 3, 3, 3), np.int8)  # with more, ONNX Runtime saturates on x86
    steps = lambda scale, zero: (np.float32(scale), kind(middle + zero))  # noqa: E731
    x = net.Transpose(net.input(1, 8, 8, 3, dtype=kind), perm=[0, 3, 1, 2])
    x = net.QLinearConv(x, *steps(0.02, -9), weights, np.float32(0.003), np.int8(0), *steps(0.05, 20))
    net.DequantizeLinear(net.Flatten(net.MaxPool(x, kernel_shape=[2, 2]), output="y"), *steps(0.05, 20), output="real")
    sample = {"x": net.random.integers(middle - 60, middle + 60, (1, 8, 8, 3), kind)}
    project = Project(tmp_path, net, "y", "real", samples=[sample])
    hexane("compile", project.onnx, "--soc", "SA8295", "--engine", engine, "--no-fallback", "-o", project.package)
    actual, expected = project.run()["y"], reference(project.model, sample)["y"]
    assert actual.dtype == kind
    assert np.abs(np.int32(actual) - expected).max() <= 1


@ENGINES
def test_symmetric_activations_and_a_transposed_convolution_by_channel(engine, tmp_path):
    """The Relu is not in its output's encoding, and one scale for all channels would lose the small ones."""
    net = Net(21)

    def rounded(x, scale, **axis):
        steps = np.float32(scale), np.zeros(np.shape(scale), np.int8)
        return net.DequantizeLinear(net.QuantizeLinear(x, *steps, **axis), *steps, **axis)

    x = net.Relu(net.Conv(rounded(net.input(1, 4, 6, 6), 0.03), rounded(net.weights(4, 4, 1, 1), 0.01)))
    sizes = np.float32([1, 0.5, 0.25, 400])
    weights = rounded(net.weights(4, 4, 2, 2) * sizes[:, None, None], sizes / 150, axis=1)
    net.Identity(
        rounded(net.ConvTranspose(rounded(x, 0.03), weights, net.normal(4) / 4, strides=[2, 2]), 0.015), output="y"
    )
    assert on_the_npu(Project(tmp_path, net), engine) > 35


def test_a_mask_keeps_the_size_that_the_model_quantised_it_for(tmp_path):
    net = Net(21)

    def rounded(x, scale, zero):
        steps = np.float32(scale), np.uint16(zero)
        return net.DequantizeLinear(net.QuantizeLinear(x, *steps), *steps)

    x = net.input(4, 8)
    mask = rounded(net.Where(net.Less(x, np.float32(0)), np.float32(-6e4), np.float32(0)), 100, 65535)
    net.Softmax(net.Add(x, mask), output="y")
    project = Project(tmp_path, net)
    assert on_the_npu(project, "hvx", "--calib", project.calib, "--quant", "16a8w") > 50


def test_the_measured_figure_is_not_of_onnx_runtimes_saturated_sums(tmp_path):
    net = Net()
    x = net.QuantizeLinear(net.input(4, 64), np.float32(0.02), np.uint8(200))
    weights, steps = net.random.choice(np.int8([-127, 127]), (64, 8)), (np.float32(0.3), np.uint8(128))
    y = net.QLinearMatMul(x, np.float32(0.02), np.uint8(200), weights, np.float32(0.01), np.int8(0), *steps)
    net.DequantizeLinear(y, *steps)
    assert Project(tmp_path, net).compile()["targets"][0]["measured_sqnr"] > 50
