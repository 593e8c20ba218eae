"""Each pass has a class here: what that pass does to a graph, and that the results stay ONNX Runtime's."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from decoders import Decoder, Language
from harness import Net, Project, reference, sqnr
from test_fallback import two_branches

F = np.float32
VIEWS = {"Reshape", "Transpose", "Slice"}
LISTED_PASSES = Path(__file__).parents[1] / "compiler/transforms/passes.cc"
OTHER_PASSES = {"rotate", "smooth", "equalise", "partition"}  # They need samples or an engine, so they run later.


def test_each_pass_has_tests_of_its_own():
    listed = set(re.findall(r'\{"(\w+)",', LISTED_PASSES.read_text()))
    classes = {
        name
        for name, value in globals().items()
        if isinstance(value, type) and any(member.startswith("test_") for member in vars(value))
    }
    assert classes == {"Test" + name.title().replace("_", "") for name in listed | OTHER_PASSES}


def check(folder, net, *outputs, engines="cpu", samples=None):
    """Returns the nodes that are left."""
    project = Project(folder, net, *outputs, samples=samples or [net.sample()])
    project.compile("--engine", engines, "--dump-graphs", folder / "graphs")
    actual = project.run()
    for name, expected in reference(project.model, project.samples[0]).items():
        np.testing.assert_allclose(actual[name], expected, atol=2e-5, rtol=1e-4, strict=True, err_msg=name)
    return project.nodes()


def spelt(folder, net, *outputs):
    """With hvx among the engines, the cpu engine gets the rewritten graph too."""
    return check(folder, net, *outputs, engines="cpu,hvx")


def types(nodes):
    return [node["type"] for node in nodes]


def around(step, folder):
    """The dumped graph before and after the first run of a step."""
    files = sorted((folder / "graphs").iterdir())
    pair = next(pair for pair in itertools.pairwise(files) if pair[1].name[3:].startswith(f"{step}."))
    return [file.read_text() for file in pair]


def ops_in(graph):
    return re.findall(r" = (?:opaque )?([\w.]+)\(", graph)


def declaration(name, graph):
    """What a dumped graph says of a value: its type, encodings and any elements."""
    return re.search(rf"%{re.escape(name)}: (.*?)(?: = \w+\(|$)", graph, re.MULTILINE)[1]


def check_rewrite(step, opset, build, left, folder):
    """The step changes the graph, unless the model is to stay as it was written. Returns the ops after the step."""
    net = Net(opset)
    build(net, net.input(2, 5, 8))
    assert types(check(folder, net)) == left.split()
    before, after = map(ops_in, around(step, folder))
    assert (before == after) == (left.split() == [node.op_type for node in net.nodes])
    return after


def each_rewrite(table):
    return pytest.mark.parametrize(("opset", "build", "left"), table.values(), ids=table)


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


def rounded(net, x, scale):
    return net.DequantizeLinear(net.QuantizeLinear(x, F(scale), np.uint8(128)), F(scale), np.uint8(128))


CANONICAL_FORMS = {
    "no-ops": (19, lambda n, x: n.Identity(n.Abs(n.CastLike(n.Concat(x, n.normal(2, 0, 8), axis=1), x))), "Abs"),
    "indexing by two axes": (19, lambda n, x: n.GatherND(x, [[[1, -1]], [[0, 2]]]), "Reshape Gather Reshape"),
    "a reversal": (19, lambda n, x: n.Slice(x, [-1], [-99], [2], [-1]), "Slice"),
    "reshapes": (19, lambda n, x: n.Abs(n.Reshape(n.Reshape(n.Mul(x, F(1)), [10, 8]), [80])), "Reshape Abs"),
}


class TestCanonicalise:
    @each_rewrite(CANONICAL_FORMS)
    def test_rewrite(self, opset, build, left, tmp_path):
        assert check_rewrite("canonicalise", opset, build, left, tmp_path) == left.split()


class TestStripQuantisers:
    def test_a_pair_becomes_an_encoding(self, tmp_path):
        net = Net()
        inner = net.Abs(net.input(4, 8))
        net.Neg(rounded(net, inner, 0.25))
        check(tmp_path, net)
        before, after = around("strip_quantisers", tmp_path)
        assert ops_in(before) == ["Abs", "QuantizeLinear", "DequantizeLinear", "Neg"] and "qdq" not in before
        assert ops_in(after) == ["Abs", "Neg"] and "qdq{u8, scale 0.25, zero 128}" in declaration(inner, after)

    def test_a_pair_of_unlike_scales_stays(self, tmp_path):
        net = Net()
        net.DequantizeLinear(net.QuantizeLinear(net.input(4, 8), F(0.25), np.uint8(128)), F(0.5), np.uint8(128))
        check(tmp_path, net)
        assert ops_in(around("strip_quantisers", tmp_path)[1]) == ["QuantizeLinear", "DequantizeLinear"]


class TestDecomposeFusedOps:
    @pytest.mark.parametrize("mask", [None, "constant", "bool", "float"])
    @pytest.mark.parametrize("packed", [False, True])
    def test_attention_op(self, mask, packed, tmp_path):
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
        net.Attention(
            *inputs, **({"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1} if packed else {"softcap": 2.0})
        )
        assert types(check(tmp_path, net, samples=[sample])).count("MatMul") == 2

    @pytest.mark.parametrize("positions", [None, "constant", "input"])
    @pytest.mark.parametrize(("interleaved", "turned"), [(0, 0), (1, 0), (0, 4), (1, 4)])
    @pytest.mark.parametrize("packed", [False, True])
    def test_rotary_embedding(self, packed, interleaved, turned, positions, tmp_path):
        net = Net(23)
        inputs = [net.input(2, 3, 32) if packed else net.input(2, 4, 3, 8)]
        inputs += [net.normal(*((7,) if positions else (2, 3)), (turned or 8) // 2) for _ in range(2)]
        sample, places = net.sample(), net.random.integers(7, size=(2, 3))
        if positions == "input":
            sample["places"], places = places, net.input(2, 3, name="places", dtype=np.int64)
        inputs += [places] if positions else []
        net.RotaryEmbedding(*inputs, interleaved=interleaved, rotary_embedding_dim=turned, num_heads=4 * packed)
        assert "RotaryEmbedding" not in types(check(tmp_path, net, samples=[sample]))

    def test_ops_that_onnx_runtime_fused(self, tmp_path):
        net = Net(17)
        x = net.input(2, 5, 8)
        y = net.BiasGelu(x, net.normal(8), domain="com.microsoft")
        y = net.SkipLayerNormalization(y, x, net.normal(8), net.normal(8), net.normal(8), domain="com.microsoft")
        assert set(types(check(tmp_path, net, y))) == {"Add", "com.microsoft.Gelu", "LayerNormalization"}
        before, after = map(ops_in, around("decompose_fused_ops", tmp_path))
        assert before == ["BiasGelu", "SkipLayerNormalization"]
        assert after == ["Add", "Gelu", "Add", "Add", "LayerNormalization"]


PATTERNS = {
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
    "magnitude": (
        18,
        lambda n, x: n.Sqrt(n.Add(n.Pow(x, F(2)), n.Pow(n.Sin(x), F(2)))),
        "Sin Abs Abs Max Max Min Div Mul Add Sqrt Mul",
    ),
    "rms norm at opset 23": (23, rms_norm, "RMSNormalization"),
}


def joined(n, x):
    return n.Concat(n.Abs(x), n.Neg(x), axis=1)


def halves(n, x):
    first = n.Split(x, [5, 5], axis=-1)
    n.nodes[-1].output.append("second")
    return n.Sub(first, "second")


SLICES = {
    "a part": (19, lambda n, x: n.Sin(n.Slice(joined(n, x), [5], [99], [1])), "Neg Sin"),
    "within a part": (19, lambda n, x: n.Slice(joined(n, x), [0, -4], [2, -1]), "Neg Slice"),
    "across parts": (19, lambda n, x: n.Slice(joined(n, x), [4], [6], [1]), "Abs Neg Concat Slice"),
    "another axis": (19, lambda n, x: n.Slice(joined(n, x), [4], [6], [2]), "Abs Neg Concat Slice"),
    "with steps": (19, lambda n, x: n.Slice(joined(n, x), [4], [8], [1], [3]), "Abs Neg Concat Slice"),
    "a split, after moves": (
        19,
        lambda n, x: halves(n, n.Reshape(n.Transpose(joined(n, x), perm=[0, 2, 1]), [16, 10])),
        "Abs Neg Transpose Reshape Transpose Reshape Sub",
    ),
    "a reshape of the axis": (
        19,
        lambda n, x: halves(n, n.Reshape(joined(n, x), [16, 10])),
        "Abs Neg Concat Reshape Split Sub",
    ),
}


class TestForwardSlices:
    @each_rewrite(SLICES)
    def test_rewrite(self, opset, build, left, tmp_path):
        check_rewrite("forward_slices", opset, build, left, tmp_path)


class TestFusePatterns:
    @each_rewrite(PATTERNS)
    def test_rewrite(self, opset, build, left, tmp_path):
        check_rewrite("fuse_patterns", opset, build, left, tmp_path)

    def test_a_value_that_is_read_elsewhere_stays(self, tmp_path):
        net = Net(13)
        result = gelu(net, net.input(2, 8))
        assert "Erf" in types(check(tmp_path, net, result, net.nodes[1].output[0]))


class TestDecompose:
    @pytest.mark.parametrize(("engines", "left"), [("cpu", "ReduceL1"), ("cpu,hvx", "Abs ReduceSum")])
    def test_it_acts_only_for_an_engine_that_lacks_the_op(self, engines, left, tmp_path):
        net = Net()
        net.ReduceL1(net.input(4, 8), [1])
        check(tmp_path, net, engines=engines)
        assert [ops_in(graph) for graph in around("decompose", tmp_path)] == [["ReduceL1"], left.split()]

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
    def test_transposed_convolution(self, size, kernel, attributes, tmp_path):
        net = Net()
        bias = net.normal(3 * attributes.get("group", 1))
        net.Relu(net.ConvTranspose(net.input(2, 4, *size), net.weights(4, 3, *kernel), bias, **attributes))
        assert set(types(spelt(tmp_path, net))) - VIEWS - {"Pad", "Gather"} == {"Conv"}

    def test_no_mac_is_spent_on_inserted_zeros(self, tmp_path):
        net = Net()
        net.ConvTranspose(net.input(1, 4, 6, 6), net.weights(4, 3, 2, 2), strides=[2, 2])
        assert sum(node["macs"] for node in spelt(tmp_path, net)) == 4 * 6 * 6 * 3 * 2 * 2

    def test_ops_that_hvx_lacks(self, tmp_path):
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
            *(
                getattr(net, f"Reduce{op}")(x, [1, -2], keepdims=0)
                for op in ("L1", "L2", "SumSquare", "LogSumExp", "Prod")
            ),
        ]
        statistics = ["normalised", "mean", "inverse"]
        net.nodes.append(
            helper.make_node("LayerNormalization", [x, net.constant(net.normal(5, 4))], statistics, axis=2)
        )
        pointwise = {"Abs", "Exp", "Log", "Reciprocal", "Sqrt", "Add", "Sub", "Mul", "Div", "Max"}
        others = {
            "Conv",
            "Gemm",
            "MatMul",
            "Pad",
            "Gather",
            "ReduceSum",
            "ReduceMax",
            "ReduceMean",
            "LayerNormalization",
        }
        assert set(types(spelt(tmp_path, net, *results, *statistics))) == VIEWS | pointwise | others


FUSIONS = {
    "arithmetic": (13, lambda n, x: n.Sub(F(2), n.Div(n.Sub(conv(n, x), n.normal(4, 1)), n.normal(4, 1))), "Conv"),
    "pad and clip": (13, lambda n, x: n.Clip(conv(n, n.Pad(x, [0, 0, 2, 0, 0, 1]), pads=[1, 0]), F(0)), "Conv"),
    "pad with ones": (13, lambda n, x: conv(n, n.Pad(x, [0, 0, 2, 0, 0, 1], F(1))), "Pad Conv"),
    "relu": (13, lambda n, x: n.Relu(conv(n, x)), "Conv"),
}


class TestFuse:
    @each_rewrite(FUSIONS)
    def test_rewrite(self, opset, build, left, tmp_path):
        assert check_rewrite("fuse", opset, build, left, tmp_path) == left.split()


ATTENTIONS = {
    "attention": (20, attention, "Gemm Gemm Gemm Transpose MatMul Softmax MatMul"),
    "a masked row keeps its guard": (
        20,
        lambda n, x: attention(n, x, [[0], [-np.inf], [0], [0], [0]]),
        "Gemm Gemm Gemm Transpose MatMul Add Softmax IsNaN Where MatMul",
    ),
}
LOWEST = np.finfo(F).min
HIDDEN_MASKS = {
    "logarithm": (-1, lambda n, flags: n.Log(n.Cast(flags, to=1))),
    "overflow": (-1, lambda n, flags: n.Add(*[n.Where(flags, F(0), LOWEST)] * 2)),
    "another axis": (0, lambda n, flags: F([0, -np.inf, 0, 0])),
}


class TestSimplifyAttention:
    @each_rewrite(ATTENTIONS)
    def test_rewrite(self, opset, build, left, tmp_path):
        after = check_rewrite("simplify_attention", opset, build, left, tmp_path)
        assert [op for op in after if op != "Reshape"] == left.replace("Gemm", "Linear").split()

    @pytest.mark.parametrize(("axis", "mask"), HIDDEN_MASKS.values(), ids=HIDDEN_MASKS)
    def test_a_guard_that_is_needed_stays(self, axis, mask, tmp_path):
        net = Net()
        scores = net.MatMul(net.input(4, 4), net.weights(4, 4))
        weights = net.Softmax(net.Add(scores, mask(net, net.input(4, 4, name="flags", dtype=bool))), axis=axis)
        net.Where(net.IsNaN(weights), F(0), weights)
        check(tmp_path, net, samples=[net.sample() | {"flags": np.tri(4, k=-1, dtype=bool)}])


class TestShareQdqAcrossClips:
    @pytest.mark.parametrize("is_read_elsewhere", [False, True])
    def test_what_only_a_clip_reads_takes_its_encoding(self, is_read_elsewhere, tmp_path):
        net = Net()
        inner = net.Neg(net.input(4, 8))
        result = rounded(net, net.Clip(inner, F(-1), F(0.5)), 0.25)
        check(tmp_path, net, result, *[net.Abs(inner)] * is_read_elsewhere)
        before, after = (declaration(inner, graph) for graph in around("share_qdq_across_clips", tmp_path))
        assert after == before + ("" if is_read_elsewhere else " qdq{u8, scale 0.25, zero 128}")


OUTLIER = 64
TOKENS = np.arange(16) * 7


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    """Compiled for static scales. A channel of its residual stream is an outlier, and its keys and values are large.

    A dump does not show weights, so the passes' work is seen in the ranges that calibration then finds.
    """
    folder, source = tmp_path_factory.mktemp("decoder"), Decoder("llama", layers=1, width=256)
    weights = {name.split(".")[-2]: values for name, values in source.weights.items()}
    weights["embed_tokens"][:, 3] = OUTLIER
    for larger, smaller in [("k_proj", "q_proj"), ("v_proj", "o_proj")]:
        weights[larger] *= OUTLIER
        weights[smaller] /= OUTLIER
    flags = ["--engine", "qnn", "--quant", "q8", "--model-mode", "kv", "--max-seq-len", len(TOKENS), "--no-cache"]
    model = Language(folder, source, *flags, "--dump-graphs", folder / "graphs")
    assert sqnr(model.logits(TOKENS), source.logits(TOKENS)) > 50
    return folder


def reach(name, folder):
    """The largest magnitude that a value's 16-bit encoding holds."""
    return 2**15 * float(re.search(r"u16, scale (.*?),", declaration(name, around("quantise_for_qnn", folder)[1]))[1])


