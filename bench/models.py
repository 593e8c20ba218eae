"""The models of the accuracy benchmark: their inputs, and how an output is scored against the float model's."""

import hashlib
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import detections

Feed = dict[str, NDArray[Any]]

IMAGE_SIZE = (224, 224)
IMAGENET = ("0.485,0.456,0.406", "0.229,0.224,0.225")
MASK = "attention_mask"
MIN_AGREEING = 0.98  # Of pixels or detections.
MIN_COSINE = 0.99
MAX_TOP1_LOSS = 1  # In percentage points.


@cache
def content_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def fingerprint(*parts: object) -> str:
    """A path stands for its content."""
    text = repr([content_hash(part) if isinstance(part, Path) else part for part in parts])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Score:
    """Of one input, or summed over several. Counts, so that a verdict at the limit does not rest on rounding."""

    inputs: int
    signal: float
    noise: float
    places: int  # Pixels or images, each with a top class; or the float model's detections.
    agreeing: int
    correct: int
    correct_in_float: int
    cosine: float  # The worst input's.

    @staticmethod
    def total(scores: Iterable["Score"]) -> "Score":
        rows = list(scores)
        sums: dict[str, Any] = {field.name: sum(getattr(row, field.name) for row in rows) for field in fields(Score)}
        return Score(**{**sums, "cosine": float(np.min([row.cosine for row in rows]))})

    @property
    def sqnr(self) -> float:
        return float(10 * np.log10(self.signal / self.noise)) if self.noise else np.inf


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    metric: Literal["pixels", "top-1", "cosine", "detections"]
    socs: tuple[str, ...]
    samples: int  # To calibrate on.
    inputs: int  # To score.
    normalisation: tuple[str, str] | None = None  # Mean and deviation, if it takes images.
    shapes: tuple[str, ...] = ()
    judged: str = "auto"  # The recipe that must reach the metric's target.
    qnn_share: float = 1  # Of MACs, on the NPU. If less than all, some nodes may be on the CPU.
    recipes: tuple[str, ...] = ("8a8w", "16a8w", "auto")
    source: str | None = None  # The file's name, if that is another.
    detector: tuple[detections.Decoder, float] | None = None  # With the score above which it has found something.
    max_misreport: float = np.inf  # In dB, between the SQNR that the compile reports and that of the inputs.
    min_sqnr: float = -np.inf

    def files(self, models: Path) -> list[Path]:
        """The model, and then any external data."""
        model = models / f"{self.source or self.name}.onnx"
        if not model.exists():
            sys.exit(f"There is no {model}; `make {model}` writes it")
        return [model, *models.glob(f"{model.name}.data")]

    def data(self, models: Path, imagenet: Path, half: str, count: int | None) -> list[Path]:
        """A fair draw from calib/ or eval/, which a larger count extends."""
        folder = (imagenet if self.normalisation else models / self.name) / half
        files = [file for file in folder.iterdir() if file.suffix.lower() in {".jpg", ".jpeg", ".png", ".npz"}]
        return sorted(files, key=content_hash)[:count] or sys.exit(f"{folder} holds no image or .npz file")

    def flags(self) -> list[str]:
        flags = [f"--shape={shape}" for shape in self.shapes]
        return flags + (
            [f"--mean={self.normalisation[0]}", f"--std={self.normalisation[1]}"] if self.normalisation else []
        )

    def feed(self, file: Path, first_input: str) -> Feed:
        if not self.normalisation:
            with np.load(file) as arrays:
                return dict(arrays)
        with Image.open(file) as image:
            if image.size != IMAGE_SIZE:  # So that no difference comes from resizing.
                sys.exit(f"{file} is {image.width}x{image.height}; crop it to {IMAGE_SIZE[0]}x{IMAGE_SIZE[1]}")
            pixels = np.asarray(image.convert("RGB"), np.float32) / 255
        mean, std = (np.array(text.split(","), np.float32) for text in self.normalisation)
        return {first_input: np.ascontiguousarray(((pixels - mean) / std).transpose(2, 0, 1)[None], np.float32)}

    def score(self, file: Path, output: NDArray[Any], reference: NDArray[Any]) -> Score:
        if output.shape != reference.shape:
            sys.exit(f"{self.title} gave an output of {output.shape} for {file}, and the float model {reference.shape}")
        actual, wanted = output.astype(np.float64), reference.astype(np.float64)
        if not self.normalisation and (mask := self.feed(file, "").get(MASK)) is not None:
            actual, wanted = actual[mask == 1], wanted[mask == 1]  # Nobody reads a padding token's output.
        top, float_top = actual.argmax(1), wanted.argmax(1)
        agreeing = detections.kept(*self.detector, actual, wanted) if self.detector else top == float_top
        label = class_index(file) if self.metric == "top-1" else -1
        return Score(
            inputs=1,
            signal=float(np.square(wanted).sum()),
            noise=float(np.square(actual - wanted).sum()),
            places=agreeing.size,
            agreeing=int(agreeing.sum()),
            correct=int((top == label).sum()),
            correct_in_float=int((float_top == label).sum()),
            cosine=float(np.vdot(actual, wanted) / (np.linalg.norm(actual) * np.linalg.norm(wanted) or 1)),
        )

    def quality(self, score: Score) -> str:
        agreeing = f"{score.agreeing / score.places:.1%}"
        top1 = f"{score.correct / score.inputs:.1%} (float {score.correct_in_float / score.inputs:.1%})"
        return {
            "pixels": f"{agreeing} of pixels",
            "detections": f"{agreeing} of {score.places} detections",
            "top-1": f"top-1 {top1}, {agreeing} agree",
            "cosine": f"cosine {score.cosine:.4f}",
        }[self.metric]

    def missed_target(self, score: Score) -> str | None:
        agreement = score.agreeing >= MIN_AGREEING * score.places, f"{MIN_AGREEING:.0%}"
        met, target = {
            "pixels": agreement,
            "detections": agreement,
            "top-1": (
                100 * (score.correct_in_float - score.correct) <= MAX_TOP1_LOSS * score.inputs,
                f"within {MAX_TOP1_LOSS} point of float",
            ),
            "cosine": (score.cosine >= MIN_COSINE, f"{MIN_COSINE}"),
        }[self.metric]
        return None if met else f"{self.quality(score)}; the target is {target}"


