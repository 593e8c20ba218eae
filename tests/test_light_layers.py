"""Layers with little arithmetic are right, and cost little. Packet counts are exact, so none of this is timed."""

import numpy as np
import pytest

from harness import Net, Project, hexane_json, reference, sqnr


def measured(folder, net, recipe, samples=None):
    """The SQNR on a calibration sample, and each node's packets by its type."""
    (folder := folder / f"project{len(list(folder.iterdir()))}").mkdir()
    project = Project(folder, net, samples=samples or [net.sample() for _ in range(8)])
    project.compile("--quant", recipe, "--no-fallback")
    [actual], [expected] = project.run().values(), reference(project.model, project.samples[0]).values()
    return sqnr(actual, expected), hexane_json("bench", project.package)


def test_one_row_costs_twice_as_much_at_16_bits(tmp_path):
    net = Net()
    net.Gemm(net.input(1, 512), net.weights(1000, 512), transB=1)
    (_, narrow), (decibels, wide) = (measured(tmp_path, net, recipe) for recipe in ("8a8w", "16a8w"))
    assert decibels > 38 and wide["packets"] < 2.3 * narrow["packets"]


@pytest.mark.parametrize("mode", ["CRD", "DCR"])
def test_a_pixel_shuffle_and_its_skip_connection(mode, tmp_path):
    net = Net()
    x = net.input(1, 3, 64, 64)
    detail = net.DepthToSpace(net.Conv(x, net.weights(48, 3, 3, 3), pads=[1] * 4), blocksize=4, mode=mode)
    net.Add(detail, net.Resize(x, "", np.float32([1, 1, 4, 4]), mode="linear"))
    decibels, counts = measured(tmp_path, net, "8a8w")
    assert decibels > 28 and counts["packets"] < 250_000


def test_writing_one_row_of_a_cache(tmp_path):
    net = Net()
    row = net.Reshape(net.Gemm(net.input(1, 384), net.weights(384, 384), transB=1), [1, 6, 1, 64])
    net.Where(net.input(1, 1, 32, 1, name="slot", dtype=bool), row, net.input(1, 6, 32, 64, name="cache"))
    samples = [net.sample() | {"slot": (np.arange(32) == slot).reshape(1, 1, 32, 1)} for slot in range(8)]
    decibels, counts = measured(tmp_path, net, "16a8w", samples)
    assert decibels > 50 and counts["packets"] < 50_000


@pytest.mark.parametrize("recipe", ["8a8w", "16a8w"])
@pytest.mark.parametrize(("low", "high"), [(0, 6), (-1, 1)])
def test_a_clip_after_a_layer_costs_nothing(low, high, recipe, tmp_path):
    net = Net()
    wide = net.Conv(net.input(1, 8, 16, 16), 4 * net.weights(16, 8, 1, 1))
    net.Conv(net.Clip(wide, np.float32(low), np.float32(high)), net.weights(8, 16, 1, 1))
    decibels, counts = measured(tmp_path, net, recipe)
    assert decibels > 25 and {op["type"] for op in counts["ops"] if op["packets"]} == {"Conv"}


@pytest.mark.parametrize("gain", [1, 30])
@pytest.mark.parametrize("activation", ["HardSwish", "Gelu", "SiLU"])
def test_a_16_bit_activation_is_one_short_pass(activation, gain, tmp_path):
    net = Net(20)
    x = net.Conv(net.input(1, 4, 64, 64), gain * net.weights(32, 4, 1, 1))
    net.Mul(x, net.Sigmoid(x)) if activation == "SiLU" else getattr(net, activation)(x)
    decibels, counts = measured(tmp_path, net, "16a16w")
    vectors = 32 * 64 * 64 / 128
    assert decibels > 60 and sum(op["packets"] or 0 for op in counts["ops"] if op["type"] != "Conv") < 30 * vectors


def test_a_detectors_anchors_are_joined_along_pixels(tmp_path):
    """Along channels, each score would take a vector of its own."""
    net, levels = Net(), []
    for size in (20, 10):
        scores = net.Conv(net.input(1, 8, size, size, name=f"level{size}"), net.weights(6 * 21, 8, 1, 1))
        by_anchor = net.Transpose(net.Reshape(scores, [1, 6, 21, size, size]), perm=[0, 3, 4, 1, 2])
        levels.append(net.Reshape(by_anchor, [1, -1, 21]))
    net.Softmax(net.Concat(*levels, axis=1))
    decibels, counts = measured(tmp_path, net, "16a8w")
    assert decibels > 35 and counts["ddr_read_bytes"] + counts["ddr_written_bytes"] < 4 * 3000 * 21


@pytest.mark.parametrize("form", ["plain", "mirrored", "with a jump"])
@pytest.mark.parametrize("outlier", [40, 90, 200, 350])
def test_an_activation_with_outliers_adds_no_bias_near_zero(outlier, form, tmp_path):
    """Most of its results are a few steps from zero, and the next layer would add up an error that they share."""
    net = Net(20)
    x, sign = net.input(64, 1024), -1 if form == "mirrored" else 1
    y = net.Gelu(net.Mul(x, np.float32(sign)))
    if form == "with a jump":  # which takes a LUT, and no spline
        net.Add(y, net.Cast(net.Greater(x, np.float32(20)), to=1))
    centres = np.linspace(-8, -1, 64)[:, None]
    values = np.random.default_rng(0).normal(centres, 0.2, (64, 1024)).astype(np.float32)
    values[0, :2] = outlier, -outlier / 4
    project = Project(tmp_path, net, samples=[{x: sign * values}])
    project.compile("--quant", "16a8w", "--no-fallback")
    [actual], [expected] = project.run().values(), reference(project.model, project.samples[0]).values()
    step = np.diff(np.unique(actual)).min()
    ideal = np.round(expected / step) * step
    assert np.abs((actual - ideal).mean(1)).max() < step / 3
