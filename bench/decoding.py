"""The figures of docs/decoding.md, which speed.py puts there. Each function gives one table."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import instrument
from figures import Figure, Floor
from gguf_files import against_llama_cpp
from language import CHUNKS, default_q4, hvx_compile_time
from language_qnn import QnnBench, qnn_compile_times

# Calibration changes no size, and so no count of bytes or packets.
QWEN3 = ("qwen3", "--quant", "q4", "--calib", "none")
NEAR, FAR = 256, 4000


def step(bench: QnnBench, package: Path, chip: str, position: int, **variables: str) -> Any:
    flags = ["--device", "sim", "--soc", chip, "-d", f"{position}", "-p", "0", "-n", "1", "--json"]
    return json.loads(subprocess.check_output([bench.program, "bench", package, *flags], env=os.environ | variables))


def decoding(bench: QnnBench) -> list[Figure]:
    package = bench.package(*QWEN3, soc="SA8295,SM8750")
    near = {chip: step(bench, package, chip, NEAR) for chip in ("SA8295", "SM8750")}
    long = bench.package(*QWEN3, "--max-seq-len", 4096)
    counters = instrument.build(bench.program.parent, Path(tempfile.mkdtemp(dir=bench.folder)), ["read", "dma"])
    counted, by_dma = (
        sum(op["packets"] for op in step(bench, long, "SA8295", FAR, HEXANE_LIBRARY_DIR=str(folder))["ops"])
        for folder in counters
    )
    gap = abs(step(bench, long, "SA8295", FAR)["ddr_read_bytes"] / counted - 1)
    return [
        Figure(f"Qwen3-0.6B q4, a token at position {NEAR}", near["SM8750"]["ddr_read_bytes"] / 1e6, 330, " MB"),
        Figure(f"At {FAR:,}, by the instrumented skel", counted / 1e6, 560, " MB"),
        Figure("How far `bench` is from that count", 100 * gap, 5, "%"),
        Floor("The share of that count that comes by DMA", 100 * by_dma / counted, 95, "%"),
        *(
            Floor(f"Estimated at {NEAR}, on {chip}", 1000 / near[chip]["estimated_milliseconds"], least, " tokens/s")
            for chip, least in [("SM8750", 140), ("SA8295", 55)]
        ),
    ]


def quality(bench: QnnBench) -> list[Figure]:
    figures = default_q4(bench)
    for title, model in [("SmolLM2-135M", "smollm2"), ("SmolLM2-360M", "smollm2-360m")]:
        flags = ["--chunks", CHUNKS, "--device", "host", "--check-coarse-head"]
        kept = bench.hexane("perplexity", bench.package(model, "--coarse-head", "on"), bench.scored, *flags)
        figures.append(Floor(f"{title}, top token kept by the coarse head", 100 * kept["top_token_kept"], 100, "%"))
        figures.append(Floor(f"{title}, top 40 kept", 100 * kept["top_40_kept"], 99.5, "%"))
    own, peer = against_llama_cpp(bench, "smollm2-1.7b-q4_k_m.gguf")
    return [
        *figures,
        Figure("SmolLM2-1.7B Q4_K_M, size over llama.cpp's", 100 * (own.bytes / peer.bytes - 1), 10, "%"),
        Figure("Its perplexity over llama.cpp's", 100 * (own.perplexity / peer.perplexity - 1), 2, "%"),
    ]


def compiling(bench: QnnBench) -> list[Figure]:
    return hvx_compile_time(bench) + qnn_compile_times(bench)
