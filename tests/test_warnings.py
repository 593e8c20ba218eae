"""A run names each input that is unlike calibration and each output that clipped, and no ordinary one."""

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

from harness import Net, Project, error_of, hexane, hexane_json, reference, small_cnn, sqnr
from record_release import RELEASED

WIDE = ["--quant", "16a8w"]
QNN = ["--engine", "qnn", *WIDE]
RECIPES = [
    pytest.param(["--quant", "8a8w"], id="8a8w"),
    pytest.param(["--engine", "cpu"], id="cpu"),
    pytest.param(QNN, id="qnn", marks=pytest.mark.qairt),
    pytest.param(["--engine", "qnn", "--quant", "fp16"], id="fp16", marks=pytest.mark.qairt),
]


def warnings_of(package, folder, inputs):
    """The kind and tensor of each, for each case. A case is an array for 'x', or arrays by name."""
    for name, arrays in inputs.items():
        np.savez(folder / f"{name}.npz", **(arrays if isinstance(arrays, dict) else {"x": arrays}))
    results = hexane_json("run", package, *(folder / f"{name}.npz" for name in inputs), "--device", "host")["results"]
    return {
        name: [(warning["kind"], warning["tensor"]) for warning in result["warnings"]]
        for name, result in zip(inputs, results, strict=True)
    }


def faults_of(project, **inputs):
    """Of 'x' alone."""
    found = warnings_of(project.package, project.folder, inputs)
    return {name: kind for name, warnings in found.items() for kind, tensor in warnings if tensor == "x"}


def pixels(net, dtype=np.float32):
    return net.random.uniform(0, 255, (1, 64)).astype(dtype)


def layer_on_pixels(folder, dtype, first=lambda net, x: x):
    net = Net()
    x = net.input(1, 64, dtype=dtype)
    net.MatMul(first(net, x if dtype == np.float32 else net.Cast(x, to=TensorProto.FLOAT)), net.weights(64, 4))
    return net, Project(folder, net, samples=[{"x": pixels(net, dtype)} for _ in range(16)])


def assert_faults_are_named(project, x):
    inputs = {"fresh": x, "dark": x / 20, "white": np.full_like(x, 255), "zeros": 0 * x}
    inputs |= {"large": x * 20, "spike": np.where(np.arange(64) == 7, 30000, x), "small": x / 255}
    expected = {"large": "too_large", "spike": "too_large", "small": "too_small"}
    rounded = np.asarray if x.dtype.kind == "f" else np.round
    if x.dtype.kind == "f":
        inputs |= {"nan": np.where(np.arange(64) == 0, np.nan, x), "infinite": np.where(x == x.max(), np.inf, x)}
        expected |= {"nan": "not_finite", "infinite": "not_finite"}
    assert faults_of(project, **{name: rounded(array).astype(x.dtype) for name, array in inputs.items()}) == expected


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int16, np.int64])
def test_inputs_of_every_type_are_checked(dtype, tmp_path):
    net, project = layer_on_pixels(tmp_path, dtype)
    project.compile(*WIDE)
    assert_faults_are_named(project, pixels(net, dtype))


@pytest.mark.parametrize("flags", RECIPES)
def test_inputs_are_checked_on_every_engine(flags, tmp_path):
    net, project = layer_on_pixels(tmp_path, np.float32)
    project.compile(*flags, soc="SM8650")
    assert_faults_are_named(project, pixels(net))


def test_cropped_samples_do_not_excuse_a_tiny_input(tmp_path):
    net = Net()
    net.Relu(net.input(1, "n"))
    loud = np.where(np.arange(64) < 8, 1e-3, 100).astype(np.float32)[None]
    project = Project(tmp_path, net, samples=[{"x": loud}] * 8)
    project.compile(*WIDE, "--shape", "x=1x64", "--shape", "x=1x8")
    assert faults_of(project, usual=loud, tiny=loud / 32768) == {"tiny": "too_small"}


def test_an_input_that_only_the_cpu_reads_is_checked(tmp_path):
    net, project = layer_on_pixels(tmp_path, np.float32, lambda net, x: net.CumSum(x, np.int64(1)))
    project.compile(*WIDE, "--quant-node", "cumsum*=float")
    assert_faults_are_named(project, pixels(net))


