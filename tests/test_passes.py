"""What the passes make of a model: which ops are left, and that in float it still gives ONNX Runtime's results."""

import numpy as np
import pytest
from onnx import helper

from harness import Net, Project, reference

F = np.float32
VIEWS = {"Reshape", "Transpose", "Slice"}


def check(folder, net, *outputs, engines="cpu", samples=None):
    """Returns the nodes that are left."""
    project = Project(folder, net, *outputs, samples=samples or [net.sample()])
    project.compile("--engine", engines)
    actual = project.run()
    for name, expected in reference(project.model, project.samples[0]).items():
        np.testing.assert_allclose(actual[name], expected, atol=2e-5, rtol=1e-4, strict=True, err_msg=name)
    return project.nodes()


def types(nodes):
    return [node["type"] for node in nodes]


def gelu(n, x, root=2**0.5):
    return n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, F(root))), F(1))), F(0.5))


def gelu_tanh(n, x):
    cubic = n.Add(x, n.Mul(n.Pow(x, F(3)), F(0.044715)))
    return n.Mul(n.Mul(F(0.5), x), n.Add(F(1), n.Tanh(n.Mul(cubic, F(0.79788456)))))


def layer_norm(n, x, axis=-1):
    centred = n.Sub(x, n.ReduceMean(x, axes=[axis]))
    variance = n.ReduceMean(n.Pow(centred, F(2)), axes=[axis])
    return n.Add(n.Mul(n.Div(centred, n.Sqrt(n.Add(variance, F(0.1)))), n.normal(8)), n.normal(8))


def rms_norm(n, x):
    power = n.ReduceMean(n.Mul(x, x), [-1])
    return n.Mul(n.normal(8), n.Mul(x, n.Div(F(1), n.Sqrt(n.Add(power, F(0.1))))))


def attention(n, x, mask=0):
    q, k, v = (n.Add(n.MatMul(x, n.weights(8, 8)), n.normal(8)) for _ in range(3))
    scores = n.MatMul(n.Mul(q, F(0.6)), n.Mul(n.Transpose(k, perm=[0, 2, 1]), F(0.6)))
    weights = n.Softmax(n.Add(n.Div(scores, F(2)), F(mask)))
    return n.MatMul(n.Where(n.IsNaN(weights), F(0), weights), v)


def conv(n, x, **attributes):
    return n.Conv(x, n.weights(4, 5, 3), n.normal(4), **attributes)


FUSIONS = {
    "gelu": (13, gelu, "com.microsoft.Gelu"),
    "gelu at opset 20": (20, gelu, "Gelu"),
    "not quite gelu": (13, lambda n, x: gelu(n, x, 1.5), "Div Erf Add Mul Mul"),
    "tanh gelu": (13, gelu_tanh, "com.microsoft.FastGelu"),
    "tanh gelu at opset 20": (20, gelu_tanh, "Gelu"),
    "hard swish": (14, lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6)), "HardSwish"),
    "by clip": (14, lambda n, x: n.Div(n.Mul(x, n.Clip(n.Add(x, F(3)), F(0), F(6))), F(6)), "HardSwish"),
    "layer norm": (11, layer_norm, "LayerNormalization"),
    "inner axis": (11, lambda n, x: layer_norm(n, x, 1), "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
    "rms norm": (18, rms_norm, "SimplifiedLayerNormalization"),
    "rms norm at opset 23": (23, rms_norm, "RMSNormalization"),
    "attention": (20, attention, "Gemm Gemm Gemm Transpose MatMul Softmax MatMul"),
    "a masked row keeps its guard": (
        20,
        lambda n, x: attention(n, x, [[0], [-np.inf], [0], [0], [0]]),
        "Gemm Gemm Gemm Transpose MatMul Add Softmax IsNaN Where MatMul",
    ),
    "arithmetic": (13, lambda n, x: n.Sub(F(2), n.Div(n.Sub(conv(n, x), n.normal(4, 1)), n.normal(4, 1))), "Conv"),
    "pad and clip": (13, lambda n, x: n.Clip(conv(n, n.Pad(x, [0, 0, 2, 0, 0, 1]), pads=[1, 0]), F(0)), "Conv"),
    "pad with ones": (13, lambda n, x: conv(n, n.Pad(x, [0, 0, 2, 0, 0, 1], F(1))), "Pad Conv"),
    "no-ops": (19, lambda n, x: n.Identity(n.Abs(n.CastLike(n.Concat(x, n.normal(2, 0, 8), axis=1), x))), "Abs"),
    "indexing by two axes": (19, lambda n, x: n.GatherND(x, [[[1, -1]], [[0, 2]]]), "Reshape Gather Reshape"),
    "a reversal": (19, lambda n, x: n.Slice(x, [-1], [-99], [2], [-1]), "Slice"),
}