@pytest.mark.qairt
class TestRotate:
    def test_an_outlier_is_spread_over_the_stream(self, decoder):
        for name in ("model.embed_tokens", "model.layers.0.attended", "model.layers.0.output"):
            assert reach(name, decoder) <= OUTLIER / 4

    def test_a_tied_head_gets_weights_of_its_own(self, decoder):
        before, after = around("rotate", decoder)
        assert "%lm_head.weight" not in before and "%lm_head.weight" in after
        assert ops_in(before) == ops_in(after)


@pytest.mark.qairt
class TestSmooth:
    def test_keys_and_values_fill_the_unit_range(self, decoder):
        """The encoding has as much again to spare."""
        for name in ("k_rope", "qkv.2"):
            assert reach(f"model.layers.0.self_attn.{name}", decoder) == pytest.approx(2)

    def test_the_queries_take_the_scale_of_the_scores(self, decoder):
        before, after = around("smooth", decoder)
        assert after == before.replace("kv_cache)  #", "kv_cache) scale=1  #") != before


class TestEqualise:
    def test_a_norms_narrow_channels_are_stretched(self, tmp_path):
        net, gains = Net(), F([100] + [1] * 7)
        x = net.LayerNormalization(net.input(64, 8), gains, np.zeros(8, F))
        net.MatMul(x, net.weights(8, 8) / gains[:, None], output="y")
        project = Project(tmp_path, net, samples=[net.sample() for _ in range(16)])
        project.compile("--dump-graphs", tmp_path / "graphs")
        before, after = (re.search(r"= \[(100,.*)\]", graph)[1] for graph in around("quantise_for_hvx", tmp_path))
        assert before == "100,1,1,1,1,1,1,1" and min(map(float, after.split(","))) > 10
        assert sqnr(project.run()["y"], reference(project.model, project.samples[0])["y"]) > 30


class TestPartition:
    def test_nodes_for_the_cpu_are_gathered(self, tmp_path):
        project = Project(tmp_path, two_branches())
        project.compile("--quant", "16a16w", "--dump-graphs", tmp_path / "graphs")
        assert (
            " ".join(ops_in(around("quantise_for_hvx", tmp_path)[1])) == "Conv LRN Conv Conv Conv Conv Trilu Conv Add"
        )
        assert " ".join(types(project.nodes())) == "Conv Conv Conv LRN Trilu Conv Conv Conv Add"
        assert sqnr(project.run()["y"], reference(project.model, project.samples[0])["y"]) > 65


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
