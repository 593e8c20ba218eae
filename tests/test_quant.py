"""The quantiser, against ONNX Runtime's float results on inputs that calibration did not see."""

import re

import numpy as np
import pytest

from harness import Net, Project, assert_same, error_of, hexane, hexane_json, reference, small_cnn, sqnr

ENGINES = ["hvx", pytest.param("qnn", marks=pytest.mark.qairt)]


def accuracy(project, samples):
    """The worst output's SQNR, over all the samples."""
    unseen, results = project.folder / "unseen", project.folder / "results"
    unseen.mkdir(exist_ok=True)
    for number, sample in enumerate(samples):
        np.savez(unseen / f"{number:03}.npz", **sample)
    hexane("run", project.package, unseen, "-o", results, "--device", "host")
    expected = [reference(project.model, sample) for sample in samples]
    return min(
        sqnr(
            np.stack([np.load(results / f"Result_{number}" / f"{name}.npy") for number in range(len(samples))]),
            np.stack([outputs[name] for outputs in expected]),
        )
        for name in expected[0]
    )


def outputs(project):
    return {node["name"]: node["output"] for node in project.nodes()}


def node_of(value):
    return value.removesuffix(".out")


def many(make, count):
    return [make() for _ in range(count)]


def chain_of_convolutions(count):
    net = Net()
    values = [net.input(1, 16, 8, 8)]
    for _ in range(count):
        values.append(net.Conv(values[-1], net.weights(16, 16, 1, 1)))
    return net, [node_of(value) for value in values[1:]]


@pytest.mark.parametrize("engine", ENGINES)
def test_each_recipe_is_better_than_the_narrower(engine, tmp_path):
    net, _ = chain_of_convolutions(2)
    project = Project(tmp_path, net, samples=many(net.sample, 16))
    for recipe, least, most in [("16a4w", 15, 25), ("8a8w", 30, 38), ("16a8w", 41, 50), ("16a16w", 70, 95)]:
        project.compile("--engine", engine, "--quant", recipe, soc="SM8650")
        assert least < accuracy(project, project.samples[:4]) < most


@pytest.mark.parametrize("engine", ENGINES)
def test_nodes_can_have_recipes_of_their_own(engine, tmp_path):
    net, names = chain_of_convolutions(4)
    project = Project(tmp_path, net)
    overrides = ["--quant-node", "conv*=16a8w", "--quant-node", f"{names[-1]}=8A8W"]
    package = project.compile("--engine", engine, "--no-fallback", *overrides)
    assert package["options"]["quant-node"] == f"conv*=16a8w {names[-1]}=8a8w"
    assert [outputs(project)[name]["bits"] for name in names] == [16, 16, 16, 8]
    assert accuracy(project, project.samples) > 32


def test_bad_overrides_and_targets_are_explained(cnn):
    for arguments, message in [
        (["--quant-node", "nothing*=16a8w"], "no node's name matches 'nothing*'"),
        (["--quant-node", "conv*"], "as in 'layer1*=16a8w'"),
        (["--quant-node", "conv*=auto"], "--quant-node takes 8a8w, 16a8w, 16a4w, 16a16w"),
        (["--target-sqnr", "-3"], "not -3"),
        (["--quant", "fp16"], "needs --engine qnn"),
    ]:
        assert message in error_of(*cnn.compile_arguments(), *arguments, status=2)


def inverted(net):
    flags = net.Cast(net.input(1, 1, 1, 16, name="mask", dtype=np.int32), to=1)
    return net.Sub(np.float32(1), flags)


def causal(value):
    return np.triu(np.full((16, 16), value, np.float32), 1)


