"""Packet counts are exact, so a kernel that grows, or whose loops gain stalls, fails here.

HEXANE_RECORD_PACKETS=1 writes the counts to packets.json instead.
"""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import stalls
from decoders import Decoder, Language
from families import Family
from harness import BUILD, Net, Project, error_of, hexane, hexane_json

ROOT = Path(__file__).parents[1]
RECORD = ROOT / "tests/packets.json"
CHIPS = {"v68": "SA8295", "v81": "SA8797"}
BOTH = ",".join(CHIPS.values())


def hold_to_record(case, counts, slack):
    record = json.loads(RECORD.read_text())
    if os.environ.get("HEXANE_RECORD_PACKETS"):
        record[case] = counts
        lines = [f"{json.dumps(name)}: {json.dumps(record[name], sort_keys=True)}" for name in sorted(record)]
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert {name: count for name, count in counts.items() if count > slack * record[case].get(name, 0)} == {}


def spans_of(package, *flags):
    result = hexane_json("bench", package, "--trace", package.with_suffix(".json"), *flags)
    events = json.loads(package.with_suffix(".json").read_text())["traceEvents"]
    return result, [event for event in events if event["ph"] == "X"]


def hold_kernels(case, package, *flags):
    for arch, chip in CHIPS.items():
        counts = Counter()
        for span in spans_of(package, "--soc", chip, "--threads", 1, *flags)[1]:
            counts[span["cat"]] += span["args"]["packets"]
        hold_to_record(f"{case}, {arch}", counts, 1.02)


def convolutional(net):
    x = net.Relu(net.Conv(net.input(1, 3, 56, 56), net.weights(64, 3, 3, 3), pads=[1] * 4))
    x = net.Relu(net.Conv(x, net.weights(64, 1, 3, 3), pads=[1] * 4, group=64))
    x = net.Conv(
        net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), net.weights(64, 64, 3, 3), pads=[1] * 4, strides=[2, 2]
    )
    x = net.Relu(net.Add(x, net.Conv(x, net.weights(64, 64, 3, 3), pads=[1] * 4)))
    x = net.Resize(x, "", np.float32([1, 1, 2, 2]), mode="linear")
    net.Gemm(net.Flatten(net.Add(net.GlobalAveragePool(x), net.GlobalMaxPool(x))), net.weights(256, 64), transB=1)


def attentive(net):
    x = net.LayerNormalization(net.input(1, 69, 128), net.normal(128))
    keys = net.Transpose(net.MatMul(x, net.weights(128, 128)), perm=[0, 2, 1])
    x = net.Add(x, net.Tanh(net.MatMul(net.Softmax(net.MatMul(x, keys)), x)))
    x = net.Concat(x, net.Gather(x, [5, 1, 7], axis=1), axis=1)
    x = net.AveragePool(x, kernel_shape=[3], strides=[2])
    net.ReduceMax(x, [2])


@pytest.mark.parametrize(("build", "recipe"), [(convolutional, "8a8w"), (attentive, "16a8w")])
def test_no_kernel_of_a_network_grows(build, recipe, tmp_path):
    build(net := Net())
    project = Project(tmp_path, net, samples=[net.sample()])
    project.compile("--quant", recipe, soc=BOTH)
    hold_kernels(build.__name__, project.package)


@pytest.mark.parametrize("recipe", ["q4", "q8"])
def test_no_kernel_of_a_language_model_grows(recipe, tmp_path):
    decoder = Decoder("qwen3", layers=1, width=512, hidden=512, heads=4, kv_heads=2, head_size=128)
    model = Language(tmp_path, decoder, "--quant", recipe, "--calib", "none", "--soc", "SA8797")
    hold_kernels(f"{recipe} prefill", model.package, "-p", 16, "-n", 0)
    hold_kernels(f"{recipe} decode", model.package, "-d", 256, "-p", 0, "-n", 1)


@pytest.mark.parametrize("kind", ["Q4_K", "Q5_K", "Q6_K", "IQ4_XS"])
def test_no_kernel_of_a_quantised_file_grows(kind, tmp_path):
    decoder = Decoder("qwen3", layers=1, width=512, hidden=512, heads=4, kv_heads=2, head_size=128, tied=False)
    decoder.save_gguf(tmp_path / "m.gguf", kind)
    model = Language(tmp_path, tmp_path / "m.gguf", "--soc", "SA8797")
    hold_kernels(f"{kind} prefill", model.package, "-p", 8, "-n", 0)
    hold_kernels(f"{kind} decode", model.package, "-p", 0, "-n", 1)


