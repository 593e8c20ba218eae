"""A package gives the float model's answers on inputs that it has not seen, and says how nearly."""

import re

import numpy as np
import pytest

from harness import Net, Project, error_of, hexane, hexane_json, reference, small_cnn, sqnr

ENGINES = ["hvx", pytest.param("qnn", marks=pytest.mark.qairt)]


def project_of(folder, net, count=32, sample=None):
    return Project(folder, net, samples=[(sample or net.sample)() for _ in range(count)])


def auto(project, *flags, **options):
    return project.compile("--quant", "auto", *flags, **options)["targets"][0]


def both(project, samples, device="host"):
    """The package's output y for each sample, and ONNX Runtime's."""
    folder = project.folder / f"unseen{next(project.numbers)}"
    folder.mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number:03}.npz", **sample)
    hexane("run", project.package, folder, "-o", folder / "results", "--device", device)
    actual = [np.load(folder / "results" / f"Result_{number}" / "y.npy") for number in range(len(samples))]
    return np.float64(actual), np.float64([reference(project.model, sample)["y"] for sample in samples])


def unseen(project, net, count=8, **options):
    return both(project, [net.sample() for _ in range(count)], **options)


def device_for(engine):
    return "sim" if engine == "qnn" else "host"


def dense(net, x, inputs, outputs, scale=1, bias=0):
    weights = net.weights(outputs, inputs) * np.float32(scale).reshape(-1, 1)
    return net.Gemm(x, weights, np.full(outputs, bias, np.float32), transB=1)


def named_y(net, x):
    return net.Identity(x, output="y")


def head(net, size):
    """Boxes in pixels, and 12 scores that are mostly near zero, for each cell."""
    x = net.input(1, 8, size, size, name=f"level{size}")
    boxes = net.Conv(x, 100 * net.weights(4, 8, 1, 1), np.full(4, 320, np.float32))
    return boxes, net.Sigmoid(net.Conv(x, 1.5 * net.weights(12, 8, 1, 1), np.full(12, -4, np.float32)))


def channels_first(net):
    return net.Reshape(net.Concat(*head(net, 6), axis=1), [1, 16, 36])


def levels_joined(net):
    levels = [net.Reshape(net.Concat(*head(net, size), axis=1), [1, 16, -1]) for size in (6, 3)]
    return net.Transpose(net.Concat(*levels, axis=2), perm=[0, 2, 1])


JOINS = {
    "channels first": (channels_first, 2),
    "levels, channels last": (levels_joined, 3),
    "float16": (lambda net: net.Cast(channels_first(net), to=10), 2),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("join", "axis"), JOINS.values(), ids=JOINS)
def test_scores_are_judged_and_encoded_apart_from_boxes(join, axis, engine, tmp_path):
    net = Net()
    named_y(net, join(net))
    project = project_of(tmp_path, net)
    target = auto(project, "--engine", engine, "--no-fallback")
    actual, expected = (np.moveaxis(y, axis, 0) for y in unseen(project, net, device=device_for(engine)))
    assert sqnr(actual[:4], expected[:4]) > 35
    assert expected[4:].max() > 0.5 and np.abs(actual[4:] - expected[4:]).max() < 0.05
    assert target["measured_sqnr"] > 35


