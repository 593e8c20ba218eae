"""The figures for cameras and microphones in docs/performance.md, which speed.py puts there."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray
from PIL import Image

import detections
import hexane
import peer
from figures import Figure, Floor
from models import IMAGE_SIZE, IMAGENET, MODELS, Model, Score

Array = NDArray[Any]

SOC = "SA8295"
SAMPLES = 100  # To calibrate on, and as many again to score.
LEAST_SQNR = 33
# Each model with the side of its images, and the most million packets that it may take with default flags.
DEFAULTS = [
    (MODELS["mobilenetv2"], 224, 6.5),
    (MODELS["efficientnet_b0"], 224, 12),
    (replace(MODELS["yolov8n"], name="yolov8n_320", title="YOLOv8n at 320x320"), 320, 14),
    (MODELS["minilm"], 0, 22),
    (MODELS["resnet50"], 224, 23.2),
]


def pixels_of(file: Path, side: int) -> Array:
    with Image.open(file) as image:
        resized = image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.asarray(resized, np.float32).transpose(2, 0, 1)[None] / 255)


def cpu_milliseconds(work: Callable[[], object]) -> float:
    """The median of this process's own time. The simulated DSP is another process."""

    def once() -> float:
        start = time.process_time()
        work()
        return 1000 * (time.process_time() - start)

    return float(np.median([once() for _ in range(25)]))


