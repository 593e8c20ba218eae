"""Hold the SoC table against the installed QAIRT, and exit 1 if a row differs.

QAIRT states none of these facts through its plugin, so each is read from its behaviour:
- VTCM: a graph too large for any VTCM spills as much by default as with the listed size.
- FP16: a float graph is accepted, and computed with less than float32's precision.
- Architecture, only as before or after v73, which 16-bit weights need. The emulator loads most newer chips' binaries.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it starts on import

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_qnn as qnn
from onnx import helper, numpy_helper

HEXANE = Path(__file__).parents[1] / "build/hexane"
PROVIDER = "QNNExecutionProvider"


def network(channels: int, side: int, bits: int | None) -> bytes:
    """A convolution plus its own mean, so that its whole output has to be kept. With no `bits` it is in float."""
    weights = np.random.default_rng(0).integers(-99, 99, (channels, channels, 1, 1))
    constants: dict[str, Any] = {"weights": (weights / 701).astype(np.float32)}
    nodes = []
    if bits:
        constants = {
            "w": weights.astype(f"int{bits}"),
            "scale": np.array(0.01, "f"),
            "zero": np.array(9, f"uint{bits}"),
        }
        nodes.append(helper.make_node("DequantizeLinear", ["w", "scale"], ["weights"]))

    def add(op: str, inputs: list[str], output: str) -> None:
        nodes.append(helper.make_node(op, inputs, [f"{output}.real" if bits else output]))
        if bits:
            nodes.append(helper.make_node("QuantizeLinear", [f"{output}.real", "scale", "zero"], [f"{output}.stored"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{output}.stored", "scale", "zero"], [output]))

    add("Identity", ["x"], "a")
    add("Conv", ["a", "weights"], "b")
    add("GlobalAveragePool", ["b"], "c")
    add("Add", ["b", "c"], "y")
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, channels, side, side]) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(v, k) for k, v in constants.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return bytes(model.SerializeToString())


def session(model: bytes, store_as: Path | None = None, **settings: object) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if store_as:
        options.add_session_config_entry("ep.context_enable", "1")
        options.add_session_config_entry("ep.context_file_path", str(store_as))
        settings |= {"enable_htp_prepare_only": 1, "enable_htp_spill_fill_buffer": 1}
    settings |= {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": 0}
    devices = [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER]
    options.add_provider_for_devices(devices, {key: str(value) for key, value in settings.items()})
    return ort.InferenceSession(model, options, enable_fallback=0)


def succeeds(attempt: Callable[[], object]) -> bool:
    try:
        return bool(attempt())
    except Exception:  # ONNX Runtime's errors share no narrower base.
        return False


def spill_bytes(**settings: object) -> int:
    with tempfile.TemporaryDirectory() as folder:
        session(network(256, 288, 8), Path(folder, "a.onnx"), **settings)
        return int(helper.get_node_attr_value(onnx.load(Path(folder, "a.onnx")).graph.node[0], "max_size"))


def rounds_floats(soc_model: int) -> bool:
    model, feed = network(8, 4, None), {"x": np.random.default_rng(1).standard_normal((1, 8, 4, 4), np.float32)}
    error = session(model, soc_model=soc_model).run(None, feed)[0] - ort.InferenceSession(model).run(None, feed)[0]
    return bool(np.abs(error).max() > 1e-5)


def differences(row: dict[str, Any]) -> list[str]:
    model = row["soc_model"]
    agreements = {
        "VTCM": 0 < spill_bytes(soc_model=model) == spill_bytes(soc_model=model, vtcm_mb=row["vtcm_mb"]),
        "FP16": succeeds(lambda: rounds_floats(model)) == row["fp16"],
        "being v73 or newer": succeeds(lambda: session(network(8, 4, 16), soc_model=model)) == (row["arch"] >= 73),
    }
    return [fact for fact, agrees in agreements.items() if not agrees]


def main() -> None:
    ort.register_execution_provider_library(PROVIDER, qnn.get_library_path())
    failed = False
    for row in json.loads(subprocess.check_output([HEXANE, "socs", "--json"])):
        found = differences(row) if row["soc_model"] else []
        failed |= bool(found)
        verdict = f"differs in {', '.join(found)}" if found else "agrees" if row["soc_model"] else "has no model number"
        print(row["name"], verdict, flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
