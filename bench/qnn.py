"""Compile a real image classifier with the qnn engine, time the cache, and run it on Qualcomm's emulator.

Exits 1 unless each chip has no node on the CPU and gives the float model's top class on at least 19 of 20 images.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from chips import hexane

SOCS = ["SA8295", "SA8797"]
IMAGES = 20


def timed(*arguments: object) -> float:
    start = time.monotonic()
    hexane(*arguments)
    return time.monotonic() - start


def top_classes(package: Path, images: list[Path], *arguments: object) -> list[int]:
    results = hexane("run", package, *images, *arguments)["results"]
    return [result["outputs"][0]["top"][0]["index"] for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, help="a folder with calib/ and eval/")
    parser.add_argument("--mean", required=True)
    parser.add_argument("--std", required=True)
    args = parser.parse_args()
    everything = sorted((args.images / "eval").glob("*.jpg"))
    images = everything[:: len(everything) // IMAGES][:IMAGES]

    misses = []
    print(
        "| Chip | First compile | Cached | Package | Nodes on the CPU | Float's top class |\n|---|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        package, cache = Path(folder, "model.hxn"), ["--cache-dir", Path(folder, "cache")]
        common = ["compile", args.model, "--mean", args.mean, "--std", args.std, "-o", package]
        hexane(*common, "--engine", "cpu")
        expected = top_classes(package, images)
        for soc in SOCS:
            command = [*common, "--engine", "qnn", "--soc", soc, "--quant", "8a8w", "--calib", args.images / "calib"]
            first, cached = timed(*command, *cache), timed(*command, *cache)
            facts = hexane("inspect", package)
            on_cpu = len(facts["targets"][0]["cpu_nodes"])
            agreeing = sum(map(int.__eq__, top_classes(package, images, "--device", "sim", *cache), expected))
            if on_cpu > 0 or agreeing < IMAGES - 1:
                misses.append(f"Missed: {soc} must have no node on the CPU, and {IMAGES - 1} of {IMAGES} top classes")
            size = facts["bytes"] / 2**20
            print(
                f"| {soc} | {first:.0f} s | {cached:.1f} s | {size:.0f} MB | {on_cpu} | {agreeing} of {IMAGES} |",
                flush=True,
            )
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
