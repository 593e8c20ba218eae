"""Measure language models on the hvx engine, against llama.cpp and transformers.

Prints the tables of docs/language-models.md, and exits 1 if a target is missed. It needs PyTorch and transformers.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from figures import Figure

CHIPS = ["SA8295", "SM8450", "SM8550", "SM8650", "SM8750", "SA8797"]  # One for each skel.
MODES = ["kv", "hybrid", "lookahead"]
CHUNKS = 20
QUESTION = "What is the capital of France?"
TASK = "Repeat this three times: the quick brown fox jumps over the lazy dog."


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def sqnr(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    return float(10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2)))


def report(figures: list[Figure]) -> Iterator[str]:
    for figure in figures:
        row(*figure.cells())
        if figure.missed:
            yield f"{figure.work} is over {figure.most:g}{figure.unit}"


class Bench:
    """Each part prints its rows, and yields the targets that it misses."""

    def __init__(self, program: Path, models: Path, llama: Path, text_file: Path, folder: Path) -> None:
        self.program, self.models, self.llama, self.folder = program, models, llama, folder
        text = text_file.read_bytes()
        middle = text.index(b"\n", len(text) // 2) + 1
        self.calibration, self.scored = folder / "first.txt", folder / "second.txt"
        self.calibration.write_bytes(text[:middle])
        self.scored.write_bytes(text[middle:])
        self.costs: dict[Path, tuple[float, int]] = {}
        self.package = cache(self.compile)

    def hexane(self, *command: object) -> Any:
        return json.loads(subprocess.check_output([self.program, *map(str, command), "--json"]))

    def compile(self, model: str, *flags: object, soc: str = "SA8295") -> Path:
        package, start = self.folder / f"{len(self.costs)}.hxn", time.monotonic()
        source = model if "/" in model else self.models / model
        command = [self.program, "compile", source, "--soc", soc, "-o", package, *map(str, flags)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{model} did not compile")
        self.costs[package] = time.monotonic() - start, usage.ru_maxrss * 1024
        return package

    def logits(self, package: Path, tokens: list[int], *flags: object) -> NDArray[np.float32]:
        np.save(self.folder / "tokens.npy", tokens)
        self.hexane("run", package, self.folder / "tokens.npy", "-o", self.folder, *flags)
        result: NDArray[np.float32] = np.load(self.folder / "Result_0/logits.npy")
        return result

    def chat(self, package: Path, prompt: str, *flags: object) -> Any:
        return self.hexane("chat", package, "--prompt", prompt, "--temperature", 0, *flags)

    def peer_perplexity(self, model: str) -> float:
        """It takes minutes and does not depend on Hexane, so its log is kept beside the file."""
        file = self.models / model
        log = file.with_suffix(f".{CHUNKS}-{hashlib.sha256(self.scored.read_bytes()).hexdigest()[:16]}.log")
        if not log.exists() or log.stat().st_mtime < file.stat().st_mtime:
            command: list[str | Path] = [self.llama / "bin/llama-perplexity", "-m", file, "-f", self.scored]
            flags = ["-c", "512", "--chunks", f"{CHUNKS}"]
            log.write_bytes(subprocess.check_output([*command, *flags], stderr=subprocess.STDOUT))
        return float(re.findall(rb"PPL = ([\d.]+)", log.read_bytes())[-1])

    def own_perplexity(self, package: Path) -> float:
        return float(
            self.hexane("perplexity", package, self.scored, "--chunks", CHUNKS, "--device", "host")["perplexity"]
        )

    def compile_cost(self) -> Iterator[str]:
        for flags in ("--quant q4", "--quant q4 --calib none", "--quant q8"):
            package = self.package("qwen3", *flags.split())
            (seconds, memory), size = self.costs[package], package.stat().st_size
            row("Qwen3-0.6B", flags, f"{seconds:.0f} s", f"{memory / 1e9:.1f} GB", f"{size / 1e6:.0f} MB")
            if "q4" in flags and (seconds > 120 or memory > 4e9 or size > 450e6):
                yield f"with {flags}, Qwen3-0.6B must compile in 2 minutes and 4 GB, to 450 MB"
        yield from report(hvx_compile_time(self))
        if self.hexane("inspect", self.package("qwen3"))["targets"][0]["measured_sqnr"] < 20:
            yield "unasked, the stand-in for Qwen3-0.6B must get the bits for 20 dB"

    def perplexity(self) -> Iterator[str]:
        peers = {kind: self.peer_perplexity(f"smollm2-{kind}.gguf") for kind in ("f16", "q8_0", "q4_0")}
        for kind, value in peers.items():
            file = self.models / f"smollm2-{kind}.gguf"
            row(file.name, "llama.cpp", f"{file.stat().st_size:,}", f"{value:.3f}", "")
        yield from report(default_q4(self))
        for model, flags, calibrates, peer, limit in [
            ("smollm2-q8_0.gguf", "", False, "q8_0", 1.01),
            ("smollm2-q4_0.gguf", "", False, "q4_0", 1.01),
            ("smollm2", "--quant q8", False, "f16", 1.01),
            ("smollm2", "--quant q4 --calib none", False, "q4_0", np.inf),
            ("smollm2", "--quant q4", False, "q4_0", 1),
            ("smollm2", "--quant q4", True, "q4_0", 1),
        ]:
            package = self.package(model, *flags.split(), *[f"--calib={self.calibration}"] * calibrates)
            value, size = self.own_perplexity(package), package.stat().st_size
            title = f"Hexane {flags}" + f" --calib, in {self.costs[package][0]:.0f} s" * calibrates
            row(model, title, f"{size:,}", f"{value:.3f}", f"{value / peers[peer] - 1:+.2%} on {peer}")
            if not value <= limit * peers[peer]:
                yield f"{model}, {title}: the perplexity is over {limit} times llama.cpp's {peer}"
            if calibrates and size > (self.models / "smollm2-q4_0.gguf").stat().st_size:
                yield "calibrated q4 is larger than llama.cpp's Q4_0"

    def speed(self) -> Iterator[str]:
        """MACs per packet of the 4-bit products and of whole steps: four threads, and a reply after the prompt."""
        for model, flags, chip in [
            ("smollm2-q4_0.gguf", "", "SA8295"),
            ("smollm2-q4_0.gguf", "", "SA8797"),
            ("smollm2-q4_0.gguf", "--group-size 128", "SA8295"),
            ("qwen3", "--quant q4 --calib none", "SA8295"),
        ]:
            package = self.package(model, *flags.split())
            result = self.hexane("bench", package, "-p", 128, "-n", 2, "--soc", chip, "--threads", 4)
            cells = []
            for phase, least in [("decode", 110), ("prefill", 128)]:
                products = [op for op in result[phase]["ops"] if op["name"].endswith("_proj")]
                rate = sum(op["macs"] for op in products) / sum(op["packets"] for op in products)
                cells += [f"{rate:.0f}", f"{result[phase]['macs'] / result[phase]['packets']:.0f}"]
                if rate < least:
                    yield f"{model} on {chip}: the 4-bit products of {phase} are under {least} MACs per packet"
            row(f"{model} {flags}", chip, *cells)

    def bits(self) -> Iterator[str]:
        package = self.package("smollm2", "--quant", "q4")
        tokens = self.hexane("tokenize", package, QUESTION)["tokens"]
        expected = self.logits(package, tokens, "--device", "host")
        for chip in CHIPS:
            if not np.array_equal(self.logits(package, tokens, "--device", "sim", "--soc", chip), expected):
                yield f"the logits on {chip} are not the host's"
        replies = [
            self.chat(self.package("smollm2", "--model-mode", mode), TASK, "--device", "host", "-n", 64)
            for mode in MODES
        ]
        for mode, reply in zip(MODES, replies, strict=True):
            row(mode, f"{len(reply['tokens'])} tokens", f"{reply['steps']} steps")
            if reply["tokens"] != replies[0]["tokens"]:
                yield f"{mode} mode gives other tokens"
        for chip in ("SA8295", "QCS6490"):
            text = self.chat(self.package("smollm2", soc=chip), QUESTION, "--device", "sim", "-n", 24)["text"]
            row(chip, QUESTION, text)
            if "Paris" not in text:
                yield f"SmolLM2 on {chip} does not know the capital of France"

    def against_transformers(self) -> Iterator[str]:
        for model, least in [("smollm2", 25), ("qwen3", 20)]:
            if not self.accuracy(model, self.package(model, "--quant", "q8")) >= least:
                yield f"{model}'s logits are under {least} dB"

    def accuracy(self, model: str, package: Path, count: int = 200) -> float:
        """Imports late, since a child's peak memory starts at its parent's."""
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        tokens = self.hexane("tokenize", package, "--file", self.scored)["tokens"][:count]
        reference = transformers.AutoModelForCausalLM.from_pretrained(self.models / model, dtype=torch.float32)
        with torch.no_grad():
            expected = reference(torch.tensor([tokens])).logits[0].numpy()
        actual = self.logits(package, tokens, "--device", "host")
        agreement = np.mean(actual.argmax(1) == expected.argmax(1))
        row(model, f"{sqnr(actual, expected):.1f} dB", f"{agreement:.1%} of top tokens")
        return sqnr(actual, expected)


def default_q4(bench: Bench) -> list[Figure]:
    """What `--quant q4` alone costs SmolLM2-135M in perplexity, and its package's size."""
    package = bench.package("smollm2", "--quant", "q4")
    loss = bench.own_perplexity(package) / bench.peer_perplexity("smollm2-f16.gguf") - 1
    return [
        Figure("SmolLM2-135M q4, perplexity over float", 100 * loss, 9, "%"),
        Figure("SmolLM2-135M q4, package", package.stat().st_size / 1e6, 101, " MB"),
    ]


