"""Models that come already quantised, here by ONNX Runtime's quantiser."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from harness import Net, Project, hexane, reference

SCHEMES = {
    "int8": (QuantType.QInt8, QuantType.QInt8, True),
    "uint8, asymmetric weights": (QuantType.QUInt8, QuantType.QUInt8, False),
    "uint16": (QuantType.QUInt16, QuantType.QInt8, True),
    "int16, int4 weights": (QuantType.QInt16, QuantType.QInt4, True),
}


class Reader(CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.fixture(params=SCHEMES.values(), ids=SCHEMES)
def quantised(request, tmp_path):
    net = Net(17)
    x = net.Relu(net.Conv(net.input(1, 3, 8, 8), net.weights(8, 3, 3, 3), net.normal(8), pads=[1] * 4))
    x = net.Add(x, net.Conv(x, net.weights(8, 8, 1, 1)))
    x = net.Reshape(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), [8, 16])
    net.Gemm(net.MatMul(x, net.weights(16, 12)), net.weights(10, 12), net.normal(10), transB=1, output="y")
    project = Project(tmp_path, net)
    project.model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [8, 10]))
    activations, weights, per_channel = request.param
    quantize_static(
        project.model,
        project.onnx,
        Reader(project.samples),
        activation_type=activations,
        weight_type=weights,
        per_channel=per_channel,
        extra_options={"UseQDQContribOps": activations in (QuantType.QInt16, QuantType.QUInt16)},
    )
    project.model = onnx.load(project.onnx)
    return project


def scales_of(model):
    """By the name of the node whose output has the scale."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    producers = {node.output[0]: node.name for node in model.graph.node}
    return {
        producers[node.input[0]]: numpy_helper.to_array(constants[node.input[1]]).item()
        for node in model.graph.node
        if node.op_type == "QuantizeLinear" and node.input[0] in producers
    }


def steps_from_onnx_runtime(project, *arguments):
    step = scales_of(project.model)[project.nodes()[-1]["name"]]
    expected = reference(project.model, project.samples[0])["y"]
    return np.abs(project.run(*arguments)["y"] - expected) / step


def test_cpu_gives_the_quantised_results(quantised):
    quantised.compile("--engine", "cpu")
    errors = steps_from_onnx_runtime(quantised)
    assert errors.max() <= 1.01
    assert errors.mean() < 0.2


def test_hvx_keeps_the_scales_and_needs_no_calibration(quantised):
    hexane("compile", quantised.onnx, "--soc", "SA8295", "-o", quantised.package)
    scales = {node["name"]: node["output"]["scale"] for node in quantised.nodes()}
    assert scales == pytest.approx(scales_of(quantised.model), rel=1e-6)
    errors = steps_from_onnx_runtime(quantised, "--device", "host")
    assert errors.max() <= 2.01
    assert errors.mean() < 0.5
