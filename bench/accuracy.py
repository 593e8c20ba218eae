"""Score a compiled image classifier against the float model and ONNX Runtime's own static quantiser.

Exits 1 unless Hexane's top-1 is within one point of float, and its logits are at least as close to float as the
better of ONNX Runtime's. Images must already have the model's size, so that no difference comes from resizing.
"""

import argparse
import contextlib
import hashlib
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image

Array = NDArray[np.float32]

CALIBRATION_METHODS = ["MinMax", "Percentile"]
MAX_TOP1_LOSS = 1  # In percentage points.


@dataclass(frozen=True)
class Score:
    """Counts of images, so that the verdict on a loss of exactly one point does not rest on rounding."""

    correct: int
    agreeing: int
    sqnr: float


class Reader:
    """ONNX Runtime's CalibrationDataReader, with the ranges that strided calibration needs."""

    def __init__(self, input_name: str, images: Array) -> None:
        self.feeds = [{input_name: image[None]} for image in images]
        self.set_range(0, len(self))

    def __len__(self) -> int:
        return len(self.feeds)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.pending = iter(self.feeds[start_index:end_index])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.pending, None)


def list_images(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in {".jpg", ".jpeg", ".png"})
    return files or sys.exit(f"{folder} holds no JPEG or PNG image")


def label(file: Path) -> int:
    match = re.match(r"\d+", file.name)
    return int(match[0]) if match else sys.exit(f"{file}: the name must start with the image's class index")


def load_image(file: Path, height: int, width: int, mean: Array, std: Array) -> Array:
    with Image.open(file) as image:
        if image.size != (width, height):
            sys.exit(f"{file} is {image.width}x{image.height}; crop it to the model's {width}x{height}")
        pixels = np.asarray(image.convert("RGB"), np.float32) / 255
    return np.ascontiguousarray(((pixels - mean) / std).transpose(2, 0, 1), np.float32)


def open_model(model: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # Optimisation would fuse QDQ into x86's 8-bit kernels, which can saturate and so make the peer look worse.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_model(session: ort.InferenceSession, images: Array) -> Array:
    name = session.get_inputs()[0].name
    return np.stack([session.run(None, {name: image[None]})[0].ravel() for image in images])


def quantise(model: Path, method: str, reader: Reader) -> ort.InferenceSession:
    print(f"Quantising with ONNX Runtime ({method})", file=sys.stderr)
    # The calibrator prints its progress, and stdout is for the table.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        folded, quantised = Path(folder, "folded.onnx"), Path(folder, "quantised.onnx")
        quantization.quant_pre_process(model, folded)
        quantization.quantize_static(
            folded,
            quantised,
            reader,
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=quantization.CalibrationMethod[method],
            # Otherwise Percentile holds every activation of every image. One divides any number of images.
            extra_options={"CalibStridedMinMax": 1},
        )
        return open_model(quantised)


def run_peer(model: Path, method: str, reader: Reader, images: Array, cached: Path | None) -> Array:
    if cached and cached.exists():
        return np.asarray(np.load(cached))
    logits = run_model(quantise(model, method, reader), images)
    if cached:
        cached.parent.mkdir(parents=True, exist_ok=True)
        partial = cached.with_suffix(".partial.npy")
        np.save(partial, logits)
        partial.replace(cached)
    return logits


def run_hexane(hexane: str, package: Path, folder: Path, output_name: str, count: int) -> Array:
    with tempfile.TemporaryDirectory() as out:
        command = [hexane, "run", str(package), str(folder), "-o", out, "--device", "host"]
        if status := subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"{hexane} run failed with exit code {status}")
        return np.stack([np.load(Path(out, f"Result_{n}", f"{output_name}.npy")).ravel() for n in range(count)])


def fingerprint(*arrays: Array) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]


def score(logits: Array, reference: Array, labels: list[int]) -> Score:
    top = logits.argmax(axis=1)
    signal, noise = (np.square(x, dtype=np.float64).sum() for x in (reference, logits - reference))
    return Score(
        correct=int((top == labels).sum()),
        agreeing=int((top == reference.argmax(axis=1)).sum()),
        sqnr=float(10 * np.log10(signal / noise)) if noise else np.inf,
    )


def print_table(rows: dict[str, Score], count: int) -> None:
    print(f"| Model, on {count} images | Top-1 | Agrees with float | Logits SQNR |\n|---|--:|--:|--:|")
    for name, row in rows.items():
        sqnr = "exact" if row.sqnr == np.inf else f"{row.sqnr:.2f} dB"
        print(f"| {name} | {row.correct / count:.1%} | {row.agreeing / count:.1%} | {sqnr} |")


def rgb(text: str) -> Array:
    return np.array(text.split(","), np.float32).reshape(3)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("package", type=Path, metavar="PACKAGE.hxn")
    parser.add_argument("--calib", type=Path, required=True, metavar="DIR", help="the package's calibration images")
    parser.add_argument("--eval", type=Path, required=True, metavar="DIR", help="images named <class index>...")
    parser.add_argument("--mean", type=rgb, required=True, metavar="R,G,B")
    parser.add_argument("--std", type=rgb, required=True, metavar="R,G,B")
    parser.add_argument("--hexane", default="build/hexane", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps the logits of ONNX Runtime's quantised models")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    for folder in (args.calib, args.eval):
        if not folder.is_dir():
            print(f"Skipped: there is no folder {folder}", file=sys.stderr)
            return

    model_hash = hashlib.sha256(args.model.read_bytes()).hexdigest()[:16]
    session = open_model(args.model)
    model_input = session.get_inputs()[0]
    height, width = model_input.shape[2:]
    calib_files, eval_files = list_images(args.calib), list_images(args.eval)
    labels = [label(file) for file in eval_files]
    calib, images = (
        np.stack([load_image(file, height, width, args.mean, args.std) for file in files])
        for files in (calib_files, eval_files)
    )

    # Hexane goes first, so that a broken package is reported before minutes of calibration.
    logits = run_hexane(args.hexane, args.package, args.eval, session.get_outputs()[0].name, len(images))
    reference = run_model(session, images)
    exact, ours = score(reference, reference, labels), score(logits, reference, labels)

    # The float logits stand for weights in external files, which the model's own hash misses.
    key = f"{ort.__version__}-{model_hash}-{fingerprint(calib, images, reference)}"
    peers = {}
    for method in CALIBRATION_METHODS:
        cached = args.cache and args.cache / f"{method}-{key}.npy"
        logits = run_peer(args.model, method, Reader(model_input.name, calib), images, cached)
        peers[f"ONNX Runtime {ort.__version__} 8a8w, {method}"] = score(logits, reference, labels)
    print_table({"Float": exact, **peers, "Hexane": ours}, len(images))

    failures = []
    if (loss := 100 * (exact.correct - ours.correct) / len(images)) > MAX_TOP1_LOSS:
        failures.append(f"Hexane's top-1 is {loss:.1f} points below float; the limit is {MAX_TOP1_LOSS}")
    if not ours.sqnr >= (best := max(peer.sqnr for peer in peers.values())):  # So written that NaN fails.
        failures.append(f"Hexane's SQNR, {ours.sqnr:.2f} dB, does not reach ONNX Runtime's {best:.2f} dB")
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