class Perception:
    def __init__(self, command: Callable[..., Any], models: Path, imagenet: Path, folder: Path) -> None:
        self.command, self.models, self.imagenet, self.folder = command, models, imagenet, folder

    def compile(self, source: Path, *flags: object) -> Path:
        package = self.folder / f"{source.stem}.hxn"
        self.command("compile", source, "--soc", SOC, "-o", package, *flags)
        return package

    def calibrated(self, model: Model, *flags: object) -> Path:
        samples = model.data(self.models, self.imagenet, "calib", SAMPLES)
        return self.compile(model.files(self.models)[0], *model.flags(), *flags, *(f"--calib={s}" for s in samples))

    def count(self, package: Path) -> Any:
        return self.command("bench", package, "--device", "sim")

    def score(self, model: Model, side: int, package: Path) -> Score:
        reference, loaded = peer.open_model(model.files(self.models)[0]), hexane.load(package, "host")
        first_input, scores = reference.get_inputs()[0].name, []
        for file in model.data(self.models, self.imagenet, "eval", SAMPLES):
            if side in (0, IMAGE_SIZE[0]):
                feed = model.feed(file, first_input)
            else:
                mean, std = (np.array(text.split(","), np.float32)[:, None, None] for text in IMAGENET)
                feed = {first_input: (pixels_of(file, side) - mean) / std}
            actual, wanted = loaded.run(feed), reference.run(None, feed)[0]
            score = model.score(file, actual, wanted)
            if model.detector:  # Its boxes are in pixels, and would drown its scores.
                actual, wanted = (model.detector[0](output)[1] for output in (actual, wanted))
                score = replace(score, signal=np.square(wanted).sum(), noise=np.square(actual - wanted).sum())
            scores.append(score)
        return Score.total(scores)

    def defaults(self) -> Iterator[tuple[Figure, Figure, list[str]]]:
        """Each model's packets, its SQNR on unseen inputs, and further cells."""
        for model, side, most in DEFAULTS:
            package = self.calibrated(model)
            counts, score = self.count(package), self.score(model, side, package)
            yield (
                Figure(model.title, counts["packets"] / 1e6, most, "", 2),
                Floor(f"{model.title}'s SQNR", round(score.sqnr, 1), LEAST_SQNR, " dB"),
                [f"{counts['estimated_milliseconds']:.1f}", model.quality(score)],
            )

    def narrow(self) -> Iterator[Figure]:
        packets = self.count(self.calibrated(MODELS["mobilenetv2"], "--quant", "8a8w"))["packets"]
        yield Figure("MobileNetV2 at `8a8w`", packets / 1e6, 2.3, " million packets", 2)

    def reader(self, sample: Array, layers: str, *flags: object) -> Path:
        """A model that does little but take its input. `layers` make an `image` of `x`."""
        kind, shape = {"uint8": "uint8", "float32": "float"}[sample.dtype.name], ", ".join(map(str, sample.shape))
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 19]>
            g ({kind}[{shape}] x) => (float[1, 1, h, w] y) <float[1, 3, 1, 1] weights = {{0.2, 0.7, 0.1}}> {{
                {layers}
                y = Conv<strides = [32, 32]>(image, weights) }}""")
        onnx.save(model, self.folder / "reader.onnx")
        np.save(self.folder / "sample.npy", sample)
        return self.compile(self.folder / "reader.onnx", "--calib", self.folder / "sample.npy", *flags)

    def frames(self) -> Iterator[Figure]:
        random = np.random.default_rng(0)
        flags = ["--quant", "16a8w", "--camera", "nv12:1920x1080"]
        package = self.reader(random.random((1, 3, 640, 640), np.float32), "image = Identity(x)", *flags)
        packets = self.count(package)["ops"][0]["packets"]
        yield Figure("A 1080p NV12 frame to 640x640, at 16 bits", packets / 1e6, 1.5, " million packets", 2)
        with hexane.load(package, "sim") as model:
            frame = model.allocate_buffer(1620 * 1920).array.reshape(1620, 1920)
            frame[:] = random.integers(0, 256, frame.shape)
            yield Figure(
                "The app's CPU for it, in a shared buffer", cpu_milliseconds(lambda: model.run(frame)), 0.5, " ms", 2
            )
        for kind in (np.uint8, np.float32):
            yield self.plain_frame(random.integers(0, 256, (1, 1080, 1920, 3)).astype(kind))

    def plain_frame(self, frame: Array) -> Figure:
        layers = "real = Cast<to = 1>(x) image = Transpose<perm = [0, 3, 1, 2]>(real)"
        with hexane.load(self.reader(frame, layers, "--quant", "8a8w"), "sim") as model:
            spare = frame.copy()
            run, copy = cpu_milliseconds(lambda: model.run(frame)), cpu_milliseconds(lambda: np.copyto(spare, frame))
        work = f"The app's CPU for 1080p of {frame.dtype} in plain memory ({run:.1f} ms), over that of one copy"
        return Figure(work, run / copy, 6, " times")

    def speech(self) -> Iterator[Figure]:
        source = self.models / "silero.onnx"
        flags = ["--shape", "input=1x576", "--shape", "state=2x1x128", "--fix", "sr=16000", "--state", "stateN:state"]
        package = self.compile(source, *flags, "--calib", self.models / "silero/calib")
        share = self.command("inspect", package)["targets"][0]["npu_share"]
        yield Floor("Silero VAD's MACs on the NPU", 100 * share, 99, "%")
        reference, loaded, recordings = peer.open_model(source), hexane.load(package, "host"), []
        for file in sorted((self.models / "silero/eval").iterdir()):
            steps, state, agreeing = np.load(file)["input"][:, None], np.zeros((2, 1, 128), np.float32), []
            loaded.reset_state()
            for step in steps:
                wanted, state = reference.run(None, {"input": step, "state": state, "sr": np.array(16000)})
                agreeing.append((loaded.run(step).item() > 0.5) == (wanted.item() > 0.5))
            recordings.append((np.abs(steps).max(), agreeing))
        recordings.sort()
        for title, some in [("all", recordings), ("the quietest quarter", recordings[: len(recordings) // 4])]:
            frames = np.concatenate([agreeing for _, agreeing in some])
            yield Floor(
                f"Its decisions that are float's, on {title} ({len(frames):,} frames)", 100 * frames.mean(), 99, "%"
            )

    def boxes(self) -> Iterator[Figure]:
        source = self.models / "ssdlite.onnx"
        loaded = hexane.load(self.compile(source, "--calib", self.imagenet / "calib"), "host")
        reference, kept = peer.open_model(source), []
        for file in sorted((self.imagenet / "eval").iterdir())[::3]:
            feed = {"images": pixels_of(file, 320)}
            wanted = reference.run(["boxes", "scores", "labels"], feed)
            result = loaded.run(feed)
            kept += detections.listed([result[name] for name in ("boxes", "scores", "labels")], wanted).tolist()
        yield Floor(f"SSDLite's boxes that are float's, of {len(kept)}", 100 * float(np.mean(kept)), 98, "%")

    def others(self) -> list[Figure]:
        return [*self.narrow(), *self.frames(), *self.speech(), *self.boxes()]
