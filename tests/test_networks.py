"""Whole networks: the same bits everywhere, close to float, and counted honestly."""

import numpy as np
import pytest

from harness import Net, Project, assert_same, hexane, hexane_json, reference, small_cnn, sqnr

SOC_OF_EACH_SKEL = ["SA8295", "SM8450", "SM8550", "SM8650", "SM8750", "SA8797"]


def random_network(seed):
    net = Net(seed=seed)
    pick = lambda low, high: int(net.random.integers(low, high + 1))  # noqa: E731
    channels = pick(1, 9)
    x = net.input(pick(1, 2), channels, pick(17, 40), pick(17, 40))
    for _ in range(pick(3, 5)):
        kernel, stride = pick(1, 3), pick(1, 3) // 3 + 1
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        match pick(0, 4):
            case 0:
                x = net.MaxPool(x, **window)
            case 1:
                x = net.AveragePool(x, **window)
            case 2:
                x = net.Relu(net.Add(net.Conv(x, net.weights(channels, channels, 3, 3), pads=[1] * 4), x))
            case _:
                inputs, channels = channels, pick(4, 20)
                x = net.Relu(net.Conv(x, net.weights(channels, inputs, kernel, kernel), net.normal(channels), **window))
    scores = net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.weights(20, channels), transB=1)
    return net, (x, scores)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_follow_float_with_the_same_bits_everywhere(seed, tmp_path):
    net, outputs = random_network(seed)
    project = Project(tmp_path, net, *outputs)
    project.compile()
    actual = project.run("--device", "host")
    assert_same(project.run("--soc", SOC_OF_EACH_SKEL[seed % 6], "--threads", seed % 8 + 1), actual)
    for name, expected in reference(project.model, project.samples[0]).items():
        assert sqnr(actual[name], expected) > 28