@pytest.mark.parametrize(("opset", "build", "left"), FUSIONS.values(), ids=FUSIONS)
def test_fusion(opset, build, left, tmp_path):
    net = Net(opset)
    build(net, net.input(2, 5, 8))
    assert types(check(tmp_path, net)) == left.split()


LOWEST = np.finfo(F).min
HIDDEN_MASKS = {
    "logarithm": (-1, lambda n, flags: n.Log(n.Cast(flags, to=1))),
    "overflow": (-1, lambda n, flags: n.Add(*[n.Where(flags, F(0), LOWEST)] * 2)),
    "another axis": (0, lambda n, flags: F([0, -np.inf, 0, 0])),
}


@pytest.mark.parametrize(("axis", "mask"), HIDDEN_MASKS.values(), ids=HIDDEN_MASKS)
def test_a_guard_that_is_needed_stays(axis, mask, tmp_path):
    net = Net()
    scores = net.MatMul(net.input(4, 4), net.weights(4, 4))
    weights = net.Softmax(net.Add(scores, mask(net, net.input(4, 4, name="flags", dtype=bool))), axis=axis)
    net.Where(net.IsNaN(weights), F(0), weights)
    check(tmp_path, net, samples=[net.sample() | {"flags": np.tri(4, k=-1, dtype=bool)}])


def test_a_value_that_is_read_elsewhere_stays(tmp_path):
    net = Net(13)
    result = gelu(net, net.input(2, 8))
    assert "Erf" in types(check(tmp_path, net, result, net.nodes[1].output[0]))


