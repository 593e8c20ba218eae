"""Measure the families of language models: trained ones against llama.cpp and transformers, and stand-ins for the rest.

Prints the tables of docs/families.md, and exits 1 if a target is missed. It needs PyTorch and transformers.
"""

from collections.abc import Iterator

import numpy as np

from figures import Figure
from language import CHIPS, QUESTION, Bench, main, report, row

QNN = ("--engine", "qnn", "--quant", "16a8w", "--max-seq-len", 512, "--prefill-ar-len", 64, "--weight-sharing", "off")


class FamilyBench(Bench):
    def answers(self, title: str, *package: object, device: str) -> Iterator[str]:
        text = self.chat(self.package(*package), QUESTION, "--device", device, "--thinking", "off", "-n", 12)["text"]
        row(title, device, QUESTION, text)
        if "Paris" not in text:
            yield f"{title} does not know the capital of France"

    def against_peer(self, model: str, recipe: str, kind: str, most: float) -> Iterator[str]:
        own = self.own_perplexity(self.package(model, "--quant", recipe))
        peer = self.peer_perplexity(f"{model}-{kind}.gguf")
        work = f"{model} at {recipe}: perplexity {own:.3f}, over llama.cpp's {peer:.3f} at {kind}"
        yield from report([Figure(work, 100 * (own / peer - 1), most, "%", 2)])

    def granite(self) -> Iterator[str]:
        yield from self.against_peer("granite4", "q8", "f16", 1)
        yield from self.against_peer("granite4", "q4", "q4_0", 0)
        yield from self.answers("Granite 4.0 350M on hvx", "granite4", "--quant", "q8", device="sim")

    def granite_on_qnn(self) -> Iterator[str]:
        flags = (*QNN, f"--cache-dir={self.folder / 'cache'}")
        yield from self.answers("Granite 4.0 350M on qnn", "granite4", *flags, device="sim")
        row("granite4 on qnn: perplexity", f"{self.own_perplexity(self.package('granite4', *flags)):.3f}")

    def smollm2(self) -> Iterator[str]:
        """The targets are for two idle cores."""
        seconds, memory = self.costs[self.package("smollm2-1.7b", "--quant", "q4")]
        work = "Compiling SmolLM2-1.7B at q4"
        yield from report([Figure(work, seconds / 60, 30, " min"), Figure("Its memory", memory / 1e9, 8, " GB")])
        yield from self.against_peer("smollm2-1.7b", "q4", "q4_0", 0)

    def larger(self) -> Iterator[str]:
        """At 8 bits SmolLM3 is too large for the DSP, and its calibration would take half an hour."""
        for model, flags in [("granite3", ("--quant", "q8")), ("smollm3", ("--quant", "q4", "--calib", "none"))]:
            yield from self.answers(model, model, *flags, device="host")
            self.accuracy(model, self.package(model, *flags))

    def stand_ins(self) -> Iterator[str]:
        """The text is longer than Gemma's window."""
        for model in ("gemma3", "qwen3.5"):
            package = self.package(model, "--quant", "q8")
            tokens = self.hexane("tokenize", package, QUESTION)["tokens"]
            expected = self.logits(package, tokens, "--device", "host")
            for chip in (CHIPS[0], CHIPS[-1]):
                if not np.array_equal(self.logits(package, tokens, "--device", "sim", "--soc", chip), expected):
                    yield f"{model}'s logits on {chip} are not the host's"
            if not self.accuracy(model, package, 800) >= 25:
                yield f"{model}'s logits are under 25 dB"

    def gemma_on_qnn(self) -> Iterator[str]:
        if not self.accuracy("gemma3", self.package("gemma3", *QNN, f"--cache-dir={self.folder / 'cache'}")) >= 22:
            yield "gemma3's logits on qnn are under 22 dB"


if __name__ == "__main__":
    main(FamilyBench, ["smollm2", "granite", "granite_on_qnn", "stand_ins", "gemma_on_qnn", "larger"])
