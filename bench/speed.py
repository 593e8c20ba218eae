"""Count the packets and bytes of kernels and real models, and put the tables and the chart into the manual.

Exits 1 if a target is missed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

import decoding
import instrument
from figures import Figure, table
from language_qnn import QnnBench
from models import MODELS
from perception import Perception

ROOT = Path(__file__).parents[1]
CHIPS = ("SA8295", "SA8797")  # v68 and v81
DECODE, PREFILL = ("-d", 256, "-p", 0, "-n", 1), ("-p", 128, "-n", 0)
CALIBRATION_IMAGES = 8
# A coarse head skips most of the head's arithmetic, which would flatter a rate.
WHOLE_HEAD = ("--coarse-head", "off")
PAGES = {
    "performance.md": ["defaults", "vision", "perception", "rates", "memory", "threads", "scaling"],
    "decoding.md": ["decoding", "families", "quality", "compiling"],
}


@dataclass
class Row:
    work: str
    rates: list[float]  # for each chip
    target: float
    ceiling: int
    peer: str = ""
    peer_rate: float = 0

    @property
    def missed(self) -> bool:
        return min(self.rates) < self.target


def chart(rows: list[Row]) -> str:
    left, scale, pitch = 310, 1.75, 34

    def bar(y: int, height: int, value: float, colour: str) -> str:
        return f'<rect x="{left}" y="{y}" width="{value * scale:.0f}" height="{height}" fill="{colour}"/>'

    def text(x: float, y: int, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'

    parts = [
        text(left, 20, "Useful MACs per packet on v68: Hexane in blue, the best peer in orange, the ceiling in grey")
    ]
    for y, row in zip(range(34, 34 + pitch * len(rows), pitch), rows, strict=True):
        parts += [bar(y, 26, row.ceiling, "#e3e6ea"), bar(y, 16, row.rates[0], "#1f6fc5")]
        parts += [bar(y + 17, 9, row.peer_rate, "#e8912d"), text(left - 8, y + 17, row.work, 'text-anchor="end"')]
        parts.append(
            text(left + row.rates[0] * scale - 4, y + 12, f"{row.rates[0]:.0f}", 'text-anchor="end" fill="white"')
        )
    size = f'width="820" height="{pitch * len(rows) + 40}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.misses: list[str] = []
        self.package, self.measure = cache(self.compile), cache(self.bench)
        self.perception = Perception(self.hexane, args.models, args.imagenet, folder)

    def hexane(self, *command: object, **variables: str) -> Any:
        words = [self.args.build / "hexane", *map(str, command), "--json"]
        result = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
        return json.loads(result.stdout) if result.returncode == 0 else sys.exit(result.stderr)

    def compile(self, name: str, *flags: object) -> Path:
        """A model of the accuracy benchmark, or a language model."""
        source, package = self.args.models / "llm" / name, Path(tempfile.mkdtemp(dir=self.folder), f"{name}.hxn")
        if name in MODELS:
            images = sorted((self.args.imagenet / "calib").iterdir())[:CALIBRATION_IMAGES]
            source, (mean, std) = self.args.models / f"{name}.onnx", MODELS[name].normalisation or ("0", "1")
            flags = (*flags, "--mean", mean, "--std", std, *(f"--calib={image}" for image in images))
        self.hexane("compile", source, "--soc", ",".join(CHIPS), "-o", package, *flags)
        return package

    def convolution(self, channels: int, size: int, groups: int) -> Path:
        """3x3, between two layers that keep its input and output in VTCM, as in a network."""
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 19]>
            g (float[1, 4, {size}, {size}] x) => (float[1, {channels}, 1, 1] y) {{
                wide = Conv(x, widening)
                [measured] mixed = Conv<pads = [1, 1, 1, 1], group = {groups}>(wide, weights)
                y = GlobalMaxPool(mixed) }}""")
        random, stem = np.random.default_rng(0), self.folder / f"{channels}x{size}x{groups}"
        for name, shape in [("widening", (channels, 4, 1, 1)), ("weights", (channels, channels // groups, 3, 3))]:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
            )
        onnx.save(model, f"{stem}.onnx")
        np.save(f"{stem}.npy", random.standard_normal((1, 4, size, size), np.float32))
        flags = ["--soc", ",".join(CHIPS), "--quant", "8a8w", "--calib", f"{stem}.npy", "-o", f"{stem}.hxn"]
        self.hexane("compile", f"{stem}.onnx", *flags)
        return Path(f"{stem}.hxn")

    def bench(self, package: Path, chip: str, *flags: object, **variables: str) -> Any:
        return self.hexane("bench", package, "--device", "sim", "--soc", chip, "--threads", 4, *flags, **variables)

    def rates(self, package: Path, *flags: object, of: Callable[[Any], bool] | None = None) -> list[float]:
        """Of whole calls, or of the chosen nodes."""
        results = [self.measure(package, chip, *flags) for chip in CHIPS]
        parts = [list(filter(of, result["ops"])) if of else [result] for result in results]
        return [sum(op["macs"] for op in ops) / sum(op["packets"] for op in ops) for ops in parts]

    def rows(self) -> Iterator[Row]:
        resnet, qwen = self.package("resnet50", "--quant", "8a8w"), self.package(*decoding.QWEN3, *WHOLE_HEAD)
        graph = onnx.load(self.args.models / "resnet50.onnx").graph
        small = {weights.name for weights in graph.initializer if weights.dims[2:] == [3, 3]}
        layers = {node.name for node in graph.node if small & set(node.input)}
        rates = self.rates(resnet, of=lambda op: op["name"] in layers)
        yield Row("ResNet-50's 3x3 layers, 8a8w", rates, 220, 256, "Hexagon NN's inner loop", 256)
        for channels, size, target in [(32, 112, 48), (144, 56, 48), (192, 28, 48), (576, 14, 44.3)]:
            rates = self.rates(self.convolution(channels, size, channels), of=lambda op: op["name"] == "measured")
            yield Row(f"Depthwise 3x3, {channels}x{size}x{size}", rates, target, 192, "Hexagon NN's inner loop", 44.3)
        rates = self.rates(qwen, *DECODE, of=lambda op: op["name"].endswith("_proj"))
        yield Row("Q4_0, one row: Qwen3's projections", rates, 150, 256, "MNN", 41.0)
        rates = self.rates(qwen, *DECODE, of=lambda op: op["name"] == "lm_head")
        yield Row("Q8_0, one row: Qwen3's head", rates, 100, 128, "llama.cpp", 53.9)
        yield Row("ResNet-50, 8a8w", self.rates(resnet), 190, 256)
        yield Row(
            "DeepLabV3-ResNet101, 8a8w", self.rates(self.package("deeplabv3_resnet101", "--quant", "8a8w")), 190, 256
        )
        yield Row("ViT-B/16, 16a8w", self.rates(self.package("vit", "--quant", "16a8w")), 90, 128)
        for title, package, targets in [
            ("Qwen3-0.6B q4", qwen, (110, 150)),
            ("SmolLM2-135M Q4_0", self.package("smollm2-q4_0.gguf", *WHOLE_HEAD), (90, 120)),
        ]:
            yield Row(f"{title}, decode at position 256", self.rates(package, *DECODE), targets[0], 256)
            yield Row(
                f"{title}, prefill of 128", self.rates(package, *PREFILL), targets[1], 256, "llama.cpp's product", 58.5
            )

    def defaults_table(self) -> str:
        rows: list[list[object]] = []
        for title, package in [
            ("SmolLM2-135M", self.package("smollm2")),
            ("SmolLM2-360M", self.package("smollm2-360m")),
            ("Qwen3-0.6B", self.package("qwen3")),
            ("The same with `--quant q4`", self.package(*decoding.QWEN3)),
            ("Granite 4.0 350M", self.package("granite4")),
            *(
                (f"{title} with `--quant q4`", self.package(name, *decoding.PLAIN_Q4))
                for title, name in decoding.STAND_INS.items()
            ),
        ]:
            result = self.measure(package, CHIPS[0], *DECODE)
            recipe = self.hexane("inspect", package)["options"]["quant"]
            figures = result["ddr_read_bytes"] / 1e6, result["packets"] / 1e6, result["estimated_milliseconds"]
            rows.append([title, f"`{recipe}`", *(f"{figure:.1f}" for figure in figures), result["bound"]])
        return table(["A token of", "Recipe", "MB read", "Million packets", "Estimated ms", "Bound by"], *rows)

    def vision_table(self) -> str:
        rows: list[list[object]] = []
        for packets, sqnr, more in self.perception.defaults():
            self.misses += [figure.work for figure in (packets, sqnr) if figure.missed]
            rows.append([*packets.cells(), more[0], sqnr.cells()[1], more[1]])
        return table(["Model", "Million packets", "Target", "Estimated ms", "SQNR", "Result"], *rows)

    def perception_table(self) -> str:
        return self.table_of(self.perception.others())

    def rates_table(self) -> str:
        rows = list(self.rows())
        self.misses += [f"{row.work} is under {row.target}" for row in rows if row.missed]
        (self.args.docs / "speed.svg").write_text(chart(rows))
        cells: list[list[object]] = [
            [row.work, *(f"{rate:.1f}" for rate in row.rates), f"{row.target}{', missed' * row.missed}",
             row.ceiling, row.peer and f"{row.peer}: {row.peer_rate}"]
            for row in rows
        ]  # fmt: skip
        return table(["Work", "v68", "v81", "Target", "Ceiling", "Peer"], *cells)

    def memory_table(self) -> str:
        counters = instrument.build(self.args.build, Path(tempfile.mkdtemp(dir=self.folder)))
        resnet, qwen = self.package("resnet50", "--quant", "8a8w"), self.package(*decoding.QWEN3)
        summary = self.hexane("inspect", qwen)
        memory, context = summary["targets"][0]["memory_bytes"], summary["language_model"]["context"]
        least = sum(op["ddr_read_bytes"] for op in self.measure(qwen, CHIPS[0], *DECODE)["ops"] if op["type"] == "Gemm")
        least += memory["cache"] * (DECODE[1] + 1) / context
        rows: list[list[object]] = []
        for title, package, flags in [("ResNet-50", resnet, ()), ("Qwen3-0.6B q4, decode", qwen, DECODE)]:
            plain = self.measure(package, CHIPS[0], *flags)
            results = [self.bench(package, CHIPS[0], *flags, HEXANE_LIBRARY_DIR=str(folder)) for folder in counters]
            read, unfetched = (sum(op["packets"] for op in result["ops"]) for result in results)
            sizes = [
                f"{plain['ddr_read_bytes'] / 1e6:.1f} MB",
                f"{read / 1e6:.1f} MB",
                f"{read / least:.3f}" if flags else "",
            ]
            rows.append([title, f"{plain['busiest_share']:.1%}", *sizes, f"{unfetched / read:.1%}"])
            if plain["busiest_share"] > 0.28 or unfetched > 0.05 * read or (flags and read > 1.05 * least):
                self.misses.append(f"{title} is unbalanced, reads too much, or prefetches too little")
        heads = ["Busiest thread", "DDR, as `bench` has it", "DDR, counted", "Over weights and cache", "Not prefetched"]
        return table(["Work", *heads], *rows)

    def threads_table(self) -> str:
        rows: list[list[object]] = []
        for title, model in [("Qwen3-0.6B q4", decoding.QWEN3), ("SmolLM2-135M Q4_0", ("smollm2-q4_0.gguf",))]:
            for phase, flags in [("decode", DECODE), ("prefill", PREFILL)]:
                rows.append([f"{title}, {phase}"])
                for threads in (4, 6, 8):
                    result = self.hexane("bench", self.package(*model), "--device", "sim", "--threads", threads, *flags)
                    products = [op for op in result["ops"] if op["type"] == "Gemm"]
                    busiest = sum(op["busiest_share"] * op["packets"] for op in products)
                    shares = result["busiest_share"], busiest / sum(op["packets"] for op in products)
                    rows[-1].append("{:.2f} ({:.2f})".format(*(threads * share for share in shares)))
        return table(["Work", "4 threads", "6 threads", "8 threads"], *rows)

    def targets_table(self, part: str) -> str:
        folder, models = Path(tempfile.mkdtemp(dir=self.folder)), self.args.models
        language = QnnBench(self.args.build / "hexane", models / "llm", models / "llama", self.args.text, folder)
        return self.table_of(getattr(decoding, part)(language))

    def table_of(self, figures: list[Figure]) -> str:
        self.misses += [figure.work for figure in figures if figure.missed]
        return table(["Work", "Measured", "Target"], *(figure.cells() for figure in figures))

    def scaling_table(self) -> str:
        small, large = (self.measure(self.convolution(64, size, 1), CHIPS[0]) for size in (56, 177))
        long = self.package("smollm2-q4_0.gguf", "--max-seq-len", 4096)
        near, far = (self.measure(long, CHIPS[0], "-d", depth, *DECODE[2:]) for depth in (255, 2559))
        attention = [[op for op in result["ops"] if op["type"] == "Attention"] for result in (near, far)]
        rows: list[list[object]] = []
        for title, before, after in [
            ("64 channels of 3x3, from 56x56 to 177x177", [small], [large]),
            ("SmolLM2's attention, from 256 positions to 2,560", attention[0], attention[1]),
        ]:
            macs, packets = (
                sum(op[key] for op in after) / sum(op[key] for op in before) for key in ("macs", "packets")
            )
            rows.append([title, f"{macs:.2f}", f"{packets:.2f}"])
            if packets > 1.02 * macs:
                self.misses.append(f"{title}: packets grow faster than MACs")
        return table(["Work", "Times the MACs", "Times the packets"], *rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    pages = {part: page for page, parts in PAGES.items() for part in parts}
    parser.add_argument("parts", nargs="*", default=list(pages), help=f"some of {', '.join(pages)}; default: all")
    parser.add_argument("--models", type=Path, required=True, metavar="DIR", help="as `make bench` fills it")
    parser.add_argument("--imagenet", type=Path, required=True, metavar="DIR", help="with calib/")
    parser.add_argument("--text", type=Path, required=True, help="its second half is scored")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIR")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", metavar="DIR")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(pages):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        for part in args.parts:
            page = args.docs / pages[part]
            text = bench.targets_table(part) if page.name == "decoding.md" else getattr(bench, f"{part}_table")()
            print(text, flush=True)
            page.write_text(re.sub(rf"(?<=<!-- {part} -->\n)(\|.*\n)*", text, page.read_text()))
    sys.exit("\n".join(f"Missed: {miss}" for miss in bench.misses) or 0)


if __name__ == "__main__":
    main()