def test_vtcm_changes_the_plan_but_not_the_bits(tmp_path):
    net = Net()
    x = net.Relu(net.Conv(net.input(1, 3, 250, 270), net.weights(16, 3, 3, 3), pads=[1] * 4))
    y = net.Conv(net.Relu(net.Conv(x, net.weights(32, 16, 1, 1))), net.weights(16, 32, 1, 1))
    x = net.AveragePool(net.Add(x, y), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    net.Conv(x, net.weights(4, 16, 3, 3), output="y")
    project = Project(tmp_path, net, samples=[net.sample()])
    small, large = project.compile(soc="QCS6490,SA8797")["targets"]
    assert (small["vtcm_mb"], large["vtcm_mb"]) == (2, 16)
    assert small["spill_fill_bytes"] >= 250 * 270 * 32
    assert large["spill_fill_bytes"] == 0

    expected = project.run("--device", "host", "--soc", "SA8797")
    assert sqnr(expected["y"], reference(project.model, project.samples[0])["y"]) > 28
    for soc, threads in [("QCS6490", 1), ("QCS6490", 4), ("SA8797", 1), ("SA8797", 4)]:
        assert_same(project.run("--soc", soc, "--threads", threads), expected)
    assert "note" not in hexane("run", project.package, project.input, "--soc", "QCS6490").stderr

    # Planned for 8 MB but granted none.
    project.compile(soc="SA8295")
    assert_same(project.run("--soc", "QCS6490"), expected)
    assert "did not grant" in hexane("run", project.package, project.input, "--soc", "QCS6490").stderr


def test_a_window_too_large_for_vtcm_is_gathered_in_ddr(tmp_path):
    net = Net()
    net.Conv(net.input(1, 600, 13, 14), net.weights(4, 600, 11, 11), output="y")
    project = Project(tmp_path, net)
    assert project.compile(soc="QCS6490")["targets"][0]["spill_fill_bytes"] > 2 << 20
    assert sqnr(project.run()["y"], reference(project.model, project.samples[0])["y"]) > 30


def test_dead_and_lopsided_channels_do_not_overflow(tmp_path):
    net = Net()
    weights = net.weights(4, 8, 1, 1) * np.float32([1, 0, 1e-12, 1e-3]).reshape(4, 1, 1, 1)
    net.Conv(net.input(1, 8, 6, 6), weights, np.float32([0, 2, -3, 1]), output="y")
    project = Project(tmp_path, net)
    project.compile()
    error = project.run()["y"] - reference(project.model, project.samples[0])["y"]
    assert np.abs(error[0, 1:]).max() <= 0.51 * project.nodes()[0]["output"]["scale"]


def test_an_outlier_in_calibration_does_not_coarsen_everything(tmp_path):
    net = Net()
    net.GlobalAveragePool(net.Relu(net.input(1, 16, 100, 100), output="positive"))
    samples = [net.sample() for _ in range(4)]
    samples[1]["x"][0, 0, 0, 0] = 20
    project = Project(tmp_path, net, samples=samples)
    project.compile()
    assert 5 < 255 * project.nodes()[0]["output"]["scale"] < 17


def lopsided(net):
    """Channel 0 of the middle tensor is far wider than the rest, and counts for as little in the output."""
    widths = np.float32([100] + [1] * 15)
    x = net.Conv(net.input(1, 8, 12, 12), net.weights(16, 8, 3, 3) * widths[:, None, None, None])
    x = net.MaxPool(net.Relu(x, output="middle"), kernel_shape=[2, 2])
    return net.Conv(x, net.weights(8, 16, 1, 1) / widths[:, None, None], output="y")


def test_equalising_rescues_narrow_channels_and_taps_undo_it(tmp_path):
    net = Net()
    project = Project(tmp_path, net, lopsided(net), samples=[net.sample() for _ in range(16)])
    project.compile()
    unseen = net.sample()
    np.savez(tmp_path / "unseen.npz", **unseen)
    actual = project.run("--tap", "middle", path=tmp_path / "unseen.npz")
    expected = reference(net.model("y", "middle"), unseen)
    assert sqnr(actual["y"], expected["y"]) > 28  # one scale for all channels gives about 12 dB
    assert sqnr(actual["middle"][:, 1:], expected["middle"][:, 1:]) > 24


def test_equalising_leaves_room_in_a_channel_that_never_fired(tmp_path):
    net = Net()
    widths = np.float32([30] + [1] * 7)
    x = net.Relu(net.Conv(net.input(1, 8, 12, 12), np.diag(widths).reshape(8, 8, 1, 1)))
    net.Conv(x, np.diag(1 / widths).reshape(8, 8, 1, 1), output="y")
    samples = [net.sample() for _ in range(17)]
    for sample in samples[1:]:
        sample["x"][0, 7] = -1
    project = Project(tmp_path, net, samples=samples[1:])
    project.compile()
    np.savez(tmp_path / "fires.npz", **samples[0])
    middle = project.run("--tap", x, path=tmp_path / "fires.npz")[x]
    assert middle[0, 7].max() > 0.8 * samples[0]["x"][0, 7].max()


def test_bias_correction_knows_which_taps_are_padding(tmp_path):
    net = Net()
    net.Conv(net.input(1, 64, 1, 1), net.weights(32, 64, 7, 7), pads=[3] * 4, output="y")
    samples = [{"x": net.random.uniform(2, 3, (1, 64, 1, 1)).astype(np.float32)} for _ in range(4)]
    project = Project(tmp_path, net, samples=samples)
    project.compile()
    assert sqnr(project.run()["y"], reference(project.model, samples[0])["y"]) > 38


def test_a_depthwise_convolution_of_any_width_stays_sparse(tmp_path):
    net = Net()
    net.Conv(net.input(1, 1001, 5, 5), net.weights(1001, 1, 3, 3), group=1001)
    assert Project(tmp_path, net).compile()["bytes"] < 100_000


def test_a_reshape_of_an_input_can_be_tapped(tmp_path):
    net = Net()
    net.Gemm(net.Flatten(net.input(1, 3, 4, 4), output="flat"), net.weights(10, 48), transB=1)
    project = Project(tmp_path, net)
    project.compile()
    assert sqnr(project.run("--tap", "flat")["flat"], project.samples[0]["x"].reshape(1, 48)) > 35


def test_any_node_can_be_tapped(compiled):
    nodes = compiled.nodes()
    names = [node["output"]["name"] for node in nodes[:-1]]
    taps = [word for name in [*names, nodes[-1]["name"]] for word in ("--tap", name)]
    actual = compiled.run(*taps)
    np.testing.assert_array_equal(actual[nodes[-1]["name"]], actual["logits"])
    for name, expected in reference(small_cnn().model(*names), compiled.samples[0]).items():
        assert sqnr(actual[name], expected) > 28


def test_bench_counts_useful_macs_and_every_packet(compiled):
    one, four = (hexane_json("bench", compiled.package, "--threads", threads) for threads in (1, 4))
    assert (one["device"], one["threads"], four["threads"]) == ("sim", 1, 4)
    assert [(op["type"], op["macs"]) for op in one["ops"] if op["macs"]] == [
        ("Conv", 16 * 16 * 8 * 27),
        ("Conv", 8 * 8 * 8 * 72),
        ("Gemm", 80),
    ]
    assert one["macs"] == sum(op["macs"] for op in one["ops"])
    assert all(op["packets"] > op["macs"] / 256 for op in four["ops"] if op["type"] != "Reshape")
    assert sum(op["packets"] for op in one["ops"]) < one["packets"] < four["packets"]
    assert one["milliseconds"] is None

    host = hexane_json("bench", compiled.package, "--device", "host")
    assert (host["macs"], host["packets"]) == (one["macs"], None)


@pytest.mark.parametrize("soc", ["SA8295", "SA8797"])
def test_convolution_stays_near_the_packet_ceiling(soc, tmp_path):
    net = Net()
    net.Conv(net.input(1, 128, 28, 28), net.weights(128, 128, 3, 3), pads=[1] * 4)
    project = Project(tmp_path, net, samples=[net.sample()])
    project.compile(soc=soc)
    result = hexane_json("bench", project.package)
    assert 220 < result["macs"] / result["packets"] < 256