def test_no_kernel_of_a_coarse_head_or_a_wide_cache_grows(tmp_path):
    decoder = Decoder("qwen3", layers=1, width=512, hidden=64, heads=4, kv_heads=2, head_size=128)
    model = Language(tmp_path, decoder, "--coarse-head", "on", "--kv-bits", 16, "--soc", "SA8797")
    hold_kernels("coarse head and 16-bit cache", model.package, "-d", 600, "-p", 0, "-n", 1)


@pytest.mark.parametrize("name", ["gemma 3", "qwen3.5 of odd sizes", "lfm2"])
def test_no_kernel_of_a_sliding_or_hybrid_model_grows(name, tmp_path):
    model = Language(tmp_path, Family(name).save(tmp_path / "source"), "--quant", "q8", "--soc", "SA8797")
    hold_kernels(f"{name} prefill", model.package, "-p", 16, "-n", 0)
    hold_kernels(f"{name} decode", model.package, "-d", 256, "-p", 0, "-n", 1)


def ranking(net):
    values = net.TopK(net.input(1, 160_000), [100])
    net.nodes[-1].output.append("places")
    cells = net.Tile(net.Unsqueeze(net.Div("places", np.int64(80)), [2]), [1, 1, 32])
    rows = net.GatherElements(net.input(1, 2000, 32, name="features"), cells, axis=1)
    rows = net.ScatterElements("features", cells, net.CumSum(rows, np.int64(1)), axis=1)
    net.GridSample(net.Reshape(rows, [2, 32, 25, 40]), net.Tanh(net.Reshape(net.Tile(values, [1, 8]), [2, 50, 4, 2])))


def recurrent(net):
    x = net.input(8, 1, 128)
    for op, gates, attributes in [("LSTM", 4, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1})]:
        weights = [net.weights(gates * 128, 128)[None] for _ in "wr"]
        x = net.Squeeze(getattr(net, op)(x, *weights, hidden_size=128, **attributes), [1])


@pytest.mark.parametrize(("build", "recipe"), [(ranking, "8a8w"), (ranking, "16a8w"), (recurrent, "16a8w")])
def test_no_kernel_of_a_detector_or_a_recurrent_layer_grows(build, recipe, tmp_path):
    build(net := Net())
    project = Project(tmp_path, net, samples=[net.sample()])
    project.compile("--quant", recipe, "--no-fallback", soc=BOTH)
    hold_kernels(f"{build.__name__} {recipe}", project.package)


def mobile(net):
    x = net.HardSwish(net.Conv(net.input(1, 3, 56, 56), net.weights(32, 3, 3, 3), pads=[1] * 4, strides=[2, 2]))
    x = net.Relu(net.Conv(x, net.weights(32, 1, 5, 5), pads=[2] * 4, strides=[2, 2], group=32))
    x = net.Relu(net.Conv(x, net.weights(32, 1, 3, 3), pads=[1] * 4, group=32))
    gates = net.Sigmoid(net.Conv(net.GlobalAveragePool(x), net.weights(32, 32, 1, 1)))
    x = net.Add(x, net.Conv(net.Mul(x, gates), net.weights(32, 32, 1, 1)))
    x = net.DepthToSpace(x, blocksize=2, mode="CRD")
    net.Max(x, net.Conv(x, net.weights(8, 8, 1, 1)))


@pytest.mark.parametrize("recipe", ["8a8w", "16a8w", "16a16w"])
def test_no_kernel_of_a_mobile_network_or_its_camera_grows(recipe, tmp_path):
    mobile(net := Net())
    project = Project(tmp_path, net, samples=[{"x": net.random.random((1, 3, 56, 56), np.float32)}])
    project.compile("--quant", recipe, "--no-fallback", "--camera", "nv12:320x180", soc=BOTH)
    hold_kernels(f"mobile {recipe}", project.package)