def test_bytes_that_were_scaled_to_one_are_named(tmp_path):
    net, project = layer_on_pixels(tmp_path, np.uint8)
    project.compile(*WIDE)
    x = pixels(net, np.uint8)
    assert faults_of(project, fresh=x, dark=x // 30, scaled=x // 128) == {"scaled": "too_small"}


def test_every_faulty_file_is_named_and_no_other(tmp_path):
    net, project = layer_on_pixels(tmp_path, np.float32)
    project.compile(*WIDE)
    for name, gain in {"first": 50, "good": 0.9, "second": 50}.items():
        np.save(tmp_path / f"{name}.npy", pixels(net) * gain)
    notes = hexane("run", project.package, "first.npy", "good.npy", "second.npy", cwd=tmp_path).stderr
    assert "first.npy: 'x' is from" in notes and "second.npy: 'x' is from" in notes and "good.npy" not in notes


@pytest.mark.parametrize(("faintest", "faults"), [(1, {"silent": "too_small"}), (1e-4, {})])
def test_a_quiet_frame_is_ordinary_and_a_silent_one_if_calibration_had_such(faintest, faults, tmp_path):
    net = Net()
    net.MatMul(net.input(1, 256), net.weights(256, 4))
    gains = np.float32([faintest, *[1] * 15])
    project = Project(tmp_path, net, samples=[{"x": net.normal(1, 256) * gain} for gain in gains])
    project.compile(*WIDE)
    x = net.normal(1, 256)
    assert faults_of(project, loud=x * 1.3, quiet=x / 50, silent=x / 32768) == faults


def test_token_ids_have_no_size_but_a_mask_has(tmp_path):
    net = Net()
    rows = net.Gather(net.normal(5000, 4), net.input(1, 8, name="ids", dtype=np.int64))
    net.Mul(rows, net.Cast(net.Unsqueeze(net.input(1, 8, name="mask", dtype=np.int64), [2]), to=TensorProto.FLOAT))
    mask = np.int64([[1] * 5 + [0] * 3])
    samples = [{"ids": net.random.integers(500, 1000, (1, 8)), "mask": mask} for _ in range(8)]
    project = Project(tmp_path, net, samples=samples)
    project.compile(*WIDE)
    inputs = {"low": {"ids": mask * 2, "mask": mask}, "high": {"ids": mask * 4999, "mask": 0 * mask}}
    found = warnings_of(project.package, tmp_path, inputs | {"bytes": {**samples[0], "mask": mask * 255}})
    assert (found["low"], found["high"], found["bytes"][0]) == ([], [], ("too_large", "mask"))


def test_infinities_are_ordinary_where_calibration_had_them(tmp_path):
    net = Net()
    net.Softmax(net.Add(net.input(4, 8, name="scores"), net.input(4, 8)))
    masks = [np.where(np.tri(4, 8, n % 4), 0, -np.inf).astype(np.float32) for n in range(8)]
    project = Project(tmp_path, net, samples=[{"scores": net.normal(4, 8), "x": mask} for mask in masks])
    project.compile(*WIDE)
    inputs = {"masked": project.samples[2], "open": {**project.samples[2], "x": np.zeros((4, 8), np.float32)}}
    assert faults_of(project, **inputs) == {}


ALIKE = np.full((1, 4096), 2, np.float32)


def total(net, dtype=np.float32):
    """Of many numbers: beyond any headroom if all have one sign, though each is ordinary."""
    x = net.input(*ALIKE.shape, dtype=dtype)
    x = x if dtype == np.float32 else net.Cast(x, to=TensorProto.FLOAT)
    return net.MatMul(x, np.full((ALIKE.size, 1), 0.2, np.float32))


def noise_project(folder, net, *outputs, dtype=np.float32):
    return Project(
        folder, net, *outputs, samples=[{"x": net.normal(*net.shapes["x"]).astype(dtype)} for _ in range(40)]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("flags", [RECIPES[0], pytest.param(WIDE, id="16a8w"), RECIPES[2]])
def test_a_clipped_output_is_named(flags, dtype, tmp_path):
    net = Net()
    y = total(net, dtype)
    y = y if dtype == np.float32 else net.Cast(y, to=TensorProto.FLOAT16)
    project = noise_project(tmp_path, net, dtype=dtype)
    project.compile(*flags)
    inputs = {"high": ALIKE, "low": -ALIKE} | {f"seen{n}": sample["x"] for n, sample in enumerate(project.samples)}
    found = warnings_of(project.package, tmp_path, inputs)
    assert [found.pop("high"), found.pop("low")] == [[("clipped", y)]] * 2
    assert not any(found.values())
    exact = reference(project.model, {"x": ALIKE.astype(dtype)})[y]
    assert sqnr(np.float32(project.run("--device", "host", path=tmp_path / "high.npz")[y]), np.float32(exact)) < 10


def test_a_value_that_clips_before_the_cpu_reads_it_is_named(tmp_path):
    net = Net()
    net.Sin(inner := total(net))
    project = noise_project(tmp_path, net)
    project.compile(*WIDE, "--quant-node", "sin*=float")
    found = warnings_of(project.package, tmp_path, {"high": ALIKE, "seen": project.samples[0]})
    assert found == {"high": [("clipped", inner)], "seen": []}


def test_a_value_that_clips_after_the_cpu_makes_it_is_named(tmp_path):
    net = Net()
    net.MatMul(inner := net.CumSum(net.input(*ALIKE.shape), np.int64(1)), np.eye(ALIKE.size, 2, dtype=np.float32))
    project = noise_project(tmp_path, net)
    project.compile(*WIDE, "--quant-node", "cumsum*=float")
    found = warnings_of(project.package, tmp_path, {"high": ALIKE, "seen": project.samples[0]})
    assert found == {"high": [("clipped", inner)], "seen": []}


def test_a_clipped_part_of_an_output_is_named(tmp_path):
    net = Net()
    size = net.Mul(total(net), np.float32(300))
    net.Concat(size, net.Sigmoid(net.MatMul("x", net.weights(8, ALIKE.size).T)), axis=1, output="y")
    project = noise_project(tmp_path, net)
    project.compile(*WIDE)
    found = warnings_of(project.package, tmp_path, {"high": ALIKE, "seen": project.samples[0]})
    assert found == {"high": [("clipped", "y")], "seen": []}


@pytest.mark.parametrize("recipe", ["8a8w", "16a8w"])
def test_an_output_at_its_natural_bound_is_not_clipped(recipe, tmp_path):
    net = Net()
    x = net.MatMul(net.input(1, 64), 8 * net.normal(64, 16))
    outputs = [net.Relu(x), net.Sigmoid(x), net.Tanh(x), net.Softmax(x), net.ArgMax(x, axis=1)]
    outputs += [net.Clip(x, np.float32(-2), np.float32(6)), net.Mul(net.Sigmoid(x), np.float32(640))]
    project = noise_project(tmp_path, net, *outputs)
    project.compile("--quant", recipe)
    found = warnings_of(project.package, tmp_path, {f"seen{n}": sample for n, sample in enumerate(project.samples)})
    assert not any(found.values())


def test_a_package_without_statistics_is_checked_by_its_encodings(tmp_path):
    package = RELEASED / "6fad6e0/hvx-8a8w.hxn"
    x = np.load(package.with_suffix(".input.npz"))["x"]
    inputs = {"fresh": x * 0.8, "large": x * 255, "small": x / 1000, "nan": np.where(x > 3, np.nan, x)}
    assert warnings_of(package, tmp_path, inputs) == {
        "fresh": [],
        "large": [("too_large", "x"), ("clipped", "logits")],
        "small": [("too_small", "x")],
        "nan": [("not_finite", "x")],
    }
    Image.new("RGB", (20, 20), "grey").save(tmp_path / "a.png")
    assert "with no --mean" in error_of("run", package, tmp_path / "a.png", status=2)


def calibrated_on_arrays(folder, mean, std):
    net = small_cnn()
    arrays = (net.random.uniform(0, 1, (8, 1, 3, 16, 16)) - mean) / std
    Image.fromarray(net.random.integers(0, 256, (16, 16, 3), np.uint8)).save(folder / "a.png")
    return Project(folder, net, samples=[{"x": np.float32(array)} for array in arrays])


@pytest.mark.parametrize("engine", ["hvx", "cpu"])
@pytest.mark.parametrize(("mean", "std"), [(0.45, 0.225), (0.5, 1), (0, 1 / 255)])
def test_a_photograph_needs_the_scaling_of_the_calibration_arrays(mean, std, engine, tmp_path):
    project, photograph = calibrated_on_arrays(tmp_path, mean, std), tmp_path / "a.png"
    project.compile("--engine", engine)
    assert "a.png: 'x' was calibrated on values from" in error_of("run", project.package, photograph, status=2)
    assert "with no --mean" in error_of("compare", project.onnx, project.package, photograph, status=2)
    project.compile("--engine", engine, "--mean", mean, "--std", std)
    x = (np.asarray(Image.open(photograph), np.float32).transpose(2, 0, 1)[None] / 255 - mean) / std
    assert sqnr(project.run(path=photograph)["logits"], reference(project.model, {"x": x})["logits"]) > 25


def test_an_array_that_was_not_normalised_is_named(tmp_path):
    project = calibrated_on_arrays(tmp_path, 0.45, 0.225)
    project.compile()
    x = np.random.default_rng(1).uniform(0, 1, (1, 3, 16, 16))
    photographs = {"usual": x, "dark": x / 20, "bright": 1 - x / 20, "grey": 0.5 + x / 20}
    normalised = {name: (pixels - 0.45) / 0.225 for name, pixels in photographs.items()}
    assert faults_of(project, plain=x, bytes=255 * x, **normalised) == {"plain": "too_small", "bytes": "too_large"}


def test_a_mean_of_another_scale_is_not_believed(tmp_path):
    project = calibrated_on_arrays(tmp_path, 0, 1 / 255)
    project.compile("--mean", 0.5, "--std", 0.5)
    assert "with this --mean and --std" in error_of("run", project.package, tmp_path / "a.png", status=2)


def test_arrays_from_zero_to_one_take_photographs_however_dark(tmp_path):
    project = calibrated_on_arrays(tmp_path, 0, 1)
    project.compile("--engine", "cpu")
    Image.new("RGB", (16, 16), (1, 2, 1)).save(tmp_path / "night.png")
    Image.new("RGB", (16, 16), "white").save(tmp_path / "snow.png")
    results = hexane_json("run", project.package, *tmp_path.glob("*.png"))["results"]
    assert [result["warnings"] for result in results] == [[]] * 3
