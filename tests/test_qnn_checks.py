"""What the qnn engine does about QNN's wrong results, crashes and narrow types. ONNX Runtime gives the answers."""

import struct
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto

from harness import BUILD, Net, Project, assert_same, error_of, hexane, reference, sqnr

pytestmark = pytest.mark.qairt

QNN = ["--engine", "qnn"]
MICROSOFT = "com.microsoft"


def name_of(value):
    return value.split(".")[0]


def cpu_reasons(project, recipe, *arguments, soc="SA8295"):
    (target,) = project.compile(*QNN, "--quant", recipe, *arguments, soc=soc)["targets"]
    return target["cpu_reasons"]


def results(project, sample=None):
    """The emulator's outputs, and the float model's."""
    sample = sample or project.samples[0]
    np.savez(project.folder / "input.npz", **sample)
    return project.run(path=project.folder / "input.npz"), reference(project.model, sample)


def accuracy(project, sample=None):
    actual, expected = results(project, sample)
    return min(sqnr(actual[name], value) for name, value in expected.items())


def conv(net, x, inputs, outputs, size=1, **attributes):
    return net.Conv(
        x, net.weights(outputs, inputs, size, size), net.normal(outputs) / 9, pads=[size // 2] * 4, **attributes
    )


def rounded(net, x, scale, zero_point):
    parameters = np.float32(scale), np.uint8(zero_point)
    return net.DequantizeLinear(net.QuantizeLinear(x, *parameters, domain=MICROSOFT), *parameters, domain=MICROSOFT)


@pytest.mark.parametrize("recipe", ["8a8w", "fp16", "its own"])
def test_a_node_that_qnn_gets_wrong_is_found(recipe, tmp_path):
    """QNN ignores SpaceToDepth's mode, and no rule of Hexane's says so."""
    net = Net(opset=28)
    x = net.input(1, 4, 8, 8)
    if recipe == "its own":
        wrong = net.SpaceToDepth(rounded(net, x, 0.03, 128), blocksize=2, mode="CRD")
        rounded(net, net.Tanh(rounded(net, wrong, 0.03, 128)), 1 / 128, 128)
    else:
        wrong = net.SpaceToDepth(conv(net, x, 4, 4), blocksize=2, mode="CRD")
        conv(net, wrong, 16, 4)
    project = Project(tmp_path, net)
    command = ["compile", project.onnx, "--soc", "SA8295", *QNN, "-o", project.package]
    command += {"8a8w": ["--quant", "8a8w", "--calib", project.calib], "fp16": ["--quant", "fp16"]}.get(recipe, [])
    assert f"'{name_of(wrong)}' (SpaceToDepth): QNN computes it wrongly" in error_of(*command, "--no-fallback")
    assert hexane(*command).stderr.count("runs on the CPU") == 1
    assert "on the CPU: QNN computes it wrongly" in hexane("inspect", project.package, "--nodes").stdout
    assert accuracy(project) > 28


def test_a_graph_too_large_to_emulate_is_checked_node_by_node(tmp_path):
    net = Net(opset=28)
    x = conv(net, conv(net, net.input(1, 1, 256, 256), 1, 64), 64, 64, 7)
    wrong = [x := net.SpaceToDepth(x, blocksize=2, mode="CRD") for _ in range(2)]
    project = Project(tmp_path, net, samples=[net.sample()])
    assert list(cpu_reasons(project, "8a8w")) == list(map(name_of, wrong))


def test_a_failure_of_the_plugin_costs_one_node(tmp_path):
    """It runs out of memory for this 16-bit PRelu."""
    net = Net()
    x = net.Tanh(net.input(3, 4, 5))
    net.Sigmoid(failing := net.PRelu(x, net.normal(3, 4, 5)))
    project = Project(tmp_path, net)
    reasons = cpu_reasons(project, "16a8w")
    assert list(reasons) == [name_of(failing)] and "QNN could not" in reasons[name_of(failing)]
    assert accuracy(project) > 55


# Stands between the compiler and the real worker, and dies as the plugin would if a model has both of two ops.
FRAGILE_WORKER = """#!{python}
import os, signal, struct, subprocess, sys

worker = subprocess.Popen(["{worker}"], stdin=subprocess.PIPE)
while message := sys.stdin.buffer.read(8):
    for _ in range(struct.unpack("Q", message)[0]):
        size = sys.stdin.buffer.read(8)
        message += size + sys.stdin.buffer.read(struct.unpack("Q", size)[0])
    if all(op in message for op in {ops}):
        worker.kill()
        os.kill(os.getpid(), signal.SIGSEGV)
    worker.stdin.write(message)
    worker.stdin.flush()
"""


def with_fragile_worker(folder, *ops):
    script = folder / "hexane-qnn-worker"
    script.write_text(FRAGILE_WORKER.format(python=sys.executable, worker=BUILD / "lib/hexane" / script.name, ops=ops))
    script.chmod(0o755)
    return {"HEXANE_LIBRARY_DIR": str(folder)}


@pytest.mark.parametrize("ops", [[b"Tanh"], [b"Sigmoid", b"Tanh"]], ids=["alone", "after another"])
def test_a_crash_of_the_plugin_costs_one_node(ops, tmp_path):
    net = Net()
    fatal = net.Tanh(conv(net, net.Sigmoid(conv(net, net.input(1, 4, 6, 6), 4, 4)), 4, 4))
    conv(net, fatal, 4, 4)
    project = Project(tmp_path, net)
    notes = hexane(*project.compile_arguments(), *QNN, env=with_fragile_worker(tmp_path, *ops)).stderr
    assert f"'{name_of(fatal)}' (Tanh) runs on the CPU: QNN crashed (segmentation fault)" in notes
    assert notes.count("runs on the CPU") == 1
    assert accuracy(project) > 28


def test_a_plugin_that_always_crashes_fails_the_compile(cnn):
    assert "QNN crashed" in error_of(*cnn.compile_arguments(), *QNN, env=with_fragile_worker(cnn.folder))


def test_the_worker_dies_with_a_killed_compiler():
    """Its stdin stays open, as if it were too busy to see it close."""
    command = ["sh", "-c", '"$0"; exit', BUILD / "lib/hexane/hexane-qnn-worker"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as parent:
        parent.stdin.write(struct.pack("QQB", 1, 1, 0xA0))  # An empty request, in CBOR.
        assert parent.stdout.read(1)
        parent.kill()
        assert subprocess.call("cat", stdin=parent.stdout, stdout=subprocess.DEVNULL, timeout=60) == 0


def test_activations_that_start_a_graph_still_saturate(tmp_path):
    net = Net()
    net.Relu(net.ReduceProd(net.input(4, 36, 1), [2]), output="relu")
    net.Clip(net.Transpose(net.input(1, 4, 6, 6, name="z")), np.float32(0), np.float32(1), output="clip")
    project = Project(tmp_path, net, "relu", "clip")
    assert len(cpu_reasons(project, "8a8w")) == 1
    assert accuracy(project) > 35


@pytest.mark.parametrize(
    ("soc", "recipe", "least"), [("QCS6490", "16a8w", 60), ("SA8797", "16a8w", 60), ("SA8295", "8a8w", 30)]
)
def test_curves_that_qnn_gets_wrong_are_rewritten_for_the_npu(soc, recipe, least, tmp_path):
    net = Net()
    x = net.Mul(net.input(4, 64), np.float32(3))
    net.Mish(x, output="mish")
    net.Softplus(x, output="softplus")
    net.Log(net.Add(net.Abs(net.Tanh(x)), np.float32(1)), output="log")
    project = Project(tmp_path, net, "mish", "softplus", "log")
    assert cpu_reasons(project, recipe, soc=soc) == {}
    assert accuracy(project) > least


@pytest.mark.parametrize("soc", ["QCS6490", "SA8797"])
def test_long_rows_of_a_softmax_sum_to_one(soc, tmp_path):
    """QNN's own loses 1% of a flat row, and has 44 dB on a peaked one."""
    net = Net()
    net.Softmax(net.Mul(net.input(4, 1500), np.float32([[0.3], [0.3], [3], [6]])), output="y")
    project = Project(tmp_path, net)
    assert cpu_reasons(project, "16a8w", soc=soc) == {}
    actual, expected = (outputs["y"] for outputs in results(project))
    np.testing.assert_allclose(actual.sum(-1), 1, atol=0.002)
    assert sqnr(actual, expected) > 50


def test_output_padding_holds_no_noise(tmp_path):
    net = Net()
    x = conv(net, net.input(1, 4, 3, 3), 4, 4)
    usual = net.ConvTranspose(x, net.weights(4, 4, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])
    padded = net.ConvTranspose(usual, net.weights(4, 2, 3, 3), strides=[3, 2], output_padding=[1, 1])
    project = Project(tmp_path, net)
    assert list(cpu_reasons(project, "16a8w")) == [name_of(padded)]
    assert accuracy(project) > 35


def test_integers_are_exact_far_beyond_the_samples(tmp_path):
    net = Net()
    small, wide = net.input(4, 4, name="small", dtype=np.int32), net.input(4, 4, name="wide", dtype=np.int64)
    net.Add(wide, [1], output="wide_input")
    net.Cast(
        net.Div(net.Mul(net.Cast(small, to=TensorProto.INT64), [10**6]), [10**7]),
        to=TensorProto.INT32,
        output="wide_inside",
    )
    net.MatMul(net.Mod(small, np.int32(1000)), np.int32(np.eye(4)), output="product")
    net.ReduceSum(small, output="sum")
    net.Cast(small, to=TensorProto.UINT8, output="narrowed")
    on_npu = net.Sub(small, np.int32(3), output="difference")
    outputs = ["wide_input", "wide_inside", "product", "sum", "narrowed", on_npu]
    samples = [{"small": np.ones((4, 4), np.int32), "wide": np.ones((4, 4), np.int64)}]
    project = Project(tmp_path, net, *outputs, samples=samples)
    assert net.nodes[-1].name not in cpu_reasons(project, "8a8w")
    large = net.random.integers(2**26, size=(4, 4))
    assert_same(*results(project, {"small": np.int32(large), "wide": large << 20}))


def root_mean_square(net):
    x = net.Add(net.input(4, 64), np.float32(1))
    net.Tanh(net.Div(x, net.Sqrt(net.ReduceMean(square := net.Mul(x, x), [1]))))
    return name_of(square)


def test_fp16_leaves_to_the_cpu_what_overflows_on_the_samples(tmp_path):
    net = Net()
    square = root_mean_square(net)
    project = Project(tmp_path, net, samples=[{"x": net.normal(4, 64) * size} for size in (1, 1000)])
    reasons = cpu_reasons(project, "fp16")
    assert "too much for FP16" in reasons[square] and len(reasons) < len(net.nodes)
    assert accuracy(project, project.samples[1]) > 50


def test_fp16_refuses_an_input_that_would_overflow(tmp_path):
    net = Net()
    root_mean_square(net)
    project = Project(tmp_path, net)
    hexane("compile", project.onnx, "--soc", "SA8295", *QNN, "--quant", "fp16", "--no-fallback", "-o", project.package)
    assert accuracy(project, {"x": net.normal(4, 64) * 20}) > 50
    np.save(tmp_path / "large.npy", net.normal(4, 64) * 1000)
    assert "may overflow FP16" in error_of("run", project.package, tmp_path / "large.npy")


def test_a_mask_may_saturate_in_fp16(tmp_path):
    net = Net()
    mask = net.Mul(
        net.Cast(net.input(1, 16, name="hidden", dtype=bool), to=TensorProto.FLOAT), np.finfo(np.float32).min
    )
    net.Softmax(net.Add(net.input(8, 16), mask))
    project = Project(tmp_path, net, samples=[{"x": net.normal(8, 16), "hidden": np.arange(16)[None] > 11}])
    assert cpu_reasons(project, "fp16") == {}
    assert accuracy(project) > 50


def kept_in_float(*values):
    return [word for value in values for word in ("--quant-node", f"{name_of(value)}=float")]


@pytest.mark.parametrize("soc", ["SA8295", "QCS6490"])
def test_float_nodes_run_in_fp16_where_the_chip_has_it(soc, tmp_path):
    net = Net()
    first = conv(net, net.input(1, 8, 6, 6), 8, 8, 3)
    lone = conv(net, conv(net, first, 8, 8), 8, 8)
    third = net.Tanh(conv(net, lone, 8, 8))
    last = conv(net, third, 8, 4)
    project = Project(tmp_path, net)
    floats = [first, lone, third, last]
    reasons = cpu_reasons(project, "16a16w", *kept_in_float(*floats), soc=soc)
    assert list(reasons) == ([] if soc == "SA8295" else list(map(name_of, floats)))
    assert accuracy(project) > 55  # 8-bit weights would give 45
    assert sqnr(project.run()[last], project.run("--device", "host")[last]) > 55


def test_a_log_spectrum_stays_in_float32(tmp_path):
    """The samples have no silence, but the Clip says that there may be."""
    net = Net()
    phase = np.arange(17)[:, None, None] * np.arange(32) * np.pi / 16
    x = net.input(1, 1, 256)
    waves = [net.Conv(x, np.float32(wave(phase)), strides=[16]) for wave in (np.cos, np.sin)]
    squares = [net.Pow(wave, np.float32(2)) for wave in waves]
    bands = net.MatMul(np.abs(net.normal(8, 17)), power := net.Add(*squares))
    level = net.Log(floored := net.Clip(bands, np.float32(1e-10)))
    net.Conv(level, net.weights(4, 8, 1))
    quiet = {"x": net.normal(1, 1, 256) * np.float32(np.geomspace(1e-3, 1, 256))}
    project = Project(tmp_path, net, samples=[quiet, net.sample()])
    floats = [*waves, *squares, power, bands, floored, level]
    reasons = cpu_reasons(project, "16a16w", *kept_in_float(*floats))
    assert len(reasons) == len(floats) and "too little for FP16" in reasons[name_of(level)]
    assert accuracy(project) > 55


def test_float_nodes_that_fp16_would_spoil_run_on_the_cpu(tmp_path):
    net = Net()
    centred = net.Sub(net.input(4, 16), np.float32(3000))
    net.Tanh(centred)
    project = Project(tmp_path, net, samples=[{"x": net.normal(4, 16) + 3000}])
    assert "FP16 would leave" in cpu_reasons(project, "16a8w", *kept_in_float(centred))[name_of(centred)]
    assert accuracy(project) > 60


def transformer_layer(net):
    """As DETR's, with a mask of padding."""

    def linear(x, inputs, outputs):
        return net.Add(net.MatMul(x, net.weights(outputs, inputs).T), net.normal(outputs) / 9)

    def heads(x, *order):
        return net.Transpose(net.Reshape(linear(x, 32, 32), [1, 300, 2, 16]), perm=order)

    def norm(x):
        return net.LayerNormalization(x, 1 + net.normal(32) / 4, net.normal(32) / 4)

    x = net.input(1, 300, 32)
    placed = net.Add(x, net.normal(300, 32))
    scores = net.MatMul(net.Mul(heads(placed, 0, 2, 1, 3), np.float32(0.25)), heads(placed, 0, 2, 3, 1))
    mask = np.where(np.arange(300) < 280, np.float32(0), np.finfo(np.float32).min)
    mixed = net.MatMul(net.Softmax(net.Add(scores, mask)), heads(x, 0, 2, 1, 3))
    x = norm(net.Add(x, linear(net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [1, 300, 32]), 32, 32)))
    x = norm(net.Add(x, linear(net.Relu(linear(x, 32, 64)), 64, 32)))
    return [net.Sigmoid(linear(x, 32, 4)), linear(x, 32, 8)]


def detection_head(net):
    """As YOLOv8's: SiLU, a split block, a feature pyramid, and boxes as the means of distributions."""

    def silu(x):
        return net.Mul(x, net.Sigmoid(x))

    x = silu(conv(net, net.input(1, 8, 16, 16), 8, 16, 3))
    left, right = (net.Slice(x, [start], [start + 8], [1]) for start in (0, 8))
    x = silu(conv(net, net.Concat(left, right, net.Add(right, silu(conv(net, right, 8, 8, 3))), axis=1), 24, 16))
    coarse = net.MaxPool(silu(conv(net, x, 16, 16, 3, strides=[2, 2])), kernel_shape=[5, 5], pads=[2] * 4)
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = net.Concat(x, net.Resize(coarse, "", np.float32([1, 1, 2, 2]), **modes), axis=1)
    bins = net.Transpose(net.Reshape(net.Mul(conv(net, x, 32, 64), np.float32(4)), [1, 4, 16, 256]), perm=[0, 2, 1, 3])
    sides = net.Conv(net.Softmax(bins, axis=1), np.float32(np.arange(16)).reshape(1, 16, 1, 1))
    return [net.Mul(sides, np.float32(8)), net.Sigmoid(conv(net, x, 32, 8))]


@pytest.mark.parametrize("soc", ["SA8295", "SA8797"])
@pytest.mark.parametrize("block", [transformer_layer, detection_head])
def test_a_detectors_blocks_are_right_on_the_npu(block, soc, tmp_path):
    net = Net()
    project = Project(tmp_path, net, *block(net))
    assert cpu_reasons(project, "16a16w", soc=soc) == {}
    actual, expected = results(project)
    host = project.run("--device", "host")
    for name, wanted in expected.items():
        assert min(sqnr(actual[name], wanted), sqnr(actual[name], host[name])) > 50, name