def test_compare_judges_each_part(tmp_path):
    net = Net()
    # Sliced after the join, the scores have to share the boxes' encoding.
    net.Neg(net.Neg(channels_first(net)), output="y")
    project = project_of(tmp_path, net, 8)
    assert project.compile()["targets"][0]["measured_sqnr"] < 10
    report = hexane_json("compare", project.onnx, project.package, project.calib, "--device", "host")
    actual, expected = both(project, project.samples)
    assert sqnr(actual, expected) > 35
    assert report["blame"] == "quantisation" and report["outputs"][0]["sqnr"] < 10

    net = Net()
    named_y(net, channels_first(net))
    (tmp_path / "joined").mkdir()
    project = project_of(tmp_path / "joined", net, 8)
    project.compile()
    report = hexane_json("compare", project.onnx, project.package, project.input, "--device", "host")
    actual, expected = (y[0, 0] for y in both(project, project.samples[:1]))
    boxes, scores = report["outputs"][0]["parts"]
    assert boxes["sqnr"] == pytest.approx(sqnr(actual[:4], expected[:4]), abs=0.01)
    errors = np.sort(np.abs(actual[4:] - expected[4:]), axis=None)[-1 - (expected[4:] > 0.5).sum() // 16 :]
    assert scores["sqnr"] == pytest.approx(-10 * np.log10(np.mean(errors**2)), abs=0.01)
    assert report["blame"] is None


@pytest.mark.parametrize("engine", ENGINES)
def test_classes_stay_whole_and_a_choice_is_no_noise(engine, tmp_path):
    net = Net()
    x = net.input(40, 16)
    scores = net.Sigmoid(dense(net, x, 16, 300, bias=-3))
    rows = [dense(net, x, 16, 4, 200), net.ReduceMax(scores, [1]), net.Cast(net.ArgMax(scores, axis=1), to=1)]
    net.TopK(net.Reshape(rows[1], [40]), [10], output="best")
    net.nodes[-1].output.append("order")
    net.Gather(net.Concat(*rows, axis=1), "order", output="y")
    project = project_of(tmp_path, net)
    target = auto(project, "--engine", engine)
    assert target["measured_sqnr"] > 35
    actual, expected = unseen(project, net, device=device_for(engine))
    assert np.array_equal(actual[..., 5], np.round(actual[..., 5]))
    assert np.abs(actual[..., 4] - expected[..., 4]).max() < 0.03
    assert np.mean(actual[..., 5] == expected[..., 5]) > 0.7
    report = hexane_json("compare", project.onnx, project.package, project.calib, "--device", "host")
    assert report["blame"] is None


@pytest.mark.parametrize("engine", ENGINES)
def test_one_layers_channels_of_unlike_scales_are_encoded_apart(engine, tmp_path):
    net = Net()
    named_y(net, dense(net, net.input(16, 32), 32, 4, [500, 400, 1, 0.01]))
    project = project_of(tmp_path, net)
    (target,) = project.compile("--engine", engine)["targets"]
    actual, expected = unseen(project, net, device=device_for(engine))
    worst = min(sqnr(actual[..., channel], expected[..., channel]) for channel in range(4))
    assert worst > 27 and target["measured_sqnr"] == pytest.approx(worst, abs=2)


def test_a_logit_that_stays_near_zero_goes_with_the_others(tmp_path):
    net = Net()
    weights = net.weights(10, 32)
    weights[3] -= weights[3].mean()
    net.Gemm(net.input(1, 32), weights, transB=1, output="y")

    def sample():
        return {"x": 1 + 0.01 * net.normal(1, 32)}

    project = project_of(tmp_path, net, sample=sample)
    (target,) = project.compile()["targets"]
    actual, expected = both(project, [sample() for _ in range(32)])
    assert sqnr(actual[..., 3], expected[..., 3]) < 25
    assert target["measured_sqnr"] == pytest.approx(sqnr(actual, expected), abs=2)


PROBABILITIES = {
    "sigmoid": lambda net, logit: net.Sigmoid(logit),
    "softmax": lambda net, logit: net.Softmax(net.Concat(logit, np.zeros((1, 1), np.float32), axis=1)),
    "against a background": lambda net, logit: net.Softmax(
        net.Concat(net.Add(logit, np.float32(12)), np.full((1, 1), 12, np.float32), axis=1)
    ),
    "pooled": lambda net, logit: net.Sigmoid(net.ReduceMean(net.Add(logit, np.float32([[-0.1, 0.1]])), [1])),
    "mean": lambda net, logit: net.Div(
        net.Add(net.Sigmoid(logit), net.Sigmoid(net.Mul(logit, np.float32(2)))), np.float32(2)
    ),
    "clipped": lambda net, logit: net.Clip(net.Sigmoid(logit), np.float32(1e-4), np.float32(1 - 1e-4)),
    "product": lambda net, logit: net.Mul(net.Sigmoid(logit), net.Sigmoid(net.Mul(logit, np.float32(2)))),
}


@pytest.mark.parametrize("recipe", ["auto", "8a8w"])
@pytest.mark.parametrize("probability", PROBABILITIES.values(), ids=PROBABILITIES)
def test_a_probability_reaches_one_though_no_sample_took_it_there(probability, recipe, tmp_path):
    net = Net()
    named_y(net, probability(net, net.Gemm(net.input(1, 64), np.full((64, 1), 0.125, np.float32), np.float32([-9]))))
    project = project_of(tmp_path, net, 64, lambda: {"x": net.normal(1, 64)})
    assert project.compile("--quant", recipe)["targets"][0]["measured_sqnr"] > 40
    spread = np.linspace(-0.2, 0.2, 64, dtype=np.float32)[None]  # or all 64 would round the same way
    actual, expected = both(project, [{"x": spread + np.float32(level)} for level in (0, 1, 1.2, 1.7)])
    assert expected[-1].flat[0] > 0.98
    assert np.abs(actual - expected).max() < (0.03 if recipe == "auto" else 0.06)


RECIPES = [
    *[["--quant", recipe] for recipe in ("auto", "8a8w", "16a4w", "16a16w")],
    *[pytest.param(["--engine", "qnn", "--quant", recipe], marks=pytest.mark.qairt) for recipe in ("8a8w", "fp16")],
]


@pytest.mark.parametrize("flags", RECIPES, ids=" ".join)
def test_the_figure_is_the_packages_own_on_samples_that_did_not_make_it(flags, tmp_path):
    net = small_cnn()
    named_y(net, "logits")
    project = project_of(tmp_path, net, 8)
    (target,) = project.compile(*flags, soc="SM8650")["targets"]
    held_out = range(8) if "fp16" in flags else (2, 6)
    device = device_for(target["engine"])
    results = both(project, [project.samples[number] for number in held_out], device)
    assert target["measured_sqnr"] == pytest.approx(sqnr(*results), abs=0.01)
    if "auto" in flags:
        return
    for number in held_out:
        np.savez(project.calib / f"{number}.npz", x=1.2 * net.sample()["x"])
    project.compile(*flags, soc="SM8650")
    assert np.array_equal(both(project, [project.samples[number] for number in held_out], device), results)


def test_few_samples_give_no_figure_and_are_not_enough_for_auto(tmp_path):
    project = project_of(tmp_path, small_cnn(), 7)
    assert "at least 8 calibration samples" in error_of(*project.compile_arguments(), "--quant", "auto", status=2)
    assert not project.package.exists()
    assert project.compile()["targets"][0]["measured_sqnr"] is None
    assert project.compile("--engine", "cpu")["targets"][0]["measured_sqnr"] > 100


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [8, 32, 100])
def test_the_figure_holds_on_fresh_inputs(count, seed, tmp_path):
    net = Net(seed=seed)
    named_y(net, dense(net, net.Relu(dense(net, net.input(1, 48), 48, 16)), 16, 1))
    project = project_of(tmp_path, net, count)
    measured = auto(project)["measured_sqnr"]
    real = sqnr(*unseen(project, net, 100))
    assert real > 32 and real > measured - (12 if count == 8 else 6)