@pytest.mark.parametrize("mask", [None, "constant", "bool", "float"])
@pytest.mark.parametrize("packed", [False, True])
def test_attention_op(mask, packed, tmp_path):
    net = Net(23)
    shapes = [(2, 3, 24), (2, 5, 12), (2, 5, 8)] if packed else [(2, 4, 3, 6), (2, 2, 5, 6), (2, 2, 5, 4)]
    inputs = [net.input(*shape, name=name) for name, shape in zip("qkv", shapes, strict=True)]
    sample = net.sample()
    allowed = net.normal(3, 5) > -0.5
    allowed[:, 0] = True
    if mask == "constant":
        inputs.append(allowed)
    elif mask:
        allowed[1] = False
        sample["mask"] = allowed if mask == "bool" else net.normal(3, 5)
        inputs.append(net.input(3, 5, name="mask", dtype=sample["mask"].dtype))
    net.Attention(*inputs, **({"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1} if packed else {"softcap": 2.0}))
    assert types(check(tmp_path, net, samples=[sample])).count("MatMul") == 2


@pytest.mark.parametrize("positions", [None, "constant", "input"])
@pytest.mark.parametrize(("interleaved", "turned"), [(0, 0), (1, 0), (0, 4), (1, 4)])
@pytest.mark.parametrize("packed", [False, True])
def test_rotary_embedding(packed, interleaved, turned, positions, tmp_path):
    net = Net(23)
    inputs = [net.input(2, 3, 32) if packed else net.input(2, 4, 3, 8)]
    inputs += [net.normal(*((7,) if positions else (2, 3)), (turned or 8) // 2) for _ in range(2)]
    sample, places = net.sample(), net.random.integers(7, size=(2, 3))
    if positions == "input":
        sample["places"], places = places, net.input(2, 3, name="places", dtype=np.int64)
    inputs += [places] if positions else []
    net.RotaryEmbedding(*inputs, interleaved=interleaved, rotary_embedding_dim=turned, num_heads=4 * packed)
    assert "RotaryEmbedding" not in types(check(tmp_path, net, samples=[sample]))


def test_ops_that_onnx_runtime_fused(tmp_path):
    net = Net(17)
    x = net.input(2, 5, 8)
    y = net.BiasGelu(x, net.normal(8), domain="com.microsoft")
    y = net.SkipLayerNormalization(y, x, net.normal(8), net.normal(8), net.normal(8), domain="com.microsoft")
    assert set(types(check(tmp_path, net, y))) == {"Add", "com.microsoft.Gelu", "LayerNormalization"}


def spelt(folder, net, *outputs):
    """With hvx among the engines, the cpu engine gets the rewritten graph too."""
    return check(folder, net, *outputs, engines="cpu,hvx")


@pytest.mark.parametrize(
    ("size", "kernel", "attributes"),
    [
        ([5], [3], {}),
        ([5], [2], {"strides": [3], "output_padding": [2]}),
        ([4, 5], [4, 3], {"strides": [2, 3], "pads": [1, 0, 3, 2], "group": 2}),
        ([4, 5], [3, 3], {"strides": [2, 1], "dilations": [3, 2], "pads": [9, 1, 0, 1]}),
        ([4, 5], [3, 3], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ([4, 5], [3, 3], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ([3, 3], [3, 3], {"strides": [3, 2], "output_shape": [10, 6]}),
        ([3, 4, 3], [3, 2, 3], {"strides": [2, 2, 2], "group": 2, "pads": [1, 0, 1, 1, 0, 0]}),
    ],
)
def test_transposed_convolution(size, kernel, attributes, tmp_path):
    net = Net()
    bias = net.normal(3 * attributes.get("group", 1))
    net.Relu(net.ConvTranspose(net.input(2, 4, *size), net.weights(4, 3, *kernel), bias, **attributes))
    assert set(types(spelt(tmp_path, net))) - VIEWS - {"Pad", "Gather"} == {"Conv"}


def test_no_mac_is_spent_on_inserted_zeros(tmp_path):
    net = Net()
    net.ConvTranspose(net.input(1, 4, 6, 6), net.weights(4, 3, 2, 2), strides=[2, 2])
    assert sum(node["macs"] for node in spelt(tmp_path, net)) == 4 * 6 * 6 * 3 * 2 * 2


def test_ops_that_hvx_lacks(tmp_path):
    net = Net(18)
    x, y = net.input(2, 3, 5, 4), net.input(2, 3, 4, 6, name="y")
    volume = net.input(2, 4, 5, 4, 3, name="volume")
    rows = net.Reshape(x, [30, 4])
    results = [
        net.Conv(volume, net.weights(6, 2, 2, 3, 1), group=2, strides=[2, 1, 1], dilations=[2, 1, 1], pads=[1] * 6),
        net.Gemm(rows, rows, net.normal(4), transA=1, alpha=0.5, beta=2.0),
        net.Einsum(x, y, equation="bhqd,bhdk->bqhk"),
        net.Einsum(x, y, equation="...ij, ...jk"),
        net.Einsum(net.normal(7, 5), x, equation="oq,bhqd->ob"),
        net.Einsum(x, equation="abcd->ca"),
        net.Sum(net.normal(4), net.normal(5, 1), x),
        net.Mean(x, x, net.normal(4)),
        net.Max(x, net.normal(4), F(0.3)),
        net.Min(x),
        net.LogSoftmax(x, axis=1),
        net.LpNormalization(x, axis=2),
        net.LpNormalization(x, p=1),
        net.ReduceLogSum(net.Abs(x), [0]),
        net.ReduceSum(x, noop_with_empty_axes=1),
        *(getattr(net, f"Reduce{op}")(x, [1, -2], keepdims=0) for op in ("L1", "L2", "SumSquare", "LogSumExp", "Prod")),
    ]
    statistics = ["normalised", "mean", "inverse"]
    net.nodes.append(helper.make_node("LayerNormalization", [x, net.constant(net.normal(5, 4))], statistics, axis=2))
    pointwise = {"Abs", "Exp", "Log", "Reciprocal", "Sqrt", "Add", "Sub", "Mul", "Div", "Max"}
    others = {"Conv", "Gemm", "MatMul", "Pad", "Gather", "ReduceSum", "ReduceMax", "ReduceMean", "LayerNormalization"}
    assert set(types(spelt(tmp_path, net, *results, *statistics))) == VIEWS | pointwise | others


OLD_FORMS = {
    "clip": (9, lambda n, x: n.Clip(x, max=0.5)),
    "pad": (9, lambda n, x: n.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5)),
    "slice": (9, lambda n, x: n.Slice(x, starts=[1], ends=[3], axes=[2])),
    "reduce": (11, lambda n, x: n.ReduceL2(n.ReduceSum(x, axes=[2]), axes=[1], keepdims=0)),
    "flattening softmax": (11, lambda n, x: n.Softmax(x)),
    "flattening log softmax": (11, lambda n, x: n.LogSoftmax(x, axis=2)),
    "upsample": (7, lambda n, x: n.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5])),
    "resize": (10, lambda n, x: n.Resize(x, F([1, 1, 0.6, 1.5]))),
}


@pytest.mark.parametrize(("opset", "build"), OLD_FORMS.values(), ids=OLD_FORMS)
def test_old_forms_survive_import_and_export(opset, build, tmp_path):
    net = Net(opset)
    check(tmp_path, net, build(net, net.input(1, 3, 5, 4)))
