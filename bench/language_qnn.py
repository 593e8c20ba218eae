"""Measure language models on the qnn engine.

Prints the tables of docs/language-models-qnn.md, and exits 1 if a target is missed.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from figures import Figure
from language import QUESTION, Bench, main, report, row, sqnr

RECIPES = {"SA8797": "16a4w_block", "SA8295": "16a8w"}


class QnnBench(Bench):
    def smollm2(self, chip: str, recipe: str) -> Path:
        """As the emulator can load it, and with room for a chunk."""
        flags = f"--engine qnn --quant {recipe} --max-seq-len 512 --prefill-ar-len 64 --weight-sharing off"
        return self.package("smollm2", *flags.split(), f"--cache-dir={self.folder / 'cache'}", soc=chip)

    def qwen3(self, chip: str) -> Path:
        """By the real model's name, from a cache of the hub that holds the stand-in.

        The recipe is the one that `auto` starts with. It is named because `auto` holds seeded weights to 20 dB.
        """
        hub, commit = self.folder / "hub", "0" * 40
        if not hub.exists():
            entry = hub / "models--Qwen--Qwen3-0.6B"
            shutil.copytree(self.models.resolve() / "qwen3", entry / "snapshots" / commit, copy_function=os.symlink)
            (entry / "refs").mkdir()
            (entry / "refs/main").write_text(commit)
            os.environ.update(HF_HUB_CACHE=str(hub), HF_HUB_OFFLINE="1")
        flags = "--engine qnn --model_mode hybrid --prefill_ar_len 128 --max_seq_len 1024"
        cache = f"--cache-dir={self.folder / chip}"  # which is empty
        return self.package("Qwen/Qwen3-0.6B", *flags.split(), "--quant", RECIPES[chip], cache, soc=chip)

    def compile_cost(self) -> Iterator[str]:
        yield from report(qnn_compile_times(self))
        for chip in RECIPES:
            package = self.qwen3(chip)
            (seconds, memory), summary = self.costs[package], self.hexane("inspect", package)
            target = summary["targets"][0]
            sizes = [f"{size / 1e6:.0f} MB" for size in (summary["bytes"], target["memory_bytes"]["total"])]
            row(chip, summary["options"]["quant"], f"{seconds / 60:.1f} min", f"{memory / 1e9:.1f} GB", *sizes)
            if memory > 16e9 or (chip == "SA8797" and summary["bytes"] > 700e6):
                yield f"Qwen3-0.6B for {chip} takes too much memory or space"
            if target["cpu_nodes"] != ["model.embed_tokens"]:
                yield f"Qwen3-0.6B for {chip} has layers on the CPU"

    def perplexity(self) -> Iterator[str]:
        exact = self.peer_perplexity("smollm2-f16.gguf")
        for chip, recipe, limit in [
            ("SM8650", "16a8w", 1.03),
            ("SA8295", "16a8w", 1.05),
            ("SM8650", "q4", 1.25),
            ("SA8295", "q4", np.inf),
        ]:
            package = self.smollm2(chip, recipe)
            value = self.own_perplexity(package)
            row(chip, recipe, f"{value:.2f}", f"{value / exact - 1:+.1%}")
            if not value <= limit * exact:
                yield f"{recipe} on {chip}: the perplexity is over {limit} times float's"

    def emulator(self) -> Iterator[str]:
        for chip, recipe in [("SA8295", "16a8w"), ("SM8650", "16a8w"), ("SM8650", "q4")]:
            package = self.smollm2(chip, recipe)
            tokens = self.hexane("tokenize", package, "--file", self.scored)["tokens"][:16]
            emulated, expected = (self.logits(package, tokens, "--device", device) for device in ("sim", "host"))
            agreement = np.mean(emulated.argmax(1) == expected.argmax(1))
            text = self.chat(package, QUESTION, "--device", "sim", "-n", 8)["text"] if recipe == "16a8w" else None
            row(chip, recipe, f"{sqnr(emulated, expected):.1f} dB", f"{agreement:.0%} of top tokens", text or "")
            if not sqnr(emulated, expected) > 25 or (text is not None and "Paris" not in text):
                yield f"the emulator's results for {recipe} on {chip} are wrong"

    def against_transformers(self) -> Iterator[str]:
        for chip, least in [("SA8797", 8), ("SA8295", 20)]:
            if not self.accuracy("qwen3", self.qwen3(chip)) >= least:
                yield f"Qwen3's logits for {chip} are under {least} dB"


def qnn_compile_times(bench: QnnBench) -> list[Figure]:
    """With an empty compile cache. The target is for two idle cores."""
    return [
        Figure(f"Compiling Qwen3-0.6B for qnn, {chip} at {recipe}", bench.costs[bench.qwen3(chip)][0] / 60, 10, " min")
        for chip, recipe in RECIPES.items()
    ]


if __name__ == "__main__":
    main(QnnBench, ["compile_cost", "against_transformers", "perplexity", "emulator"])
