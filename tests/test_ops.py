"""Each op against ONNX Runtime, on every engine.

Weights here are ones that 8 bits hold exactly, and the reference is given the input as Hexane quantised it. All that is
left is the rounding of the output, so the bound is just over half a step: one wrong tap or weight breaks it. QNN
rounds more than once, and gets over a step more.
"""

import functools
import re

import numpy as np
import onnx
import pytest

from harness import Net, Project, reference, sqnr


def exact(net, *shape):
    """Weights [outputs, ...] on a grid of 127 steps for each output."""
    steps = net.random.integers(-127, 128, shape).astype(np.float32)
    steps.reshape(shape[0], -1)[:, 0] = 127
    return steps / 2 ** net.random.integers(7, 10, (shape[0],) + (1,) * (len(shape) - 1)).astype(np.float32)


def conv(shape, outputs, kernel, bias=True, relu=False, **attributes):
    def build(net):
        weights = exact(net, outputs, shape[1] // attributes.get("group", 1), *kernel)
        y = net.Conv(net.input(*shape), weights, *[net.normal(outputs)] * bias, **attributes)
        return net.Relu(y) if relu else y

    return build


def unary(op, shape, *constants, **attributes):
    return lambda net: getattr(net, op)(net.input(*shape), *constants, **attributes)


def batch_norm(net, x, channels):
    return net.BatchNormalization(x, *(net.normal(channels) for _ in range(3)), net.normal(channels) ** 2 + 0.1)


def ramp(*shape):
    """A constant that 8 bits hold exactly."""
    return (np.resize([0, 255, 17, 100, 203, 64, 1], shape).astype(np.float32) - 100) / 64


def shape_arithmetic(net):
    x = net.input(2, 6, 5)
    batch = net.Unsqueeze(net.Gather(net.Shape(x), np.int64(0)), [0])
    return net.Relu(net.Reshape(x, net.Concat(batch, net.Constant(value_ints=[-1]), axis=0)))


CASES = {
    "conv 1x1": conv((1, 16, 9, 9), 12, (1, 1)),
    "conv 3x3": conv((1, 8, 14, 14), 8, (3, 3), pads=[1] * 4),
    "conv 3x3 relu": conv((1, 8, 7, 7), 16, (3, 3), relu=True, pads=[1] * 4),
    "conv odd channels, no bias": conv((1, 5, 11, 13), 7, (3, 3), bias=False),
    "conv stem": conv((1, 3, 40, 70), 8, (7, 7), strides=[2, 2], pads=[3] * 4),
    "conv uneven": conv((2, 4, 10, 17), 4, (2, 5), strides=[3, 1], pads=[0, 3, 1, 0]),
    "conv patches": conv((1, 3, 32, 48), 8, (8, 8), strides=[8, 8]),
    "conv stride 4": conv((1, 3, 31, 150), 4, (5, 5), strides=[4, 4], pads=[2] * 4),
    "conv dilated": conv((1, 4, 12, 12), 4, (3, 3), dilations=[4, 2], pads=[4, 2, 4, 2]),
    "conv padded 1x1": conv((1, 4, 5, 5), 4, (1, 1), pads=[0, 0, 2, 1]),
    "conv same upper": conv((1, 4, 10, 9), 4, (3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    "conv same lower": conv((1, 4, 10, 9), 4, (3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    "conv grouped": conv((1, 16, 8, 8), 24, (3, 3), group=2, pads=[1] * 4),
    "conv small groups": conv((1, 12, 8, 8), 24, (3, 3), group=6),
    "conv odd groups": conv((1, 9, 8, 8), 6, (3, 3), group=3),
    "conv depthwise": conv((2, 12, 9, 9), 12, (3, 3), group=12, pads=[1] * 4),
    "conv depthwise, one image": conv((1, 13, 9, 37), 13, (3, 3), group=13, pads=[1] * 4),
    "conv depthwise, dilated": conv((1, 8, 11, 7), 8, (3, 3), group=8, pads=[2] * 4, dilations=[2, 2]),
    "conv with a few last pixels": conv((1, 128, 6, 6), 64, (1, 1)),
    "conv depthwise, odd": conv((1, 13, 9, 9), 13, (3, 3), group=13),
    "conv pool relu": lambda n: n.Relu(n.MaxPool(conv((1, 4, 9, 9), 4, (3, 3))(n), kernel_shape=[2, 2])),
    "conv 1-D": conv((2, 6, 50), 5, (3,), strides=[2], pads=[1, 1]),
    "conv to few pixels": conv((1, 6, 4, 5), 130, (3, 3)),
    "conv batch norm": lambda n: batch_norm(n, conv((1, 4, 8, 8), 6, (3, 3))(n), 6),
    "conv added bias": lambda n: n.Add(n.normal(1, 6, 1, 1), conv((1, 4, 8, 8), 6, (3, 3))(n)),
    "batch norm": lambda n: batch_norm(n, n.input(2, 8, 5, 5), 8),
    "batch norm of rows": lambda n: batch_norm(n, n.input(20, 6), 6),
    "gemm one row": lambda n: n.Gemm(n.input(1, 70), exact(n, 300, 70), n.normal(300), transB=1),
    "gemm few rows": lambda n: n.Gemm(n.input(5, 33), exact(n, 10, 33).T.copy()),
    "gemm many rows": lambda n: n.Gemm(n.input(170, 20), exact(n, 9, 20), n.normal(1, 9), transB=1),
    "gemm alpha beta": lambda n: n.Gemm(n.input(12, 20), exact(n, 9, 20), n.normal(1), transB=1, alpha=0.3, beta=2.0),
    "gemm transposed input": lambda n: n.Gemm(n.input(20, 37), exact(n, 9, 20), transA=1, transB=1),
    "matmul": lambda n: n.Add(n.MatMul(n.input(2, 19, 24), exact(n, 10, 24).T.copy()), n.normal(10)),
    "matmul of a vector": lambda n: n.MatMul(n.input(24), exact(n, 40, 24).T.copy()),
    "matmul by a vector": lambda n: n.MatMul(n.input(3, 20, 24), exact(n, 1, 24)[0]),
    "matmul from the left": lambda n: n.MatMul(exact(n, 10, 6), n.input(2, 3, 6, 9)),
    "add": lambda n: n.Add(n.input(2, 5, 9, 9), n.input(2, 5, 9, 9, name="b")),
    "add relu": lambda n: n.Relu(n.Add(n.input(40, 7), n.input(1, 40, 7, name="b"))),
    "add to itself": lambda n: n.Add(n.input(200), "x"),
    "add constant": lambda n: n.Add(ramp(5, 1, 7), n.input(2, 5, 3, 7)),
    "relu": unary("Relu", (3, 5, 7)),
    "max pool": unary("MaxPool", (1, 6, 17, 40), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "max pool ceil": unary("MaxPool", (2, 4, 10, 5), kernel_shape=[3, 2], strides=[2, 2], pads=[0, 1] * 2, ceil_mode=1),
    "max pool dilated": unary("MaxPool", (1, 4, 12, 12), kernel_shape=[2, 3], dilations=[2, 3]),
    "max pool 1-D": unary("MaxPool", (1, 4, 99), kernel_shape=[3], strides=[3]),
    "average pool": unary("AveragePool", (2, 6, 9, 12), kernel_shape=[3, 3], pads=[1] * 4),
    "average pool with padding": unary(
        "AveragePool", (1, 6, 9, 12), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=1
    ),
    "average pool ceil": unary("AveragePool", (1, 4, 10, 10), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average pool of one": unary("AveragePool", (1, 4, 10, 10), kernel_shape=[1, 1], strides=[2, 2]),
    "global average pool": unary("GlobalAveragePool", (3, 10, 7, 7)),
    "global max pool": unary("GlobalMaxPool", (3, 10, 5, 9)),
    "reduce mean": unary("ReduceMean", (2, 10, 6, 6), [-1, -2], keepdims=0),
    "reduce max": unary("ReduceMax", (2, 10, 36), [2]),
    "reshape": unary("Reshape", (2, 6, 10), [0, -1, 4]),
    "squeeze unsqueeze": lambda n: n.Unsqueeze(n.Squeeze(n.input(1, 6, 1, 10), [2]), [0]),
    "identity dropout": lambda n: n.Dropout(n.Identity(n.input(6, 10))),
    "shape arithmetic": shape_arithmetic,
    # A pool that selects changes no value, so these test the layouts alone.
    "flatten into gemm": lambda n: n.Gemm(
        n.Flatten(unary("MaxPool", (2, 6, 8, 6), kernel_shape=[2, 2], strides=[2, 2])(n)), exact(n, 11, 72), transB=1
    ),
    "reshape across channels": lambda n: n.Conv(
        n.Reshape(unary("MaxPool", (1, 6, 9, 11), kernel_shape=[2, 2])(n), [2, 5, 6, 8]), exact(n, 4, 5, 3, 3)
    ),
    "matmul along the width": lambda n: n.MatMul(
        unary("MaxPool", (1, 3, 9, 11), kernel_shape=[2, 2])(n), exact(n, 7, 10).T.copy()
    ),
}

# ONNX's own cases are tiny. These are long enough to fill vectors, and lie as real models' tensors do.
HVX_CASES = {
    "attention scores": lambda n: n.MatMul(
        n.Transpose(n.Reshape(n.input(1, 70, 72), [1, 70, 3, 24]), perm=[0, 2, 1, 3]),
        n.Transpose(n.Reshape(n.input(1, 133, 72, name="k"), [1, 133, 3, 24]), perm=[0, 2, 3, 1]),
    ),
    **{
        f"depthwise {kernel}x{kernel}, stride {stride}, on {size}": conv(
            (1, 22, size, size + 1), 22, (kernel, kernel), group=22, strides=[stride] * 2, pads=[kernel // 2] * 4
        )
        for kernel, stride, size in [(3, 1, 6), (3, 2, 28), (3, 3, 20), (5, 1, 13), (5, 2, 27), (7, 1, 14), (7, 2, 70)]
    },
    "matmul of long rows": lambda n: n.MatMul(n.input(2, 1, 37, 301), n.input(3, 301, 7, name="b")),
    "matmul of vectors": lambda n: n.MatMul(n.input(40, 1, 150), n.input(150, name="b")),
    "softmax": unary("Softmax", (3, 70, 197)),
    "softmax of channels": unary("Softmax", (2, 21, 9, 11), axis=1),
    "layer norm": lambda n: n.LayerNormalization(n.input(2, 50, 190), ramp(190), ramp(190)[::-1].copy()),
    "instance norm": lambda n: n.InstanceNormalization(n.input(2, 6, 30, 31), ramp(6), ramp(6)[::-1].copy()),
    "multiply channels": lambda n: n.Mul(n.input(2, 10, 9, 9), n.input(2, 10, 1, 1, name="b")),
    "multiply pixels": lambda n: n.Mul(n.input(1, 10, 9, 9), n.input(1, 1, 9, 9, name="b")),
    "multiply by a number": lambda n: n.Mul(n.input(1, name="b"), n.input(1, 10, 9, 9)),
    "subtract across": lambda n: n.Sub(n.input(6, 1, 50), n.input(7, 1, name="b")),
    "divide": lambda n: n.Div(n.input(3, 7, 50), np.abs(ramp(7, 1)) + 1),
    "larger": lambda n: n.Max(n.input(1, 6, 9, 9), n.input(9, name="b")),
    "prelu": lambda n: n.PRelu(n.input(1, 6, 9, 9), ramp(6, 1, 1) / 4),
    "where greater": lambda n: n.Where(n.Greater(n.input(5, 60), np.float32(0.123)), "x", n.input(60, name="b")),
    "swish": lambda n: n.Mul(n.input(1, 5, 20, 20), n.Sigmoid("x")),
    "relu6": lambda n: n.Clip(n.Mul(n.input(1, 5, 20, 20), np.float32(3)), np.float32(0), np.float32(6)),
    "sum of channels": unary("ReduceSum", (2, 37, 9, 9), [1]),
    "mean of tokens": unary("ReduceMean", (1, 150, 40), [1], keepdims=0),
    "least of two axes": unary("ReduceMin", (6, 5, 7, 9), [0, 2]),
    "bilinear": unary("Resize", (1, 5, 14, 9), "", "", [1, 5, 50, 140], mode="linear"),
    "too little to resize": unary("Resize", (1, 4, 6, 6), "", np.float32([1, 1, 1.1, 1.1]), mode="linear"),
    "bicubic, smaller": unary("Resize", (2, 3, 40, 150), "", "", [2, 3, 17, 33], mode="cubic", antialias=1),
}

REFUSED_BY_QNN = {"max pool dilated"}

each_case = pytest.mark.parametrize("case", CASES)


class SideBySide:
    """Cases as the branches of one model, since starting a compiler or a simulator costs more than a case does."""

    def __init__(self, cases, folder):
        net, self.outputs, self.echoes, sample = Net(), {}, {}, {}
        for case, build in cases.items():
            own, prefix = Net(), self.prefix(case)
            self.outputs[case] = prefix + build(own)
            # Passing an input straight out shows how it was quantised.
            self.echoes[case] = {prefix + name: prefix + own.Identity(name) for name in own.shapes}
            graph = onnx.compose.add_prefix_graph(own.model().graph, prefix)
            net.nodes += graph.node
            net.inputs += graph.input
            net.constants += graph.initializer
            sample |= {prefix + name: array for name, array in own.sample().items()}
        self.seen = {name: echo for echoes in self.echoes.values() for name, echo in echoes.items()}
        # A lone sample leaves the ranges no headroom, which would hide errors in coarser steps.
        self.project = Project(folder, net, *self.outputs.values(), *self.seen.values(), samples=[sample])

    @staticmethod
    def prefix(case):
        return re.sub(r"\W", "_", case) + "."


class Rounded(SideBySide):
    def __init__(self, cases, engine, recipe, folder):
        super().__init__(cases, folder)
        (target,) = self.project.compile("--engine", engine, "--quant", recipe, "--no-cache")["targets"]
        self.cpu_nodes = target["cpu_nodes"]
        self.actual = self.project.run("--device", "sim", "--cache-dir", folder / "cache")
        self.on_host = self.project.run("--device", "host") if engine == "hvx" else self.actual
        self.encodings = {node["output"]["name"]: node["output"] for node in self.project.nodes()}
        self.expected = reference(self.project.model, {name: self.actual[echo] for name, echo in self.seen.items()})

    def check(self, case, steps, on_cpu=False):
        assert any(name.startswith(self.prefix(case)) for name in self.cpu_nodes) == on_cpu
        for name, echo in self.echoes[case].items():
            assert (
                np.abs(self.actual[echo] - self.project.samples[0][name]).max() <= 0.51 * self.encodings[echo]["scale"]
            )
        output = self.outputs[case]
        actual, expected = self.actual[output], self.expected[output]
        np.testing.assert_array_equal(self.on_host[output], actual, strict=True)
        step, zero, bits = (self.encodings[output][key] for key in ("scale", "zero_point", "bits"))
        assert actual.shape == expected.shape
        assert np.ptp(expected) > 2 ** (bits - 3) * step * 0.6
        # Rounded inputs may overshoot the calibrated range, but barely.
        held = np.clip(expected, -zero * step, (2**bits - 1 - zero) * step)
        assert np.abs(expected - held).max() <= 3 * step
        assert np.abs(actual - held).max() <= steps * step


@pytest.fixture(scope="module")
def rounded(tmp_path_factory):
    @functools.cache
    def of(engine, recipe):
        return Rounded(CASES | HVX_CASES if engine == "hvx" else CASES, engine, recipe, tmp_path_factory.mktemp(engine))

    return of


# With 16 bits, a constant's own rounding shows, as do a table's straight segments and a value between two kernels.
WIDE_STEPS = {
    "layer norm": 3,
    "instance norm": 6,
    "softmax": 12,
    "softmax of channels": 2,
    "swish": 2,
    "relu6": 2,
    "bicubic, smaller": 4,
}


@pytest.mark.parametrize("recipe", ["8a8w", "16a8w"])
@pytest.mark.parametrize("case", CASES | HVX_CASES)
def test_hvx_only_rounds_the_output(case, recipe, rounded):
    rounded("hvx", recipe).check(case, 0.55 if recipe == "8a8w" else WIDE_STEPS.get(case, 1.5))


@each_case
@pytest.mark.qairt
def test_qnn_only_rounds_the_output(case, rounded):
    rounded("qnn", "8a8w").check(case, 1.8, on_cpu=case in REFUSED_BY_QNN)


def test_cpu_gives_the_float_result(tmp_path):
    project = SideBySide(CASES, tmp_path).project
    project.compile("--engine", "cpu")
    actual = project.run()
    for name, expected in reference(project.model, project.samples[0]).items():
        tolerance = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=tolerance, err_msg=name, strict=True)


LONG_NORMS = {
    "instance": ((1, 2, 384, 384), lambda net, x: net.InstanceNormalization(x, np.float32([1, -0.5]), net.normal(2))),
    "group": ((1, 4, 256, 256), lambda net, x: net.GroupNormalization(x, net.normal(4), net.normal(4), num_groups=2)),
    "layer": ((2, 1 << 17), lambda net, x: net.LayerNormalization(x, np.ones(1 << 17, np.float32))),
}


@pytest.mark.parametrize("case", LONG_NORMS)
def test_a_norm_keeps_one_bright_pixel_and_the_rest(case, tmp_path):
    """The first row has a pixel of over 256 deviations, and the second only noise."""
    shape, build = LONG_NORMS[case]
    net = Net(21)
    output = build(net, net.input(*shape))
    x = net.normal(*shape)
    x.reshape(2, -1)[0] = 4 * (np.arange(x.size // 2) == 7)
    project = Project(tmp_path, net, samples=[{"x": x}])
    project.compile("--quant", "16a8w", "--no-fallback")
    actual, expected = project.run("--device", "host")[output], reference(project.model, {"x": x})[output]
    for rows in zip(actual.reshape(2, -1), expected.reshape(2, -1), strict=True):
        assert sqnr(*rows) > 40


def test_a_log_softmax_of_flatter_rows_than_calibration_saw(tmp_path):
    net = Net()
    output = net.LogSoftmax(net.input(4, 1000))
    project = Project(tmp_path, net, samples=[{"x": 5 * net.normal(4, 1000)} for _ in range(64)])
    project.compile("--quant", "16a8w", "--no-fallback")
    x = net.normal(4, 1000) * np.float32([[0], [1], [2], [4]])
    np.save(tmp_path / "flat.npy", x)
    actual = project.run("--device", "host", path=tmp_path / "flat.npy")[output]
    np.testing.assert_allclose(actual, reference(project.model, {"x": x})[output], atol=0.01)
