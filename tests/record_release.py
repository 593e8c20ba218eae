"""Records packages of this build, with inputs and its answers to them, in tests/released/NAME."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from decoders import Decoder
from harness import Net, Project, hexane, hexane_json

RELEASED = Path(__file__).parent / "released"
DEVICES = ["sim", "host"]
PROMPT = ["--raw", "--prompt", "on the on the on", "--temperature", 0, "-n", 8]


def convolutional(net):
    x = net.Relu(net.Conv(net.input(1, 3, 20, 20), net.weights(8, 3, 3, 3), net.normal(8), pads=[1] * 4))
    x = net.Relu(net.Conv(x, net.weights(8, 1, 3, 3), pads=[1] * 4, group=8))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.Relu(net.Add(x, net.Conv(x, net.weights(8, 4, 3, 3), pads=[2] * 4, dilations=[2, 2], group=2)))
    x = net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    pooled = net.Flatten(net.Add(net.GlobalAveragePool(x), net.GlobalMaxPool(x)))
    larger = net.Resize(x, "", np.float32([1, 1, 2, 2]), mode="linear", output="map")
    return [larger, net.Gemm(net.Tanh(pooled), net.weights(10, 8), net.normal(10), transB=1, output="logits")]


def attentive(net):
    rows = net.Gather(net.normal(11, 16), net.input(1, 9, name="ids", dtype=np.int64))
    x = net.LayerNormalization(net.Add(rows, net.input(1, 9, 16)), net.normal(16))
    keys = net.Transpose(net.MatMul(x, net.weights(16, 16)), perm=[0, 2, 1])
    x = net.Add(x, net.Tanh(net.MatMul(net.Softmax(net.MatMul(x, keys)), x)))
    x = net.AveragePool(net.Concat(x, net.Gather(x, [5, 1, 7], axis=1), axis=1), kernel_shape=[3], strides=[2])
    return [
        net.ReduceMax(x, [2], output="most"),
        net.ReduceMean(x, [1], output="mean"),
        net.ArgMax(x, axis=2, output="best"),
    ]


def arithmetic(net):
    a, b = net.input(1, 4, 6, 6), net.input(1, 4, 6, 6, name="other")
    positive = net.Exp(b)
    return [
        net.Mul(net.Max(a, b), net.Min(a, b), output="product"),
        net.Div(a, positive, output="quotient"),
        net.Where(net.Greater(a, b), net.PRelu(a, net.normal(4, 1, 1)), net.Sqrt(positive), output="chosen"),
        net.Pad(net.Transpose(a, perm=[0, 3, 1, 2]), [0, 0, 1, 1] * 2, output="moved"),
    ]


def interrupted(net):
    """Neither NPU engine has Det."""
    x = net.Det(net.Conv(net.input(1, 3, 4, 4), net.weights(8, 3, 2, 2)))
    return [net.Gemm(x, net.weights(5, 8), transB=1, output="y")]


def mobile(net):
    x = net.HardSwish(net.Conv(net.input(1, 3, 20, 20), net.weights(8, 3, 3, 3), pads=[1] * 4))
    x = net.Conv(x, net.weights(8, 1, 5, 5), pads=[2] * 4, strides=[2, 2], group=8)
    gates = net.Sigmoid(net.Conv(net.GlobalAveragePool(x), net.weights(32, 8, 1, 1)))
    x = net.Mul(net.Conv(x, net.weights(32, 8, 1, 1)), gates)
    return [net.Conv(net.DepthToSpace(x, blocksize=2, mode="CRD"), net.weights(4, 8, 1, 1), output="map")]


def detecting(net):
    scores = net.TopK(net.input(1, 200), [8])
    net.nodes[-1].output.append("places")
    cells = net.Tile(net.Unsqueeze(net.Div("places", np.int64(10)), [2]), [1, 1, 4])
    boxes = net.GatherElements(net.input(1, 20, 4, name="boxes"), cells, axis=1)
    table = net.ScatterElements("boxes", cells, net.CumSum(boxes, np.int64(1)), axis=1, reduction="add")
    grid = net.Tanh(net.Reshape(boxes, [1, 4, 4, 2]))
    return [
        net.GridSample(net.Reshape(table, [1, 4, 4, 5]), grid, output="sampled"),
        net.NonMaxSuppression(boxes, net.Unsqueeze(scores, [1]), [4], np.float32([0.5]), output="kept"),
    ]


def recurrent(net):
    x, weights = net.input(4, 1, 16), [net.weights(48, 16)[None] for _ in "wr"]
    steps = net.GRU(x, *weights, "", "", net.input(1, 1, 16, name="state"), hidden_size=16, output="steps")
    net.nodes[-1].output.append("next")
    del net.shapes["state"]
    return [steps, "next"]


NETWORKS = {
    "hvx-8a8w": (convolutional, ["--quant", "8a8w"]),
    "hvx-16a16w": (convolutional, ["--quant", "16a16w"]),
    "hvx-attention": (attentive, ["--quant", "16a8w"]),
    "hvx-arithmetic": (arithmetic, ["--quant", "16a8w"]),
    "hvx-fallback": (interrupted, ["--quant", "16a8w"]),
    "hvx-camera": (mobile, ["--quant", "16a8w", "--camera", "nv12:48x32", "--mean", 0.4, "--std", 0.15]),
    "hvx-detector": (detecting, ["--quant", "16a8w"]),
    "hvx-stream": (recurrent, ["--quant", "16a8w", "--state", "next:state"]),
    "cpu": (attentive, ["--engine", "cpu"]),
    "qnn-8a8w": (convolutional, ["--engine", "qnn", "--quant", "8a8w"]),
    "qnn-fallback": (interrupted, ["--engine", "qnn", "--quant", "16a8w"]),
}
LANGUAGE_MODELS = {
    "hvx-q4": ("qwen3", ["--quant", "q4", "--model-mode", "lookahead"]),
    "hvx-q8": ("qwen2", ["--quant", "q8", "--group-size", 64, "--model-mode", "hybrid"]),
    "hvx-coarse": ("qwen3", ["--quant", "q8", "--coarse-head", "on"]),
    "qnn-language": ("qwen3", ["--engine", "qnn"]),
}


def outputs_of(package, sample, device):
    with tempfile.TemporaryDirectory() as folder:
        hexane("run", package, sample, "--device", device, "-o", folder)
        return {file.stem: np.load(file) for file in Path(folder, "Result_0").glob("*.npy")}


def reply_of(package, device):
    return np.array(hexane_json("chat", package, *PROMPT, "--device", device)["tokens"])


def record_network(package, build, flags, scratch):
    outputs = build(net := Net())
    samples = [net.sample() for _ in range(17)]
    for sample in samples:
        if "ids" in sample:
            sample["ids"] = net.random.integers(0, 11, sample["ids"].shape)
    unseen = samples.pop()
    if "--camera" in flags:
        unseen = {"x.frame": net.random.integers(0, 256, (48, 48), np.uint8)}
    np.savez(package.with_suffix(".input.npz"), **unseen)
    project = Project(scratch, net, *outputs, samples=samples)
    project.package = package
    project.compile(*flags)
    for device in DEVICES:
        np.savez(
            package.with_suffix(f".{device}.npz"), **outputs_of(package, package.with_suffix(".input.npz"), device)
        )


def record_language_model(package, family, flags, scratch):
    source = Decoder(family, layers=1, hidden=64, heads=2, kv_heads=1).save(scratch / "source")
    hexane("compile", source, "--soc", "SA8295", "--prefill-ar-len", 8, "--max-seq-len", 32, "-o", package, *flags)
    np.save(tokens := package.with_suffix(".input.npy"), np.random.default_rng(0).integers(0, Decoder.vocabulary, 9))
    for device in DEVICES:
        answers = outputs_of(package, tokens, device) | {"reply": reply_of(package, device)}
        np.savez(package.with_suffix(f".{device}.npz"), **answers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", metavar="NAME", help="the release's version or commit")
    folder = RELEASED / parser.parse_args().name
    folder.mkdir()
    for record, cases in [(record_network, NETWORKS), (record_language_model, LANGUAGE_MODELS)]:
        for name, case in cases.items():
            with tempfile.TemporaryDirectory() as scratch:
                record(folder / f"{name}.hxn", *case, Path(scratch))


if __name__ == "__main__":
    main()