@pytest.mark.parametrize("seed", [9, 10, 23])
def test_a_layer_of_a_few_numbers_is_not_clipped_on_fresh_inputs(seed, tmp_path):
    """With these seeds, the samples show too little of the hidden layer's range for 8 bits."""
    net = Net(seed=seed)
    named_y(net, dense(net, net.Relu(dense(net, net.input(1, 48), 48, 16)), 16, 1))
    auto(project := project_of(tmp_path, net))
    assert sqnr(*unseen(project, net, 100)) > 35


def test_a_quiet_spectrum_keeps_its_magnitudes(tmp_path):
    """At 16 bits, squares 60 dB below the loudest would all be zero."""
    net = Net()
    real, imaginary = (net.Pow(net.input(1, 256, name=name), np.float32(2)) for name in ("real", "imaginary"))
    net.Sqrt(net.Add(real, imaginary), output="y")
    project = project_of(tmp_path, net, 8)
    project.compile("--quant", "16a16w")
    assert sqnr(*both(project, [{name: array / 300 for name, array in net.sample().items()}])) > 20


def test_a_sample_that_shows_an_inputs_range_is_never_held_out(tmp_path):
    net = Net()
    named_y(net, dense(net, net.input(16, 16), 16, 16))
    samples = [net.sample() for _ in range(8)]
    samples[2]["x"] *= 6
    project = Project(tmp_path, net, samples=samples)
    project.compile()
    assert sqnr(*both(project, samples[2:3])) > 30