def class_index(file: Path) -> int:
    match = re.match(r"\d+", file.name)
    return int(match[0]) if match else sys.exit(f"{file}: the name must start with the image's class index")


V68 = ("SA8295", "QCS6490")
OLD_AND_NEW = ("SA8295", "SA8797")
TOKENS = tuple(f"{name}=1x128" for name in ("input_ids", "attention_mask", "token_type_ids"))


def by_default(name: str, title: str, metric: Any, inputs: int, samples: int = 100, **more: Any) -> Model:
    """A model that is judged only as its users compile it."""
    return Model(name, title, metric, ("SA8295",), samples, inputs, IMAGENET, recipes=("auto",), **more)


MODELS = {
    model.name: model
    for model in [
        Model("deeplabv3_resnet101", "DeepLabV3-ResNet101", "pixels", V68, 32, 16, IMAGENET),
        Model("deeplabv3_mobilenetv3", "DeepLabV3-MobileNetV3", "pixels", V68, 32, 24, IMAGENET),
        Model("vit", "ViT-B/16", "top-1", OLD_AND_NEW, 32, 24, ("0.5", "0.5"), qnn_share=0.99),
        Model("minilm", "MiniLM", "cosine", OLD_AND_NEW, 32, 24, shapes=TOKENS, qnn_share=0.99),
        Model("whisper", "Whisper-tiny's encoder", "cosine", OLD_AND_NEW, 16, 16, qnn_share=0.99),
        by_default("resnet18", "ResNet-18", "top-1", 300, max_misreport=3),
        by_default("mobilenetv2", "MobileNetV2", "top-1", 300, max_misreport=3),
        by_default("efficientnet_b0", "EfficientNet-B0", "top-1", 300, max_misreport=3),
        by_default(
            "efficientnet_b0_8", "EfficientNet-B0, 8 samples", "top-1", 300, 8, source="efficientnet_b0", min_sqnr=28
        ),
        by_default("deeplabv3_resnet50", "DeepLabV3-ResNet50", "pixels", 20, max_misreport=3),
        by_default("detr", "DETR", "detections", 50, detector=(detections.detr, 0.5), qnn_share=0.99),
        by_default("yolov8n", "YOLOv8n", "detections", 100, detector=(detections.yolo, 0.25)),
        Model("resnet50", "ResNet-50", "top-1", ("SA8295",), 100, 300, IMAGENET, judged="8a8w"),
    ]
}
