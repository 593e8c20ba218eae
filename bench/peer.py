"""ONNX Runtime's static quantiser, at its best: QDQ, per channel, on a model that it has prepared itself."""

import contextlib
import os
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it starts on import

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed

from models import MASK, Feed

VERSION = ort.__version__
METHODS = ["MinMax", "Percentile"]
ACTIVATIONS = {"8a8w": quantization.QuantType.QUInt8, "16a8w": quantization.QuantType.QUInt16}
PER_CHANNEL_OPSET = 13


class Reader:
    """ONNX Runtime's CalibrationDataReader, with the ranges that strided calibration needs."""

    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = feeds
        self.set_range(0, len(self))

    def __len__(self) -> int:
        return len(self.feeds)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.pending = iter(self.feeds[start_index:end_index])

    def get_next(self) -> Feed | None:
        return next(self.pending, None)


def open_model(model: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # Optimisation would fuse QDQ into x86's 8-bit kernels, which can saturate and so make the peer look worse.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def prepare(source: Path, feed: Feed, prepared: Path) -> None:
    """Fixes the shapes and folds the constants and batch norms."""
    model = onnx.load(source)
    for name, array in feed.items():
        make_input_shape_fixed(model.graph, name, list(array.shape))
    if any(not opset.domain and opset.version < PER_CHANNEL_OPSET for opset in model.opset_import):
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    onnx.save(model, prepared)
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)


def masking_nodes(model: Path) -> list[str]:
    """The nodes on the way from the mask to each Softmax."""
    masked, names = {MASK}, []
    for node in onnx.load(model).graph.node:
        if masked.intersection(node.input):
            names.append(node.name)
            if node.op_type != "Softmax":
                masked.update(node.output)
    return names


def quantise(
    source: Path, feeds: list[Feed], recipe: str, method: str, ranges: Path, float_mask: bool
) -> ort.InferenceSession:
    """`ranges` keeps the calibration, which serves every recipe."""
    # The calibrator prints its progress, and stdout is for the tables.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        prepared, quantised = Path(folder, "prepared.onnx"), Path(folder, "quantised.onnx")
        prepare(source, feeds[0], prepared)
        quantization.quantize_static(
            prepared,
            quantised,
            Reader(feeds),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            nodes_to_exclude=masking_nodes(prepared) if float_mask else [],
            activation_type=ACTIVATIONS[recipe],
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=quantization.CalibrationMethod[method],
            # Otherwise Percentile holds every activation of every sample. One divides any number of samples.
            extra_options={"CalibStridedMinMax": 1},
            calibration_cache_path=ranges,
        )
        return open_model(quantised)