def test_every_method_is_measured(tmp_path):
    net = Net()
    x = net.input(1, "length", 16)
    named_y(net, net.MatMul(x, net.weights(16, 16)))
    # The short ones are faint, and lie where a plain stride would never hold them out.
    samples = [{"x": net.normal(1, 4, 16) / 100 if number % 2 else net.normal(1, 8, 16)} for number in range(32)]
    project = Project(tmp_path, net, samples=samples)
    target = auto(project, "--shape", "x=1x4x16", "--shape", "x=1x8x16")
    faint = sqnr(*both(project, [{"x": net.normal(1, 4, 16) / 100} for _ in range(8)]))
    assert faint > 32 and target["measured_sqnr"] < faint + 6


def test_an_input_that_decides_directly_is_judged(tmp_path):
    net = Net()
    net.ArgMax(net.input(32, 10), axis=1, output="y")

    def sample():
        return {"x": 500 + net.normal(32, 10)}

    project = project_of(tmp_path, net, sample=sample)
    auto(project)
    assert np.mean(np.equal(*both(project, [sample() for _ in range(8)]))) > 0.98


def standardised(net):
    """Takes a length in metres beside three in microns."""
    sizes = np.float32([1, 4e-6, 4e-6, 4e-6])
    x = net.Div(net.Sub(net.input(1, 4), 3 * sizes), sizes)
    named_y(net, dense(net, net.Relu(dense(net, x, 4, 32)), 32, 8))
    return lambda: {"x": (net.normal(1, 4) + 3) * sizes}


def log_spectrum(net):
    """Of tones over a faint hiss, whose power spans ten orders of magnitude."""
    phases = np.outer(np.arange(1, 32), np.arange(64)) * np.pi / 32
    x = net.input(8, 64)
    real, imaginary = (net.MatMul(x, np.float32(wave(phases) * np.hanning(64)).T) for wave in (np.cos, np.sin))
    power = net.Add(net.Mul(real, real), net.Mul(imaginary, imaginary))
    named_y(net, dense(net, net.Log(net.Add(power, np.float32(1e-9))), 31, 64, 0.2))
    return lambda: {
        "x": np.float32(np.sin(net.random.uniform(0, 3, (8, 1)) * np.arange(64)) + 0.01 * net.normal(8, 64))
    }


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("build", "floats"), [(standardised, 2), (log_spectrum, 5)])
def test_auto_keeps_the_fewest_nodes_in_float(build, floats, engine, tmp_path):
    net = Net()
    sample = build(net)
    project = project_of(tmp_path, net, sample=sample)
    target = auto(project, "--engine", engine)
    # QNN's sums are a little less exact, which may cost it one more.
    kept = int(re.search(r"auto keeps (\d+) nodes in float", str(target["notes"]))[1])
    assert floats <= kept <= floats + (engine == "qnn")
    assert len(target["cpu_nodes"]) <= kept and not any(name.startswith("gemm") for name in target["cpu_nodes"])
    assert sqnr(*both(project, [sample() for _ in range(16)], device_for(engine))) > 33


