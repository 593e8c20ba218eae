"""Context binaries that were made elsewhere."""

import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import Net, Project, assert_same, error_of, foreign, hexane, hexane_json

PTE_SCHEMA = Path(__file__).parents[1] / "compiler/import/foreign/pte.fbs"
NO_LIBRARIES = {"HEXANE_QNN_DIR": "/nonexistent"}

# What a user of ONNX Runtime would do. In a process of its own, since the plugin stays loaded.
MAKE_CONTEXT_MODEL = """
import sys, numpy, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library("QNNExecutionProvider", qnn.get_library_path())
options = ort.SessionOptions()
options.add_session_config_entry("ep.context_enable", "1")
options.add_session_config_entry("ep.context_file_path", "context.onnx")
devices = [device for device in ort.get_ep_devices() if device.ep_name == "QNNExecutionProvider"]
settings = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57", "vtcm_mb": "4"}
options.add_provider_for_devices(devices, settings)
numpy.save("expected.npy", ort.InferenceSession("model.onnx", options).run(None, dict(numpy.load("calib/0.npz")))[0])
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    net = Net()
    net.Relu(net.Conv(net.input(1, 8, 8, 8), net.weights(4, 8, 3, 3)), output="y")
    folder = Project(tmp_path_factory.mktemp("context"), net).folder
    subprocess.run([sys.executable, "-c", MAKE_CONTEXT_MODEL], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def made(original, tmp_path, monkeypatch):
    """The current folder has context.onnx, context_qnn.bin, an input and the output that ONNX Runtime gave."""
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def gives_the_expected_output(package, name="y"):
    hexane("run", package, "calib/0.npz", "-o", "out")
    assert_same({"y": np.load(f"out/Result_0/{name}.npy")}, {"y": np.load("expected.npy")})


def set_attribute(name, value):
    model = onnx.load("context.onnx")
    next(attribute for attribute in model.graph.node[0].attribute if attribute.name == name).s = value
    onnx.save(model, "context.onnx")


def test_wrapping_reads_the_chip_and_needs_no_library(made):
    (target,) = hexane_json("compile", "context.onnx", env=NO_LIBRARIES)["targets"]
    facts = {"soc": "SM8650", "engine": "qnn", "vtcm_mb": 4, "spill_fill_bytes": 0, "qairt_version": "2.51.0"}
    assert facts.items() <= target.items()
    assert "compiled for SM8650, not SA8295" in error_of("compile", "context.onnx", "--soc", "SA8295", status=3)
    assert "only --engine qnn" in error_of("compile", "context.onnx", "--engine", "hvx", status=2)
    assert "give both" in error_of("compile", "context.onnx", "--graph-output", "y=1x4x6x6", status=2)
    ports = ["--graph-input", "x=1x8x4x4", "--graph-output", "y=1x4x6x6"]
    assert "lists its own inputs" in error_of("compile", "context.onnx", *ports, status=2)
    for flag in (["--quant", "8a8w"], ["--shape", "x=1x8x4x4"]):
        assert "--quant and --quant-node have no effect" in hexane("compile", "context.onnx", *flag).stderr
    assert "made elsewhere" in error_of("run", "context.hxn", "calib/0.npz", "--device", "host")
    set_attribute("ep_cache_context", b"../context_qnn.bin")
    assert "not inside the model's folder" in error_of("compile", "context.onnx")


@pytest.mark.parametrize("name", ["model.pb", "model.bin"])
def test_an_onnx_file_is_known_by_its_contents(name, made):
    ports = ["--soc", "SM8650", "--graph-input", "x=1x8x8x8", "--graph-output", "y=1x4x6x6"]
    for source in ["context.onnx", "model.onnx"]:
        shutil.copy(source, name)
        assert "lists its own inputs" in error_of("compile", name, *ports, status=2)
    shutil.copy("context_qnn.bin", "binary.onnx")
    assert hexane_json("compile", "binary.onnx", *ports)["targets"][0]["engine"] == "qnn"


@pytest.mark.qairt
def test_an_int64_that_the_binary_would_wrap_is_refused(tmp_path):
    net = Net()
    net.Add(net.input(2, dtype=np.int64), [1])
    Project(tmp_path, net, samples=[{"x": np.int64([1, 2])}])
    subprocess.run([sys.executable, "-c", MAKE_CONTEXT_MODEL], cwd=tmp_path, check=True, capture_output=True)
    hexane("compile", "context.onnx", cwd=tmp_path)
    hexane("run", "context.hxn", "calib/0.npz", cwd=tmp_path)
    np.save(tmp_path / "wide.npy", np.int64([1, 5_000_000_000]))
    assert "holds 5000000000, but QNN has only 32 bits" in error_of("run", "context.hxn", "wide.npy", cwd=tmp_path)


@pytest.mark.qairt
def test_a_wrapped_model_runs(made):
    hexane("compile", "context.onnx")
    Path("context_qnn.bin").unlink()
    gives_the_expected_output("context.hxn")


@pytest.mark.qairt
def test_a_bare_binary_runs_once_it_is_described(made):
    arguments = ["compile", "context_qnn.bin", "--soc", "SM8650", "--graph-input", "x=float32:1x8x8x8"]
    assert "--graph-output" in error_of(*arguments, status=2)
    hexane(*arguments, "--graph-output", "y=1x4x6x6")
    gives_the_expected_output("context_qnn.hxn")
    hexane(*arguments, "--graph-output", "y=1x4x8x8")
    assert "not those that the context binary was made with" in error_of("run", "context_qnn.hxn", "calib/0.npz")


@pytest.mark.qairt
def test_a_truncated_binary_is_named_as_such(made):
    Path("context_qnn.bin").write_bytes(Path("context_qnn.bin").read_bytes()[:3000])
    hexane("compile", "context.onnx")
    assert "not a whole context binary" in error_of("run", "context.hxn", "calib/0.npz")


@pytest.mark.qairt
def test_a_runtime_older_than_the_binary_is_refused(made):
    set_attribute("ep_sdk_version", b"v2.100.0.1")
    hexane("compile", "context.onnx")
    message = error_of("run", "context.hxn", "calib/0.npz", status=3)
    assert "built with QAIRT 2.100.0" in message and "the older 2.51.0" in message


@pytest.mark.qairt
def test_an_old_model_with_two_embedded_binaries_runs(tmp_path):
    model, package = foreign("epcontext_embedded.onnx"), tmp_path / "a.hxn"
    assert "does not say which" in error_of("compile", model, "-o", package, status=2)
    assert len(hexane_json("compile", model, "--soc", "SM8550", "-o", package)["targets"][0]["graphs"]) == 2
    np.save(tmp_path / "a.npy", np.ones((3, 4)))
    hexane("run", package, tmp_path / "a.npy", "-o", tmp_path)
    # As ONNX Runtime gives from the original file.
    np.testing.assert_allclose(
        np.load(tmp_path / "Result_0/output.npy")[1], [1.38813, 0.83794, 1.27661, 1.38813], atol=1e-4
    )


def flatbuffer(root, content):
    Path("content.json").write_text(json.dumps(content))
    subprocess.run(["flatc", "--binary", "--root-type", f"hexane.pte.{root}", PTE_SCHEMA, "content.json"], check=True)
    return Path("content.bin").read_bytes()


def with_header(size):
    return lambda binary: struct.pack("<I8xQ", 0x5678ABCD, len(binary)).ljust(size, b"\0") + binary


PTE_LAYOUTS = {
    "0.4": lambda binary: binary,
    "0.5": lambda binary: flatbuffer("SignedBinary", {"signature": "s", "data": list(binary)}),
    "1.1": with_header(20),
    "1.2": with_header(256),
}


def executorch_program(data, **other_inputs):
    """The keywords add methods, each with an input of that shape."""
    tensor = lambda sizes: {"content_type": "Tensor", "content": {"scalar_type": 6, "sizes": sizes}}  # noqa: E731
    spec = {"key": "qnn_compile_spec", "value": list(flatbuffer("QnnOptions", {"soc": {"model": 57}}))}
    plan = {
        "name": "forward",
        "values": [tensor([1, 8, 8, 8]), tensor([1, 4, 6, 6])],
        "inputs": [0],
        "outputs": [1],
        "chains": [{"instructions": [{"action_type": "DelegateCall", "action": {"arguments": [0, 1]}}]}],
        "delegates": [{"id": "QnnBackend", "data": {}, "compile_specs": [spec]}],
    }
    others = [plan | {"name": name, "values": [tensor(shape), tensor([1])]} for name, shape in other_inputs.items()]
    return flatbuffer("Program", {"plans": [plan, *others], "inline_data": [{"data": list(data)}]})


@pytest.mark.qairt
@pytest.mark.parametrize("release", PTE_LAYOUTS)
def test_an_executorch_method_with_one_input_and_output_runs(release, made):
    Path("a.pte").write_bytes(executorch_program(PTE_LAYOUTS[release](Path("context_qnn.bin").read_bytes())))
    (target,) = hexane_json("inspect", "a.pte", env=NO_LIBRARIES)["targets"]
    assert (target["soc"], target["arch"], target["binary_bytes"]) == (
        "SM8650",
        75,
        Path("context_qnn.bin").stat().st_size,
    )
    hexane("compile", "a.pte")
    gives_the_expected_output("a.hxn", "output_0")


@pytest.mark.qairt
def test_samples_describe_only_the_executorch_method_that_they_fit(made):
    layout = next(iter(PTE_LAYOUTS.values()))
    Path("a.pte").write_bytes(executorch_program(layout(Path("context_qnn.bin").read_bytes()), decode=[1, 16]))
    np.save("sample.npy", np.full((1, 8, 8, 8), 3, np.float32))
    result = hexane("compile", "a.pte", "--calib", "sample.npy")
    assert result.stdout.count("calibrated from 3 to 3") == 1
    assert "cropped" not in result.stderr


REAL_PROGRAMS = pytest.mark.parametrize("name", ["qnn_header20.pte", "qnn_header256.pte"])
ONE_TENSOR_EACH = ["--graph", "kv_forward", "--graph-input", "x=1", "--graph-output", "y=1"]


@pytest.mark.qairt
@REAL_PROGRAMS
def test_qnn_loads_the_binary_of_a_real_executorch_program(name, tmp_path):
    hexane("compile", foreign(name), *ONE_TENSOR_EACH, "-o", tmp_path / "a.hxn")
    assert "input tensors for graph: kv_forward" in error_of("bench", tmp_path / "a.hxn")


@REAL_PROGRAMS
def test_an_executorch_method_with_several_inputs_needs_their_order(name, tmp_path):
    assert "does not reveal their order" in error_of("compile", foreign(name), "-o", tmp_path / "a.hxn")
    package = hexane_json("compile", foreign(name), *ONE_TENSOR_EACH, "-o", tmp_path / "a.hxn")
    assert [(t["soc"], t["arch"], t["vtcm_mb"]) for t in package["targets"]] == [("SM8650", 75, 8)]

    whole = foreign(name).read_bytes()
    random = np.random.default_rng(0)
    for at in random.integers(8, 20_000, 15):
        (tmp_path / "a.pte").write_bytes(whole[:at] + bytes([random.integers(256)]) + whole[at + 1 :])
        hexane("compile", tmp_path / "a.pte", "-o", tmp_path / "a.hxn", status=[0, 1, 2])
    (tmp_path / "a.pte").write_bytes(whole[: len(whole) // 2])
    assert "damaged or truncated" in error_of("compile", tmp_path / "a.pte", "-o", tmp_path / "a.hxn")


def test_an_executorch_program_without_qnn_says_why_not(tmp_path):
    assert "ExecuTorch's own kernels" in error_of("compile", foreign("no_delegate.pte"), "-o", tmp_path / "a.hxn")
