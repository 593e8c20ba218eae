"""The times that `bench` estimates, worked out again from its timeline and from figures that the tests give."""

import json
from pathlib import Path

import pytest

from decoders import Decoder, Language
from harness import Net, Project, hexane, hexane_json


def chip(folder: Path, **figures: float) -> list[object]:
    lines = [f'{name} = {{ value = {value}, source = "a test" }}' for name, value in figures.items()]
    rows = [line for name in ("SA8295", "SA8540") for line in ["[[soc]]", f'name = "{name}"', *lines]]
    (folder / "socs.toml").write_text("\n".join(rows))
    return ["--soc-file", folder / "socs.toml"]


@pytest.fixture(scope="module")
def two_layers(tmp_path_factory):
    net = Net()
    net.Conv(net.Conv(net.input(1, 128, 16, 16), net.weights(256, 128, 1, 1)), net.weights(4, 256, 1, 1))
    project = Project(tmp_path_factory.mktemp("estimates"), net)
    project.compile()
    return project.package


@pytest.mark.parametrize(
    ("clock", "bandwidth", "call", "bound"),
    [(0.5, 1000, 0.001, "compute"), (10, 0.1, 0.001, "memory"), (1.4, 1000, 0.3, "overhead")],
)
def test_an_estimate_follows_the_model(two_layers, clock, bandwidth, call, bound, tmp_path):
    """The figures are so far apart that all commands have the same bound."""
    flags = chip(tmp_path, clock_ghz=clock, ddr_gb_per_s=bandwidth, call_ms=call)
    result = hexane_json("bench", two_layers, *flags, "--trace", tmp_path / "trace.json")
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    times = []
    for op in result["ops"]:
        shares = [span["args"]["packets"] for span in spans if span["name"] == op["name"]]
        busiest = [max(shares[first : first + 4]) for first in range(0, len(shares), 4)]
        traffic = op["ddr_read_bytes"] + op["ddr_written_bytes"]
        times.append(max(sum(busiest) * 2.05 / clock, traffic / bandwidth) / 1e6 + 0.003 * len(busiest))
    assert [op["estimated_milliseconds"] for op in result["ops"]] == pytest.approx(times)
    assert result["estimated_milliseconds"] == pytest.approx(call + sum(times))
    assert (result["bound"], result["milliseconds"]) == (bound, None)
    assert result["assumed_figures"] == ["hvx_contexts", "dma_gb_per_s"]


def test_the_simulator_runs_the_chips_own_threads(two_layers, tmp_path):
    threads = [hexane_json("bench", two_layers, "--soc", soc)["threads"] for soc in ("QCS6490", "SM8750", "SA8797")]
    assert threads == [2, 6, 8]
    assert hexane_json("bench", two_layers, *chip(tmp_path, hvx_contexts=3))["threads"] == 3


def test_the_table_says_what_an_estimate_rests_on(two_layers):
    text = hexane("bench", two_layers, "--threads", 6).stdout
    for words in ["Estimated us", "estimates for SA8295, not measurements", "assumed for it: clock_ghz", "has 4 HVX"]:
        assert words in text


def test_nothing_is_estimated_without_packets(two_layers):
    result = hexane_json("bench", two_layers, "--device", "host")
    assert result["assumed_figures"] is result["spin_packets"] is None
    for costs in [result, *result["ops"]]:
        assert costs["estimated_milliseconds"] is costs["bound"] is costs["dma_bytes"] is None
    assert "stimate" not in hexane("bench", two_layers, "--device", "host").stdout


def test_a_language_model_pays_for_a_call_in_each_step(tmp_path):
    model = Language(tmp_path, Decoder("qwen3"))
    flags = ["-p", 8, "-n", 3, *chip(tmp_path, call_ms=50)]
    result = hexane_json("bench", model.package, *flags)
    for phase, calls in [(result["prefill"], 1), (result["decode"], 3), (result, 4)]:
        nodes = sum(op["estimated_milliseconds"] for op in phase["ops"])
        assert phase["estimated_milliseconds"] == pytest.approx(50 * calls + nodes)
    rate = result["decode"]["estimated_tokens_per_second"]
    assert rate == pytest.approx(3000 / result["decode"]["estimated_milliseconds"])
    assert f"or {rate:.1f} tokens a second, bound by overhead" in hexane("bench", model.package, *flags).stdout


def bytes_read(folder: Path, net: Net) -> list[int]:
    project = Project(folder, net, samples=[net.sample()])
    project.compile("--quant", "8a8w", soc="QCS6490")
    return [op["ddr_read_bytes"] for op in hexane_json("bench", project.package, "--device", "host")["ops"]]


@pytest.mark.parametrize(("outputs", "times"), [(16, 1), (128, 2)])
def test_each_band_reads_again_the_filters_that_l2_cannot_keep(outputs, times, tmp_path):
    net = Net()
    x = net.Conv(net.input(1, 4, 20, 20), net.weights(512, 4, 1, 1))
    net.Conv(x, net.weights(outputs, 512, 3, 3), pads=[1] * 4)  # Its patches take two bands.
    assert bytes_read(tmp_path, net)[1] == times * outputs * (512 * 9 + 8)


def test_patches_in_ddr_are_read_again_for_every_four_outputs(tmp_path):
    net = Net()
    net.Conv(net.input(1, 600, 13, 14), net.weights(12, 600, 11, 11))
    patches, filters = 600 * 11 * 11 * 32, 12 * 600 * 11 * 11
    assert bytes_read(tmp_path, net) == [pytest.approx(3 * patches + filters, rel=0.03)]


SLOW = {"clock_ghz": 0.1, "call_ms": 0.001}


@pytest.mark.parametrize(
    ("figures", "engines", "notes"),
    [
        (SLOW, "hvx", 1),
        ({}, "hvx", 0),
        (SLOW | {"ddr_gb_per_s": 0.1}, "hvx", 0),
        (SLOW, "cpu", 0),
        pytest.param(SLOW, "hvx,qnn", 0, marks=pytest.mark.qairt),
    ],
    ids=["compute", "small", "memory", "cpu", "qnn too"],
)
def test_compile_points_to_the_matrix_unit_where_compute_bounds(figures, engines, notes, tmp_path):
    net = Net()
    net.Conv(net.input(1, 128, 16, 16), net.weights(256, 128, 1, 1))
    flags = ["--engine", engines, *chip(tmp_path, **figures)]
    assert (
        hexane(*Project(tmp_path, net).compile_arguments("SA8295,SA8540"), *flags).stderr.count("--engine qnn reaches")
        == notes
    )
