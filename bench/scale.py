"""Measure how the CPU time and the memory of each command grow with a model's nodes, on graphs of several forms.

Exits 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

HEXANE = Path(__file__).parents[1] / "build/hexane"
SHAPE = (1, 4, 4, 4)
SAMPLES = 8

# For ten times the nodes: at most so many times the CPU time, and so many bytes a node (2 GB for 50,000).
MOST_GROWTH = 13
MOST_BYTES = 40_000


class Graph:
    """A model under construction, whose input is "x"."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], f"n{len(self.nodes)}", **attributes))
        return output

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def noise(self, *shape: int) -> Any:
        return self.random.standard_normal(shape, np.float32)

    def rotation(self) -> Any:
        """Weights under which values neither die out nor blow up."""
        return np.linalg.qr(self.noise(4, 4))[0]

    def rounded(self, x: str) -> str:
        encoding = [self.constant(np.float32(1 / 32)), self.constant(np.uint8(128))]
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *encoding), *encoding)


def pointwise(graph: Graph, x: str) -> str:
    return graph.add("Tanh", graph.add("Add", x, "x"))


def convolutions(graph: Graph, x: str) -> str:
    weights = np.eye(4, dtype=np.float32)[:, :, None, None] + graph.noise(4, 4, 1, 1) / 1000
    return graph.add("Relu", graph.add("Conv", x, weights, graph.noise(4) / 1000))


def matmuls(graph: Graph, x: str) -> str:
    return graph.add("Tanh", graph.add("Add", graph.add("MatMul", x, graph.rotation()), graph.noise(4) / 100))


def residual(graph: Graph, x: str) -> str:
    inner = graph.add("Relu", graph.add("Conv", x, graph.noise(4, 4, 3, 3) / 6, pads=[1] * 4))
    return graph.add("Add", x, graph.add("Conv", inner, graph.noise(4, 4, 1, 1) / 1000))


def branches(graph: Graph, _: str) -> str:
    """`write_model` joins these."""
    return graph.add("Relu", graph.add("Conv", "x", graph.rotation()[:, :, None, None]))


def moves(graph: Graph, x: str) -> str:
    x = graph.add("Transpose", graph.add("Reshape", x, [4, 16]), perm=[1, 0])
    return graph.add("Transpose", graph.add("Reshape", x, SHAPE), perm=[0, 1, 3, 2])


def qdq(graph: Graph, x: str) -> str:
    weights = graph.add("DequantizeLinear", np.int8(graph.rotation() * 127), np.float32(1 / 127), np.int8(0))
    return graph.rounded(graph.add("MatMul", graph.rounded(x) if x == "x" else x, weights))


def fallbacks(graph: Graph, x: str) -> str:
    """The NPU and the CPU take turns."""
    return graph.add("LRN", graph.add("MatMul", x, graph.rotation()), size=3)


FORMS: dict[str, Callable[[Graph, str], str]] = {
    form.__name__: form for form in (pointwise, convolutions, matmuls, residual, branches, moves, qdq, fallbacks)
}


def write_model(folder: Path, form: str, nodes: int) -> None:
    """Writes model.onnx, with the form's block repeated up to so many nodes, and samples in calib/."""
    graph, results = Graph(), ["x"]
    while len(graph.nodes) < nodes:
        results.append(FORMS[form](graph, results[-1]))
    output = graph.add("Concat", *results, axis=1) if form == "branches" else results[-1]
    ports = (
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, SHAPE)],
        [helper.make_empty_tensor_value_info(output)],
    )
    proto = helper.make_graph(graph.nodes, form, *ports, graph.constants)
    (folder / "calib").mkdir(parents=True)
    onnx.save(
        helper.make_model(proto, opset_imports=[helper.make_opsetid("", 19)], ir_version=10), folder / "model.onnx"
    )
    for sample in range(SAMPLES):
        np.save(folder / f"calib/{sample}.npy", graph.noise(*SHAPE))


class Cost(NamedTuple):
    cpu_seconds: float
    peak_bytes: int
    status: int
    errors: str


def cost_of(*command: object, folder: Path | None = None) -> Cost:
    """Through a small process, since a child's peak memory starts at its parent's."""
    parent = (
        "import os, subprocess, sys\n"
        "_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)\n"
        "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, os.waitstatus_to_exitcode(status))"
    )
    arguments = [sys.executable, "-c", parent, *map(str, command)]
    result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    seconds, kilobytes, status = result.stdout.split()
    return Cost(float(seconds), int(kilobytes) * 1024, int(status), result.stderr)


COMPILE = "compile model.onnx --soc SA8295 --calib calib"
COMMANDS = {
    "8a8w": f"{COMPILE} --quant 8a8w -o model.hxn",
    "inspect": "inspect model.hxn --nodes",
    "run": "run model.hxn calib/0.npy --device host",
    "compare": "compare model.onnx model.hxn calib/0.npy --device host --min-sqnr 0",
    # The default target. Once it is named, a model that cannot reach it still compiles.
    "auto": f"{COMPILE} --target-sqnr 35 -o auto.hxn",
    "cpu": f"{COMPILE} --engine cpu -o cpu.hxn",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexane", type=Path, default=HEXANE)
    parser.add_argument(
        "--nodes", type=int, default=5000, help="in the smaller model; the larger has ten times as many"
    )
    parser.add_argument("--form", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--command", nargs="+", choices=COMMANDS, default=["8a8w"], help="8a8w makes the package")
    args = parser.parse_args()
    sizes = (args.nodes, 10 * args.nodes)

    print(f"| Form | Command | {sizes[0]:,} nodes | {sizes[1]:,} nodes | Times the CPU (target) | KB a node (target) |")
    print("|---|---|--:|--:|--:|--:|")
    missed = False
    for form in args.form:
        with tempfile.TemporaryDirectory() as temporary:
            folders = [Path(temporary, str(size)) for size in sizes]
            for folder, size in zip(folders, sizes, strict=True):
                write_model(folder, form, size)
            for name in args.command:
                small, large = (cost_of(args.hexane.resolve(), *COMMANDS[name].split(), folder=at) for at in folders)
                if small.status != 0 or large.status != 0:
                    sys.exit(f"{form}, {name}: {small.errors if small.status != 0 else large.errors}")
                figures = [
                    (large.cpu_seconds / small.cpu_seconds, MOST_GROWTH),
                    (large.peak_bytes / sizes[1] / 1000, MOST_BYTES // 1000),
                ]
                cells = [f"{cost.cpu_seconds:.1f} s, {cost.peak_bytes / 1e6:.0f} MB" for cost in (small, large)]
                cells += [f"{value:.1f} ({most}){', missed' * (value > most)}" for value, most in figures]
                missed |= any(value > most for value, most in figures)
                print(f"| {form} | {name} | {' | '.join(cells)} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