@pytest.mark.parametrize("engine", ENGINES)
def test_nodes_can_be_kept_in_float(engine, tmp_path):
    net = Net()
    sample = standardised(net)
    project = project_of(tmp_path, net, sample=sample)
    flags = ["--engine", engine, "--quant", "16a8w", "--quant-node", "sub*=float", "--quant-node", "div*=Float"]
    (target,) = project.compile(*flags)["targets"]
    assert [name[:3] for name in target["cpu_nodes"]] == ["sub", "div"]
    assert sqnr(*both(project, [sample() for _ in range(8)], device_for(engine))) > 35
    assert "--quant-node keeps it in float" in error_of(*project.compile_arguments(), *flags, "--no-fallback")


def test_a_package_under_20_db_is_written_only_if_asked_for(tmp_path):
    net = Net()
    project = project_of(tmp_path, net, sample=log_spectrum(net))
    project.package.write_bytes(b"an older package")
    message = error_of(*project.compile_arguments(), "--quant", "auto", "--no-fallback")
    assert "under 20 dB" in message and "(Log)" in message and "(Gemm)" not in message
    assert project.package.read_bytes() == b"an older package"

    target = auto(project, "--no-fallback", "--target-sqnr", 35)
    assert target["measured_sqnr"] < 20 and not target["cpu_nodes"] and "out of reach" in str(target["notes"])
    assert {node["output"]["bits"] for node in project.nodes()} == {16}
    assert project.compile()["targets"][0]["measured_sqnr"] < 20


def test_a_class_map_keeps_its_pixels(tmp_path):
    net = Net()
    x = net.Relu(net.Conv(net.input(1, 3, 32, 32), net.weights(16, 3, 3, 3), pads=[1] * 4))
    # A score that all classes share is signal to an SQNR, but decides nothing.
    net.Conv(x, net.weights(12, 16, 1, 1), np.full(12, 2, np.float32), output="y")
    project = project_of(tmp_path, net, 48)
    auto(project)
    actual, expected = unseen(project, net)
    assert np.mean(actual.argmax(2) == expected.argmax(2)) > 0.985


def test_logits_for_each_box_keep_their_scores(tmp_path):
    net = Net()
    net.Add(net.MatMul(net.input(1, 20, 32), 3 * net.weights(10, 32).T), np.full(10, -20, np.float32), output="y")
    project = project_of(tmp_path, net, 48)
    auto(project)
    actual, expected = (np.exp(y) / np.exp(y).sum(-1, keepdims=True) for y in unseen(project, net))
    assert np.abs(actual - expected).max() < 0.03


RANDOM = {
    "normal": lambda net, mean: net.Add(mean, net.RandomNormalLike(mean)),
    "dropout": lambda net, mean: net.Dropout(mean, np.float32(0.5), np.bool_(True)),
}


@pytest.mark.parametrize("draw", RANDOM.values(), ids=RANDOM)
def test_random_ops_are_no_noise(draw, tmp_path):
    net = Net()
    mean = dense(net, net.input(64, 16), 16, 16)
    named_y(net, net.Relu(dense(net, draw(net, mean), 16, 16)))
    project = project_of(tmp_path, net, 64)
    target = auto(project, "--target-sqnr", 25)
    assert 27 < target["measured_sqnr"] < 45 and "8 bits throughout" in str(target["notes"])
    assert auto(project)["measured_sqnr"] > 35
    assert hexane_json("compare", project.onnx, project.package, project.input, "--device", "host")["blame"] is None
