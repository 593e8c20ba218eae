"""Write one of the benchmark's models as OUT_DIR/NAME.onnx, just as its exporter leaves it.

A model that does not take images also gets disjoint inputs, in OUT_DIR/NAME/calib/ and OUT_DIR/NAME/eval/.
docs/accuracy.md describes the models. `make models` installs PyTorch and runs this for each.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Sample = dict[str, NDArray[Any]]

IMAGE = (1, 3, 224, 224)
SENTENCES = 128
TOKENS = 128
RECORDINGS = 32
SAMPLE_RATE = 16000
SILERO = "silero-vad==6.3"


def export(model: Any, file: Path, dynamo: bool, opset: int, name: str, shape: Sequence[int], *outputs: str) -> None:
    """`opset` is TorchScript's, which also leaves the batch open. Dynamo keeps its defaults, such as external data."""
    import torch

    batches = {port: {0: "batch"} for port in (name, *outputs)}
    options = {} if dynamo else {"opset_version": opset, "dynamic_axes": batches}
    inputs = (torch.zeros(*shape),)
    torch.onnx.export(model.eval(), inputs, file, input_names=[name], output_names=[*outputs], dynamo=dynamo, **options)


def save_samples(folder: Path, samples: list[Sample]) -> None:
    """Deals them alternately, so that both halves have every kind."""
    for i, sample in enumerate(samples):
        half = folder / ("calib", "eval")[i % 2]
        half.mkdir(parents=True, exist_ok=True)
        np.savez(half / f"{i // 2:03}.npz", allow_pickle=False, **sample)