def test_every_kernel_has_a_record():
    names = {name for file in ROOT.glob("dsp/wire/*.h") for name in re.findall(r'kName = "(\w+)"', file.read_text())}
    recorded = {
        name for case, counts in json.loads(RECORD.read_text()).items() if "stalls" not in case for name in counts
    }
    assert names
    assert names <= recorded


@pytest.mark.parametrize("arch", CHIPS)
def test_no_loop_gains_stalls(arch):
    loops, counts = stalls.loops_in(BUILD / f"lib/hexane/libhexane_{arch}_skel.so"), Counter()
    for loop in loops:
        counts[loop.function] += loop.stalls.total()
    hold_to_record(f"stalls, {arch}", +counts, 1)
    hottest = {("tile<4u>", 8), ("Depthwise", 36), ("multiply<4u, 1u>", 12), ("multiply<4u, 4u>", 40)}
    hottest |= {
        (f"unsigned int multiply{rest}", 8) for rest in ("<0u, false>", "_quickly<2u, 1u, 0u>", "_quickly<2u, 2u, 1u>")
    }
    assert hottest <= {(loop.function, loop.packets) for loop in loops if not loop.stalls}


@pytest.mark.parametrize(
    ("loop", "found"),
    [
        ([["v0.w += vrmpy(v1.ub,r0.b)"], ["v0.w += vrmpy(v2.ub,r0.b)", "v1 = vmem(r1++#0x1)"]], {}),
        ([["v1.w = vadd(v2.w,v3.w)"], ["nop"], ["v0.w = vasr(v1.w,r0)"]], {}),
        ([["v3:2 = vcombine(v4,v5)"], ["v0 = valign(v1,v2,r0)"]], {"early use": 1}),
        ([["v0.w = vasl(v1.w,r0)"], ["nop"], ["v1 = vand(v2,v3)"]], {"early use": 1}),
        ([["v0 = vmemu(r0++#0x1)"]], {"unaligned access": 1}),
        ([["vmem(r29+#0x1) = v0"], ["nop"], ["v0 = vmem(r29+#0x1)"]], {"load after store": 1}),
        ([["r0 = vextract(v0,r1)"]], {"extraction": 1}),
    ],
)
def test_a_stall_is_found(loop, found):
    assert stalls.stalls_of(loop) == found


def test_a_timeline_adds_up_to_the_nodes(compiled):
    result, spans = spans_of(compiled.package)
    for op in result["ops"]:
        own = [span for span in spans if span["name"] == op["name"]]
        assert sum(span["args"]["packets"] for span in own) == op["packets"]
    commands = [spans[first : first + 4] for first in range(0, len(spans), 4)]
    ends = [max(span["ts"] + span["dur"] for span in shares) for shares in commands]
    assert [shares[0]["ts"] for shares in commands[1:]] == pytest.approx(ends[:-1])
    assert 1000 * ends[-1] == pytest.approx(sum((op["busiest_share"] or 0) * op["packets"] for op in result["ops"]))
    trace = compiled.folder / "no.json"
    assert "needs the hvx engine" in error_of("bench", compiled.package, "--device", "host", "--trace", trace, status=2)


def test_bench_gives_the_ceiling_and_the_bytes_of_ddr(tmp_path):
    net = Net()
    net.Conv(net.Conv(net.input(1, 64, 16, 16), net.weights(128, 64, 1, 1)), net.weights(32, 128, 1, 1))
    project = Project(tmp_path, net)
    project.compile()
    first, second = hexane_json("bench", project.package)["ops"]
    assert (first["ddr_read_bytes"], first["ddr_written_bytes"]) == (64 * 256 + 128 * (64 + 8), 0)
    assert (second["ddr_read_bytes"], second["ddr_written_bytes"]) == (32 * (128 + 8), 32 * 256)
    assert second["ceiling_share"] == pytest.approx(second["macs"] / second["packets"] / 256)
    assert "Of ceiling" in hexane("bench", project.package).stdout


@pytest.mark.parametrize("mode", ["hybrid", "lookahead"])
def test_a_decode_step_allocates_nothing(mode, tmp_path):
    model = Language(tmp_path, Decoder("qwen3"), "--model-mode", mode)
    counts = subprocess.check_output([BUILD / "tests/counting_client", model.package], text=True).split()
    assert int(counts[0]) > 0  # reading the prompt
    assert counts[1:9] == ["0"] * 8
