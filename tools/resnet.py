"""Write a trained ResNet from huggingface.co as OUT_DIR/<name>.onnx, with its classes in OUT_DIR/labels.txt.

The graph is built from the model's configuration and weights, so that the demo needs no PyTorch. Batch normalisation
is left unfolded, since folding it is the compiler's job.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, checker, helper, numpy_helper
from safetensors.numpy import load_file

OPSET = 17
IR_VERSION = 8  # The onnx package defaults to its newest, which an older ONNX Runtime refuses.


class Builder:
    """Collects nodes and the weights that they use. A node and its output share a name."""

    def __init__(self, weights: dict[str, NDArray[np.float32]]) -> None:
        self.weights = weights
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []

    def node(self, op: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def parameters(self, module: str, *names: str) -> list[str]:
        keys = [f"{module}.{name}" for name in names]
        self.initializers += [numpy_helper.from_array(self.weights[key], key) for key in keys]
        return keys

    def conv_norm(self, name: str, module: str, x: str, stride: int) -> str:
        [weight] = self.parameters(f"{module}.convolution", "weight")
        size = self.weights[weight].shape[-1]
        x = self.node("Conv", name, x, weight, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)
        norm = self.parameters(f"{module}.normalization", "weight", "bias", "running_mean", "running_var")
        return self.node("BatchNormalization", f"{name}.norm", x, *norm)

    def block(self, name: str, module: str, x: str, strides: list[int]) -> str:
        y = x
        for i, stride in enumerate(strides):
            if i > 0:
                y = self.node("Relu", f"{y.removesuffix('.norm')}.relu", y)
            y = self.conv_norm(f"{name}.conv{i + 1}", f"{module}.layer.{i}", y, stride)
        if f"{module}.shortcut.convolution.weight" in self.weights:
            x = self.conv_norm(f"{name}.shortcut", f"{module}.shortcut", x, max(strides))
        return self.node("Relu", f"{name}.relu", self.node("Add", f"{name}.add", y, x))


def block_strides(config: dict[str, Any], stage: int, block: int) -> list[int]:
    """The stride of each convolution on a block's main path."""
    stride = 2 if block == 0 and (stage > 0 or config.get("downsample_in_first_stage")) else 1
    if config["layer_type"] == "basic":
        return [stride, 1]
    return [stride, 1, 1] if config.get("downsample_in_bottleneck") else [1, stride, 1]


def resnet(name: str, config: dict[str, Any], weights: dict[str, NDArray[np.float32]]) -> ModelProto:
    b = Builder(weights)
    x = b.conv_norm("stem.conv", "resnet.embedder.embedder", "image", stride=2)
    x = b.node("Relu", "stem.relu", x)
    x = b.node("MaxPool", "stem.pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(config["depths"]):
        for block in range(depth):
            module = f"resnet.encoder.stages.{stage}.layers.{block}"
            x = b.block(f"stage{stage + 1}.block{block + 1}", module, x, block_strides(config, stage, block))
    x = b.node("GlobalAveragePool", "head.pool", x)
    x = b.node("Flatten", "head.flatten", x)
    b.node("Gemm", "logits", x, *b.parameters("classifier.1", "weight", "bias"), transB=1)

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, len(config["id2label"])])
    graph = helper.make_graph(b.nodes, name, [image], [logits], b.initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    checker.check_model(model, full_check=True)
    return model


def write(path: Path, data: bytes) -> None:
    """Never leaves half a file, which make would take for a finished one."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("--model", default="microsoft/resnet-50", help="default: %(default)s, as resnet50.onnx")
    args = parser.parse_args()

    config = json.loads(Path(hf_hub_download(args.model, "config.json")).read_bytes())
    if (config.get("model_type"), config.get("hidden_act")) != ("resnet", "relu"):
        sys.exit(f"{args.model} is not a ResNet with ReLU in the format of transformers; try microsoft/resnet-50")
    name = args.model.rpartition("/")[2].replace("-", "")
    model = resnet(name, config, load_file(hf_hub_download(args.model, "model.safetensors")))
    labels = config["id2label"]

    args.out_dir.mkdir(parents=True, exist_ok=True)
    write(args.out_dir / "labels.txt", "".join(f"{labels[str(i)]}\n" for i in range(len(labels))).encode())
    write(args.out_dir / f"{name}.onnx", model.SerializeToString())


if __name__ == "__main__":
    main()