def passages(text: str) -> list[str]:
    """The first one to four sentences of paragraphs from all over a WikiText file."""
    text = re.sub(r" @(.)@ ", r"\1", text).replace("<unk> ", "")
    paragraphs = [line.strip() for line in text.splitlines() if len(line.split()) > 20]
    if len(paragraphs) < SENTENCES:
        sys.exit(f"--text has {len(paragraphs)} lines of over 20 words; it needs {SENTENCES}")
    chosen = paragraphs[:: len(paragraphs) // SENTENCES][:SENTENCES]
    return [" ".join(re.split(r"(?<=\.) ", paragraph)[: 1 + i // 2 % 4]) for i, paragraph in enumerate(chosen)]


def minilm(file: Path, args: argparse.Namespace) -> None:
    from tokenizers import Tokenizer

    source = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(source, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    samples = [
        {name: np.array([getattr(tokens, field)], np.int64) for name, field in fields.items()}
        for tokens in tokenizer.encode_batch(passages(args.text.read_text(encoding="utf-8")))
    ]
    save_samples(file.with_suffix(""), samples)
    shutil.copyfile(hf_hub_download(source, "onnx/model.onnx"), file)


def deeplab_mobilenet(file: Path, args: argparse.Namespace) -> None:
    import deeplab

    export(deeplab.mobilenet(args.images), file, args.exporter == "dynamo", 17, "image", IMAGE, "logits")


def deeplab_resnet(depth: int, file: Path, args: argparse.Namespace) -> None:
    import deeplab

    export(deeplab.resnet(depth, args.images), file, args.exporter == "dynamo", 13, "image", IMAGE, "logits")


def timm_classifier(source: str, file: Path, args: argparse.Namespace) -> None:
    import timm

    export(timm.create_model(source, pretrained=True), file, args.exporter == "dynamo", 17, "image", IMAGE, "logits")


def detr(file: Path, args: argparse.Namespace) -> None:
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    model.register_forward_hook(lambda _module, _inputs, output: (output.logits, output.pred_boxes))
    export(model, file, args.exporter != "torchscript", 17, "pixel_values", IMAGE, "logits", "pred_boxes")


def yolov8n(size: int, file: Path, args: argparse.Namespace) -> None:
    import yolo

    shape = (1, 3, size, size)
    export(yolo.yolov8n(args.images, size), file, args.exporter == "dynamo", 17, "images", shape, "output0")


def ssdlite(file: Path, args: argparse.Namespace) -> None:
    import torch
    from ssdlite import SIZE, ssdlite

    image, outputs = torch.rand(1, 3, SIZE, SIZE), ["boxes", "scores", "labels"]
    torch.onnx.export(ssdlite(args.images), (image,), file, input_names=["images"], output_names=outputs, dynamo=False)


def vit(file: Path, args: argparse.Namespace) -> None:
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(model, file, args.exporter != "torchscript", 14, "pixel_values", IMAGE, "logits")


def recordings(folder: Path) -> list[NDArray[np.float32]]:
    """CMU Sphinx's test utterances, by several speakers but short, and then the longest of Asterisk's prompts."""
    from G722 import G722

    wav_header = 44
    clips = [np.fromfile(file, "<i2", offset=wav_header) for file in sorted(folder.rglob("*.wav"))]
    clips += [np.fromfile(file, "<i2") for file in sorted(folder.rglob("*.raw"))]
    # The menus of one application repeat each other's sentences, so take only its longest.
    prompts = {file.stem[:7]: file for file in sorted(folder.rglob("*-*.g722"), key=lambda file: file.stat().st_size)}
    longest = sorted(prompts.values(), key=lambda file: -file.stat().st_size)[: RECORDINGS - len(clips)]
    clips += [np.array(G722(SAMPLE_RATE, 64000).decode(file.read_bytes()), np.int16) for file in longest]
    if len(clips) != RECORDINGS:
        sys.exit(f"{folder} holds {len(clips)} recordings, not {RECORDINGS}; see the Makefile for what goes there")
    return [(clip / 32768).astype(np.float32) for clip in clips]


def whisper(file: Path, args: argparse.Namespace) -> None:
    from transformers import WhisperFeatureExtractor, WhisperModel

    source = "openai/whisper-tiny"
    extract = WhisperFeatureExtractor.from_pretrained(source)
    samples = [dict(extract(clip, sampling_rate=SAMPLE_RATE, return_tensors="np")) for clip in recordings(args.speech)]
    save_samples(file.with_suffix(""), samples)
    [(name, features)] = samples[0].items()
    encoder = WhisperModel.from_pretrained(source).encoder
    export(encoder, file, args.exporter != "torchscript", 17, name, features.shape, "last_hidden_state")


def silero(file: Path, args: argparse.Namespace) -> None:
    """The model is as its wheel has it. Each sample is a recording at some loudness, with pauses, as a step a row."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, SILERO], check=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            file.write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))
    step, context, longest = 512, 64, 8 * SAMPLE_RATE
    random, samples = np.random.default_rng(0), []
    for number, clip in enumerate(recordings(args.speech)):
        pause = np.zeros(SAMPLE_RATE // 2)
        sound = np.concatenate([pause, clip[:longest] * 10 ** (-(number // 2 % 4) / 2), pause])  # 0 to -30 dB
        sound = np.rint(32768 * sound + random.normal(0, 3, len(sound))) / 32768  # as a microphone gives it
        steps = np.lib.stride_tricks.sliding_window_view(np.pad(sound, (context, 0)), context + step)[::step]
        samples.append({"input": steps.astype(np.float32)})
    save_samples(file.with_suffix(""), samples)


# Each model's writer, and the flag that names its data. Writers import their own libraries, which are slow to load.
MODELS: dict[str, tuple[Callable[[Path, argparse.Namespace], None], str | None]] = {
    "minilm": (minilm, "text"),
    "deeplabv3_mobilenetv3": (deeplab_mobilenet, "images"),
    "deeplabv3_resnet50": (partial(deeplab_resnet, 50), "images"),
    "deeplabv3_resnet101": (partial(deeplab_resnet, 101), "images"),
    "resnet18": (partial(timm_classifier, "resnet18.a1_in1k"), None),
    "mobilenetv2": (partial(timm_classifier, "mobilenetv2_100.ra_in1k"), None),
    "efficientnet_b0": (partial(timm_classifier, "efficientnet_b0.ra_in1k"), None),
    "detr": (detr, None),
    "yolov8n": (partial(yolov8n, 224), "images"),
    "yolov8n_320": (partial(yolov8n, 320), "images"),
    "ssdlite": (ssdlite, "images"),
    "silero": (silero, "speech"),
    "vit": (vit, None),
    "whisper": (whisper, "speech"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], help="default: dynamo for the transformers")
    parser.add_argument("--images", type=Path, metavar="DIR", help="photographs that the stand-ins are fitted on")
    parser.add_argument("--text", type=Path, metavar="FILE", help="WikiText, for minilm")
    parser.add_argument(
        "--speech", type=Path, metavar="DIR", help="the unpacked Debian packages, for whisper and silero"
    )
    args = parser.parse_args()
    write, data = MODELS[args.name]
    if data and not ((path := getattr(args, data)) and path.exists()):
        parser.error(f"{args.name} needs --{data}" + (f", and there is no {path}" if path else ""))

    args.out_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out_dir, prefix=".") as draft:
        model = Path(draft, f"{args.name}.onnx")
        write(model, args)
        # The model goes last, since make takes it for the whole.
        for made in sorted(Path(draft).iterdir(), key=lambda path: path == model):
            if made.is_dir():
                shutil.rmtree(args.out_dir / made.name, ignore_errors=True)
            made.replace(args.out_dir / made.name)


if __name__ == "__main__":
    main()