def hvx_compile_time(bench: Bench) -> list[Figure]:
    """The target is for two idle cores."""
    seconds, _ = bench.costs[bench.package("qwen3", "--quant", "q4")]
    return [Figure("Compiling Qwen3-0.6B for hvx, calibrated q4", seconds / 60, 6, " min")]


def main(kind: type[Bench], parts: list[str]) -> None:
    parser = argparse.ArgumentParser(description=sys.modules[kind.__module__].__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; default: all")
    parser.add_argument("--models", type=Path, required=True, metavar="DIR", help="as `make language` fills it")
    parser.add_argument("--llama", type=Path, required=True, metavar="DIR", help="where llama.cpp is installed")
    parser.add_argument("--text", type=Path, required=True, help="its first half calibrates, and its second is scored")
    parser.add_argument("--hexane", type=Path, default=Path(__file__).parents[1] / "build/hexane", metavar="FILE")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")

    misses: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        bench = kind(args.hexane, args.models, args.llama, args.text, Path(folder))
        for part in args.parts or parts:
            print(f"\n{part}")
            for miss in getattr(bench, part)():
                misses.append(f"Missed: {miss}")
                print(misses[-1], flush=True)
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main(Bench, ["compile_cost", "perplexity", "speed", "bits", "against_transformers"])