LOWEST = np.finfo(np.float32).min
MASKS = {
    "constant": lambda net, scores: net.Add(scores, causal(-1e4)),
    "infinite, then scaled": lambda net, scores: net.Div(net.Add(scores, causal(-np.inf)), np.float32(2)),
    "where": lambda net, scores: net.Where(causal(1) > 0, LOWEST, scores),
    "from an input": lambda net, scores: net.Add(scores, net.Mul(inverted(net), LOWEST)),
    "where, then scaled": lambda net, scores: net.Div(
        net.Where(causal(1) > 0, np.float32(-1e20), scores), np.float32(2)
    ),
    "clamped": lambda net, scores: net.Max(net.Add(scores, causal(LOWEST)), LOWEST),
    "subtracted": lambda net, scores: net.Sub(scores, net.Mul(inverted(net), np.float32(1e4))),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("mask", MASKS)
def test_masks_cost_no_resolution_even_if_no_sample_masks_anything(mask, engine, tmp_path):
    net = Net()
    net.Softmax(MASKS[mask](net, net.input(1, 2, 16, 16)), output="y")

    def sample(length):
        flags = {"mask": (np.arange(16) < length).astype(np.int32).reshape(1, 1, 1, 16)} if "mask" in net.shapes else {}
        return {"x": net.normal(1, 2, 16, 16), **flags}

    project = Project(tmp_path, net, samples=[sample(16 if mask == "from an input" else 9) for _ in range(8)])
    for recipe, least in [("8a8w", 26), ("16a8w", 55)]:
        project.compile("--engine", engine, "--quant", recipe, "--no-fallback")
        assert accuracy(project, [sample(5), sample(12)]) > least


def test_a_norm_may_have_a_gain_of_next_to_nothing(tmp_path):
    net = Net()
    gains = np.float32([1e-7] + [1] * 15)
    net.MatMul(net.LayerNormalization(net.input(1, 8, 16), gains, np.full(16, 0.5, np.float32)), net.weights(16, 16))
    project = Project(tmp_path, net, samples=many(net.sample, 8))
    project.compile("--no-fallback")
    assert accuracy(project, project.samples) > 33


def test_an_outlier_does_not_bias_a_table_near_zero(tmp_path):
    net = Net(20)
    net.Gelu(net.input(4096), output="y")
    x = np.linspace(-3, 0, 4096, dtype=np.float32)
    x[-1] = 330
    project = Project(tmp_path, net, samples=[{"x": x}])
    project.compile("--quant", "16a8w")
    error = project.run()["y"] - reference(project.model, {"x": x})["y"]
    assert np.abs(error[:-1]).max() < 1.3 * 330 / 65535


MASK_READERS = {
    "sigmoid": (lambda net, x: net.Sigmoid(x), True),
    "relu": (lambda net, x: net.Relu(x), True),
    "maximum": (lambda net, x: net.ReduceMax(x, [-1]), False),
    "log softmax": (lambda net, x: net.Exp(net.LogSoftmax(x)), False),
}


@pytest.mark.parametrize("size", [-1e4, -1e9, LOWEST])
@pytest.mark.parametrize(("read", "saturates"), MASK_READERS.values(), ids=MASK_READERS)
def test_a_mask_saturates_or_is_left_to_the_cpu(read, saturates, size, tmp_path):
    net = Net()
    read(net, net.Where(causal(1) > 0, np.float32(size), net.input(1, 16, 16)))
    project = Project(tmp_path, net, samples=many(net.sample, 8))
    (target,) = project.compile("--quant", "16a8w")["targets"]
    assert not target["cpu_nodes"] if saturates else "a mask's huge numbers" in target["cpu_reasons"]["where0"]
    assert accuracy(project, many(net.sample, 2)) > 55


def test_auto_takes_a_mask_for_no_signal(tmp_path):
    net = Net()
    net.Where(causal(1) > 0, np.float32(-1e9), net.MatMul(net.input(1, 16, 16), net.weights(16, 16)), output="y")
    project = Project(tmp_path, net, samples=many(net.sample, 16))
    project.compile("--quant", "auto", "--target-sqnr", 50)
    kept = causal(1)[None] == 0
    assert (
        sqnr(project.run("--device", "host")["y"][kept], reference(project.model, project.samples[0])["y"][kept]) > 50
    )


def test_auto_judges_by_the_model_as_it_was_given(tmp_path):
    net = Net()
    x, mask = net.input(1, 16, 16), causal(LOWEST)
    mask[:2] = LOWEST
    net.MatMul(net.Softmax(net.Add(net.MatMul(x, net.weights(16, 16)), mask)), x, output="y")
    project = Project(tmp_path, net, samples=many(net.sample, 16))
    (target,) = project.compile("--quant", "auto", "--target-sqnr", 50)["targets"]
    assert "out of reach" not in str(target["notes"])
    assert accuracy(project, project.samples) > 50


@pytest.mark.parametrize("mask", ["flags", "float"])
def test_a_guarded_softmax_gives_zeros_for_a_row_that_is_all_masked(mask, tmp_path):
    net = Net()
    x = net.input(1, 2, 16, 16)
    allowed = (causal(1) == 0) & (np.arange(16) >= 3)  # Padded on the left.
    if mask == "flags":
        bias = net.Where(net.input(16, 16, name="mask", dtype=bool), np.float32(0), np.float32(-np.inf))
    else:
        bias, allowed = net.input(16, 16, name="mask"), np.where(allowed, 0, -np.inf).astype(np.float32)
    weights = net.Softmax(net.Add(net.MatMul(x, net.weights(16, 16)), bias))
    net.MatMul(net.Where(net.IsNaN(weights), np.float32(0), weights), x, output="y")
    project = Project(tmp_path, net, samples=[net.sample() | {"mask": allowed} for _ in range(8)])
    project.compile("--quant", "16a16w", *["--no-fallback"] * (mask == "flags"))
    assert accuracy(project, project.samples) > 55


@pytest.mark.qairt
@pytest.mark.parametrize(("recipe", "override"), [("8a8w", "16a8w"), ("16a8w", "8a8w")])
def test_qnn_takes_a_projection_of_tokens_that_come_in_another_width(recipe, override, tmp_path):
    net = Net()
    x = net.Tanh(net.input(1, 6, 16))
    projected = net.MatMul(x, net.weights(16, 16))
    net.Add(projected, x, output="y")
    project = Project(tmp_path, net)
    project.compile(
        "--engine", "qnn", "--no-fallback", "--quant", recipe, "--quant-node", f"{node_of(projected)}={override}"
    )
    assert accuracy(project, project.samples) > 30


@pytest.mark.parametrize("engine", ENGINES)
def test_infinities_that_are_felt_are_left_to_the_cpu(engine, tmp_path):
    net = Net()
    logarithm = net.Log(net.Relu(net.Conv(net.input(1, 4, 4, 4), net.weights(4, 4, 1, 1))))
    pooled = net.MaxPool(logarithm, kernel_shape=[2, 2])
    exponential = net.Exp(pooled)
    net.Conv(exponential, net.weights(4, 4, 1, 1), output="y")
    project = Project(tmp_path, net, samples=many(net.sample, 8))
    (target,) = project.compile("--engine", engine, "--quant", "auto")["targets"]
    assert target["cpu_nodes"] == [node_of(value) for value in (logarithm, pooled, exponential)]
    assert accuracy(project, project.samples) > 35


@pytest.mark.parametrize(
    ("op", "low", "high"), [("HardSwish", -3, None), ("Sigmoid", -7, 7), ("HardSigmoid", -2.5, 2.5)]
)
def test_no_range_is_spent_on_an_activations_flat_parts(op, low, high, tmp_path):
    net = Net()
    x = net.Conv(net.input(1, 8, 16, 16), 8 * net.weights(8, 8, 1, 1))
    getattr(net, op)(x)
    project = Project(tmp_path, net)
    project.compile()
    encoding = outputs(project)[node_of(x)]
    first, last = (np.array([0, 255]) - encoding["zero_point"]) * encoding["scale"]
    assert first == pytest.approx(low, abs=0.6)
    assert last == pytest.approx(high, abs=0.6) if high else last > 25
    assert accuracy(project, project.samples) > 25


@pytest.mark.parametrize("engine", ENGINES)
def test_data_that_only_moves_is_rounded_once(engine, tmp_path):
    net = Net()
    joined = net.Concat(net.Transpose(net.input(2, 6, 6), perm=[0, 2, 1]), net.input(1, 6, 6, name="b"), axis=0)
    net.Pad(joined, [0, 1, 1, 0, 1, 1], output="y")
    project = Project(tmp_path, net, samples=[{"x": net.normal(2, 6, 6), "b": 1.7 * net.normal(1, 6, 6)}])
    project.compile("--engine", engine)
    error = project.run("--device", "host")["y"] - reference(project.model, project.samples[0])["y"]
    assert np.abs(error).max() <= 0.501 * project.nodes()[-1]["output"]["scale"]


def nearest_rounding(weights, largest=127):
    scales = np.abs(weights).reshape(len(weights), -1).max(axis=1).reshape(-1, *[1] * (weights.ndim - 1)) / largest
    return np.round(weights / scales) * scales


@pytest.mark.parametrize(("smooth", "count", "gain"), [(True, 22, 10), (False, 22, -0.7), (False, 1, -0.7)])
def test_rounding_beats_nearest_on_correlated_inputs_and_is_no_worse_on_others(smooth, count, gain, tmp_path):
    def model(weights):
        net = Net()
        net.Conv(net.input(1, 16, 12, 12), weights, strides=[1, 2], dilations=[2, 1], output="y")
        return net

    source = Net()
    weights, mixture = source.weights(32, 16, 3, 3), source.normal(16, 3)

    def sample():
        noise = source.normal(1, 16, 12, 12)
        return {"x": np.einsum("ck,nkhw->nchw", mixture, noise[:, :3]) + 0.02 * noise if smooth else noise}

    project = Project(tmp_path, model(weights), samples=many(sample, count))
    project.compile("--quant", "16a8w")
    unseen = [{"x": 0.7 * sample()["x"]} for _ in range(4)]
    exact, nearest = (
        np.stack([reference(model(w).model(), x)["y"] for x in unseen]) for w in (weights, nearest_rounding(weights))
    )
    assert accuracy(project, unseen) > sqnr(nearest, exact) + gain


def after_a_norm(net, widths):
    x = net.LayerNormalization(net.input(1, 32, 32), widths, 0.1 * widths * net.normal(32))
    return x, net.MatMul(x, net.weights(32, 32) / widths[:, None], output="y")


def into_a_depthwise_convolution(net, widths):
    x = net.Relu(net.Conv(net.input(1, 32, 8, 8), net.weights(32, 32, 1, 1) * widths[:, None, None, None]))
    return x, net.Conv(x, net.weights(32, 1, 3, 3) / widths[:, None, None, None], group=32, output="y")


@pytest.mark.parametrize("build", [after_a_norm, into_a_depthwise_convolution])
def test_outlier_channels_are_equalised_and_a_tap_undoes_that(build, tmp_path):
    net = Net()
    inner, _ = build(net, np.where(np.arange(32) % 16, 1, 100).astype(np.float32))
    project = Project(tmp_path, net, samples=many(net.sample, 16))
    project.compile()
    assert accuracy(project, many(net.sample, 4)) > 24  # about 8 without
    tapped = project.run("--tap", inner, "--device", "host")
    assert sqnr(tapped[inner], reference(net.model(inner), project.samples[0])[inner]) > 30


def with_one_touchy_value():
    """The second convolution's output rides on a large offset, which the third takes off again."""
    net = Net()
    x = net.Conv(net.input(1, 16, 8, 8), net.weights(16, 16, 1, 1))
    touchy = net.Conv(x, net.weights(16, 16, 1, 1), np.full(16, 60, np.float32))
    weights = net.weights(16, 16, 1, 1)
    x = net.Conv(touchy, weights, -60 * weights.sum(axis=(1, 2, 3)))
    for _ in range(3):
        x = net.Conv(x, net.weights(16, 16, 1, 1))
    return net, node_of(touchy)


def auto(project, *arguments):
    """What it says that it chose, and the SQNR that it says that it measured."""
    notes = hexane(*project.compile_arguments("SM8650"), "--quant", "auto", *arguments).stderr
    return notes, float(re.search(r"measured ([\d.]+) dB", notes)[1])


@pytest.mark.parametrize("engine", ENGINES)
def test_auto_widens_only_what_the_target_needs(engine, tmp_path):
    net, touchy = with_one_touchy_value()
    project = Project(tmp_path, net, samples=many(net.sample, 32))
    unseen = many(net.sample, 8)

    notes, _ = auto(project, "--engine", engine, "--target-sqnr", 10)
    assert "8 bits throughout" in notes

    notes, measured = auto(project, "--engine", engine, "--target-sqnr", 25)
    wide = [name for name, output in outputs(project).items() if output["bits"] == 16]
    assert touchy in wide and len(wide) <= (1 if engine == "hvx" else 2)
    assert "weights of 0 of 6 layers" in notes and "8 held-out samples" in notes
    assert accuracy(project, unseen) == pytest.approx(measured, abs=2) and measured > 27

    notes, _ = auto(project, "--engine", engine, "--target-sqnr", 50)
    assert re.search("weights of [56] of 6 layers", notes) and "out of reach" not in notes
    assert accuracy(project, unseen) > 50


@pytest.mark.parametrize(("outlier", "share_of_packets"), [(0.7, 0.85), (20, 1.0)])
def test_auto_leaves_out_the_lowest_product_only_where_that_is_harmless(outlier, share_of_packets, tmp_path):
    """One large weight in each row leaves the others too few of 8 bits. A huge one leaves them only the low byte."""
    net = Net()
    weights = net.weights(64, 64, 1, 1)
    weights[:, 0] = outlier
    net.Conv(net.input(1, 64, 16, 16), weights, output="y")
    silenced = np.float32([0, *[1] * 63])[:, None, None]
    project = Project(tmp_path, net, samples=[{"x": net.sample()["x"] * silenced} for _ in range(32)])
    expected, packets = reference(project.model, project.samples[0])["y"], []
    for flags in (["16a16w"], ["auto", "--target-sqnr", 40]):
        project.compile("--quant", *flags)
        assert_same(actual := project.run(), project.run("--device", "host"))
        assert sqnr(actual["y"], expected) > 52
        packets.append(hexane_json("bench", project.package)["ops"][0]["packets"])
    assert packets[1] / packets[0] == pytest.approx(share_of_packets, abs=0.05)


def test_auto_leaves_out_a_product_only_where_it_has_accuracy_to_spare(tmp_path):
    net = Net()
    x = net.input(1, 64, 16, 16)
    for _ in range(6):
        x = net.Conv(x, net.weights(64, 64, 1, 1))
    project = Project(tmp_path, net, samples=[net.sample() for _ in range(32)])

    def packets_and_sqnr(*flags):
        project.compile("--quant", "auto", *flags, "--no-fallback")
        [actual], [expected] = project.run().values(), reference(project.model, project.samples[0]).values()
        return hexane_json("bench", project.package)["packets"], sqnr(actual, expected)

    (whole, _), (spare, decibels) = packets_and_sqnr("--quant", "16a16w"), packets_and_sqnr("--target-sqnr", "47")
    assert spare < 0.9 * whole and decibels > 47
    assert packets_and_sqnr("--target-sqnr", "100")[0] > 0.97 * whole


def test_auto_gives_its_best_when_the_target_is_out_of_reach(tmp_path):
    net = small_cnn()
    project = Project(tmp_path, net, samples=many(net.sample, 8))
    notes, measured = auto(project, "--target-sqnr", 150)
    assert "the target of 150 dB is out of reach" in notes and measured > 65
    assert "16 bits for 8 of 8 activations and the weights of 3 of 3 layers" in notes
    first = project.package.read_bytes()
    auto(project, "--target-sqnr", 150)
    assert project.package.read_bytes() == first


def quantised_by_another_tool(net, x, round_output):
    def rounded(value, scale, zero_point):
        parameters = np.float32(scale), np.int8(zero_point)
        return net.DequantizeLinear(net.QuantizeLinear(value, *parameters), *parameters)

    steps = net.random.integers(-100, 100, (8, 8, 3, 3)).astype(np.int8)
    weights = net.DequantizeLinear(steps, np.linspace(0.001, 0.003, 8, dtype=np.float32), np.zeros(8, np.int8), axis=0)
    y = net.Conv(rounded(x, 0.03, -7), weights)
    if round_output:
        y = net.MaxPool(rounded(y, 0.05, 3), kernel_shape=[2, 2])
        y = rounded(net.Mul(y, net.Sigmoid(y)), 0.02, -110)
    return net.Identity(y, output="y")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_models_own_encodings_are_kept_and_need_no_samples(engine, tmp_path):
    net = Net()
    quantised_by_another_tool(net, net.input(1, 8, 8, 8), round_output=True)
    project = Project(tmp_path, net)
    hexane("compile", project.onnx, "--soc", "SA8295", "--engine", engine, "-o", project.package)
    convolution = project.nodes()[0]["output"]
    assert (convolution["scale"], convolution["zero_point"]) == (pytest.approx(0.05), 131)
    error = np.abs(project.run("--device", "host")["y"] - reference(project.model, project.samples[0])["y"])
    assert np.mean(error < 0.001) > (0.98 if engine == "hvx" else 0.7) and error.max() < 0.07


def test_a_value_without_its_own_encoding_is_named(tmp_path):
    net = Net()
    quantised_by_another_tool(net, net.input(1, 8, 8, 8), round_output=False)
    project = Project(tmp_path, net)
    message = error_of("compile", project.onnx, "--soc", "SA8295", "-o", project.package, status=2)
    assert "no encoding of its own for '" in message and "--calib" in message
    project.compile()
    assert accuracy(project, project.samples) > 35
