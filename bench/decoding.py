"""The figures of docs/decoding.md, which speed.py puts there. Each function gives one table."""

import json
import math
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from safetensors import safe_open

import instrument
from figures import Figure, Floor
from gguf_files import against_llama_cpp
from language import CHUNKS, default_q4, hvx_compile_time
from language_qnn import QnnBench, qnn_compile_times

# Calibration changes no size, and so no count of bytes or packets.
PLAIN_Q4 = ("--quant", "q4", "--calib", "none")
QWEN3 = ("qwen3", *PLAIN_Q4)
STAND_INS = {"Gemma 3 1B": "gemma3", "Qwen3.5-0.8B": "qwen3.5"}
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


def least_bytes(folder: Path, position: int, cache_bits: int) -> float:
    """What a token must read, by the model's own sizes: its layers' matrices with 4.5 bits, a head with 2, its
    recurrent state with 32, and the keys and values that it sees."""
    config = json.loads((folder / "config.json").read_text())
    with safe_open(folder / "model.safetensors", "np") as file:
        shapes = [file.get_slice(name).get_shape() for name in file.keys() if ".layers." in name]  # noqa: SIM118
    bits = 4.5 * sum(math.prod(shape) for shape in shapes if len(shape) == 2)
    bits += 2 * config["vocab_size"] * config["hidden_size"]
    for kind in config["layer_types"]:
        if kind == "linear_attention":
            keys, values = (config[f"linear_num_{x}_heads"] * config[f"linear_{x}_head_dim"] for x in ("key", "value"))
            of_convolution = (config["linear_conv_kernel_dim"] - 1) * (2 * keys + values)
            bits += 32 * (values * config["linear_key_head_dim"] + of_convolution)
        else:
            seen = min(position + 1, config["sliding_window"]) if kind == "sliding_attention" else position + 1
            bits += cache_bits * 2 * seen * config["num_key_value_heads"] * config["head_dim"]
    return float(bits / 8)


def families(bench: QnnBench) -> list[Figure]:
    (counter,) = instrument.build(bench.program.parent, Path(tempfile.mkdtemp(dir=bench.folder)), ["read"])
    figures = []
    for title, model in STAND_INS.items():
        package = bench.package(model, *PLAIN_Q4, "--max-seq-len", 4096)
        summary = bench.hexane("inspect", package)
        cache_bits = int(summary["options"]["kv-bits"].split(",")[0])  # the lesser, if layers differ
        figures.append(Figure(f"{title} q4, nodes on the CPU", len(summary["targets"][0]["cpu_nodes"]), 0, "", 0))
        for position in (NEAR, FAR):
            ops = step(bench, package, "SA8295", position, HEXANE_LIBRARY_DIR=str(counter))["ops"]
            counted, least = sum(op["packets"] for op in ops), least_bytes(bench.models / model, position, cache_bits)
            work = f"At {position:,}, its {counted / 1e6:.1f} MB over the least, {least / 1e6:.1f} MB"
            figures.append(Figure(work, counted / least, 1.05, "", 3))
    return figures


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
